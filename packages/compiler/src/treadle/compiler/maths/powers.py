# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""Powers and roots. A logarithm that feeds an exponential is carried as a pair of floats."""

import math

from treadle.compiler import Const, bitcast, fma, func
from treadle.compiler.language import ops
from treadle.compiler.maths.coefficients import ATANH, RSQRT
from treadle.compiler.maths.exponentials import exp2, exp_of_pair
from treadle.compiler.maths.formats import (
    add_exactly,
    at_least,
    at_most,
    head,
    is_negative,
    is_unusual,
    magnitude_bits,
    multiply_pairs,
    polynomial,
)
from treadle.compiler.maths.logarithms import decompose, log2

# Each is a float32 and what remains, for either format.
TWO_THIRDS = (11184810 / 2**24, 2 / 3 / 2**24)
LN10 = (9657742 / 2**22, -3.197543673785701e-08)
LOG10_E = (14572505 / 2**25, -1.0103050052231683e-08)


@func
def _log_pair(F: Const, k, f):
    """k log(2) + 2 atanh(s), where s = f / (2 + f)."""
    reciprocal = 1 / (2 + f)
    s, f_head = head(F, f * reciprocal), head(F, f)
    s_tail = (((f - 2 * s) - s * f_head) - s * (f - f_head)) * reciprocal
    square, square_tail = s * s, s_tail * (2 * s + s_tail)
    cube, cube_tail = multiply_pairs(F, square, square_tail, s, s_tail)
    z = square + square_tail
    series = fma(polynomial(F, z, ATANH), z, TWO_THIRDS[1])
    term, term_tail = multiply_pairs(F, cube, cube_tail, F.float(TWO_THIRDS[0]), series)
    first, first_error = add_exactly(k * F.ln2_head, 2 * s)
    second, second_error = add_exactly(first, term)
    third, third_error = add_exactly(second, 2 * s_tail)
    rest = fma(k, F.ln2_tail, term_tail + (first_error + second_error + third_error))
    return add_exactly(third, rest)


@func
def log10(F: Const, x):
    k, f = decompose(F, x)
    log, tail = _log_pair(F, k, f)
    product, rest = multiply_pairs(F, log, tail, F.float(LOG10_E[0]), F.float(LOG10_E[1]))
    return ops.select(magnitude_bits(F, k) >= F.infinity, k, product + rest)


@func
def exp10(F: Const, x):
    clamped = at_most(at_least(x, -400.0), 400.0)
    product, rest = multiply_pairs(F, clamped, F.float(0), F.float(LN10[0]), F.float(LN10[1]))
    return exp_of_pair(F, *add_exactly(product, rest))


@func
def _special_power(F: Const, x, y, k, size):
    """x ** y, given `size`, which is abs(x) ** y if that base is finite and not zero."""
    extreme = ops.select(is_negative(F, k) == is_negative(F, y), F.float(math.inf), 0.0)
    is_finite = magnitude_bits(F, k) < F.infinity
    result = ops.select(is_finite, size, extreme)
    is_whole = ops.trunc(y) == y
    is_odd = is_whole & (ops.trunc(0.5 * y) != 0.5 * y)
    result = ops.select(is_odd, ops.copysign(result, x), result)
    is_nan = max(magnitude_bits(F, x), magnitude_bits(F, y)) > F.infinity
    is_complex = is_finite & is_negative(F, x) & (not is_whole)
    result = ops.select(is_nan | is_complex, F.float(math.nan), result)
    is_one = (magnitude_bits(F, y) == 0) | (bitcast(x, F.int) == F.one)
    return ops.select(is_one, 1.0, result)


@func
def pow(F: Const, x, y):
    k, f = decompose(F, abs(x))
    log, tail = _log_pair(F, k, f)
    # Beyond this every power but those of 1 has overflowed or underflowed.
    bounded = at_most(at_least(y, -(2.0**70)), 2.0**70)
    product, rest = multiply_pairs(F, log, tail, bounded, F.float(0))
    result = exp_of_pair(F, *add_exactly(product, rest))
    if is_unusual(F, x) | (magnitude_bits(F, y) > F.infinity):
        result = _special_power(F, x, y, k, result)
    return result


@func
def cbrt(F: Const, x):
    a = abs(x)
    guess = head(F, exp2(F, log2(F, a) * (1 / 3)))
    excess = a / (guess * guess) - guess
    root = fma(excess, fma(excess / guess, -1 / 9, 1 / 3), guess)
    return ops.select((a == 0) | (magnitude_bits(F, x) >= F.infinity), x, ops.copysign(root, x))


@func
def rsqrt(F: Const, x):
    """Multiplications only, as a root and a division both wait for the slow divider."""
    # Halving and negating the bits leaves x * guess**2 between 3/4 and 27/32.
    guess = bitcast(((6 * F.bias - 1) << (F.mantissa - 2)) - (bitcast(x, F.int) >> 1), F.float)
    root = guess * polynomial(F, x * guess * guess, RSQRT)
    for _ in tuple(range(F.width // 32)):
        root = fma(0.5 * root, fma(-(x * root), root, 1.0), root)
    if is_unusual(F, x):
        root = 1 / ops.sqrt(x)
    return root


@func
def hypot(F: Const, x, y):
    x_bits, y_bits = magnitude_bits(F, x), magnitude_bits(F, y)
    # A power of two near the larger one, whose reciprocal is also a normal number.
    size = min(
        max(max(x_bits, y_bits) & F.infinity, 1 << F.mantissa), 2 * F.one - (1 << F.mantissa)
    )
    shrink = bitcast(2 * F.one - size, F.float)
    a, b = x * shrink, y * shrink
    result = ops.sqrt(fma(a, a, b * b)) * bitcast(size, F.float)
    return ops.select((x_bits == F.infinity) | (y_bits == F.infinity), F.float(math.inf), result)
