"""The statistics of `td.random`. The conformance suite checks its bits."""

import math

import numpy as np
import pytest

import treadle as td

COUNT = 2**20


def distance(samples, cdf):
    """Kolmogorov's statistic, which is below 1.95 in 999 of 1,000 fair samples."""
    levels = cdf(np.sort(samples.astype(np.float64)))
    return (
        math.sqrt(len(samples)) * abs(levels - (np.arange(len(samples)) + 0.5) / len(samples)).max()
    )


def is_even(values, bins):
    """Pearson's test, within four standard deviations."""
    counts = np.bincount(values, minlength=bins)
    spread = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    return len(counts) == bins and abs(spread - (bins - 1)) < 4 * math.sqrt(2 * bins)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_have_their_distributions(dtype):
    uniform = td.random.uniform(COUNT, seed=1, dtype=dtype).numpy()
    normal = td.random.normal(COUNT, seed=2, dtype=dtype).numpy()
    assert (uniform.dtype, normal.dtype) == (dtype, dtype)
    assert distance(uniform, lambda x: x) < 1.95
    assert distance(normal, np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)) < 1.95
    assert 35 < (abs(normal) > 4).sum() < 100  # 66 are expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_no_rounding_gives_1(dtype):
    values = td.random.uniform(2**16, seed=0, dtype=dtype).numpy().astype(np.float32)
    assert values.min() == 0 and 0.9 < values.max() < 1


def test_neighbouring_draws_streams_and_seeds_are_independent():
    first, second = (td.random.integers(0, 32, COUNT, seed=seed).numpy() for seed in (0, 1))
    by_stream = first.reshape(-1, 2, 4)
    for a, b in ((first[::2], first[1::2]), (by_stream[:, 0], by_stream[:, 1]), (first, second)):
        assert is_even((32 * a + b).ravel(), 1024)


def test_integers_have_no_bias():
    """A remainder would favour the lowest third here, and a plain product each third number."""
    values = td.random.integers(0, 3 * 2**30, COUNT, seed=3, dtype=np.uint32).numpy()
    assert is_even(values >> 30, 3) and is_even(values % 3, 3)
    assert is_even(td.random.integers(-128, 128, COUNT, seed=4, dtype="i1").numpy().view("u1"), 256)


def test_an_array_holds_the_draws_of_the_generators():
    @td.kernel
    def draw(seed, out):
        rng = td.random.generator(seed, td.global_idx.x)
        out[td.global_idx.x] = [rng.uniform() for _ in range(4)]

    for seed in (5, -1, 2**63 + 7):
        draw[1, 4](seed, out := np.zeros((4, 4), np.float32))
        assert td.random.uniform((3, 5), seed=seed).numpy().ravel().tolist() == [*out.flat[:15]]
    assert td.random.uniform(4).tolist() != td.random.uniform(4).tolist()
    assert (td.random.normal((), seed=1).shape, td.random.normal((0, 2)).shape) == ((), (0, 2))


@pytest.mark.parametrize(
    "call",
    [
        lambda: td.random.uniform(2, dtype=np.int32),
        lambda: td.random.normal(2, seed=1.5),
        lambda: td.random.normal(2, seed=2**64),
        lambda: td.random.integers(3, 3, 2),
        lambda: td.random.integers(0, 257, 2, dtype=np.uint8),
        lambda: td.random.integers(0, 2, 2, dtype=np.float32),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(td.ArgumentError):
        call()
