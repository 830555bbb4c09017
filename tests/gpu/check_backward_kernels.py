"""Runs a derived kernel that has stacks, shadows and warp sums, for the real compilers too."""

import math

import numpy as np

import treadle as td


@td.kernel
def mix(x, rate, y, trips):
    i, tile = td.thread_idx.x, td.shared(32, td.float32)
    value = x[i]
    for _ in range(trips):
        tile[i] = value
        td.sync_threads()
        value = math.sin(rate[0] * tile[31 - i])
        td.sync_threads()
    y[i] = td.warp.shuffle_xor(value, 1)


def test_a_derived_kernel():
    value = np.linspace(0, 1, 32, dtype=np.float32)
    x, rate, y = td.asarray(value), td.full(1, 0.9), td.zeros(32)
    with td.Tape() as tape:
        mix[1, 32](x, rate, y, 4)
    by_x, by_rate = np.ones(32), np.zeros(32)
    for _ in range(4):  # an even number of reversals leaves each value in its place
        slope = np.cos(0.9 * value)
        by_x, by_rate = slope * 0.9 * by_x, slope * (value + 0.9 * by_rate)
        value = np.sin(0.9 * value)
    for got, wanted in zip(tape.grad(y, [x, rate]), (by_x, [by_rate.sum()]), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5)
