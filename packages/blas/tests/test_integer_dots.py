"""Weights packed for 8-bit activations, against integer arithmetic in NumPy."""

import pickle

import numpy as np
import pytest

from treadle import blas
from treadle.core import ArgumentError
from treadle.runtime import asarray, capture


def rounded(x):
    """The documented rounding, for a K that need not be a multiple of 16."""
    x, depth = np.asarray(x, np.float32), x.shape[-1]
    blocks = np.pad(x, ((0, 0), (0, -depth % 16))).reshape(len(x), -1, 16)
    peaks = np.abs(blocks).max(axis=2, keepdims=True).clip(2.0**-119)
    codes = np.rint(blocks.astype(np.float64) * (np.float32(127) / peaks))
    return (codes * peaks / 127).reshape(len(x), -1)[:, :depth]


def wide(q):
    return blas.dequantize(q).numpy().astype(np.float64)


@pytest.mark.parametrize("format", ["q4_0", "q8_0"])
def test_products_are_those_of_the_rounded_activations(cpu, format):
    for n, k in ((70, 291), (33, 64), (200, 1100)):
        q = blas.quantize(cpu.normal(n, k), format)
        packed = blas.pack(q, activations="int8")
        for m in (1, 2, 5, 37):
            x = cpu.normal(m, k)
            cpu.check(blas.linear(x, packed), rounded(x) @ wide(q).T, "float32")


def test_extreme_codes_are_exact(cpu):
    """Sums of pairs saturate on AVX2 unless they are arranged not to."""
    for codes in (np.int8([-128, 127, -1, 0]), np.uint8([0x88, 0x77, 0xFF, 0x00])):
        values = np.repeat(codes, 128).reshape(4, 128)
        values = np.concatenate(
            [values, cpu.random.integers(0, 256, (40, 128)).astype(codes.dtype)]
        )
        q = blas.Quantized(values, 1.0)
        x = cpu.random.choice(np.float32([-127, 127]), (5, q.shape[1]))
        x[0], x[1] = 127, -127
        for rows in (x[:1], x):
            result = blas.linear(rows, blas.pack(q, activations="int8"))
            np.testing.assert_array_equal(result.numpy(), rows @ wide(q).T)


@pytest.mark.parametrize("activations", [None, "int8"])
def test_the_epilogue_and_zero_points(cpu, activations):
    """With 101 columns, swiglu's second half starts within a panel."""
    for n in (202, 128, 2):
        q = blas.quantize(cpu.normal(n, 200) + 1, "int4", group_size=64, symmetric=False)
        x, bias, c = cpu.normal(6, 200, scale=0.1), cpu.normal(n), cpu.normal(6, n)
        packed = blas.pack(q, activations=activations)
        result = blas.linear(x, packed, bias, c=c, beta=0.5, alpha=2, activation="swiglu")
        sums = 2 * (rounded(x) if activations else x) @ wide(q).T + bias + 0.5 * c
        first, second = np.split(sums, 2, axis=1)
        cpu.check(result, first / (1 + np.exp(-first)) * second)


@pytest.mark.slow
def test_other_layouts_of_x(cpu):
    q = blas.quantize(cpu.normal(40, 70), "int8")
    packed = blas.pack(q, activations="int8")
    half, turned = cpu.normal(3, 70, dtype="float16"), cpu.normal(70, 9).T
    cpu.check(blas.linear(half, packed), rounded(half) @ wide(q).T, "float16")
    cpu.check(blas.linear(turned, packed), rounded(turned) @ wide(q).T)
    batch = cpu.normal(2, 5, 70)[:, :3]
    expected = (rounded(batch.reshape(6, 70)) @ wide(q).T).reshape(2, 3, 40)
    cpu.check(blas.linear(batch, packed), expected)


def test_the_stated_error(cpu):
    q, x = blas.quantize(cpu.normal(256, 512), "q8_0"), cpu.normal(64, 512)
    exact = x @ wide(q).T
    error = blas.linear(x, blas.pack(q, activations="int8")).numpy() - exact
    assert error.std() / exact.std() == pytest.approx(0.0047, abs=0.0002)


def test_rows_of_any_size_and_rows_that_are_not_finite(cpu):
    q = blas.quantize(cpu.normal(40, 64), "q4_0")
    x = cpu.normal(7, 64) * np.float32([[0], [1e-30], [1e30], [1e-42], [1], [1], [1]])
    x[4, 3], x[5, 40] = np.nan, -np.inf
    result = blas.linear(x, blas.pack(q, activations="int8")).numpy()
    for row in (0, 1, 2, 6):
        cpu.check(result[row], (rounded(x[[row]]) @ wide(q).T)[0])
    assert np.abs(result[3]).max() < 1e-38 and np.isnan(result[4:6]).all()


@pytest.mark.slow
def test_the_longest_rows_and_those_beyond(cpu):
    for k, expected in ((32768, rounded), (32800, np.float64)):
        q, x = blas.quantize(cpu.normal(33, k), "q4_0"), cpu.normal(9, k)
        cpu.check(blas.linear(x, blas.pack(q, activations="int8")), expected(x) @ wide(q).T)
        cpu.check(blas.linear(x, blas.pack(q)), np.float64(x) @ wide(q).T)


@pytest.mark.slow
def test_other_providers_and_float64_use_x_as_it_is(on):
    q, x = blas.quantize(on.normal(40, 70), "q4_0"), on.normal(3, 70)
    packed = blas.pack(q, activations="int8")
    with blas.use_provider("portable"):
        on.check(blas.linear(x, packed), x @ wide(q).T)
    on.require("float64")
    on.check(blas.linear(np.float64(x), packed), np.float64(x) @ wide(q).T, "float64")


def test_in_a_graph_and_after_pickling(cpu):
    q, x = blas.quantize(cpu.normal(40, 64), "q4_0"), asarray(cpu.normal(1, 64))
    packed = pickle.loads(pickle.dumps(blas.pack(q, activations="int8")))
    with capture() as graph:
        y = blas.linear(x, packed)
    x.copy_from(values := cpu.normal(1, 64))
    graph.replay()
    cpu.check(y, rounded(values) @ wide(q).T)


def test_weights_that_cannot_take_them_are_refused(cpu):
    weight = cpu.normal(4, 64)
    for other in (weight, blas.quantize(weight, "fp8"), blas.quantize(weight, group_size=16)):
        with pytest.raises(ArgumentError, match="needs int4 or int8 codes"):
            blas.pack(other, activations="int8")
    with pytest.raises(ArgumentError, match="packed already"):
        blas.pack(blas.pack(blas.quantize(weight)), activations="int8")
    with pytest.raises(ArgumentError, match="must be 'int8' or None"):
        blas.pack(blas.quantize(weight), activations="int4")
