"""Softmax and the norms: one block for each row."""

import math
from typing import Any, NamedTuple

from treadle.blas.kernels.activations import exp_of_negative, larger
from treadle.blas.kernels.blocks import block_max, block_sum
from treadle.blas.kernels.launching import interned, library_kernel
from treadle.blas.kernels.summation import (
    PAIRWISE_TERMS,
    carry_every,
    whole_sum,
)
from treadle.blas.problems import Normalize, Run
from treadle.compiler import Const, block_idx, func, prefetch, shared, thread_idx, warp


class _Rows(NamedTuple):
    dtype: type[Any]
    threads: int
    centered: bool
    kept: int
    line: int
    period: int


def plan_rows(problem: Normalize, threads: int, kept: int = 0, line_bytes: int = 0) -> Run:
    """Softmax keeps a row's exponentials in shared memory if there are at most `kept`.

    With `line_bytes`, a block prefetches its results and the row that follows its own.
    """
    *rows, columns = problem.x.shape
    line = line_bytes // problem.x.dtype(0).itemsize if problem.x.strides[-1] == 1 else 0
    centered = problem.kind == "layer_norm"
    kept = kept if columns <= kept else 0
    period = PAIRWISE_TERMS * threads if columns > 2 * PAIRWISE_TERMS * threads else 0
    config = interned(_Rows(problem.accumulator, threads, centered, kept, line, period))
    if problem.kind == "softmax":
        softmax = _softmax[math.prod(rows), threads]
        return lambda x, weight, bias, out, eps: softmax(x, out, config)
    norm = _norm[math.prod(rows), threads]
    return lambda x, weight, bias, out, eps: norm(x, weight, bias, out, eps, config)


@func
def _row(array: Any, index: Any) -> Any:
    if array.ndim == 2:
        return array[index]
    else:
        return array[index // array.shape[1], index % array.shape[1]]


@func
def _prefetch_step(array: Any, start: Any, config: Any) -> None:
    if config.line:
        for offset in range(0, config.threads, config.line):
            prefetch(array, start + offset)


@library_kernel
def _softmax(x: Any, out: Any, config: Const) -> None:
    source, target = _row(x, block_idx.x), _row(out, block_idx.x)
    following = _row(x, block_idx.x + 1)
    dtype, threads, columns = config.dtype, config.threads, source.size
    kept = shared(config.kept, dtype) if config.kept else None

    top = dtype(-math.inf)
    for start in range(0, columns, threads):
        i = start + thread_idx.x
        if i < columns:
            top = larger(dtype(source[i]), top)
    top = block_max(top, threads)

    total, part = dtype(0), dtype(0)
    for start in range(0, columns, threads):
        total, part = carry_every(config.period, start, total, part)
        _prefetch_step(following, start, config)
        _prefetch_step(target, start, config)
        i = start + thread_idx.x
        if i < columns:
            weight = exp_of_negative(dtype(source[i]) - top, dtype)
            part += weight
            if kept is not None:
                kept[i] = weight
    factor = 1 / block_sum(whole_sum(config.period, total, part), threads)

    for start in range(0, columns, threads):
        i = start + thread_idx.x
        if i < columns:
            weight = exp_of_negative(dtype(source[i]) - top, dtype) if kept is None else kept[i]
            target[i] = weight * factor


@library_kernel
def _norm(x: Any, weight: Any, bias: Any, out: Any, eps: Any, config: Const) -> None:
    source, target = _row(x, block_idx.x), _row(out, block_idx.x)
    following = _row(x, block_idx.x + 1)
    dtype, threads, columns = config.dtype, config.threads, source.size

    mean = dtype(0)
    if config.centered:
        # Summing differences keeps the digits of a row that lies far from zero.
        first, total, part = dtype(source[0]), dtype(0), dtype(0)
        for start in range(0, columns, threads):
            total, part = carry_every(config.period, start, total, part)
            _prefetch_step(target, start, config)
            i = start + thread_idx.x
            if i < columns:
                part += dtype(source[i]) - first
        mean = first + block_sum(whole_sum(config.period, total, part), threads) / dtype(columns)
        warp.sync()  # in place, the first element must not change until every lane has read it

    total, part = dtype(0), dtype(0)
    for start in range(0, columns, threads):
        total, part = carry_every(config.period, start, total, part)
        _prefetch_step(following, start, config)
        i = start + thread_idx.x
        if i < columns:
            value = dtype(source[i]) - mean
            part += value * value
    squares = block_sum(whole_sum(config.period, total, part), threads)
    factor = 1 / math.sqrt(squares / dtype(columns) + dtype(eps))

    for start in range(0, columns, threads):
        i = start + thread_idx.x
        if i < columns:
            value = (dtype(source[i]) - mean) * factor
            if weight is not None:
                value *= dtype(weight[i])
            if bias is not None:
                value += dtype(bias[i])
            target[i] = value
