# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""Exact remainders, by long division of the mantissas."""

import math

import numpy as np

from treadle.compiler import Const, bitcast, func
from treadle.compiler.language import ops
from treadle.compiler.maths.formats import flip_sign, magnitude_bits, normalized_bits, scale

# Quotient bits in a step: few enough that a float estimates them to within one.
STEP = (18, 28)


@func
def _divide(F: Const, x, y):
    """abs(x) modulo abs(y), or NaN where there is none; and whether the quotient is odd."""
    x_bits, y_bits = magnitude_bits(F, x), magnitude_bits(F, y)
    is_invalid = (x_bits >= F.infinity) | (y_bits > F.infinity) | (y_bits == 0)
    result, is_odd = abs(x), False
    if (x_bits >= y_bits) & (not is_invalid):
        x_bits, y_bits = normalized_bits(F, x_bits), normalized_bits(F, y_bits)
        one = 1 << F.mantissa
        rest, divisor = x_bits & (one - 1) | one, y_bits & (one - 1) | one
        gap = (x_bits >> F.mantissa) - (y_bits >> F.mantissa)
        reciprocal = 1 / F.float(divisor)
        while True:
            step = min(gap, STEP[F.row])
            raised = bitcast(bitcast(reciprocal, F.int) + (step << F.mantissa), F.float)
            quotient = F.int(np.int32(F.float(rest) * raised + 0.5))
            # This wraps, but comes out right: the true difference is smaller than the divisor.
            rest = ops.shl(rest, step) - quotient * divisor
            is_odd = ((quotient & 1) != 0) != (rest < 0)
            rest += ops.select(rest < 0, divisor, 0)
            gap -= step
            if gap == 0:
                break
        result = scale(F, F.float(rest), F.uint((y_bits >> F.mantissa) + (F.bias - F.mantissa)))
    return ops.select(is_invalid, F.float(math.nan), result), is_odd


@func
def fmod(F: Const, x, y):
    rest, _ = _divide(F, x, y)
    return ops.copysign(rest, x)


@func
def remainder(F: Const, x, y):
    rest, is_odd = _divide(F, x, y)
    other = abs(y) - rest
    nearest = ops.select((other < rest) | ((other == rest) & is_odd), -other, rest)
    return flip_sign(F, nearest, bitcast(x, F.uint))
