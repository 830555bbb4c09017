"""Runs each kernel of treadle.xp, so that the real compilers are given them all."""

import numpy as np

import treadle as td
from treadle import xp


def test_every_kernel_of_the_library():
    a = np.random.default_rng(0).standard_normal(4200).astype(np.float32)
    x, order = td.asarray(a), a.argsort(stable=True)
    np.testing.assert_array_equal(xp.argsort(x), order)
    np.testing.assert_array_equal(xp.top_k(x, 5).indices, order[:-6:-1])
    np.testing.assert_array_equal(x[x > 0], a[a > 0])
    assert x.argmax().item() == a.argmax()
    np.testing.assert_array_equal(
        xp.searchsorted(x[order], x[:9]), np.searchsorted(a[order], a[:9])
    )
    for _ in range(5):  # the later calls are replays
        got = xp.cumulative_sum(x.reshape(60, 70).T * 2.0, axis=1)
        np.testing.assert_allclose(got, (a.reshape(60, 70).T * 2).cumsum(1), atol=1e-4)
    x[[0, 1, 0]] = a[[0, 1, 0]] = [1, 2, 3]
    np.testing.assert_array_equal(x, a)
