"""The manual's Python snippets, each with the output that a ``text`` block after it shows.

Run this file to rewrite those blocks with what the snippets print now.
"""

import math
import re
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

from support import run_python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

_SNIPPET = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(\n```text\n(?P<output>.*?)^```\n)?", re.MULTILINE | re.DOTALL
)
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[+-]\d+)?%?)")
_SEPARATOR = "-- next snippet --"


def snippets(page):
    return list(_SNIPPET.finditer(page.read_text("utf-8")))


def run_snippets(page):
    """What each snippet prints. They share one process, in which a warning is an error."""
    code = f"print({_SEPARATOR!r})\n".join(snippet["code"] for snippet in snippets(page))
    with tempfile.TemporaryDirectory() as folder:
        done = run_python(code, "-W", "error::UserWarning:__main__", cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout.split(f"{_SEPARATOR}\n")


def reads_the_same(shown, printed):
    """Spacing may differ, and so may the last digit of a measured number, as between CPUs."""
    ours, theirs = _NUMBER.split(shown), _NUMBER.split(printed)
    same_words = [text.split() for text in ours[::2]] == [text.split() for text in theirs[::2]]
    return same_words and all(map(_is_same_number, ours[1::2], theirs[1::2]))


def _is_same_number(first, second):
    if first.isdigit() and second.isdigit():
        return first == second
    a, b = Decimal(first.rstrip("%")), Decimal(second.rstrip("%"))
    last_digit = Decimal(10) ** min(a.as_tuple().exponent, b.as_tuple().exponent)
    return abs(a - b) <= last_digit and math.isclose(a, b, rel_tol=0.1)


def refresh(page):
    outputs = iter(run_snippets(page))

    def with_output(snippet):
        output = next(outputs)
        return f"```python\n{snippet['code']}```\n" + (
            f"\n```text\n{output}```\n" if output else ""
        )

    page.write_text(_SNIPPET.sub(with_output, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    for chosen in filter(snippets, map(Path, sys.argv[1:] or PAGES)):
        refresh(chosen)
