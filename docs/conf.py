"""Sphinx's settings. Its source is the project's root, so that links work as on a code host."""

project = "gluon_init"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst"]
exclude_patterns = [".*", "build"]  # so that Sphinx does not search .venv
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_rtype = False
html_theme = "nature"
html_show_copyright = False

# Every cross-reference must resolve, except a type, which may be another library's.
nitpicky = True
nitpick_ignore_regex = [
    ("py:class", r"(?!gluon_init\.)([a-z\"{].*|Initializer|Parameter|Dataset)"),
    ("py:exc", r".*(Error|Warning)"),
]
