"""Sorting, selecting and searching. NaN counts as the largest value."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from treadle.blas.geometry import axis_index
from treadle.blas.kernels.accessors import Cast, Constant, Table
from treadle.core import ArgumentError
from treadle.runtime import Array
from treadle.runtime.extend import temporary
from treadle.runtime.internal import compile_ahead, current_tape, replayed
from treadle.xp import dtypes
from treadle.xp.elementwise import comparable
from treadle.xp.indexing import take, take_along_axis
from treadle.xp.kernels import lookups
from treadle.xp.kernels.radix import LONG_ROW, SHORT_ROW, largest_of_rows, sort_rows
from treadle.xp.manipulation import moveaxis
from treadle.xp.operands import array_of, arrays_and_numbers, computed, in_c_order, integer


class TopK(NamedTuple):
    values: Array
    indices: Array


class _Lines:
    """The lines along an axis, as the rows of a matrix."""

    def __init__(self, operation: str, given: Any, axis: Any) -> None:
        x = array_of(given)
        dtypes.require_kind(operation, x.dtype, "biuf")
        self.axis = axis_index(operation, axis, x.shape)
        turned = moveaxis(x, self.axis, -1)
        self.others = turned.shape[:-1]
        self.rows = in_c_order(turned, (math.prod(self.others), turned.shape[-1]))

    def restored(self, rows: Array | None) -> Array:
        assert rows is not None
        result = moveaxis(rows.reshape(*self.others, rows.shape[1]), -1, self.axis)
        return in_c_order(result, result.shape)


def sorted_rows(
    rows: Array, descending: bool, with_indices: bool, k: int | None = None
) -> tuple[Array, Array | None]:
    """As `sort_rows`, or with `k`, only the largest. A gradient can pass through the values."""
    is_taped = bool(current_tape())  # a tape can follow a gather, but not a radix sort
    values, indices = (
        sort_rows(rows, descending, with_indices or is_taped) if k is None else _largest(rows, k)
    )
    return take_along_axis(rows, indices) if is_taped else values, indices


@replayed
def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """A sorted copy. It is always stable."""
    lines = _Lines("sort", x, axis)
    return lines.restored(sorted_rows(lines.rows, bool(descending), False)[0])


@replayed
def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort `x`. Equal values always keep their order."""
    lines = _Lines("argsort", x, axis)
    return lines.restored(sort_rows(lines.rows, bool(descending), True)[1])


@replayed
def top_k(x: Any, k: int, /, *, axis: int = -1) -> TopK:
    """The `k` largest values along an axis, largest first, and their indices.

    Of equal values, the earlier comes first.
    """
    lines = _Lines("top_k", x, axis)
    rows, k = lines.rows, integer("top_k", "k", k)
    if not 0 <= k <= rows.shape[1]:
        raise ArgumentError(f"top_k: k is {k}, but axis {axis} has {rows.shape[1]} elements.")

    def both_ways() -> None:
        for width in (SHORT_ROW, LONG_ROW):
            _largest(temporary(rows.runtime, (2, width), rows.dtype), 2)

    compile_ahead(rows.runtime, (top_k, rows.dtype), both_ways)
    values, indices = sorted_rows(rows, True, True, k)
    return TopK(lines.restored(values), lines.restored(indices))


def _largest(rows: Array, k: int) -> tuple[Array, Array]:
    if rows.shape[1] <= SHORT_ROW or not k * rows.size:
        values, indices = sort_rows(rows, True, True)
        assert indices is not None
        return in_c_order(values[:, :k], (len(rows), k)), in_c_order(indices[:, :k], (len(rows), k))
    values, indices = largest_of_rows(rows, k)
    values, order = sort_rows(values, True, True)
    return values, take_along_axis(indices, order)


@replayed
def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Array:
    """Where each of `x2` would go in the sorted vector `x1`: before or after its equals."""
    x1 = array_of(x1, x2 if type(x2) is Array else None)
    if x1.ndim != 1 or side not in ("left", "right"):
        raise ArgumentError(
            'searchsorted takes a vector and the side "left" or "right", not shape '
            f"{x1.shape} and {side!r}."
        )
    entries = in_c_order(x1) if sorter is None else take(x1, sorter)
    if entries.shape != x1.shape:
        raise ArgumentError(
            f"searchsorted: sorter has shape {entries.shape}, but x1 has {x1.shape}."
        )
    _, sought = arrays_and_numbers("searchsorted", entries, x2)
    for each in (entries, sought):
        dtypes.require_kind("searchsorted", dtypes.own_dtype(each), "biuf")
    reading, value = comparable("searchsorted", entries, sought)
    options = Constant(reading.dtype if type(reading) is Cast else None), Constant(side == "right")
    shape, index = sought.shape if type(sought) is Array else (), dtypes.index_dtype(x1.size)
    return computed(lookups.search, x1, shape, index, Table(entries), value, *options)
