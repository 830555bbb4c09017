"""Each remedy that a message gives is followed, and must give the right values."""

import re
import warnings

import numpy as np
import pytest

from treadle import blas
from treadle.compiler import func
from treadle.core import TreadleError
from treadle.runtime import asarray

A, INTS = np.float32([[1, 2], [3, 4]]), np.int64([[1, 2], [3, 4]])
SQUARED, GRAM = [[7, 10], [15, 22]], [[5, 11], [11, 25]]
EXACT = np.float32([[127, 0], [0, 127]])  # in int8
HEADS, FIRST_KEY = A[None, None], np.int64([1, 0])
READ_ONLY = np.frombuffer(bytes(16), np.float32).reshape(2, 2)


def floats(x):
    return asarray(x, dtype=np.float32)


def forced(name):
    with blas.use_provider(name):
        return blas.matmul(A, A)


def writes(x, out):
    out[0] = x


def doubled(x):
    return 2 * x


def keyword_only(x, *, y):
    return x * y


def times(x, y):
    return x * y


def unrolled(x, n):
    return sum(x for _ in range(n))


def looped(x, n):
    total = 0.0
    for _ in range(n):
        total += x
    return total


# The advice: the mistake, the call that follows the advice, and its result.
ADVICE = {
    "td.asarray(b, dtype=td.float32)": (
        lambda: blas.matmul(A, INTS),
        lambda: blas.matmul(A, floats(INTS)),
        SQUARED,
    ),
    "pack: weight is int64, but must hold floats. Convert it with td.asarray(weight": (
        lambda: blas.pack(INTS),
        lambda: blas.linear(A, blas.pack(floats(INTS))),
        GRAM,
    ),
    "quantize: weight is int64, but must hold floats. Convert it with td.asarray(weight": (
        lambda: blas.quantize(EXACT.astype(np.int64)),
        lambda: blas.dequantize(blas.quantize(floats(EXACT.astype(np.int64)))),
        EXACT,
    ),
    "td.asarray(mask, dtype=bool)": (
        lambda: blas.attention(HEADS, HEADS, HEADS, mask=FIRST_KEY),
        lambda: blas.attention(HEADS, HEADS, HEADS, mask=asarray(FIRST_KEY, dtype=bool)),
        [[[[1, 2], [1, 2]]]],
    ),
    "Leave it out, and convert the result with astype()": (
        lambda: blas.matmul(A, A, out_dtype="int32"),
        lambda: blas.matmul(A, A).astype("int32"),
        SQUARED,
    ),
    "Pass only one of them": (
        lambda: blas.matmul(A, A, out=A.copy(), out_dtype="float16"),
        lambda: blas.matmul(A, A, out=A.copy()),
        SQUARED,
    ),
    "Pass one that is, or leave it out": (
        lambda: blas.matmul(A, A, out=READ_ONLY),
        lambda: blas.matmul(A, A, out=READ_ONLY.copy()),
        SQUARED,
    ),
    "Pass a writable array, or none": (
        lambda: blas.matmul(asarray(A), asarray(A), out=asarray(READ_ONLY, copy=False)),
        lambda: blas.matmul(asarray(A), asarray(A), out=asarray(READ_ONLY)),
        SQUARED,
    ),
    "so c must be given": (
        lambda: blas.matmul(A, A, beta=1),
        lambda: blas.matmul(A, A, c=A, beta=1),
        A + SQUARED,
    ),
    "Use linear(a, b) for a @ b.T": (
        lambda: blas.matmul(A, blas.pack(A)),
        lambda: blas.linear(A, blas.pack(A)),
        GRAM,
    ),
    "scale_b must be a number or None": (
        lambda: blas.linear(A, blas.quantize(EXACT), scale_b=A[0]),
        lambda: blas.linear(A, blas.quantize(EXACT), scale_b=2),
        A * 254,
    ),
    "batch_matmul takes the other types": (
        lambda: blas.batch_matmul_f8(A[None], A[None], 2, 3),
        lambda: blas.batch_matmul(A[None], A[None], scale_a=2, scale_b=3),
        np.multiply([GRAM], 6),
    ),
    "a function decorated with @td.func": (
        lambda: blas.matmul(A, A, activation=doubled),
        lambda: blas.matmul(A, A, activation=func(doubled)),
        np.multiply(SQUARED, 2),
    ),
    "a group_size needs per='group'": (
        lambda: blas.quantize(EXACT, per="channel", group_size=1),
        lambda: blas.dequantize(blas.quantize(EXACT, per="group", group_size=1)),
        EXACT,
    ),
    "tuple or @td.func belongs": (lambda: blas.sum(A, [0, 1]), lambda: blas.sum(A, (0, 1)), 10),
    "Choose one of cpu, portable": (lambda: forced("mkl"), lambda: forced("portable"), SQUARED),
    "Rename it, and return the value": (
        lambda: blas.fuse(writes),
        lambda: blas.fuse(doubled)(A),
        2 * A,
    ),
    "Remove the '*'": (lambda: blas.fuse(keyword_only), lambda: blas.fuse(times)(A, y=3), 3 * A),
    "Pass it as a float": (
        lambda: blas.fuse(times)(A, 2**200),
        lambda: blas.fuse(times)(A, float(2**200)),
        INTS * 2.0**200,
    ),
    "Write a loop": (
        lambda: blas.fuse(unrolled)(A, 3),
        lambda: blas.fuse(looped)(A, 3),
        3 * A,
    ),
}


@pytest.mark.parametrize("advice", ADVICE)
def test_advice_works(cpu, advice):
    mistake, remedy, expected = ADVICE[advice]
    with pytest.raises(TreadleError, match=re.escape(advice)):
        mistake()
    np.testing.assert_allclose(remedy().numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("product", [blas.matmul, blas.linear, blas.batch_matmul])
def test_c_without_beta_warns_at_the_callers_line(cpu, product):
    a, b = np.ones((1, 2, 2), np.float32), np.ones((1, 2, 2), np.float32)
    b = b[0] if product is blas.linear else b
    with pytest.warns(RuntimeWarning, match="Pass beta=1") as caught:
        assert (product(a, b, c=a).numpy() == 2).all()
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert (product(a, b, c=a, beta=0.0).numpy() == 2).all()
        assert (product(a, b, c=a, beta=1).numpy() == 3).all()


def test_an_immutable_jax_array_is_no_out(cpu):
    jnp = pytest.importorskip("jax.numpy", reason="needs JAX")
    out = jnp.zeros((2, 2))
    for write in (lambda: blas.matmul(A, A, out=out), lambda: blas.fuse(doubled)(A, out=out)):
        with pytest.raises(TreadleError, match="writable"):
            write()
    assert not out.any()
