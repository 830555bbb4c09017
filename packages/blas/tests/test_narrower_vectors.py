import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the target is an x86 one")
def test_the_cpu_provider_with_four_lanes_and_sixteen_registers():
    environment = os.environ | {"TREADLE_CPU_TARGET": "sse4", "TREADLE_BLAS_TEST_DEVICES": "cpu"}
    chosen = "ragged_shapes or (grouped_heads and True) or (quantised_weights and options2)"
    command = [sys.executable, "-m", "pytest", "-q", "-k", chosen, Path(__file__).parent]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "3 passed" in done.stdout
