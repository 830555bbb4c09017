"""Flash attention with the lanes along the queries.

Scores and results are kept transposed. So keys and values are read as they lie, one broadcast
element at a time, and the softmax needs no reduction across lanes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.blas.kernels.activations import exp_of_negative, larger
from treadle.blas.kernels.launching import wide_kernel, with_constants
from treadle.blas.kernels.operands import Decoder, cached_row, key_count
from treadle.blas.kernels.scores import (
    capped,
    finite_or_zero,
    first_key,
    key_room,
    masked,
    next_top,
    visible_keys,
)
from treadle.blas.kernels.summation import (
    carry,
    period_for,
)
from treadle.blas.provider import Attention, Encoding, Run
from treadle.compiler import Const, block_idx, fma, func, local, prefetch, shared, thread_idx, warp
from treadle.compiler.language import ops
from treadle.core import ceil_div
from treadle_cpu.blas.microkernel import Product, multiply
from treadle_cpu.blas.transposing import stage_turned, turn
from treadle_cpu.blas.tuning import (
    FLASH_PERIOD,
    KEY_TILE,
    MAX_HEAD_BYTES,
    QUERY_VECTORS,
    TILE_ROWS,
    Tile,
)


class _Flash(NamedTuple):
    tile: Tile  # its columns are the block's queries
    keys_by_queries: Product
    values_by_weights: Product
    turned: Decoder
    key_width: int
    value_width: int
    causal: bool
    staged: bool  # whether keys and values are first copied to scratch memory
    mask_by_query: bool
    period: int


def head_bytes(problem: Attention) -> int:
    return (problem.k.shape[3] + problem.v.shape[3]) * np.dtype(problem.accumulator).itemsize


def plan_flash(problem: Attention, tile: Tile) -> Run:
    batches, heads, queries, key_width = problem.q.shape
    period, columns = period_for(key_room(problem), FLASH_PERIOD), queries
    if period and head_bytes(problem) > MAX_HEAD_BYTES // 2:  # leave room for the carried results
        columns = min(queries, QUERY_VECTORS // 2 * tile.lanes)
    dtype, registers = tile.dtype, tile.narrowed(columns)
    tile = tile._replace(vectors=QUERY_VECTORS).narrowed(columns)
    in_place = problem.page_table is None and problem.k.dtype is problem.v.dtype is dtype
    config = _Flash(
        tile,
        Product(registers, Decoder(dtype), tile.width),
        Product(registers, Decoder(dtype), tile.width, a_transposed=True),
        Decoder(dtype, Encoding(transposed=True)),
        key_width,
        problem.v.shape[3],
        problem.causal,
        not in_place,
        problem.mask is not None and problem.mask.strides[2] != 0,
        period,
    )
    launch = _flash[(ceil_div(queries, tile.width), heads, batches), tile.lanes]
    return with_constants(launch, config)


@func
def _rows_of(
    cache: Any, scales: Any, sequence: Any, start: Any, count: Any, width: Any, config: Any
) -> Any:
    """A matrix that holds these keys or values, and the row of the first."""
    page_table, batch, head = sequence
    if config.staged:
        staged = shared((KEY_TILE, width), config.tile.dtype)
        for i in range(count):
            row = cached_row(cache, page_table, batch, head, start + i)
            scale = 1 if scales is None else cached_row(scales, page_table, batch, head, start + i)
            for left in range(0, width, config.tile.lanes):
                if left + thread_idx.x < width:
                    staged[i, left + thread_idx.x] = staged.dtype(row[left + thread_idx.x]) * scale
        warp.sync()
        return staged, 0
    else:
        return cache[batch, head], start


@func
def _prefetch_row(cache: Any, sequence: Any, position: Any, width: Any, lanes: Any) -> None:
    page_table, batch, head = sequence
    if page_table is None:
        for left in range(0, width, lanes):
            prefetch(cache, (batch, head, position, left))


@func
def _apply_mask(
    scores: Any, mask: Any, first: Any, queries: Any, start: Any, count: Any, config: Any
) -> None:
    dtype, lanes, vectors = config.tile
    if config.mask_by_query:
        turned = shared((KEY_TILE, lanes * vectors), dtype)
        stage_turned(turned, (mask, None, None), start, count, first, queries, config.turned, lanes)
    for j in range(count):
        for v in range(vectors):
            column = v * lanes + thread_idx.x
            staged = min(v, (queries - 1) // lanes) * lanes + thread_idx.x  # no other is written
            entry = turned[j, staged] if config.mask_by_query else mask[0, start + j]
            scores[j, column] = masked(scores[j, column], entry, mask.dtype)


@func
def _hide(scores: Any, count: Any, seen: Any, window: Any, config: Any) -> None:
    """The first query sees the rows before `seen`, and each later query one more."""
    dtype, lanes, vectors = config.tile
    for j in range(max(seen, 0), count):
        for i in range(vectors):
            column = i * lanes + thread_idx.x
            scores[j, column] = ops.select(j < seen + column, scores[j, column], dtype(-math.inf))
    if window is not None:
        for j in range(min(seen + lanes * vectors - window, count)):
            for i in range(vectors):
                column = i * lanes + thread_idx.x
                is_near = j >= seen + column - window
                scores[j, column] = ops.select(is_near, scores[j, column], dtype(-math.inf))


@func
def _weigh(
    scores: Any, count: Any, tops: Any, totals: Any, corrections: Any, following: Any, config: Any
) -> None:
    """Turns scores into weights. `corrections` bring the earlier results to the same scale."""
    dtype, lanes, vectors = config.tile
    k, sequence, start, end = following
    shifts, sums = local(vectors, dtype), local(vectors, dtype)
    for i in range(vectors):
        shifts[i] = tops[i * lanes + thread_idx.x]
    for j in range(count):
        for i in range(vectors):
            shifts[i] = larger(scores[j, i * lanes + thread_idx.x], shifts[i])
    for i in range(vectors):
        column = i * lanes + thread_idx.x
        top = next_top(tops[column], shifts[i], config.period)
        shifts[i] = finite_or_zero(top)
        correction = exp_of_negative(tops[column] - shifts[i], dtype)
        tops[column], corrections[column], sums[i] = top, correction, 0
    for j in range(count):
        _prefetch_row(k, sequence, min(start + j, end - 1), config.key_width, lanes)
        for i in range(vectors):
            weight = exp_of_negative(scores[j, i * lanes + thread_idx.x] - shifts[i], dtype)
            scores[j, i * lanes + thread_idx.x] = weight
            sums[i] += weight
    for i in range(vectors):
        column = i * lanes + thread_idx.x
        totals[column] = fma(totals[column], corrections[column], sums[i])


@func
def _carry(carried: Any, results: Any, totals: Any, tops: Any, is_first: Any, config: Any) -> None:
    """`carried` has those three arrays as they were at the last carry."""
    dtype, lanes, vectors = config.tile
    old_results, old_totals, old_tops = carried
    for left in range(0, vectors * lanes, lanes):
        column = left + thread_idx.x
        old_top = dtype(-math.inf) if is_first else old_tops[column]
        correction = exp_of_negative(old_top - finite_or_zero(tops[column]), dtype)
        old_tops[column] = tops[column]
        old = dtype(0) if is_first else old_totals[column] * correction
        old_totals[column], totals[column] = carry(old, totals[column])
        for d in range(config.value_width):
            old = dtype(0) if is_first else old_results[d, column] * correction
            old_results[d, column], results[d, column] = carry(old, results[d, column])


@func
def _store(out: Any, results: Any, totals: Any, first: Any, queries: Any, config: Any) -> None:
    dtype, lanes, _ = config.tile
    square = local(lanes, dtype)
    for top in range(0, queries, lanes):
        total = totals[top + thread_idx.x]
        for left in range(0, config.value_width, lanes):
            factor = 1 / total
            for i in range(lanes):
                result = results[min(left + i, config.value_width - 1), top + thread_idx.x]
                square[i] = ops.select(total == 0, dtype(0), result * factor)
            turn(square, lanes)
            if left + thread_idx.x < config.value_width:
                for i in range(lanes):
                    if top + i < queries:
                        out[first + top + i, left + thread_idx.x] = square[i]


@wide_kernel
def _flash(
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    page_table: Any,
    lengths: Any,
    k_scales: Any,
    v_scales: Any,
    lse: Any,
    out: Any,
    scale: Any,
    window: Any,
    softcap: Any,
    config: Const,
) -> None:
    dtype, lanes, vectors = config.tile
    width, key_width, value_width = lanes * vectors, config.key_width, config.value_width
    head, batch, lane = block_idx.y, block_idx.z, thread_idx.x
    sequence = (page_table, batch, head // (q.shape[1] // k.shape[1]))
    first = block_idx.x * width
    queries = min(width, q.shape[2] - first)
    keys = key_count(k, page_table, lengths, batch)
    seen_by_first = visible_keys(first, q.shape[2], keys, config.causal)
    begin = first_key(seen_by_first, window)
    end = visible_keys(first + queries - 1, q.shape[2], keys, config.causal)

    turned_q = shared((ceil_div(key_width, lanes) * lanes, width), dtype)
    scores = shared((KEY_TILE + TILE_ROWS, width), dtype)
    results = shared((value_width + TILE_ROWS, width), dtype)
    # In memory, since the register tiles leave no room for them.
    tops, totals, corrections = shared(width, dtype), shared(width, dtype), shared(width, dtype)
    if config.period:
        carried = (shared((value_width, width), dtype), shared(width, dtype), shared(width, dtype))

    for j in range(begin, min(begin + KEY_TILE, end)):
        _prefetch_row(k, sequence, j, key_width, lanes)
    source = (q[batch, head], None, None)
    stage_turned(turned_q, source, 0, key_width, first, queries, config.turned, lanes)
    for left in range(0, width, lanes):
        for d in range(key_width):
            # A vector with no query holds leftovers, which might be denormal and so slow.
            scaled = turned_q[d, left + lane] * dtype(scale) if left < queries else dtype(0)
            turned_q[d, left + lane] = scaled
    for i in range(vectors):
        tops[i * lanes + lane], totals[i * lanes + lane] = -math.inf, 0

    for start in range(begin, end, KEY_TILE):
        count = min(KEY_TILE, end - start)
        matrix, top = _rows_of(k, k_scales, sequence, start, count, key_width, config)
        for j in range(0, count, TILE_ROWS):
            for i in range(TILE_ROWS):
                _prefetch_row(v, sequence, start + j + i, value_width, lanes)
            a, b = (matrix, top + j, 0), ((turned_q, None, None), 0)
            multiply(scores[j:], (count - j, width, key_width), a, b, config.keys_by_queries)
        if softcap is not None:
            for j in range(count):
                for left in range(0, width, lanes):
                    scores[j, left + lane] = capped(scores[j, left + lane], softcap)
        if mask is not None:
            _apply_mask(scores, mask[batch, head], first, queries, start, count, config)
        if config.causal:
            _hide(scores, count, seen_by_first - start, window, config)

        following = (k, sequence, start + KEY_TILE, end)
        _weigh(scores, count, tops, totals, corrections, following, config)

        matrix, top = _rows_of(v, v_scales, sequence, start, count, value_width, config)
        for d in range(0, value_width, TILE_ROWS):
            a, b = (matrix, d, top), ((scores, None, None), 0)
            extents, product = (value_width - d, width, count), config.values_by_weights
            multiply(results[d:], extents, a, b, product, start > begin, corrections)
        if config.period and ((start - begin + count) % config.period == 0 or start + count == end):
            _carry(carried, results, totals, tops, start - begin < config.period, config)

    if end <= 0:  # no key is visible
        for d in range(value_width):
            for left in range(0, width, lanes):
                results[d, left + lane] = 0
    elif config.period:
        results, totals, _ = carried
    _store(out[batch, head], results, totals, first, queries, config)
    if lse is not None:
        for column in range(lane, queries, lanes):
            lse[batch, head, first + column] = tops[column] + math.log(totals[column])
