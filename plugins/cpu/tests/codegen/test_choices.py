"""Each way of running a kernel is chosen where it should be, and gives NumPy's answer."""

import logging
import math
import threading

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import runtime as td
from treadle.core import ArgumentError, KernelError, use_device
from treadle_cpu import jit
from treadle_cpu.target import TARGETS

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def log(caplog):
    with use_device("cpu"), caplog.at_level(logging.INFO, "treadle.compile"):
        yield caplog


def floats(*shape):
    return RANDOM.random(shape, np.float32)


def cover(shape, block):
    return tuple(-(-n // b) for n, b in zip(shape, block, strict=True)), block


def fault_of(launch, *args):
    with pytest.raises(KernelError) as caught:
        launch(*args)
    return caught.value


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def blur(u, out):
    x, y = tc.global_idx.x, tc.global_idx.y
    if 0 < x < out.shape[1] - 1 and 0 < y < out.shape[0] - 1:
        across = u[y, x - 1] + u[y, x + 1]
        out[y, x] = across + u[y + 1, x]


def blur_by_columns(u, out):
    y, x = tc.global_idx.x, tc.global_idx.y
    if 0 < x < out.shape[1] - 1 and 0 < y < out.shape[0] - 1:
        across = u[y, x - 1] + u[y, x + 1]
        out[y, x] = across + u[y + 1, x]


def blurred(u):
    return np.pad(u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1], 1)


@pytest.mark.parametrize("shape", [(9, 7), (21, 99), (40, 700), (3, 70_000), (2800, 1203)])
def test_long_rows_of_every_length(shape, log):
    """The fourth is more than one run of joined blocks, and the last bypasses the caches."""
    u, out = floats(*shape), np.zeros(shape, np.float32)
    td.kernel(blur)[cover(shape[::-1], (16, 16))](u, out)
    np.testing.assert_array_equal(out, blurred(u))
    assert "\n  long rows: threads are independent" in log.text


def test_vectors_lie_along_the_axis_that_is_contiguous(log):
    u, out = floats(50, 90), np.zeros((50, 90), np.float32)
    launch = td.kernel(blur_by_columns)[cover((50, 90), (8, 16))]
    launch(u, out)
    np.testing.assert_array_equal(out, blurred(u))
    assert "exchanged axes: neighbours in y" in log.text
    error = fault_of(launch, u[:3, :89].copy(), out[:3])
    assert error.line == line_of(blur_by_columns, 3)
    assert (error.block, error.thread) == ((0, 5, 0), (1, 8, 0))


def test_a_fault_in_a_long_row_names_its_block_and_thread():
    def lookup(table, picks, out):
        x, y, z = tc.global_idx.x, tc.global_idx.y, tc.global_idx.z
        out[z, y, x] = table[picks[z, y, x]]

    picks = np.zeros((8, 12, 240), np.int32)
    picks[5, 10, 163] = 9
    error = fault_of(
        td.kernel(lookup)[(10, 3, 2), (24, 4, 4)], floats(9), picks, floats(8, 12, 240)
    )
    assert (error.line, error.block, error.thread) == (line_of(lookup, 2), (6, 2, 1), (19, 2, 1))
    assert "index 9 is out of bounds" in str(error)


def test_no_thread_runs_twice_when_two_arguments_are_one_array():
    def double(x, out):
        i, j = tc.global_idx.x, tc.global_idx.y
        if i < out.shape[1]:
            out[j, i] = 2 * x[j, i]

    x = floats(4, 53)
    expected = 2 * x
    td.kernel(double)[(4, 1), (16, 4)](x, x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("shift", [0, 1, 300])
def test_flattened_records_see_their_own_stores(shift, log):
    """With a shift of 1, a thread's first store is its second load."""

    def step(source, target):
        i = tc.global_idx.x
        if i < 99:
            for c in range(3):
                target[3 * i + c] = source[3 * i + c] + 1

    memory = np.zeros(600, np.int32)
    td.kernel(step)[1, 128](memory[:297], memory[shift : shift + 297])
    assert "flattened records" in log.text
    stored = memory[shift : shift + 297].reshape(-1, 3)
    np.testing.assert_array_equal(np.diff(stored), int(shift == 1))
    assert stored.min() == 1


def test_kernels_that_need_their_blocks_keep_them(log):
    def tickets(counter, out):
        out[tc.global_idx.y, tc.global_idx.x] = tc.atomic.add(counter, 0, 1)

    out = np.zeros((2, 32), np.int32)
    td.kernel(tickets)[(2, 1), (16, 2)](np.zeros(1, np.int32), out)
    assert sorted(out.ravel()) == list(range(64))
    assert "single blocks: its threads may depend on each other" in log.text


def row_sums(a, out):
    i = tc.global_idx.x
    total = a[i, 0]
    for j in range(1, a.shape[1]):
        total += a[i, j]
    out[i] = total


@pytest.mark.parametrize("columns", [5, 32, 36, 37, 70, 1000, 70_000])
def test_a_transposed_sum_keeps_each_threads_order(columns, log):
    a, out = floats(32, columns), np.zeros(32, np.float32)
    td.kernel(row_sums)[1, 32](a, out)
    np.testing.assert_array_equal(out, np.cumsum(a, 1, np.float32)[:, -1])
    assert f"transposed tiles at line {line_of(row_sums, 3)}: each thread walks" in log.text
    assert "along a thread's run" not in log.text


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_tiles_touch_nothing_outside_the_runs(dtype, at_end, fenced):
    def running_maximum(a, out, n):
        i = tc.global_idx.x
        best = a[i * n]
        for j in range(n):
            best = max(best, a[i * n + j])
            out[i * n + j] = best

    launch = td.kernel(running_maximum)[1, 32]
    for n in (15, 37, 69, 161):
        a = fenced((floats(32 * n) * 99).astype(dtype), at_end)
        out = fenced(np.zeros_like(a), at_end)
        launch(a, out, n)
        np.testing.assert_array_equal(out, np.maximum.accumulate(a.reshape(32, n), 1).ravel())


def test_a_kept_tile_is_not_trusted_when_another_argument_changes_it():
    def twice(x, same, out):
        i = tc.global_idx.x
        total = 0.0
        for _ in range(out.ndim + x.shape[1] // 40):
            for j in range(x.shape[1]):
                total += x[i, j]
            same[i, 3] = 100
        out[i] = total

    x, out = np.ones((32, 40), np.float32), np.zeros(32, np.float32)
    td.kernel(twice)[1, 32](x, x, out)
    assert (out == 40 + 139).all()


def spmv(starts, columns, x, out):
    i = tc.global_idx.x
    total = 0.0
    for k in range(starts[i], starts[i + 1]):
        total += x[columns[k]]
    out[i] = total


def spmv_by_warps(starts, columns, x, out):
    i = tc.global_idx.x // 32
    total = 0.0
    for k in range(starts[i] + tc.warp.lane(), starts[i + 1], 32):
        total += x[columns[k]]
    out[i] = tc.warp.sum(total)


@pytest.mark.parametrize(
    ("function", "threads", "choice", "culprit"),
    [
        (spmv, 1, "one thread at a time", 37),
        (spmv_by_warps, 32, "one range for the warp", 37 * 32 + 2),
    ],
)
def test_uneven_rows_run_as_scalar_code(function, threads, choice, culprit, log):
    lengths = RANDOM.integers(0, 9, 64)
    lengths[[5, 37]] = 70_000, 40
    starts = np.r_[0, lengths.cumsum()].astype(np.int32)
    columns, x = RANDOM.integers(0, 50, starts[-1], np.int32), np.arange(50.0)
    launch, out = td.kernel(function)[threads, 64], np.zeros(64)
    launch(starts, columns, x, out)
    np.testing.assert_array_equal(out, np.diff(np.r_[0, x[columns].cumsum()][starts]))
    assert f"{choice} at line {line_of(function, 3)}" in log.text
    columns[starts[37] + 34] = 50
    error = fault_of(launch, starts, columns, x, out)
    assert (error.line, error.block[0] * 64 + error.thread[0]) == (line_of(function, 4), culprit)


def scatter(keys, values, out, update: tc.Const):
    i = tc.global_idx.x
    if update == "add":
        tc.atomic.add(out, keys[i], values[i])
    elif update == "min":
        tc.atomic.min(out, keys[i], values[i])
    else:
        tc.atomic.xor(out, keys[i], values[i])


@pytest.mark.parametrize(
    ("update", "dtype"), [("add", "f4"), ("add", "f8"), ("add", "i8"), ("min", "f4"), ("xor", "u4")]
)
def test_private_copies_change_only_what_was_updated(update, dtype, log):
    keys, values = RANDOM.integers(0, 150, 2**16, np.int32) * 2, RANDOM.integers(1, 9, 2**16)
    memory = np.full(605, 7, dtype)
    memory.view(f"u{memory.itemsize}")[::2] = ~np.array(2**22 + 2**51, "u8").astype(
        f"u{memory.itemsize}"
    )
    memory[3::4] = -0.0
    expected, values = memory.copy(), values.astype(dtype)
    ufunc = {"add": np.add, "min": np.minimum, "xor": np.bitwise_xor}[update]
    for _ in range(2):  # a copy must not outlive its launch
        ufunc.at(expected[1:-3:2], keys, values)
        td.kernel(scatter)[256, 256](keys, values, memory[1:-3:2], update)
    assert memory.tobytes() == expected.tobytes()
    assert "private copies" in log.text


def test_a_thread_reads_its_own_update_through_another_argument():
    def count(total, same, out):
        i = tc.global_idx.x
        for _ in range(out.ndim * same.size):
            tc.atomic.add(total, i, 1)
        out[i] = same[i]

    total, out = np.zeros((2, 256), np.int32)
    td.kernel(count)[4, 64](total, total, out)
    assert (out == 256).all()


def test_updates_before_a_fault_arrive_and_none_is_left_for_the_next_launch():
    keys, values, out = np.zeros(2**14, np.int32), np.ones(2**14, np.int32), np.zeros(1, np.int32)
    launch, keys[-1] = td.kernel(scatter)[16, 1024], 1
    fault_of(launch, keys, values, out, "add")
    assert 0 < out[0] < 2**14
    keys[-1] = out[0] = 0
    launch(keys, values, out, "add")
    assert out[0] == 2**14


def test_launches_from_several_threads_lose_no_update():
    keys, values = RANDOM.integers(0, 64, 2**15, np.int32), np.ones(2**15, np.int32)
    kernel, out = td.kernel(scatter), np.zeros(64, np.int32)

    def work():
        with td.Stream("cpu"):
            for _ in range(50):
                kernel[128, 256](keys, values, out, "add")

    threads = [threading.Thread(target=work) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    np.testing.assert_array_equal(out, 150 * np.bincount(keys))


def test_strict_float_updates_are_made_one_by_one(log):
    out, ones = np.full(1, 2**24, np.float32), np.ones(2**14, np.float32)
    td.kernel(strict=True)(scatter)[64, 256](np.zeros(2**14, np.int32), ones, out, "add")
    assert out[0] == 2**24 and "private copies" not in log.text


def test_fast_math_splits_a_sum_but_not_the_maths_library(log):
    def weights(a, out):
        i = tc.global_idx.x
        total = 0.0
        for j in range(a.shape[1]):
            total += math.exp(a[i, j] * 20)
        out[i] = total

    a, out = floats(32, 500), np.zeros(32, np.float32)
    td.kernel(fast_math=True)(weights)[1, 32](a, out)
    np.testing.assert_allclose(out, np.exp((a * 20).astype(float)).sum(1), rtol=1e-6)
    assert "vectors along a thread's run" in log.text
    for fast_math, marked in ((True, {"fadd"}), (False, set())):
        text = td.kernel(fast_math=fast_math)(weights).source(a, out, target="cpu", block=32)
        assert {line.split()[2] for line in text.splitlines() if "reassoc" in line} == marked


def test_fast_math_divides_by_a_reciprocal():
    def scale(x, out, divisor):
        i = tc.global_idx.x
        out[i] = x[i] / divisor

    x, out = floats(256), np.zeros(256, np.float32)
    for fast_math, expected in ((False, x / np.float32(49)), (True, x * (1 / np.float32(49)))):
        td.kernel(fast_math=fast_math)(scale)[1, 256](x, out, 49.0)
        np.testing.assert_array_equal(out, expected)
    with pytest.raises(ArgumentError, match="Drop one of them"):
        td.kernel(fast_math=True, strict=True)(scale)


@pytest.mark.parametrize("name", TARGETS)
def test_every_choice_compiles_for_every_target(name):
    a, keys = floats(8, 8), np.zeros(8, np.int32)
    for function, block, *args in (
        (blur, (16, 16), a.astype(np.uint8), a.astype(np.uint8)),
        (row_sums, 64, a, a[0]),
        (spmv_by_warps, 64, keys, keys, a[0], a[0]),
        (scatter, 64, keys, a[0], a[0], "add"),
    ):
        text = td.kernel(function).source(*args, target=f"cpu:{name}", block=block)
        assembly = jit.assembly(text, TARGETS[name])
        assert "kernel:" in assembly and "__atomic" not in assembly and "__sync" not in assembly


def test_each_unrolled_copy_of_a_loop_keeps_its_own_body():
    def weighted(a, starts, out):
        i = tc.global_idx.x
        total = 0.0
        for row in range(3):
            for j in range(a.shape[2]):
                total += a[i, row, j] * (row + 1)
            for k in range(starts[i], starts[i + 1]):
                total += starts[starts[k]] * row
        out[i] = total

    a, starts, out = floats(32, 3, 20) * 9 // 1, np.arange(33), np.zeros(32, np.float32)
    td.kernel(weighted)[1, 32](a, starts, out)
    np.testing.assert_array_equal(out, a.sum(2) @ [1, 2, 3] + 3 * starts[:-1])
