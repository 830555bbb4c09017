"""Compares all that docs/api.md promises with a snapshot. `hatch run snapshot` renews it."""

import argparse
import ast
import functools
import importlib
import inspect
import re
import sys
import textwrap
import tomllib
from pathlib import Path

from treadle.blas.provider import BlasHooks
from treadle.cli import build_parser
from treadle.core.hookspecs import DeviceHooks
from treadle.core.registry import PLUGIN_API
from treadle.mesh.communicator import MeshHooks
from treadle.runtime.hookspecs import BackendHooks

ROOT = Path(__file__).parents[1]
SNAPSHOT = ROOT / "tests/public_api.txt"
PACKAGES = sorted(f.parent.name for f in ROOT.glob("packages/*/src/treadle/*/py.typed"))
CONTRACTS = [
    "treadle.runtime.driver",
    "treadle.runtime.extend",
    "treadle.runtime.cfamily",
    "treadle.blas.provider",
    "treadle.mesh.communicator",
]
MODULES = ["treadle", "treadle.random", *(f"treadle.{name}" for name in PACKAGES), *CONTRACTS]
HOOKS = [
    ("treadle", DeviceHooks),
    ("treadle", BackendHooks),
    ("treadle.blas", BlasHooks),
    ("treadle.mesh", MeshHooks),
]

BUILT_IN_INTERNALS = {"name", "members"}
# Users get these from Treadle's functions, so their constructors are no part of the promise.
HANDED_OUT = {"Array", "Event", "Kernel", "Func", "Group", "Packed", "Work", "Entry", "Type"}
OPAQUE = {"Func"}  # the class is public, for annotations, and its members are not
# Members that are documented but not promised, since using them takes Treadle's internals.
UNSTABLE = {
    "CodeGenerator": {"generate_script"},
    "Driver": {"create_alarm", "direct_launch", "load_external", "runs_all_phases"},
    "Dialect": {
        *("aligned_arguments", "finish", "matrix_unit", "target"),
        *("wide_load", "wide_store", "zeros"),
    },
    "Entry": {"body"},
}
PROTOCOLS = {
    f"__{name}__"
    for name in """array await bool call cuda_array_interface dlpack dlpack_device enter float
    getitem index int iter len setitem""".split()  # noqa: SIM905
}


class Text(str):
    __repr__ = str.__str__


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("treadle")


def signature(value):
    """Without annotations, whose text varies with Python's version."""
    try:
        found = inspect.signature(value)
    except (TypeError, ValueError):
        return ""
    parameters = [
        p.replace(annotation=p.empty, default=default_text(p))
        for p in found.parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def default_text(parameter):
    if parameter.default is parameter.empty:
        return parameter.empty
    return Text(re.sub(r" at 0x\w+", "", repr(parameter.default)))


def members(cls):
    """Names and annotations, with the attributes that are only assigned to `self`."""
    found = {}
    for base in filter(is_ours, cls.__mro__):
        found = dict.fromkeys(vars(base)) | inspect.get_annotations(base) | found
        for node in ast.walk(source_of(base)):
            if is_own_attribute(node):
                found.setdefault(node.attr)
            elif isinstance(node, ast.AnnAssign) and is_own_attribute(node.target):
                found[node.target.attr] = ast.unparse(node.annotation)
    names = found.keys() - {n for base in cls.__mro__ for n in UNSTABLE.get(base.__name__, ())}
    return {n: found[n] for n in sorted(names) if not n.startswith("_") or n in PROTOCOLS}


def source_of(cls):
    """That of its methods. `inspect` cannot find a class that gives a public module as its own."""
    methods = [m for m in vars(cls).values() if inspect.isfunction(m)]
    written = [
        m for m in methods if Path(inspect.unwrap(m).__code__.co_filename).is_relative_to(ROOT)
    ]
    return ast.parse("".join(textwrap.dedent(inspect.getsource(method)) for method in written))


def is_own_attribute(node):
    is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return is_assigned and ast.unparse(node.value) == "self"


def globals_of(owner):
    functions = vars(owner).values() if inspect.isclass(owner) else [inspect.unwrap(owner)]
    return {k: v for f in functions for k, v in getattr(f, "__globals__", {}).items()}


def results(owner, annotation):
    """Our classes that an annotation names."""
    known = {**vars(sys.modules[owner.__module__]), **globals_of(owner)}
    found = (known.get(word) for word in re.findall(r"[\w.]+", str(annotation)))
    return [value for value in found if inspect.isclass(value) and is_ours(value)]


def describe(path, value, returned, *, constructed=True):
    """Yields the lines of one public name, and adds the classes that it hands out to `returned`."""
    if inspect.isclass(value) and is_ours(value):
        yield from describe_class(path, value, returned, constructed)
    elif inspect.isroutine(value):
        abstract = " is abstract" if getattr(value, "__isabstractmethod__", False) else ""
        yield path + signature(value) + abstract
        if is_ours(value) and not path.endswith("__"):
            returned += results(value, inspect.get_annotations(value).get("return"))
    else:
        yield path
        if is_ours(type(value)) or (inspect.ismodule(value) and value.__name__ not in MODULES):
            names = getattr(value, "__all__", None) or set(dir(value)) - BUILT_IN_INTERNALS
            yield from (f"{path}.{name}" for name in sorted(names) if not name.startswith("_"))


def describe_class(path, cls, returned, constructed):
    ours = filter(is_ours, cls.__mro__)
    constructed &= any({"__init__", "__new__"} & vars(base).keys() for base in ours)
    yield f"class {path}{signature(cls) if constructed and cls.__name__ not in HANDED_OUT else ''}"
    if issubclass(cls, BaseException):
        yield f"{path} is a {', '.join(base.__name__ for base in cls.__bases__)}"
    for name, annotation in () if cls.__name__ in OPAQUE else members(cls).items():
        member = getattr(cls, name, None)
        if inspect.isroutine(member) and not isinstance(member, functools.cached_property):
            yield from describe(f"{path}.{name}", member, returned)
        else:
            yield f"{path}.{name}"
            getter = getattr(member, "fget", None) or getattr(member, "func", None)
            returned += results(cls, getter.__annotations__.get("return") if getter else annotation)


def describe_modules():
    paths, returned = {}, []
    for path in MODULES:
        module = importlib.import_module(path)
        for name in sorted(module.__all__):
            value = getattr(module, name)
            first = paths.setdefault((id(value), name), f"{path}.{name}")
            if first == f"{path}.{name}":
                yield from describe(first, value, returned)
            else:
                yield f"{path}.{name} is {first}"
    described = {identity for identity, _ in paths}
    for cls in returned:  # which grows meanwhile
        if id(cls) not in described:
            described.add(id(cls))
            yield from describe(f"<{cls.__name__}>", cls, returned, constructed=False)


def describe_hooks():
    yield f"TREADLE_PLUGIN_API = {PLUGIN_API}"
    for group, hooks in HOOKS:
        yield from (f"[{group}] {name}{signature(getattr(hooks, name))}" for name in members(hooks))


def describe_command(words, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in sorted(action.choices.items()):
                yield from describe_command(f"{words} {name}", command)
        else:
            choices = f" {{{','.join(map(str, action.choices))}}}" if action.choices else ""
            yield f"$ {words} {', '.join(action.option_strings) or action.dest.upper()}{choices}"


def environment_variables():
    sources = [*ROOT.glob("packages/*/src/**/*.py"), *ROOT.glob("plugins/*/src/**/*.py")]
    named = re.findall(r'"(TREADLE_\w+)"', "".join(f.read_text(encoding="utf-8") for f in sources))
    return sorted(set(named) - {"TREADLE_PLUGIN_API"})


def public_api():
    project = tomllib.loads((ROOT / "packages/treadle/pyproject.toml").read_text(encoding="utf-8"))
    return [
        *describe_modules(),
        *describe_hooks(),
        *describe_command("treadle", build_parser()),
        *(f"${name}" for name in environment_variables()),
        *(f"treadle[{e}]" for e in sorted(project["project"]["optional-dependencies"])),
    ]


def test_public_api_matches_the_snapshot():
    expected = SNAPSHOT.read_text(encoding="utf-8").splitlines()
    assert public_api() == expected, "If the change is meant, run `hatch run snapshot`."


def test_the_reference_lists_the_environment_variables():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"(?m)^\| `(TREADLE_\w+)`", page)) == environment_variables()


def test_the_reference_lists_the_unstable_members():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    names = [f"`{owner}.{name}`" for owner, own in UNSTABLE.items() for name in own]
    assert [name for name in names if name not in page] == []


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(public_api()) + "\n", encoding="utf-8")
