"""Kernels that launch kernels."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.compiler.abi.relaunch import MAX_DEPTH, MAX_PENDING
from treadle.core import ArgumentError, KernelError, UnsupportedError, ceil_div
from treadle.runtime import asarray, capture, kernel, zeros
from treadle.testing.backend import Backend, assert_same


@kernel
def affine(x, scale, shift=0, dtype: tc.Const = np.int32):
    i = tc.global_idx.x
    if i < x.size:
        x[i] = dtype(x[i] * scale + shift)


@kernel
def by_rows_and_columns(a, b):
    i = tc.thread_idx.x
    chosen = a if i % 2 == 0 else b
    affine[ceil_div(chosen.shape[0], 4), 4](chosen[::-1, i], np.int8(-i), shift=i + 0.5)
    affine[1, 8](chosen[:, i], 0.25, 1, dtype=np.float32)
    affine[0, 8](chosen[:, i], 0.25, 1, dtype=np.float32)


def test_children_get_views_and_numbers_and_run_in_order(backend: Backend) -> None:
    backend.require("child_launches")
    a, b = np.arange(56, dtype=np.float32).reshape(2, 7, 4)
    expected = [a.copy(), b.copy()]
    for i in range(4):
        expected[i % 2][:, i] = np.trunc(expected[i % 2][:, i] * -i + i + 0.5) / 4 + 1
    backend.launch(by_rows_and_columns, 1, 4, a, b[::-1])
    assert_same(a, expected[0])
    assert_same(b, expected[1])


@kernel
def visits(log, node, last):
    log[0] += 1
    log[log[0]] = node
    if 2 * node <= last:
        visits[1, 1](log, 2 * node, last)
        visits[1, 1](log, 2 * node + 1, last)


def test_a_child_ends_with_its_own_children_and_before_the_event(backend: Backend) -> None:
    backend.require("child_launches")
    log = zeros(8, np.int32)
    backend.launch(visits, 1, 1, log, 1, 7).wait()
    assert_same(log.numpy(), [7, 1, 2, 4, 5, 3, 6, 7])
    with pytest.raises(UnsupportedError, match="launches kernels"), capture():
        backend.launch(visits, 1, 1, log, 1, 7)


@kernel
def nests(count, depth, grid):
    if depth > 0:
        nests[grid, 1](count, depth - 1, grid)
    else:
        tc.atomic.add(count, 0, 1)


def test_the_limits_hold_exactly(backend: Backend) -> None:
    backend.require("child_launches")
    count = zeros(1, np.int32)
    backend.launch(nests, 1, 1, count, MAX_DEPTH, 1).wait()
    assert count.item() == 1
    with pytest.raises(KernelError, match=f"more than {MAX_DEPTH} deep"):
        backend.launch(nests, 1, 1, count, MAX_DEPTH + 1, 1).wait()
    with pytest.raises(KernelError, match=f"more than {MAX_PENDING} child launches"):
        backend.launch(nests, MAX_PENDING + 1, 1, count, 1, 1).wait()
    with pytest.raises(KernelError, match=f"more than {MAX_PENDING} child launches"):
        backend.launch(nests, 2, 1, count, 2, MAX_PENDING).wait()  # one is pending already
    with pytest.raises(KernelError, match="extent is -1"):
        backend.launch(nests, 1, 1, count, 1, -1).wait()


@kernel
def copies(source, target):
    target[tc.thread_idx.x] = source[tc.thread_idx.x]


@kernel
def syncs_and_delegates(source, target, start):
    tc.sync_grid()
    if tc.global_idx.x == 0:
        copies[1, 4](source[start:], target)


def test_a_child_s_fault_is_its_parent_s(backend: Backend) -> None:
    backend.require("child_launches", "grid_sync")
    source, target = asarray(np.arange(6, dtype=np.int32)), zeros(4, np.int32)
    with pytest.raises(KernelError, match=r"(?s)out of bounds for source.*in kernel copies"):
        backend.launch(syncs_and_delegates, 2, 2, source, target, 3).wait()
    backend.launch(syncs_and_delegates, 2, 2, source, target, -1)
    with pytest.raises(KernelError, match="negative"):
        target.numpy()


def test_a_child_may_read_but_not_write_a_read_only_array(backend: Backend) -> None:
    backend.require("child_launches", "grid_sync")
    source, target = np.arange(6, dtype=np.int32), np.zeros(4, np.int32)
    source.setflags(write=False)
    backend.launch(syncs_and_delegates, 2, 2, source, target, 2)
    assert_same(target, [2, 3, 4, 5])
    with pytest.raises(ArgumentError, match="read-only"):
        backend.launch(syncs_and_delegates, 2, 2, target, source, 0)
