"""sum and max."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.blas import geometry
from treadle.blas.dispatch import CallSpec, call
from treadle.blas.problems import Operand
from treadle.runtime import Array
from treadle.runtime.internal import replayed

Axes = int | tuple[int, ...] | None


@replayed
def sum(x: Any, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The sum over some axes, or all. Floats add in at least float32, integers in 64 bits."""
    return call(_describe, ("sum", axis, bool(keepdims)), (x, out), ())


@replayed
def max(x: Any, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The largest value over some axes, or all. As in NumPy, a NaN wins."""
    return call(_describe, ("max", axis, bool(keepdims)), (x, out), ())


def _describe(
    operation: str, axis: Axes, keepdims: bool, x: Operand | None, out: Operand | None
) -> CallSpec:
    from treadle.blas.kernels.accessors import Cast
    from treadle.blas.portable import reduce

    x = geometry.required(operation, "x", x)
    reduced = geometry.axis_indices(operation, axis, x.shape)
    if operation == "max":
        geometry.require_values(operation, x.shape, axis)
    accumulator, dtype = _types(operation, x)
    shape = geometry.reduced_shape(x.shape, reduced, keepdims)
    result = geometry.result_for(operation, out, shape, dtype, None)
    monoid = (reduce.maximum_of if operation == "max" else reduce.sum_of)(accumulator)

    def run(values: Array, target: Array) -> None:
        operands = [Cast(values, accumulator)]
        reduce.reduce(monoid, reduce.as_they_are, operands, values.shape, reduced, outs=(target,))

    return CallSpec(result, (x, result), run)


def _types(operation: str, x: Operand) -> tuple[type[Any], type[Any]]:
    """The accumulator's, and the result's."""
    if x.dtype.__name__ in geometry.FLOATS:
        result = x.dtype if operation == "max" else geometry.float_result(x.dtype)
        return geometry.accumulator_for(x), result
    if operation == "max":
        return x.dtype if np.dtype(x.dtype).itemsize >= 4 else np.int32, x.dtype
    wide = np.uint64 if issubclass(x.dtype, np.unsignedinteger) else np.int64
    return wide, wide
