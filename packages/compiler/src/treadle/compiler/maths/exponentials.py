# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""Exponentials and hyperbolic functions: x = k log(2) + r, and a polynomial in r."""

import math

from treadle.compiler import Const, bitcast, fma, func
from treadle.compiler.language import ops
from treadle.compiler.maths.coefficients import EXP
from treadle.compiler.maths.formats import (
    add_exactly,
    at_least,
    at_most,
    polynomial,
    power_of_two,
    scale,
)

LN2 = math.log(2)


@func
def _reduce(F: Const, x, offset: Const):
    """k, an integer whose low bits are k + offset, and exactly x - k * F.ln2_head."""
    rounded = x * (1 / LN2) + (F.rounder + offset)
    k = rounded - (F.rounder + offset)
    return k, bitcast(rounded, F.uint), k * -F.ln2_head + x


@func
def _small_exp(F: Const, r):
    return fma(fma(polynomial(F, r, EXP), r, 1.0), r, 1.0)


@func
def _small_expm1(F: Const, r):
    return fma(polynomial(F, r, EXP), r * r, r)


@func
def exp(F: Const, x):
    k, bits, r = _reduce(F, at_most(at_least(x, F.underflow), F.overflow), 2 * F.bias)
    return scale(F, _small_exp(F, k * -F.ln2_tail + r), bits)


@func
def exp2(F: Const, x):
    clamped = at_most(at_least(x, F.underflow / LN2), F.overflow / LN2)
    rounded = clamped + (F.rounder + 2 * F.bias)
    r = clamped - (rounded - (F.rounder + 2 * F.bias))
    return scale(F, _small_exp(F, r * LN2), bitcast(rounded, F.uint))


@func
def exp_of_pair(F: Const, x, tail):
    """exp(x + tail), for a tail below 0.001: close enough that an exact result comes out so."""
    k, bits, r = _reduce(F, at_most(at_least(x, F.underflow), F.overflow), 2 * F.bias)
    small = k * -F.ln2_tail + at_most(at_least(tail, -0.001), 0.001)
    whole = r + small
    total, error = add_exactly(F.float(1), r)
    return scale(F, total + fma(polynomial(F, whole, EXP), whole * whole, error + small), bits)


@func
def _quarter_expm1(F: Const, x):
    """A quarter, so that it is finite wherever sinh is."""
    k, bits, r = _reduce(F, at_most(x, F.overflow), F.bias - 2)
    quarter = power_of_two(F, bits)
    return quarter * _small_expm1(F, k * -F.ln2_tail + r) + (quarter - 0.25)


@func
def expm1(F: Const, x):
    result = 4 * _quarter_expm1(F, at_least(x, -40.0))
    return ops.select(abs(x) < 2.0**-60, x, result)


@func
def sinh(F: Const, x):
    half = 2 * _quarter_expm1(F, abs(x))
    finite = at_most(half, 2.0**60)
    result = ops.copysign(fma(finite / (finite + 0.5), 0.5, half), x)
    return ops.select(abs(x) < 2.0**-60, x, result)


@func
def cosh(F: Const, x):
    k, bits, r = _reduce(F, at_most(abs(x), F.overflow), F.bias - 2)
    half = _small_exp(F, k * -F.ln2_tail + r) * power_of_two(F, bits) * 2
    return half + 0.25 / half


@func
def tanh(F: Const, x):
    exponent = -2 * at_most(abs(x), 20.0)
    rounded = exponent * (1 / LN2) + (F.rounder + F.bias)
    # One part of log(2) is enough: the larger k is, the less the exponential matters.
    r = (rounded - (F.rounder + F.bias)) * -LN2 + exponent
    power = power_of_two(F, bitcast(rounded, F.uint))
    less_one = power * _small_expm1(F, r) + (power - 1)
    return ops.copysign(less_one / (less_one + 2), x)
