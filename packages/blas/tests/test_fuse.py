import math

import numpy as np
import pytest

from treadle import blas
from treadle.compiler import Const
from treadle.core import ArgumentError, KernelError
from treadle.runtime import Runtime, asarray, memory_stats

OFFSET = 1


@blas.fuse
def blend(x, y, share=0.25):
    return math.exp(x) * share + (y if y > 0 else 0.0)


@blas.fuse
def add(x, y):
    return x + y


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((), ()),
        ((700,), (1,)),
        ((5, 130), (130,)),
        ((4, 1, 3), (6, 1)),
        ((3, 1), (50,)),
        ((0, 2), (2,)),
    ],
)
def test_broadcasts(on, x, y):
    x, y = np.asarray(on.normal(*x)), np.asarray(on.normal(*y))
    on.check(blend(x, y), np.exp(x) * 0.25 + np.maximum(y, 0), "float32")


def test_strides_keywords_and_in_place(on):
    x, y = on.normal(30, 40), on.normal(40, 60)
    on.check(
        blend(asarray(x)[::-1], share=2.0, y=asarray(y).T[::2]),
        np.exp(x[::-1]) * 2 + np.maximum(y.T[::2], 0),
    )
    array = asarray(x)
    add(array, array, out=array)
    add(array[:-1], 1.0, out=array[1:])
    on.check(array, np.vstack([2 * x[0], 2 * x[:-1] + 1]))


def test_makes_no_temporaries(cpu):
    with Runtime("cpu") as runtime:
        x = asarray(cpu.normal(10000))
        blend(x, x).numpy()
        assert memory_stats(runtime).peak < 2.1 * x.nbytes


def test_result_types(cpu):
    @blas.fuse
    def less(x, y):
        return x < y

    halves, integers = np.float16([1, 2]), np.int32([1, 2])
    assert add(halves, 0.5).dtype == np.float16
    assert add(halves, np.float32([1])).dtype == np.float32
    assert add(integers, 0.5).tolist() == [1.5, 2.5]
    assert add(integers, 2**40).tolist() == [2**40 + 1, 2**40 + 2]
    assert add(np.float64([0]), 0.1).item() == 0.1
    assert add(halves, halves, out_dtype="int8").dtype == np.int8
    np.testing.assert_array_equal(less(integers, 2), [True, False], strict=True)


def test_constants_and_changed_globals(cpu, monkeypatch):
    @blas.fuse
    def shift(x, y=None, negate: Const = False):
        x = x + OFFSET if y is None else x + y
        return -x if negate else x

    x = np.int32([1])
    assert [shift(x).item(), shift(x, x * 5, True).item()] == [2, -6]
    monkeypatch.setitem(globals(), "OFFSET", 0.5)
    assert shift(x).item() == 1.5


def test_faults(cpu):
    x = np.int32([1, 0])
    with pytest.raises(ArgumentError, match=r"x \(2,\), y \(3,\)"):
        add(x, np.int32([1, 2, 3]))
    with pytest.raises(ArgumentError, match="missing"):
        add(x)
    with pytest.raises(KernelError, match="zero"):

        @blas.fuse
        def divide(x, y):
            return x // y

        divide(x, x).numpy()
