# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""Logarithms and inverse hyperbolic functions: x = 2**k (1 + f), and a polynomial in f."""

import math

import numpy as np

from treadle.compiler import Const, bitcast, fma, func
from treadle.compiler.language import ops
from treadle.compiler.maths.coefficients import LOG
from treadle.compiler.maths.formats import is_unusual, magnitude_bits, normalized_bits, polynomial

LN2 = math.log(2)


@func
def _split(F: Const, bits):
    """k, and the f that puts 1 + f between sqrt(1/2) and sqrt(2)."""
    lowest = F.one - (0x4AFB0D << (F.mantissa - 23))
    above = bits - lowest
    fraction = bitcast((above & ((1 << F.mantissa) - 1)) + lowest, F.float) - 1
    return F.float(np.int32(above >> F.mantissa)), fraction


@func
def decompose(F: Const, x):
    """k and f. Where the logarithm is not finite, k is the logarithm."""
    bits, special = bitcast(x, F.int), F.float(0)
    if is_unusual(F, x):
        magnitude = magnitude_bits(F, x)
        special = ops.select(magnitude >= F.infinity, x, special)
        special = ops.select(bits < 0, F.float(math.nan), special)
        special = ops.select(magnitude == 0, F.float(-math.inf), special)
        bits = normalized_bits(F, magnitude)
    k, fraction = _split(F, bits)
    return k + special, fraction


@func
def _small_log1p(F: Const, f):
    return fma(polynomial(F, f, LOG), f * f, f)


@func
def log(F: Const, x):
    k, f = decompose(F, x)
    return fma(k, LN2, _small_log1p(F, f))


@func
def log2(F: Const, x):
    k, f = decompose(F, x)
    return fma(_small_log1p(F, f), 1 / LN2, k)


@func
def log1p(F: Const, x):
    total = 1 + x
    k, f = decompose(F, total)
    lost = ops.select(abs(k) < 100, (x - (total - 1)) / total, 0.0)
    result = fma(k, LN2, f + fma(polynomial(F, f, LOG), f * f, lost))
    return ops.select(abs(x) < 2.0**-60, x, result)


@func
def asinh(F: Const, x):
    a = abs(x)
    large = a > 2.0**30
    less_one = ops.select(large, a - 1, a + a * a / (1 + ops.sqrt(fma(a, a, 1.0))))
    return ops.copysign(log1p(F, less_one) + ops.select(large, F.float(LN2), 0.0), x)


@func
def acosh(F: Const, x):
    t = x - 1
    large = x > 2.0**30
    less_one = ops.select(large, t, t + ops.sqrt(fma(t, t, 2 * t)))
    result = log1p(F, less_one) + ops.select(large, F.float(LN2), 0.0)
    return ops.select(x < 1, F.float(math.nan), result)


@func
def atanh(F: Const, x):
    a = abs(x)
    return ops.copysign(0.5 * log1p(F, 2 * a / (1 - a)), x)
