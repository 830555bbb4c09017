"""Each remedy that the Python front end gives is followed here, and must give the right number."""

import re
import runpy
import textwrap

import numpy as np
import pytest

from treadle.compiler.frontend.constants import can_be_constant
from treadle.core import ArgumentError, CompileError, use_device

HEADER = """
import math, numpy as np, treadle.compiler as td
from treadle.runtime import kernel
WRITABLE, TABLE, SET = np.arange(3), np.arange(3), {2}
TABLE.setflags(write=False)
def plain(v): return v + 1
marked = td.func(plain)
@td.func
def fixed(v: td.Const): return v[1]
@td.func
def free(v): return v[1]
"""
# With x = float32 [1, 2, 3], m = int32 [[1, 2], [3, 4]], w = float64 [2, 4], n = 2, c a Const 4.
# What is refused, its remedy, the code that follows it, and the value of y.
CASES = [
    ("y = n in {1, 2}", "Use a tuple", "y = n in (1, 2)", 1),
    ("y = (z := n)", "statement of its own", "z = n\ny = z", 2),
    ("y = len(td.local(n, x.dtype))", "td.Const", "y = len(td.local(c, x.dtype))", 4),
    ("y = len(td.local(c / 2, x.dtype))", "with //", "y = len(td.local(c // 2, x.dtype))", 2),
    ("y = td.tile(c * 0.5).size", "int()", "y = td.tile(int(c * 0.5)).size", 2),
    ("y = round(x[0] / 3, n)", "td.Const", "y = round(round(x[0] / 3, c) * 10**5)", 33330),
    ("y = len(f'{c:{n}}')", "td.Const", "y = len(f'{c:{c}}')", 4),
    ("y = fixed(x)", "remove the annotation", "y = free(x)", 2),
    ("y = fixed(x)", "Pass a constant", "y = fixed(TABLE)", 1),
    ("y = WRITABLE[n]", "setflags(write=False)", "y = TABLE[n]", 2),
    ("y = n in SET", "tuples", "y = n in (2,)", 1),
    ("y = np.sort(x)", "loop", "y = 0\nfor v in x: y += v", 6),
    ("y = math.sqrt(td.vec(w))", "NumPy's function", "y = np.sqrt(td.vec(w))[1]", 2),
    ("y = td.vec(x[:n]).x", "Slice it with constants", "y = td.vec(x[:2]).y", 2),
    ("y = math.sqrt(4j)", "z.imag", "y = math.sqrt(4j.imag)", 2),
    ("x += 1\ny = 0", "x[i]", "x[2] += 0\ny = x[2]", 3),
    ("y = plain(n)", "@td.func", "y = marked(n)", 3),
    ("y = math.factorial(n)", "only valid constants", "y = math.factorial(np.int32(c))", 24),
    ("y = m + 1", "a[i]", "y = m[1, 0] + 1", 4),
    ("y = x.astype(np.int32)", "td.int32(a[i])", "y = np.int32(x[1])", 2),
    ("y = x[n / 2]", "with //", "y = x[n // 2]", 2),
    ("y = x[n > 0]", "int()", "y = x[int(n > 0)]", 2),
    ("y = td.thread_idx + 1", "td.thread_idx.x", "y = td.thread_idx.x + 1", 1),
    ("y = td.grid(1)", "td.global_idx.x", "y = td.global_idx.x", 0),
    ("y = w[0] >> 62", "td.uint64)", "y = td.bitcast(w[0], np.uint64) >> 62", 1),
    ("y = x[1] >> 30", "td.uint32)", "y = td.bitcast(x[1], np.uint32) >> 30", 1),
    (
        "y = td.atomic.or_(w, 0, 0)",
        "td.uint64",
        "y = td.atomic.or_(w.view(np.uint64), 0, 0)",
        2**62,
    ),
    ("y = td.bitcast(n > 0, np.uint8)", "td.uint8(x)", "y = np.uint8(n > 0)", 1),
    ("y = td.popcount(x[2])", "Cast", "y = td.popcount(np.int32(x[2]))", 2),
    ("y = x[0] is x[0]", "Use ==", "y = x[0] == x[0]", 1),
    ("y = x is m", "`is None`", "y = x is None", 0),
    ("y = 1 if x else 0", "a.size", "y = 1 if x.size else 0", 1),
    ("y = (marked, abs)[n - 1](n)", "`if`", "if n == 1: y = marked(n)\nelse: y = abs(n)", 2),
    ("y = sum(range(5000))", "`for` loop", "y = 0\nfor i in range(5000): y += i", 12497500),
    (
        "for y in reversed(range(0, n, 2)): pass",
        "negative step",
        "for y in range(n, 0, -2): pass",
        2,
    ),
    ("y: np.int64 = n", "np.int64(...)", "y: np.int64 = np.int64(n)", 2),
    ("y = n * 2**64", "as a float", "y = n * 2.0**64", 2**65),
    ("y = 3**10**7 % 16", "td.uint64(3) ** n", "y = np.uint64(3) ** 10**7 % 16", pow(3, 10**7, 16)),
    ("t = (1, 2)\nt[0] = n", "td.local", "t = td.local(2, m.dtype)\nt[0] = n\ny = t[0]", 2),
    ("x = x[0] + n\ny = 0", "x[i] = value", "x[0] = 1\ny = x[0]", 1),
    ("y = x if n else 1", "one kind of value", "y = x[0] if n else 1", 1),
]


@pytest.fixture
def run(tmp_path):
    def launch(*bodies):
        text = "".join(f"{body}\nout[{at}] = y\n" for at, body in enumerate(bodies))
        head = "@kernel\ndef k(out, x, m, w, n, c: td.Const):\n"
        (path := tmp_path / "user.py").write_text(HEADER + head + textwrap.indent(text, "    "))
        out = np.full(len(bodies), -1.0)
        with use_device("cpu"):
            arrays = np.float32([1, 2, 3]), np.int32([[1, 2], [3, 4]]), np.float64([2, 4])
            runpy.run_path(str(path))["k"][1, 1](out, *arrays, 2, 4)
        return out.tolist()

    return launch


@pytest.mark.parametrize(("refused", "remedy"), [case[:2] for case in CASES])
def test_the_message_gives_the_remedy(run, refused, remedy):
    with pytest.raises(CompileError) as caught:
        run(refused)
    assert remedy in caught.value.message


def test_following_the_remedies_gives_the_right_numbers(run):
    assert run(*(case[2] for case in CASES)) == [case[3] for case in CASES]


def test_const_is_not_advised_for_what_is_one_already(run):
    with pytest.raises(CompileError) as caught:
        run("y = td.local(c / 2, x.dtype)")
    assert not re.search("td.Const", caught.value.message)


@pytest.mark.parametrize(
    "value",
    [
        "a",
        (1, ("b", None)),
        np.float32,
        np.int8(1),
        range(2),
        1j,
        np.complex64,
        {},
        ([1],),
        object(),
    ],
)
def test_can_be_constant_agrees_with_a_launch(value):
    from treadle.compiler import Const
    from treadle.runtime import kernel

    @kernel
    def takes(c: Const):
        pass

    try:
        with use_device("cpu"):
            takes[1, 1](value)
    except ArgumentError:
        assert not can_be_constant(value)
    else:
        assert can_be_constant(value)
