"""Attention for a few queries, as in decoding: a block owns one, with its lanes along the head."""

import math
from typing import Any, NamedTuple

from treadle.blas.kernels.activations import exp_of_negative
from treadle.blas.kernels.launching import wide_kernel, with_constants
from treadle.blas.kernels.operands import cached_row, key_count
from treadle.blas.kernels.scores import finite_or_zero, masked, next_top, visible_keys
from treadle.blas.kernels.summation import (
    carry,
)
from treadle.blas.provider import Attention, Run
from treadle.compiler import Const, block_idx, fma, func, local, shared, thread_idx, warp
from treadle.core import ceil_div
from treadle_cpu.blas.transposing import sum_each
from treadle_cpu.blas.tuning import DECODING_PERIOD, Tile


class _Decoding(NamedTuple):
    dtype: type[Any]
    lanes: int
    key_width: int
    value_width: int
    causal: bool


def plan_decoding(problem: Attention, tile: Tile) -> Run:
    batches, heads, queries, key_width = problem.q.shape
    config = _Decoding(tile.dtype, tile.lanes, key_width, problem.v.shape[3], problem.causal)
    launch = _decoding[(queries, heads, batches), tile.lanes]
    return with_constants(launch, config)


@func
def _piece(row: Any, index: Any, width: Any, config: Any) -> Any:
    column = index * config.lanes + thread_idx.x
    if (index + 1) * config.lanes <= width or column < width:
        return config.dtype(row[column])
    return config.dtype(0)


@wide_kernel
def _decoding(
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    page_table: Any,
    lengths: Any,
    out: Any,
    scale: Any,
    config: Const,
) -> None:
    dtype, lanes, key_width, value_width, causal = config
    key_pieces, value_pieces = ceil_div(key_width, lanes), ceil_div(value_width, lanes)
    query, head, batch, lane = block_idx.x, block_idx.y, block_idx.z, thread_idx.x
    cache_head = head // (q.shape[1] // k.shape[1])
    end = visible_keys(query, q.shape[2], key_count(k, page_table, lengths, batch), causal)

    scaled, result = local(key_pieces, dtype), local(value_pieces, dtype)
    carried, square = local(value_pieces, dtype), local(lanes, dtype)
    partials, weights = shared((lanes, lanes), dtype), shared(lanes, dtype)
    for i in range(key_pieces):
        scaled[i] = _piece(q[batch, head, query], i, key_width, config) * dtype(scale)
    for i in range(value_pieces):
        result[i] = carried[i] = 0
    top, total = dtype(-math.inf), dtype(0)
    carried_total, owed = dtype(0), dtype(1)  # the correction that what was carried still lacks

    for start in range(0, end, lanes):
        count = min(lanes, end - start)
        for j in range(count):
            key = cached_row(k, page_table, batch, cache_head, start + j)
            partial = dtype(0)
            for i in range(key_pieces):
                partial = fma(scaled[i], _piece(key, i, key_width, config), partial)
            partials[j, lane] = partial
        for j in range(lanes):
            square[j] = partials[min(j, count - 1), lane]
        score = sum_each(square, lanes)
        if lane >= count:
            score = dtype(-math.inf)
        elif mask is not None:
            score = masked(score, mask[batch, head, query, start + lane], mask.dtype)

        previous, top = top, next_top(top, warp.max(score), DECODING_PERIOD)
        shift = finite_or_zero(top)
        correction = exp_of_negative(previous - shift, dtype)
        weight = exp_of_negative(score - shift, dtype)
        total = total * correction + weight
        weights[lane] = weight
        warp.sync()
        for i in range(value_pieces):
            result[i] *= correction
        for j in range(count):
            value = cached_row(v, page_table, batch, cache_head, start + j)
            for i in range(value_pieces):
                result[i] = fma(weights[j], _piece(value, i, value_width, config), result[i])
        warp.sync()

        owed *= correction
        if (start + lanes) % DECODING_PERIOD == 0 or start + lanes >= end:
            for i in range(value_pieces):
                carried[i], result[i] = carry(carried[i] * owed, result[i])
            carried_total, total = carry(carried_total * owed, total)
            owed = dtype(1)

    total = warp.sum(carried_total)
    for i in range(value_pieces):
        column = i * lanes + lane
        if column < value_width:
            out[batch, head, query, column] = 0 if total == 0 else carried[i] / total
