"""Ctrl-C in `spawn` reaches the ranks' kernels."""

import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, time
import numpy as np
from treadle import compiler as tc, mesh, runtime as td
from treadle.core import KernelError

@td.kernel
def forever(flags):
    tc.atomic.exchange(flags, 1, 1)
    while tc.atomic.add(flags, 0, 0) == 0:
        pass

def work(ranks):
    if ranks.rank == 0:
        forever[1, 32](flags)
    while not flags[1]:
        time.sleep(0.01)
    if os.name == "nt":
        signal.raise_signal(signal.SIGINT)  # there, `kill` ends the process at once
    else:
        os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.3)
    try:
        forever[1, 32](flags)  # after the interrupt
    except KernelError:
        print("refused")

signal.signal(signal.SIGINT, signal.default_int_handler)
flags = np.zeros(2, np.int32)
try:
    mesh.spawn(work, ["cpu", "cpu"])
except KeyboardInterrupt:
    td.synchronize()
    print(td.full(1, 7, device="cpu").item())
"""


@pytest.mark.slow
def test_ctrl_c_stops_the_ranks_work_and_the_process_can_end(tmp_path):
    (script := tmp_path / "ranks.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, sorted(done.stdout.split()), done.stderr) == (0, ["7", "refused"], "")
