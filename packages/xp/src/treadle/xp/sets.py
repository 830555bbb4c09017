"""The distinct values of an array, in sorted order. Each NaN is one. These wait for the count."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from treadle.blas.kernels.walks import Position, Table
from treadle.blas.portable.pointwise import pointwise
from treadle.runtime import Array
from treadle.runtime.extend import temporary
from treadle.xp import dtypes
from treadle.xp.elementwise import imag, real
from treadle.xp.indexing import take
from treadle.xp.kernels import lookups
from treadle.xp.kernels.compaction import compact
from treadle.xp.kernels.radix import sort_rows
from treadle.xp.operands import array_of, computed, in_c_order
from treadle.xp.sorting import argsort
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


class _Runs:
    """The runs of equal values in a sorted copy."""

    def __init__(self, operation: str, given: Any, with_order: bool) -> None:
        x = array_of(given)
        dtypes.require_kind(operation, x.dtype, "biufc")
        self.shape, flat = x.shape, in_c_order(x)
        order: Array | None
        if x.dtype.kind == "c":
            order = argsort(imag(flat))
            order = take(order, argsort(real(take(flat, order))))
            self.sorted = take(flat, order)
        else:
            values, order = sort_rows(flat[None], False, with_order)
            self.sorted = values[0]
        self.order = None if order is None else order.ravel()
        operands = Table(self.sorted), Position((1,))
        self.is_start = computed(lookups.starts_run, x, flat.shape, dtypes.BOOL, *operands)

    @cached_property
    def starts(self) -> Array:
        return compact(self.is_start)

    def values(self) -> Array:
        return take(self.sorted, self.starts)

    def counts(self) -> Array:
        starts, count = self.starts, self.sorted.size
        operands = Table(starts), Position((1,)), count
        return computed(lookups.run_length, starts, starts.shape, starts.dtype, *operands)

    def inverse(self) -> Array:
        size = self.sorted.size
        out = temporary(self.sorted.runtime, (size,), dtypes.index_dtype(size))
        numbers = cumulative_sum(self.is_start, dtype=out.dtype)
        pointwise(lookups.number_run, (size,), [Table(out), self.order, numbers])
        return out.reshape(self.shape)


def unique_values(x: Any, /) -> Array:
    """The distinct values."""
    runs = _Runs("unique_values", x, False)
    return compact(runs.is_start, runs.sorted)


def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    runs = _Runs("unique_counts", x, False)
    return UniqueCounts(runs.values(), runs.counts())


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct values, and each element's index among them."""
    runs = _Runs("unique_inverse", x, True)
    return UniqueInverse(runs.values(), runs.inverse())


def unique_all(x: Any, /) -> UniqueAll:
    """The distinct values, where each first occurs, each element's index among them, and counts."""
    runs = _Runs("unique_all", x, True)
    return UniqueAll(runs.values(), take(runs.order, runs.starts), runs.inverse(), runs.counts())
