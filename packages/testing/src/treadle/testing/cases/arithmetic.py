"""Operators, built-in functions, and the types that numbers meet in."""

import math

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import ceil_div
from treadle.runtime import kernel
from treadle.testing.backend import assert_same
from treadle.testing.cases.plain_python import assert_as_python, pairs, table

EDGES = [0, 1, -1, 2, -2, 3, -5, 7, -7, 31, 100, -128, 2**31 - 1, -(2**31) + 1]


def test_integer_division_floors(backend):
    @tc.func
    def divide(a, b):
        by_constants = a // 8, a % 8, a // 3, a % 3, a // -4, a % -4, a // 1, a % 1
        guarded = b != 0 and a // b > 0, a // b if b else 0, a % b if b else 0
        return (
            *by_constants,
            *guarded,
            *divmod(a, b or 5),
            ceil_div(a, b or 5),
            ceil_div(a, 4),
        )

    assert_as_python(backend, divide, *pairs(EDGES))


def test_logic_gives_its_operands(backend):
    @tc.func
    def logic(a, b):
        chained = 0 <= a < b, a < b <= 7 != a, a == b == 3
        members = a in (1, 7, b), a not in range(3), (a, b) == (b, a)
        return a and b, a or b, not a, (a and b) or 9, (a > 0) + (b > 0), *chained, *members

    assert_as_python(backend, logic, *pairs(EDGES))


def test_over_wide_shifts_give_zero_or_the_sign(backend):
    @tc.func
    def shifts(a, n):
        unsigned = np.uint32(a)
        return a << n, a >> n, unsigned << n, unsigned >> n, a << 40, a >> 40, 1 << n, ~a

    a, n = pairs(EDGES, [0, 1, 5, 31, 32, 33, 64, 1000, -1])
    unsigned, count = a.view(np.uint32), n.view(np.uint32)
    logical = [(unsigned << count).view(np.int32), (unsigned >> count).view(np.int32)]
    expected = np.array([a << n, a >> n, *logical, a * 0, a >> 31, np.int32(1) << n, ~a])
    assert_same(table(backend, shifts, a, n, 8, np.int32), expected)


def test_integer_functions(backend):
    @tc.func
    def functions(a, b):
        powers = a**2, a**3, a**0, (a % 7 - 3) ** (b % 9), 2 ** (b % 31)
        theory = math.gcd(a, b), math.gcd(a, b, 6), math.lcm(a, b), math.isqrt(abs(a * b))
        extremes = min(a, b), max(a, b, 3), min((a, b, -2)), abs(a), -a, sum((a, b, 1))
        return *powers, *theory, *extremes, round(a, -1), round(a), any((a, b)), all((a, b))

    assert_as_python(backend, functions, *pairs([0, 1, -1, 4, 15, -15, 25, 36, -98, 1000]))


def test_floats_round_and_divide_as_in_python(backend):
    @tc.func
    def rounding(x, y):
        whole = int(x), round(x), math.floor(x), math.ceil(x), math.trunc(x), x - math.floor(x)
        parts = *math.modf(x), *math.frexp(x), math.ldexp(x, int(y)), math.copysign(x, y)
        return *whole, *parts, x // y, x % y, math.fmod(x, y), math.isclose(x, y, rel_tol=0.3)

    values = [0.5, -0.5, 1.5, 2.5, -2.5, 3.75, -7.25, 8.0, 0.0]
    x, y = pairs([*values, 2.0**40, -(2.0**40)], [0.5, -2.0, 4.0, -0.25], np.float32)
    assert_as_python(backend, rounding, x, y, np.float32)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_functions_at_the_edges(backend, dtype):
    backend.require_dtype(dtype)

    @tc.func
    def edges(x, y):
        scaled = math.ldexp(x, int(min(max(y, -5000), 5000)))
        return x // y, x % y, scaled, *math.frexp(x), *math.modf(x), x**2, math.floor(x)

    huge = float(np.finfo(dtype).max)
    values = [0.0, -0.0, 1.0, -3.0, 2.0**-40, 2.0**50, math.inf, -math.inf, math.nan]
    x, y = pairs(values, [0.0, -2.0, 64.0, huge, -math.inf], dtype)
    with np.errstate(all="ignore"):
        scaled = np.ldexp(x, np.clip(y, -5000, 5000).astype(np.int32))
        split = zip(*map(math.frexp, x), strict=True)  # on Windows, NumPy's exponent of inf is -1
        rows = [x // y, x % y, scaled, *split, *np.modf(x), x**2, np.floor(x) + 0]
    actual, expected = table(backend, edges, x, y, len(rows), dtype), np.array(rows, dtype)
    # Devices may flush the denormal quotients, which decides only the sign of a zero.
    assert_same(actual + 0, expected + 0)


def test_nan_and_infinity(backend):
    @tc.func
    def special(x, nan):
        extremes = min(x, nan), min(nan, x), max(x, nan), max(nan, x), min(math.nan, -1)
        tests = math.isnan(nan), math.isnan(x), math.isinf(x / (x + 1)), math.isfinite(nan)
        return *extremes, *tests, int(nan), 1.0 / 0.0, math.sqrt(-1), math.log(0)

    expected = [-1] * 5 + [1, 0, 1, 0, 0, math.inf, math.nan, -math.inf]
    assert_same(
        table(backend, special, *pairs([-1], [math.nan], np.float32), 13, "f4")[:, 0], expected
    )


def test_float32_stays_float32(backend):
    @kernel(strict=True)
    def absorb(x, one, out):
        out[0] = x[0] + 1.0 - 2**24
        out[1] = x[0] + one - 2**24
        out[2] = np.float32(2**24) + 1.0 - 2**24
        out[3] = x[0] + np.int32(1) - x[0]

    out = np.ones(4, np.float32)
    backend.launch(absorb, 1, 1, np.float32([2**24]), 1.0, out)
    assert_same(out, [0, 0, 0, 0])


def test_weak_floats_take_the_other_type_at_full_precision(backend):
    backend.require("float64")

    @kernel
    def tenths(x, y, tenth, third, out):
        out[0] = np.float64(1) * 0.1
        out[1] = x[0] * tenth
        out[2] = y[0] * tenth
        out[3] = y[0] * third
        out[4] = x.size / 3
        out[5] = y[0] * 1e300
        total, narrow = 0.1, 0.1
        for i in range(x.size):
            total += x[i]
            narrow += y[i]
        out[6], out[7] = total, narrow

    out = np.zeros(8)
    backend.launch(tenths, 1, 1, np.ones(1), np.ones(1, np.float32), 0.1, np.float64(1 / 3), out)
    single = np.float32(0.1)
    assert_same(out, [0.1, 0.1, single, 1 / 3, 1 / 3, 1e300, 1.1, single + 1])


def test_integers_keep_their_width_and_pixels_add_up(backend):
    @kernel
    def digest(image, seed, out):
        total, state = 0, 2166136261
        for i in range(image.size):
            total += image[i]
            state = (state ^ np.uint32(image[i])) * 16777619 + seed
        out[0], out[1], out[2] = total, state >> 8, image[0] - image[1] < 0

    image, out, state = np.arange(200, 256, dtype=np.uint8), np.zeros(3, np.uint32), 2166136261
    backend.launch(digest, 1, 1, image, 3, out)
    for pixel in image.tolist():
        state = ((state ^ pixel) * 16777619 + 3) % 2**32
    assert_same(out, [sum(image.tolist()), state >> 8, 1])


def test_a_negative_python_integer_is_below_every_unsigned_one(backend):
    @kernel
    def order(x, n, out):
        out[0], out[1], out[2] = x[0] > n, n >= x[0], x[0] == n

    out = np.zeros(3, np.int32)
    backend.launch(order, 1, 1, np.uint32([2**32 - 1]), -1, out)
    assert_same(out, [1, 0, 0])


def test_a_literal_that_does_not_fit_widens(backend):
    backend.require("int64")

    @tc.func
    def widening(a, b):
        unsigned = np.uint32(a)
        signs = unsigned > -1, np.uint64(unsigned) > -1, unsigned if b else -1
        return a * 2**32, a & 0xFFFFFFFF, unsigned + -1, np.int64(a) * b, a * b, *signs

    def reference(a, b):
        low, wrapped = a % 2**32, (a * b + 2**31) % 2**32 - 2**31
        return a * 2**32, low, low - 1, a * b, wrapped, 1, 1, low if b else -1

    assert_as_python(backend, widening, *pairs(EDGES), np.int64, reference)


@pytest.mark.parametrize("dtype", ["int32", "int8", "uint64"])
def test_bit_functions_see_the_operands_own_width(backend, dtype):
    backend.require_dtype(dtype)
    limits = np.iinfo(dtype)

    @tc.func
    def bits(a, _):
        return tc.popcount(a), tc.clz(a), tc.ffs(a), tc.bit_reverse(a)

    def reference(a, _):
        digits = f"{a % 2**limits.bits:0{limits.bits}b}"
        flipped = np.uint64(int(digits[::-1], 2)).astype(dtype)
        leading = len(digits) - len(digits.lstrip("0"))
        return digits.count("1"), leading, digits[::-1].find("1") + 1, flipped

    values = [0, 1, 6, 88, limits.min, limits.max, limits.max // 3, limits.min // 5]
    assert_as_python(backend, bits, *pairs(values, [0], dtype), dtype, reference)
