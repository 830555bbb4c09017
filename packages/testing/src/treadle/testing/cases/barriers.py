"""Barriers, and shared and local memory."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.runtime import kernel
from treadle.testing.backend import assert_same


def numbers(*shape, dtype=np.int32):
    return np.random.default_rng(0).integers(-99, 100, shape).astype(dtype)


@kernel
def block_sum(x, out):
    part = tc.shared(256, np.float32)
    t, i = tc.thread_idx.x, tc.global_idx.x
    part[t] = x[i] if i < x.size else 0.0
    tc.sync_threads()
    step = 128
    while step > 0:
        if t < step:
            part[t] += part[t + step]
        tc.sync_threads()
        step //= 2
    if t == 0:
        tc.atomic.add(out, 0, part[0])


def test_tree_reduction(backend):
    x, out = numbers(10_001, dtype=np.float32), np.zeros(1, np.float32)
    backend.launch(block_sum, 40, 256, x, out)
    assert_same(out, [x.sum()])


@kernel
def tiled_matmul(a, b, out):
    left, right = tc.shared((8, 8), a.dtype), tc.shared((8, 9), a.dtype)
    tx, ty, column, row = tc.thread_idx.x, tc.thread_idx.y, tc.global_idx.x, tc.global_idx.y
    total = 0.0
    for start in range(0, a.shape[1], 8):
        left[ty, tx] = a[row, start + tx] if row < a.shape[0] and start + tx < a.shape[1] else 0.0
        inside = start + ty < b.shape[0] and column < b.shape[1]
        right[ty, tx] = b[start + ty, column] if inside else 0.0
        tc.sync_threads()
        for k in range(8):
            total += left[ty, k] * right[k, tx]
        tc.sync_threads()
    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = total


def test_two_dimensional_tiles(backend):
    a, b = numbers(19, 21, dtype=np.float32), numbers(21, 13, dtype=np.float32)
    out = np.zeros((19, 13), np.float32)
    backend.launch(tiled_matmul, (2, 3), (8, 8), a, b, out)
    assert_same(out, a @ b + 0)


@tc.func
def value_of(board, thread, mine):
    board[tc.thread_idx.x] = mine
    tc.sync_threads()
    theirs = board[thread] if thread >= 0 else 0
    tc.sync_threads()
    return theirs


@kernel
def scan(x, out):
    board = tc.shared(100, x.dtype)
    total, reach = x[tc.global_idx.x], 1
    while reach < tc.block_dim.x:
        total += value_of(board, tc.thread_idx.x - reach, total)
        reach *= 2
    out[tc.global_idx.x] = total


def test_barriers_in_a_function_with_a_partial_warp(backend):
    x, out = numbers(300), np.zeros(300, np.int32)
    backend.launch(scan, 3, 100, x, out)
    assert_same(out, x.reshape(3, 100).cumsum(1, np.int32).ravel())


@kernel
def reverse_blocks(x, out):
    board = tc.dynamic_shared(x.dtype)
    fixed = tc.shared(96, x.dtype)
    t, i = tc.thread_idx.x, tc.global_idx.x
    if i >= x.size:
        return
    board[board.size - 1 - t] = x[i]
    fixed[t] = 1000 * board.size
    tc.sync_threads()
    present = min(tc.block_dim.x, x.size - (i - t))
    out[i] = board[board.size - present + t] + fixed[present - 1 - t]


@pytest.mark.parametrize("count", [96, 1000])
def test_early_return_and_dynamic_shared_memory(backend, count):
    x, out = numbers(200), np.zeros(200, np.int32)
    backend.launch(reverse_blocks, 4, 96, x, out, shared_bytes=4 * count)
    assert_same(out, np.concatenate([p[::-1] for p in np.split(x, [96, 192])]) + 1000 * count)


@kernel
def leave_one_by_one(rounds, out):
    board = tc.shared(70, np.int32)
    t = tc.thread_idx.x
    board[t] = t
    while True:
        tc.sync_threads()
        neighbour = board[(t + 1) % 70]
        tc.sync_threads()
        if rounds[tc.global_idx.x] == 0:
            out[tc.global_idx.x] = board[t]
            return
        rounds[tc.global_idx.x] -= 1
        board[t] += neighbour


def test_threads_return_from_a_loop_of_barriers(backend):
    rounds, out = abs(numbers(140)) % 9, np.zeros(140, np.int32)
    expected = np.tile(np.arange(70, dtype=np.int32), (2, 1))
    for step in range(9):
        expected += np.roll(expected, -1, 1) * (rounds.reshape(2, 70) > step)
    backend.launch(leave_one_by_one, 2, 70, rounds, out)
    assert_same(out, expected.ravel())


@kernel
def rotate_in_global_memory(x):
    row, t = x[tc.block_idx.x], tc.thread_idx.x
    for step in range(100):
        if step == tc.block_idx.x:
            break
        if step % 3 == 1:
            continue
        following = row[(t + 1) % row.size]
        tc.sync_threads()
        row[t] = following
        tc.sync_threads()


def test_barriers_order_global_memory_under_break_and_continue(backend):
    x = numbers(6, 80)
    expected = [np.roll(row, -turns) for row, turns in zip(x, [0, 1, 1, 2, 3, 3], strict=True)]
    backend.launch(rotate_in_global_memory, 6, 80, x)
    assert_same(x, expected)


@kernel
def narrow_boards(x, out):
    small, half, flags = tc.shared(67, np.int8), tc.shared(67, np.float16), tc.shared(67, np.bool_)
    words = tc.shared(17, np.uint32)
    t = tc.thread_idx.x
    small[t], half[t], flags[t] = x[t], x[t] / 4, x[t] > 0
    words.view(np.uint8)[t] = t
    tc.sync_threads()
    out[0, t], out[1, t], out[2, t] = small[66 - t], half[66 - t] * 4, flags[66 - t]
    out[3, t] = words[t % 16]


def test_neighbours_share_words_of_shared_memory(backend):
    x, out = numbers(67), np.zeros((4, 67), np.int32)
    backend.launch(narrow_boards, 1, 67, x, out)
    words = np.arange(64, dtype=np.uint8).view(np.int32)[np.arange(67) % 16]
    assert_same(out, [x[::-1], x[::-1], x[::-1] > 0, words])


@kernel
def sort_rows(x, out):
    mine, sums = tc.local(9, x.dtype), tc.local((2, 2), np.int16)
    i = tc.global_idx.x
    for k in range(4):
        sums[k // 2, k % 2] = 0
    for k in range(9):
        place = k
        while place > 0 and mine[place - 1] > x[i, k]:
            mine[place] = mine[place - 1]
            place -= 1
        mine[place] = x[i, k]
        sums[k % 2, x[i, k] & 1] += x[i, k]
    tc.sync_threads()
    for k in range(9):
        out[i, k] = mine[k]
    out[i, 9] = sums[i % 2, 1]


def test_local_arrays_are_private_and_outlive_a_barrier(backend):
    x, out = numbers(150, 9), np.zeros((150, 10), np.int32)
    backend.launch(sort_rows, 2, 75, x, out)
    assert_same(out[:, :9], np.sort(x))
    assert_same(out[:, 9], [(row * (row & 1))[i % 2 :: 2].sum() for i, row in enumerate(x)])


@kernel
def last_block_sums(parts, finished, out):
    tc.atomic.exchange(parts, tc.block_idx.x, tc.block_idx.x + 1)
    tc.fence()
    if tc.atomic.add(finished, 0, 1) == tc.grid_dim.x - 1:
        tc.fence()
        for k in range(parts.size):
            out[0] += tc.atomic.add(parts, k, 0)


def test_a_fence_publishes_to_the_last_block(backend):
    parts, finished, out = (np.zeros(n, np.int32) for n in (200, 1, 1))
    backend.launch(last_block_sums, 200, 1, parts, finished, out)
    assert_same(out, [200 * 201 // 2])


@kernel
def same_in_every_thread(table, rounds, out):
    t, n, odd = tc.thread_idx.x, 3, False
    for _ in range(rounds):
        for k in tuple(range(8)):
            table[t * 23 + k] += 1
        n, odd = (n + 2) % 97, not odd
        if n > 6:
            break
    tc.sync_threads()
    out[t] = n + 100 * odd


def test_a_loop_s_result_passes_a_barrier_in_a_block_with_a_short_warp(backend):
    for rounds, expected in ((0, 3), (1, 105), (9, 7)):
        out = np.zeros(40, np.int32)
        backend.launch(same_in_every_thread, 1, 40, np.zeros(40 * 23, np.uint8), rounds, out)
        assert out.tolist() == [expected] * 40
