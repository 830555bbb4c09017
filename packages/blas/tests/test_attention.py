import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from treadle import blas
from treadle.core import ArgumentError, KernelError
from treadle.runtime import Runtime, asarray, empty, memory_stats


def reference(q, k, v, causal=False, mask=None, scale=None, lengths=None, **extensions):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap := extensions.get("softcap"):
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    queries, keys = scores.shape[2:]
    seen = keys if lengths is None else lengths[:, None, None, None]
    if causal or "window" in extensions:
        seen = seen - (queries - 1 - np.arange(queries)[:, None])
    is_near = np.arange(keys) >= seen - extensions.get("window", keys)
    scores = np.where((np.arange(keys) < seen) & is_near, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    result = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v
    return (result, np.logaddexp.reduce(scores, -1)) if extensions.get("return_lse") else result


@pytest.mark.slow
@pytest.mark.parametrize("causal", [False, True])
@given(queries=st.integers(1, 5) | st.integers(33, 150), keys=st.integers(0, 300))
@example(queries=12, keys=12)
def test_ragged_lengths_and_grouped_heads(on, causal, queries, keys):
    q, k, v = on.normal(2, 4, queries, 20), on.normal(2, 2, keys, 20), on.normal(2, 2, keys, 37)
    on.check(blas.attention(q, k, v, causal=causal), reference(q, k, v, causal), "float32")


@pytest.mark.parametrize("queries", [2, 70])
@pytest.mark.parametrize("kind", ["bool", "float", "padding"])
def test_masks(on, kind, queries):
    q, k, v = on.normal(2, 2, queries, 16), on.normal(2, 2, 150, 16), on.normal(2, 2, 150, 16)
    mask = on.normal(2, 1, 1 if kind == "padding" else queries, 150)
    mask[0, 0, 0] = -np.inf
    mask[1, 0, 0, :140] = -np.inf
    mask = mask if kind == "float" else mask > 0
    result = blas.attention(q, k, v, mask=mask, scale=0.4).numpy()
    on.check(result, reference(q, k, v, mask=mask, scale=0.4))
    assert (result[0, :, 0] == 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "queries"), [("bfloat16", 40), ("float16", 1), ("float64", 9)])
def test_dtypes(on, dtype, queries):
    q, k, v = (on.normal(1, 2, n, 32, dtype=dtype) for n in (queries, 140, 140))
    on.check(blas.attention(q, k, v), reference(q, k, v), dtype)


def test_large_scores_do_not_overflow_and_nan_spreads(on):
    q, k, v = on.normal(1, 1, 40, 16, scale=30), on.normal(1, 1, 50, 16), on.normal(1, 1, 50, 16)
    q[0, 0, 3, 0] = np.nan
    on.check(blas.attention(q, k, v), reference(q, k, v), slack=10)


@pytest.mark.parametrize("queries", [1, 35])
def test_paged_cache_reads_only_its_sequences(on, queries):
    lengths = np.int32([131, 0, 36])
    q, k, v = on.normal(3, 4, queries, 16), on.normal(3, 2, 140, 16), on.normal(3, 2, 140, 16)
    expected = reference(q, k, v, True, lengths=lengths)
    table = on.random.permutation(42).astype(np.int32).reshape(3, 14)
    pools = []
    for cache in (k, v):
        for sequence, length in zip(cache, lengths, strict=True):
            sequence[:, length:] = np.nan
        pools.append(np.empty((42, 2, 10, 16), np.float32))
        pools[-1][table] = cache.reshape(3, 2, 14, 10, 16).swapaxes(1, 2)
    on.check(blas.attention(q, k, v, causal=True, lengths=lengths), expected)
    table[1], table[2, 4:] = -1, -1
    on.check(blas.attention(q, *pools, causal=True, lengths=lengths, page_table=table), expected)

    table[0, 2] = 42
    with pytest.raises(KernelError, match="page_table"):
        blas.attention(q, *pools, causal=True, lengths=lengths, page_table=table).numpy()
    with pytest.raises(KernelError, match="lengths"):
        blas.attention(q, k, v, causal=True, lengths=lengths + 100).numpy()


@pytest.mark.parametrize(
    ("dtype", "queries"), [("float32", 1), ("float32", 5), ("float16", 2), ("float64", 1)]
)
def test_few_queries_over_many_keys(on, dtype, queries):
    """A GPU splits the keys among blocks, some of which have none or only hidden ones."""
    q, k, v = (
        on.normal(4, *shape, dtype=dtype) for shape in ((2, queries, 8), (1, 777, 8), (1, 777, 40))
    )
    q[3, 1, 0, 0] = np.nan
    lengths, mask = np.int32([777, 0, 3, 600]), on.normal(4, 1, 1, 777, scale=3)
    mask[0, ..., 100:500] = -np.inf
    mask[3] -= 300  # every weight would underflow beside a part that took its largest score as 0
    mask[3, ..., :200] = -np.inf
    out = empty((4, queries, 2, 40), dtype).swapaxes(1, 2)
    blas.attention(q, k, v, causal=True, mask=mask, lengths=lengths, out=out)
    on.check(
        out, reference(q, k, v, True, mask, lengths=lengths), slack=1 + 9 * (dtype == "float32")
    )
    with pytest.raises(KernelError, match="lengths"):
        blas.attention(q, k, v, causal=True, mask=mask, lengths=lengths + 1, out=out).numpy()


def test_heads_may_be_interleaved(on):
    qkv = on.normal(2, 40, 3, 3, 16)
    out = empty((2, 40, 3, 16), "float32")
    blas.attention(*asarray(qkv).transpose(2, 0, 3, 1, 4), out=out.swapaxes(1, 2))
    on.check(out, reference(*qkv.transpose(2, 0, 3, 1, 4)).swapaxes(1, 2))


def test_memory_is_linear_in_the_sequence(on):
    with Runtime(empty(0, "uint8").device) as runtime:
        x = asarray(on.normal(1, 1, 1024, 16))
        blas.attention(x, x, x).numpy()
        assert memory_stats(runtime).peak < 3 * x.nbytes


def check_pair(on, results, expected):
    on.check(results[0], expected[0], floor=1)
    on.check(results[1], expected[1], "float32", floor=1)


@pytest.mark.parametrize("most", [1, pytest.param(5, marks=pytest.mark.slow), 150])
@given(data=st.data(), window=st.integers(1, 70) | st.integers(500, 1300))
def test_window_soft_cap_and_log_sum_exp(on, most, data, window):
    """Whatever the windows hide from every query is NaN, and so must not be read."""
    queries = data.draw(st.integers(most // 2 + 1, most))
    lengths = np.int32([data.draw(st.integers(0, 200)), data.draw(st.integers(900, 1200))])
    q, k, v = on.normal(2, 3, queries, 20), on.normal(2, 1, 1200, 20), on.normal(2, 1, 1200, 9)
    options = {"mask": on.normal(1200), "lengths": lengths, "window": window, "softcap": 1.5}
    expected = reference(q, k, v, return_lse=True, **options)
    for i, length in enumerate(lengths):
        for hidden in (np.s_[length:], np.s_[: max(length - queries + 1 - window, 0)]):
            k[i, :, hidden] = v[i, :, hidden] = np.nan
    check_pair(on, blas.attention(q, k, v, return_lse=True, **options), expected)


@pytest.mark.parametrize("queries", [1, pytest.param(35, marks=pytest.mark.slow)])
def test_paged_int8_caches_whose_old_pages_are_gone(on, queries):
    q, k, v = on.normal(2, 6, queries, 32), on.normal(2, 2, 700, 32), on.normal(2, 2, 700, 32)
    k *= on.random.uniform(0.2, 2, (700, 1)).astype(np.float32)
    table = on.random.permutation(140).astype(np.int32).reshape(2, 70)
    codes, scales = empty((2, 140, 2, 10, 32), "int8"), empty((2, 140, 2, 10), "float32")
    paging = {"page_table": table, "k_scales": scales[0], "v_scales": scales[1]}
    blas.append_kv(k, v, codes[0], codes[1], np.arange(700, dtype=np.int32), **paging)
    stored = (codes.numpy() * scales.numpy()[..., None])[:, table].swapaxes(2, 3)
    options = {"lengths": np.int32([693, 41]), "window": 600}
    table[0, :5] = table[1, 5:] = -1
    result = blas.attention(q, codes[0], codes[1], **paging, **options).numpy()
    on.check(result, reference(q, *stored.reshape(2, *k.shape), **options))
    exact = reference(q, k, v, **options)
    assert np.linalg.norm(result - exact) < 0.015 * np.linalg.norm(exact)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("heads", "queries", "widths", "dtype"),
    [(7, 3, (8, 100), "float8_e4m3fn"), (4, 1, (128, 128), "float16"), (19, 1, (3, 3), "int8")],
    ids=str,
)
def test_decoding_with_large_groups_and_narrow_caches(cpu, heads, queries, widths, dtype):
    q = cpu.normal(2, heads, queries, widths[0], scale=0.3)
    k, v = (cpu.normal(1, 1, 333, width, dtype=dtype, scale=3) for width in widths)
    options = {"causal": True, "return_lse": True}
    if dtype == "int8":  # with one cache for the whole batch, and float values
        scales, v = cpu.normal(1, 1, 333), v.astype(np.float32)
        expected = reference(q, k * scales[..., None], v, **options)
        options["k_scales"] = scales
    else:
        expected = reference(q, k, v, **options)
    q, k, v = map(asarray, (q, k, v))
    options = {name: x if x is True else asarray(x) for name, x in options.items()}
    for _ in range(5):  # the later calls are replayed
        check_pair(cpu, blas.attention(q, k, v, **options), expected)


def test_bad_extensions(cpu):
    x = cpu.normal(1, 2, 3, 4)
    for change, message in [
        ({"window": 0}, "window is 0"),
        ({"window": 2.0}, "window is 2.0"),
        ({"softcap": 0}, "softcap is 0.0"),
        ({"k": x.astype(np.int8)}, "k_scales must be a float32 array"),
        ({"v": x.astype(np.int8), "v_scales": x}, r"of shape \(1, 2, 3\)"),
        ({"k_scales": x[..., 0]}, "only int8 takes k_scales"),
        ({"v": x[..., :0], "return_lse": True}, "return_lse needs"),
        ({"q": None, "return_lse": True}, "must be arrays"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            blas.attention(**{"q": x, "k": x, "v": x} | change)
