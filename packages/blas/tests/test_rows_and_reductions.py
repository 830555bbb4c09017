import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from treadle import blas
from treadle.core import KernelError
from treadle.runtime import asarray


def softmax(x, axis=-1):
    weights = np.exp(x.astype(np.float64) - x.astype(np.float64).max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def rms_norm(x, eps):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps)


@given(rows=st.integers(1, 5), columns=st.integers(1, 300))
@example(rows=2, columns=33000)
def test_softmax_and_norms_on_ragged_rows(on, rows, columns):
    x, weight, bias = on.normal(rows, columns, scale=4), on.normal(columns), on.normal(columns)
    wide = x.astype(np.float64)
    on.check(blas.softmax(x), softmax(x), "float32")
    centered = wide - wide.mean(-1, keepdims=True)
    on.check(blas.layer_norm(x, weight, bias), rms_norm(centered, 1e-5) * weight + bias, floor=1)
    on.check(blas.rms_norm(x, weight, eps=0.5), rms_norm(wide, 0.5) * weight)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_softmax_along_any_axis(on, dtype):
    x = on.normal(3, 4, 5, dtype=dtype)
    for axis in (0, 1, -1):
        on.check(blas.softmax(x, axis), softmax(x, axis), dtype)


def test_softmax_of_extremes(on):
    x = np.float32([[1000, 1000, -np.inf], [-1e30, 1e30, 0], [0, np.nan, 1]])
    np.testing.assert_array_equal(blas.softmax(x), [[0.5, 0.5, 0], [0, 1, 0], [np.nan] * 3])


def test_layer_norm_far_from_zero_and_in_place(on):
    x = on.normal(3, 500) + 1000
    x[0] = 1000.1
    array, wide = asarray(x), x.astype(np.float64)
    blas.layer_norm(array, out=array)
    on.check(array, rms_norm(wide - wide.mean(-1, keepdims=True), 1e-5), slack=5)


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), ()])
def test_sum_and_max(on, axis):
    x = on.normal(5, 300, 37)
    on.check(blas.sum(x, axis), x.sum(axis, np.float64), "float32", floor=100)
    np.testing.assert_array_equal(blas.max(x, axis, keepdims=True), x.max(axis, keepdims=True))


def test_reductions_of_special_values(on):
    assert blas.sum(np.zeros((2, 0), np.float32), 1).tolist() == [0, 0]
    assert blas.sum(np.ones(3000, np.float16)).item() == 3000
    assert blas.max(np.int8([-7, -3])).item() == -3
    x = np.full((40, 40), -np.inf, np.float32)
    x[3, 5] = np.nan
    for axis in (0, 1):
        np.testing.assert_array_equal(blas.max(x, axis), x.max(axis))


def test_integer_sums_do_not_wrap(on):
    on.require("int64")
    assert blas.sum(np.full(100, 2**31 - 1, np.int32)).item() == 100 * (2**31 - 1)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("shape", [(1, 1), (70, 131), (2, 3, 33, 5)])
def test_transpose(on, shape, dtype):
    x = on.normal(*shape, scale=20).astype(dtype)
    result = blas.transpose(x)
    assert result.is_contiguous
    np.testing.assert_array_equal(result, x.swapaxes(-1, -2), strict=True)


@pytest.mark.parametrize("row", [(), (3,), (2, 300)])
def test_gather(on, row):
    table, indices = on.normal(9, *row), np.int32([[8, 0, 3], [3, 3, 1]])
    np.testing.assert_array_equal(blas.gather(table, indices), table[indices], strict=True)
    np.testing.assert_array_equal(blas.gather(table, indices.T), table[indices.T])
    for bad in (9, -1):
        with pytest.raises(KernelError, match="index"):
            blas.gather(table, np.int32([0, bad])).numpy()
