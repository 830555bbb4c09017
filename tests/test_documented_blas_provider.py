"""The provider in docs/blas.md works as an installed plugin."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs/blas.md"
SCRIPT = """
import numpy as np, treadle as td
a = np.float32([[1, 2], [3, 4]])
for b in (a, a.T):
    print(td.blas.matmul(a, b, bias=a[0]).tolist(), td.blas.last_provider())
"""


@pytest.mark.slow
def test_it_takes_what_suits_it_and_declines_the_rest(tmp_path):
    found = re.search(
        r"(?s)### Writing one.*?```python\n(.*?)```", PAGE.read_text(encoding="utf-8")
    )
    (tmp_path / "mine.py").write_text(found[1])
    (metadata := tmp_path / "mine-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[treadle.blas]\nmine = mine\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TREADLE_DEVICE": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
    )
    expected = ["[[8.0, 12.0], [16.0, 24.0]] mine", "[[6.0, 13.0], [12.0, 27.0]] cpu"]
    assert done.stdout.splitlines() == expected, done.stderr
