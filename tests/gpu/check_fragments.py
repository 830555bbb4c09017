"""Matrix fragments where they are native: each instruction, wmma, matmul and attention.

With TREADLE_DEVICE=cpu they are ordinary arithmetic, and the library is told otherwise.
"""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td
from treadle import blas
from treadle.blas.kernels.launching import with_constants
from treadle.blas.portable import fragment_attention, fragment_matmul, matvec
from treadle.core import as_dtype
from treadle.testing.cases.matrices import product

RANDOM = np.random.default_rng(2)
SHAPES = [(8, 32, 8), (32, 8, 16), (16, 16, 32)]


def integers(dtype, *shape, limit=100):
    return RANDOM.integers(-limit, limit, shape).astype(as_dtype(dtype))


def wide(array):
    return np.asarray(array).astype(np.float64)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("factor", ["float16", "bfloat16", "float32", "int8", "uint8"])
def test_every_type_and_extent(factor, shape):
    m, n, k = shape
    a, b = integers(factor, 2 * m, 2 * k), integers(factor, 2 * n, 2 * k)
    out = integers("int32" if "int" in factor else "float32", 2 * m, 2 * n)
    expected = out + wide(a) @ wide(b).T + 8
    product[2, 64](a, b, out, m, n, k)
    assert_array_equal(out, expected)


@td.kernel
def through_shared(a, b, out, start: td.Const, spare: td.Const):
    tiles = td.shared((2 + spare, 40, 40), a.dtype)
    for i in range(td.thread_idx.x, 40 * 40, 64):
        tiles[0, i // 40, i % 40], tiles[-1, i // 40, i % 40] = (
            a[i // 40, i % 40],
            b[i // 40, i % 40],
        )
    td.sync_threads()
    if td.thread_idx.x >= 32:
        for n, (left, right) in enumerate(((tiles[0], tiles[-1]), (tiles[0].T, tiles[-1].T))):
            total = td.matrix.mma(
                td.matrix.load(left[start:, start:], "a", (32, 32)),
                td.matrix.load(right[start:, start:], "b", (32, 32)),
                td.matrix.fill(0, td.float32, "accumulator", (32, 32)),
            )
            td.matrix.store(out[n], total)


@pytest.mark.parametrize(("start", "spare"), [(8, 0), (3, 0), (8, 15)])
def test_factors_from_shared_memory_aligned_or_not(start, spare):
    """The spare tiles take it past the 48 KiB that CUDA lets a kernel declare."""
    a, b, out = (
        integers("float16", 40, 40),
        integers("float16", 40, 40),
        np.zeros((2, 32, 32), "f4"),
    )
    if td.empty(0, td.uint8).runtime.driver.limits.shared_bytes < (2 + spare) * a.nbytes:
        pytest.skip("the device has too little shared memory")
    through_shared[1, 64](a, b, out, start, spare)
    a, b = (wide(x)[start:, start:][:32, :32] for x in (a, b))
    assert_array_equal(out, [a @ b, a.T @ b.T])


WMMA = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void product(const IN *a, const IN *b, OUT *c) {
    fragment<matrix_a, M, N, K, FACTOR, row_major> left;
    fragment<matrix_b, M, N, K, FACTOR, row_major> right;
    fragment<accumulator, M, N, K, OUT> sum, old;
    fill_fragment(sum, OUT(1));
    if (threadIdx.x < 32) return;
    for (int step = 0; step < 2 * K; step += K) {
        load_matrix_sync(left, a + step, 2 * K);
        load_matrix_sync(right, b + step * N, N);
        for (int i = 0; i < left.num_elements; i++) left.x[i] = left.x[i] + left.x[i];
        mma_sync(sum, left, right, sum);
    }
    load_matrix_sync(old, c, N, mem_row_major);
    for (int i = 0; i < sum.num_elements; i++) sum.x[i] -= old.x[i];
    store_matrix_sync(c, sum, M, mem_col_major);
}"""
C_NAMES = {
    "float16": "half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "int32": "int",
}
WMMA_CASES = [
    ("float16", "float32", (16, 16, 16)),
    ("float16", "float16", (8, 32, 16)),
    ("bfloat16", "float32", (32, 8, 16)),
    ("float32", "float32", (16, 16, 8)),
    ("float64", "float64", (8, 8, 4)),
    ("int8", "int32", (8, 32, 16)),
]


def wmma_product(factor, total, shape):
    """The kernel, and arguments for it."""
    m, n, k = shape
    defines = {"M": m, "N": n, "K": k, "IN": C_NAMES[factor], "OUT": C_NAMES[total]}
    defines["FACTOR"] = "precision::tf32" if factor == "float32" else C_NAMES[factor]
    arrays = (factor, m, 2 * k), (factor, 2 * k, n), (total, m, n)
    kernel = td.CudaModule(WMMA, defines=defines).kernel("product")
    return kernel, [integers(*each, limit=6) for each in arrays]


@pytest.mark.parametrize(("factor", "total", "shape"), WMMA_CASES, ids=str)
def test_checked_wmma(factor, total, shape):
    if factor == "float64" and td.device().backend == "metal":
        pytest.skip("Metal has no float64")
    kernel, (a, b, c) = wmma_product(factor, total, shape)
    expected = 2 * wide(a) @ wide(b) + 1 - wide(c)
    kernel[1, 64](a, b, c)
    assert_array_equal(c.reshape(shape[1], shape[0]).T, expected)
    with pytest.raises(td.KernelError, match="out of bounds"):
        kernel[1, 64](a, b.ravel()[:-1], c)


@pytest.fixture
def by_fragments(monkeypatch):
    """Compares a result with what was expected, once it has seen that such a kernel made it."""
    driver = td.empty(0, td.uint8).runtime.driver
    if td.device().backend == "cpu":
        native = ("float16", "bfloat16")
        monkeypatch.setattr(
            driver, "capabilities", replace(driver.capabilities, native_matrices=native)
        )
    elif not {"bfloat16", "float32"} & {*driver.capabilities.native_matrices}:
        pytest.skip("the device has neither bfloat16 nor float32 matrices")
    configs = []

    def planned(launch, config, *rest):
        configs.append(config)
        return with_constants(launch, config, *rest)

    def check(result, expected, tolerance=1e-5, used=True):
        assert len(configs) == used
        assert_allclose(wide(result), expected, 0, tolerance * np.nanmax(np.abs(expected)))
        return configs.pop() if used else None

    for module in (fragment_matmul, fragment_attention, matvec):
        monkeypatch.setattr(module, "with_constants", planned)
    check.has_float32 = "float32" in driver.capabilities.native_matrices
    with td.Runtime(td.device()), blas.use_provider("portable"):  # it has made no plans yet
        yield check


def normal(dtype, *shape):
    return RANDOM.standard_normal(shape).astype(as_dtype(dtype))


@pytest.mark.parametrize(("m", "n", "k"), [(32, 33, 1), (65, 70, 131), (64, 128, 64)])
def test_matmul_with_ragged_edges_and_every_term(by_fragments, m, n, k):
    a, b = normal("float16", m, k), normal("float16", k, n)
    bias, c, by_row = normal("float32", n), normal("float32", m, n), normal("float32", m, 1)
    terms = {"bias": bias, "c": c, "alpha": 0.5, "beta": -2, "scale_a": by_row, "scale_out": 3.0}
    result = blas.matmul(a, b, activation="relu", out_dtype=td.float32, **terms)
    by_fragments(result, 3 * np.maximum(by_row / 2 * (wide(a) @ wide(b)) - 2 * c + bias, 0))


def test_matmul_of_strided_batches(by_fragments):
    a = td.asarray(normal("bfloat16", 2, 1, 70, 35)).transpose((0, 1, 3, 2))
    b = td.asarray(normal("bfloat16", 3, 70, 80))[:, ::-1, ::2]
    whole = td.zeros((2, 3, 35, 43), td.float32)
    by_fragments(blas.matmul(a, b, out=whole[..., 2:-1]), wide(a) @ wide(b))
    assert_array_equal(whole.numpy()[..., [0, 1, -1]], 0)


def test_gated_matmul(by_fragments):
    x, w, bias = (normal("float16", *shape) for shape in ((40, 70), (90, 70), (90,)))
    first, second = np.split(wide(x) @ wide(w).T + bias, 2, axis=1)
    result = blas.linear(x, w, bias, activation="swiglu")
    by_fragments(result, first / (1 + np.exp(-first)) * second, 1e-3)


def test_fp8_is_widened_and_infinities_stay_in_their_row(by_fragments):
    x, w = normal("float8_e5m2", 33, 70), normal("float8_e4m3fn", 35, 70)
    x[1, 69] = np.inf
    others = np.arange(33) != 1
    for weight in (w, blas.pack(w)):
        result = blas.linear(x, weight, out_dtype=td.float32).numpy()
        by_fragments(result[others], wide(x)[others] @ wide(w).T)
        assert not np.isfinite(result[1]).any()


@pytest.mark.parametrize("format", ["float32", "int8", "int4"])
def test_matmul_rounds_no_operand_to_fit_the_hardware(by_fragments, format):
    x, w = normal("float16", 34, 128), normal("float32", 36, 128)
    groups = {"group_size": 32} if format == "int4" else {}
    weight = w if format == "float32" else blas.quantize(w, format, **groups)
    exact = w if format == "float32" else blas.dequantize(weight)
    result = blas.linear(x, weight, out_dtype=td.float32, allow_tf32=True)
    used = by_fragments.has_float32 or format != "float32"  # scales apply to the sums
    by_fragments(result, wide(x) @ wide(exact).T, used=used)


@pytest.mark.parametrize("k", [2048, 2100])
def test_long_sums_are_compensated(by_fragments, k):
    a, b = np.ones((32, k), np.float16), np.ones((k, 33), np.float16)
    a[:, 0] = b[0] = 4096  # beside 2**24, float32 has no room for a 1
    a[:, 1:1024] = 0
    a[1, -1] = 3
    by_fragments(blas.matmul(a, b, out_dtype=td.float32), wide(a) @ wide(b), 0)


@pytest.fixture
def large_tiles(monkeypatch):
    for module in (fragment_matmul, fragment_attention):
        monkeypatch.setattr(module, "_MIN_BLOCKS", 1)


@pytest.mark.parametrize("layout", ["nn", "nt", "tn"])
def test_large_tiles_in_each_layout(by_fragments, large_tiles, layout):
    a, b = normal("float16", 136, 72), normal("float16", 72, 152)
    left, right = (
        td.asarray(x.T.copy()).T if letter == "t" else x
        for x, letter in zip((a, b), layout, strict=True)
    )
    config = by_fragments(blas.matmul(left, right, out_dtype=td.float32), wide(a) @ wide(b))
    assert config.a.in_runs and config.b.in_runs
    assert config.tiles.rows > 32 or by_fragments.has_float32


def test_runs_of_a_view_that_starts_anywhere(by_fragments):
    a, b = td.asarray(normal("float16", 600, 48))[:, 3:-5], td.asarray(normal("float16", 40, 88))
    result = blas.matmul(a, b[:, 1:-7], out_dtype=td.float32)
    assert by_fragments(result, wide(a) @ wide(b)[:, 1:-7]).a.in_runs


@pytest.mark.parametrize("n", [80, 72])
def test_swiglu_in_runs_along_the_columns(by_fragments, large_tiles, n):
    a, b = normal("float16", 70, 40), normal("float16", 40, n)
    first, second = np.split(wide(a) @ wide(b), 2, axis=1)
    result = blas.matmul(a, b, activation="swiglu")
    config = by_fragments(result, first / (1 + np.exp(-first)) * second, 1e-3)
    assert config.b.in_runs == (n == 80)


@pytest.mark.parametrize(
    ("format", "k", "options"),
    [
        ("int4", 160, {"group_size": 64, "symmetric": False}),
        ("int4", 75, {"group_size": 32}),
        ("int8", 1104, {"group_size": 128}),
        ("float8_e4m3fn", 80, {"symmetric": False}),
        ("int8", 80, {"group_size": 24}),
    ],
    ids=str,
)
def test_group_scales_and_zero_points(by_fragments, large_tiles, format, k, options):
    x = normal("float16", 70, k)
    weight = (normal("float32", 74, k) + 1) * np.linspace(1, 9, k, dtype=np.float32)
    weight = blas.quantize(weight, format, **options)
    first, second = np.split(wide(x) @ wide(blas.dequantize(weight)).T, 2, axis=1)
    result = blas.linear(x, weight, activation="swiglu", alpha=0.01, out_dtype=td.float32)
    expected = first / (1 + np.exp(-first / 100)) * second / 1e4
    by_fragments(result, expected, 4e-6, by_fragments.has_float32 or options != {"group_size": 24})


@pytest.mark.parametrize(
    ("format", "rows", "options"),
    [
        ("q4_0", 1, {}),
        ("int4", 3, {"group_size": 24, "symmetric": False}),
        ("float8_e4m3fn", 4, {"symmetric": False}),
        ("int8", 1, {"group_size": 20}),
    ],
    ids=str,
)
def test_few_rows_with_codes(by_fragments, format, rows, options):
    x, weight = normal("float16", rows, 808), normal("float32", 14, 808) + 1
    weight = blas.quantize(weight * np.linspace(1, 9, 808, dtype=np.float32), format, **options)
    first, second = np.split(wide(x) @ wide(blas.dequantize(weight)).T / 100, 2, axis=1)
    result = blas.linear(x, weight, activation="swiglu", alpha=0.01, out_dtype=td.float32)
    expected = first / (1 + np.exp(-first)) * second
    by_fragments(result, expected, 4e-6, options != {"group_size": 20})


def test_few_rows_of_views_in_place_with_an_infinity(by_fragments):
    x = td.asarray(normal("float32", 2, 272))[:, 3:-5]
    w, c = normal("float16", 9, 272), normal("float32", 2, 9)
    w[2, -8] = np.inf  # in the last run, which lanes past the end read too
    w = td.asarray(w)[::-1, 1:-7]
    expected, out = wide(x) @ wide(w).T + c, td.asarray(c).copy()
    result = blas.linear(x, w, c=out, beta=1, out=out).numpy()
    assert_array_equal(result[:, 6], expected[:, 6])
    by_fragments(np.delete(result, 6, 1), np.delete(expected, 6, 1))


def test_a_long_sum_of_one_row_is_compensated(by_fragments):
    x, w = np.full((1, 1 << 17), 0.1, np.float32), np.ones((2, 1 << 17), np.float32)
    by_fragments(blas.linear(x, w), wide(x) @ wide(w).T, 2e-7)


def attention(q, k, v, causal=False, mask=0, scale=None, lengths=None):
    q, (k, v) = wide(q), (np.repeat(wide(x), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    scores = np.where(mask, scores, -np.inf) if np.asarray(mask).dtype == bool else scores + mask
    queries, keys = scores.shape[2:]
    seen = keys if lengths is None else lengths[:, None, None, None]
    seen = seen - causal * (queries - 1 - np.arange(queries)[:, None])
    scores = np.where(np.arange(keys) < seen, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


@pytest.fixture
def attends(by_fragments):
    def check(result, expected, tolerance=None, used=True):
        usual = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 4e-6}[result.dtype.name]
        return by_fragments(result, expected, tolerance or usual, used)

    if by_fragments.has_float32:
        pytest.skip("attention needs 16-bit matrices")
    return check


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "widths", "causal", "rows"),
    [
        ("float16", 70, 135, (64, 64), True, 32),
        ("bfloat16", 35, 70, (104, 128), False, 32),
        ("float16", 25, 20, (8, 72), True, 16),  # the first queries see no key
        ("bfloat16", 3, 37, (136, 40), True, 16),
    ],
    ids=str,
)
def test_attention_with_ragged_edges_and_grouped_heads(
    attends, large_tiles, dtype, queries, keys, widths, causal, rows
):
    q = td.asarray(normal(dtype, 1, queries, 4, widths[0])).swapaxes(1, 2)
    k, v = (normal(dtype, 1, 2, keys, width) for width in widths)
    config = attends(blas.attention(q, k, v, causal=causal), attention(q, k, v, causal))
    assert config.tiles.rows == rows


@pytest.mark.parametrize("kind", ["bool", "float"])
def test_attention_with_a_mask(attends, kind):
    q, (k, v) = normal("float16", 2, 2, 19, 16), normal("float16", 2, 2, 1, 150, 16)
    mask = normal("float32", 2, 2, 19, 150)
    mask[0, 0, 0] = mask[1, 1, 0, :140] = -np.inf
    mask[0, 1, 2] = np.finfo(np.float32).min  # hides nothing, since it is the same for all
    mask = mask if kind == "float" else mask > 0
    attends(blas.attention(q, k, v, mask=mask, scale=-0.4), attention(q, k, v, False, mask, -0.4))


@pytest.mark.parametrize("queries", [1, 18])
def test_attention_reads_only_the_pages_of_its_sequences(attends, queries):
    lengths = np.int32([531, 0, 36])
    q, caches = normal("float16", 3, 2, queries, 16), normal("float16", 2, 3, 1, 540, 16)
    expected = attention(q, *caches, True, lengths=lengths)
    for sequence, length in enumerate(lengths):
        caches[:, sequence, :, length:] = np.nan
    attends(blas.attention(q, *caches, causal=True, lengths=lengths), expected)
    table, pools = RANDOM.permutation(162).reshape(3, 54), np.empty((2, 162, 1, 10, 16), np.float16)
    pools[:, table] = caches.reshape(2, 3, 54, 1, 10, 16)
    table[1], table[2, 4:] = -1, -1
    attends(blas.attention(q, *pools, causal=True, lengths=lengths, page_table=table), expected)
    table[0, 52] = 162
    with pytest.raises(td.KernelError, match="page_table"):
        blas.attention(q, *pools, causal=True, lengths=lengths, page_table=table).numpy()
    with pytest.raises(td.KernelError, match="lengths"):
        blas.attention(q, *caches, causal=True, lengths=lengths + 10).numpy()


def test_attention_with_pages_of_two_sizes_that_start_anywhere(attends):
    q, caches = normal("float16", 1, 2, 1, 32), normal("float16", 2, 1, 1, 48, 32)
    expected, memory = attention(q, *caches), td.empty(caches.size + 4, td.float16)
    for size, start in ((16, 0), (16, 4), (3, 0)):
        pools = memory[start : start + caches.size].reshape(2, -1, 1, size, 32)
        pools[:, ::-1] = caches.reshape(pools.shape)
        table = np.arange(48 // size, dtype=np.int32)[None, ::-1].copy()
        result = blas.attention(q, pools[0], pools[1], page_table=table)
        attends(result, expected, used=not start)  # the misaligned call takes the plan before it


@pytest.mark.parametrize(("queries", "window"), [(1, 520), (40, 7)])
def test_attention_with_a_window_a_soft_cap_and_its_log_sum_exp(attends, queries, window):
    q, (k, v) = normal("float16", 1, 2, queries, 16), normal("float16", 2, 1, 1, 600, 16)
    scores = 2 * np.tanh(wide(q) @ wide(k).swapaxes(2, 3) / 8)
    behind = np.arange(600 - queries, 600)[:, None] - np.arange(600)
    powers = np.exp(scores) * ((behind >= 0) & (behind < window))
    expected, first = powers / powers.sum(-1, keepdims=True) @ wide(v), 601 - queries - window
    k[:, :, :first] = v[:, :, :first] = np.nan
    table = np.where(np.arange(60) < first // 10, -1, np.arange(60))[None]
    pools = (x.reshape(60, 1, 10, 16) for x in (k, v))
    options = {"window": window, "softcap": 2, "return_lse": True}
    result, lse = blas.attention(q, *pools, page_table=table, **options)
    attends(result, expected)
    assert_allclose(wide(lse), np.log(powers.sum(-1)), 1e-5)


def test_attention_with_huge_scores_and_a_nan(attends):
    q, (k, v) = normal("float16", 1, 1, 12, 16), normal("float16", 2, 1, 1, 520, 16)
    q *= np.geomspace(1, 1e4, 12, dtype=np.float32)[:, None]
    q[0, 0, 3, 0] = np.nan
    attends(blas.attention(q, k, v, scale=3000), attention(q, k, v, scale=3000))


def test_attention_keeps_weights_too_small_for_float16(attends):
    q, k, v = np.zeros((3, 1, 1, 200, 8), np.float16)
    q[..., 0], k[0, 0, 0, 0], v[0, 0, 1:] = 1, 17.5, 1000
    attends(blas.attention(q[:, :, :1], k, v, scale=1), attention(q[:, :, :1], k, v, scale=1), 0.02)


def test_decoding_splits_its_keys_among_blocks(attends, monkeypatch):
    from treadle.blas.portable import fragment_attention

    counts, with_splits = [], fragment_attention.with_splits

    def noting(attend, problem, splits):
        counts.append(splits)
        return with_splits(attend, problem, splits)

    monkeypatch.setattr(fragment_attention, "with_splits", noting)
    q, k, v = (normal("float16", 1, *shape, 64) for shape in ((4, 1), (1, 650), (1, 650)))
    attends(blas.attention(q, k, v, causal=True), attention(q, k, v, True))
    assert counts and min(counts) > 1


def test_attention_over_more_keys_than_a_block_may_sum(attends, monkeypatch):
    monkeypatch.setattr(fragment_attention, "_MAX_KEYS", 64)
    q, (k, v) = normal("float16", 1, 1, 70, 16), normal("float16", 2, 1, 1, 130, 16)
    attends(blas.attention(q, k, v, causal=True), attention(q, k, v, True))


def test_attention_that_fragments_would_round_or_misread(attends):
    q, k, v = normal("float16", 3, 1, 1, 9, 16)
    attends(blas.attention(q, k, v, out_dtype=td.float32), attention(q, k, v), used=False)
    attends(blas.attention(q, k, v[..., :12].copy()), attention(q, k, v[..., :12]), used=False)
