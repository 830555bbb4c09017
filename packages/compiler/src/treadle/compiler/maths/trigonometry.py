# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""Circular functions: x = k pi/2 + r, and a polynomial in r. And their inverses."""

import math

from treadle.compiler import Const, bitcast, fma, func
from treadle.compiler.language import ops
from treadle.compiler.maths.coefficients import ASIN, ATAN, COS, HALF_PI, SIN, TWO_OVER_PI
from treadle.compiler.maths.formats import (
    add_exactly,
    flip_sign,
    is_negative,
    magnitude_bits,
    multiply_pairs,
    polynomial,
)

# Below 2**this, k times each short part of HALF_PI is exact.
QUICK_EXPONENT = (13, 23)
# pi / 2 as the format holds it, and what that leaves out.
RIGHT_ANGLE = (
    (13176795 / 2**23, math.pi / 2 - 13176795 / 2**23),
    (math.pi / 2, 6.123233995736766e-17),
)


def _words(width: int, skipped: int, count: int) -> tuple[int, ...]:
    """Digits of 2 / pi, from the place worth 2**-(skipped + 1) on."""
    shifts = (1280 - skipped - width * (i + 1) for i in range(count))
    return tuple(TWO_OVER_PI >> shift & (1 << width) - 1 for shift in shifts)


# They start at the first digit that bears on the quadrant of 2**QUICK_EXPONENT.
DIGITS = (_words(32, 13 - 23 - 2, 7), _words(64, 23 - 52 - 2, 19))


@func
def _slide(words, index, step: Const):
    """Drops `step` words: from the front if `index` has that bit, or else from the back."""
    skip = (index & step) != 0
    return tuple(ops.select(skip, words[i + step], words[i]) for i in range(len(words) - step))


@func
def _join(F: Const, high, low, shift):
    return ops.shl(high, shift) | ops.shr(low >> 1, (F.width - 1) - shift)


@func
def _reduce_huge(F: Const, magnitude):
    """Payne and Hanek's method: multiply by just those digits of 2 / pi that matter."""
    bits = F.uint(magnitude)
    place = (bits >> F.mantissa) - (F.bias + QUICK_EXPONENT[F.row])
    index, shift = place >> (5 + F.row), place & (F.width - 1)
    digits = tuple(F.uint(word) for word in DIGITS[F.row])
    if F.width == 64:
        w0, w1, w2, w3 = _slide(
            _slide(_slide(_slide(digits, index, 8), index, 4), index, 2), index, 1
        )
    else:
        w0, w1, w2, w3 = _slide(_slide(digits, index, 2), index, 1)
    first, second, third = _join(F, w0, w1, shift), _join(F, w1, w2, shift), _join(F, w2, w3, shift)
    mantissa = bits & ((1 << F.mantissa) - 1) | (1 << F.mantissa)
    carried = ops.mulhi(mantissa, third)
    low = mantissa * second + carried
    high = mantissa * first + ops.mulhi(mantissa, second) + F.uint(low < carried)
    # The top two bits of `high` count quadrants, and the rest is the fraction of one.
    quadrant = (high + (1 << (F.width - 3))) >> (F.width - 2)
    fraction = F.int(high - (quadrant << (F.width - 2)))
    below = F.uint(fraction >> (F.width - 1))
    size = F.uint(fraction) ^ below
    cut = F.width - F.mantissa
    coarse = F.float(size >> cut << cut)
    fine = fma(F.float(low ^ below), 2.0**-F.width, F.float(size & ((1 << cut) - 1)))
    angle, angle_tail = F.float(RIGHT_ANGLE[F.row][0]), F.float(RIGHT_ANGLE[F.row][1])
    product, rest = multiply_pairs(F, *add_exactly(coarse, fine), angle, angle_tail)
    r = flip_sign(F, (product + rest) * 2.0 ** (2 - F.width), below)
    return quadrant, ops.select(magnitude >= F.infinity, F.float(math.nan), r)


@func
def _sine_and_cosine(F: Const, x):
    """An integer whose low bits are k, then sin(r) and cos(r), for abs(x)."""
    r = abs(x)
    rounded = r * (2 / math.pi) + F.rounder
    k, quadrant = rounded - F.rounder, bitcast(rounded, F.uint)
    for part in HALF_PI[F.row]:
        r = k * -part + r
    magnitude = magnitude_bits(F, x)
    if magnitude >= (F.bias + QUICK_EXPONENT[F.row]) << F.mantissa:
        quadrant, r = _reduce_huge(F, magnitude)
    z = r * r
    return quadrant, fma(polynomial(F, z, SIN), r * z, r), fma(polynomial(F, z, COS), z, 1.0)


@func
def sin(F: Const, x):
    quadrant, sine, cosine = _sine_and_cosine(F, x)
    value = ops.select((quadrant & 1) != 0, cosine, sine)
    return flip_sign(F, value, (quadrant << (F.width - 2)) ^ bitcast(x, F.uint))


@func
def cos(F: Const, x):
    quadrant, sine, cosine = _sine_and_cosine(F, x)
    value = ops.select((quadrant & 1) != 0, sine, cosine)
    return flip_sign(F, value, (quadrant + 1) << (F.width - 2))


@func
def tan(F: Const, x):
    quadrant, sine, cosine = _sine_and_cosine(F, x)
    odd = (quadrant & 1) != 0
    value = ops.select(odd, cosine, sine) / ops.select(odd, sine, cosine)
    return flip_sign(F, value, (quadrant << (F.width - 1)) ^ bitcast(x, F.uint))


@func
def _from_right_angles(F: Const, count: Const, angle):
    """count * pi / 2 - angle."""
    return count * RIGHT_ANGLE[F.row][0] - (angle - count * RIGHT_ANGLE[F.row][1])


@func
def _half_range_asin(F: Const, a):
    """Whether a > 1/2; and if so acos(a) / 2, or else asin(a)."""
    large = a > 0.5
    z = ops.select(large, fma(a, -0.5, 0.5), a * a)
    s = ops.select(large, ops.sqrt(z), a)
    return large, fma(polynomial(F, z, ASIN), s * z, s)


@func
def asin(F: Const, x):
    large, angle = _half_range_asin(F, abs(x))
    return ops.copysign(ops.select(large, _from_right_angles(F, 1, 2 * angle), angle), x)


@func
def acos(F: Const, x):
    large, angle = _half_range_asin(F, abs(x))
    outer = ops.select(is_negative(F, x), _from_right_angles(F, 2, 2 * angle), 2 * angle)
    return ops.select(large, outer, _from_right_angles(F, 1, ops.copysign(angle, x)))


@func
def _first_quadrant_atan(F: Const, slope, is_inverted):
    z = slope * slope
    angle = fma(polynomial(F, z, ATAN), slope * z, slope)
    return ops.select(is_inverted, _from_right_angles(F, 1, angle), angle)


@func
def atan(F: Const, x):
    a = abs(x)
    return ops.copysign(_first_quadrant_atan(F, ops.select(a > 1, 1 / a, a), a > 1), x)


@func
def atan2(F: Const, y, x):
    rise, run = magnitude_bits(F, y), magnitude_bits(F, x)
    small, large = min(rise, run), max(rise, run)
    slope = bitcast(small, F.float) / bitcast(large, F.float)
    slope = ops.select(small == F.infinity, 1.0, ops.select(small == 0, 0.0, slope))
    angle = _first_quadrant_atan(F, slope, rise > run)
    angle = ops.select(is_negative(F, x), _from_right_angles(F, 2, angle), angle)
    return ops.select(large > F.infinity, F.float(math.nan), ops.copysign(angle, y))
