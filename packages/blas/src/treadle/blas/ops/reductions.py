"""sum and max."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.blas import geometry
from treadle.blas.dispatch import Statement, call
from treadle.blas.geometry import Axis
from treadle.blas.problems import Operand
from treadle.core import ArgumentError

if TYPE_CHECKING:
    from treadle.runtime import Array

Axes = int | tuple[int, ...] | None


def sum(x: Any, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The sum over some axes, or all. Floats add in at least float32, integers in 64 bits."""
    return call(_state, ("sum", axis, bool(keepdims)), (x, out), ())


def max(x: Any, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The largest value over some axes, or all. As in NumPy, a NaN wins."""
    return call(_state, ("max", axis, bool(keepdims)), (x, out), ())


def _state(
    operation: str, axis: Axes, keepdims: bool, x: Operand | None, out: Operand | None
) -> Statement:
    from treadle.blas.portable.reduce import plan_reduce

    x = geometry.required(operation, "x", x)
    every = range(len(x.shape))
    given = every if axis is None else axis if isinstance(axis, tuple) else (axis,)
    reduced = [geometry.axis_index(operation, one, x.shape) for one in given]
    if len(set(reduced)) < len(reduced):
        raise ArgumentError(f"{operation}: axis {axis} names an axis twice.")
    if operation == "max" and not math.prod(x.shape[i] for i in reduced):
        raise ArgumentError(
            f"max: x has shape {x.shape}, so there are no values along axis {axis}."
        )
    kept = [i for i in every if i not in reduced]
    shape = tuple(1 if i in reduced else x.shape[i] for i in (every if keepdims else kept))
    accumulator, dtype = _types(operation, x)
    result = geometry.result_for(operation, out, shape, dtype, None)

    # The order of the reduced axes is free, so the shortest stride goes last.
    inner = geometry.permuted(x, sorted(reduced, key=lambda i: -abs(x.strides[i])))
    walked = geometry.merged_axes(inner.shape, [inner]) or [Axis(1, (1,))]
    outer = [geometry.permuted(x, kept), geometry.permuted(result, kept) if keepdims else result]
    loops, axes = geometry.split_axes(geometry.merged_axes(outer[0].shape, outer), 2)
    source, target = geometry.rebuilt(geometry.padded(axes, 2, 2), outer, 0)
    values = Operand(
        (*source.shape, *(one.extent for one in walked)),
        (*source.strides, *(one.strides[0] for one in walked)),
        x.dtype,
    )
    values, run = plan_reduce(values, operation == "max", accumulator)
    return Statement(result, (values, target), run, loops)


def _types(operation: str, x: Operand) -> tuple[type[Any], type[Any]]:
    """The accumulator's, and the result's."""
    if x.dtype.__name__ in geometry.FLOATS:
        result = x.dtype if operation == "max" else geometry.float_result(x.dtype)
        return geometry.accumulator_for(x), result
    if operation == "max":
        return x.dtype if np.dtype(x.dtype).itemsize >= 4 else np.int32, x.dtype
    wide = np.uint64 if issubclass(x.dtype, np.unsignedinteger) else np.int64
    return wide, wide
