"""Reads memory as a column-major library would, and compares the product with NumPy's."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from treadle.blas.provider import Encoding, Matmul, Operand
from treadle.cupy.gemm import gemm_of

BATCHES = [(), (1, 1), (1, 3), (3, 1), (2, 3), (3, 2)]


def operand(x):
    return Operand(x.shape, tuple(n // x.itemsize for n in x.strides), x.dtype.type)


def plan(a, b, out):
    blank = Matmul(*[None] * len(Matmul._fields))
    sizes = {"m": a.shape[-2], "k": a.shape[-1], "n": b.shape[-1], "a_transposed": False}
    return gemm_of(
        blank._replace(a=operand(a), b=operand(b), encoding=Encoding(), **sizes), operand(out)
    )


def layouts(*shape):
    def numbers(*shape):
        return np.random.default_rng(0).random(shape)

    yield numbers(*shape)
    yield numbers(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
    yield numbers(*(n + 1 for n in shape))[tuple(map(slice, shape))]
    yield np.broadcast_to(numbers(*shape[-3:]), shape)


def stored(x, matrix, gemm):
    assert matrix.leading >= matrix.rows
    steps = (matrix.call_stride, matrix.batch_stride, 1, matrix.leading)
    shape = (gemm.calls, gemm.batches, matrix.rows, matrix.columns)
    view = as_strided(x, shape, [n * matrix.itemsize for n in steps])
    return view.swapaxes(2, 3) if matrix.transposed else view


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize(("m", "n", "k"), [(2, 3, 4), (1, 3, 4), (2, 1, 4), (2, 3, 1)])
def test_the_library_would_compute_the_product(batch, m, n, k):
    for a, b in itertools.product(layouts(*batch, m, k), layouts(*batch, k, n)):
        out = np.zeros((*batch, m, n))
        gemm = plan(a, b, out)
        first, second, result = map(stored, (b, a, out), gemm.matrices, [gemm] * 3)
        assert (*first.shape[2:], second.shape[3]) == (gemm.m, gemm.k, gemm.n)
        result[...] = first @ second
        np.testing.assert_allclose(out, a @ b)


def test_what_strides_cannot_describe_is_declined():
    x, out = np.zeros((8, 8)), np.zeros((4, 4))
    for a in (x[::2, ::2], x[:4, :4][::-1], np.broadcast_to(x[0, :4], (4, 4))):
        assert plan(a, x[:4, :4], out) is None
    assert plan(x[:4, :4], x[:4, :4], out.T) is None
