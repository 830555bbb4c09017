"""Sums and maxima. Long runs are cut into chunks, whose results a second launch combines."""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.blas.dispatch import strided_view
from treadle.blas.geometry import contiguous, permuted
from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.launching import interned, library_kernel
from treadle.blas.kernels.summation import (
    PAIRWISE_TERMS,
    carry_every,
    period_for,
    whole_sum,
)
from treadle.blas.problems import Operand, Run
from treadle.compiler import Const, block_idx, func, thread_idx, warp
from treadle.compiler.language import ops
from treadle.core import ceil_div
from treadle.runtime import Array
from treadle.runtime.extend import temporary

_COLUMN_THREADS = 64
_STEPS = 256  # values that one thread takes


class _Reduction(NamedTuple):
    dtype: type[Any]
    is_max: bool
    is_float: bool
    identity: float
    period: int


def plan_reduce(values: Operand, is_max: bool, dtype: type[Any]) -> tuple[Operand, Run]:
    """Reduces all but the first two axes. Returns the view of `values` that the function takes."""
    is_float = issubclass(dtype, np.floating)
    lowest = -math.inf if is_float else int(np.iinfo(dtype).min)
    outer, inner, *reduced = values.shape
    count = math.prod(reduced)
    by_column = inner > 1 and (count < 8 or (values.strides[1] == 1 and inner >= WARP // 2))
    step = 1 if by_column else WARP
    period = period_for(count, PAIRWISE_TERMS * step) if is_float and not is_max else 0
    config = interned(_Reduction(dtype, is_max, is_float, lowest if is_max else 0, period))
    chunks = max(ceil_div(count, _STEPS * step), 1)
    if by_column:
        view = permuted(values, (0, *range(2, len(values.shape)), 1))
        launch = _by_column[outer * chunks * ceil_div(inner, _COLUMN_THREADS), _COLUMN_THREADS]
    else:
        view, launch = values, _by_row[outer * inner * chunks, WARP]
    if chunks == 1:
        return view, lambda x, out: launch(x, out, count, 1, config)

    shape = (outer, chunks, inner)
    rest, finish = plan_reduce(permuted(contiguous(shape, dtype), (0, 2, 1)), is_max, dtype)

    def run(x: Array, out: Array) -> None:
        partials = temporary(x.runtime, shape, np.dtype(dtype))
        launch(x, partials, count, chunks, config)
        finish(strided_view(partials, rest), out)

    return view, run


@func
def _combine(total: Any, value: Any, config: Any) -> Any:
    value = config.dtype(value)
    if not config.is_max:
        return total + value
    elif config.is_float:
        return ops.select(math.isnan(value) | (value > total), value, total)
    else:
        return max(total, value)


@func
def _position(index: Any, shape: Any) -> Any:
    """A flat index as one for each axis of `shape`."""
    position: Any = ()
    for extent in reversed(shape[1:]):
        position = (index % extent, *position)
        index //= extent
    return (index, *position)


@func
def _store(out: Any, outer: Any, chunk: Any, inner: Any, total: Any) -> None:
    if out.ndim == 2:
        out[outer, inner] = total
    else:
        out[outer, chunk, inner] = total


@library_kernel
def _by_row(x: Any, out: Any, count: Any, chunks: Any, config: Const) -> None:
    outer, inner, chunk = _position(block_idx.x, (x.shape[0], x.shape[1], chunks))
    values = x[outer, inner]
    total = part = config.dtype(config.identity)
    first = chunk * _STEPS * WARP
    for start in range(first, min(first + _STEPS * WARP, count), WARP):
        total, part = carry_every(config.period, start, total, part)
        i = start + thread_idx.x
        if i < count:
            part = _combine(part, values[_position(i, values.shape)], config)
    total = whole_sum(config.period, total, part)
    if not config.is_max:
        total = warp.sum(total)
    else:
        any_nan = warp.any(math.isnan(total)) if config.is_float else False
        total = warp.max(total)
        if any_nan:
            total = config.dtype(math.nan)
    if thread_idx.x == 0:
        _store(out, outer, chunk, inner, total)


@library_kernel
def _by_column(x: Any, out: Any, count: Any, chunks: Any, config: Const) -> None:
    across = ceil_div(x.shape[-1], _COLUMN_THREADS)
    outer, chunk, block = _position(block_idx.x, (x.shape[0], chunks, across))
    inner = block * _COLUMN_THREADS + thread_idx.x
    if inner < x.shape[-1]:
        total = part = config.dtype(config.identity)
        for i in range(chunk * _STEPS, min((chunk + 1) * _STEPS, count)):
            total, part = carry_every(config.period, i, total, part)
            part = _combine(part, x[(outer, *_position(i, x.shape[1:-1]), inner)], config)
        _store(out, outer, chunk, inner, whole_sum(config.period, total, part))
