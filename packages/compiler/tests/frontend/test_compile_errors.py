import textwrap
import traceback

import pytest

from treadle.compiler import ir
from treadle.compiler.frontend import PythonSource
from treadle.compiler.source import ScalarArg
from treadle.core import ArgumentError, CompileError

GLOBALS = """
WRITABLE, OBJECT = np.ones(3), object()
TABLE = np.broadcast_to(1, 3)
from collections import namedtuple
Point, Swapped = namedtuple("Point", "x y"), namedtuple("Swapped", "y x")
def plain(v): return v
@td.func
def helper(v, size: td.Const = 1): return v
@td.func
def endless(v): return endless(v) + endless(v)
@td.func
def sometimes(v):
    if v > 0:
        return v
"""

# The caret is expected where § stands.
CASES = {
    "y = §lambda: 1": "@td.func",
    "y = §range(n) == range(n)": "cannot be compared",
    "y = §td.tile(4) != td.tile(4)": "cannot be compared",
    "y = §td.matrix.fill(0, x.dtype) == 0": "cannot be compared",
    "y = td.tile(4)\nz = §y is y": "cannot compare",
    "y = §n * 10**5000": "16610 bits does not fit",
    "y = Point(1, 2) if n else Swapped(y=3, x=4)\nx[0] = §y.x": "no attribute 'x'",
    "y = (§z := 1)": "statement of its own",
    "§raise ValueError": "assert",
    "§import os": "outside the kernel",
    "§try:\n  pass\nfinally:\n  pass": "`if`",
    "§def inner(): pass": "@td.func",
    "§x[0] == 1": "not used",
    "§td.warp.sum(a)": "not used",
    "§max(x[0], 0)": "not used",
    "§np.int64(n)": "not used",
    "§x[0] + 1": "not used",
    "§x = x[0] * 2": r"Write to an element, as in x\[i\]",
    "if n < x.size:\n  §x = a": r"Write to an element, as in x\[i\]",
    "for i in range(n):\n  §a += x[i]": "Pass an array",
    "§a = a + x[0]": "Pass an array",
    "y = §x[td.thread_idx]": r"Write td.thread_idx\.x",
    "y = §td.grid(1)": "td.global_idx.x",
    "y = §td.shared.array(4, np.float32)": r"td.shared\(shape, dtype\)",
    "y = §x[0].astype(np.int32)": "a cast",
    "total: §np.int64 = 0": r"np.int64\(...\)",
    "total: §np.float64 = x[0]": "float32, and an annotation",
    "i: §np.int32 = n / 2": "does not convert",
    "§return 1": "array argument",
    "§td.sync_threads": r"Add \(\)",
    "§td.warp.sync": r"Add \(\)",
    "größe = 1; x[0] = größe + §grösse": "Did you mean 'größe'",
    "x[0] = §y\ny = 1": "before it has a value",
    "for i in range(n):\n  x[i] = §y\n  y = i": "before it has a value",
    "y = x if n else 1\nx[0] = §y": "array on one path and 1 on another",
    "y = x\nfor i in range(n):\n  y = m\nx[0] = §y[0]": "1-D float32 array on one path and a 2-D",
    "y = §sometimes(a) + 1": "None on another",
    "x[0] = §WRITABLE[0]": r"setflags\(write=False\)",
    "x[0] = §OBJECT": "cannot use",
    "§TABLE[0] = 1": "read-only",
    "§td.atomic.add(TABLE, 0, 1)": "read-only",
    "x[0] = §plain(1)": "Mark it with @td.func",
    "x[0] = §sorted((1, 2))": "cannot be called",
    "x[0] = §helper()": r"helper\(v, size\): missing",
    "x[0] = §helper(1, n)": "td.Const",
    "x[0] = §math.sqrt(1, n)": r"sqrt\(x\): too many",
    "x[0] = §math.factorial(n)": "constants",
    "x[0] = §math.sqr(a)": "Did you mean 'sqrt'",
    "x[0] = §td.thread_idx.w": "x, y, z",
    "x[0] = §x.std()": "no attribute 'std'",
    "§x[0] = td.thread_idx": r"Write td.thread_idx\.x",
    "y = §x + 1": "write a loop",
    "y = §x == 1": "single numbers",
    "y = §n @ n": "td.blas.matmul",
    "y = §a & 1": "bitcast",
    "y = §n is 1.5": "Use ==",
    "if §x: pass": "is not None",
    "y = §x[n / 2]": "//",
    "y = §x[n > 0]": "not a bool",
    "y = §x[0, 0]": "1-D, but 2 indices",
    "y = §x[::0]": "zero",
    "y = §n[0]": "cannot be indexed",
    "y = §x.shape[1]": "out of range",
    "y = §(x, m)[n]": "constant index",
    "§m[0] = m": r"m\[i\]",
    "§x.shape[0] = 1": "tuple cannot be changed",
    "§x.size = 1": "fields of a dataclass",
    "§i, j = x.shape": "1 values cannot be unpacked into 2",
    "y = §n + 2**64": "64 bits",
    "for i in §n: pass": "range",
    "for i in §range(a): pass": "integer",
    "for i in §range(0, n, 0): pass": "zero",
    "y = §td.shared(n, np.float32)": "td.Const",
    "y = §td.local(-1, np.float32)": "negative",
    "y = §td.shared(4, 4)": "expected a dtype",
    "y = §td.bitcast(x[0], np.int16)": "one size",
    "y = §td.atomic.xor(x, 0, 1)": "integers",
    "y = §td.atomic.add(x[0], 1)": r"td.atomic.add\(array, index, value\)",
    "y = §td.tile(3)": "2, 4, 8, 16 or 32",
    "y = §td.warp.scan(a, 'mean')": '"sum", "min" or "max"',
    "y = §td.popcount(a)": "integer",
    "§print(x)": "one by one",
    "print(§'%d' % n)": "f-string",
    "y = (1 +\n  §None * 2)": "got None",
}


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(("marked", "remedy"), CASES.items())
def test_an_error_points_at_its_cause_and_names_a_remedy(module, lower, marked, remedy):
    text = "def k(x, m, n, a):\n" + textwrap.indent(marked, "    ") + GLOBALS
    before = text[: text.index("§")].split("\n")
    with pytest.raises(CompileError, match=remedy) as caught:
        lower(module(text.replace("§", ""))["k"])
    error = caught.value
    assert error.file.endswith("user.py")
    assert (error.line, error.column) == (len(before) + 1, len(before[-1]) + 1)


def test_an_error_in_a_helper_shows_its_line_the_call_and_few_frames(module, lower):
    scope = module("""
        @td.func
        def helper(v):
            return v + v[0]
        def k(x):
            x[0] = helper(x[0])
    """)
    with pytest.raises(CompileError) as caught:
        lower(scope["k"])
    assert str(caught.value).splitlines()[1:] == ["    return v + v[0]", "               ^"]
    assert caught.value.line == 4
    assert caught.value.__notes__[0].endswith("user.py:6")
    frames = [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)]
    assert "lower_BinOp" not in frames


@pytest.mark.parametrize(
    "body", ["a *= 2; x[0] = a", "x = x[0]; m[0, 0] = x", "x[0] = n; n -= 1", "x[0] = 1; x = x[1:]"]
)
def test_a_parameter_may_be_reused_as_a_variable(module, lower, body):
    assert lower(module(f"def k(x, m, n, a): {body}")["k"]).kernel.body


@pytest.mark.parametrize("wide", [False, True])
def test_annotations_that_mislead_nobody_are_accepted(module, lower, wide):
    scope = module("""
        def k(x: np.ndarray, n: np.int32, a: float):
            i: np.int32 = td.global_idx.x
            total: np.float32 = 0
            big: np.int64 = np.int64(n)
            other: Unknown = a
            x[i] = total + big + other
    """)
    assert lower(scope["k"], wide=wide).kernel.body


def test_a_python_number_is_not_taken_for_its_annotation(module, lower):
    k = module("def k(x, n: np.int64): x[0] = n * n")["k"]
    with pytest.raises(CompileError, match="does not convert"):
        lower(k)
    assert lower(k, n=ScalarArg(ir.I64)).kernel.body


def test_endless_recursion_is_refused(module, lower):
    with pytest.raises(CompileError, match="endless calls itself"):
        lower(module("def k(x): x[0] = endless(x[0])" + GLOBALS)["k"])


def test_long_sums_compile_and_long_chains_of_branches_are_refused(module, lower):
    terms = " + ".join(f"a * {i}" for i in range(900))
    assert len(lower(module(f"def k(x, a): x[0] = {terms}")["k"]).kernel.body) > 50
    cases = "".join(f" elif n == {i}: x[{i}] = 0\n" for i in range(300))
    with pytest.raises(CompileError, match="counting each elif"):
        lower(module(f"def k(x, n):\n if n < 0: pass\n{cases}")["k"])


def test_what_cannot_be_a_kernel_is_refused_at_once():
    with pytest.raises(ArgumentError, match="def or lambda"):
        PythonSource(print)
    with pytest.raises(CompileError, match="Name each parameter"):
        PythonSource(lambda *args: None)
