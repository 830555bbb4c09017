# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""The gamma function: a polynomial near 2, and gamma(x + 1) = x gamma(x) to get there."""

import math

from treadle.compiler import Const, fma, func
from treadle.compiler.language import ops
from treadle.compiler.maths.coefficients import LGAMMA, SIN, STIRLING
from treadle.compiler.maths.exponentials import exp
from treadle.compiler.maths.formats import (
    add_exactly,
    is_negative,
    magnitude_bits,
    multiply_pairs,
    polynomial,
)
from treadle.compiler.maths.logarithms import log

# Outside these, gamma has underflowed or overflowed.
RANGE = ((-43.0, 36.0), (-186.0, 172.0))


@func
def _recurrence(F: Const, x, whole, start):
    """`start` times the factors between gamma(x) and gamma(x - whole + 2)."""
    product, tail = start, F.float(0)
    step, stop = min(whole, 2.0), max(whole, 2.0)
    while step < stop:
        factor, factor_tail = add_exactly(step, x - whole)
        product, tail = add_exactly(*multiply_pairs(F, product, tail, factor, factor_tail))
        step += 1
    return product


@func
def _is_pole(F: Const, x):
    return is_negative(F, x) & (ops.rint(x) == x)


@func
def tgamma(F: Const, x):
    inside = (RANGE[F.row][0] < x) & (x < RANGE[F.row][1]) & (magnitude_bits(F, x) < F.infinity)
    y = ops.select(inside, x, 2.0)
    whole = ops.rint(y)
    # A long product starts small, so that it does not overflow before the result does.
    shrink = ops.select(abs(y) > 20, F.float(2.0 ** (-60, -200)[F.row]), 1.0)
    product = _recurrence(F, y, whole, shrink)
    near_two = exp(F, (y - whole) * polynomial(F, y - whole, LGAMMA))
    result = ops.select(whole < 2, near_two / product * shrink, near_two * product / shrink)
    vanishing = ops.select(ops.floor(x) == 2 * ops.floor(0.5 * x), F.float(0), F.float(-0.0))
    result = ops.select(inside, result, ops.select(is_negative(F, x), vanishing, math.inf))
    result = ops.select(_is_pole(F, x) | (magnitude_bits(F, x) > F.infinity), math.nan, result)
    return ops.select(x == 0, ops.copysign(F.float(math.inf), x), result)


@func
def _stirling(F: Const, x):
    r = 1 / x
    rest = fma(polynomial(F, r * r, STIRLING), r, (math.log(2 * math.pi) - 1) / 2)
    return fma(x - 0.5, log(F, x) - 1, rest)


@func
def lgamma(F: Const, x):
    a, whole = abs(x), ops.rint(x)
    t = x - whole
    if (a < 10) & (magnitude_bits(F, x) < F.infinity):
        logarithm = log(F, abs(_recurrence(F, x, whole, F.float(1))))
        result = (
            fma(t, polynomial(F, t, LGAMMA), ops.select(whole < 2, -logarithm, logarithm)) + 0.0
        )
    else:
        result = _stirling(F, a)
        if is_negative(F, x):
            # sin(pi t) from the sine of half the angle, which the polynomial covers.
            half = t * (math.pi / 2)
            sine = fma(polynomial(F, half * half, SIN), half * half * half, half)
            reflected = abs(sine) * ops.sqrt(1 - sine * sine) * a * (2 / math.pi)
            result = -log(F, reflected) - result
    result = ops.select(_is_pole(F, x) | (a == math.inf), math.inf, result)
    return ops.select(magnitude_bits(F, x) > F.infinity, x, result)
