"""Strided operands for kernels that are compiled once, whatever the shapes.

A kernel gets each array as its flat span of memory, and the shape and strides as run-time numbers.
The lanes of a warp lie along one axis. A block finds its place on the others from its index.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.blas.geometry import Axis, merged_axes
from treadle.blas.kernels.blocks import WARP
from treadle.blas.problems import Operand
from treadle.compiler import block_idx, func, ir, thread_idx
from treadle.compiler.language import ops
from treadle.core import ceil_div
from treadle.runtime import Array
from treadle.runtime.internal import layout_of, strided, unchecked_view

_RANK = 5  # fewer axes are padded to this many, so that they need no kernel of their own
_LINE = 16  # elements, about


class Position(NamedTuple):
    """An operand whose value is `start` plus each index times its stride."""

    strides: tuple[int, ...]
    start: int = 0


class Table(NamedTuple):
    """An operand that is an array's whole span, for the function to index."""

    array: Array


class Constant(NamedTuple):
    """An operand that is compiled in."""

    value: Any


class Cast(NamedTuple):
    """An array whose elements are converted as they are read."""

    array: Array
    dtype: type[Any]


class AccessMode(NamedTuple):
    """How a kernel gets an operand. `detail` is a dtype to convert to, or a constant."""

    kind: str
    detail: Any = None


class Accessor(NamedTuple):
    """An operand over some shape. `value` is what the kernel is given."""

    mode: AccessMode
    value: Any
    start: int
    strides: tuple[int, ...]


def span_of(array: Array) -> Array:
    """The memory from the lowest element to the highest, along one axis."""
    layout = layout_of(array)
    flat = strided(layout.dtype, (layout.span // layout.dtype.itemsize,), (1,))
    return array if layout is flat else unchecked_view(array, flat, -layout.first)


def accessor_of(operand: Any, shape: tuple[int, ...]) -> Accessor:
    """An array must broadcast to `shape`. What is none of the classes above is a number."""
    kind, still = type(operand), (0,) * len(shape)
    if kind is Position:
        return Accessor(AccessMode("position"), None, operand.start, operand.strides)
    if kind is Constant:
        return Accessor(AccessMode("constant", operand.value), None, 0, still)
    if kind is Table:
        return Accessor(AccessMode("as given"), span_of(operand.array), 0, still)
    if kind not in (Array, Cast):
        return Accessor(AccessMode("as given"), operand, 0, still)
    array, dtype = operand if kind is Cast else (operand, None)
    layout = layout_of(array)
    own = (0 if n == 1 else stride for n, stride in zip(layout.shape, layout.strides, strict=True))
    mode = AccessMode("array", None if dtype is array.dtype.type else dtype)
    return Accessor(mode, span_of(array), layout.first, (*still[len(layout.shape) :], *own))


def axes_of(shape: Sequence[int], strides: Sequence[Sequence[int]], by: int = 0) -> list[Axis]:
    """As few as can be, in the order of one operand's memory. Each has a stride for all."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[by][axis]))
    operands = [Operand((), tuple(each[axis] for axis in order), object) for each in strides]
    return merged_axes([shape[axis] for axis in order], operands)


def lane_cost(axis: Axis, overhead: int = 0) -> float:
    """About the time for an element if the lanes lie along this axis, and idle past its end."""
    gathers = sum(1 + min(abs(s), _LINE) / 4 for s in axis.strides if s not in (0, 1))
    return (1 + gathers) * (ceil_div(axis.extent, WARP) * WARP + overhead) / max(axis.extent, 1)


def in_steps(axis: Axis, size: int) -> Axis:
    """The axis that steps over `size` elements at a time."""
    size = min(size, max(axis.extent, 1))  # a stride that is never taken may not fit an index
    return Axis(ceil_div(axis.extent, size), tuple(stride * size for stride in axis.strides))


def grid_over(axes: Sequence[Axis], starts: Sequence[int]) -> tuple[int, tuple[Any, ...]]:
    """A block for each element of the axes: how many, and what `block_offsets` takes."""
    rank = _RANK if len(axes) <= _RANK else 1 << (len(axes) - 1).bit_length()
    axes = [*[Axis(1, (0,) * len(starts))] * (rank - len(axes)), *axes]
    extents, strides = zip(*axes, strict=True)
    return math.prod(extents), (extents, tuple(zip(starts, *strides, strict=True)))


def is_wide(shape: Sequence[int]) -> bool:
    """A launch knows this of spans and grids, but not of a broadcast array."""
    return math.prod(shape) >= ir.WIDE


@func
def block_offsets(grid: Any) -> Any:
    """Where this block starts in each operand."""
    extents, accessors = grid
    rest = block_idx.x
    index: Any = ()
    for extent in extents[:0:-1]:
        index, rest = (ops.rem(rest, extent), *index), ops.div(rest, extent)
    return [
        accessor[0] + sum(i * s for i, s in zip((rest, *index), accessor[1:], strict=True))
        for accessor in accessors
    ]


@func
def converted(mode: Any, value: Any) -> Any:
    if mode.detail == np.bool_:
        return value != 0  # which a complex number can answer too
    return value if mode.detail is None else mode.detail(value)


@func
def read(mode: Any, value: Any, offset: Any) -> Any:
    if mode.kind == "array":
        return converted(mode, value[offset])
    return offset if mode.kind == "position" else _fixed(mode, value)


@func
def _fixed(mode: Any, value: Any) -> Any:
    return mode.detail if mode.kind == "constant" else value


@func
def read_across(mode: Any, value: Any, first: Any, step: Any) -> Any:
    """Each lane's operand. The usual steps stand apart, so that a CPU need not gather."""
    if mode.kind != "array":
        return read(mode, value, first + thread_idx.x * step)
    if step == 1:
        return converted(mode, value[first + thread_idx.x])
    if step == 0:
        return converted(mode, value[first])
    return converted(mode, value[first + thread_idx.x * step])


@func
def write_across(out: Any, first: Any, step: Any, value: Any) -> None:
    if step == 1:
        out[first + thread_idx.x] = value
    else:
        out[first + thread_idx.x * step] = value
