"""Functions that make arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treadle import runtime as rt
from treadle.blas.kernels.accessors import Position
from treadle.blas.portable.pointwise import pointwise
from treadle.compiler import Func, func
from treadle.core import ArgumentError
from treadle.core.dtypes import array_dtype
from treadle.runtime import Array, Runtime
from treadle.runtime.extend import temporary
from treadle.runtime.internal import as_shape, imported, replayed, runtime_for
from treadle.xp import dtypes
from treadle.xp.dtypes import FLOAT32, FLOAT64, DType, number_rank
from treadle.xp.operands import array_of, arrays_of, as_dtype, computed, copied, integer


@replayed
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """`x` converted as a kernel's casts convert."""
    given = array_of(x)
    moved = given if device is None else given.to(device)
    return as_dtype(moved, array_dtype(dtype), copy and moved is x)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array over the memory of `x`, or a copy if that is asked for or cannot be helped."""
    if copy is not True:
        try:
            return rt.from_dlpack(x, device)
        except BufferError:
            if copy is False:
                raise
    return rt.asarray(imported(x), device, copy=True)


def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array with any contents."""
    return rt.empty(shape, FLOAT32 if dtype is None else dtype, device)


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of zeros."""
    return rt.zeros(shape, FLOAT32 if dtype is None else dtype, device)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of ones."""
    return rt.full(shape, 1, FLOAT32 if dtype is None else dtype, device)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of one value."""
    if dtype is None and type(fill_value) is int:
        dtype = dtypes.default_for(1, fill_value)
    if device is None and type(fill_value) is Array:
        device = fill_value.runtime
    return rt.full(shape, fill_value, dtype, device)


def _like(x: Any, dtype: Any, device: Any) -> tuple[tuple[int, ...], Any, Any]:
    x = array_of(x)
    return x.shape, x.dtype if dtype is None else dtype, x.runtime if device is None else device


def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An array with any contents, and the shape, dtype and device of `x`."""
    return rt.empty(*_like(x, dtype, device))


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of one value, with the shape, dtype and device of `x`."""
    shape, dtype, device = _like(x, dtype, device)
    return rt.full(shape, fill_value, dtype, device)


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of zeros, with the shape, dtype and device of `x`."""
    return rt.zeros(*_like(x, dtype, device))


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of ones, with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def _generated(function: Func, runtime: Runtime, shape: Any, dtype: DType, *operands: Any) -> Array:
    out = temporary(runtime, as_shape(shape), dtype)
    pointwise(function, out, operands)
    return out


def _numbers(operation: str, *values: Any) -> tuple[list[Any], int]:
    """As Python's, with the rank of their highest kind."""
    numbers = [v.item() if isinstance(v, Array | np.ndarray | np.generic) else v for v in values]
    ranks = [number_rank(number) for number in numbers]
    if None in ranks:
        raise ArgumentError(f"{operation} takes numbers, but was given {numbers}.")
    return numbers, max(rank or 1 for rank in ranks)


def _most_exact(runtime: Runtime, rank: int) -> type[Any]:
    return dtypes.with_number(FLOAT64 if runtime.capabilities.float64 else FLOAT32, rank).type


@func
def _progression(i: Any, start: Any, step: Any) -> Any:
    return start + start.dtype(i) * step


@func
def _interpolation(i: Any, start: Any, step: Any, last: Any, stop: Any) -> Any:
    return start if i == 0 else stop if i == last else start + i * step


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Array:
    """Numbers from `start` up to, but not including, `stop`."""
    start, stop = (0, start) if stop is None else (start, stop)
    return _arange(runtime_for(device), start, stop, step, dtype)


@replayed
def _arange(runtime: Runtime, start: Any, stop: Any, step: Any, dtype: Any) -> Array:
    (start, stop, step), rank = _numbers("arange", start, stop, step)
    if rank > 2 or not step or not all(map(math.isfinite, (start, stop, step))):
        raise ArgumentError(
            f"arange needs finite real numbers and a step that is not 0, not {start, stop, step}."
        )
    count = max(-((start - stop) // step) if rank == 1 else math.ceil((stop - start) / step), 0)
    ends = [start, start + (count - 1) * step] if count else []
    dtype = dtypes.default_for(rank, *ends) if dtype is None else array_dtype(dtype)
    dtypes.require_kind("arange", dtype, "iufc")
    if dtype.kind in "iu" and not all(
        np.iinfo(dtype).min <= n <= np.iinfo(dtype).max for n in ends
    ):
        raise ArgumentError(
            f"arange: {ends[0]} to {ends[1]} do not fit {dtype}. Pass a wider dtype."
        )
    if rank == 1 and dtype.kind in "iu":  # unsigned, since a step may not fit where the ends do
        bits = np.dtype(f"u{max(dtype.itemsize, 4)}")
        first, each = (bits.type(n % (1 << 8 * bits.itemsize)) for n in (start, step))
    else:
        first, each = map(_most_exact(runtime, 2), (start, step))
    return _generated(_progression, runtime, count, dtype, Position((1,)), first, each)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers."""
    return _linspace(runtime_for(device), start, stop, num, dtype, bool(endpoint))


@replayed
def _linspace(
    runtime: Runtime, start: Any, stop: Any, num: Any, dtype: Any, endpoint: bool
) -> Array:
    (start, stop), rank = _numbers("linspace", start, stop)
    default, num = dtypes.default_for(max(rank, 2)), integer("linspace", "num", num)
    dtype = default if dtype is None else array_dtype(dtype)
    dtypes.require_kind("linspace", dtype, "c" if rank == 3 else "fc")
    steps, exact = max(num - endpoint, 1), _most_exact(runtime, rank)
    step = (
        (stop - start) / steps if math.isfinite(abs(stop - start)) else stop / steps - start / steps
    )
    with np.errstate(over="ignore"):
        operands = exact(start), exact(step), steps, exact(stop)
    return _generated(_interpolation, runtime, num, dtype, Position((1,)), *operands)


@func
def _is_zero(diagonal: Any) -> Any:
    return diagonal == 0


@func
def _kept_from_zero(diagonal: Any, value: Any, zero: Any) -> Any:
    return value if diagonal >= 0 else zero


def _diagonals(operation: str, shape: tuple[int, ...], k: Any, sign: int = 1) -> Position:
    """How far each element lies above the diagonal `k`, or with a negative sign, below it."""
    k = min(max(integer(operation, "k", k), -shape[-2]), shape[-1])
    return Position((*(0,) * (len(shape) - 2), -sign, sign), -sign * k)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Array:
    """A matrix with ones on the diagonal `k`, and else zeros."""
    shape = n_rows, n_rows if n_cols is None else n_cols
    return _eye(runtime_for(device), shape, k, FLOAT32 if dtype is None else dtype)


@replayed
def _eye(runtime: Runtime, shape: Any, k: Any, dtype: Any) -> Array:
    diagonals = _diagonals("eye", as_shape(shape), k)
    return _generated(_is_zero, runtime, shape, array_dtype(dtype), diagonals)


def _triangle(operation: str, x: Any, k: int, sign: int) -> Array:
    x = array_of(x)
    dtypes.require_kind(operation, x.dtype, "biufc")
    if x.ndim < 2:
        raise ArgumentError(f"{operation}: x has shape {x.shape}, but needs at least two axes.")
    diagonals = _diagonals(operation, x.shape, k, sign)
    return computed(_kept_from_zero, x, x.shape, x.dtype, diagonals, x, x.dtype.type(0))


@replayed
def tril(x: Any, /, *, k: int = 0) -> Array:
    """A copy with zeros above the diagonal `k` of the last two axes."""
    return _triangle("tril", x, k, -1)


@replayed
def triu(x: Any, /, *, k: int = 0) -> Array:
    """A copy with zeros below the diagonal `k` of the last two axes."""
    return _triangle("triu", x, k, 1)


def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Array]:
    """An array of coordinates for each of these vectors."""
    vectors = arrays_of("meshgrid", *arrays)
    if indexing not in ("xy", "ij") or any(vector.ndim != 1 for vector in vectors):
        raise ArgumentError(
            'meshgrid takes arrays of one axis and the indexing "xy" or "ij", not the shapes '
            f"{[vector.shape for vector in vectors]} and {indexing!r}."
        )
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [vectors[axis].size for axis in axes]
    return [
        copied(vector[..., *[None] * (len(axes) - 1 - axis)].broadcast_to(shape))
        for vector, axis in zip(vectors, axes, strict=True)
    ]
