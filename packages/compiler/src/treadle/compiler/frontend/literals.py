"""Computes with literals as Python does, unless the result would be too large."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from treadle.compiler import limits
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import Value, require_within

_BITS_PER_STEP = 256


def fold(cx: Context, function: Callable[..., Any], *args: Value) -> Value:
    """Python's own result for literals, or None where IEEE's or a run-time fault must stand in."""
    require_within(limits.SEQUENCE_ITEMS, _items(function, args))
    require_within(limits.INTEGER_BITS, _bits(function, args))
    try:
        result: Value = function(*args)
    except (ArithmeticError, ValueError, TypeError):
        return None
    if isinstance(result, int):
        require_within(limits.INTEGER_BITS, result.bit_length())
        cx.spend(result.bit_length() // _BITS_PER_STEP)
    elif isinstance(result, tuple | str):
        cx.spend(len(result) // _BITS_PER_STEP)
    return result if isinstance(result, int | float | tuple | str) else None  # not a complex


def _items(function: object, args: tuple[Value, ...]) -> int:
    """The length of the tuple or string that the call makes."""
    lengths = [len(arg) for arg in args if isinstance(arg, tuple | str)]
    if function is operator.mul and lengths:
        return lengths[0] * next((arg for arg in args if isinstance(arg, int)), 0)
    return sum(lengths) if function is operator.add else 0


def _bits(function: object, args: tuple[Value, ...]) -> int:
    """At least this many bits are in an integer that the call makes on the way."""
    integers = [arg for arg in args if isinstance(arg, int)]
    if not integers or len(integers) < len(args):
        return 0
    first, last = integers[0], integers[-1]
    if function is operator.pow:
        return max(first.bit_length() - 1, 0) * last
    if function is operator.lshift:
        return last if first else 0
    if function is round:  # it computes 10 ** -ndigits
        return -3 * last if len(integers) > 1 else 0
    if not 0 <= last <= first:
        return 0
    if function is math.comb:
        chosen = min(last, first - last)
        return chosen * ((first // max(chosen, 1)).bit_length() - 1)
    if function is math.factorial or function is math.perm:
        return last * (first.bit_length() - 3)
    return 0
