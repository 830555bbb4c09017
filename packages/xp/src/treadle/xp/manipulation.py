"""Functions that rearrange elements. Those that can give views do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.blas.geometry import axis_index, axis_indices
from treadle.blas.portable.pointwise import copy as copy_into
from treadle.core import ArgumentError
from treadle.runtime import Array
from treadle.runtime.extend import temporary
from treadle.runtime.internal import (
    BadIndexError,
    as_integers,
    as_shape,
    layout_of,
    replayed,
    reshaped,
)
from treadle.xp.dtypes import common_dtype
from treadle.xp.operands import array_of, arrays_of, broadcast_shape, copied, in_c_order, integer


def along(x: Array, axis: int, part: Any) -> Array:
    return x[*[slice(None)] * axis, part]


def broadcast_arrays(*arrays: Any) -> list[Array]:
    """Read-only views of one shape."""
    given = arrays_of("broadcast_arrays", *arrays)
    shape = broadcast_shape("broadcast_arrays", *(x.shape for x in given))
    return [x if x.shape == shape else x.broadcast_to(shape) for x in given]


@replayed
def broadcast_to(x: Array, /, shape: Any) -> Array:
    """A read-only view that repeats axes of one element."""
    x, shape = array_of(x), as_shape(shape)
    if broadcast_shape("broadcast_to", x.shape, shape) != shape:
        raise ArgumentError(f"broadcast_to: shape {x.shape} does not broadcast to {shape}.")
    return x.broadcast_to(shape)


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Array:
    """The arrays joined along an axis, or with None, flattened and joined."""
    return _concat(*arrays, axis=axis)


@replayed
def _concat(*given: Any, axis: int | None) -> Array:
    arrays = arrays_of("concat", *given)
    dtype = common_dtype("concat", *arrays)
    if axis is None:
        arrays, axis = [reshape(x, (-1,)) for x in arrays], 0
    shape = arrays[0].shape
    axis = axis_index("concat", axis, shape)
    before, after = shape[:axis], shape[axis + 1 :]
    if any(
        (x.ndim, x.shape[:axis], x.shape[axis + 1 :]) != (len(shape), before, after) for x in arrays
    ):
        shapes = ", ".join(str(x.shape) for x in arrays)
        raise ArgumentError(f"concat: the shapes {shapes} may differ only on axis {axis}.")
    out = temporary(arrays[0].runtime, (*before, sum(x.shape[axis] for x in arrays), *after), dtype)
    start = 0
    for x in arrays:
        copy_into(along(out, axis, slice(start, start := start + x.shape[axis])), x)
    return out


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Array:
    """Arrays of one shape, joined along a new axis."""
    return _stack(*arrays, axis=axis)


@replayed
def _stack(*given: Any, axis: int) -> Array:
    arrays = arrays_of("stack", *given)
    if len(shapes := dict.fromkeys(x.shape for x in arrays)) != 1:
        raise ArgumentError(f"stack needs arrays of one shape, but was given {list(shapes)}.")
    return _concat(*(_with_new_axis("stack", x, axis) for x in arrays), axis=axis)


@replayed
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A view for each index along an axis."""
    x = array_of(x)
    axis = axis_index("unstack", axis, x.shape)
    return tuple(along(x, axis, index) for index in range(x.shape[axis]))


def _with_new_axis(operation: str, x: Array, axis: Any) -> Array:
    if not -x.ndim - 1 <= integer(operation, "axis", axis) <= x.ndim:
        raise BadIndexError(f"{operation}: shape {x.shape} has no place {axis} for a new axis.")
    return along(x, axis % (x.ndim + 1), None)


@replayed
def expand_dims(x: Any, /, axis: int = 0) -> Array:
    """A view with a new axis of one element."""
    return _with_new_axis("expand_dims", array_of(x), axis)


@replayed
def squeeze(x: Array, /, axis: Any) -> Array:
    """A view without these axes, each of one element."""
    x = array_of(x)
    axes = axis_indices("squeeze", axis, x.shape)
    if any(x.shape[each] != 1 for each in axes):
        raise ArgumentError(
            f"squeeze: x has shape {x.shape}, whose axis {axis} is not of one element."
        )
    return x[tuple(0 if each in axes else slice(None) for each in range(x.ndim))]


@replayed
def flip(x: Array, /, *, axis: Any = None) -> Array:
    """A view with these axes, or all, reversed."""
    x = array_of(x)
    axes = axis_indices("flip", axis, x.shape)
    return x[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))]


@replayed
def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """A view with the axes in this order."""
    x = array_of(x)
    order = axis_indices("permute_dims", as_integers(axes, "axes"), x.shape)
    if len(order) != x.ndim:
        raise ArgumentError(f"permute_dims: axes {axes} must name each axis of shape {x.shape}.")
    return x.transpose(order)


@replayed
def moveaxis(x: Array, source: Any, destination: Any, /) -> Array:
    """A view with some axes in new places, and the others in their order."""
    x = array_of(x)
    moved, places = (
        axis_indices("moveaxis", as_integers(each, "axes"), x.shape)
        for each in (source, destination)
    )
    if len(moved) != len(places):
        raise ArgumentError(f"moveaxis: {source} and {destination} must name as many axes.")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return x.transpose(order)


@replayed
def matrix_transpose(x: Any, /) -> Array:
    """A view with the last two axes exchanged."""
    return array_of(x).mT


@replayed
def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
    """A view with this shape if the strides allow one, and else a copy."""
    x, shape = array_of(x), as_integers(shape, "shape")
    is_view = reshaped(layout_of(x), shape) is not None
    if copy is False and not is_view:
        raise ArgumentError(f"reshape: no view of {x!r} has the shape {shape}. Drop copy=False.")
    return (x if is_view and not copy else copied(x)).reshape(shape)


@replayed
def roll(x: Any, /, shift: Any, *, axis: Any = None) -> Array:
    """A copy in which elements have moved along axes, and come round at the other end."""
    x = array_of(x)
    if axis is None:
        return roll(in_c_order(x), shift, axis=0).reshape(x.shape)
    shifts, axes = as_integers(shift, "shift"), as_integers(axis, "axis")
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"roll: shift {shift} must be one number, or one for each of {axis}.")
    result: Array = x if axes else copied(x)
    for each, step in zip(axes, shifts * len(axes), strict=False):
        each = axis_index("roll", each, x.shape)
        cut = -step % max(x.shape[each], 1)
        parts = (along(result, each, s) for s in (slice(cut, None), slice(cut)))
        result = _concat(*parts, axis=each)
    return result


@replayed
def tile(x: Any, repetitions: Any, /) -> Array:
    """`x` repeated as a whole along each axis."""
    x, counts = array_of(x), as_shape(repetitions)
    counts = (1,) * (x.ndim - len(counts)) + counts
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    spread = x.reshape([n for _, extent in pairs for n in (1, extent)])
    whole = copied(spread.broadcast_to([n for pair in pairs for n in pair]))
    return whole.reshape([count * extent for count, extent in pairs])
