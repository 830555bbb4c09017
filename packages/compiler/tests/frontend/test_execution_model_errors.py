"""What the front end refuses of matrix fragments and child launches."""

import pytest

from treadle.core import CompileError

# The runtime, which has the real Kernel, is a layer above.
GLOBALS = """
from treadle.compiler.frontend import PythonSource
from treadle.compiler.source import Launchable

def _child(y, count: td.Const = 1): pass

class Kernel(Launchable):
    name, _definition = "child", PythonSource(_child)

child = Kernel()
"""
FILL = "td.matrix.fill(0, np.{}, {!r}, {})".format
A, B, C = (FILL("float32", role, (8, 8)) for role in ("a", "b", "accumulator"))

CASES = {
    "td.matrix.load(x, 'a')": "a 2-D array",
    "td.matrix.load(m, 'c')": "role is",
    "td.matrix.load(m, 'a', (16, 12))": "each 8, 16 or 32",
    "td.matrix.fill(0, np.float16)": "float32, int32, not float16",
    f"td.matrix.mma({B}, {A}, {C})": 'role is "a", not "b"',
    f"td.matrix.mma({A}, {FILL('float32', 'b', (16, 8))}, {C})": r"\(8, 8\) and \(16, 8\)",
    f"td.matrix.mma({A}, {FILL('int8', 'b', (8, 8))}, {C})": "float32 and int8",
    "td.matrix.store(m, 1.0)": "expected a fragment",
    f"m[0, 0] = {C}": "expected a number, got a fragment",
    f"td.matrix.store(m, {C} if x[0] else {A})": "a fragment of .* on one path and a fragment",
    "child(x)": r"child\[grid, block\]",
    "child[1](x)": r"child\[grid, block\]",
    "child[1, 1, 5](x)": "parent's stream",
    "child[1, a](x)": "must be an integer",
    "child[1, 1]": "not called",
    "child[1, 1]()": "y is given no argument",
    "child[1, 1](x, 1, 2)": "takes 2 arguments",
    "child[1, 1](x, y=x)": "repeated y",
    "child[1, 1](x, n)": "is a td.Const",
    'child[1, 1]((n, "text"))': "an array, a number or a struct",
    "child[1, 1](td.shared(4, np.int32))": "only its parent's array",
}


@pytest.mark.parametrize("line", CASES)
def test_a_misuse_is_refused_with_its_line(module, lower, line):
    with pytest.raises(CompileError, match=CASES[line]) as error:
        lower(module(f"def k(x, m, n, a): {line}" + GLOBALS)["k"])
    assert line in str(error.value)
