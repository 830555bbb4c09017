"""Arithmetic on shapes and strides, and the checks that every operation makes."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.blas.problems import Operand
from treadle.core import ArgumentError, as_dtype

FLOATS = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
_FLOAT_REMEDIES = {
    "out": "Leave it out, and convert the result with astype().",
    "out_dtype": "Leave it out, and convert the result with astype().",
}


class Axis(NamedTuple):
    """An extent, with each operand's stride along it."""

    extent: int
    strides: tuple[int, ...]


def contiguous(shape: tuple[int, ...], dtype: type[Any]) -> Operand:
    return Operand(shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))), dtype)


def permuted(operand: Operand, order: Sequence[int]) -> Operand:
    shape, strides, dtype = operand
    return Operand(tuple(shape[i] for i in order), tuple(strides[i] for i in order), dtype)


def swapped(operand: Operand) -> Operand:
    """With the last two axes exchanged."""
    ndim = len(operand.shape)
    return permuted(operand, (*range(ndim - 2), ndim - 1, ndim - 2))


def unsqueezed(operand: Operand, axis: int) -> Operand:
    """With an extent of 1 at the result's negative `axis`."""
    shape, strides, dtype = operand
    at = len(shape) + 1 + axis
    return Operand((*shape[:at], 1, *shape[at:]), (*strides[:at], 0, *strides[at:]), dtype)


def stretched(operand: Operand, shape: tuple[int, ...]) -> Operand | None:
    """Broadcast to `shape`, or None if it cannot be."""
    added = len(shape) - len(operand.shape)
    if added < 0 or any(n not in (1, m) for n, m in zip(operand.shape, shape[added:], strict=True)):
        return None
    strides = (0 if n == 1 else s for n, s in zip(operand.shape, operand.strides, strict=True))
    return Operand(shape, (0,) * added + tuple(strides), operand.dtype)


def broadcast(operation: str, name: str, operand: Operand, shape: tuple[int, ...]) -> Operand:
    result = stretched(operand, shape)
    if result is None:
        raise ArgumentError(
            f"{operation}: {name} has shape {operand.shape}, but must broadcast to {shape}."
        )
    return result


def merged_axes(shape: Sequence[int], operands: Sequence[Operand | None]) -> list[Axis]:
    """The operands' leading axes, of this `shape`, as few as walk the same elements in order."""
    axes: list[Axis] = []
    for i, extent in enumerate(shape):
        strides = tuple(operand.strides[i] if operand else 0 for operand in operands)
        if extent == 1:
            continue
        if axes and axes[-1].strides == tuple(stride * extent for stride in strides):
            extent *= axes.pop().extent
        axes.append(Axis(extent, strides))
    return axes


def split_axes(axes: list[Axis], count: int) -> tuple[list[Axis], list[Axis]]:
    """Axes for the host to loop over, and at most `count` of the longest for a kernel."""
    longest = sorted(range(len(axes)), key=lambda i: axes[i].extent)[::-1][:count]
    return [a for i, a in enumerate(axes) if i not in longest], [axes[i] for i in sorted(longest)]


def padded(axes: list[Axis], count: int, operands: int) -> list[Axis]:
    return [Axis(1, (0,) * operands)] * (count - len(axes)) + axes


def rebuilt(axes: Sequence[Axis], operands: Sequence[Operand | None], kept: int) -> list[Any]:
    """Each operand as these axes, followed by its own last `kept`. None stays None."""
    return [
        operand
        and Operand(
            (*(axis.extent for axis in axes), *operand.shape[len(operand.shape) - kept :]),
            (*(axis.strides[i] for axis in axes), *operand.strides[len(operand.shape) - kept :]),
            operand.dtype,
        )
        for i, operand in enumerate(operands)
    ]


def result_for(
    operation: str, out: Operand | None, shape: tuple[int, ...], default: type[Any], asked: Any
) -> Operand:
    """`out` if it suits, or else a new array's geometry. `asked` is the caller's `out_dtype`."""
    dtype = None if asked is None else as_dtype(asked).type
    if out is None:
        return contiguous(shape, dtype or default)
    if out.shape != shape:
        raise ArgumentError(f"{operation}: out has shape {out.shape}, but the result has {shape}.")
    if dtype is not None and np.dtype(dtype) != out.dtype:
        raise ArgumentError(
            f"{operation}: out is {out.dtype.__name__}, but out_dtype is {dtype.__name__}. "
            "Pass only one of them."
        )
    require_distinct(operation, "out", out)
    return out


def require_distinct(operation: str, name: str, written: Operand) -> None:
    shape, strides, _ = written
    if math.prod(shape) and any(n > 1 and not s for n, s in zip(shape, strides, strict=True)):
        raise ArgumentError(
            f"{operation}: {name} is a broadcast view, whose elements share memory."
        )


def required(operation: str, name: str, operand: Operand | None) -> Operand:
    if operand is None:
        raise ArgumentError(f"{operation}: {name} must be an array, not None.")
    return operand


def to_float32(name: str) -> str:
    return f"Convert it with td.asarray({name}, dtype=td.float32)."


def require_floats(operation: str, **operands: Operand | None) -> None:
    for name, operand in operands.items():
        if operand and operand.dtype.__name__ not in FLOATS:
            raise ArgumentError(
                f"{operation}: {name} is {operand.dtype.__name__}, but must be one of "
                f"{', '.join(FLOATS)}. {_FLOAT_REMEDIES.get(name) or to_float32(name)}"
            )


def require_integers(operation: str, **operands: Operand | None) -> None:
    for name, operand in operands.items():
        if operand and not issubclass(operand.dtype, np.integer):
            raise ArgumentError(
                f"{operation}: {name} is {operand.dtype.__name__}, but must hold integers."
            )


def accumulator_for(*operands: Operand) -> type[Any]:
    return np.float64 if any(x.dtype is np.float64 for x in operands) else np.float32


def float_result(*dtypes: type[Any]) -> type[Any]:
    """The narrowest type that holds all of these, but bfloat16 where that would be FP8."""
    wide = {dtype for dtype in dtypes if not dtype.__name__.startswith("float8")}
    if len(wide) > 1:
        return np.float64 if np.float64 in wide else np.float32
    return wide.pop() if wide else as_dtype("bfloat16").type


def axis_index(operation: str, axis: Any, shape: tuple[int, ...]) -> int:
    if not isinstance(axis, numbers.Integral) or not -len(shape) <= int(axis) < len(shape):
        raise ArgumentError(f"{operation}: x has shape {shape}, which has no axis {axis!r}.")
    return int(axis) % len(shape)


def axis_indices(operation: str, axis: Any, shape: tuple[int, ...]) -> list[int]:
    """Of one axis, a tuple of them, or None for all."""
    given = range(len(shape)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = [axis_index(operation, one, shape) for one in given]
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"{operation}: axis {axis} names an axis twice.")
    return axes


def reduced_shape(shape: tuple[int, ...], axes: Sequence[int], keepdims: bool) -> tuple[int, ...]:
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keepdims or a not in axes)


def require_values(operation: str, shape: tuple[int, ...], axis: Any) -> None:
    if not all(shape[a] for a in axis_indices(operation, axis, shape)):
        raise ArgumentError(
            f"{operation}: x has shape {shape}, so there are no values along axis {axis}."
        )


def is_number(value: object) -> bool:
    return isinstance(value, float | int | np.generic)


def finite(operation: str, name: str, value: Any) -> float:
    if type(value) is float and value - value == 0:
        return value
    real = is_number(value) and not isinstance(value, np.complexfloating | np.flexible)
    is_huge = isinstance(value, int) and abs(value) > sys.float_info.max
    if not real or is_huge or not math.isfinite(value):
        raise ArgumentError(f"{operation}: {name} is {value!r}, but must be a finite number.")
    return float(value)


def integer(operation: str, name: str, value: Any, low: int, high: float = math.inf) -> int:
    is_integer = type(value) is int or isinstance(value, np.integer)
    if not (is_integer and low <= int(value) <= high):
        allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ArgumentError(f"{operation}: {name} is {value!r}, but must be an integer {allowed}.")
    return int(value)
