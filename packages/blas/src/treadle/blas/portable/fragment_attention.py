"""Flash attention on a device's matrix hardware. Scores and weights never leave the registers.

A block's rows are pairs of a query and a head, so that heads which share keys read them once.
The values arrive from memory while the scores are made, and the next keys while those are used.
"""

import math
from typing import Any, NamedTuple

from numpy import bool_, float32, int32

from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.launching import copying_kernel, library_kernel, with_constants
from treadle.blas.kernels.operands import cached_row, key_count
from treadle.blas.kernels.scores import (
    capped,
    finite_or_zero,
    first_key,
    key_room,
    masked,
    visible_keys,
)
from treadle.blas.portable.split_keys import (
    note_weight,
    own_keys,
    result_row,
    split_count,
    with_splits,
)
from treadle.blas.portable.tiles import (
    SIDE,
    Staging,
    await_copies,
    commit_copies,
    has_runs,
    in_runs,
    is_aligned,
    pack,
    place_of,
    read_run,
    run_at,
    run_place,
    shifted,
    start_copy,
    sync_any,
    unpack,
    write_run,
)
from treadle.blas.problems import Attention, Run
from treadle.compiler import (
    Const,
    block_idx,
    func,
    matrix,
    shared,
    sync_threads,
    thread_idx,
    warp,
)
from treadle.core import ceil_div


class Tiles(NamedTuple):
    """Each of a block's `warps` has `rows`, and takes `keys` at a time."""

    warps: int
    rows: int
    keys: int


# By the largest width that they serve.
_LARGE = {64: Tiles(4, 32, 64), 128: Tiles(4, 32, 32)}
_MEDIUM = {128: Tiles(4, 16, 64), 256: Tiles(4, 16, 32)}
_THIN = {128: Tiles(1, 16, 32), 256: Tiles(1, 16, 16)}
_MIN_BLOCKS = 200  # with fewer, large tiles leave much of a GPU idle
_RUN = 8
_CHECKERS = 128
_MAX_KEYS = 65536  # of one block, whose sums then round by less than a 16-bit result does
_HEADROOM = 7  # makes the largest weight more than 1, so that float16 holds smaller ones
_LOG2_E = math.log2(math.e)


class Config(NamedTuple):
    tiles: Tiles
    causal: bool
    unit: float  # of scores: a float mask times log2(e) might overflow, and all else is in bits
    page_size: int  # or 0. Dividing by a variable would cost far more than the copy it leads to.
    q: Staging
    k: Staging
    v: Staging


def plan_by_fragments(problem: Attention, native: tuple[str, ...], shared_bytes: int) -> Run | None:
    """None unless all is of one 16-bit dtype, since the weights are rounded to it."""
    q, k, v, out = problem.q, problem.k, problem.v, problem.out
    name, *others = {each.dtype.__name__ for each in (q, k, v, out)}
    if others or name not in {"float16", "bfloat16"} & {*native}:
        return None
    if problem.accumulator is not float32 or not key_room(problem) * k.shape[0]:
        return None
    if not all(has_runs(each, _RUN) for each in (q, k, v)):
        return None
    sequences, rows = q.shape[0] * k.shape[1], q.shape[1] // k.shape[1] * q.shape[2]
    key_width, value_width = (32 * ceil_div(each.shape[3], 32) for each in (k, v))
    for table in (_LARGE, _MEDIUM, _THIN):
        tiles = next((table[w] for w in table if max(key_width, value_width) <= w), None)
        if tiles is None:
            continue
        height, threads = tiles.warps * tiles.rows, tiles.warps * WARP
        blocks = sequences * ceil_div(rows, height)
        # A mask and a page table each take registers that large tiles cannot spare.
        if table is _LARGE and (problem.mask or problem.page_table or blocks < _MIN_BLOCKS):
            continue
        shapes = (height, key_width), (tiles.keys, key_width), (tiles.keys, value_width)
        size = sum(2 * down * (across + _RUN) for down, across in shapes)
        if size > shared_bytes or (table is not _THIN and rows <= height // 2):
            continue
        unit = 1.0 if problem.mask and problem.mask.dtype is not bool_ else _LOG2_E
        stagings = (Staging.of(*shape, _RUN, threads) for shape in shapes)
        page_size = k.shape[2] if problem.page_table else 0
        config = Config(tiles, problem.causal, unit, page_size, *stagings)
        splits = split_count(problem, blocks * tiles.warps)
        splits = max(splits, ceil_div(key_room(problem), _MAX_KEYS))
        attend = with_constants(_flash_by_fragments[(blocks, splits), threads], config)
        return _with_check(with_splits(attend, problem, splits), problem)
    return None


def _with_check(attend: Run, problem: Attention) -> Run:
    if not (problem.lengths or problem.page_table):
        return attend
    check = _check_sequences[problem.q.shape[0], _CHECKERS]

    def run(*arguments: Any) -> None:
        _, k, _, _, page_table, lengths, _, _, lse, out, _, window, _ = arguments
        attend(*arguments)
        check(k, page_table, lengths, lse, out, window)

    return run


@func
def _cached(cache: Any, sequence: Any, position: Any) -> Any:
    page_table, page_size, page, head = sequence
    if page_table is not None:
        index, position = divmod(position, page_size)
        page = max(min(int32(page_table[page, index]), cache.shape[0] - 1), 0)
    return in_runs(cache, _RUN)[page, head, position]


@func
def _queried(q: Any, heads: Any, row: Any) -> Any:
    batch, group, key_head = heads
    query, head = _query_and_head(row, q, group, key_head)
    return in_runs(q, _RUN)[batch, head, query]


@func
def _start_tile(
    tile: Any, row_of: Any, array: Any, which: Any, start: Any, end: Any, staging: Any
) -> None:
    """Sets `row_of(array, which, n)` on their way from `start` on, with zeros past each edge."""
    is_whole = start + staging.rows <= end and array.shape[3] == staging.columns
    if is_whole and is_aligned(array):
        for n in tuple(range(staging.runs)):
            row, place = run_place(staging, n)
            source = run_at(row_of(array, which, start + row), place, _RUN)
            start_copy(run_at(tile[row], place, _RUN), source)
    elif start < end:
        for n in range(staging.runs):
            row, place = run_place(staging, n)
            target = run_at(tile[row], place, _RUN)
            if start + row >= end or place * _RUN >= array.shape[3]:
                write_run(target, (tile.dtype(0),) * _RUN)
            else:
                source = run_at(row_of(array, which, start + row), place, _RUN)
                if is_aligned(array):
                    start_copy(target, source)
                else:
                    write_run(target, read_run(source, _RUN))
    commit_copies()


@func
def _scores(q: Any, k: Any, scale: Any, softcap: Any, config: Any) -> Any:
    """For each of this lane's rows, its scores."""
    down, across = config.tiles.rows // SIDE, config.tiles.keys // SIDE
    sums = (matrix.fill(0, float32),) * (down * across)
    for d in tuple(range(0, config.k.columns, SIDE)):
        left = tuple(matrix.load(shifted(q, i * SIDE, d), "a") for i in range(down))
        right = tuple(matrix.load(shifted(k.T, d, j * SIDE), "b") for j in range(across))
        sums = tuple(
            matrix.mma(left[n // across], right[n % across], sums[n]) for n in range(len(sums))
        )
    unit, rows = float32(config.unit), _by_rows(sums, across)
    if softcap is None:
        return tuple(tuple(x * (scale * unit) for x in row) for row in rows)
    else:
        return tuple(tuple(capped(x * scale, softcap) * unit for x in row) for row in rows)


@func
def _by_rows(fragments: Any, across: Any) -> Any:
    """A lane has two rows of each row of fragments, and four elements of each in a fragment."""
    elements = tuple(unpack(fragment) for fragment in fragments)
    return tuple(
        tuple(
            elements[i // 2 * across + j // 4][j % 4 // 2 * 4 + i % 2 * 2 + j % 2]
            for j in range(4 * across)
        )
        for i in range(2 * len(fragments) // across)
    )


@func
def _fragment(rows: Any, i: Any, j: Any, dtype: Any, role: Any) -> Any:
    """Undoes `_by_rows` for one fragment."""
    elements = tuple(rows[2 * i + e // 2 % 2][4 * j + e // 4 * 2 + e % 2] for e in range(8))
    return pack(elements, dtype, role)


@func
def _column(j: Any) -> Any:
    """Of element j of a lane's row."""
    return place_of(0)[1] + j // 2 * 8 + j % 2


@func
def _power(x: Any, unit: Any) -> Any:
    return math.exp2(x if unit == _LOG2_E else x * _LOG2_E)


@func
def _add_weighted(results: Any, weights: Any, v: Any, config: Any) -> Any:
    """Adds weights @ v to `results`. Both are by rows."""
    down, across = config.tiles.rows // SIDE, config.v.columns // SIDE
    sums = tuple(
        _fragment(results, n // across, n % across, float32, "accumulator")
        for n in range(down * across)
    )
    for key in tuple(range(0, config.tiles.keys, SIDE)):
        left = tuple(_fragment(weights, i, key // SIDE, v.dtype, "a") for i in range(down))
        right = tuple(matrix.load(shifted(v, key, j * SIDE), "b") for j in range(across))
        sums = tuple(
            matrix.mma(left[n // across], right[n % across], sums[n]) for n in range(len(sums))
        )
    return _by_rows(sums, across)


@func
def _hide(scores: Any, start: Any, end: Any, visible: Any, window: Any) -> Any:
    low, high = first_key(visible, window) - start, min(visible, end) - start
    return tuple(
        x if _column(j) < high and (window is None or _column(j) >= low) else float32(-math.inf)
        for j, x in enumerate(scores)
    )


@func
def _with_mask(scores: Any, mask: Any, start: Any, end: Any) -> Any:
    return tuple(
        masked(x, mask[min(start + _column(j), end - 1)], mask.dtype) for j, x in enumerate(scores)
    )


@func
def _new_top(scores: Any, top: Any) -> Any:
    """Four lanes share a row."""
    largest = max(scores)
    for distance in (1, 2):
        largest = max(largest, warp.shuffle_xor(largest, distance))
    return max(top, largest - _HEADROOM)


@func
def _query_and_head(row: Any, q: Any, group: Any, key_head: Any) -> Any:
    query, member = divmod(min(row, q.shape[2] * group - 1), group)
    return query, key_head * group + member


@copying_kernel
def _flash_by_fragments(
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
    tiles, height, unit = config.tiles, config.q.rows, config.unit
    queries, group = q.shape[2], q.shape[1] // k.shape[1]
    blocks = ceil_div(queries * group, height)
    first = (blocks - 1 - block_idx.x % blocks) * height  # causal rows with most keys go first
    batch, key_head = divmod(block_idx.x // blocks, k.shape[1])
    sequence = (page_table, config.page_size, batch, key_head)
    keys = key_count(k, page_table, None, batch)
    if lengths is not None:
        keys = max(min(int32(lengths[batch]), keys), 0)
    last_query = _query_and_head(first + height - 1, q, group, key_head)[0]
    fewest = visible_keys(first // group, queries, keys, config.causal)
    most = visible_keys(last_query, queries, keys, config.causal)
    begin, end = own_keys(first_key(fewest, window), most, tiles.keys, out)
    seen_by_all = min(end, fewest)
    y, lines = thread_idx.x // WARP * tiles.rows, tuple(range(tiles.rows // 8))
    rows = tuple(first + y + place_of(0)[0] + 8 * i for i in lines)

    q_tile = shared((height, config.q.columns + _RUN), q.dtype)
    k_tile = shared((tiles.keys, config.k.columns + _RUN), q.dtype)
    v_tile = shared((tiles.keys, config.v.columns + _RUN), q.dtype)
    if begin < end:
        _start_tile(q_tile, _queried, q, (batch, group, key_head), first, queries * group, config.q)
        _start_tile(k_tile, _cached, k, sequence, begin, end, config.k)
    await_copies(0)

    tops, totals = (float32(-math.inf),) * len(lines), (float32(0),) * len(lines)
    results = ((float32(0),) * (config.v.columns // 4),) * len(lines)
    start = begin
    while sync_any(start < end):  # unlike a loaded length, a vote is known to be the same for all
        _start_tile(v_tile, _cached, v, sequence, start, end, config.v)
        scores = _scores(shifted(q_tile, y, 0), k_tile, float32(scale), softcap, config)
        await_copies(0)
        sync_threads()
        following = start + tiles.keys
        _start_tile(k_tile, _cached, k, sequence, following, end, config.k)
        if mask is not None:
            places = tuple(_query_and_head(row, q, group, key_head) for row in rows)
            scores = tuple(
                _with_mask(scores[i], mask[batch, places[i][1], places[i][0]], start, end)
                for i in lines
            )
        if following > seen_by_all or (window is not None and start < most - window):
            ends = tuple(visible_keys(row // group, queries, keys, config.causal) for row in rows)
            scores = tuple(_hide(scores[i], start, end, ends[i], window) for i in lines)
        previous, tops = tops, tuple(_new_top(scores[i], tops[i]) for i in lines)
        shifts = tuple(finite_or_zero(top) for top in tops)
        corrections = tuple(_power(previous[i] - shifts[i], unit) for i in lines)
        weights = tuple(tuple(_power(x - shifts[i], unit) for x in scores[i]) for i in lines)
        totals = tuple(totals[i] * corrections[i] + sum(weights[i]) for i in lines)
        results = tuple(tuple(x * corrections[i] for x in results[i]) for i in lines)
        results = _add_weighted(results, weights, v_tile, config)
        await_copies(0)
        start = following

    for distance in (1, 2):
        totals = tuple(total + warp.shuffle_xor(total, distance) for total in totals)
    for i in lines:
        if rows[i] < queries * group:
            query, head = _query_and_head(rows[i], q, group, key_head)
            own = result_row(out, batch, head, query)
            factor = float32(0) if totals[i] == 0 else 1 / totals[i]
            for j in tuple(range(0, len(results[i]), 2)):
                if j // 2 * 8 < v.shape[3]:
                    for each in (j, j + 1):
                        own[_column(each)] = 0 if totals[i] == 0 else results[i][each] * factor
            if _column(0) == 0:
                note_weight(out, lse, (batch, head, query), tops[i] / unit, totals[i])


@library_kernel
def _check_sequences(
    k: Any, page_table: Any, lengths: Any, lse: Any, out: Any, window: Any
) -> None:
    """Reports the lengths and pages that the kernel before it had to clamp."""
    batch = block_idx.x
    keys = key_count(k, page_table, lengths, batch)
    if page_table is not None:
        first = first_key(visible_keys(0, out.shape[2], keys, True), window) // k.shape[2]
        for page in range(first + thread_idx.x, ceil_div(keys, k.shape[2]), _CHECKERS):
            cached_row(k, page_table, batch, 0, page * k.shape[2])
    if thread_idx.x == 0:  # a failure marks only what the kernel writes
        out[batch, 0, 0, 0] = out[batch, 0, 0, 0]
        if lse is not None:
            lse[batch, 0, 0] = lse[batch, 0, 0]
