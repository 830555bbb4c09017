import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from treadle import blas
from treadle.compiler import func
from treadle.core import KernelError, as_dtype
from treadle.runtime import asarray, capture, full

erfc = np.vectorize(math.erfc, otypes=[float])
extents = st.integers(1, 9) | st.integers(1, 140)


def f64(*arrays):
    return [np.asarray(array).astype(np.float64) for array in arrays]


def silu(x):
    return x * 0.5 * (1 + np.tanh(x / 2))


def swiglu(x):
    first, second = np.split(x, 2, axis=-1)
    return silu(first) * second


@func
def leaky(x):
    return x if x > 0 else 0.25 * x


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: 0.5 * x * erfc(-x / 2**0.5),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "silu": silu,
    leaky: lambda x: np.where(x > 0, x, 0.25 * x),
}


@given(m=extents, k=extents, n=extents, form=st.sampled_from(["kn", "nk", "packed", "km"]))
@example(m=400, k=530, n=70, form="packed")
@example(m=400, k=270, n=67, form="nk")
@example(m=390, k=270, n=67, form="km")
@example(m=100, k=50, n=3, form="nk")
def test_ragged_shapes(on, m, k, n, form):
    a, b, bias, c = on.normal(m, k), on.normal(k, n), on.normal(n), on.normal(m, n)
    terms = {"bias": bias, "c": c, "alpha": 0.5, "beta": -2}
    if form in ("kn", "km"):
        result = blas.matmul(np.asfortranarray(a) if form == "km" else a, b, **terms)
    else:
        weight = b.T.copy()
        result = blas.linear(a, blas.pack(weight) if form == "packed" else weight, **terms)
    a, b = f64(a, b)
    on.check(result, 0.5 * a @ b - 2.0 * c + bias, "float32", floor=1)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_dtypes(on, dtype):
    weight = on.normal(75, 290, dtype=dtype)
    for m, form in ((2, weight), (2, blas.pack(weight)), (41, blas.pack(weight))):
        x = on.normal(m, 290, dtype=dtype)
        on.check(blas.linear(x, form), np.matmul(*f64(x, weight.T)), dtype)


def test_narrow_sums_are_kept_in_float32(on):
    ones = np.ones((1, 5001), np.float16)
    assert blas.linear(ones, ones, out_dtype="float32").item() == 5001


def test_narrow_weights_with_float32_activations(on):
    x, weight = on.normal(30, 70), on.normal(33, 70, dtype="bfloat16")
    on.check(blas.linear(x, weight), np.matmul(*f64(x, weight.T)), "float32")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(on, activation):
    x = np.r_[np.linspace(-15, 15, 1501), -1e10, -100, 100, 1e10].astype(np.float32)
    one = np.ones((1, 1), np.float32)
    result = blas.matmul(one, x[None], activation=activation).numpy()[0]
    np.testing.assert_allclose(result, ACTIVATIONS[activation](*f64(x)), rtol=1e-6, atol=3e-7)
    assert np.isnan(blas.matmul(one, one * np.nan, activation=activation).item())


def test_a_users_activation_keeps_its_checks_and_follows_its_globals(on):
    table = np.float32([5, 6])
    table.setflags(write=False)
    offset = 0

    @func
    def look_up(x):
        return table[int(x) + offset]

    one = np.ones((1, 1), np.float32)
    assert blas.matmul(one, one, activation=look_up).item() == 6
    offset = 1
    with pytest.raises(KernelError, match="table"):
        blas.matmul(one, one, activation=look_up).item()


def test_float64_gelu_is_exact(on):
    x = on.normal(1, 200, dtype="float64", scale=3)
    on.check(blas.matmul(np.ones((1, 1)), x, activation="gelu"), ACTIVATIONS["gelu"](x), "float64")


@pytest.mark.parametrize(("m", "n", "packed"), [(3, 74, False), (29, 74, True), (29, 256, True)])
def test_swiglu(on, m, n, packed):
    x, weight, bias, c = on.normal(m, 40), on.normal(n, 40), on.normal(n), on.normal(m, n)
    form = blas.pack(weight) if packed else weight
    result = blas.linear(x, form, bias, c=c, beta=1, activation="swiglu")
    on.check(result, swiglu(np.matmul(*f64(x, weight.T)) + bias + c))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (3, 5, 4)),
        ((2, 3, 5), (5,)),
        ((2, 3, 7, 5), (5, 4)),
        ((3, 1, 7, 5), (2, 5, 4)),
        ((2, 1, 3, 1, 2, 5), (1, 4, 1, 2, 5, 3)),
        ((3, 1, 5), (3, 5, 1)),
        ((4, 0), (0, 4)),
        ((0, 3), (3, 4)),
        ((0, 2, 3), (1, 3, 4)),
    ],
)
def test_shapes_follow_numpy(on, a, b):
    a, b = on.normal(*a), on.normal(*b)
    on.check(blas.matmul(a, b), np.matmul(*f64(a, b)))


def test_any_strides(on):
    a, b, c = on.normal(40, 60), on.normal(30, 90), on.normal(20, 1)
    out = full((45, 40), 7, "float32")
    views = asarray(a)[::-2, ::2], asarray(b)[:, ::-2]
    blas.matmul(*views, c=c, beta=1, out=out.T[::2])
    on.check(out.T[::2], np.matmul(*f64(a[::-2, ::2], b[:, ::-2])) + c)
    assert (out.numpy()[:, 1::2] == 7).all()


def test_c_is_only_read_and_only_if_beta_is_not_zero(on):
    a, ones = on.normal(4, 4), np.ones((4, 4), np.float32)
    c = asarray(ones)
    on.check(blas.matmul(a, a, c=ones * np.nan, beta=0), a @ a)
    on.check(blas.matmul(a, a, c=c, beta=1), a @ a + 1)
    assert (c.numpy() == 1).all()
    assert blas.matmul(a, a, c=c, beta=3, out=c) is c
    on.check(c, a @ a + 3)


def test_out_may_overlap_any_operand(on):
    a = on.normal(70, 70)
    square, c = asarray(a), asarray(a)
    blas.matmul(square, square, out=square)
    on.check(square, np.matmul(*f64(a, a)))
    blas.matmul(a, a, c=c.T, beta=1, out=c)
    on.check(c, np.matmul(*f64(a, a)) + a.T)
    host = a.copy()
    blas.matmul(host, host, out=host)
    on.check(host, np.matmul(*f64(a, a)))


def test_batch_matmul_layout(on):
    a, b, bias, c = on.normal(3, 5, 20), on.normal(3, 7, 20), on.normal(5), on.normal(3, 7, 5)
    result = blas.batch_matmul(a, b, bias=bias, c=c, alpha=2, beta=0.5, activation="relu")
    on.check(result, np.maximum(2 * np.einsum("bmk,bnk->bnm", *f64(a, b)) + 0.5 * c + bias, 0))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_scales(on, dtype):
    a, b = on.normal(127, 33, dtype=dtype), on.normal(33, 21, dtype=dtype)
    rows, columns = on.normal(127), on.normal(21)
    product = np.matmul(*f64(a, b))
    on.check(blas.matmul(a, b, scale_a=2, scale_b=np.float32(0.25)), product / 2, "bfloat16")
    for scale_a, scale_b in (
        (rows, columns),
        (rows[:, None], columns[None]),
        (rows[:1], rows[1:2]),
    ):
        result = blas.matmul(a, b, scale_a=scale_a, scale_b=scale_b, out_dtype="float32")
        on.check(result, product * scale_a.reshape(-1, 1) * scale_b)


def test_batch_matmul_f8_scales_each_operand_by_its_rows(on):
    a, b = on.normal(2, 5, 16, dtype="float8_e4m3fn"), on.normal(2, 7, 16, dtype="float8_e5m2")
    scale_a, scale_b = on.normal(2, 5), on.normal(7)
    expected = np.einsum("bmk,bnk,bm,n->bnm", *f64(a, b, scale_a, scale_b))
    on.check(blas.batch_matmul_f8(a, b, scale_a, scale_b), expected, "bfloat16")


@pytest.mark.parametrize(("dtype", "limit"), [("float8_e4m3fn", 448), ("float8_e5m2", 57344)])
def test_fp8_results_saturate(on, dtype, limit):
    one, b = np.ones((1, 1), np.float32), np.float32([[1e6, -1e6, 3, np.nan]])
    for scale in (0.5, np.float32([0.5])):
        result = blas.matmul(one, b, scale_out=scale, out_dtype=dtype).numpy()
        assert result.dtype == as_dtype(dtype)
        np.testing.assert_array_equal(*f64(result), [[limit, -limit, 1.5, np.nan]])


def test_a_captured_product_sees_new_values(on):
    x, weight = asarray(on.normal(5, 20)), on.normal(9, 20)
    packed = blas.pack(weight)
    with capture(x.device) as graph:
        result = blas.linear(x, packed)
    x.copy_from(new := on.normal(5, 20))
    graph.replay()
    on.check(result, new @ weight.T)


@pytest.mark.slow
def test_the_tuned_portable_kernel_adds_c_once(cpu):
    a, b, c = cpu.normal(520, 1030), cpu.normal(1030, 1010), cpu.normal(520, 1010)
    out = asarray(c)
    with blas.use_provider("portable"):
        blas.matmul(a, b, c=out, beta=10, out=out)
    cpu.check(out, np.matmul(*f64(a, b)) + 10 * c)
