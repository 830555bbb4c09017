"""The CPU provider with each processor's register tile. LLVM fits any of them to this processor."""

import numpy as np
import pytest

from treadle import blas
from treadle.runtime import Runtime, asarray

SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("avx512", "avx2", "neon")]


@pytest.fixture(params=["native", *SLOW])
def tiled(request, cpu, monkeypatch):
    from treadle_cpu import target
    from treadle_cpu.blas import provider

    if request.param != "native":
        monkeypatch.setattr(provider, "host_target", lambda: target.TARGETS[request.param])
    with Runtime("cpu"):  # it has providers of its own
        yield cpu


def wide(x):
    return np.asarray(x, np.float64)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["kn", "packed", "packed bfloat16", "packed int4"])
def test_every_height_with_ragged_columns(tiled, form):
    for k, n in ((21, 70), (531, 134)):
        weight = tiled.normal(n, k, dtype="bfloat16" if "bfloat16" in form else "float32")
        stored = asarray(weight.T.copy()).T
        if "int4" in form:
            stored = blas.quantize(weight, "int4")
            weight = blas.dequantize(stored)
        stored = stored if form == "kn" else blas.pack(stored)
        for m in (1, 2, 3, 5, 7, 8, 16, 24, 31):
            x, c = tiled.normal(m, k), tiled.normal(m, n)
            out = asarray(c)
            blas.linear(x, stored, c=out, beta=2, out=out)
            tiled.check(out, wide(x) @ wide(weight).T + 2 * c)


@pytest.mark.parametrize("n", [64, 128, 2 * 1100, 2 * 4160])
def test_few_rows_by_long_gated_batches(tiled, n):
    a, b = tiled.normal(2, 3, 11), tiled.normal(2, 11, n)
    first, second = np.split(wide(a) @ wide(b), 2, axis=-1)
    tiled.check(blas.matmul(a, b, activation="swiglu"), first / (1 + np.exp(-first)) * second)


def test_attention(tiled):
    q, k, v = (tiled.normal(1, 2, length, 19) for length in (71, 140, 140))
    scores = np.where(np.tri(71, 140, 69), wide(q) @ wide(k).swapaxes(2, 3) / 19**0.5, -np.inf)
    weights = np.exp(scores)
    tiled.check(blas.attention(q, k, v, causal=True), weights / weights.sum(-1, keepdims=True) @ v)


def test_decoding(tiled):
    q, k, v = tiled.normal(1, 7, 1, 40), *tiled.normal(2, 1, 1, 300, 40, dtype="float16")
    weights = np.exp(wide(q) @ wide(k).swapaxes(2, 3) / 40**0.5)
    tiled.check(blas.attention(q, k, v), weights / weights.sum(-1, keepdims=True) @ wide(v))


@pytest.mark.slow
def test_the_widest_heads_fit_scratch_memory_with_many_keys(tiled):
    q, k, v = (
        tiled.normal(1, 1, n, d, dtype="float16") for n, d in ((70, 64), (1100, 64), (1100, 1024))
    )
    weights = np.exp(wide(q) @ wide(k).swapaxes(2, 3) / 8)
    tiled.check(blas.attention(q, k, v), weights / weights.sum(-1, keepdims=True) @ wide(v))
