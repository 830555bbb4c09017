"""Finding a function's text, and noticing when what it names has changed."""

import linecache
import subprocess
import sys
import types

import numpy as np
import pytest

from treadle import compiler as td
from treadle.compiler import ir
from treadle.compiler.frontend import PythonSource, constant_key, guard_function, inline_function
from treadle.compiler.source import Parameter
from treadle.core import ArgumentError, CompileError, UnsupportedError


def stored(lowered):
    return [s.value.value for s in ir.walk(lowered.kernel.body) if isinstance(s, ir.Store)]


@pytest.mark.parametrize(
    "text",
    [
        "def k(x): x[0] = 7",
        "class A:\n\t@staticmethod\n\tdef k(\n\t\tx,\n\t):\n\t\tx[0] = (\n7\n)\nk = A.k",
        'if True:\n  def k(x):\n    """Text\nat the margin"""\n# a comment\n    x[0] = 7\n  y = 1',
        'def k(x):\n  x[0] = 7\n  return\n  """dead\ntext"""',
        "def k(x): x[0] = 1\ndef k(x): x[0] = 7",
        "f, g = td.func(lambda: 1), td.func(lambda: 7)\ndef k(x): x[0] = g()",
        "f = td.func((lambda v: lambda: v + 1)(6))\ndef k(x): x[0] = f()",
        "from treadle.compiler import block_dim as td\ndef k(x): x[0] = td.x - 57",
    ],
)
def test_definitions_are_found_however_they_are_laid_out(module, lower, text):
    assert stored(lower(module(text)["k"])) == [7]


def test_a_notebook_cell(lower, monkeypatch):
    text, scope = "def k(x):\n    x[0] = 7\n", {}
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, text.splitlines(True), "<cell 1>"))
    exec(compile(text, "<cell 1>", "exec"), scope)
    assert stored(lower(scope["k"])) == [7]


def test_without_source_the_error_names_the_remedy(lower):
    scope = {}
    exec("def k(x): pass", scope)
    with pytest.raises(CompileError, match=r"\.py file or a notebook"):
        lower(scope["k"])


def test_editing_the_file_changes_only_later_definitions(module, lower):
    first = PythonSource(module("def k(x): x[0] = 1")["k"])
    second = PythonSource(module("def k(x): x[0] = 22")["k"])
    assert stored(lower(first)) + stored(lower(second)) == [1, 22]


@pytest.mark.parametrize(
    ("change", "name", "value"),
    [
        ("N = 2", "N", 1112),
        ("settings.M = 20", "settings.M", 1121),
        ("Limits.K = 200", "Limits.K", 1211),
        ("rebind(2000)", "cell", 2111),
        ("helper = other", "helper", 1115),
        ("helper.fn.__code__ = other.fn.__code__", "<lambda>", 1115),
        ("abs = negated", "abs", 1109),
    ],
)
def test_a_change_is_named_and_compiled_in(module, lower, change, name, value):
    scope = module("""
        N, settings = 1, type(math)("settings")
        settings.M = 10
        class Limits: K = 100
        helper = td.func(lambda: N)
        other = td.func(lambda: 5)
        negated = td.func(lambda v: -v)
        def make(cell):
            def rebind(value):
                nonlocal cell
                cell = value
            def k(x): x[0] = abs(helper()) + settings.M + Limits.K + cell
            return k, rebind
        k, rebind = make(1000)
    """)
    source = PythonSource(scope["k"])
    lowered = lower(source)
    assert (stored(lowered), lowered.changed()) == ([1111], None)
    exec(change, scope)
    assert lowered.changed() == name
    assert stored(lower(source)) == [value]


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"])
def test_parameters(future):
    scope = {"t": td, "Fixed": td.Const, "Const": int}
    exec(future + "def k(a: Const, b: t.Const, c: Fixed[int] = 3, *, d=None): pass", scope)
    expected = [("a", False), ("b", True), ("c", True, (3,)), ("d", False, (None,))]
    assert PythonSource(scope["k"]).parameters == tuple(Parameter(*p) for p in expected)


def test_constant_keys_tell_equal_values_apart():
    values = [1, 1.0, True, np.int32(1), np.float32(1), 0.0, -0.0, (1,), (1.0,), None, np.int8]
    assert len(set(map(constant_key, values))) == len(values)
    assert constant_key((float("nan"), 2)) == constant_key((float("nan"), 2))
    with pytest.raises(ArgumentError, match="a set cannot be a Const"):
        constant_key((1, {2}))


SETTINGS = types.ModuleType("settings")
SETTINGS.scale = 3


@td.func
def scaled(v, kind: td.Const):
    return v * SETTINGS.scale, kind(v)


def test_inlining_into_other_ir(monkeypatch):
    b, v = ir.Builder(ir.Position("caller.py", 5)), ir.Var("v", ir.F16)
    product, cast = inline_function(b, scaled, [v, np.int8])
    assert (product.type, cast.type) == (ir.F32, ir.I8)
    assert {stmt.pos for stmt in b.statements} == {b.pos}
    changed = guard_function(scaled, [v, np.int8])
    assert changed() is None
    monkeypatch.delattr(SETTINGS, "scale")
    assert changed() == "settings.scale"


@pytest.mark.parametrize("owner", [types.ModuleType("options"), type("Options", (), {})])
def test_hasattr_is_guarded(owner, monkeypatch):
    changed = guard_function(td.func(lambda: hasattr(owner, "flag")), [])
    assert changed() is None
    assert all(eval(each, known) for known, each in conditions_of(changed))
    monkeypatch.setattr(owner, "flag", 1, raising=False)
    assert changed().endswith("ptions.flag")
    assert not all(eval(each, known) for known, each in conditions_of(changed))


def conditions_of(changed):
    known = {}

    def known_as(value):
        known[name := f"v{id(value)}"] = value
        return name

    return [(known, each) for each in changed.conditions(known_as)]


def test_outside_a_kernel():
    assert scaled(2, float) == (6, 2.0)
    assert (td.global_idx.x, td.block_dim.x, td.grid_dim.y, td.sync_threads()) == (0, 256, 1, None)
    with pytest.raises(UnsupportedError, match="only inside a kernel"):
        td.shared(4, np.float32)


def test_the_language_imports_neither_numpy_nor_the_compiler():
    code = (
        "import sys, treadle.compiler; print({'numpy', 'treadle.compiler.ir'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


FACTORY = """
def make(step):
    def k(x):
        x[0] = {}
    return k
"""


@pytest.mark.parametrize(
    "edit", ["step + 22", "step - 1", "step + 1.0", "make + 1", "step + 1; x[1] = 0", "step", "("]
)
def test_a_factory_never_runs_the_text_of_an_edited_file(module, lower, tmp_path, edit):
    make = module(FACTORY.format("step + 1"))["make"]
    path = tmp_path / "user.py"
    path.write_text(path.read_text().replace("step + 1", edit))
    with pytest.raises(CompileError, match="has changed since k was imported"):
        lower(make(6))


def test_a_factory_outlives_edits_that_leave_its_kernel_alone(module, lower, tmp_path):
    make = module(FACTORY.format("step + 1"))["make"]
    path = tmp_path / "user.py"
    path.write_text("# new lines\n\n" + path.read_text())
    assert stored(lower(make(6))) == [7]
    path.write_text("def make(): pass")
    assert stored(lower(make(7))) == [8]  # from the text that the first one read


def test_a_lambda_is_told_from_its_edited_neighbour(module, lower, tmp_path):
    make = module("def make(): return td.func(lambda: 1), td.func(lambda: 2)")["make"]
    path = tmp_path / "user.py"
    path.write_text(path.read_text().replace("lambda: 2", "lambda: 33"))
    one, two = make()
    assert inline_function(ir.Builder(), one, []).value == 1
    with pytest.raises(CompileError, match="has changed"):
        inline_function(ir.Builder(), two, [])


def test_private_names_and_calls_on_globals_that_are_not_imports(module, lower):
    text = """
        class Tools:
            seven = td.func(lambda: 7.5)
        class Owner:
            zero = 0
            def make(self):
                def k(x):
                    __value = math.floor(Tools.seven()) + Owner.zero
                    x[0] = __value
                return k
    """
    assert stored(lower(module(text)["Owner"]().make())) == [7]


def test_an_assert_that_pytest_has_rewritten(lower, pytestconfig):
    if pytestconfig.getoption("assertmode") == "plain":
        pytest.skip("--assert=plain rewrites nothing")

    def k(x):
        assert x.size > 2 * 3
        x[0] = 7

    assert "@pytest_ar" in k.__code__.co_names
    assert stored(lower(k)) == [7]
