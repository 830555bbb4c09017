"""Kernels, helpers and tuned kernels pickle, wherever they were defined."""

import copy
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from treadle.compiler import Const, atomic, func, global_idx
from treadle.runtime import autotune, kernel

pytestmark = pytest.mark.unsanitized("its kernels run in other processes too")


def make(step):
    @func
    def scaled(v):
        return v * step

    @kernel(checked=False)
    def count(out, depth):
        atomic.add(out, global_idx.x, scaled(1))
        if depth:
            count[1, 1](out, depth - 1)

    return count


def test_a_closure_that_launches_itself_travels_by_value():
    original = make(3)
    arrived, out = pickle.loads(pickle.dumps(original)), np.zeros(1, np.int32)
    arrived[1, 1](out, 2)
    assert out[0] == 9
    assert arrived is not original and arrived.__name__ == "count"
    assert not arrived._definition.checked
    assert copy.copy(original) is copy.deepcopy(original) is original


def test_a_tuned_kernel_travels_with_its_grid():
    @kernel
    def fill(out, value: Const):
        out[global_idx.x] = value

    tuned = autotune(fill, [{"block": 2, "value": 7}], lambda config, out: out.size // 2)
    out = np.zeros(6, np.int32)
    pickle.loads(pickle.dumps(tuned))(out)
    assert out.tolist() == [7] * 6


SCRIPT = """
    from __future__ import annotations
    import multiprocessing, pickle, numpy as np
    from treadle.compiler import Const, func
    from treadle.runtime import autotune, kernel

    OFFSET = 1
    twice = func(lambda v: 2 * v)

    @kernel
    def square(out, n, power: Const = 2):
        out[0] = twice(n**power) + OFFSET

    tuned = autotune(square, [{"block": 1}], lambda config, *args: 1)

    def work(given, n):
        out = np.zeros(3, int)
        square[1, 1](out, n), given[1, 1](out[1:], n), tuned(out[2:], n)
        return out.tolist()

    def set_offset():
        global OFFSET
        OFFSET = 100

    if __name__ == "__main__":
        assert pickle.loads(pickle.dumps(square)) is square
"""


def output_of(ending, folder):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(SCRIPT) + textwrap.indent(textwrap.dedent(ending), "    "))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.slow
def test_a_script_s_kernels_in_joblib_workers(tmp_path):
    pytest.importorskip("joblib", reason="needs joblib")
    ending = """
        import joblib
        print(joblib.Parallel(2)(joblib.delayed(work)(square, n) for n in (2, 3)))
    """
    assert output_of(ending, tmp_path) == "[[9, 9, 9], [19, 19, 19]]"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_worker_that_has_the_script_uses_its_own_globals(method, tmp_path):
    ending = f"""
        with multiprocessing.get_context({method!r}).Pool(1, set_offset) as pool:
            print(pool.apply(work, (square, 3)))
    """
    assert output_of(ending, tmp_path) == "[118, 118, 118]"
