"""A conversion to a narrower float rounds, even between a product and the sum that follows it."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.runtime import kernel


@kernel
def by_lanes(a, b, out, wide: tc.Const):
    i = tc.global_idx.x
    for j in range(a.shape[0]):
        out[j, i] = wide(a.dtype(wide(a[j, i]) * wide(b[j, i]))) - 3


@kernel
def along_rows(a, b, out, wide: tc.Const):
    i = tc.global_idx.x
    for j in range(a.shape[1]):
        out[i, j] = wide(a.dtype(wide(a[i, j]) * wide(b[i, j]))) - 3


@pytest.mark.parametrize("subtract", [by_lanes, along_rows])
@pytest.mark.parametrize(("narrow", "wide"), [(np.float16, np.float32), (np.float32, np.float64)])
def test_a_rounded_product_is_not_fused(subtract, narrow, wide):
    a, b = np.random.default_rng(0).normal(0, 2, (2, 128, 128)).astype(narrow)
    out = np.zeros_like(a)
    subtract[2, 64](a, b, out, wide)
    np.testing.assert_array_equal(out, a * b - narrow(3))
