"""Past each budget the generator writes other code. It must compute, and fail, just the same."""

import math
import re

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import runtime as td
from treadle.core import KernelError, use_device
from treadle_cpu import jit
from treadle_cpu.codegen import budgets

N = 64
I = np.arange(N)  # noqa: E741
X = np.random.default_rng(0).random(4096, np.float32)


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_SIZE_MB", "0")  # the cache's keys hold no budgets
    with use_device("cpu"):
        yield


@pytest.fixture
def in_single_blocks(monkeypatch):
    monkeypatch.setattr(budgets, "ROWS_OF_A_LINE", 0)


def text_of(kernel, *args):
    return kernel.source(*args, target="cpu", block=N)


def failure(kernel, *args):
    with pytest.raises(KernelError) as caught:
        kernel[1, N](*args)
    return caught.value


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def fir(x, weights, out, taps: tc.Const, active):
    i = tc.global_idx.x
    if i < active:
        total = 0.0
        for j in tuple(range(taps)):
            total += x[i + j]
            total *= weights[j]
        out[i] = total


def test_checks_in_a_row_are_merged(in_single_blocks):
    kernel, out = td.kernel(fir), np.zeros(N, np.float32)
    few, many = (text_of(kernel, X, X, out, taps, N) for taps in (25, 100))
    assert few.count("label %failed") == many.count("label %failed")
    assert many.count("atomicrmw xchg") == 1
    expected = np.zeros(N, np.float32)
    for j in range(25):
        expected = (expected + X[I + j]) * X[j]
    for active in (N, 37):  # idle threads may point outside
        out[:] = 0
        kernel[1, N](X[: active + 24], X[:25], out, 25, active)
        np.testing.assert_allclose(out, np.where(active > I, expected, 0), rtol=1e-5)
    for length, weights, active, offset, thread, words in [
        (N + 23, 25, N, 5, N - 1, f"index {N + 23} is out of bounds for x"),
        (50, 25, 37, 5, 26, "index 50 is out of bounds for x"),
        (0, 25, N, 5, 0, "index 0 is out of bounds for x"),
        (24, 7, 16, 6, 0, "index 7 is out of bounds for weights"),  # before x's fault at tap 9
    ]:
        error = failure(kernel, X[:length], X[:weights], out, 25, active)
        assert error.line == line_of(fir, offset)
        if active == 37:  # whichever warp holds the first fault, its index is the length
            assert 26 <= error.thread[0] < active
        else:
            assert error.thread == (thread, 0, 0)
        assert words in error.message


def test_no_check_moves_past_a_store():
    @td.kernel
    def copy(x, out):
        for j in tuple(range(50)):
            out[j] = x[j]

    out = np.zeros(50, np.float32)
    with pytest.raises(KernelError, match="index 45 is out of bounds for x"):
        copy[1, 1](X[:45], out)
    np.testing.assert_array_equal(out, [*X[:45], 0, 0, 0, 0, 0])
    assert copy.source(X, X, target="cpu", block=1).count("label %failed") == 100


def gathers(x, picks, out, active):
    i = tc.global_idx.x
    total = 0.0
    for j in tuple(range(16)):
        if (i + j) % 3 and i < active:
            total += x[picks[i + j]]
    out[i] = total


def test_many_checks_share_their_failure_paths():
    kernel, out = td.kernel(gathers), np.zeros(N, np.float32)
    picks = np.random.default_rng(1).integers(0, 100, N + 15, np.int32)
    text = text_of(kernel, X, picks, out, N)
    assert text.count("label %failed") > 32 and len(re.findall(r"^failed\d+:", text, re.M)) <= 4
    assert all(part in text for part in ("llvm.sideeffect", "llvm.fake.use", "i64 @shared"))
    kernel[1, N](X[:100], picks, out, N)
    expected = sum(np.where((I + j) % 3, X[picks[I + j]], 0) for j in range(16))
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    error = failure(kernel, X[:100], picks[:-2], out, N)
    assert (error.line, error.thread) == (line_of(gathers, 5), (N - 1, 0, 0))
    assert f"index {N + 13} is out of bounds for picks" in error.message
    picks[N + 13] = -7
    error = failure(kernel, X[:100], picks, out, N)
    assert error.thread == (N - 1, 0, 0) and "index -7 is out of bounds for x" in error.message


def test_repeated_scatters_gathers_and_atomics_become_calls(monkeypatch):
    monkeypatch.setattr(budgets, "IN_PLACE", dict.fromkeys(budgets.IN_PLACE, 1))

    @td.kernel
    def spread(small, order, out, counts, old):
        i = tc.global_idx.x
        for j in tuple(range(3)):
            out[order[i], j] = small[order[i] + j]
            if i % 2:
                out[order[i], j + 3] = j + 1
                old[j, i] = tc.atomic.add(counts, order[i], i)

    order = np.random.default_rng(2).permutation(N).astype(np.int32)
    small = np.arange(N + 2, dtype=np.int8)
    out, counts, old = np.zeros((N, 6), np.int8), np.zeros(N, np.int32), np.zeros((3, N), np.int32)
    args = small, order, out, counts, old
    assert text_of(spread, *args).count("define private") >= 4
    spread[1, N](*args)
    odd = I % 2
    np.testing.assert_array_equal(out[:, :3], I[:, None] + np.arange(3))
    np.testing.assert_array_equal(out[order, 3:], odd[:, None] * [1, 2, 3])
    np.testing.assert_array_equal(counts[order], 3 * I * odd)
    np.testing.assert_array_equal(old, np.arange(3)[:, None] * I * odd)


def test_repeated_divisions_become_calls(monkeypatch):
    monkeypatch.setattr(jit, "MAX_BLOCKS", 0)

    @td.kernel
    def digits(values, out, base):
        i = tc.global_idx.x
        rest = values[i]
        for j in tuple(range(8)):
            rest, out[j, i] = rest // (base + i % 2), rest % base + (i + j) % base

    values = np.random.default_rng(3).integers(-(2**31), 2**31, N, np.int32)
    out = np.zeros((8, N), np.int32)
    assert "define private" in text_of(digits, values, out, 20)
    digits[1, N](values, out, 20)
    for j, row in enumerate(out):
        np.testing.assert_array_equal(row, values % 20 + (I + j) % 20)
        values //= 20 + I % 2


def test_repeated_maths_functions_become_calls(in_single_blocks, monkeypatch):
    monkeypatch.setitem(budgets.IN_PLACE, "masked access", 100)  # NEON's would be calls too

    @td.kernel
    def waves(x, out, scale):
        i = tc.global_idx.x
        for j in tuple(range(6)):
            out[j, i] = math.sin(x[i] * 10**j) + math.exp(scale * j)
            if i % 2:
                out[j, i] += math.exp(x[i + j])

    out = np.zeros((6, N), np.float32)
    assert 3 <= text_of(waves, X, out, 0.5).count("define private") <= 4  # uniform and masked too
    waves[1, N](X, out, 0.5)
    for j, row in enumerate(out):
        expected = np.sin(X[I] * np.float32(10**j)) + np.exp(0.5 * j) + I % 2 * np.exp(X[I + j])
        np.testing.assert_allclose(row, expected, atol=1e-5)


def test_loops_beyond_the_budget_are_hidden_and_still_run(monkeypatch):
    monkeypatch.setattr(budgets, "LOOPS", 1)

    @td.kernel
    def sums(x, out, n):
        i = tc.global_idx.x
        s = tc.shared(N, np.float32)
        s[i] = 0
        for j in range(n):
            for k in range(i % 3):
                s[i] += x[i + j + k]
        tc.sync_threads()
        out[i] = s[N - 1 - i]

    out = np.zeros(N, np.float32)
    assert text_of(sums, X, out, 5).count("llvm.sideeffect") >= 2  # more with narrower vectors
    sums[1, N](X, out, 5)
    expected = sum(np.where(k < I % 3, X[I + j + k], 0) for j in range(5) for k in range(2))
    np.testing.assert_allclose(out[::-1], expected, rtol=1e-5)


@pytest.fixture
def written(tmp_path):
    """The kernel with these lines, after `i` and `v = x[i]` and before `out[i] = v`."""

    def kernel(lines):
        path = tmp_path / f"lines{len(lines)}.py"
        body = ["i = tc.global_idx.x", "v = x[i]", *lines, "out[i] = v"]
        path.write_text("def kernel(x, out):\n" + "".join(f"    {line}\n" for line in body))
        names = {"tc": tc}
        exec(compile(path.read_text(), str(path), "exec"), names)
        return td.kernel(names["kernel"])

    return kernel


def elif_arms(n):
    for k in range(n):
        yield from (f"{'elif' if k else 'if'} i < {3 * k + 2}:", f"    v += x[i + {k}]")


def nested_ifs(n):
    for k in range(n):
        yield from ("    " * k + line for line in (f"if i > {3 * k}:", f"    v += x[i + {k}]"))


@pytest.mark.parametrize(
    ("shape", "adds"),
    [
        (elif_arms, lambda k: k == (I + 1) // 3),
        (nested_ifs, lambda k: 3 * k < I),
    ],
)
def test_nested_branches_make_code_in_proportion(shape, adds, written):
    out = np.zeros(N, np.float32)
    few, many = (written(list(shape(n))) for n in (10, 40))
    assert text_of(many, X, out).count(":\n") < 5 * text_of(few, X, out).count(":\n")
    assert "arithmetic.fence" in text_of(few, X, out)
    few[1, N](X, out)
    np.testing.assert_allclose(out, X[I] + sum(adds(k) * X[I + k] for k in range(10)), rtol=1e-5)
