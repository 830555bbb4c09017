"""No part uses another's private members, and a stranger's plugin needs only stable names."""

import ast
import functools
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PARTS = {folder.parent.name: folder for folder in sorted(ROOT.glob("p*/*/src"))}
NAMED_TUPLES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}

# Members of a part's own classes, which happen to be named as another part's are.
HOMONYMS = {
    "blas": {"_parameters", "_parts"},
    "cudacpp": {"_start"},
    "runtime": {"_open", "_definition"},  # the second is what Kernel sets for its base class
    "sim": {"_attributes"},  # that of Python's `ast`
    "triton": {"_grid", "_kernel", "_prepare", "_values"},
}

# All that another part may import of the runtime.
OF_THE_RUNTIME = {"driver", "extend", "cfamily", "internal"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLES


@functools.cache
def trees(folder):
    return {file: ast.parse(file.read_text("utf-8")) for file in sorted(folder.rglob("*.py"))}


def members_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
        elif isinstance(node, ast.ClassDef):
            for stmt in node.body:
                parts = getattr(stmt, "targets", [getattr(stmt, "target", stmt)])
                yield from (getattr(part, "id", getattr(part, "name", "")) for part in parts)


def used(tree):
    """Yields (line, name) for each member of something else than `self`."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("self" | "cls") | ast.Call(ast.Name("super"))):
                pass
            case ast.Attribute(_, name):
                yield node.lineno, name
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                yield node.lineno, name


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@functools.cache
def members(part):
    return {name for tree in trees(PARTS[part]).values() for name in members_in(tree)}


@functools.cache
def imports(part):
    return {name for tree in trees(PARTS[part]).values() for name in imported(tree)}


def foreign_uses(part, sources):
    """Names that are members in a part that this one imports, or private names of any module."""
    others = {name.split(".")[1] for name in imports(part) if name.startswith("treadle.")}
    theirs = set().union(*map(members, others & PARTS.keys() - {part}))
    for file, tree in sources.items():
        modules = set()
        for name in imported(tree):
            if name.startswith("treadle.") and name.split(".")[1] in PARTS.keys() - {part}:
                modules.add(name.rpartition(".")[2])
                if any(map(is_private, name.split("."))):
                    yield f"{part} imports {name}"
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(ast.Name(owner), name) if owner in modules and is_private(name):
                    yield f"{part} uses {owner}.{name}"
        for line, name in used(tree):
            if is_private(name) and name in theirs and name not in HOMONYMS.get(part, ()):
                yield f"{file.name}:{line}: {name}"


@pytest.mark.parametrize("part", PARTS)
def test_no_part_uses_another_s_private_members(part):
    assert list(foreign_uses(part, trees(PARTS[part]))) == []


@pytest.mark.parametrize(
    "code",
    [
        "a._address",
        "a._view(b)",
        "getattr(k, '_definition')",
        "from treadle.runtime.x import _lower",
        "from treadle.runtime import x; x._y",
    ],
)
def test_the_check_itself(code):
    assert list(foreign_uses("blas", {Path("a.py"): ast.parse(code)}))


@pytest.mark.parametrize("part", sorted(PARTS.keys() - {"runtime"}))
def test_the_runtime_is_reached_through_its_listed_modules(part):
    runtime = PARTS["runtime"] / "treadle/runtime"
    unlisted = {path.stem for path in runtime.iterdir()} - OF_THE_RUNTIME
    if part == "treadle":  # the command shows the cache, the hooks and the table of architectures
        unlisted -= {"cache", "hookspecs", "tools"}
    inside = {name.split(".")[2] for name in imports(part) if name.startswith("treadle.runtime.")}
    assert inside & unlisted == set()


def test_the_example_backend_imports_only_stable_names():
    snapshot = (ROOT / "tests/public_api.txt").read_text("utf-8").replace("(", " ").split()
    sources = trees(ROOT / "examples/treadle-hostcpp/src")
    names = {name for tree in sources.values() for name in imported(tree)}
    ours = {name for name in names if name.startswith("treadle.")} - {"treadle.runtime.driver"}
    assert ours and ours <= set(snapshot)
