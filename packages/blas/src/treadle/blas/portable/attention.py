"""Flash attention: a block owns some queries, and keeps a running softmax over tiles of keys."""

import math
from typing import Any, NamedTuple

from treadle.blas.kernels.activations import exp_of_negative, larger
from treadle.blas.kernels.launching import library_kernel, with_constants
from treadle.blas.kernels.operands import cached_row, key_count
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
from treadle.blas.portable.split_keys import (
    note_weight,
    own_keys,
    result_row,
    split_count,
    with_splits,
)
from treadle.blas.problems import Attention, Run
from treadle.compiler import Const, block_idx, func, local, shared, sync_threads, thread_idx
from treadle.core import ceil_div

_THREADS = 128
_TILE = 32  # keys, and columns of q, k and v, in shared memory at once
_PERIOD, _THIN_PERIOD = 256, 64  # of compensated sums, for many queries and for few


class _Flash(NamedTuple):
    dtype: type[Any]
    causal: bool
    queries: int  # of a block; the threads of each share out its keys, then its result's columns
    value_tiles: int
    period: int


def plan_attention(problem: Attention) -> Run:
    batches, heads, queries, width = problem.out.shape
    in_block = 4 if queries <= 4 else 16 if queries <= 16 or width > 128 else 32
    period = period_for(key_room(problem), _THIN_PERIOD if queries <= 4 else _PERIOD)
    config = _Flash(problem.accumulator, problem.causal, in_block, ceil_div(width, _TILE), period)
    blocks = batches * heads * ceil_div(queries, in_block)
    splits = split_count(problem, blocks)
    return with_splits(with_constants(_flash[(blocks, splits), _THREADS], config), problem, splits)


@func
def _load_tile(
    tile: Any, cache: Any, scales: Any, sequence: Any, start: Any, end: Any, left: Any
) -> None:
    page_table, batch, head = sequence
    column = thread_idx.x % _TILE
    for step in range(0, _TILE, _THREADS // _TILE):
        row = step + thread_idx.x // _TILE
        value = tile.dtype(0)
        if start + row < end and left + column < cache.shape[3]:
            value = tile.dtype(
                cached_row(cache, page_table, batch, head, start + row)[left + column]
            )
            if scales is not None:
                value *= cached_row(scales, page_table, batch, head, start + row)
        tile[row, column] = value


@library_kernel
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
    dtype, sharers = config.dtype, _THREADS // config.queries
    each = _TILE // sharers
    heads, queries, width = q.shape[1], q.shape[2], q.shape[3]
    blocks = ceil_div(queries, config.queries)
    first = block_idx.x % blocks * config.queries
    head, batch = block_idx.x // blocks % heads, block_idx.x // blocks // heads
    sequence = (page_table, batch, head // (heads // k.shape[1]))
    row, part = thread_idx.x // sharers, thread_idx.x % sharers
    query = min(first + row, queries - 1)
    keys = key_count(k, page_table, lengths, batch)
    last_query = min(first + config.queries, queries) - 1
    begin = first_key(visible_keys(first, queries, keys, config.causal), window)
    begin, end = own_keys(begin, visible_keys(last_query, queries, keys, config.causal), _TILE, out)
    visible = visible_keys(query, queries, keys, config.causal)

    tile = shared((_TILE, _TILE + 1), dtype)
    by_query = shared((config.queries, _TILE + 1), dtype)  # q, then the scores, then the weights
    scores = local(each, dtype)
    result = local((config.value_tiles, each), dtype)
    carried = local(result.shape, dtype) if config.period else result
    for t in range(config.value_tiles):
        for j in range(each):
            result[t, j] = carried[t, j] = 0
    top, total = dtype(-math.inf), dtype(0)
    carried_total, owed = dtype(0), dtype(1)  # the correction that what was carried still lacks

    for start in range(begin, end, _TILE):
        for j in range(each):
            scores[j] = 0
        for left in range(0, width, _TILE):
            _load_tile(tile, k, k_scales, sequence, start, end, left)
            for j in range(each):
                column = left + j * sharers + part
                value = dtype(q[batch, head, query, column]) if column < width else dtype(0)
                by_query[row, j * sharers + part] = value * dtype(scale)
            sync_threads()
            for d in range(min(_TILE, width - left)):
                for j in range(each):
                    scores[j] += by_query[row, d] * tile[j * sharers + part, d]
            sync_threads()

        for j in range(each):
            key = start + j * sharers + part
            scores[j] = capped(scores[j], softcap)
            if key >= visible or key < first_key(visible, window):
                scores[j] = -math.inf
            elif mask is not None:
                scores[j] = masked(scores[j], mask[batch, head, query, key], mask.dtype)
            by_query[row, j * sharers + part] = scores[j]
        sync_threads()
        count = min(_TILE, end - start)
        previous = top
        for key in range(count):
            top = larger(by_query[row, key], top)
        top = next_top(previous, top, config.period)
        shift = finite_or_zero(top)
        correction = exp_of_negative(previous - shift, dtype)
        sync_threads()
        for j in range(each):
            by_query[row, j * sharers + part] = exp_of_negative(scores[j] - shift, dtype)

        total *= correction
        for t in range(config.value_tiles):
            _load_tile(tile, v, v_scales, sequence, start, end, t * _TILE)
            sync_threads()
            for j in range(each):
                result[t, j] *= correction
            for key in range(count):
                weight = by_query[row, key]
                if t == 0:
                    total += weight
                for j in range(each):
                    result[t, j] += weight * tile[key, j * sharers + part]
            sync_threads()

        owed *= correction
        if config.period and ((start - begin + _TILE) % config.period == 0 or start + _TILE >= end):
            for t in range(config.value_tiles):
                for j in range(each):
                    carried[t, j], result[t, j] = carry(carried[t, j] * owed, result[t, j])
            carried_total, total = carry(carried_total * owed, total)
            owed = dtype(1)

    if config.period:
        total = carried_total
    if first + row < queries:
        own = result_row(out, batch, head, query)
        for t in range(config.value_tiles):
            for j in range(each):
                column = t * _TILE + j * sharers + part
                if column < v.shape[3]:
                    own[column] = 0 if total == 0 else carried[t, j] / total
        if part == 0:
            note_weight(out, lse, (batch, head, query), top, total)
