"""Reductions and running totals."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle.blas import geometry
from treadle.blas.kernels.accessors import Cast, Position
from treadle.blas.portable.pointwise import copy
from treadle.blas.portable.reduce import Monoid, as_they_are, maximum_of, reduce, sum_of
from treadle.compiler import Func
from treadle.core import ArgumentError
from treadle.core.dtypes import array_dtype
from treadle.runtime import Array, full
from treadle.runtime.extend import temporary
from treadle.runtime.internal import replayed
from treadle.xp import dtypes, elementwise
from treadle.xp.dtypes import BOOL, DType, index_dtype, kind_of, widened
from treadle.xp.kernels import monoids
from treadle.xp.kernels.scan import scan
from treadle.xp.manipulation import along, concat
from treadle.xp.operands import array_of, as_dtype, copied, integer


class _Reduction:
    def __init__(self, name: str, x: Any, axis: Any, keepdims: bool, kinds: str = "biufc") -> None:
        self.name, self.x = name, array_of(x)
        dtypes.require_kind(name, self.x.dtype, kinds)
        self.axes = geometry.axis_indices(name, axis, self.x.shape)
        self.shape = geometry.reduced_shape(self.x.shape, self.axes, keepdims)
        self.count = math.prod(self.x.shape[each] for each in self.axes)

    def of(
        self,
        monoid: Monoid,
        dtype: DType,
        operands: Sequence[Any],
        term: Func = as_they_are,
        divisor: float = 1.0,
    ) -> Array:
        """The monoid's last number, as `dtype`."""
        kinds = *(each.dtype for each in monoid.identity[:-1]), dtype
        outs = [temporary(self.x.runtime, self.shape, kind) for kind in kinds]
        reduce(monoid, term, operands, self.x.shape, self.axes, outs, divisor)
        return outs[-1]

    def total(self, monoid_of: Callable[[type[Any]], Monoid], asked: Any) -> Array:
        dtype = _total_dtype(self.name, self.x, asked)
        return self.of(monoid_of(widened(dtype).type), dtype, [Cast(self.x, dtype.type)])

    def mean(self, dtype: DType) -> Array:
        exact = widened(dtype).type
        return self.of(sum_of(exact), dtype, [Cast(self.x, exact)], divisor=self.count)


def _total_dtype(name: str, x: Array, asked: Any) -> DType:
    if asked is None:
        return widened(x.dtype) if kind_of(x.dtype) in "biu" else x.dtype
    dtypes.require_kind(name, array_dtype(asked), "iufc")
    dtypes.require_castable(name, x.dtype, array_dtype(asked))
    return array_dtype(asked)


@replayed
def sum(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The sum over some axes, or all. Integers of under 32 bits widen to that, and all wrap."""
    return _Reduction("sum", x, axis, keepdims).total(sum_of, dtype)


@replayed
def prod(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The product over some axes, or all, in the dtype that `sum` has."""
    return _Reduction("prod", x, axis, keepdims).total(monoids.product_of, dtype)


@replayed
def mean(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """The mean over some axes, or all. That of nothing is NaN."""
    reduction = _Reduction("mean", x, axis, keepdims)
    return reduction.mean(dtypes.as_float(reduction.x.dtype))


def _variance(name: str, x: Array, axis: Any, correction: Any, keepdims: bool) -> Array:
    """In two passes, which keeps the digits of values that lie far from zero."""
    reduction, exact = _Reduction(name, x, axis, keepdims), widened(dtypes.as_float(x.dtype))
    operands = Cast(x, exact.type), _Reduction(name, x, axis, True).mean(exact)
    freedom = builtins.max(reduction.count - geometry.finite(name, "correction", correction), 0)
    real = dtypes.real_part(exact)
    return reduction.of(sum_of(real.type), real, operands, monoids.squared_distance, freedom)


@replayed
def var(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The sum of squared distances from the mean, over their count less `correction`."""
    x = array_of(x)
    result = _variance("var", x, axis, correction, keepdims)
    return as_dtype(result, dtypes.real_part(dtypes.as_float(x.dtype)))


@replayed
def std(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The square root of `var`."""
    x = array_of(x)
    result = elementwise.sqrt(_variance("std", x, axis, correction, keepdims))
    return as_dtype(result, dtypes.real_part(dtypes.as_float(x.dtype)))


def _extreme(name: str, given: Any, axis: Any, keepdims: bool) -> Array:
    reduction = _Reduction(name, given, axis, keepdims, "biuf")
    x, is_largest = reduction.x, name.endswith("max")
    geometry.require_values(name, x.shape, axis)
    values = Cast(x, widened(x.dtype).type)
    if not name.startswith("arg"):
        monoid = (maximum_of if is_largest else monoids.minimum_of)(values.dtype)
        return reduction.of(monoid, x.dtype, [values])
    counted = [n if each in reduction.axes else 1 for each, n in enumerate(x.shape)]
    steps = geometry.contiguous(tuple(counted), object).strides
    places = Position(tuple(s if each in reduction.axes else 0 for each, s in enumerate(steps)))
    index = index_dtype(reduction.count)
    return reduction.of(
        monoids.place_of_best(is_largest, values.dtype, index.type), index, [values, places]
    )


@replayed
def max(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """The largest value over some axes, or all. A NaN wins."""
    return _extreme("max", x, axis, keepdims)


@replayed
def min(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """The smallest value over some axes, or all. A NaN wins."""
    return _extreme("min", x, axis, keepdims)


@replayed
def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Where the first NaN or largest value is, along an axis or in C order."""
    return _extreme("argmax", x, axis, keepdims)


@replayed
def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Where the first NaN or smallest value is, along an axis or in C order."""
    return _extreme("argmin", x, axis, keepdims)


@replayed
def any(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    reduction = _Reduction("any", x, axis, keepdims)
    return reduction.of(monoids.ANY, BOOL, [Cast(reduction.x, BOOL.type)])


@replayed
def all(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    reduction = _Reduction("all", x, axis, keepdims)
    return reduction.of(monoids.ALL, BOOL, [Cast(reduction.x, BOOL.type)])


@replayed
def count_nonzero(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """How many elements are not zero."""
    reduction = _Reduction("count_nonzero", x, axis, keepdims)
    index = index_dtype(reduction.count)
    return reduction.of(sum_of(index.type), index, [Cast(reduction.x, BOOL.type)])


def _cumulative(name: str, given: Any, axis: Any, asked: Any, include_initial: bool) -> Array:
    x = array_of(given)
    dtypes.require_kind(name, x.dtype, "biufc")
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"{name}: x has shape {x.shape}, so it needs an axis.")
    x = x if x.ndim else x[None]
    axis, dtype = geometry.axis_index(name, axis or 0, x.shape), _total_dtype(name, x, asked)
    monoid = (sum_of if name.endswith("sum") else monoids.product_of)(widened(dtype).type)
    shape = [n + (bool(include_initial) and each == axis) for each, n in enumerate(x.shape)]
    out = totals = temporary(x.runtime, tuple(shape), dtype)
    if include_initial:
        copy(along(out, axis, 0), monoid.identity[0])
        totals = along(out, axis, slice(1, None))
    scan(monoid, totals, Cast(x, dtype.type), axis)
    return out


@replayed
def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running sum along an axis, in the dtype that `sum` has."""
    return _cumulative("cumulative_sum", x, axis, dtype, include_initial)


@replayed
def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running product along an axis, in the dtype that `sum` has."""
    return _cumulative("cumulative_prod", x, axis, dtype, include_initial)


@replayed
def diff(
    x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Array:
    """Each element less the one before it, `n` times over."""
    result = array_of(x)
    axis = geometry.axis_index("diff", axis, result.shape)
    if integer("diff", "n", n) < 0:
        raise ArgumentError(f"diff: n is {n}, but must not be negative.")
    if prepend is not None or append is not None:
        edge = geometry.reduced_shape(result.shape, [axis], True)
        parts = [
            part if dtypes.number_rank(part) is None else _edge(result, edge, part)
            for part in (prepend, result, append)
            if part is not None
        ]
        result = concat(parts, axis=axis)
    less = elementwise.not_equal if result.dtype == BOOL else elementwise.subtract
    for _ in range(builtins.min(n, result.shape[axis])):
        result = less(along(result, axis, slice(1, None)), along(result, axis, slice(-1)))
    return copied(result) if result is x else result


def _edge(x: Array, shape: tuple[int, ...], number: Any) -> Array:
    return full(shape, number, dtypes.common_dtype("diff", x, number), x.runtime)
