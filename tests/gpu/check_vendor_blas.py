"""cuBLASLt or hipBLAS, against NumPy."""

import itertools
import math
from importlib import import_module

import numpy as np
import pytest

import treadle as td
from treadle import blas
from treadle.blas.provider import Provider, plugins
from treadle.core import hookimpl
from treadle.runtime.extend import submit_external

RANDOM = np.random.default_rng(1)
TOLERANCES = {"float64": 1e-12, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
ACTIVATIONS = {
    None: lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "gelu": lambda z: z / 2 * (1 + np.vectorize(math.erf)(z / 2**0.5)),
    "gelu_tanh": lambda z: z / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3))),
}
IS_CUDA = td.device().backend == "cuda"
VENDOR = "cublaslt" if IS_CUDA else "hipblas"


def normal(*shape, dtype="float32"):
    return td.asarray(RANDOM.standard_normal(shape).astype(getattr(td, dtype)))


def wide(array):
    return array.numpy().astype(np.float64)


def check(result, expected, provider=VENDOR):
    assert blas.last_provider() == provider
    tolerance = TOLERANCES[result.dtype.name]
    np.testing.assert_allclose(wide(result), expected, tolerance, tolerance)


def views(rows, columns, dtype="float32"):
    yield normal(rows, columns, dtype=dtype)
    yield normal(columns, rows, dtype=dtype).T
    yield normal(rows, columns + 3, dtype=dtype)[:, 1:-2]


@pytest.mark.parametrize(("m", "n", "k"), [(5, 7, 3), (1, 4, 6), (4, 1, 6), (3, 2, 1)])
def test_every_orientation(m, n, k):
    for a, b in itertools.product(views(m, k), views(k, n)):
        check(blas.matmul(a, b, alpha=2.0), 2 * wide(a) @ wide(b))


def test_results_in_any_layout():
    a, b = normal(5, 3), normal(3, 7)
    for out in views(5, 7):
        check(blas.matmul(a, b, out=out), wide(a) @ wide(b))


@pytest.mark.parametrize(
    ("first", "second"),
    [((6,), (6,)), ((2, 3), (2, 3)), ((2, 3), (3,)), ((3, 1), (3, 2)), ((), (4,))],
)
def test_batches(first, second):
    a, b = normal(*first, 4, 8), normal(*second, 8, 6)
    check(blas.matmul(a, b), wide(a) @ wide(b))


@pytest.mark.parametrize(
    ("dtype", "activation"),
    [*(("float32", name) for name in ACTIVATIONS), *((name, "relu") for name in TOLERANCES)],
)
def test_epilogues(dtype, activation):
    x, w, bias = (normal(*shape, dtype=dtype) for shape in ((6, 16), (8, 16), (8,)))
    expected = ACTIVATIONS[activation](wide(x) @ wide(w).T + wide(bias))
    has_it = dtype != "bfloat16" or (IS_CUDA and td.device().compute_capability >= (8, 0))
    check(
        blas.linear(x, w, bias, activation=activation), expected, VENDOR if has_it else "portable"
    )


def test_what_the_library_lacks_is_finished_or_left_to_portable_kernels():
    a, b, c = normal(4, 8), normal(8, 6), normal(4, 6)
    z, before = wide(a) @ wide(b), wide(c)
    check(blas.matmul(a, b, c=c, beta=0.5, out=c), z + before / 2)
    check(blas.matmul(a, b, scale_out=3.0), 3 * z)
    check(blas.matmul(a, b, activation="swiglu"), z[:, :3] / (1 + np.exp(-z[:, :3])) * z[:, 3:])
    check(blas.matmul(a[:, ::2], b[::2]), wide(a)[:, ::2] @ wide(b)[::2], "portable")
    odd, w = normal(33, dtype="float16")[1:].reshape(4, 8), normal(8, 6, dtype="float16")
    check(blas.matmul(odd, w), wide(odd) @ wide(w))


@pytest.mark.parametrize(("k", "is_aligned"), [(32, True), (24, False)])
def test_fp8_with_scales(k, is_aligned):
    x, w = normal(5, k, dtype="float8_e4m3fn"), normal(16, k, dtype="float8_e5m2")
    two, by_row = td.full(1, 2, td.float32), normal(5, 1)
    native = IS_CUDA and is_aligned and td.device().compute_capability >= (8, 9)
    for scale in (td.full(1, 0.125, td.float32), by_row):
        result = blas.linear(x, w, scale_a=scale, scale_b=two, out_dtype=td.bfloat16)
        check(result, 2 * wide(scale) * (wide(x) @ wide(w).T), VENDOR if native else "portable")


def test_float32_is_rounded_to_tf32_only_if_allowed():
    """2049 has 12 bits, of which TF32 keeps 11."""
    a, b = td.full((64, 64), 2049, td.float32), td.asarray(np.eye(64, dtype=np.float32))
    for allowed in (False, True, False):
        values = set(blas.matmul(a, b, allow_tf32=allowed).numpy().flat)
        assert blas.last_provider() == VENDOR
        assert values <= ({2048, 2049, 2050} if allowed else {2049})
    with blas.inhibit_vendor_providers():
        assert set(blas.matmul(a, b, allow_tf32=True).numpy().flat) == {2049}


def test_products_can_be_captured():
    a, b = normal(4, 4), normal(4, 4)
    with td.capture() as graph:
        result = blas.matmul(blas.matmul(a, b), b)
    for _ in range(2):
        a.copy_from(normal(4, 4))
        graph.replay()
        check(result, wide(a) @ wide(b) @ wide(b))


@td.kernel
def overrun(x):
    x[0, td.thread_idx.x] = 1


@td.kernel
def first_row(x, out):
    out[td.thread_idx.x] = x[0, td.thread_idx.x]


def test_work_after_a_product_of_failed_work_is_skipped():
    a, b, out = normal(4, 4), normal(4, 4), np.zeros(4, np.float32)
    result = td.asarray(out)
    overrun[1, 5](a)
    first_row[1, 4](blas.matmul(a, b), result)
    with pytest.raises(td.KernelError):
        result.numpy()
    # The array itself goes on raising, so look at its memory.
    result.runtime._scheduler.read(result._region(), out.view(np.uint8).data)
    np.testing.assert_array_equal(out, 0)


def test_a_factor_beyond_float32_is_left_to_portable_kernels():
    a = td.full((4, 4), 1e-20, td.float32)
    check(blas.matmul(a, a, alpha=1e40), np.full((4, 4), 4), "portable")


class Copier(Provider):
    """A stranger's plugin, of stable names alone. To transpose one row is to copy it."""

    TREADLE_PLUGIN_API = 1
    name, priority, vendor = "copier", 30, True

    @hookimpl
    def treadle_blas_providers(self, runtime):
        return [self]

    def transpose(self, problem):
        api = import_module("cupy_backends.cuda.api.runtime")

        def copy(stream, addresses):
            source, target = addresses
            api.memcpyAsync(
                target, source, 4 * problem.x.shape[1], api.memcpyDeviceToDevice, stream
            )

        return lambda x, out: submit_external("copy", copy, [x], [out])


@pytest.fixture
def copier():
    plugins.register("copier", Copier())
    yield
    plugins.unregister("copier")


def test_a_strangers_provider_is_ordered_captured_and_passes_failures_on(copier):
    x = td.zeros((1, 4), td.float32)
    overrun[1, 4, td.Stream()](x)
    check(blas.transpose(x), np.ones((4, 1)), "copier")
    with td.capture() as graph:
        result = blas.transpose(x)
    x.copy_from(normal(1, 4))
    graph.replay()
    check(result, wide(x).T, "copier")
    overrun[1, 5](x)
    result = blas.transpose(x)
    with pytest.raises(td.KernelError):
        result.numpy()
