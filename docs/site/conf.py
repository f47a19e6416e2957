"""Sphinx's settings for the manual's site. scripts/make-site runs it."""

import __future__

import importlib
import inspect
import re
import sys
import types
from pathlib import Path
from unittest import mock

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

ROOT = Path(__file__).resolve().parents[2]

project = "covey"
release = ".".join(
    re.findall(r"#define COVEY_VERSION_\w+ (\d+)", (ROOT / "include/covey.h").read_text())
)
extensions = ["breathe", "myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 4
default_role = "code"
smartquotes = False

html_theme = "furo"
html_title = f"covey {release}"
html_copy_source = False
html_show_copyright = False
html_static_path = ["style.css"]
html_css_files = ["style.css"]
toc_object_entries_show_parents = "hide"
python_maximum_signature_line_length = 200

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_use_param = False

breathe_projects: dict[str, str] = {}
breathe_default_project = "covey"
breathe_domain_by_extension = {"h": "c"}
breathe_show_include = False


def import_stub_as_extension() -> None:
    """Lets autodoc import covey with no compiler. The stub has the extension's docstrings."""
    module = types.ModuleType("covey._covey")
    module.__getattr__ = lambda name: mock.MagicMock()  # the stub gives its constants no values
    stub = ROOT / "python/covey/_covey.pyi"
    sys.modules[module.__name__] = module
    exec(
        compile(stub.read_text(), stub, "exec", __future__.annotations.compiler_flag), vars(module)
    )


def restore_modules() -> None:
    """Public classes claim the module "covey". autodoc needs the real one for their attributes."""
    importlib.import_module("covey")
    for name, module in sys.modules.copy().items():
        if name.startswith("covey._") and "__file__" in vars(module):
            for defined in re.findall(r"^class (\w+)", inspect.getsource(module), re.MULTILINE):
                getattr(module, defined).__module__ = name


def setup(app: Sphinx) -> None:
    sys.path.insert(0, str(ROOT / "python"))
    import_stub_as_extension()
    restore_modules()
    app.add_lexer("output", TextLexer)
