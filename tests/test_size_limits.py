"""Kernels just within a limit run, and those beyond it are refused, in bounded memory and time."""

import os
import subprocess
import sys

import pytest

from treadle.compiler import limits

START = """\
import sys
import numpy as np
import treadle as td

if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
out, more = np.zeros(1, np.int32), ()
"""
END = """
try:
    td.kernel(k)[1, 1](out, *more)
    print(out[0])
except (td.CompileError, td.LaunchError) as error:
    print(error)
"""


def shared(n):
    body = f" s = td.shared({n}, td.int8)\n s[out[0] + {n - 1}] = 7\n out[0] = s[{n - 1}]"
    return f"def k(out):\n{body}", 7


def arguments(n):
    names = ", ".join(f"a{i}" for i in range(n - 1))
    return f"def k(out, {names}):\n out[0] = a{n - 2}\nmore = range({n - 1})", n - 2


def branches(n):
    arms = "".join(f"{' ' * (i + 1)}if v < {i + 1}:\n" for i in range(min(n, 50)))
    arms += "".join(
        f"{' ' * 51}{'el' * bool(i)}if v == {n - 51 - i}: out[0] = 7\n" for i in range(n - 50)
    )
    return f"def k(out):\n v = out[0]\n{arms}", 7


def calls(n):
    chain = "".join(f"@td.func\ndef f{i + 1}(v): return f{i}(v) + 1\n" for i in range(n - 1))
    return f"f0 = td.func(lambda v: v + 1)\n{chain}def k(out): out[0] = f{n - 1}(out[0])", n


def statements(n):
    """A helper of 100 stores, inlined over and over."""
    helper = "@td.func\ndef f(out):\n" + " out[0] = 7\n" * 100
    return f"{helper}def k(out):\n for _ in tuple(range({n // 200})): f(out)", 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "within", "beyond", "refusal"),
    [
        (shared, 2**20, 2**20 + 1, "bytes of shared memory"),  # the CPU's own limit
        (arguments, limits.ARGUMENTS.most, limits.ARGUMENTS.most + 1, limits.ARGUMENTS.what),
        (branches, limits.BRANCH_DEPTH.most, limits.BRANCH_DEPTH.most + 1, "levels of branches"),
        (calls, limits.CALL_DEPTH.most, limits.CALL_DEPTH.most + 1, "levels of calls"),
        (statements, limits.STATEMENTS.most - 2000, limits.STATEMENTS.most + 2000, "statements"),
    ],
)
def test_both_sides_of_a_limit(shape, within, beyond, refusal, tmp_path):
    def output_of(size):
        (script := tmp_path / f"size{size}.py").write_text(START + shape(size)[0] + END)
        environment = os.environ | {"TREADLE_DEVICE": "cpu", "TREADLE_VERIFY_IR": "0"}
        done = subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    assert output_of(within) == str(shape(within)[1])
    assert refusal in output_of(beyond)
