"""Attention for a few queries, as in decoding, with the lanes along the head.

A block's rows are pairs of a query and a head, so that heads which share keys read them once. The
values of a tile arrive from memory while its scores are made, and the next keys while it is used.
"""

import math
from typing import Any, NamedTuple

from numpy import int32

from treadle.blas.kernels.activations import exp_of_negative, larger
from treadle.blas.kernels.launching import wide_kernel, with_constants
from treadle.blas.kernels.operands import cached_row, key_count
from treadle.blas.kernels.scores import (
    capped,
    finite_or_zero,
    first_key,
    key_room,
    masked,
    visible_keys,
)
from treadle.blas.kernels.summation import carry
from treadle.blas.portable.split_keys import note_weight, own_keys, result_row, with_splits
from treadle.blas.provider import Attention, Run
from treadle.compiler import Const, block_idx, fma, func, local, prefetch, shared, thread_idx, warp
from treadle.core import ceil_div
from treadle_cpu.blas.transposing import sum_each
from treadle_cpu.blas.tuning import (
    BLOCKS_PER_CORE,
    COMBINED_ROWS,
    DECODING_KEYS,
    DECODING_ROWS,
    DECODING_SETS,
    DECODING_SHARES,
    LINE_BYTES,
    MANY_KEYS,
    Tile,
)


class _Decoding(NamedTuple):
    tile: Tile  # its vectors are the keys, or the pieces of a value, that are in registers together
    height: int  # the rows in registers together
    key_width: int
    value_width: int
    page_size: int | None


def suits(problem: Attention, tile: Tile) -> bool:
    """Whether the queries would leave too many lanes idle, if those ran along them."""
    share = DECODING_SHARES[key_room(problem) >= MANY_KEYS]
    return problem.q.shape[2] <= share * tile.lanes


def plan_decoding(problem: Attention, tile: Tile, cores: int) -> Run:
    batches, heads, queries, key_width = problem.q.shape
    _, key_heads, page_size, value_width = problem.v.shape
    all_rows = heads // key_heads * queries
    parts = ceil_div(all_rows, DECODING_ROWS * DECODING_SETS)
    sets = ceil_div(all_rows, parts * DECODING_ROWS)
    height = ceil_div(all_rows, parts * sets)
    paged_by = max(page_size, 1) if problem.page_table else None
    config, rows = _Decoding(tile, height, key_width, value_width, paged_by), sets * height
    blocks = batches * key_heads * ceil_div(all_rows, rows)
    splits, room = 1, problem.window or key_room(problem)
    if blocks < BLOCKS_PER_CORE * cores and room >= MANY_KEYS:  # give each core as many
        splits = min(cores // math.gcd(blocks, cores), room // DECODING_KEYS)
    attend = with_constants(_decoding[(blocks, splits), tile.lanes], problem.causal, rows, config)
    return with_splits(attend, problem, splits, tile.lanes, COMBINED_ROWS)


@func
def _piece(row: Any, index: Any, width: Any, config: Any) -> Any:
    dtype, lanes, _ = config.tile
    column = index * lanes + thread_idx.x
    if width % lanes == 0 or column < width:
        return dtype(row[column])
    return dtype(0)


@func
def _cached(cache: Any, sequence: Any, position: Any, config: Any) -> Any:
    return cached_row(cache, *sequence, position, config.page_size)


@func
def _prefetch_row(cache: Any, sequence: Any, position: Any, width: Any, config: Any) -> None:
    page_table, page, head = sequence
    if page_table is not None:
        page, position = page_table[page, position // config.page_size], position % config.page_size
    for left in range(0, width, LINE_BYTES // cache.itemsize):
        prefetch(cache, (page, head, position, left))


@func
def _score(
    scores: Any, partials: Any, q: Any, k: Any, v: Any, sequence: Any, keys: Any, config: Any
) -> None:
    """scores[i, j] = q[i] @ k[start + j]. What follows the last key, in its vector, is rubbish."""
    (dtype, lanes, together), (start, end) = config.tile, keys
    together = min(together, lanes)
    sums, square = local((config.height, together), dtype), local(lanes, dtype)
    for left in range(start, end, lanes):
        for j in range(0, min(lanes, end - left), together):
            positions = tuple(min(left + j + n, end - 1) for n in range(together))
            rows = tuple(_cached(k, sequence, position, config) for position in positions)
            for position in positions:
                _prefetch_row(v, sequence, position, config.value_width, config)
            for i in range(config.height):
                for n in range(together):
                    sums[i, n] = 0
            for piece in range(ceil_div(config.key_width, lanes)):
                pieces = tuple(_piece(row, piece, config.key_width, config) for row in rows)
                for i in tuple(range(config.height)):
                    for n, each in enumerate(pieces):
                        sums[i, n] = fma(q[i, piece * lanes + thread_idx.x], each, sums[i, n])
            for i in range(config.height):
                for n in range(together):
                    partials[i, j + n, thread_idx.x] = sums[i, n]
        for i in range(config.height):
            for j in range(lanes):
                square[j] = partials[i, j, thread_idx.x]
            scores[i, left - start + thread_idx.x] = sum_each(square, lanes)


@func
def _scale(weights: Any, scales: Any, sequence: Any, keys: Any, config: Any) -> None:
    """Multiplies each row by the scales of an int8 cache."""
    start, end = keys
    if scales is not None:
        for left in range(0, end - start, config.tile.lanes):
            column = left + thread_idx.x
            if start + column < end:
                scale = _cached(scales, sequence, start + column, config)
                for i in range(config.height):
                    weights[i, column] *= scale


@func
def _hide(scores: Any, start: Any, seen: Any, mask: Any, softcap: Any, config: Any) -> None:
    """Caps and masks a row's scores. Those outside the range of keys `seen` become -inf."""
    dtype, lanes, _ = config.tile
    low, high = int32(seen[0] - start), int32(seen[1] - start)
    for left in range(0, DECODING_KEYS, lanes):
        column, score = int32(left + thread_idx.x), dtype(-math.inf)
        if low <= column < high:
            score = capped(scores[left + thread_idx.x], softcap)
            if mask is not None:
                score = masked(score, mask[start + left + thread_idx.x], mask.dtype)
        scores[left + thread_idx.x] = score


@func
def _weigh(scores: Any, states: Any, config: Any) -> None:
    """Turns a row's scores into weights. The correction brings earlier results to their scale."""
    (dtype, lanes, _), lane = config.tile, thread_idx.x
    top, total, lost = states[0, lane], states[1, lane], states[2, lane]
    largest, correction, part = top, dtype(1), dtype(0)
    for left in range(0, DECODING_KEYS, lanes):
        largest = larger(scores[left + lane], largest)
    if warp.any(largest > top + 1):  # each change rounds all earlier sums, and is slow
        previous, top = top, warp.max(largest)
        correction = exp_of_negative(previous - top, dtype)
    for left in range(0, DECODING_KEYS, lanes):
        weight = exp_of_negative(scores[left + lane] - finite_or_zero(top), dtype)
        scores[left + lane] = weight
        part += weight
    states[1, lane], states[2, lane] = carry(total * correction, fma(lost, correction, part))
    states[0, lane], states[3, lane] = top, correction


@func
def _add_values(
    results: Any, weights: Any, k: Any, v: Any, sequence: Any, keys: Any, pieces: Any, config: Any
) -> None:
    """Adds weights @ v to some `pieces` of the results, which are (the first, how many)."""
    (dtype, lanes, _), (start, end, last), (first, count) = config.tile, keys, pieces
    totals, lost, corrections = results
    sums = local((config.height, count), dtype)
    for i in range(config.height):
        for n in range(count):
            sums[i, n] = 0
    for position in range(start, end):
        row = _cached(v, sequence, position, config)
        if first == 0:
            ahead = min(position + DECODING_KEYS, last)
            _prefetch_row(k, sequence, ahead, config.key_width, config)
        values = tuple(_piece(row, first + n, config.value_width, config) for n in range(count))
        for i in tuple(range(config.height)):
            for n, value in enumerate(values):
                sums[i, n] = fma(weights[i, position - start], value, sums[i, n])
    for i in tuple(range(config.height)):
        factor = corrections[i, thread_idx.x]
        for n in tuple(range(count)):
            at = i, (first + n) * lanes + thread_idx.x
            totals[at], lost[at] = carry(totals[at] * factor, fma(lost[at], factor, sums[i, n]))


@func
def _place(row: Any, q: Any, k: Any, sequence: Any) -> Any:
    """A row's batch, head and query. Those past the last repeat it."""
    group = q.shape[1] // k.shape[1]
    query, member = divmod(min(row, group * q.shape[2] - 1), group)
    return sequence[1], sequence[2] * group + member, query


@wide_kernel
def _decoding(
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
    causal: Any,
    rows: Any,
    config: Const,
) -> None:
    (dtype, lanes, vectors), height, key_width, value_width, _ = config
    key_pieces, value_pieces = ceil_div(key_width, lanes), ceil_div(value_width, lanes)
    queries, lane = q.shape[2], thread_idx.x
    all_rows = q.shape[1] // k.shape[1] * queries
    rest, part = divmod(block_idx.x, ceil_div(all_rows, rows))
    sequence, first = (page_table, *divmod(rest, k.shape[1])), part * rows
    keys = key_count(k, page_table, lengths, sequence[1])
    fewest = visible_keys(_place(first, q, k, sequence)[2], queries, keys, causal)
    most = visible_keys(_place(first + rows - 1, q, k, sequence)[2], queries, keys, causal)
    begin, end = own_keys(first_key(fewest, window), most, DECODING_KEYS, out)
    for position in range(begin, min(begin + DECODING_KEYS, end)):
        _prefetch_row(k, sequence, position, key_width, config)

    most_rows = DECODING_SETS * height
    scaled = shared((most_rows, key_pieces * lanes), dtype)
    results = shared((2, most_rows, value_pieces * lanes), dtype)  # and what rounding has lost
    states = shared((4, most_rows, lanes), dtype)  # top, total, what that has lost, and correction
    partials = shared((height, lanes, lanes), dtype)
    weights = shared((height, DECODING_KEYS), dtype)
    for row in range(rows):
        query = q[_place(first + row, q, k, sequence)]
        for i in range(key_pieces):
            scaled[row, i * lanes + lane] = _piece(query, i, key_width, config) * dtype(scale)
        for i in range(value_pieces):
            results[0, row, i * lanes + lane] = results[1, row, i * lanes + lane] = 0
        states[0, row, lane], states[1, row, lane], states[2, row, lane] = -math.inf, 0, 0
    for i in range(height * lanes):
        partials[i // lanes, i % lanes, lane] = 0

    for start in range(begin, end, DECODING_KEYS):
        stop = min(start + DECODING_KEYS, end)
        for top in range(0, min(rows, all_rows - first), height):
            _score(weights, partials, scaled[top:], k, v, sequence, (start, stop), config)
            _scale(weights, k_scales, sequence, (start, stop), config)
            is_plain = first_key(most, window) <= start and start + DECODING_KEYS <= fewest
            if mask is not None or softcap is not None or not is_plain:
                for i in range(height):
                    place = _place(first + top + i, q, k, sequence)
                    visible = visible_keys(place[2], queries, keys, causal)
                    seen = first_key(visible, window), min(visible, stop)
                    entries = None if mask is None else mask[place]
                    _hide(weights[i], start, seen, entries, softcap, config)
            for i in range(height):
                _weigh(weights[i], states[:, top + i], config)
            _scale(weights, v_scales, sequence, (start, stop), config)
            warp.sync()
            sums = results[0, top:], results[1, top:], states[3, top:]
            span, whole = (start, stop, end - 1), value_pieces // vectors * vectors
            for i in range(0, whole, vectors):
                _add_values(sums, weights, k, v, sequence, span, (i, vectors), config)
            if whole < value_pieces:
                edge = whole, value_pieces - whole
                _add_values(sums, weights, k, v, sequence, span, edge, config)
            warp.sync()

    for row in range(min(rows, all_rows - first)):
        place, total = _place(first + row, q, k, sequence), warp.sum(states[1, row, lane])
        for left in range(0, value_width, lanes):
            if left + lane < value_width:
                result = 0 if total == 0 else results[0, row, left + lane] / total
                result_row(out, *place)[left + lane] = result
        if lane == 0:
            note_weight(out, lse, place, states[0, row, lane], total)
