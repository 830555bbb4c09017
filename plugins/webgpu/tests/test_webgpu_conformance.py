"""The conformance suite, on this device and on the paths that other devices take."""

import os
import subprocess
import sys

import pytest

from treadle.testing import conformance_suite

TestConformance = conformance_suite("webgpu")


def python(environment, *words):
    done = subprocess.run(
        [sys.executable, *words], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_with_standard_webgpu_only(device):
    python({"TREADLE_WEBGPU_FEATURES": "core"}, "-m", "treadle.testing", str(device))


@pytest.mark.slow
def test_on_subgroups_of_32(device):
    wide = {"LP_NATIVE_VECTOR_WIDTH": "1024"}  # gives lavapipe 32 lanes
    ask = f"import treadle.runtime as r; print(r.Runtime('{device}').driver.capabilities)"
    if "native_warps=True" not in python(wide, "-c", ask):
        pytest.skip(f"{device.name} has no subgroups of 32 lanes")
    python(wide, "-m", "treadle.testing", str(device), "-k", "warps")
