"""A repeated product skips its Python code, and still looks at every argument."""

import numpy as np
import pytest

from treadle import blas
from treadle.core import ArgumentError, DomainError
from treadle.runtime import Runtime, asarray

OFTEN = 6


def test_weights_of_one_layout_share_a_replay(cpu, monkeypatch):
    x, weights = cpu.normal(1, 64), cpu.normal(OFTEN + 2, 16, 64)
    on_device, packed = asarray(x), [blas.pack(weight) for weight in weights]
    for n in range(OFTEN + 2):
        if n == OFTEN:
            monkeypatch.setattr("treadle.blas.ops.matmul._product", None)
        cpu.check(blas.linear(on_device, packed[n]), x @ weights[n].T)


def test_calls_that_differ_in_one_argument_take_turns(cpu):
    x, w, c = cpu.normal(1, 64), cpu.normal(16, 64), cpu.normal(1, 16)
    dx, packed, shorter, y = asarray(x), blas.pack(w), blas.pack(w[:15]), x @ w.T
    cases = [
        lambda dc: (blas.linear(dx, packed), y),
        lambda dc: (blas.linear(dx, shorter), y[:, :15]),  # with the same padded panels
        lambda dc: (blas.linear(dx, packed, alpha=2.0), 2 * y),
        lambda dc: (blas.linear(dx, packed, alpha=3.0), 3 * y),
        lambda dc: (blas.linear(dx, packed, scale_out=3.0), 3 * y),
        lambda dc: (blas.linear(dx, packed, c=dc, alpha=2, beta=3), 2 * y + 3 * c),
        lambda dc: (blas.linear(dx, packed, c=dc, beta=2, alpha=3), 3 * y + 2 * c),
        lambda dc: (blas.linear(dx, packed, c=dc, beta=1, out=dc), y + c),
        lambda dc: (blas.linear(dx, packed, c=asarray(-c), beta=1, out=dc), y - c),
    ]
    for case in [*(case for case in cases for _ in range(OFTEN)), *cases, *cases[::-1]]:
        cpu.check(*case(asarray(c)))
    for _ in range(OFTEN):
        blas.linear(dx, packed)
    with pytest.raises(ArgumentError, match="only linear takes"):
        blas.matmul(dx, packed)
    with pytest.raises(DomainError):
        blas.linear(dx, blas.pack(asarray(np.float32(w), Runtime("cpu"))))
