"""Const parameters, and the globals and closure values that are compiled in."""

from typing import Any, NamedTuple

import numpy as np

from treadle import compiler as tc
from treadle.runtime import kernel
from treadle.testing.backend import assert_same

WEIGHTS = np.array([[1, 2, 3], [4, 5, 6]], np.int32)
WEIGHTS.setflags(write=False)


class Recipe(NamedTuple):
    width: int
    dtype: Any
    finish: Any


@tc.func
def negated(x):
    return -x


@kernel
def configured(x, bias, out, recipe: tc.Const, offsets: tc.Const = (0, 1)):
    t = tc.thread_idx.x
    window = tc.local(recipe.width * 2, recipe.dtype)
    for at, offset in enumerate(offsets):
        window[at] = x[t + offset] if x.ndim == 1 else x[0, t + offset]
    total = window[0] + window[1] + WEIGHTS[t % 2, -1]
    if bias is not None:
        total += bias[t]
    out[t] = recipe.finish(total) if recipe.finish else total


def test_branches_on_constants_are_dropped_before_typing(backend):
    x, out = np.float32([1.5, 2.5, 3.5, 4.5]), np.zeros(2, np.float32)
    backend.launch(configured, 1, 2, x, None, out, Recipe(1, np.float32, None))
    assert_same(out, [7, 12])
    backend.launch(configured, 1, 2, x[None], x, out, Recipe(2, np.int32, negated), (0, 2))
    assert_same(out, [-8.5, -14.5])


def test_equal_constants_of_other_types_compile_apart(backend):
    @kernel  # type: ignore[untyped-decorator]
    def show(value: tc.Const, out):
        out[0] = tc.bitcast(value[0], np.int32)

    out = np.zeros(1, np.int32)
    for value, bits in [(0.0, 0), (-0.0, -(2**31)), (1, 1), (1.0, 127 << 23)]:
        backend.launch(show, 1, 1, (value,), out)
        assert_same(out, [bits])


def test_a_change_behind_a_helper_is_seen(backend, monkeypatch):
    @tc.func
    def helper():
        return negated(WEIGHTS[0, 0])

    @kernel
    def read(out):
        out[0] = helper()

    def result():
        out = np.zeros(1, np.int32)
        backend.launch(read, 1, 1, out)
        return out[0]

    assert result() == -1
    monkeypatch.setitem(globals(), "WEIGHTS", np.broadcast_to(np.int32(8), (2, 3)))
    assert result() == -8
    monkeypatch.setitem(globals(), "negated", tc.func(lambda x: x + 1))
    assert result() == 9
