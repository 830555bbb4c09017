"""transpose and gather."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.blas import geometry
from treadle.blas.dispatch import CallSpec, call
from treadle.blas.problems import Operand, Transpose
from treadle.blas.weights import Stored, Weight
from treadle.core import ArgumentError
from treadle.runtime.internal import replayed

if TYPE_CHECKING:
    from treadle.runtime import Array


@replayed
def transpose(x: Any, *, out: Any = None) -> Array:
    """A contiguous copy of `x` with its last two axes swapped."""
    return call(_describe_transpose, ("transpose",), (x, out), ())


@replayed
def gather(table: Any, indices: Any, *, out: Any = None) -> Array:
    """The rows `table[indices]`. An index outside 0..len(table) - 1 is a KernelError.

    `table` may be the result of `pack` or `quantize`. Codes are decoded to float32.
    """
    if isinstance(table, Weight):
        stored, *parts = table._parts
        return call(_describe_gather_by_parts, ("gather", stored), (*parts, indices, out), ())
    return call(_describe_gather, ("gather",), (table, indices, out), ())


def _describe_transpose(operation: str, x: Operand | None, out: Operand | None) -> CallSpec:
    x = geometry.required(operation, "x", x)
    if len(x.shape) < 2:
        raise ArgumentError(f"transpose: x has shape {x.shape}, but needs at least two axes.")
    result = geometry.result_for(operation, out, geometry.swapped(x).shape, x.dtype, None)
    loops, axes = geometry.split_axes(geometry.merged_axes(x.shape[:-2], [x, result]), 2)
    problem = Transpose(*geometry.rebuilt(axes and geometry.padded(axes, 2, 2), [x, result], 2))
    return CallSpec(result, problem, problem, loops)


def _describe_gather(
    operation: str, table: Operand | None, indices: Operand | None, out: Operand | None
) -> CallSpec:
    from treadle.blas.portable.gather import plan_gather

    table = geometry.required(operation, "table", table)
    indices = geometry.required(operation, "indices", indices)
    geometry.require_integers(operation, indices=indices)
    if not table.shape:
        raise ArgumentError("gather: table has shape (), but needs at least one axis.")
    count = len(indices.shape)
    result = geometry.result_for(operation, out, indices.shape + table.shape[1:], table.dtype, None)
    within = [table._replace(strides=table.strides[1:]), None]
    within.append(result._replace(strides=result.strides[count:]))
    outer_loops, rows = geometry.split_axes(
        geometry.merged_axes(indices.shape, [None, indices, result]), 1
    )
    inner_loops, columns = geometry.split_axes(geometry.merged_axes(table.shape[1:], within), 1)
    (row,), (column,) = geometry.padded(rows, 1, 3), geometry.padded(columns, 1, 3)
    operands = (
        Operand(
            (table.shape[0], column.extent), (table.strides[0], column.strides[0]), table.dtype
        ),
        Operand((row.extent,), (row.strides[1],), indices.dtype),
        Operand((row.extent, column.extent), (row.strides[2], column.strides[2]), result.dtype),
    )
    run = plan_gather(row.extent, column.extent)
    return CallSpec(result, operands, run, outer_loops + inner_loops)


def _describe_gather_by_parts(
    operation: str,
    stored: Stored,
    values: Operand,
    group_scales: Operand | None,
    zero_points: Operand | None,
    row_scales: Operand | None,
    indices: Operand | None,
    out: Operand | None,
) -> CallSpec:
    from treadle.blas.kernels.operands import Decoder
    from treadle.blas.portable.gather import plan_decoding_gather

    indices = geometry.required(operation, "indices", indices)
    geometry.require_integers(operation, indices=indices)
    geometry.require_floats(operation, out=out)
    if len(stored.shape) != 2:
        raise ArgumentError(f"gather: a quantised table must have two axes, not {stored.shape}.")
    (height, depth), dtype = stored.shape, np.float32 if stored.quantized else values.dtype
    result = geometry.result_for(operation, out, (*indices.shape, depth), dtype, None)
    operands = [None, None, None, None, indices, result]
    loops, rows = geometry.split_axes(geometry.merged_axes(indices.shape, operands), 1)
    (row,) = geometry.padded(rows, 1, len(operands))
    chosen = Operand((row.extent,), (row.strides[4],), indices.dtype)
    target = Operand((row.extent, depth), (row.strides[5], result.strides[-1]), result.dtype)
    decoder = Decoder(np.float64 if dtype is np.float64 else np.float32, stored.encoding)
    parts = (values, group_scales, zero_points, row_scales)
    run = plan_decoding_gather(row.extent, height, decoder)
    return CallSpec(result, (*parts, chosen, target), run, loops)
