"""A call that is repeated stops running its Python code, and must still mean the same."""

import logging

import numpy as np
import pytest

from treadle import blas, xp
from treadle.core import ArgumentError, DomainError, KernelError
from treadle.runtime import Runtime, Stream, asarray, capture, full, memory_stats, sanitize
from treadle.xp.kernels import chunks

OFTEN = 6
SCALE = 2


def many_functions(x):
    """None of them needs a size from the device."""
    order = xp.argsort(x)
    y = xp.where(x > 0, xp.exp(x), -x)[order] + xp.zeros_like(x) + xp.std(x)
    y[y > 3] = 0
    y[order] = xp.cumulative_sum(y)
    best = xp.top_k(y, 3)
    return xp.concat([best.values, xp.searchsorted(xp.sort(x), x[:2]), (x @ x + x.argmax())[None]])


def in_numpy(a):
    order = np.argsort(a)
    y = np.where(a > 0, np.exp(a), -a)[order] + a.std()
    y[y > 3] = 0
    y[order] = np.cumsum(y)
    parts = [np.sort(y)[:-4:-1], np.searchsorted(np.sort(a), a[:2]), [a @ a + a.argmax()]]
    return np.concatenate(parts).astype(np.float32)


def test_results_follow_the_data(on):
    for size in [5] * OFTEN + [300] * OFTEN:
        a = on.values(size) / 9
        on.check(many_functions(asarray(a)), in_numpy(a), rtol=1e-5)


def test_all_that_needs_no_size_can_be_captured(on, in_order):
    x = xp.zeros(9000)
    with capture() as graph:
        result = many_functions(x)
    for _ in range(2):
        x.copy_from(a := on.values(9000) / 9)
        graph.replay()
        on.check(result, in_numpy(a), rtol=1e-5)


@pytest.mark.slow
def test_the_kernels_have_no_races(cpu, monkeypatch):
    monkeypatch.setattr(chunks, "SERIAL", chunks.WARPS)
    a = cpu.values(9000) / 9
    with Runtime("cpu"), sanitize():
        x = asarray(a)
        cpu.check(many_functions(x), in_numpy(a), rtol=1e-5)
        cpu.check(x[x > 0], a[a > 0])


def test_repeats_launch_without_the_library(cpu, monkeypatch):
    x, fused = xp.ones((4, 4)), blas.fuse(lambda a, b: a * b)
    calls = [
        lambda: x * 2.0,
        x.sum,
        lambda: xp.sort(x),
        lambda: fused(x, 1.0, out=x),
        lambda: blas.max(x),
    ]
    wanted, *_ = ([call().tolist() for call in calls] for _ in range(OFTEN))
    monkeypatch.setattr("treadle.runtime.Kernel.__getitem__", None)
    assert [call().tolist() for call in calls] == wanted


def test_numbers_may_change(cpu):
    small, ones, times = xp.ones(1, dtype=xp.int8), xp.ones(1), blas.fuse(lambda a, b: a * b)
    for n in [*range(OFTEN), -128]:
        assert (small * n).item() == times(small, n).item() == n
        assert (ones * (n + 0.5)).item() == times(ones, n + 0.5).item() == n + 0.5
        assert xp.where(ones > 0, n, n + 1).item() == n
    with pytest.raises(ArgumentError, match="does not fit"):
        small * 128
    assert times(small, 2**40).item() == 2**40
    assert times(ones, 1e300).item() == 1e300


def test_options_that_python_calls_equal_are_told_apart(cpu):
    for value in [0.0] * OFTEN + [-0.0, 0, False, 0j] * OFTEN:
        assert repr(full((), value).item()) == repr(value)


def test_overlap_is_noticed_in_a_repeat(cpu):
    for step in range(OFTEN + 1):
        x, y = xp.arange(1000), xp.arange(1000)
        y = x if step == OFTEN else y
        x[1:] += y[:-1]
        cpu.check(x[1:], 2 * np.arange(999) + 1, "int32")


def test_a_changed_global_or_provider_is_noticed(cpu, monkeypatch):
    scaled, x = blas.fuse(lambda a: a * SCALE), xp.ones((2, 2))
    assert [scaled(x).sum().item() for _ in range(OFTEN)] == [8] * OFTEN
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert scaled(x).sum().item() == 12
    for name in ["cpu"] * OFTEN + ["portable"] * OFTEN + ["cpu"]:
        blas.sum(x)
        with blas.use_provider(name):
            blas.transpose(x)
        assert blas.last_provider() == name


def test_repeats_keep_to_streams_runtimes_and_failures(cpu):
    x, index, side = xp.ones(300_000), xp.zeros(1, dtype=xp.int32), Stream()
    for step in range(OFTEN):
        with side:
            x += 1
        assert (x[index] + 0).item() == step + 2
        x + x
    with pytest.raises(DomainError):
        xp.ones(300_000, device=Runtime("cpu")) + x
    index += 300_000
    with pytest.raises(KernelError, match="out of range"):
        (x[index] + 0).item()


def test_repeats_hold_no_memory(cpu):
    with Runtime("cpu"):
        for _ in range(OFTEN):
            xp.sort(xp.ones(1000))
        assert memory_stats().in_use == 0


def test_a_new_shape_costs_no_compile(cpu, caplog):
    def work(shape):
        x = xp.ones(shape)
        y = xp.exp(x * 2 + x) + x[..., :1].broadcast_to((2, *shape))
        for axis in range(y.ndim):
            xp.sum(y, axis=axis), xp.argmax(y, axis=axis), xp.cumulative_sum(y, axis=axis)
        xp.sort(x), xp.top_k(x, 1), x[x > 0], xp.unique_counts(x), xp.std(x)

    with Runtime("cpu"):
        work((2, 3))
        with caplog.at_level(logging.INFO, "treadle.compile"):
            for shape in [(1,), (7,), (200_000,), (3000, 2), (2, 3000), (4, 5, 6)]:
                work(shape)
    assert not caplog.messages


def test_new_arrays_follow_each_call_s_shape_value_and_dtype(cpu):
    calls = [((2, 3), 0, None), ((3, 2), 0, None), (6, 0, None), ((2, 3), 1, np.int8)]
    calls += [((2, 3), 0.0, None), ((2, 3), -0.0, None), ((2, 3, 1), True, None)]
    for shape, value, dtype in [each for each in calls for _ in range(OFTEN)] + calls * OFTEN:
        found = full(shape, value, dtype).numpy()
        wanted = np.full(shape, value, np.float32 if type(value) is float else dtype)
        assert (found.shape, found.tobytes()) == (wanted.shape, wanted.tobytes())
    for _ in range(OFTEN):
        xp.zeros((2, 3))
    with pytest.raises(ArgumentError):
        xp.zeros((2.0, 3))
