"""The distinct values of an array, in sorted order. Each NaN is one. These wait for the count."""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle.blas.kernels.accessors import Position, Table
from treadle.blas.portable.pointwise import pointwise
from treadle.compiler import Func
from treadle.runtime import Array
from treadle.runtime.extend import temporary
from treadle.runtime.internal import replayed
from treadle.xp import dtypes
from treadle.xp.dtypes import DType
from treadle.xp.elementwise import imag, real
from treadle.xp.indexing import take
from treadle.xp.kernels import lookups
from treadle.xp.kernels.compaction import compact_with_room, first
from treadle.xp.operands import array_of, computed, in_c_order
from treadle.xp.sorting import argsort, sorted_rows
from treadle.xp.statistics import cumulative_sum


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def _sorted(flat: Array, with_order: bool) -> tuple[Array, Array | None]:
    if flat.dtype.kind == "c":
        order = argsort(imag(flat))
        order = take(order, argsort(real(take(flat, order))))
        return take(flat, order), order
    values, found = sorted_rows(flat[None], False, with_order)
    return values[0], None if found is None else found[0]


@replayed
def _runs(operation: str, given: Any, fields: tuple[str, ...]) -> tuple[Array, ...]:
    """The number of runs of equal values in a sorted copy, and these fields with room to spare."""
    x = array_of(given)
    dtypes.require_kind(operation, x.dtype, "biufc")
    values, order = _sorted(in_c_order(x), "inverse_indices" in fields)
    each = Position((1,))
    is_start = computed(lookups.starts_run, x, values.shape, dtypes.BOOL, Table(values), each)
    starts, count = compact_with_room(is_start, None)

    def by_run(function: Func, dtype: DType, operand: Any) -> Array:
        return computed(
            function, x, starts.shape, dtype, operand, Table(starts), Table(count), each
        )

    def field(name: str) -> Array:
        if name == "counts":
            return by_run(lookups.run_length, starts.dtype, x.size)
        table = values if name == "values" else order
        assert table is not None
        if name != "inverse_indices":
            return by_run(lookups.of_run, table.dtype, Table(table))
        out = temporary(x.runtime, x.shape, starts.dtype)
        numbers = cumulative_sum(is_start, dtype=out.dtype)
        pointwise(lookups.number_run, table.shape, [Table(out), table, numbers])
        return out

    return count, *map(field, fields)


def _unique(operation: str, x: Any, fields: tuple[str, ...]) -> list[Array]:
    runs, *results = _runs(operation, x, fields)
    count = runs.item()
    return [
        result if name == "inverse_indices" else first(result, count)
        for name, result in zip(fields, results, strict=True)
    ]


def unique_values(x: Any, /) -> Array:
    """The distinct values."""
    return _unique("unique_values", x, ("values",))[0]


def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    return UniqueCounts(*_unique("unique_counts", x, UniqueCounts._fields))


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct values, and each element's index among them."""
    return UniqueInverse(*_unique("unique_inverse", x, UniqueInverse._fields))


def unique_all(x: Any, /) -> UniqueAll:
    """The distinct values, where each first occurs, each element's index among them, and counts."""
    return UniqueAll(*_unique("unique_all", x, UniqueAll._fields))
