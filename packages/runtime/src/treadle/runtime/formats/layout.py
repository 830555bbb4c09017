"""Where an array's elements lie, and the arithmetic of views."""

from __future__ import annotations

import math
import operator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from treadle.compiler import ir
from treadle.compiler.source import ArrayArg
from treadle.core import ArgumentError
from treadle.core.dtypes import array_dtype, is_composite, unit_name

Shape = tuple[int, ...]

_MAX_AXES = 64  # as in NumPy
_BOUNDS = (int, type(None))


class BadIndexError(ArgumentError, IndexError):
    """An index on the host is out of range, or of a kind that makes no view."""


class ArrayClass(NamedTuple):
    """What a launch must know of an array to choose its code. Equal kinds are one object."""

    arg: ArrayArg
    wide: bool
    writable: bool


class Layout:
    """A dtype, a shape and strides in elements. Make one with `strided` or `dense`.

    `first` counts elements from the lowest address to the first element, and `span` bytes from
    there to the end of the highest element. Addresses are multiples of `alignment`.
    """

    __slots__ = (
        *("alignment", "contiguous", "dtype", "first", "kind"),
        *("shape", "size", "span", "strides"),
    )

    def __init__(self, dtype: np.dtype[Any], shape: Shape, strides: Shape, writable: bool) -> None:
        if len(shape) > _MAX_AXES:
            raise ArgumentError(
                f"An array has at most {_MAX_AXES} axes, but this has {len(shape)}."
            )
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        packed = dense_strides(shape)
        # The stride of an axis with one element means nothing, and NumPy leaves any value there.
        strides = tuple(p if n == 1 else s for n, s, p in zip(shape, strides, packed, strict=True))
        self.strides = strides = strides if self.size else packed
        self.contiguous = strides == packed
        reaches = [(n - 1) * s for n, s in zip(shape, strides, strict=True)] if self.size else []
        self.first = -sum(reach for reach in reaches if reach < 0)
        elements = sum(map(abs, reaches)) + (self.size > 0)
        self.span = elements * dtype.itemsize
        rows = not self.contiguous and strides[-1] == 1 and not self.first
        arg = ArrayArg(
            ir.TYPES[unit_name(dtype)],
            len(shape),
            "contiguous" if self.contiguous else "rows" if rows else "strided",
            shape[-1] if self.contiguous and len(shape) > 1 and 2 <= shape[-1] <= 4 else 0,
            dtype if is_composite(dtype) else None,
        )
        self.alignment = arg.type.size
        steps = 1 if arg.composite is None else dtype.itemsize  # a field may be counted in bytes
        wide = steps * max(elements, self.size, *shape, *strides) >= ir.WIDE
        self.kind = _interned(ArrayClass(arg, wide, writable))

    def with_axes(self, shape: Shape, strides: Shape) -> Layout:
        return strided(self.dtype, shape, strides, self.kind.writable)


@cache
def _interned(kind: ArrayClass) -> ArrayClass:
    return kind


@lru_cache(4096)
def strided(dtype: np.dtype[Any], shape: Shape, strides: Shape, writable: bool = True) -> Layout:
    return Layout(dtype, shape, strides, writable)


@lru_cache(4096)
def dense(shape: Shape, dtype: Any) -> Layout:
    return strided(array_dtype(dtype), shape, dense_strides(shape), True)


@lru_cache(4096)
def of_numpy(dtype: np.dtype[Any], shape: Shape, strides: Shape, writable: bool) -> Layout | None:
    """The layout for strides in bytes, or None if they are not whole elements."""
    unit_name(dtype)
    if any(n > 1 and s % dtype.itemsize for n, s in zip(shape, strides, strict=True)):
        return None
    return strided(dtype, shape, tuple(s // dtype.itemsize for s in strides), writable)


def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return tuple(reversed(strides))


def as_integers(value: Any, what: str) -> Shape:
    try:
        return tuple(map(operator.index, value if np.iterable(value) else (value,)))
    except TypeError:
        raise ArgumentError(
            f"{what} is {value!r}, but must be an integer or a tuple of integers."
        ) from None


def as_shape(value: Any) -> Shape:
    shape = as_integers(value, "shape")
    if shape and min(shape) < 0:
        raise ArgumentError(f"shape is {value!r}, but no extent may be negative.")
    return shape


def as_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise BadIndexError(f"axis {axis} is out of range for an array of {ndim} dimensions.")
    return axis % ndim


def indexed(layout: Layout, index: Any) -> tuple[Layout, int]:
    """The view for a basic index, and how many elements its first lies after the array's."""
    parts = index if isinstance(index, tuple) else (index,)
    ellipses = sum(part is Ellipsis for part in parts)
    spare = len(layout.shape) - sum(part is not None for part in parts) + ellipses
    if spare < 0 or ellipses > 1:
        raise BadIndexError(f"{index!r} has too many indices for shape {layout.shape}.")
    source = zip(layout.shape, layout.strides, strict=True)
    axes: list[tuple[int, int]] = []
    shift = 0
    for part in parts:
        if part is None:
            axes.append((1, 0))
        elif part is Ellipsis:
            axes.extend(next(source) for _ in range(spare))
        else:
            extent, stride = next(source)
            chosen = _select(extent, part, layout.shape)
            if isinstance(chosen, range):
                axes.append((len(chosen), stride * chosen.step))
            shift += stride * (chosen.start if isinstance(chosen, range) else chosen)
    axes.extend(source)
    return layout.with_axes(tuple(n for n, _ in axes), tuple(s for _, s in axes)), shift


def plain_view(layout: Layout, index: Any) -> tuple[Layout, int] | None:
    """As `indexed`, remembered. None unless the index has only Python's own integers in it."""
    parts = []
    for part in index if type(index) is tuple else (index,):
        if type(part) is slice:
            part = start, stop, step = part.start, part.stop, part.step
            if not (type(start) in _BOUNDS and type(stop) in _BOUNDS and type(step) in _BOUNDS):
                return None
        elif type(part) not in _BOUNDS and part is not Ellipsis:
            return None
        parts.append(part)
    return _remembered_view(layout, *parts)


@lru_cache(1024)
def _remembered_view(layout: Layout, *parts: Any) -> tuple[Layout, int]:
    index = tuple(slice(*part) if type(part) is tuple else part for part in parts)
    return indexed(layout, index[0] if len(index) == 1 else index)


def _select(extent: int, part: Any, shape: Shape) -> range | int:
    try:
        if isinstance(part, slice | int | np.integer) and not isinstance(part, bool):
            return range(extent)[part]
    except IndexError:
        raise BadIndexError(
            f"index {part} is out of range for an axis of {extent}, in shape {shape}."
        ) from None
    except (TypeError, ValueError) as error:
        raise BadIndexError(f"{part!r} is not a valid slice: {error}.") from None
    raise BadIndexError(
        f"An index is {type(part).__name__}, but must be an integer, a slice, None, '...', or an "
        "array of integers or bools."
    )


def transposed(layout: Layout, axes: Shape) -> Layout:
    ndim = len(layout.shape)
    order = [as_axis(axis, ndim) for axis in axes]
    if sorted(order) != list(range(ndim)):
        raise ArgumentError(f"axes are {axes}, but must name each of the {ndim} axes once.")
    return layout.with_axes(
        tuple(layout.shape[axis] for axis in order), tuple(layout.strides[axis] for axis in order)
    )


@lru_cache(1024)
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """The view with this shape, which may hold one -1, or None if only a copy has it."""
    known = math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) == 1 and known > 0 and layout.size % known == 0:
        shape = tuple(layout.size // known if extent == -1 else extent for extent in shape)
    if min(shape, default=0) < 0 or math.prod(shape) != layout.size:
        raise ArgumentError(
            f"Cannot reshape {layout.shape}, which has {layout.size} elements, to {shape}."
        )
    if layout.contiguous:
        return layout.with_axes(shape, dense_strides(shape))
    (runs,) = merged_axes(layout)
    pending = list(zip(runs.shape, runs.strides, strict=True))
    strides, left, step = [], 1, 1
    for extent in reversed(shape):
        if left == 1 and extent != 1:
            left, step = pending.pop()
        if left % extent:
            return None
        strides.append(step)
        left, step = left // extent, step * extent
    return layout.with_axes(shape, tuple(reversed(strides)))


def broadcast(layout: Layout, shape: Shape) -> Layout:
    """A read-only view that repeats axes of one element, by NumPy's rule."""
    added = len(shape) - len(layout.shape)
    own = list(zip(layout.shape, layout.strides, strict=True))
    while added < 0 and own[0][0] == 1:
        own, added = own[1:], added + 1
    own = [(1, 0)] * added + own
    if added < 0 or any(n not in (1, wanted) for (n, _), wanted in zip(own, shape, strict=True)):
        raise ArgumentError(f"Cannot broadcast shape {layout.shape} to {shape}.")
    return strided(layout.dtype, shape, tuple(0 if n == 1 else s for n, s in own), False)


def reinterpreted(layout: Layout, dtype: np.dtype[Any]) -> Layout:
    old, new = layout.dtype.itemsize, dtype.itemsize
    if old == new:
        return strided(dtype, layout.shape, layout.strides, layout.kind.writable)
    lengths = [old * n for n in (*layout.strides[:-1], *layout.shape[-1:])]
    outer = zip(lengths[:-1], layout.shape, strict=False)
    whole = all(length % new == 0 or n == 1 for length, n in outer)
    if layout.strides[-1:] != (1,) or lengths[-1] % new or not whole:
        raise ArgumentError(
            f"Cannot view {layout.dtype} of shape {layout.shape} as {dtype}: the last axis must "
            f"be contiguous, and each row a multiple of {new} bytes. View a copy instead."
        )
    *strides, last = (length // new for length in lengths)
    return strided(dtype, (*layout.shape[:-1], last), (*strides, 1), layout.kind.writable)


def field_of(layout: Layout, name: str) -> tuple[Layout, int]:
    """The view of one field of a record array, and its offset in bytes."""
    fields = layout.dtype.fields
    if fields is None or name not in fields:
        raise BadIndexError(f"There is no field {name!r}. The array has {layout.dtype.names}.")
    field, offset = fields[name][:2]
    element, size = field.base, layout.dtype.itemsize
    inner = [stride * element.itemsize for stride in dense_strides(field.shape)]
    strides = (*(stride * size for stride in layout.strides), *inner)
    view = of_numpy(element, layout.shape + field.shape, strides, layout.kind.writable)
    if view is None or offset % view.alignment:
        raise ArgumentError(
            f"The field {name} does not lie at multiples of its size, so it has no view. "
            f"Read a.numpy()[{name!r}], or use it in a kernel."
        )
    return view, offset


def merged_axes(*layouts: Layout) -> list[Layout]:
    """The same elements of layouts of one shape, in as few axes as can be, but at least one."""
    shape: list[int] = []
    steps: list[Shape] = []
    for extent, *strides in zip(layouts[0].shape, *(x.strides for x in layouts), strict=True):
        if extent == 1:
            continue
        if shape and steps[-1] == tuple(stride * extent for stride in strides):
            extent *= shape.pop()
            steps.pop()
        shape.append(extent)
        steps.append(tuple(strides))
    return [
        layout.with_axes(tuple(shape) or (1,), tuple(step[n] for step in steps) or (1,))
        for n, layout in enumerate(layouts)
    ]
