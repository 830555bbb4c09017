"""Reductions over any axes. Long lines are cut into chunks, whose results are reduced in turn.

No run of additions is long, so a sum's error grows as that of NumPy's pairwise sum does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.blas.geometry import Axis
from treadle.blas.kernels.accessors import (
    Accessor,
    accessor_of,
    axes_of,
    is_wide,
    lane_cost,
    read_across,
    span_of,
)
from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.launching import struct_kernel
from treadle.blas.kernels.summation import PAIRWISE_TERMS
from treadle.blas.kernels.sweeps import Sweep, begin
from treadle.blas.portable.pointwise import copy
from treadle.compiler import Const, Func, func, thread_idx, warp
from treadle.compiler.language import ops
from treadle.runtime import Array, Kernel
from treadle.runtime.extend import temporary
from treadle.runtime.internal import compile_ahead

_DISTANCES = (16, 8, 4, 2, 1)


class Monoid(NamedTuple):
    """`combine` takes two tuples like `identity`, in any order, and gives another."""

    combine: Func
    identity: tuple[np.generic, ...]


@func
def add(a: Any, b: Any) -> Any:
    return (a[0] + b[0],)


@func
def larger(a: Any, b: Any) -> Any:
    """As in NumPy, a NaN wins."""
    if isinstance(a[0], float):
        return (ops.select(math.isnan(b[0]) | (b[0] > a[0]), b[0], a[0]),)
    return (max(a[0], b[0]),)


@func
def as_they_are(*values: Any) -> Any:
    return values


def sum_of(dtype: type[Any]) -> Monoid:
    return Monoid(add, (dtype(0),))


def maximum_of(dtype: type[Any]) -> Monoid:
    return Monoid(
        larger, (dtype(-math.inf if issubclass(dtype, np.floating) else np.iinfo(dtype).min),)
    )


def reduce(
    monoid: Monoid,
    term: Func,
    operands: Sequence[Any],
    shape: tuple[int, ...],
    axes: Sequence[int],
    outs: Sequence[Array],
    divisor: float = 1.0,
) -> None:
    """Combines `term(*operands at i)` over these axes, and divides floats by `divisor`.

    `outs` has an array for each number of the monoid, with an element for each of the other axes'.
    """
    runtime = outs[0].runtime
    direct = [
        out
        if out.is_contiguous and out.dtype == each.dtype
        else temporary(runtime, out.shape, each.dtype)
        for out, each in zip(outs, monoid.identity, strict=True)
    ]
    _reduce(
        monoid, term, [accessor_of(each, shape) for each in operands], shape, axes, direct, divisor
    )
    for out, result in zip(outs, direct, strict=True):
        if out is not result:
            copy(out, result)
    # A longer line must not cost a compile.
    key = monoid.combine, *map(type, monoid.identity)
    compile_ahead(runtime, key, lambda: _of_partials(monoid, direct, 1, direct, divisor))


def _reduce(
    monoid: Monoid,
    term: Func,
    accessors: list[Accessor],
    shape: tuple[int, ...],
    axes: Sequence[int],
    outs: Sequence[Array],
    divisor: float,
) -> None:
    """One of the reduced axes is swept. The others stay, as axes of the partial results."""
    reduced = axes_of(
        [shape[a] for a in axes], [[each.strides[a] for a in axes] for each in accessors]
    )
    if not all(axis.extent for axis in reduced) or not reduced:
        reduced = [Axis(int(not reduced), (0,) * len(accessors))]
    reduced.sort(key=lambda axis: -lane_cost(Axis(axis.extent, axis.strides[:1]), WARP))
    kept = [a for a in range(len(shape)) if a not in axes]
    every = [
        *reduced,
        *(Axis(shape[a], tuple(each.strides[a] for each in accessors)) for a in kept),
    ]
    accessors = [
        each._replace(strides=tuple(a.strides[n] for a in every))
        for n, each in enumerate(accessors)
    ]
    sweep = Sweep.of(tuple(axis.extent for axis in every), len(reduced) - 1, accessors)
    count = sweep.chunks * math.prod(axis.extent for axis in reduced[:-1])
    if count == 1:
        reduce_chunks(monoid, term, accessors, sweep, outs, divisor)
    else:
        partials = [temporary(out.runtime, (count * out.size,), out.dtype) for out in outs]
        reduce_chunks(monoid, term, accessors, sweep, partials)
        _of_partials(monoid, partials, count, outs, divisor)


def _of_partials(
    monoid: Monoid, partials: Sequence[Array], count: int, outs: Sequence[Array], divisor: float
) -> None:
    shape = count, outs[0].size
    accessors = [accessor_of(each.reshape(shape), shape) for each in partials]
    _reduce(monoid, as_they_are, accessors, shape, (0,), outs, divisor)


def reduce_chunks(
    monoid: Monoid,
    term: Func,
    accessors: Sequence[Accessor],
    sweep: Sweep,
    outs: Sequence[Array],
    divisor: float = 1.0,
) -> None:
    """Stores the result of each chunk, in the C order of `sweep.chunked`."""
    blocks, arguments = sweep.arguments(accessors)
    _kernel(is_wide(sweep.shape))[blocks, WARP](
        tuple(map(span_of, outs)),
        tuple(accessor.value for accessor in accessors),
        arguments,
        float(divisor),
        monoid,
        term,
        tuple(accessor.mode for accessor in accessors),
    )


@functools.cache
def _kernel(wide: bool) -> Kernel:
    return struct_kernel(_sweep, "reduce", wide)


def _sweep(
    outs: Any, values: Any, sweep: Any, divisor: Any, monoid: Const, term: Const, modes: Const
) -> None:
    at, combine = begin(sweep), monoid.combine
    total = monoid.identity
    for start in range(0, at.count, PAIRWISE_TERMS * at.pace):
        part = monoid.identity
        for done in range(start, min(start + PAIRWISE_TERMS * at.pace, at.count), at.pace):
            if thread_idx.x < at.limit - done * at.slope:
                operands = [
                    read_across(mode, value, first + done * step, across)
                    for mode, value, first, step, across in zip(
                        modes, values, at.firsts, at.steps, at.across, strict=True
                    )
                ]
                part = combine(part, term(*operands))
        total = combine(total, part)
    if at.is_along:
        for distance in _DISTANCES:
            total = combine(total, warp.shuffle_xor(total, distance))
    if thread_idx.x < (1 if at.is_along else at.limit):
        for out, result in zip(outs, total, strict=True):
            if isinstance(result, float | complex) and divisor != 1:
                result = result / divisor
            out[at.chunk_first + thread_idx.x * at.chunk_across] = result
