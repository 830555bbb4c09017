"""What the root conftest.py adds to pytest. CI relies on it to run each test once."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import os, pytest

def test_plain(): pass
def test_needs_a_driver(): os.path.exists("driver") or pytest.skip("no driver")
def test_needs_it_too(): os.path.exists("driver") or pytest.skip("no driver")
def test_never(): pytest.skip("no GPU")
"""


@pytest.mark.parametrize("workers", ["0", pytest.param("2", marks=pytest.mark.slow)])
def test_skips_are_grouped_and_a_second_run_takes_only_those(workers, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(TESTS)

    def run(option):
        command = sys.executable, "-m", "pytest", "-n", workers, f"{option}=passed.txt"
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    first = run("--save-passed")
    assert "    2  no driver [test_it.py]\n    1  no GPU [test_it.py]\n" in first
    assert (tmp_path / "passed.txt").read_text() == "test_it.py::test_plain\n"
    (tmp_path / "driver").touch()
    assert "= 2 passed, 1 skipped" in run("--omit-passed")
