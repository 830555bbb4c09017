"""Sphinx's settings. The API reference lists whatever the packages' `__all__` do."""

import importlib
import inspect
import re

from docutils import nodes
from sphinx import addnodes
from sphinx.util import logging

import treadle

project = "Treadle"
release = treadle.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
default_role = "literal"  # docstrings quote code as Markdown does
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "undoc-members": True}

SECTIONS = {
    "treadle.runtime": "Kernels, arrays and streams",
    "treadle.compiler": "Inside kernels",
    "treadle.core": "Devices",
}
CONTRACTS = [
    "treadle.runtime.driver",
    "treadle.runtime.extend",
    "treadle.runtime.cfamily",
    "treadle.blas.provider",
    "treadle.mesh.communicator",
]
RESULTS = {
    "treadle.runtime.execution.memory": ["MemoryStats"],
    "treadle.runtime.tools.timing": ["Timing"],
    "treadle.runtime.tools.profiling": ["Profile", "Span"],
    "treadle.runtime.tools.tuning": ["TunedKernel"],
    "treadle.runtime.tools.occupancy": ["Occupancy"],
    "treadle.runtime.tools.analysis": ["Analysis", "Line", "GlobalAccess", "SharedAccess"],
}
HANDED_OUT = {"Array", "Event", "Kernel", "Group", "Packed", "Work", "Entry", "Type"}
HANDED_OUT.update(*RESULTS.values())


def section_of(value):
    if inspect.ismodule(value):
        return f"``td.{value.__name__.removeprefix('treadle.')}``"
    if inspect.isclass(value) and issubclass(value, Exception):
        return "Errors"
    home = ".".join(value.__module__.split(".")[:2])
    return SECTIONS.get(home, "Other tools") if home.startswith("treadle") else "Dtypes"


def entries(path, value):
    if inspect.ismodule(value):
        for name in value.__all__:
            yield from entries(f"{path}.{name}", getattr(value, name))
        return
    if not getattr(value, "__module__", "").startswith("treadle"):
        yield f".. py:data:: {path}"
    elif not value.__doc__:
        logging.getLogger(__name__).warning(f"{path} has no docstring")
    elif inspect.isclass(value):
        yield f".. auto{'exception' if issubclass(value, Exception) else 'class'}:: {path}"
    elif inspect.isroutine(value):
        yield f".. autofunction:: {path}"
    elif callable(value):  # a built-in, whose docstring starts with its signature
        signature, text = value.__doc__.split(": ", 1)
        yield f".. py:function:: {path.rpartition('.')[0]}.{signature}\n\n   {text}"
    else:
        yield f".. py:data:: {path}\n\n   {value.__doc__}"


def fill_reference(app, page, source):
    if page != "api":
        return
    sections = {title: [] for title in SECTIONS.values()}
    for name in sorted({*treadle.__all__, "random", "torch", "xp"}):
        value = getattr(treadle, name)
        sections.setdefault(section_of(value), []).extend(entries(f"treadle.{name}", value))
    sections["Results"] = [
        "Functions return these. The modules that define them are internal.",
        *(f".. autoclass:: {home}::{name}" for home, names in RESULTS.items() for name in names),
    ]
    for home in CONTRACTS:
        module = importlib.import_module(home)
        shown = [name for name in module.__all__ if callable(getattr(module, name))]
        sections[f"For plugins: ``{home}``"] = [
            module.__doc__,
            *(line for name in shown for line in entries(f"{home}.{name}", getattr(module, name))),
        ]
    for title, directives in sections.items():
        source[0] += f"\n## {title}\n\n```{{eval-rst}}\n" + "\n\n".join(directives) + "\n```\n"


def hide_constructors(app, what, name, value, options, signature, result):
    return ("", None) if what == "class" and value.__name__ in HANDED_OUT else None


def allow_suffixes(app, what, name, value, options, lines):
    """Markdown lets a letter follow quoted code, and reStructuredText needs an escaped space."""
    lines[:] = [re.sub(r"(?<!\w)(`\w[^`]*`)(?=\w)", r"\1\\ ", line) for line in lines]


def unlink_the_checkout(app, tree):
    """Pages and folders outside docs/ are not on the site. A test checks that they exist."""
    for link in list(tree.findall(addnodes.pending_xref)):
        if link["reftarget"].startswith(("../", "/")):
            link.replace_self(nodes.inline("", "", *link.children))


def setup(app):
    app.connect("source-read", fill_reference)
    app.connect("autodoc-process-signature", hide_constructors)
    app.connect("autodoc-process-docstring", allow_suffixes)
    app.connect("doctree-read", unlink_the_checkout)
