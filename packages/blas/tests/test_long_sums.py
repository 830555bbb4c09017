"""Long float32 sums are compared with float64, and their error with NumPy's in float32."""

import numpy as np
import pytest

from treadle import blas
from treadle.runtime import asarray

ROUNDING = 2.0**-24


def samples(on, *shapes):
    """Equal terms round the same way each time, positive ones outgrow each term, others cancel."""
    yield [np.full(shape, 0.1, np.float32) for shape in shapes]
    yield [on.random.random(shape, np.float32) for shape in shapes]
    yield [on.random.standard_normal(shape, np.float32) for shape in shapes]


def check(result, reference, *arrays, roundings=4):
    """NumPy's error can be 0 by luck, so it counts as at least this many roundings."""
    exact = reference(*(x.astype(np.float64) for x in arrays))
    ours, numpys = (np.linalg.norm(got - exact) for got in (result.numpy(), reference(*arrays)))
    assert ours <= 4 * max(numpys, roundings * ROUNDING * np.linalg.norm(exact))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def attention(q, k, v, mask=0):
    return softmax(q @ k.swapaxes(2, 3) / 2 + mask) @ v


@pytest.mark.slow
def test_twenty_million_ones(cpu):
    ones = asarray(np.ones((1, 2), np.float32)).broadcast_to((20_000_000, 2))
    assert blas.matmul(ones.T, ones).tolist() == [[20_000_000] * 2] * 2


@pytest.mark.parametrize(
    ("m", "k", "n", "form"),
    [
        (1, 50_001, 1, "nk"),
        (4, 100_003, 5, "nk"),
        (4, 20_001, 70, "kn"),
        (50, 4099, 49, "kn"),
        pytest.param(7, 100_003, 5, "packed", marks=pytest.mark.slow),
        pytest.param(2, 100_003, 5, "packed int4", marks=pytest.mark.slow),
        pytest.param(2, 100_003, 5, "int8", marks=pytest.mark.slow),
    ],
)
def test_products(on, m, k, n, form):
    for x, weight in samples(on, (m, k), (n, k)):
        stored = weight.T.copy().T if form == "kn" else weight
        if "int" in form:
            stored = blas.quantize(weight, form[-4:], group_size=64)
            weight = blas.dequantize(stored).numpy()
        stored = blas.pack(stored) if "packed" in form else stored
        # 512 equal terms in a row drift by 67 roundings, and OpenBLAS's best kernels by fewer.
        least = 20 if form == "packed" else 4
        check(blas.linear(x, stored), lambda x, weight: x @ weight.T, x, weight, roundings=least)


@pytest.mark.slow
@pytest.mark.parametrize(("m", "n", "dtype"), [(3, 140, "float16"), (200, 6, "float64")])
def test_gated_batches_of_transposed_operands(on, m, n, dtype):
    a, b = on.normal(2, 17_000, m, dtype=dtype).swapaxes(1, 2), on.normal(2, 17_000, n, dtype=dtype)
    first, second = np.split(a.astype(np.float64) @ b.astype(np.float64) / 100, 2, axis=-1)
    result = blas.matmul(a, b, alpha=0.01, activation="swiglu")
    on.check(result, first / (1 + np.exp(-first)) * second)


def test_infinities_and_nans_survive_compensation(on):
    x = np.ones((4, 20_000), np.float32)
    x[0, 5], x[1, 5], x[1, -5], x[2, 9000] = np.inf, np.inf, -np.inf, np.nan
    expected = [np.inf, np.nan, np.nan, 20_000]
    np.testing.assert_array_equal(blas.sum(x, 1), expected)
    np.testing.assert_array_equal(blas.matmul(x, x[3]), expected)


def test_sums(on):
    for (x,) in samples(on, (16, 30_001)):
        check(blas.sum(x, 1), lambda x: x.sum(1), x, roundings=1.5)
        check(blas.sum(x.T.copy(), 0), lambda x: x.sum(1), x, roundings=1.5)


def test_rows(on):
    for (x,) in samples(on, (1, 1_000_003)):
        check(blas.rms_norm(x), rms_norm, x, roundings=1)
        check(blas.softmax(x), softmax, x, roundings=1)
        x[0, 0] = 0
        check(blas.layer_norm(x), lambda x: rms_norm(x - x.mean()), x, roundings=1)


@pytest.mark.parametrize("queries", [1, 9])
def test_attention(on, queries):
    keys = 30_001
    rising = np.linspace(0, 3, keys, dtype=np.float32)  # each tile of keys has a new largest score
    for q, k, v in samples(on, (1, 1, queries, 4), (1, 1, keys, 4), (1, 1, keys, 4)):
        check(blas.attention(q, k, v, mask=rising), attention, q, k, v, rising)
    ramp = np.repeat(rising[None, None, :, None], 4, axis=3)
    check(blas.attention(0 * q, k, ramp, mask=rising), attention, 0 * q, k, ramp, rising)


@pytest.mark.parametrize("queries", [1, 9])
def test_long_sequences_that_are_short_empty_or_hidden_at_first(on, queries):
    q, (k, v) = on.normal(4, 1, queries, 4), on.normal(2, 4, 1, 2500, 4)
    lengths, visible = np.int32([0, 1030, 2048, 2500]), np.arange(2500) >= 1025
    result = blas.attention(q, k, v, mask=visible, lengths=lengths).numpy()
    assert not result[0].any()
    for i, end in enumerate(lengths[1:], 1):
        shown = (x[i : i + 1, :, 1025:end].astype(np.float64) for x in (k, v))
        on.check(result[i : i + 1], attention(q[i : i + 1], *shown))


def test_quantisation_statistics(on):
    weight = np.full((1, 1_000_000), 0.3, np.float32)
    weight[0, 0] = 1
    q = blas.quantize(weight)
    error = blas.dequantize(q).numpy().astype(np.float64) - weight
    assert q.error.rms == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-5)
