"""The element-wise functions that the kernel language does not have as the standard wants them."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler import Func, bitcast, func
from treadle.compiler.language import ops

_EXACT_POWERS = 100  # below this, NumPy too multiplies


def named(name: str, function: Callable[..., Any]) -> Func:
    """A function that kernels know, such as `np.exp`, under the name that profiles show."""

    @func
    def apply(*values: Any) -> Any:
        return function(*values)

    apply.__name__ = name
    return apply


@func
def bits_of(x: Any) -> Any:
    dtype = x.dtype
    size = np.finfo(dtype).bits if isinstance(x, float) else np.iinfo(dtype).bits
    return bitcast(x, {8: np.uint8, 16: np.uint16, 32: np.uint32, 64: np.uint64}[size])


@func
def floor_divide(a: Any, b: Any) -> Any:
    """An integer divisor of zero gives 0, as in NumPy."""
    if isinstance(a, float):
        return a // b
    return 0 if b == 0 else a // b


@func
def remainder(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return a % b
    return 0 if b == 0 else a % b


@func
def power(a: Any, b: Any) -> Any:
    if isinstance(a, complex) and b.imag == 0 and abs(b.real) < _EXACT_POWERS:  # noqa: SIM102
        if b.real == int(b.real):
            return a ** int(b.real)
    return a**b


@func
def rounded(x: Any) -> Any:
    if isinstance(x, complex):
        return complex(ops.rint(x.real), ops.rint(x.imag))
    return ops.rint(float(x)) if isinstance(x, float) else x


@func
def expm1(x: Any) -> Any:
    if not isinstance(x, complex):
        return math.expm1(x)
    whole = cmath.exp(x)
    if not abs(x.real) < 1:
        return whole - 1
    return complex(
        math.expm1(x.real) * math.cos(x.imag) - 2 * math.sin(x.imag / 2) ** 2, whole.imag
    )


@func
def log1p(x: Any) -> Any:
    if not isinstance(x, complex):
        return math.log1p(x)
    whole = cmath.log(x + 1)
    if not abs(x) < 0.5:
        return whole
    return complex(0.5 * math.log1p(x.real * (2 + x.real) + x.imag * x.imag), whole.imag)


@func
def log2(x: Any) -> Any:
    return cmath.log(x) / math.log(2) if isinstance(x, complex) else math.log2(x)


@func
def reciprocal(x: Any) -> Any:
    return 1 / x


@func
def nextafter(a: Any, b: Any) -> Any:
    bits = bits_of(a)
    if math.isnan(a) or math.isnan(b):
        return a.dtype(math.nan)
    if a == b:
        return b
    if a == 0:
        return bitcast(bits.dtype(bits_of(a.dtype(math.copysign(0.0, b))) + 1), a.dtype)
    return bitcast(bits.dtype(bits + 1 if (a < b) == (a > 0) else bits - 1), a.dtype)


@func
def clip(x: Any, low: Any, high: Any) -> Any:
    return np.clip(x, low, high)


@func
def where(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b
