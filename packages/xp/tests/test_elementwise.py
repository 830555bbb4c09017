import cmath
import contextlib
import operator

import numpy as np
import pytest

from treadle import xp
from treadle.core import ArgumentError, DomainError, KernelError
from treadle.runtime import Runtime, asarray

OF_FLOATS = """abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor isfinite
isinf isnan log log1p log2 log10 logical_not negative positive reciprocal round sign signbit sin
sinh sqrt square tan tanh trunc"""
OF_TWO_FLOATS = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less
less_equal logaddexp logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal
pow remainder subtract"""
OF_COMPLEX = """abs acos asinh conj exp expm1 imag log log1p log2 log10 real reciprocal round sign
sqrt square tanh"""


@pytest.mark.parametrize("name", OF_FLOATS.split() + OF_TWO_FLOATS.split())
def test_floats_with_special_values(on, name):
    values = [on.values(500, special=True) for _ in range(1 + (name in OF_TWO_FLOATS.split()))]
    tolerance = 0 if name == "nextafter" else 2e-6
    result, expected = getattr(xp, name)(*map(asarray, values)), getattr(np, name)(*values)
    on.check(result, expected, rtol=tolerance, atol=tolerance if name == "logaddexp" else 0)


@pytest.mark.parametrize("name", OF_COMPLEX.split())
def test_complex_numbers(cpu, name):
    z = cpu.values(200, "complex128") * cpu.random.choice([1, 1e-3], 200)
    cpu.check(getattr(xp, name)(asarray(z)), getattr(np, name)(z), rtol=1e-11)


@pytest.mark.parametrize(
    "name", ["acos", "acosh", "asin", "atanh", "cosh", "exp", "log", "sinh", "sqrt", "tanh"]
)
def test_infinite_complex_numbers(cpu, name):
    parts = [-np.inf, -2, 0.0, 0.5, np.inf, np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts])
    for got, value in zip(getattr(xp, name)(asarray(z)).tolist(), z.tolist(), strict=True):
        with contextlib.suppress(ValueError):  # outside the domain of `cmath`
            wanted = getattr(cmath, name)(value)
            pairs = np.array([(got.real, got.imag), (wanted.real, wanted.imag)])
            if cmath.isnan(value) or cmath.isnan(wanted):  # the other part's sign is then free
                pairs = abs(pairs)
            if value.real != 0 or name not in ("acosh", "tanh"):  # C has changed its mind on these
                np.testing.assert_allclose(*pairs, 1e-12, err_msg=str(value))


@pytest.mark.parametrize("dtype", ["int8", "uint32", pytest.param("int64", marks=pytest.mark.slow)])
def test_integers_wrap_and_floor_as_numpys_do(on, dtype):
    a, b = on.values(400, dtype, special=True), on.values(400, dtype)
    a[:2], b[:2] = np.iinfo(dtype).min, [0, np.array(-1).astype(dtype)]
    for name in ["sub", "mul", "floordiv", "mod", "xor", "lshift", "rshift", "pow"]:
        function = getattr(operator, name)
        right = b % 40 if name in ("lshift", "rshift", "pow") else b
        on.check(function(asarray(a), asarray(right)), function(a, right))
    for function in (operator.neg, operator.invert, abs):
        on.check(function(asarray(a)), function(a))


def test_broadcasts_over_generated_shapes_and_strides(on):
    for _ in range(60):
        shape = on.shape(most_axes=7)
        own = [tuple(on.pick([n, n, 1]) for n in shape[on.pick([0, 0, 1]) :]) for _ in range(3)]
        (x, a), (y, b), (z, c) = on.pair(own[0]), on.pair(own[1], "int16"), on.pair(own[2], "bool")
        on.check(x - y, a - b)
        on.check(xp.where(z, x, 2), np.where(c, a, 2))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("int8", "uint8", "int16"),
        ("int32", "uint32", "int64"),
        ("int32", "float32", "float32"),
        ("bool", "uint16", "uint16"),
        ("float16", "bfloat16", "float32"),
        ("float64", "complex64", "complex128"),
        ("float16", 2.5, "float16"),
        ("uint8", 2, "uint8"),
        ("bool", 2, "int32"),
        ("int32", 2.5, "float32"),
        ("int64", 2.5, "float64"),
        ("float32", 2j, "complex64"),
        ("float32", np.float64(2), "float32"),
    ],
)
def test_promotion(cpu, a, b, expected):
    x, y = cpu.values(5, a), cpu.values(5, b) if isinstance(b, str) else b
    result = asarray(x) + (asarray(y) if isinstance(b, str) else y)
    cpu.check(result, x.astype(expected) + np.asarray(y).astype(expected))


def test_comparisons_are_those_of_the_numbers(cpu):
    assert (xp.asarray([-1]) < xp.asarray([2**32 - 1], dtype=xp.uint32)).item()
    assert xp.greater(xp.asarray([2**63], dtype=xp.uint64), xp.asarray([-1])).item()
    assert (xp.asarray([2**24 + 1]) > float(2**24)).item()
    small = xp.asarray([0, 255], dtype=xp.uint8)
    for bound in [7, 7, 7, 7, -1, 256, 10**30, 7]:
        cpu.check(small < bound, [0 < bound, 255 < bound])  # noqa: SIM300


def test_numbers_and_lists_keep_their_precision(cpu):
    one = xp.ones(1, dtype=xp.float64)
    assert (one * 0.1).item() == (one * [0.1]).item() == 0.1
    assert (xp.asarray([True]) ** 2).dtype == xp.int32
    assert (2 ** xp.asarray([3])).item() == 8
    assert (xp.ones(1) * 1e300).item() == np.inf
    assert (xp.asarray([1j]) ** 3).item() == -1j
    cpu.check(xp.clip(xp.asarray([5, 250], dtype=xp.uint8), -1, 200), np.uint8([5, 200]))
    cpu.check(xp.clip(xp.asarray([np.nan, -3, 3]), max=1), np.float32([np.nan, -3, 1]))


def test_in_place_with_overlap(on):
    cases = [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:], np.s_[::-1]),
        (np.s_[:], np.s_[3]),
        (np.s_[:], np.s_[:]),
    ]
    for target, source in cases * 4:
        x, a = on.pair((40, 40))
        x[target] += x[source]
        a[target] += a[source]
        on.check(x, a)
    same = x
    x *= x.T
    x -= a
    assert x is same
    on.check(x, a * a.T - a)


def test_in_place_matmul(cpu):
    x, a = cpu.pair((3, 3), "int32")
    view = x[:]
    x @= x
    cpu.check(view, a @ a)


def test_what_the_first_release_gave_stays(cpu):
    x, a = cpu.pair((2, 3), "int32")
    for got, expected in [
        (x == x, a == a),
        (x + a, a + a),
        (a * x, a * a),
        (x & np.int32(1), a & 1),
    ]:
        np.testing.assert_array_equal(got, expected, strict=True)
        assert type(got) is np.ndarray
    for function in (
        np.sum,
        np.prod,
        np.mean,
        np.min,
        np.max,
        np.argmax,
        np.argmin,
        np.any,
        np.all,
    ):
        assert type(function(x)) is type(function(a))
        np.testing.assert_array_equal(function(x, axis=1), function(a, axis=1), strict=True)
    assert x[0].allocation_id == x.allocation_id


def test_other_classes_get_their_turn(cpu):
    class Other:
        def __rmatmul__(self, left):
            return "theirs"

    assert xp.ones(2) @ Other() == "theirs"
    with pytest.raises(TypeError):
        xp.ones(2) + "1"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xp.ones((2, 3)) + xp.ones(4), r"add: the shapes \(2, 3\) and \(4,\) do not"),
        (lambda: operator.iadd(xp.ones(3), xp.ones((2, 3))), r"add in place.*\(2, 3\).*\(3,\)"),
        (lambda: operator.itruediv(xp.arange(3), 2), "float32.*does not fit.*int32"),
        (lambda: operator.iadd(xp.ones(1).broadcast_to(3), 1), "read-only"),
        (lambda: xp.ones(1, dtype=xp.int8) + 300, "300 does not fit int8"),
        (lambda: xp.ones(1, dtype=xp.int8) + np.int64(300), "300 does not fit int8"),
        (lambda: xp.ones(1, dtype=xp.uint64) + xp.arange(1), "no integer holds both"),
        (lambda: xp.ones(1) & xp.ones(1), "bitwise_and takes bools or integers, not float32"),
        (lambda: xp.asarray([1j]) < 1, "less takes"),
        (lambda: xp.arange(3) ** -1, "no negative powers"),
        (lambda: xp.astype(xp.asarray([1j]), xp.float32), "imaginary"),
        (lambda: asarray(np.zeros(1, [("x", "f4")])) * 2, "Take a field"),
    ],
)
def test_refusals(cpu, call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


def test_faults_and_other_runtimes(cpu):
    with pytest.raises(KernelError, match="raised to -1"):
        (xp.arange(3) ** xp.asarray([-1])).numpy()
    with pytest.raises(DomainError, match="add"):
        xp.ones(1) + xp.ones(1, device=Runtime("cpu"))


@pytest.mark.parametrize("bound", [300, -1])
def test_clip_refuses_equal_bounds_that_the_dtype_cannot_hold(bound):
    with pytest.raises(ArgumentError):
        xp.clip(xp.asarray([5, 250], dtype=xp.uint8), bound, bound)
