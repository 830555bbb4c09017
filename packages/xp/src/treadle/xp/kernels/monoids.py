"""What reductions and scans combine, beyond the sums and maxima of `blas`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treadle.blas.portable.reduce import Monoid, maximum_of
from treadle.compiler import func
from treadle.compiler.language import ops


@func
def _multiply(a: Any, b: Any) -> Any:
    return (a[0] * b[0],)


@func
def _smaller(a: Any, b: Any) -> Any:
    if isinstance(a[0], float):
        return (ops.select(math.isnan(b[0]) | (b[0] < a[0]), b[0], a[0]),)
    return (min(a[0], b[0]),)


@func
def _either(a: Any, b: Any) -> Any:
    return (a[0] | b[0],)


@func
def _both(a: Any, b: Any) -> Any:
    return (a[0] & b[0],)


@func
def _first_best(a: Any, b: Any, is_better: Any, is_worse: Any) -> Any:
    """Of two values with their indices. A NaN beats every number."""
    if isinstance(a[0], float):
        is_better |= math.isnan(b[0]) & ~math.isnan(a[0])
        is_worse |= math.isnan(a[0]) & ~math.isnan(b[0])
    takes = is_better | (~is_worse & (b[1] < a[1]))
    return ops.select(takes, b[0], a[0]), ops.select(takes, a[1].dtype(b[1]), a[1])


@func
def _first_largest(a: Any, b: Any) -> Any:
    return _first_best(a, b, b[0] > a[0], b[0] < a[0])


@func
def _first_smallest(a: Any, b: Any) -> Any:
    return _first_best(a, b, b[0] < a[0], b[0] > a[0])


ANY = Monoid(_either, (np.False_,))
ALL = Monoid(_both, (np.True_,))


def product_of(dtype: type[Any]) -> Monoid:
    return Monoid(_multiply, (dtype(1),))


def minimum_of(dtype: type[Any]) -> Monoid:
    highest = math.inf if issubclass(dtype, np.floating) else np.iinfo(dtype).max
    return Monoid(_smaller, (dtype(highest),))


def place_of_best(is_largest: bool, dtype: type[Any], index: type[Any]) -> Monoid:
    (worst,) = (maximum_of if is_largest else minimum_of)(dtype).identity
    combine = _first_largest if is_largest else _first_smallest
    return Monoid(combine, (worst, index(np.iinfo(index).max)))


@func
def squared_distance(value: Any, mean: Any) -> Any:
    gap = value - mean
    return (gap.real * gap.real + gap.imag * gap.imag if isinstance(gap, complex) else gap * gap,)


@func
def product(a: Any, b: Any) -> Any:
    return (a * b,)


@func
def conjugate_product(a: Any, b: Any) -> Any:
    return (a.conjugate() * b,)
