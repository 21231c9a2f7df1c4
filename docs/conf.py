"""Sphinx's settings, for `make docs`.

The source folder is the repository's root, so a relative link means the same here as on GitHub.
"""

import covey

project = "Covey"
release = covey.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.mathjax",
    "sphinx-mathjax-offline",
    "sphinx_external_toc",
]

include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build", "docs/_templates"]
external_toc_path = "docs/_toc.yml"
suppress_warnings = ["etoc.toctree"]  # The reference's pages have toctrees of their own.

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
smartquotes = False  # Docstrings quote values such as "auto", which readers copy.

templates_path = ["docs/_templates"]
autosummary_generate = ["docs/_templates/reference.rst"]
autosummary_ignore_module_all = False
# Apart from their functions' pages, on file systems that ignore case.
autosummary_filename_map = {
    "covey.datasets.Mixture": "covey.datasets.Mixture-class",
    "covey.datasets.Schools": "covey.datasets.Schools-class",
}
numpydoc_show_class_members = False
default_role = "py:obj"
python_maximum_signature_line_length = 80
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

# Private and foreign types have no page, and nor has an argument's name in backticks.
nitpicky = True
nitpick_ignore_regex = [("py:(class|data|obj)", ".*")]

html_theme = "furo"
html_title = f"Covey {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["site.css"]
