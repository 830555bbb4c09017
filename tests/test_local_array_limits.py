"""A large local array gives the right answer or a typed error, and never ends the process."""

import subprocess
import sys

import pytest

import treadle as td

SCRIPT = """
import resource, sys
import numpy as np
from treadle import compiler as tc, core
from treadle.runtime import kernel

@kernel
def ends(at, count: tc.Const):
    mine = tc.local(count, np.int8)
    mine[at[0]], mine[at[1]] = 1, 2
    if tc.thread_idx.x == 31:
        at[2] = 10 * mine[at[0]] + mine[at[1]]

if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (24 << 30, 24 << 30))
for count in (2**10, 2**15, 2**27, 2**27 + 1, 2**30 + 1):
    at = np.int32([count - 1, 0, 0])
    try:
        with core.use_device(sys.argv[1]):
            ends[1, 32](at, count)
        print(at[2])
    except core.TreadleError:
        print("refused")
"""


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "sim", "opencl", "webgpu"])
def test_local_arrays_around_the_limits(device, tmp_path):
    if not any(str(found).startswith(device) for found in td.devices()):
        pytest.skip(f"there is no {device} device")
    pytest.importorskip("resource", reason="the test caps its child's memory")
    (path := tmp_path / "local_arrays.py").write_text(SCRIPT)
    command = [sys.executable, path, device]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    small, medium, at_the_limit, *beyond = done.stdout.split()
    assert small == "12"
    assert {medium, at_the_limit} <= {"12", "refused"}
    assert beyond == ["refused", "refused"]
