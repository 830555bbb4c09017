import os
import subprocess
import sys
from pathlib import Path

import pytest

from treadle_cpu.target import TARGETS, host_target

pytestmark = pytest.mark.slow


def passes(target, chosen):
    if not all(host_target().has(each[1:]) for each in TARGETS[target].features.split(",")):
        pytest.skip(f"this processor lacks {target}")
    environment = os.environ | {"TREADLE_CPU_TARGET": target, "TREADLE_BLAS_TEST_DEVICES": "cpu"}
    command = [sys.executable, "-m", "pytest", "-q", "-k", chosen, Path(__file__).parent]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_cpu_provider_with_four_lanes_and_sixteen_registers():
    chosen = "ragged_shapes or (grouped_heads and True) or (quantised_weights and options2)"
    assert "4 passed" in passes("sse4", f"{chosen} or extreme_codes")


def test_integer_dots_with_avx512_but_no_vnni():
    assert "1 passed" in passes("avx512", "extreme_codes")
