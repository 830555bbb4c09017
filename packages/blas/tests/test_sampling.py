import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle import blas
from treadle.core import ArgumentError, KernelError, use_device
from treadle.runtime import asarray, capture, empty, zeros

ON_OPENCL_TOO = True


def probabilities(logits, temperature=1.0, top_k=None, top_p=1.0):
    order = np.argsort(-logits, kind="stable")[:top_k]
    weights = np.exp((logits[order].astype(np.float64) - logits.max()) / temperature)
    weights[np.cumsum(weights) - weights >= top_p * weights.sum()] = 0
    result = np.zeros(logits.size)
    result[order] = weights / weights.sum()
    return result


def draws(logits, count, **options):
    return blas.sample(np.broadcast_to(logits, (count, logits.size)).copy(), **options).numpy()


def assert_follows(tokens, expected):
    """Pearson's test at five standard deviations, with the rare tokens as one class."""
    counts, expected = np.bincount(tokens, minlength=expected.size), expected * tokens.size
    assert not counts[expected == 0].any()
    common = expected >= 10
    counts, expected = (np.append(x[common], x[~common].sum() + 10) for x in (counts, expected))
    freedom = counts.size - 1
    statistic = ((counts - expected) ** 2 / expected).sum() / freedom
    assert statistic ** (1 / 3) < 1 + 5 * (2 / 9 / freedom) ** 0.5  # Wilson and Hilferty


def test_greedy_takes_the_first_of_the_largest(on):
    for size in (1, 31, 700, 49152):
        logits = on.normal(5, size).round()
        logits[1], logits[2, -1], logits[3, :-1] = -3, np.inf, -np.inf
        tokens = blas.sample(logits, temperature=0).numpy()
        assert tokens.dtype == np.int32
        assert tokens.tolist() == logits.argmax(-1).tolist()


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.6}, {"top_k": 9}, {"top_p": 0.6}, {"top_k": 20, "top_p": 0.7}],
    ids=str,
)
def test_tokens_follow_the_distribution(on, options):
    logits = on.normal(600, scale=2.5)
    logits[::7] = -np.inf
    count = 20000 if asarray(logits).device.backend == "cpu" else 1000
    assert_follows(draws(logits, count, seed=3, **options), probabilities(logits, **options))


@given(size=st.integers(1, 1500), k=st.integers(1, 6), top_p=st.sampled_from([1.0, 0.71, 1e-9]))
def test_exactly_the_kept_tokens_are_drawn_even_among_ties(on, size, k, top_p):
    logits = (on.normal(size) * 2).round() - on.random.integers(12, dtype=np.int8)
    options = {"temperature": 50.0, "top_k": k, "top_p": top_p}
    kept = np.flatnonzero(probabilities(logits, **options))
    assert np.unique(draws(logits, 90, **options)).tolist() == kept.tolist()


def test_infinite_logits(on):
    logits = np.float32([-np.inf, 1, np.inf, -np.inf, np.inf, 3e38])
    assert set(draws(logits, 40, top_k=5)) == {2, 4}
    assert set(draws(logits[:2].repeat(2), 40, top_k=3, temperature=1e-30)) == {2, 3}


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_without_an_answer_are_an_error(on, temperature):
    logits = on.normal(2, 600)
    logits[1, 599] = np.nan
    with pytest.raises(KernelError, match="NaN"):
        blas.sample(logits, temperature=temperature).numpy()
    logits[1] = -np.inf
    with pytest.raises(KernelError, match="-inf"):
        blas.sample(logits, temperature=temperature).numpy()


def test_each_step_draws_anew_and_alike_everywhere(on):
    values, options = on.normal(2, 600), {"top_p": 0.9, "seed": 2**40 + 1}
    logits = asarray(values)
    tokens = [blas.sample(logits, step=n, **options).tolist() for n in range(8)]
    assert len({token for pair in tokens for token in pair}) > 12
    assert blas.sample(logits, top_p=0.9, seed=1).tolist() != tokens[0]
    with use_device("cpu"):
        assert blas.sample(values, step=7, **options).tolist() == tokens[7]
    step, out = zeros(1, "int32"), empty(2, "int32")
    with capture() as graph:
        blas.sample(logits, step=step, out=out, **options)
    for n in range(3):
        step.fill(n)
        graph.replay()
        assert out.tolist() == tokens[n]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_dtypes_and_strides(on, dtype):
    logits = on.normal(3, 2, 4, 300, dtype=dtype)
    view = asarray(logits).transpose(2, 1, 0, 3)
    tokens = blas.sample(view, top_k=1).numpy()
    assert (tokens == logits.astype(np.float64).argmax(-1).T).all()
    assert blas.sample(view[0, 0, 0], temperature=0).item() == tokens[0, 0, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": np.inf},
        {"top_k": 0},
        {"top_k": 0.9},
        {"top_p": 0},
        {"top_p": 40},
        {"seed": -1},
        {"step": 1.5},
        {"step": np.int32([1, 2])},
        {"step": np.float32([1])},
        {"out": np.zeros(2, np.int8)},
        {"out": np.zeros(3, np.int32)},
        {"logits": np.zeros((2, 0))},
        {"logits": np.int32([1, 2])},
    ],
    ids=str,
)
def test_bad_arguments(cpu, options):
    with pytest.raises(ArgumentError, match=f"sample: {next(iter(options))}"):
        blas.sample(**{"logits": cpu.normal(2, 5), **options})
