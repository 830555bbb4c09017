"""Random numbers: a generator for kernels, and functions that fill arrays.

In C order, elements `4 * k` to `4 * k + 3` are the first draws of `generator(seed, k)`.
"""

from __future__ import annotations

import operator
import secrets
from typing import Any

import numpy as np

from treadle import compiler
from treadle.compiler import Const, global_idx
from treadle.core import ArgumentError, Device, as_dtype, ceil_div
from treadle.runtime import Array, Runtime, empty, kernel

__all__ = ["generator", "integers", "normal", "uniform"]

generator = compiler.random.generator

_THREADS = 256
_PER_THREAD = 4


@kernel(checked=False)
def _fill(out: Any, seed: Any, draw: Const, low: Any, high: Any) -> None:
    rng = generator(seed, global_idx.x)
    for step in tuple(range(_PER_THREAD)):
        at = global_idx.x * _PER_THREAD + step
        if draw == "integers":
            value = rng.integers(low, high)
        else:
            value = rng.uniform(out.dtype) if draw == "uniform" else rng.normal(out.dtype)
        if at < out.size:
            out[at] = value


def _filled(
    draw: str,
    shape: Any,
    seed: int | None,
    dtype: Any,
    device: Any,
    low: Any = None,
    high: Any = None,
) -> Array:
    if (as_dtype(dtype).kind in "iu") != (draw == "integers") or as_dtype(dtype).kind == "b":
        wanted = "an integer" if draw == "integers" else "a float"
        raise ArgumentError(f"{draw} takes {wanted} dtype, not {as_dtype(dtype)}.")
    bits = secrets.randbits(64) if seed is None else _integer(seed, "seed")
    if not -(2**63) <= bits < 2**64:
        raise ArgumentError(f"The seed {seed} does not fit in 64 bits. Pass seed % 2**64.")
    words = np.uint32(bits & 0xFFFFFFFF), np.uint32(bits >> 32 & 0xFFFFFFFF)
    out = empty(shape, dtype, device)
    _fill[ceil_div(out.size, _THREADS * _PER_THREAD), _THREADS](
        out.reshape(out.size), words, draw, low, high
    )
    return out


def _integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} is {value!r}, but must be an integer.") from None


def uniform(
    shape: Any,
    *,
    seed: int | None = None,
    dtype: Any = np.float32,
    device: Runtime | Device | str | None = None,
) -> Array:
    """An array of floats in [0, 1). Without a seed, each call gives other numbers."""
    return _filled("uniform", shape, seed, dtype, device)


def normal(
    shape: Any,
    *,
    seed: int | None = None,
    dtype: Any = np.float32,
    device: Runtime | Device | str | None = None,
) -> Array:
    """An array of floats from the standard normal distribution."""
    return _filled("normal", shape, seed, dtype, device)


def integers(
    low: int,
    high: int,
    shape: Any,
    *,
    seed: int | None = None,
    dtype: Any = np.int32,
    device: Runtime | Device | str | None = None,
) -> Array:
    """An array of integers from `low` up to, but not including, `high`."""
    low, high = _integer(low, "low"), _integer(high, "high")
    if as_dtype(dtype).kind in "iu":
        limits = np.iinfo(as_dtype(dtype))
        most = limits.max + (limits.bits < 64)
        if not limits.min <= low < high <= most:
            raise ArgumentError(
                f"integers needs {limits.min} <= low < high <= {most} for {limits.dtype}, but got "
                f"{low} and {high}."
            )
        if limits.bits == 32 and high <= limits.max:  # so that it needs no 64-bit integers
            return _filled(
                "integers", shape, seed, dtype, device, *np.array([low, high], limits.dtype)
            )
    return _filled("integers", shape, seed, dtype, device, low, high)
