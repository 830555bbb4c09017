"""What needs neither a GPU nor CuPy. The repository's tests/gpu runs and compiles the text."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import core
from treadle.runtime import kernel
from treadle_rocm import devices, hiprtc


@kernel
def spread(x):
    x[tc.thread_idx.x] = tc.warp.shuffle(x[tc.thread_idx.x], 0)


def test_one_text_serves_both_widths_of_wavefront():
    x = np.zeros(64, np.int32)
    texts = {spread.source(x, target=t) for t in ("rocm", "rocm:gfx942:xnack-", "rocm:gfx1100")}
    assert len(texts) == 1 and "__shfl(" in texts.pop()
    with pytest.raises(core.ArgumentError, match="gfx942"):
        spread.source(x, target="rocm:mi300")


def test_without_the_driver_or_the_compiler_it_says_why(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "ROOT", tmp_path)
    with pytest.raises(core.PluginError, match="/dev/kfd"):
        devices.list_devices()
    monkeypatch.setenv("TREADLE_HIPRTC", str(tmp_path / "missing.so"))
    with pytest.raises(core.PluginError, match=r"missing\.so.*ROCM_PATH"):
        hiprtc.compiler_for("gfx942")
