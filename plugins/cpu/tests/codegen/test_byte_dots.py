"""Each processor's integer dot product. blas's tests run them in whole products."""

import numpy as np
import pytest

from treadle.compiler import global_idx
from treadle.compiler.language import ops
from treadle.core import use_device
from treadle.runtime import kernel
from treadle_cpu import jit
from treadle_cpu.target import TARGETS


@kernel
def dots(w, a, out):
    i = global_idx.x
    out[0, i] = ops.native_dot_signed(5, w[i], a[i])
    out[1, i] = ops.native_dot_nibbles(a[0], w[i] & 0x0F0F0F0F, a[i], 0x01020304, a[0])
    out[2, i] = ops.native_dot_unsigned(0, w[i], a[i])


@pytest.mark.parametrize("threads", [1, 4, 128])
def test_any_number_of_lanes(threads):
    w, a = np.random.default_rng(0).integers(-127, 128, (2, threads, 4), np.int8)
    w[0], out = -128, np.zeros((3, threads), np.int32)
    words = [each.view(np.int32)[:, 0] for each in (w, a)]
    with use_device("cpu"):
        dots[1, threads](*words, out)
    a = a.astype(int)
    assert (out[0] == 5 + (w * a).sum(axis=1)).all()
    assert (out[1] == words[1][0] + ((w & 15) * a).sum(axis=1) + a[0] @ [4, 3, 2, 1]).all()
    assert (out[2] == (w.view(np.uint8) * a).sum(axis=1)).all()


@pytest.mark.parametrize(
    ("base", "feature", "instruction"),
    [
        ("avx512", ",+avx512vnni", "vpdpbusd"),
        ("avx2", ",+avxvnni", "vpdpbusd"),
        ("avx2", "", "vpmaddubsw"),
        ("neon", ",+dotprod", "sdot"),
        ("neon", "", "smull"),
    ],
)
def test_each_processor_gets_its_instruction(monkeypatch, base, feature, instruction):
    target = TARGETS[base]._replace(features=TARGETS[base].features + feature)
    monkeypatch.setattr("treadle_cpu.driver.host_target", lambda: target)
    words = np.zeros(32, np.int32)
    text = dots.source(words, words, np.zeros((3, 32), np.int32), target="cpu", block=32)
    assert instruction in jit.assembly(text, target)
