"""The conformance suite, on this device and on the paths that other devices take."""

import os
import subprocess
import sys

import pytest

from treadle.testing import conformance_suite

TestConformance = conformance_suite("webgpu")


@pytest.mark.slow
def test_with_standard_webgpu_only(device):
    chosen = "not test_processes and not test_generated"
    done = subprocess.run(
        [sys.executable, "-m", "treadle.testing", str(device), "-k", chosen],
        env=os.environ | {"TREADLE_WEBGPU_FEATURES": "core"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
