"""Matmul as dot products, with the lanes along K: for few rows and (N, K) weights as they lie."""

from typing import Any, NamedTuple

from treadle.blas.kernels.epilogue import Epilogue, batch_terms, finish
from treadle.blas.kernels.launching import wide_kernel, with_constants
from treadle.blas.kernels.operands import Decoder, batch_item
from treadle.blas.kernels.summation import (
    carry,
    period_for,
)
from treadle.blas.provider import Encoding, Matmul, Run
from treadle.compiler import Const, block_idx, fma, func, local, prefetch, shared, thread_idx
from treadle.core import ceil_div
from treadle_cpu.blas import tuning
from treadle_cpu.blas.transposing import along_k, sum_each
from treadle_cpu.blas.tuning import DOT_COLUMNS, DOT_ROWS, HEIGHT_RANGES, TILE_ROWS, Tile


class _Dots(NamedTuple):
    tile: Tile  # `vectors` counts the columns of b in a register tile
    heights: tuple[tuple[int, int], ...]
    epilogue: Epilogue
    a_decoder: Decoder
    b_decoder: Decoder
    period: int


def suits(problem: Matmul) -> bool:
    along_rows = problem.encoding.transposed and not problem.a_transposed
    return along_rows and (problem.m <= DOT_ROWS or problem.n <= DOT_COLUMNS)


def plan_dots(problem: Matmul, tile: Tile) -> Run:
    # One row has too few sums to hide the latency of a multiply-add, unless it takes more columns.
    is_one_row = problem.m == 1 and tile.vectors < tuning.ONE_ROW_COLUMNS
    vectors = tuning.ONE_ROW_COLUMNS if is_one_row else tile.vectors
    steps = tuning.VECTOR_DOT_PERIOD if problem.m == problem.n == 1 else tuning.DOT_PERIOD
    config = _Dots(
        tile._replace(vectors=1 if problem.n == 1 else min(vectors, tile.lanes)),
        HEIGHT_RANGES[:1] if is_one_row else HEIGHT_RANGES,
        Epilogue.of(problem),
        Decoder(tile.dtype, Encoding(transposed=True)),
        Decoder.of(tile.dtype, problem.b.dtype, problem.encoding),
        period_for(problem.k, steps * tile.lanes),
    )
    columns = problem.out.shape[-1]
    grid = (ceil_div(columns, tile.lanes), ceil_div(problem.m, DOT_ROWS), problem.batches)
    launch = _dots[grid, tile.lanes]
    return with_constants(launch, config)


@func
def _step(tile: Any, a: Any, b: Any, k: Any, end: Any, height: Any, config: Any) -> None:
    """`a` and `b` are (matrix, first, last). `end` is None for a whole vector."""
    dtype, lanes, columns = config.tile
    b_rows = local(columns, dtype)
    for j in range(columns):
        n = min(b[1] + j, b[2])
        b_rows[j] = along_k(b[0], k, n, config.b_decoder, lanes, end)
        prefetch(b[0][0], (n + columns, k >> 1 if config.b_decoder.encoding.nibbles else k))
    for i in range(height):
        values = along_k(a[0], k, min(a[1] + i, a[2]), config.a_decoder, lanes, end)
        for j in range(columns):
            tile[i, j] = fma(values, b_rows[j], tile[i, j])


@func
def _multiply(partials: Any, a: Any, b: Any, depth: Any, height: Any, config: Any) -> None:
    dtype, lanes, columns = config.tile
    tile = local((height, columns), dtype)
    for i in range(height):
        for j in range(columns):
            tile[i, j] = 0
            if config.period:
                partials[i, j, thread_idx.x] = 0
    whole = depth // lanes * lanes
    if config.period:
        for first in range(0, whole, config.period):
            for k in range(first, min(first + config.period, whole), lanes):
                _step(tile, a, b, k, None, height, config)
            for i in range(height):
                for j in range(columns):
                    at = (i, j, thread_idx.x)
                    partials[at], tile[i, j] = carry(partials[at], tile[i, j])
    else:
        for k in range(0, whole, lanes):
            _step(tile, a, b, k, None, height, config)
    if whole < depth:
        _step(tile, a, b, whole, depth, height, config)
    for i in range(height):
        for j in range(columns):
            at = (i, j, thread_idx.x)
            partials[at] = partials[at] + tile[i, j] if config.period else tile[i, j]


@wide_kernel
def _dots(
    all_a: Any,
    all_b: Any,
    group_scales: Any,
    zero_points: Any,
    bias: Any,
    c: Any,
    scale_a: Any,
    scale_b: Any,
    scale_out: Any,
    all_out: Any,
    alpha: Any,
    beta: Any,
    gain: Any,
    config: Const,
) -> None:
    dtype, lanes, tile_columns = config.tile
    halves = config.epilogue.halves
    a, out = batch_item(all_a, block_idx.z), batch_item(all_out, block_idx.z)
    matrix = (batch_item(all_b, block_idx.z), group_scales, zero_points)
    top, left = block_idx.y * DOT_ROWS, block_idx.x * lanes
    rows, columns = min(DOT_ROWS, out.shape[0] - top), min(lanes, out.shape[1] - left)
    partials = shared((halves, DOT_ROWS, lanes, lanes), dtype)  # by row, column and lane

    for half in range(halves):
        n = left + half * out.shape[1]
        for column in range(0, columns, tile_columns):
            b_rows = (matrix, n + column, n + columns - 1)
            for row in range(0, rows, TILE_ROWS):
                a_rows = ((a, None, None), top + row, top + rows - 1)
                for shorter, height in config.heights:
                    if shorter < min(rows - row, TILE_ROWS) <= height:
                        target = partials[half, row:, column:]
                        _multiply(target, a_rows, b_rows, a.shape[1], height, config)

    terms = batch_terms(bias, c, scale_a, scale_b, block_idx.z)
    factors = (dtype(alpha) * config.b_decoder.factor, beta, gain, scale_out)
    square, totals = local(lanes, dtype), local(halves, dtype)
    for row in range(rows):
        for half in range(halves):
            for j in range(lanes):
                square[j] = partials[half, row, min(j, columns - 1), thread_idx.x]
            totals[half] = sum_each(square, lanes)
        if thread_idx.x < columns:
            m, n = top + row, left + thread_idx.x
            finish(out, m, n, totals[0], totals[halves - 1], terms, factors, config.epilogue)
