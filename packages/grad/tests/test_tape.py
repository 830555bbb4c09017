import gc

import numpy as np
import pytest

from treadle import compiler as td
from treadle import xp
from treadle.core import ArgumentError, KernelError, UnsupportedError
from treadle.grad import Tape
from treadle.runtime import Stream, asarray, capture, kernel, memory_stats


@kernel
def advance(path, rate, t):
    i = td.global_idx.x
    path[t + 1, i] = path[t, i] * rate[i]


@kernel
def square(x):
    x[td.global_idx.x] **= 2


def test_copies_fills_and_views(cpu):
    def steps(x, row):
        y = x.T.copy() * x.T
        y[1:] = y[:-1]
        y[:, ::2] = row[:, None]
        y[0].fill(3)
        y[2, 1:] = np.ones(3)
        x[::-1] = x
        x *= y.T.astype(np.float64).reshape(-1).reshape(x.shape)
        return x[1:]

    cpu.check(steps, cpu.values(4, 3), cpu.values(3))


def test_only_what_is_overwritten_is_saved(cpu):
    path, rate, state = xp.ones((51, 32)), xp.full(32, 1.01), xp.full(64, 1.001)
    with Tape() as tape:
        for t in range(50):
            advance[1, 32](path, rate, t)
        assert tape.saved_bytes == 0
        for _ in range(3):
            square[1, 16](state)
    assert tape.saved_bytes == 3 * 16 * 4
    d_rate, d_state = tape.grad([path[-1], state], [rate, state])
    np.testing.assert_allclose(d_rate, 50 * 1.01**49, 1e-5)
    np.testing.assert_allclose(d_state, [8 * 1.001**7] * 16 + [1] * 48, 1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.fill(9),
        lambda x: x.copy_from([9, 9]),
        lambda x: x.numpy(copy=False).fill(9),
        lambda x: [(x + x, square[1, 2](x)) for _ in range(3)],
    ],
)
def test_arrays_may_change_after_the_tape(cpu, change):
    x = xp.asarray([1.0, 1.0])
    square[1, 2](x)
    x += xp.asarray([1.0, 2.0])
    with Tape() as tape:
        y = x * x
    for _ in range(2):
        assert tape.grad(y, x)[0].tolist() == [4, 6]
        change(x)
    assert tape.grad(y, x)[0].tolist() == [4, 6]


def test_the_callers_seed_is_left_alone(cpu):
    x, seed = xp.asarray([2.0, 3.0]), xp.ones(2)
    with Tape() as tape, Stream():
        square[1, 2](x)
    assert tape.grad(x, x, seed)[0].tolist() == [4, 6]
    with Tape() as empty:
        pass
    empty.grad(x, x, seed)[0].fill(7)
    assert seed.tolist() == [1, 1]


def test_numpy_arrays_are_constants(cpu):
    path, rate = xp.ones((2, 3)), np.float32([2, 3, 4])
    with Tape() as tape:
        advance[1, 3](path, rate, 0)
        rate[:] = 0
        with pytest.raises(ArgumentError, match="cannot follow another library's array"):
            square[1, 3](rate)
    assert tape.grad(path[1], path)[0].tolist() == [[2, 3, 4], [0, 0, 0]]


def test_a_dropped_tape_holds_no_memory(cpu):
    x = xp.ones(1000)
    gc.collect()
    before = memory_stats().in_use
    with Tape() as tape:
        tape.grad(xp.exp(x * x), x)
    del tape
    assert memory_stats().in_use == before


def through_a_graph(x):
    with capture() as graph:
        y = x * 2
    graph.replay()
    return y


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: xp.ones(2) * 2, ArgumentError, "do not depend on input 0"),
        (lambda x: x * asarray(x.numpy() * 2), UnsupportedError, "read on the host"),
        (lambda x: x + x.view("int32").copy().view("float32"), UnsupportedError, "also used as"),
        (lambda x: (x.numpy(copy=False).fill(2), +x)[1], UnsupportedError, "was shared with"),
        (lambda x: x * xp.asarray([x[0], x[1]]), UnsupportedError, "read on the host"),
        (lambda x: x + (x - np.ones(2)).sum(), UnsupportedError, "took a NumPy float"),
        (lambda x: (+x).__iadd__(np.sum(x)), UnsupportedError, "took a NumPy float"),
        (lambda x: (x - np.ones(2)).sum(), ArgumentError, "upload data with td.asarray"),
        (through_a_graph, UnsupportedError, "must pass through graph"),
        (lambda x: x[xp.asarray([2])], KernelError, "out of range"),
        (lambda x: x > 0, ArgumentError, "must be td.Arrays of floats"),
    ],
)
def test_no_gradient_is_lost_in_silence(cpu, function, error, message):
    x = xp.ones(2)
    with Tape() as tape:
        y = function(x)
    with pytest.raises(error, match=message):
        tape.grad(y, x)


def test_numbers_and_text_are_constants(cpu):
    x = xp.asarray([2.0, 3.0])
    with Tape() as tape:
        assert str(x) == "[2. 3.]"
        y = x * x[0].item() * xp.asarray([1.0, 10.0])
    assert tape.grad(y, x)[0].tolist() == [2, 20]


def test_numpys_floats_are_constants_unless_an_input_may_have_made_them(cpu):
    x, data = xp.asarray([2.0, 3.0]), xp.asarray([1.0, 3.0])
    with Tape() as tape:
        y = x * np.sum(data)
        y += np.float32(1)
        y = y * float(np.sum(x))
        _ = y * np.sum(x)
    assert tape.grad(y, x)[0].tolist() == [20, 20]


def test_misuse(cpu):
    with Tape() as tape:
        x = xp.ones(2)
        y = x * 2
        with pytest.raises(UnsupportedError, match="not within another"):
            Tape().__enter__()
    with pytest.raises(ArgumentError, match="made within the tape"):
        tape.grad(y, x)
    with pytest.raises(ArgumentError, match=r"shape \(3,\) for an output of \(2,\)"):
        tape.grad(y, [], np.ones(3))
    with pytest.raises(UnsupportedError, match="records once"):
        tape.__enter__()
