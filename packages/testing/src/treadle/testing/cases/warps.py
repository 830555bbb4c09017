"""Warps of 32 lanes: whole, partial and divergent."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.runtime import kernel
from treadle.testing.backend import assert_same

MOVES = ("shuffle", "broadcast", "up", "down", "xor", "far down")
OPERATIONS = (*MOVES, "sum", "min", "max", "ballot", "any", "all")


@tc.func
def linear_thread():
    return (tc.thread_idx.z * tc.block_dim.y + tc.thread_idx.y) * tc.block_dim.x + tc.thread_idx.x


@kernel
def every_operation(x, source, present, distance, out, votes):
    b, t = tc.block_idx.x, linear_thread()
    value = x[b, t]
    if present[b, t]:
        out[0, b, t] = tc.warp.shuffle(value, source[b, t])
        out[1, b, t] = tc.warp.shuffle(value, 5)
        out[2, b, t] = tc.warp.shuffle_up(value, 3)
        out[3, b, t] = tc.warp.shuffle_down(value, 16)
        out[4, b, t] = tc.warp.shuffle_xor(value, 9)
        out[5, b, t] = tc.warp.shuffle_down(value, distance)
        out[6, b, t] = tc.warp.sum(value)
        out[7, b, t] = tc.warp.min(value)
        out[8, b, t] = tc.warp.max(value)
        votes[0, b, t] = tc.warp.ballot(source[b, t] > 15)
        votes[1, b, t] = tc.warp.any(source[b, t] == 7)
        votes[2, b, t] = tc.warp.all(source[b, t] != 9)


def expected_of(x, source, present, thread):
    first, lane = thread - thread % 32, thread % 32
    lanes = [n for n in range(min(32, x.size - first)) if present[first + n]]
    values, sources = x[first:][lanes], source[first:][lanes]
    reads = (source[thread], 5, lane - 3, lane + 16, lane ^ 9, lane + 21)
    moved = [x[first + n] if n in lanes else x[thread] for n in reads]
    ballot = sum(1 << n for n in lanes if source[first + n] > 15)
    reduced = [values.sum(dtype=x.dtype), values.min(), values.max()]
    return moved + reduced, [ballot, (sources == 7).any(), (sources != 9).all()]


@pytest.mark.parametrize(
    ("dtype", "block"),
    [
        ("int32", 64),
        ("uint32", 4),
        ("float32", 45),
        ("int32", (5, 3, 5)),
        ("int64", 40),
        ("float64", (16, 4)),
    ],
    ids=str,
)
def test_operations_cover_the_lanes_present(backend, dtype, block):
    backend.require_dtype(dtype)
    rng, shape = np.random.default_rng(1), (4, np.prod(block))
    x = (rng.integers(-999, 999, shape) * (2**33 + 1 if "64" in dtype else 1)).astype(dtype)
    source = rng.integers(0, 32, shape, np.int32)
    present = rng.random(shape) < [[1], [0.9], [0.5], [0.1]]
    out, votes = np.zeros((9, *shape), dtype), np.zeros((3, *shape), np.uint32)
    expected, expected_votes = out.copy(), votes.copy()
    for b, t in np.argwhere(present).tolist():
        expected[:, b, t], expected_votes[:, b, t] = expected_of(x[b], source[b], present[b], t)
    backend.launch(every_operation, 4, block, x, source, present, 21, out, votes)
    for name, got, right in zip(
        OPERATIONS, [*out, *votes], [*expected, *expected_votes], strict=True
    ):
        assert_same(got, right, name)


@kernel
def count_company(trips, out):
    t = tc.thread_idx.x
    if trips[t] == 0:
        return
    for step in range(trips[t]):
        if (t + step) % 3 == 0:
            continue
        if t % 2:
            out[t] += tc.warp.sum(1)
        else:
            out[t] += 1000 * tc.warp.sum(1)
    out[t] += 1_000_000 * tc.warp.sum(1)


def test_lanes_meet_by_branch_and_iteration_and_again_after_a_loop(backend):
    trips, out = np.random.default_rng(2).integers(0, 7, 64, np.int32), np.zeros(64, np.int32)
    backend.launch(count_company, 1, 64, trips, out)
    t = np.arange(64)

    def company(group):
        return group * group.reshape(2, 32).sum(1).repeat(32)

    expected = 1_000_000 * company(trips > 0)
    for step in range(7):
        here = (step < trips) & ((t + step) % 3 != 0)
        expected += company(here & (t % 2 == 1)) + 1000 * company(here & (t % 2 == 0))
    assert_same(out, expected.astype(np.int32))


@kernel
def warp_tail(out):
    part = tc.shared(64, np.int32)
    t = tc.thread_idx.x
    part[t] = t
    tc.sync_threads()
    if t < 32:
        step = 32
        while step > 0:
            total = part[t] + part[t + step]
            tc.warp.sync()
            part[t] = total
            tc.warp.sync()
            step //= 2
    if t == 0:
        out[0] = part[0]


def test_sync_orders_the_tail_of_a_reduction(backend):
    out = np.zeros(1, np.int32)
    backend.launch(warp_tail, 1, 64, out)
    assert_same(out, [2016])


@kernel
def awkward_values(x, out):
    t = tc.thread_idx.x
    out[0, t], out[1, t] = tc.warp.min(x[t]), tc.warp.max(x[t])
    out[2, t] = tc.warp.shuffle_xor(np.float16(x[t]), 1)
    out[3, t] = tc.warp.shuffle_xor(x[t] > 0, 1)
    out[4, t] = tc.warp.sum(np.uint8(200))


def test_nan_and_narrow_values(backend):
    x, out = np.arange(-5, 27, dtype=np.float32), np.zeros((5, 32), np.float32)
    x[[0, 9, 31]] = np.nan
    backend.launch(awkward_values, 1, 32, x, out)
    swapped = x[np.arange(32) ^ 1]
    assert_same(out, [[-4] * 32, [25] * 32, swapped, swapped > 0, [6400] * 32])
