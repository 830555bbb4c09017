"""Applies a function to each element of broadcast operands.

There are two kernels for a function and its dtypes: one for contiguous arrays of one shape, and one
for all else.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from treadle.blas.geometry import Axis, contiguous
from treadle.blas.kernels.accessors import (
    AccessMode,
    Cast,
    Position,
    accessor_of,
    axes_of,
    block_offsets,
    grid_over,
    in_steps,
    is_wide,
    lane_cost,
    read,
    read_across,
    write_across,
)
from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.launching import struct_kernel
from treadle.compiler import Const, Func, func, global_idx, ir, thread_idx
from treadle.compiler.language import ops
from treadle.core import ceil_div
from treadle.runtime import Array, Kernel

_WARPS = 8
_THREADS = WARP * _WARPS
_FAR = 64  # elements between lanes, from which a tile is better than a row


def pointwise(
    function: Func,
    out: Array | tuple[int, ...],
    operands: Sequence[Any],
    weak_float: ir.Type | None = None,
) -> None:
    """`out[i] = function(*operands at i)`. See `kernels.accessors` for the kinds of operand.

    A function that writes to a `Table` itself has a shape for `out`. An operand may be `out`, but
    may not overlap it otherwise.
    """
    shape = out if isinstance(out, tuple) else out.shape
    target = accessor_of(
        Position(contiguous(shape, object).strides) if out is shape else out, shape
    )
    accessors = [accessor_of(operand, shape) for operand in operands]
    values = tuple(accessor.value for accessor in accessors)
    modes = tuple(accessor.mode for accessor in accessors)
    name, wide = function.__name__, is_wide(shape)
    if all(_is_flat(each, shape) for each in (out, *operands)):
        # Reading `out` by that name tells the compiler that its lines are in the cache.
        modes = tuple(
            AccessMode("out") if operand is out else mode
            for operand, mode in zip(operands, modes, strict=True)
        )
        size = math.prod(shape)
        launch = _kernel(_flat, name, wide, weak_float)[ceil_div(size, _THREADS), _THREADS]
        launch(target.value, values, size, function, modes)
        return

    # Two more operands count along the lanes' axis and the one that the warps share.
    axes = axes_of(shape, [accessor.strides for accessor in (target, *accessors)])
    still = Axis(1, (0,) * (len(accessors) + 1))
    across = axes.pop(min(range(len(axes)), key=lambda a: lane_cost(axes[a]))) if axes else still
    far = [n for n, stride in enumerate(across.strides) if abs(stride) >= _FAR]
    nearest = min(range(len(axes)), key=lambda a: _distance(axes[a], far), default=None)
    down = still if nearest is None else axes.pop(nearest)
    shift = _warps_across(across, down, bool(far))
    across = Axis(across.extent, (*across.strides, 1, 0))
    down = Axis(down.extent, (*down.strides, 0, 1))
    tiles = [in_steps(down, _WARPS >> shift), in_steps(across, WARP << shift)]
    outer = [Axis(axis.extent, (*axis.strides, 0, 0)) for axis in axes]
    blocks, grid = grid_over(
        outer + tiles, [target.start, *(each.start for each in accessors), 0, 0]
    )
    launch = _kernel(_strided, name, wide, weak_float)[blocks, (WARP, _WARPS)]
    launch(target.value, values, grid, tuple(across), tuple(down), shift, function, modes)


@func
def identity(value: Any) -> Any:
    return value


def copy(out: Array, source: Any) -> None:
    """Unlike `Array.copy_from`, it compiles nothing for a new shape."""
    pointwise(identity, out, [source])


def _is_flat(operand: Any, shape: tuple[int, ...]) -> bool:
    array = operand.array if type(operand) is Cast else operand
    if type(array) is Array:
        return array.is_contiguous and array.shape == shape
    return type(operand) is not Position or operand == (contiguous(shape, object).strides, 0)


def _distance(axis: Axis, far: list[int]) -> int:
    """Between neighbours on this axis, in the operands that lanes gather from or in the result."""
    return sum(abs(axis.strides[n]) for n in far or [0])


def _warps_across(across: Axis, down: Axis, is_transposed: bool) -> int:
    """The logarithm of how many of a block's warps lie side by side."""

    def cost(shift: int) -> tuple[int, int]:
        blocks = ceil_div(across.extent, WARP << shift) * ceil_div(down.extent, _WARPS >> shift)
        return blocks, shift if is_transposed else -shift

    return min(range(_WARPS.bit_length()), key=cost)


@functools.lru_cache(2048)
def _kernel(body: Any, name: str, wide: bool, weak_float: ir.Type | None) -> Kernel:
    return struct_kernel(body, name, wide, weak_float)


def _flat(out: Any, values: Any, size: Any, function: Const, modes: Const) -> None:
    i = global_idx.x
    if i < size:
        result = function(
            *[
                out[i] if mode.kind == "out" else read(mode, value, i)
                for mode, value in zip(modes, values, strict=True)
            ]
        )
        if out is not None:
            out[i] = result


def _strided(
    out: Any,
    values: Any,
    grid: Any,
    across: Any,
    down: Any,
    shift: Any,
    function: Const,
    modes: Const,
) -> None:
    (columns, steps), (rows, row_steps) = across, down
    row, column = ops.shr(thread_idx.y, shift), (thread_idx.y & ops.shl(1, shift) - 1) * WARP
    target, *firsts, left, top = [
        offset + row * row_step + column * step
        for offset, row_step, step in zip(block_offsets(grid), row_steps, steps, strict=True)
    ]
    if top < rows and left + thread_idx.x < columns:
        result = function(
            *[read_across(*each) for each in zip(modes, values, firsts, steps[1:-2], strict=True)]
        )
        if out is not None:
            write_across(out, target, steps[0], result)
