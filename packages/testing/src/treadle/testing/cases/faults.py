"""A fault raises KernelError, touches no memory, and leaves the device usable."""

import linecache

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import KernelError
from treadle.runtime import asarray, kernel, zeros
from treadle.testing.backend import assert_same


@kernel
def access(x, table, kind, bad, out):
    board, mine = tc.shared(64, np.int32), tc.local(64, np.int32)
    t = tc.thread_idx.x
    k = bad if tc.block_idx.x == 2 and t == 37 else t
    board[t], mine[t] = t, t
    tc.sync_threads()
    value = 0
    if kind == 0:
        value = x[k]  # load
    elif kind == 1:
        x[k] = t  # store
    elif kind == 2:
        tc.atomic.max(x, k, t)  # atomic
    elif kind == 3:
        value = board[k]  # shared
    elif kind == 4:
        value = mine[k]  # local
    elif kind == 5:
        value = table[1, k]  # axis
    else:
        value = table[1, :64][k]  # view
    tc.sync_threads()
    out[tc.global_idx.x] = tc.warp.sum(value)


@pytest.mark.parametrize("bad", [64, -1, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize(
    ("kind", "name"),
    list(enumerate(["load", "store", "atomic", "shared", "local", "axis", "view"])),
)
def test_a_bad_index_is_reported(backend, kind, name, bad):
    memory, table, out = (
        np.full(66, -7, np.int32),
        np.ones((3, 64), np.int32),
        np.zeros(256, np.int32),
    )
    with pytest.raises(KernelError) as caught:
        backend.launch(access, 4, 64, memory[1:-1], table, kind, bad, out)
    error = caught.value
    assert linecache.getline(error.file, error.line).endswith(f"# {name}\n")
    assert (tuple(error.block), tuple(error.thread)) == ((2, 0, 0), (37, 0, 0))
    assert str(bad) in error.message and "64" in error.message
    assert memory[0] == memory[-1] == -7
    backend.launch(access, 4, 64, memory[1:-1], table, 3, 37, out)
    assert_same(out, ([496] * 32 + [1520] * 32) * 4)


@kernel
def divide(x, divisors, out):
    i = tc.global_idx.x
    assert x[i] >= 0, "x must not be negative"
    if x[i] > 0:
        out[i] = x[i] // divisors[i]


def test_assert_and_division_by_zero(backend):
    x, out = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    backend.launch(divide, 2, 32, x, x, out)
    assert_same(out, [0] + [1] * 63)
    with pytest.raises(KernelError, match="zero"):
        backend.launch(divide, 2, 32, x, x - 40, out)
    with pytest.raises(KernelError, match="x must not be negative"):
        backend.launch(divide, 2, 32, x - 1, x + 1, out)


@kernel
def shift(x, offset, out):
    out[tc.global_idx.x + offset] = x[tc.global_idx.x]


@pytest.mark.parametrize(("offset", "thread"), [(1, 31), (-1, 0)])
def test_one_lane_of_a_contiguous_store_is_outside(backend, offset, thread):
    memory = np.zeros(66, np.int32)
    with pytest.raises(KernelError) as caught:
        backend.launch(shift, 2, 32, np.ones(64, np.int32), offset, memory[1:-1])
    assert caught.value.thread[0] == thread
    assert memory[0] == memory[-1] == 0


def test_every_thread_faults_on_an_empty_array(backend):
    with pytest.raises(KernelError):
        backend.launch(shift, 500, 32, np.ones(0, np.int32), 0, np.ones(64, np.int32))


def test_a_fault_reaches_whoever_reads_a_dependent_result(backend):
    x = asarray(np.ones(64, np.int32))
    middle, last, unrelated = (zeros(64, np.int32) for _ in range(3))
    with pytest.raises(KernelError):
        backend.launch(shift, 2, 32, x, 5, middle)
        backend.launch(shift, 2, 32, middle, 0, last)
        last.numpy()
    backend.launch(shift, 2, 32, x, 0, unrelated)
    assert_same(unrelated, [1] * 64)


@kernel
def search_past_the_end(x, out):
    k = tc.thread_idx.x
    while x[k] == 0:
        k += 1
    out[tc.thread_idx.x] = k


def test_a_fault_ends_a_loop_that_nothing_else_would(backend):
    with pytest.raises(KernelError):
        backend.launch(search_past_the_end, 1, 32, np.zeros(50, np.int32), np.zeros(32, np.int32))


@kernel(checked=False)
def unchecked_gather(x, places, out):
    i = tc.global_idx.x
    if i < out.size:
        out[i] = x[places[i]]


def test_unchecked_kernels_give_the_same_results(backend):
    x, places = np.arange(50, dtype=np.float32), np.arange(45, dtype=np.int32) * 7 % 50
    memory = np.zeros(64, np.float32)
    backend.launch(unchecked_gather, 2, 32, x, places, memory[:45])
    assert_same(memory, [*x[places], *[0] * 19])
