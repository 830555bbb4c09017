# mypy: disable-error-code="no-untyped-def"
"""The built-ins that are themselves written in the kernel language.

Their callers have already brought the operands to one type that is not narrow.
"""

import math

import numpy as np

from treadle.compiler.language import Const, bitcast, clz, ffs, func, ops, warp
from treadle.compiler.prelude.blocks import combine

WEAK_LITERALS = True


@func
def float_mod(a, b):
    rest = math.fmod(a, b)
    if rest == 0:
        return math.copysign(rest, b)
    return rest + b if (rest < 0) != (b < 0) else rest


@func
def float_floordiv(a, b):
    rest = math.fmod(a, b)
    quotient = (a - rest) / b
    quotient = quotient - 1 if rest != 0 and (rest < 0) != (b < 0) else quotient
    whole = ops.floor(quotient)
    whole = whole + 1 if quotient - whole > 0.5 else whole
    return a / b if b == 0 else math.copysign(whole, a / b) if quotient == 0 else whole


@func
def integer_power(base, exponent):
    assert exponent >= 0, f"an integer cannot be raised to {exponent}. Use float(base)"
    result = base**0  # untyped if the base is, so that the sanitizer sees it overflow
    while exponent != 0:
        result = result * base if exponent & 1 else result
        base *= base
        exponent >>= 1
    return result


@func
def round_integer(x, unit: Const):
    quotient, rest = divmod(x, unit)
    return (quotient + (rest + (quotient & 1) > unit // 2)) * unit


@func
def round_float(x, digits: Const):
    """As NumPy does: scale, round to even, scale back."""
    unit = 10.0 ** abs(digits)
    result = ops.rint(x * unit) / unit if digits >= 0 else ops.rint(x / unit) * unit
    return result if math.isfinite(result) else x


@func
def _layout(x):
    """The integer type of a float's bits, its number of fraction bits, and its exponent's bias."""
    return (np.int32, 23, 127) if x.dtype == np.float32 else (np.int64, 52, 1023)


def _frexp_backward(x, gradients):
    return ldexp(gradients[0], -frexp(x)[1])


def _ldexp_backward(x, shift, gradient):
    return ldexp(gradient, shift), None


@func(backward=_frexp_backward)
def frexp(x):
    integer, fraction, bias = _layout(x)
    is_tiny = abs(x) < 2.0 ** (1 - bias)
    bits = bitcast(x * 2.0**fraction if is_tiny else x, integer)
    field = (bits >> fraction) & (2 * bias + 1)
    mantissa = bitcast(bits - ((field - (bias - 1)) << fraction), x.dtype)
    exponent = np.int32(field) - (bias - 1) - (fraction if is_tiny else 0)
    is_plain = x != 0 and math.isfinite(x)
    return mantissa if is_plain else x, exponent if is_plain else 0


@func(backward=_ldexp_backward)
def ldexp(x, shift):
    integer, fraction, bias = _layout(x)
    mantissa, exponent = frexp(x)
    shift = (
        min(shift, 4 * bias) if shift.dtype.kind == "u" else max(min(shift, 4 * bias), -4 * bias)
    )
    total = min(max(exponent + np.int32(shift), -bias - fraction - 2), bias + 2)
    # The first product is exact, so a denormal result is rounded only once.
    first = bitcast(integer((total >> 1) + bias) << fraction, x.dtype)
    second = bitcast(integer(total - (total >> 1) + bias) << fraction, x.dtype)
    return mantissa * first * second


@func
def modf(x):
    whole = ops.trunc(x)
    return math.copysign(0.0 if math.isinf(x) else x - whole, x), whole


@func
def isclose(a, b, relative, absolute):
    is_near = abs(a - b) <= max(relative * max(abs(a), abs(b)), absolute)
    return a == b or (is_near and math.isfinite(a) and math.isfinite(b))


@func
def gcd(a, b):
    while b != 0:
        a, b = b, ops.rem(a, b)
    return abs(a)


@func
def lcm(a, b):
    return abs(ops.div(a, max(gcd(a, b), 1)) * b)


@func
def isqrt(n):
    assert n >= 0, f"isqrt of the negative number {n}"
    root, bit = n.dtype(0), n.dtype(1 << (8 * n.dtype.itemsize - 2))
    while bit != 0:
        fits = n >= root + bit
        n = n - (root + bit) if fits else n
        root = (root >> 1) + (bit if fits else 0)
        bit >>= 2
    return root


@func
def _steps(tile: Const):
    return tuple(step for step in (1, 2, 4, 8, 16) if step < tile.size)


@func
def _highest(mask):
    """The highest lane of a mask, or -1."""
    return 31 - clz(mask)


@func
def _scan_with_gaps(tile: Const, value, op: Const, previous):
    """Each step doubles the run of present lanes that `value` covers. `previous` precedes it."""
    for _ in range(len(_steps(tile))):
        other, earlier = tile.shuffle((value, previous), previous)
        value = combine(op, other, value) if previous >= 0 else value
        previous = earlier
    return value


@func
def scan(tile: Const, value, op: Const, identity: Const):
    present = warp.active_mask()
    if present & (present + 1) == 0:  # no lane is missing below another
        for step in _steps(tile):
            other = tile.shuffle_up(value, step)
            value = combine(op, other, value) if tile.rank() >= step else value
        if identity is not None:
            other = tile.shuffle_up(value, 1)
            value = other if tile.rank() >= 1 else identity
    else:
        previous = _highest(tile.active_mask() & tile.lanemask_lt())
        value = _scan_with_gaps(tile, value, op, previous)
        if identity is not None:
            other = tile.shuffle(value, previous)
            value = other if previous >= 0 else identity
    return value


@func
def tile_reduce(tile: Const, value, op: Const):
    present = tile.active_mask()
    if warp.all(present == (1 << tile.size) - 1):
        for step in _steps(tile):
            value = combine(op, value, tile.shuffle_xor(value, step))
    else:
        value = _scan_with_gaps(tile, value, op, _highest(present & tile.lanemask_lt()))
        value = tile.shuffle(value, _highest(present))
    return value


@func
def match_any(tile: Const, key):
    present, mask = tile.active_mask(), np.uint32(0)
    for rank in range(tile.size):
        same = np.uint32(tile.shuffle(key, rank) == key) << rank
        mask |= same if present >> rank & 1 else 0  # here, so that the sanitizer sees it dropped
    return mask


@func
def match_all(tile: Const, key):
    return tile.all(tile.shuffle(key, ffs(tile.active_mask()) - 1) == key)
