# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""The two float formats, and the steps that all the functions share."""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.compiler import Const, bitcast, fma, func
from treadle.compiler.language import ops


class Format(NamedTuple):
    """A float type, the integer types of its width, and constants that depend on it."""

    float: Any
    int: Any
    uint: Any
    row: Any  # in the tables of `coefficients`
    width: Any
    mantissa: Any
    bias: Any
    one: Any  # this and the next are bit patterns
    infinity: Any
    rounder: Any  # adding it rounds a small number to an integer, and leaves that in the low bits
    ln2_head: Any  # short enough that its product with any exponent is exact
    ln2_tail: Any
    underflow: Any  # exp is 0 below this
    overflow: Any  # exp, sinh and cosh are infinite above this


FLOAT32 = Format(
    np.float32,
    np.int32,
    np.uint32,
    row=0,
    width=32,
    mantissa=23,
    bias=127,
    one=127 << 23,
    infinity=255 << 23,
    rounder=1.5 * 2.0**23,
    ln2_head=45426 / 2**16,
    ln2_tail=math.log(2) - 45426 / 2**16,
    underflow=-104.5,
    overflow=89.5,
)
FLOAT64 = Format(
    np.float64,
    np.int64,
    np.uint64,
    row=1,
    width=64,
    mantissa=52,
    bias=1023,
    one=1023 << 52,
    infinity=2047 << 52,
    rounder=1.5 * 2.0**52,
    ln2_head=2977044471 / 2**32,
    ln2_tail=1.9082149292705877e-10,
    underflow=-746.0,
    overflow=710.75,
)


@func
def polynomial(F: Const, x, table: Const):
    """Long ones take their higher terms in pairs, which halves the chain of dependent steps."""
    count = len(table[F.row])
    if count < 7:
        total = F.float(table[F.row][-1])
        for coefficient in reversed(table[F.row][:-1]):
            total = fma(total, x, coefficient)
    else:
        square = x * x
        total = fma(x, table[F.row][-1], table[F.row][-2])
        for i in tuple(range(count - 4, 0, -2)):
            total = fma(total, square, fma(x, table[F.row][i + 1], table[F.row][i]))
        for coefficient in reversed(table[F.row][: 2 - count % 2]):
            total = fma(total, x, coefficient)
    return total


@func
def at_most(x, limit):
    """Unlike `min`, keeps a NaN, and is one instruction on x86."""
    return ops.select(limit < x, limit, x)


@func
def at_least(x, limit):
    return ops.select(x < limit, limit, x)


@func
def magnitude_bits(F: Const, x):
    return bitcast(x, F.int) & ((1 << (F.width - 1)) - 1)


@func
def is_negative(F: Const, x):
    """True for -0.0 too."""
    return bitcast(x, F.int) < 0


@func
def is_unusual(F: Const, x):
    """True unless x is positive, finite and not denormal."""
    return bitcast(x, F.uint) - F.uint(1 << F.mantissa) >= F.uint(F.infinity - (1 << F.mantissa))


@func
def flip_sign(F: Const, x, bits):
    """Negate `x` if the top bit of the unsigned `bits` is set."""
    return bitcast(bitcast(x, F.uint) ^ (bits & F.uint(1 << (F.width - 1))), F.float)


@func
def power_of_two(F: Const, biased):
    """The float whose exponent field is the low bits of the unsigned `biased`."""
    return bitcast(biased << F.mantissa, F.float)


@func
def scale(F: Const, x, twice_biased):
    """x * 2**(twice_biased - 2 * bias), in two steps so as to reach denormals and infinity."""
    half = twice_biased >> 1
    return x * power_of_two(F, half) * power_of_two(F, twice_biased - half)


@func
def normalized_bits(F: Const, magnitude):
    """Gives a denormal a leading one, and an exponent field of zero or less to match."""
    raised = bitcast(F.float(magnitude), F.int) - ((F.bias + F.mantissa - 1) << F.mantissa)
    return ops.select(magnitude < (1 << F.mantissa), raised, magnitude)


@func
def head(F: Const, x):
    """The upper half of x's digits: the product of two heads is exact."""
    return bitcast(bitcast(x, F.int) & -(1 << (F.mantissa // 2 + 1)), F.float)


@func
def multiply_pairs(F: Const, a, a_tail, b, b_tail):
    """(a + a_tail) * (b + b_tail), as an exact product and a much smaller rest."""
    a_head, b_head = head(F, a), head(F, b)
    rest = fma(a_head, (b - b_head) + b_tail, ((a - a_head) + a_tail) * (b + b_tail))
    return a_head * b_head, rest


@func
def add_exactly(large, small):
    """The rounded sum and its error. Neither operand may be a rounded product, which could fuse."""
    total = large + small
    return total, small - (total - large)
