"""The disk cache across processes, constants that change, and fork."""

import os
import subprocess
import sys

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.runtime import kernel
from treadle.testing.backend import assert_same

SCRIPT = """\
import os, signal, sys
import numpy as np
from treadle import compiler as tc
from treadle.core import TreadleError
from treadle.runtime import kernel

FACTOR = int(sys.argv[1])

@tc.func
def scaled(x):
    return FACTOR * x

@kernel
def total(x, out):
    board, t = tc.shared(8, np.int32), tc.thread_idx.x
    a, b = x[t], t
    while b > 0:
        a, b = a + 1, b - 1
    board[t] = a
    tc.sync_threads()
    out[t] = scaled(tc.warp.sum(board[7 - t]))

def show():
    out = np.zeros(8, np.int32)
    total[1, 8](np.ones(8, np.int32), out)
    print(out[0], flush=True)

show()
if "fork" in sys.argv:
    if os.fork() == 0:
        signal.alarm(100)
        try:
            show()
        except TreadleError:
            print("refused", flush=True)
        os._exit(0)
    os.wait()
    show()
"""


def script_runner(backend, tmp_path):
    """Runs SCRIPT in a new process whose cache is the folder `cache`, and returns its words."""
    (tmp_path / "script.py").write_text(SCRIPT)
    settings = {"TREADLE_DEVICE": str(backend.device), "TREADLE_CACHE_DIR": str(tmp_path / "cache")}

    def run(*arguments, seed=0):
        done = subprocess.run(
            [sys.executable, tmp_path / "script.py", *arguments],
            env=os.environ | settings | {"PYTHONHASHSEED": str(seed)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def test_the_cache_is_reused_repaired_and_never_stale(backend, tmp_path):
    script = script_runner(backend, tmp_path)

    def entries():
        return {path: path.stat().st_ino for path in tmp_path.glob("cache/**/*") if path.is_file()}

    assert script("1", seed=1) == ["36"]
    first = entries()
    assert script("1", seed=2) == ["36"]
    assert entries() == first
    for path in first:
        os.truncate(path, path.stat().st_size // 2)
    assert script("1") == ["36"]
    assert script("2") == ["72"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_launches_or_is_refused(backend, tmp_path):
    printed = script_runner(backend, tmp_path)("1", "fork")
    assert printed == ["36", "36" if backend.survives_fork else "refused", "36"]


def test_a_changed_closure_value_is_used_by_the_next_launch(backend):
    @kernel
    def fill(out):
        out[tc.thread_idx.x] = value

    out = np.zeros(2, np.int32)
    for value in (3, 4):
        backend.launch(fill, 1, 2, out)
        assert_same(out, [value, value])
