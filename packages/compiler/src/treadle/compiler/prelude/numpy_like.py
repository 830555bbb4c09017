"""NumPy's functions of numbers, where they differ from Python's."""

from __future__ import annotations

import math
from typing import Any

from treadle.compiler.language import ops


def minimum(a: Any, b: Any) -> Any:
    """Unlike `min`, it keeps a NaN."""
    if not (isinstance(a, float) or isinstance(b, float)):
        return min(a, b)
    return a + b if math.isnan(a) | math.isnan(b) else min(a, b)


def maximum(a: Any, b: Any) -> Any:
    if not (isinstance(a, float) or isinstance(b, float)):
        return max(a, b)
    return a + b if math.isnan(a) | math.isnan(b) else max(a, b)


def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    raised = a if a_min is None else maximum(a, a_min)
    return raised if a_max is None else minimum(raised, a_max)


def where(condition: Any, x: Any, y: Any) -> Any:
    return x if condition else y


def sign(x: Any) -> Any:
    if isinstance(x, complex):
        return 0j if x == 0 else x / abs(x)
    return 1 if x > 0 else -1 if x < 0 else 0 if x == 0 else x


def signbit(x: Any) -> Any:
    return math.copysign(1.0, x) < 0


def heaviside(x: Any, at_zero: Any) -> Any:
    return 1.0 if x > 0 else 0.0 if x < 0 else at_zero if x == 0 else x


def square(x: Any) -> Any:
    return x * x


def floor(x: Any) -> Any:
    return x if isinstance(x, int) else ops.floor(x)


def ceil(x: Any) -> Any:
    return x if isinstance(x, int) else ops.ceil(x)


def trunc(x: Any) -> Any:
    return x if isinstance(x, int) else ops.trunc(x)


def rint(x: Any) -> Any:
    return ops.rint(float(x))


def around(a: Any, decimals: Any = 0) -> Any:
    return round(a, decimals)


def fmod(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return math.fmod(a, b)
    rest = a % b  # not of absolute values, since the least integer has none
    return rest - b if rest != 0 and (rest < 0) != (a < 0) else rest


def _distance(a: Any, b: Any) -> Any:
    """`abs(a - b)`, where a difference of integers does not wrap."""
    if not (isinstance(a, int) and isinstance(b, int)):
        return abs(a - b)
    return float(max(a, b) - min(a, b)) if (a < 0) == (b < 0) else abs(float(a) - float(b))


def logaddexp(a: Any, b: Any) -> Any:
    return a + math.log(2) if a == b else maximum(a, b) + math.log1p(math.exp(-_distance(a, b)))


def sinc(x: Any) -> Any:
    return 1.0 if x == 0 else math.sin(math.pi * x) / (math.pi * x)


def real(z: Any) -> Any:
    return z.real


def imag(z: Any) -> Any:
    return z.imag


def conjugate(z: Any) -> Any:
    return z.conjugate()


def angle(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


def logical_and(a: Any, b: Any) -> Any:
    return bool(a) & bool(b)


def logical_or(a: Any, b: Any) -> Any:
    return bool(a) | bool(b)


def logical_xor(a: Any, b: Any) -> Any:
    return bool(a) != bool(b)


def logical_not(a: Any) -> Any:
    return not a


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    size = abs(float(b) if isinstance(b, int) else b)
    return a == b or (_distance(a, b) <= atol + rtol * size and math.isfinite(size))


def long_sum(row: Any, total: Any) -> Any:
    """For a row that is too long to be a vector, as are the next two."""
    for item in row:
        total = total + item
    return total


def long_dot(a: Any, b: Any) -> Any:
    assert len(a) == len(b), f"the rows have different lengths, {len(a)} and {len(b)}"
    total = 0
    for k in range(len(a)):
        total = total + a[k] * b[k]
    return total


def long_square(row: Any) -> Any:
    total = 0.0
    for item in row:
        total = total + float(abs(item)) ** 2
    return total
