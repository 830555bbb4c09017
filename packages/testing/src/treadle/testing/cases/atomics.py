"""Atomic operations under contention, in global and shared memory."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core.dtypes import as_dtype
from treadle.runtime import kernel
from treadle.testing.backend import assert_same

BINS = 7  # odd, so that rows of narrow cells share words


@kernel
def contend(x, cells, old, bitwise: tc.Const):
    i = tc.global_idx.x
    k = i % BINS
    old[0, i] = tc.atomic.add(cells, (0, k), 1)
    old[1, i] = tc.atomic.sub(cells, (1, k), 1)
    tc.atomic.min(cells, (2, k), x[i])
    tc.atomic.max(cells[3], k, x[i])
    old[2, i] = tc.atomic.exchange(cells, (4, k), x[i])
    old[3, i] = tc.atomic.cas(cells, (5, k), 50, x[i])
    if bitwise:
        tc.atomic.and_(cells, (6, k), x[i] | 34)
        tc.atomic.or_(cells, (7, k), x[i] & 73)
        tc.atomic.xor(cells, (8, k), x[i])


@pytest.mark.parametrize(
    "name",
    ["int32", "uint32", "float32", "int64", "float64", "int8", "uint16", "float16", "bfloat16"],
)
def test_every_operation(backend, name):
    dtype, bitwise = as_dtype(name), "int" in name
    backend.require_dtype(dtype)
    if dtype.itemsize == 8:
        backend.require("atomics64")
    scale = 2**33 + 1 if name == "int64" else 1
    x = (np.random.default_rng(3).integers(-49, 49, (48, BINS)) * scale).astype(dtype)
    cells, old = np.full((9, BINS), 50, dtype), np.zeros((4, x.size), dtype)
    backend.launch(contend, BINS, 48, x.ravel(), cells, old, bitwise)
    old, start = old.reshape(4, *x.shape), np.full((1, BINS), 50, dtype)
    steps = np.arange(49).repeat(BINS).reshape(49, BINS)

    def history(row, returned):
        return np.sort(np.concatenate([returned, cells[row : row + 1]]), 0)

    everything = np.concatenate([start, x])
    assert_same(history(0, old[0]), (50 + steps).astype(dtype), "add")
    assert_same(history(1, old[1]), (2 + steps).astype(dtype), "sub")
    assert_same(cells[:2], [[98] * BINS, [2] * BINS], "totals")
    assert_same(cells[2], everything.min(0), "min")
    assert_same(cells[3], everything.max(0), "max")
    assert_same(history(4, old[2]), np.sort(everything, 0), "exchange")
    won = old[3] == 50
    assert_same(won.sum(0), [1] * BINS, "winners of cas")
    assert_same(cells[5], x[won.argmax(0), np.arange(BINS)], "cas")
    assert_same(old[3], np.where(won, start, cells[5]), "what cas returned")
    if bitwise:
        assert_same(cells[6], 50 & np.bitwise_and.reduce(x | 34), "and")
        assert_same(cells[7], 50 | np.bitwise_or.reduce(x & 73), "or")
        assert_same(cells[8], np.bitwise_xor.reduce(everything), "xor")


@kernel
def shared_histogram(x, counts, sums, tickets):
    count, total = tc.shared(16, np.int32), tc.shared(16, np.float32)
    t, i = tc.thread_idx.x, tc.global_idx.x
    if t < 16:
        count[t], total[t] = 0, 0.0
    tc.sync_threads()
    if i < x.size:
        tickets[i] = tc.atomic.add(count, x[i] % 16, 1)
        tc.atomic.add(total, x[i] % 16, x[i] / 2)
    tc.sync_threads()
    if t < 16:
        tc.atomic.add(counts, t, count[t])
        tc.atomic.add(sums, t, total[t])


def test_shared_histogram(backend):
    x = np.random.default_rng(4).integers(0, 256, 20_000, np.uint8)
    x[:300] = 5
    counts, sums = np.zeros(16, np.int32), np.zeros(16, np.float32)
    tickets = np.zeros(x.size, np.int32)
    backend.launch(shared_histogram, 157, 128, x, counts, sums, tickets)
    assert_same(counts, np.bincount(x % 16).tolist())
    assert_same(sums, np.bincount(x % 16, x / 2).tolist())
    queue = np.arange(x.size) // 128 * 16 + x % 16
    in_order = np.concatenate([np.arange(length) for length in np.bincount(queue)])
    assert_same(tickets[np.lexsort([tickets, queue])], in_order.tolist())


@kernel
def one_cell_for_all(x, counters, extremes, kept):
    i = tc.global_idx.x
    if i % 3 == 0:
        kept[tc.atomic.add(counters, 0, 1)] = i
    tc.atomic.add(counters, 1, 2)
    seen = 0
    while i % 64 < 2:
        found = tc.atomic.cas(counters, 2, seen, seen + 3)
        if found == seen:
            break
        seen = found
    tc.atomic.min(extremes, 0, x[i])
    tc.atomic.max(extremes, 1, x[i])


def test_every_thread_counts_at_a_uniform_address(backend):
    x = np.linspace(-8, 9, 64 * 300, dtype=np.float32)
    x[1:-1:5] = np.nan
    counters, kept = np.zeros(3, np.int32), np.zeros(x.size // 3, np.int32)
    extremes = np.array([np.nan, -np.inf], np.float32)
    backend.launch(one_cell_for_all, 300, 64, x, counters, extremes, kept)
    assert_same(counters, [kept.size, 2 * x.size, 3 * 600])
    assert_same(np.sort(kept), range(0, x.size, 3))
    assert_same(extremes, [-8, 9])


@kernel
def drain(x, total):
    i = tc.global_idx.x
    value, x[i] = x[i], 0
    tc.atomic.add(total, 0, value)


def test_a_value_is_loaded_before_its_place_is_cleared(backend):
    """The last warp is short, so its load has a mask."""
    x, total = np.ones(40, np.float32), np.zeros(1, np.float32)
    backend.launch(drain, 1, 40, x, total)
    assert (total[0], x.any()) == (40, False)
