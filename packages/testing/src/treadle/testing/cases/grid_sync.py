"""Syncs of the whole grid, and all that must survive them."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import KernelError, LaunchError, UnsupportedError
from treadle.runtime import asarray, capture, kernel, zeros
from treadle.testing.backend import Backend, assert_same


@kernel
def reverse_twice(x, scratch, out):
    i = tc.global_idx.x
    if i >= x.size:
        return
    mine = x[i]
    scratch[i] = mine * 2
    tc.sync_grid()
    theirs = scratch[x.size - 1 - i]
    tc.sync_grid()
    scratch[i] = theirs + mine
    tc.sync_grid()
    out[i] = scratch[(i + 40) % x.size] - theirs


def _reversed_twice(x):
    return np.roll(2 * x[::-1] + x, -40) - 2 * x[::-1]


def test_writes_of_every_block_are_seen_and_returned_threads_stay_away(backend: Backend) -> None:
    backend.require("grid_sync")
    x = np.arange(150, dtype=np.int32) ** 2
    out = np.zeros_like(x)
    backend.launch(reverse_twice, 7, 32, x, np.zeros_like(x), out)
    assert_same(out, _reversed_twice(x))


def test_syncs_outside_branches_and_loops_can_be_captured(backend: Backend) -> None:
    backend.require("grid_sync")
    x, scratch, out = (zeros(150, np.int32) for _ in range(3))
    with capture() as graph:
        backend.launch(reverse_twice, 7, 32, x, scratch, out)
    for power in (1, 3):
        values = np.arange(150, dtype=np.int32) ** power
        x.copy_from(values)
        graph.replay().wait()
        assert_same(out.numpy(), _reversed_twice(values))


@kernel
def prefix_sums(a, b, out):
    i, step, rounds = tc.global_idx.x, 1, 0.5
    while step < a.size:
        b[i] = a[i] + (a[i - step] if i >= step else 0)
        a, b = b, a
        step *= 2
        rounds += 1
        tc.sync_grid()
    out[i] = a[i] + int(rounds * 2)


def test_a_loop_keeps_its_counters_and_its_swapped_arrays(backend: Backend) -> None:
    backend.require("grid_sync")
    x = np.arange(96, dtype=np.int32) % 7
    out = np.zeros_like(x)
    backend.launch(prefix_sums, 3, 32, x.copy(), np.zeros_like(x), out)
    assert_same(out, np.cumsum(x, dtype=np.int32) + 15)


def test_a_sync_in_a_loop_is_refused_in_a_capture(backend: Backend) -> None:
    backend.require("grid_sync")
    arrays = [zeros(96, np.int32) for _ in range(3)]
    with pytest.raises(UnsupportedError, match="inside a branch or a loop"), capture():
        backend.launch(prefix_sums, 3, 32, *arrays)


def test_a_grid_too_large_to_sync_is_refused_before_it_runs(backend: Backend) -> None:
    backend.require("grid_sync")
    arrays = [zeros(96, np.int32) for _ in range(3)]
    with pytest.raises(LaunchError, match="can sync at most"):
        backend.launch(prefix_sums, (4096, 4096), 32, *arrays)


@kernel
def keeps_memory(rounds, out):
    t = tc.thread_idx.y * 4 + tc.thread_idx.x
    block = tc.block_idx.y * 2 + tc.block_idx.x
    tile, extra = tc.shared(8, np.float32), tc.dynamic_shared(np.uint8)
    own = tc.local(3, np.int16)
    tile[t] = block * 10 + t
    extra[t] = block + t
    for j in range(3):
        own[j] = -t * j
    if t == 0:
        extra[8] = 200 + block
        return  # its share of the block's memory must be kept all the same
    is_odd, half = t % 2 == 1, np.float16(t / 4)
    for r in range(rounds[0]):
        own[r % 3] += 1
        if r % 2 == 0:
            tc.sync_grid()
            is_odd = not is_odd
        else:
            half = np.float16(half + 1)
            tc.sync_grid()
    out[block, t, 0] = tile[t - 1]
    out[block, t, 1] = extra[t - 1] + extra[8]
    out[block, t, 2] = own[t % 3]
    out[block, t, 3] = half + is_odd


def test_shared_memory_local_arrays_and_narrow_values_survive(backend: Backend) -> None:
    backend.require("grid_sync")
    out = np.zeros((4, 8, 4), np.float32)
    backend.launch(keeps_memory, (2, 2), (4, 2), np.array([5], np.int32), out, shared_bytes=9)
    block, t = np.indices((4, 8))
    own = -t * (t % 3) + np.array([2, 2, 1])[t % 3]
    rows = [block * 10 + t - 1, 2 * block + t + 199, own, t / 4 + 2 + (t % 2 == 0)]
    assert_same(out, np.where(t[..., None] > 0, np.stack(rows, -1), 0).astype(np.float32))


@kernel
def keeps_wide_values(x, n):
    i, scale = tc.global_idx.x, np.int64(1)
    tile = tc.shared(4, np.int64)
    mine = tile[tc.thread_idx.x] = x[i]
    for _ in range(n):
        scale *= -4099
        tc.sync_grid()
    x[i] = mine + scale + tile[3 - tc.thread_idx.x]


def test_64_bit_values_survive(backend: Backend) -> None:
    backend.require("grid_sync", "int64")
    x = np.arange(-4, 4, dtype=np.int64) * (2**40 + 1)
    expected = x + (-4099) ** 3 + x.reshape(2, 4)[:, ::-1].ravel()
    backend.launch(keeps_wide_values, 2, 4, x, 3)
    assert_same(x, expected)


@kernel
def disagrees(how, out):
    i = tc.global_idx.x
    if i < 40:
        tc.sync_grid()
    elif how == 1:
        out[i] = 2
        tc.sync_grid()
    elif how == 2:
        return
    out[i] = 1


def test_threads_that_disagree_are_an_error(backend: Backend) -> None:
    backend.require("grid_sync")
    for how in (0, 1):
        with pytest.raises(KernelError, match="disagree on a grid sync"):
            backend.launch(disagrees, 2, 32, how, zeros(64, np.int32)).wait()
    out = np.zeros(64, np.int32)
    backend.launch(disagrees, 2, 32, 2, out)
    assert_same(out, [1] * 40 + [0] * 24)


def test_a_fault_before_a_sync_fails_the_launch_and_its_outputs(backend: Backend) -> None:
    backend.require("grid_sync")
    x, short, out = asarray(np.ones(150, np.int32)), zeros(9, np.int32), zeros(150, np.int32)
    with pytest.raises(KernelError, match="out of bounds for scratch"):
        backend.launch(reverse_twice, 7, 32, x, short, out).wait()
    backend.launch(reverse_twice, 7, 32, x, short, out)
    with pytest.raises(KernelError, match="out of bounds for scratch"):
        out.numpy()
