"""Each operation of the language, against NumPy or Triton's documented rules."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle.triton.language as tl
from treadle import triton
from treadle.triton.language.extra import libdevice

TEXT = """@jit
def f(out, X, Y, SHAPE: tl.constexpr):
    at = tl.reshape(tl.arange(0, tl.zeros(SHAPE, tl.int8).numel), SHAPE)
    x, y = tl.load(X + at), tl.load(Y + at)
    z = {}
    tl.static_assert(z.dtype == out.dtype.element_ty, f"it is {{z.dtype}}")
    tl.store(out + tl.reshape(tl.arange(0, z.numel), z.shape), z)
"""


@pytest.fixture
def check(made):
    """Holds an expression of x and y to a value, and to its type."""

    def run(expression, x, y, expected, tolerance=0, **names):
        expected = np.asarray(expected)
        out = np.zeros(expected.shape, expected.dtype)
        kernel = made(TEXT.format(expression), libdevice=libdevice, **names)
        kernel[(1,)](out, x, x if y is None else y, x.shape)
        if tolerance:
            assert_allclose(out.astype("f8"), expected.astype("f8"), tolerance, tolerance)
        else:
            assert_array_equal(*(each.astype("f8") for each in (out, expected)))

    return run


@pytest.mark.parametrize(
    ("expression", "x", "y", "result"),
    [
        ("x + y", "int8", "int16", "int16"),
        ("x + y", "uint8", "int8", "uint8"),
        ("x * y", "uint16", "int32", "int32"),
        ("x * y", "float16", "int32", "float16"),
        ("x + y", "bfloat16", "float16", "float16"),
        ("x + y", "bfloat16", "int8", "float32"),
        ("x / y", "float16", "float16", "float32"),
        ("x / y", "int32", "int32", "float32"),
        ("x * 3", "int8", "int8", "int8"),
        ("x * 0.5", "bfloat16", "int8", "bfloat16"),
        ("x * 0.5", "int16", "int8", "float32"),
        ("(x > y) + 1", "int8", "int8", "int32"),
    ],
)
def test_promotion_is_tritons(cpu, check, expression, x, y, result):
    x, y = (cpu.integers(1, 9, 32).astype(getattr(ml_dtypes, each, each)) for each in (x, y))
    exact = eval(expression, {"x": x.astype("f8"), "y": y.astype("f8")})
    check(expression, x, y, exact.astype(getattr(ml_dtypes, result, result)))


def test_an_assigned_number_has_a_type_of_its_own(cpu):
    @triton.jit
    def f(x, HALF: tl.constexpr):
        half = 0.5
        tl.static_assert((tl.load(x) * HALF).dtype == tl.float16)
        tl.store(x, (tl.load(x) * half).dtype.primitive_bitwidth)

    f[(1,)](x := np.zeros(1, "f2"), 0.5)
    assert x[0] == 32


def test_division_truncates_and_narrow_integers_wrap(on, check):
    x, y = np.int8([-7, 7, -7, 100] * 8), np.int8([2, -2, -2, 3] * 8)
    check("x // y * 10 + x % y", x, y, np.int8([-31, -29, 29, 331 - 256] * 8))
    check("(x >> 1) ^ (x << 2)", x, None, (x >> 1) ^ (x << 2))
    check("x % y", x.astype("f4"), y.astype("f4"), np.fmod(x, y).astype("f4"))


def test_casts_round_as_asked_and_fp8_saturates(on, check):
    x = np.float32([1 + 2**-11 + 2**-12, -1 - 2**-11 - 2**-12, 1e6, np.nan])
    check("x.to(tl.float16, 'rtz')", x, None, np.float16([1, -1, 65504, np.nan]))
    check("x.to(tl.float16)", x, None, x.astype("f2"))
    check("x.to(tl.float8e4nv).to(tl.float32)", x, None, np.float32([1, -1, 448, np.nan]))
    check("x.to(tl.int32, bitcast=True)", x, None, x.view("i4"))


def test_nan_is_ignored_unless_it_is_to_propagate(on, check):
    x, y = np.float32([np.nan, 1, 5, np.nan]), np.float32([2, np.nan, 3, np.nan])
    check("tl.maximum(x, y)", x, y, np.fmax(x, y))
    check("tl.minimum(x, y, tl.PropagateNan.ALL)", x, y, np.minimum(x, y))
    check("tl.max(x) * 10 + tl.argmin(x, 0)", x, None, np.float32(51))


def test_exponentials_of_masked_values_are_zero(on, check):
    x = np.float32([-np.inf, -2001, -80, 0, 1, np.nan, np.inf, -1999])
    check("tl.exp(x) + tl.exp2(x)", x, None, np.exp(x) + np.exp2(x), 1e-6)


LIBRARY = {
    "tanh(x)": np.tanh,
    "pow(x * x, 1.5)": lambda x: abs(x) ** 3,
    "round(x)": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rint(x)": np.rint,
    "sinpi(x) + 2 * libdevice.cospi(x)": lambda x: np.sin(np.pi * x) + 2 * np.cos(np.pi * x),
    "normcdf(x)": np.vectorize(lambda x: math.erfc(-x / 2**0.5) / 2),
    "ldexp(x, -3) + libdevice.ldexp(x * 2.0**-125, 130)": lambda x: x / 8 + 32 * x,
    "rnorm3d(x, 1.0, 2.0)": lambda x: (x * x + 5) ** -0.5,
    "float2int_ru(x) + 0.0": np.ceil,
    "fdim(x, 1.0) + libdevice.saturatef(x)": lambda x: np.maximum(x - 1, 0) + x.clip(0, 1),
    "signbit(x) + 2.0 * libdevice.isinf(1 / x)": lambda x: np.signbit(x) + 2 * (x == 0),
    "logb(x * 2.0**-140) + libdevice.ilogb(x + 0.1)": lambda x: (
        np.floor(np.log2(abs(x))) - 140 + np.floor(np.log2(abs(x + 0.1)))
    ),
    "nextafter(x, 1.0).to(tl.int32, bitcast=True) % 8 + 0.0": lambda x: np.fmod(
        np.nextafter(x.astype("f4"), np.float32(1)).view("i4"), 8
    ),
    "hadd(x.to(tl.int32), 2) + 9.0 * libdevice.rhadd(x.to(tl.int32), 2)": lambda x: (
        np.floor(np.trunc(x) / 2 + 1) + 9 * np.ceil(np.trunc(x) / 2 + 1)
    ),
    "sad(x.to(tl.int32), 1, libdevice.mul24(2**24 + 3, -2)) + 0.0": lambda x: (
        abs(np.trunc(x) - 1) - 6
    ),
    "byte_perm(x.to(tl.int32), 0x0500, 0x4450) + 0.0": lambda x: 0x500 + np.trunc(x) % 256,
    "popc(x.to(tl.int32)) + 0.0": lambda x: np.bitwise_count(x.astype("i4").view("u4")),
}


@pytest.mark.parametrize("call", LIBRARY)
def test_libdevice(cpu, check, call):
    x = np.arange(-16, 16) / 4
    check(f"libdevice.{call}", x.astype("f4"), None, LIBRARY[call](x).astype("f4"), 1e-6)


@pytest.mark.parametrize(
    ("name", "theirs", "low", "high"),
    [
        ("erfinv", "erfinv", -1, 1),
        ("erfcx", "erfcx", -5, 60),
        ("normcdfinv", "ndtri", 0, 1),
        ("normcdfinv", "ndtri", 1e-300, 1e-290),
        ("cyl_bessel_i0", "i0", -30, 30),
        ("cyl_bessel_i1", "i1", -30, 30),
        *((name, f"bessel_{name}", -2, 30) for name in ("j0", "j1", "y0", "y1")),
    ],
)
def test_special_functions(cpu, check, name, theirs, low, high):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    x = np.linspace(low, high, 256)
    expected = getattr(torch.special, theirs)(torch.from_numpy(x)).numpy()
    check(f"libdevice.{name}(x)", x, None, expected, 2e-6 if "bessel_" in theirs else 1e-10)


SHAPES = {
    "tl.permute(x, 2, 0, 1)": lambda x, y: x.transpose(2, 0, 1),
    "x.T.reshape(16, 4).T": lambda x, y: x.swapaxes(1, 2).reshape(16, 4).T,
    "tl.join(x, y)": lambda x, y: np.stack([x, y], -1),
    "tl.split(x)[1] - tl.split(y)[0]": lambda x, y: x[..., 1] - y[..., 0],
    "tl.interleave(x, y)": lambda x, y: np.stack([x, y], -1).reshape(4, 8, 4),
    "tl.cat(x, y, dim=1)": lambda x, y: np.concatenate([x, y], 1),
    "tl.topk(x.ravel(), 8)": lambda x, y: np.sort(x.ravel())[:-9:-1],
    "tl.sort(x.reshape(2, 32), descending=True)": lambda x, y: -np.sort(-x.reshape(2, 32)),
    "tl.histogram(x.ravel(), 8, y.ravel() > 0)": lambda x, y: [
        ((x == n) & (y > 0)).sum() for n in range(8)
    ],
    "tl.cumprod(x % 3, 1, reverse=True)": lambda x, y: np.fmod(x, 3)[:, ::-1].cumprod(1)[:, ::-1],
    "x.argmin(1) + x.min(1)": lambda x, y: x.argmin(1) + x.min(1),
}


@pytest.mark.parametrize("expression", SHAPES)
def test_rearrangements(on, check, expression):
    x, y = (on.integers(-9, 12, (4, 8, 2), np.int32) for _ in range(2))
    check(expression, x, y, np.int32(SHAPES[expression](x, y)))


def test_a_sort_puts_nans_last(on, check):
    x = on.standard_normal(64, np.float32)
    x[::7] = np.nan
    check("tl.sort(x)", x, None, np.sort(x))


@pytest.mark.parametrize("shape", [(1024,), (4, 16), (2, 512)])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_keeps_the_order_of_its_operands(on, check, shape, reverse):
    @triton.jit
    def chain(a, b, c, d):
        return a * c, b * c + d

    x, y = (on.integers(-3, 4, shape, np.int32) * 2 + 1 for _ in range(2))
    expected, total = np.zeros(shape, np.int32), np.int32(0)
    for n in range(shape[-1])[:: -1 if reverse else 1]:
        total = expected[..., n] = total * x[..., n] + y[..., n]
    check(f"tl.associative_scan((x, y), -1, chain, {reverse})[1]", x, y, expected, chain=chain)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_users_reduction_may_branch(on, check, axis):
    @triton.jit
    def farther(a, b):
        if tl.abs(a) > tl.abs(b):
            return a
        return b

    x = (on.permutation(512) * on.choice([-1, 1], 512)).astype("f2").reshape(16, 32)
    expected = np.where(x.max(axis) > -x.min(axis), x.max(axis), x.min(axis))
    check(f"tl.reduce(x, {axis}, farther)", x, None, expected, farther=farther)


@pytest.mark.parametrize("shape", [(32, 32), (2, 16, 16), (8, 8)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_dot(on, check, shape, dtype):
    x, y = (on.integers(-9, 9, shape).astype(dtype) for _ in range(2))
    sums = "i4" if dtype == "int8" else "f4"
    expected = x.astype(sums) @ y.swapaxes(-1, -2) + y.swapaxes(-1, -2).astype(sums) @ x
    check("tl.dot(x, tl.trans(y), tl.dot(tl.trans(y), x))", x, y, expected)


def test_random_numbers_are_philoxs(on, check):
    """The known answers are Random123's, for a key and a counter of zeros."""
    zeros = np.zeros(4, np.uint32)
    parts = "tl.join(tl.join(r[0], r[2]), tl.join(r[1], r[3]))"
    words = np.uint32([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    check(f"[{parts} for r in [tl.randint4x(0, x)]][0]", zeros, None, np.tile(words, (4, 1)))
    check("tl.rand(0, x)", zeros, None, np.full(4, 0x6627E8D5 / 2**31, "f4"), 1e-6)


def test_normal_numbers_have_the_right_moments(cpu):
    @triton.jit
    def f(out):
        tl.store(out + tl.arange(0, 2**16), tl.randn(-5, tl.arange(0, 2**16)))

    f[(1,)](out := np.zeros(2**16, "f4"))
    assert abs(out.mean()) < 0.02 and abs(out.std() - 1) < 0.02 and abs((out**4).mean() - 3) < 0.1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ldexp_rounds_once(cpu, dtype):
    @triton.jit
    def f(x, n):
        at = tl.arange(0, 1024)
        tl.store(x + at, libdevice.ldexp(tl.load(x + at), tl.load(n + at)))

    info = np.finfo(dtype)
    x = (cpu.uniform(-1, 1, (256, 4)) * [info.tiny, 1, info.max, info.tiny]).astype(dtype)
    n = cpu.integers(-3 * info.maxexp, 3 * info.maxexp, x.shape, np.int32)
    n[:, 0], n[0, 1:3] = cpu.integers(-9, 0, 256), (-(2**31), 2**31 - 1)
    wanted = np.ldexp(x, n)
    f[(1,)](x, n)
    assert_array_equal(x, wanted)
