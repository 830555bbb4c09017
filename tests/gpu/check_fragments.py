"""Matrix fragments where they are native: each instruction, wmma, and the portable matmul.

With TREADLE_DEVICE=cpu they are ordinary arithmetic, and the matmul is told otherwise.
"""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td
from treadle import blas
from treadle.blas.portable import fragment_matmul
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
    """Compares a result with what was expected, once it has seen that fragments made it."""
    driver = td.empty(0, td.uint8).runtime.driver
    if td.device().backend == "cpu":
        native = ("float16", "bfloat16")
        monkeypatch.setattr(
            driver, "capabilities", replace(driver.capabilities, native_matrices=native)
        )
    elif not {"bfloat16", "float32"} & {*driver.capabilities.native_matrices}:
        pytest.skip("the device has neither bfloat16 nor float32 matrices")
    plan, plans = fragment_matmul.plan_by_fragments, []

    def planned(*arguments):
        plans.append(plan(*arguments))
        return plans[-1]

    def check(result, expected, tolerance=1e-5, used=True):
        assert (plans.pop() is not None) == used
        assert_allclose(wide(result), expected, 0, tolerance * np.abs(expected).max())

    monkeypatch.setattr(fragment_matmul, "plan_by_fragments", planned)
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
    used = by_fragments.has_float32 or format == "int8"  # whose scales apply to the sums
    by_fragments(result, wide(x) @ wide(exact).T, used=used)


@pytest.mark.parametrize("k", [2048, 2100])
def test_long_sums_are_compensated(by_fragments, k):
    a, b = np.ones((32, k), np.float16), np.ones((k, 33), np.float16)
    a[:, 0] = b[0] = 4096  # beside 2**24, float32 has no room for a 1
    a[:, 1:1024] = 0
    a[1, -1] = 3
    by_fragments(blas.matmul(a, b, out_dtype=td.float32), wide(a) @ wide(b), 0)
