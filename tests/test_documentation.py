"""Every docstring example, Python snippet and notebook runs, and every link leads somewhere."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
from mxnet.gluon import nn
from support import run_python

import gluon_init

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def test_docstring_examples():
    imported = {"gluon_init": gluon_init, "nn": nn, "np": np, **vars(gluon_init)}
    results = [
        doctest.testmod(importlib.import_module(found.name), extraglobs=imported)
        for found in pkgutil.walk_packages(gluon_init.__path__, "gluon_init.")
    ]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 25


@pytest.mark.parametrize("page", filter(snippets, PAGES), ids=lambda page: page.name)
def test_snippets(page, tmp_path, request):
    code = "\n".join(snippets(page))
    if "import gluonnlp" in code:
        request.getfixturevalue("nlp")
    done = run_python(code, cwd=tmp_path, MPLBACKEND="agg")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.notebook
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_without_a_warning(path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=path.parent, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any("UserWarning" in output.get("text", "") for output in outputs)
