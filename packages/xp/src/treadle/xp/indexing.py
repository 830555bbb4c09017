"""Reading and assigning by masks and integer arrays, by NumPy's rules."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from treadle import runtime as rt
from treadle.blas.geometry import axis_index, contiguous
from treadle.blas.kernels.accessors import Position, Table, span_of
from treadle.blas.portable.pointwise import pointwise
from treadle.core import ArgumentError
from treadle.runtime import Array
from treadle.runtime.extend import overlaps, temporary
from treadle.runtime.internal import (
    BadIndexError,
    choose_stream,
    current_tape,
    imported,
    layout_of,
    replayed,
)
from treadle.xp import dtypes
from treadle.xp.dtypes import BOOL, index_dtype
from treadle.xp.kernels import formulas, lookups
from treadle.xp.kernels.chunks import workers_of
from treadle.xp.kernels.compaction import compact
from treadle.xp.operands import (
    Shape,
    array_of,
    as_dtype,
    broadcast_shape,
    computed,
    copied,
    in_c_order,
)


class _Selection(NamedTuple):
    """Some axes of `view` are indexed. Their indices stand at `place` among the others."""

    view: Array
    indices: dict[int, Array]
    place: int
    is_distinct: bool = False

    @property
    def common(self) -> Shape:
        shapes = [index.shape for index in self.indices.values()]
        try:
            return broadcast_shape("indexing", *shapes)
        except ArgumentError as error:
            raise BadIndexError(str(error)) from None

    def spread(self, others: Shape, middle: Shape) -> Shape:
        """`middle` among what the view's other axes have."""
        rest = [each for axis, each in enumerate(others) if axis not in self.indices]
        return (*rest[: self.place], *middle, *rest[self.place :])

    @property
    def shape(self) -> Shape:
        return self.spread(self.view.shape, self.common)

    def aligned(self, array: Array) -> Array:
        """An array that broadcasts to the common shape, as one that does to the selection's."""
        return array[..., *[None] * (self.view.ndim - len(self.indices) - self.place)]

    def operands(self) -> list[Any]:
        """What `lookups.gather` takes after its table."""
        layout = layout_of(self.view)
        base = Position(self.spread(layout.strides, (0,) * len(self.common)), layout.first)
        terms = [
            (self.aligned(i), layout.shape[a], layout.strides[a]) for a, i in self.indices.items()
        ]
        return [base, *(part for term in terms for part in term)]

    def read(self) -> Array:
        view = self.view
        return computed(lookups.gather, view, self.shape, view.dtype, Table(view), *self.operands())


def _index_array(x: Array, part: Any) -> Any:
    """An array of the host's stays there, so that its values can be checked at once."""
    index = imported(part)
    if type(index) is Array:
        choose_stream("indexing", [x, index])
    else:
        try:
            index = np.asarray(index)
        except ValueError as error:
            raise BadIndexError(f"{part!r} is no index: {error}") from None
        index = index.astype(int) if not index.size and index.dtype.kind == "f" else index
    if index.dtype.kind not in "biu":
        raise BadIndexError(
            f"An index is an array of {index.dtype}, but must hold integers or bools."
        )
    return index


def _on_device(x: Array, index: Any, axis: int) -> Array:
    if type(index) is Array:
        return index
    extent = x.shape[axis]
    for end in (index.min(), index.max()) if index.size else ():
        if not -extent <= int(end) < extent:
            raise BadIndexError(
                f"index {end} is out of range for an axis of {extent}, in shape {x.shape}."
            )
    return rt.asarray(index, x.runtime, dtype=index_dtype(extent))


def _check_mask(x: Array, mask: Any, axis: int) -> None:
    extents = x.shape[axis : axis + mask.ndim]
    if len(extents) < mask.ndim or any(
        m not in (0, n) for m, n in zip(mask.shape, extents, strict=True)
    ):
        raise BadIndexError(
            f"A mask of shape {mask.shape} does not match shape {x.shape} at axis {axis}."
        )


def _is_basic(part: Any) -> bool:
    return (
        part is None
        or part is Ellipsis
        or (isinstance(part, slice | int | np.integer) and type(part) is not bool)
    )


def _parts(x: Array, key: Any) -> list[Any]:
    return [
        p if _is_basic(p) else _index_array(x, p)
        for p in (key if isinstance(key, tuple) else (key,))
    ]


def _is_mask(part: Any) -> bool:
    return not _is_basic(part) and part.dtype == BOOL


def _selection(x: Array, parts: list[Any]) -> _Selection:
    taken = [p.ndim if _is_mask(p) else p is not None and p is not Ellipsis for p in parts]
    if (spare := x.ndim - sum(taken)) < 0:
        raise BadIndexError(f"There are too many indices for shape {x.shape}.")
    basic: list[Any] = []
    indices: dict[int, Array] = {}
    axis = kept = 0  # of `x`, and of the view
    together: list[tuple[int, int]] = []  # integers count as arrays for this
    for number, (part, count) in enumerate(zip(parts, taken, strict=True)):
        if not _is_basic(part) or isinstance(part, int | np.integer):
            together.append((number, kept))
        if _is_basic(part):
            basic.append(part)
            count = spare if part is Ellipsis else count
            kept += 1 if part is None else 0 if isinstance(part, int | np.integer) else count
        else:
            if _is_mask(part):
                _check_mask(x, part, axis)
                found = nonzero(array_of(part if part.ndim else part[None], x))
            else:
                found = (_on_device(x, part, axis),)
            basic += [slice(None)] * count or [None]
            indices |= dict(enumerate(found, kept))
            kept += len(found)
        axis += count
    is_together = together[-1][0] - together[0][0] == len(together) - 1
    is_distinct = [_is_mask(part) for part in parts if not _is_basic(part)] == [True]
    return _Selection(x[tuple(basic)], indices, together[0][1] if is_together else 0, is_distinct)


def getitem(x: Array, key: Any) -> Array:
    if type(key) is Array and key.dtype.kind in "iu":
        return _rows(x, key)
    parts = _parts(x, key)
    if (
        len(parts) == 1
        and _is_mask(mask := parts[0])
        and mask.shape == x.shape
        and not x.dtype.names
    ):
        mask, x = in_c_order(array_of(mask, x)), in_c_order(x)
        return _rows(x, compact(mask)) if current_tape() else compact(mask, x)
    return _selection(x, parts).read()


@replayed
def _rows(x: Array, index: Array) -> Array:
    return _selection(x, _parts(x, index)).read()


def setitem(x: Array, key: Any, given: Any) -> None:
    if not x.writable:
        raise ArgumentError(f"{x!r} is read-only. Write to a copy of it.")
    value = imported(given)
    if dtypes.number_rank(value) is not None:
        value = rt.full((), value, x.dtype, x.runtime)
    elif type(value) is not Array:
        value = rt.asarray(value, x.runtime, dtype=x.dtype)
    _assign(x, key, value)


@replayed
def _assign(x: Array, key: Any, value: Array) -> Array:
    choose_stream("assignment", [x, value])
    dtypes.require_castable("An assignment", value.dtype, x.dtype)
    value = copied(value, x.dtype) if overlaps(value, x) else as_dtype(value, x.dtype)
    parts = [copied(p) if type(p) is Array and overlaps(p, x) else p for p in _parts(x, key)]
    if len(parts) == 1 and _is_mask(mask := parts[0]) and not x.dtype.names:
        _check_mask(x, mask, 0)
        rest = x.shape[mask.ndim :]
        if (
            mask.size and math.prod(value.shape[: value.ndim - len(rest)]) == 1
        ):  # no count is needed
            mask = array_of(mask, x)[..., *[None] * len(rest)]
            pointwise(formulas.where, x, [mask, _fitted(value, rest), x])
            return x
    selection = _selection(x, parts)
    operands = [Table(selection.view), _fitted(value, selection.shape), *selection.operands()]
    if selection.is_distinct or value.size == 1:
        pointwise(lookups.scatter, selection.shape, operands)
    elif workers_of(x.runtime).lanes == 1 and selection.shape == selection.common:
        # One thread that stores in order beats an atomic for each element.
        span, shape = span_of(selection.view), selection.shape
        places = computed(lookups.place, x, shape, index_dtype(span.size), *selection.operands())
        lookups.scatter_in_order[1, 1](span, places.ravel(), in_c_order(_fitted(value, shape)))
    else:
        pointwise(lookups.scatter_if_last, selection.shape, [*_last_writers(selection), *operands])
    return x


def _fitted(value: Array, shape: Shape) -> Array:
    try:
        return value.broadcast_to(shape)
    except ArgumentError:
        raise ArgumentError(
            f"Cannot assign shape {value.shape} to a selection of shape {shape}."
        ) from None


def _last_writers(selection: _Selection) -> list[Any]:
    """Finds which of equal indices comes last, whose value NumPy would leave."""
    view, common = selection.view, selection.common
    extents = tuple(view.shape[axis] for axis in selection.indices)
    terms = zip(
        selection.indices.values(), extents, contiguous(extents, object).strides, strict=True
    )
    operands = (part for term in terms for part in term)
    cells = computed(lookups.place, view, common, index_dtype(math.prod(extents)), 0, *operands)
    last_writers = Table(temporary(view.runtime, (math.prod(extents),), index_dtype(cells.size)))
    order = contiguous(common, object).strides
    pointwise(lookups.clear_writer, common, [last_writers, cells])
    pointwise(lookups.mark_last_writer, common, [last_writers, cells, Position(order)])
    return [
        last_writers,
        selection.aligned(cells),
        Position(selection.spread((0,) * view.ndim, order)),
    ]


def nonzero(x: Any, /) -> tuple[Array, ...]:
    """For each axis, the indices of the elements that are not zero. It waits for their count."""
    x = array_of(x)
    if not x.ndim:
        raise ArgumentError("nonzero: x has shape (), but needs at least one axis.")
    places = compact(in_c_order(as_dtype(x, BOOL)))
    if x.ndim == 1:
        return (places,)
    return tuple(
        computed(lookups.coordinate, x, places.shape, places.dtype, places, stride, extent)
        for stride, extent in zip(contiguous(x.shape, object).strides, x.shape, strict=True)
    )


def _integers(operation: str, x: Array, indices: Any, axis: int) -> Array:
    index = _index_array(x, indices)
    dtypes.require_kind(operation, index.dtype, "iu")
    return _on_device(x, index, axis)


@replayed
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Array:
    """The elements at these indices along an axis, or with None, in C order."""
    x = array_of(x, indices if type(indices) is Array else None)
    x, axis = (in_c_order(x), 0) if axis is None else (x, axis_index("take", axis, x.shape))
    return _Selection(x, {axis: _integers("take", x, indices, axis)}, axis).read()


@replayed
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Array:
    """From each line along an axis, the elements at that line's own indices."""
    x = array_of(x, indices if type(indices) is Array else None)
    axis = axis_index("take_along_axis", axis, x.shape)
    index, layout = _integers("take_along_axis", x, indices, axis), layout_of(x)
    if index.ndim != x.ndim:
        raise ArgumentError(
            f"take_along_axis: the shapes {x.shape} and {index.shape} need as many axes."
        )
    lines = (*x.shape[:axis], index.shape[axis], *x.shape[axis + 1 :])
    shape = broadcast_shape("take_along_axis", lines, index.shape)
    strides = (0 if a == axis or x.shape[a] == 1 else s for a, s in enumerate(layout.strides))
    operands = Position(tuple(strides), layout.first), index, x.shape[axis], layout.strides[axis]
    return computed(lookups.gather, x, shape, x.dtype, Table(x), *operands)
