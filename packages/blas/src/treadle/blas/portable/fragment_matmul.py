"""Matmul on a device's matrix hardware.

A block multiplies one pair of shared tiles while the next pairs are on their way from memory.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.epilogue import Epilogue, batch_terms, finish
from treadle.blas.kernels.launching import copying_kernel, with_constants
from treadle.blas.kernels.operands import batch_item, stored
from treadle.blas.kernels.summation import carry, period_for
from treadle.blas.portable.factors import (
    Factor,
    by_depth,
    factor_of,
    finish_tile,
    start_tile,
    tiles_in,
)
from treadle.blas.portable.matmul import Product
from treadle.blas.portable.tiles import (
    SIDE,
    await_copies,
    commit_copies,
    pack,
    place_of,
    reshaped,
    shifted,
    unpack,
)
from treadle.blas.problems import Matmul, Run
from treadle.compiler import Const, block_idx, func, matrix, shared, sync_threads, thread_idx
from treadle.core import as_dtype, ceil_div


class Tiles(NamedTuple):
    """A block is `down` by `across` warps, and each makes `rows` by `columns` results."""

    down: int
    across: int
    rows: int
    columns: int
    depth: int
    stages: int  # pairs of tiles in shared memory

    @property
    def threads(self) -> int:
        return self.down * self.across * WARP


# The first that suits a product is taken, or else the last.
_SMALL = (Tiles(2, 2, 32, 32, 64, 3), Tiles(2, 2, 32, 32, 32, 2))
_PLAIN = (Tiles(2, 2, 64, 64, 64, 3), Tiles(2, 2, 64, 64, 32, 3), Tiles(2, 2, 64, 64, 32, 2))
# For a second set of sums, or codes on their way, which take as many registers again.
_TWO_SUMS = (Tiles(2, 4, 64, 32, 64, 3), Tiles(2, 4, 64, 32, 32, 2))
_FLOAT32 = (Tiles(2, 2, 32, 32, 16, 2),)
_SMALL_SIDE = 64
_MIN_BLOCKS = 100  # with fewer, larger tiles leave much of a GPU idle
_THREADS = 256  # that should find room in one multiprocessor
_BAND = 8  # rows of tiles that go through the columns together, and so share b in the cache
_PASS = 32  # of each warp's rows, as many go to the epilogue at once
# Of compensated sums. A 16-bit result hides the rounding of many more terms.
_PERIOD, _NARROW_PERIOD = 1024, 32768
_CODES = {"int8", "uint8", "float8_e4m3fn", "float8_e5m2"}  # both 16-bit floats hold these exactly


class Config(NamedTuple):
    tiles: Tiles
    a: Factor
    b: Factor
    epilogue: Epilogue
    period: int
    scales_sums: bool  # b's tiles hold bare codes, and its scales and zero points apply to sums
    words: int  # of shared memory


def plan_by_fragments(problem: Matmul, native: tuple[str, ...], shared_bytes: int) -> Run | None:
    """None if the product is too thin, or if no `native` dtype holds its operands exactly."""
    is_thin = min(problem.m, problem.n) < 32 or not problem.k
    if problem.accumulator is not float32 or is_thin or problem.encoding.panel:
        return None
    is_coded = problem.group_scales or problem.zero_points or problem.encoding.nibbles
    if is_coded and not problem.encoding.transposed:
        return None
    held = {problem.a.dtype.__name__, problem.b.dtype.__name__} - _CODES
    narrow = [name for name in ("float16", "bfloat16") if held <= {name}]
    for name in (*narrow, "float32"):
        if name in native and (config := _choose(problem, as_dtype(name).type, shared_bytes)):
            launch = _by_fragments[_blocks(problem, config.tiles), config.tiles.threads]
            return with_constants(launch, config)
    return None


def _blocks(problem: Matmul, tiles: Tiles) -> int:
    *batch, m, n = problem.out.shape
    width = tiles.across * tiles.columns // (1 + problem.gated)
    return math.prod(batch) * ceil_div(m, tiles.down * tiles.rows) * ceil_div(n, width)


def _choose(problem: Matmul, dtype: type[Any], shared_bytes: int) -> Config | None:
    is_narrow = np.dtype(problem.out.dtype).itemsize <= 2
    product = Product.of(problem, dtype, 0)
    period = period_for(problem.k, _NARROW_PERIOD if is_narrow else _PERIOD)
    scales_sums = bool(problem.group_scales or problem.zero_points) and dtype is not float32
    has_codes = {problem.a.dtype, problem.b.dtype} != {dtype}
    large = () if period and scales_sums else _TWO_SUMS if period or has_codes else _PLAIN
    choices = _FLOAT32 if dtype is float32 else (*large, *_SMALL)
    for tiles in choices:
        height, width = tiles.down * tiles.rows, tiles.across * tiles.columns
        a = factor_of(problem.a, product.a_decoder, height, tiles.depth, tiles.threads, 1)
        halves = product.epilogue.halves
        b = factor_of(problem.b, product.b_decoder, width, tiles.depth, tiles.threads, halves)
        words = max(tiles.stages * (a.words + b.words), tiles.down * _PASS * (width + 8))
        is_filled = min(problem.m, problem.n) > _SMALL_SIDE
        is_filled &= _blocks(problem, tiles) >= _MIN_BLOCKS
        suits = (is_filled or max(height, width) <= _SMALL_SIDE) and a.in_runs and b.in_runs
        suits &= 4 * words * _THREADS // tiles.threads <= shared_bytes
        splits_groups = scales_sums and problem.encoding.group % tiles.depth
        if (suits or tiles is choices[-1]) and 4 * words <= shared_bytes and not splits_groups:
            return Config(tiles, a, b, product.epilogue, period, scales_sums, words)
    return None


@func
def _corner(rows: Any, columns: Any, height: Any, width: Any) -> Any:
    """This block's batch, first row and first column."""
    down, across = ceil_div(rows, height), ceil_div(columns, width)
    batch, tile = divmod(block_idx.x, down * across)
    band, place = divmod(tile, _BAND * across)
    column, row = divmod(place, min(_BAND, down - band * _BAND))
    return batch, (band * _BAND + row) * height, column * width


@func
def _zeros(tiles: Any) -> Any:
    """A warp's fragments, row by row."""
    return (matrix.fill(0, float32),) * (tiles.rows // SIDE * (tiles.columns // SIDE))


@func
def _multiply(a: Any, b: Any, sums: Any, row_sums: Any, tiles: Any) -> Any:
    """Adds a @ b to `sums`, and the sums of a's rows to `row_sums`, which may be empty."""
    across = tiles.columns // SIDE
    for k in tuple(range(0, tiles.depth, SIDE)):
        left = tuple(matrix.load(shifted(a, i, k), "a") for i in range(0, tiles.rows, SIDE))
        right = tuple(matrix.load(shifted(b, k, j), "b") for j in range(0, tiles.columns, SIDE))
        sums = tuple(
            matrix.mma(left[n // across], right[n % across], sums[n]) for n in range(len(sums))
        )
        row_sums = tuple(
            matrix.mma(left[i], matrix.fill(1, a.dtype, "b"), row_sums[i])
            for i in range(len(row_sums))
        )
    return sums, row_sums


@func
def _of_columns(array: Any, k: Any, first: Any, last: Any, config: Any) -> Any:
    """The scale or zero point of each element in a row of this warp's fragments."""
    if array is None:
        return None
    else:
        encoding = config.b.decoder.encoding
        group = k // encoding.group if encoding.group else 0
        return tuple(
            tuple(
                stored(array, group, min(first + j + place_of(e)[1], last), encoding)
                for e in range(8)
            )
            for j in range(0, config.tiles.columns, SIDE)
        )


@func
def _add_scaled(a: Any, b: Any, sums: Any, scales: Any, zero_points: Any, config: Any) -> Any:
    """Adds a @ ((b - zero_points) * scales), whose factor no 16-bit float could hold."""
    tiles, across = config.tiles, config.tiles.columns // SIDE
    row_sums = () if zero_points is None else _zeros(tiles)[::across]
    products, row_sums = _multiply(a, b, _zeros(tiles), row_sums, tiles)
    result: Any = ()
    for n, product in enumerate(products):
        terms = unpack(product)
        if zero_points is not None:
            shifts = zip(terms, zero_points[n % across], unpack(row_sums[n // across]))  # noqa: B905
            terms = tuple(x - zero / config.b.decoder.factor * row for x, zero, row in shifts)
        if scales is not None:
            terms = tuple(terms[e] * scales[n % across][e] for e in range(8))
        before = unpack(sums[n])
        result += (pack(tuple(before[e] + terms[e] for e in range(8)), float32, "accumulator"),)
    return result


@func
def _carry(totals: Any, sums: Any) -> Any:
    new_totals: Any = ()
    new_sums: Any = ()
    for n in tuple(range(len(sums))):
        total, part = unpack(totals[n]), unpack(sums[n])
        pairs = tuple(carry(total[e], part[e]) for e in range(8))
        new_totals += (pack(tuple(pair[0] for pair in pairs), float32, "accumulator"),)
        new_sums += (pack(tuple(pair[1] for pair in pairs), float32, "accumulator"),)
    return new_totals, new_sums


@copying_kernel
def _by_fragments(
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
    """If the product is gated, the right half of the tile gates the left."""
    tiles, halves = config.tiles, config.epilogue.halves
    rows, columns = all_out.shape[-2], all_out.shape[-1]
    whole_width = tiles.across * tiles.columns
    width = whole_width // halves
    batch, top, left = _corner(rows, columns, tiles.down * tiles.rows, width)
    depth = all_a.shape[-1 if config.a.decoder.encoding.transposed else -2]
    warp_row, warp_column = divmod(thread_idx.x // WARP, tiles.across)
    y, x = warp_row * tiles.rows, warp_column * tiles.columns
    b_terms = (None, None) if config.scales_sums else (group_scales, zero_points)
    a = ((batch_item(all_a, batch), None, None), top, rows, depth)
    b = ((batch_item(all_b, batch), *b_terms), left, columns, depth)

    memory = shared(config.words, float32)
    a_tiles = tiles_in(memory, tiles.stages, config.a)
    b_tiles = tiles_in(memory[tiles.stages * config.a.words :], tiles.stages, config.b)
    for stage in range(tiles.stages - 1):
        k = stage * tiles.depth
        finish_tile(a_tiles[stage], start_tile(a_tiles[stage], a, k, config.a), a, k, config.a)
        finish_tile(b_tiles[stage], start_tile(b_tiles[stage], b, k, config.b), b, k, config.b)
        commit_copies()
    sums = totals = _zeros(tiles)
    now, free = 0, tiles.stages - 1
    for step in range(ceil_div(depth, tiles.depth)):
        k, ahead = step * tiles.depth, (step + tiles.stages - 1) * tiles.depth
        await_copies(tiles.stages - 2)
        sync_threads()
        # Loads that come after a's branches would sink to where they are used, and be waited for.
        if config.scales_sums:
            start = x // width * columns
            first, last = start + left + x % width, start + columns - 1
            scales = _of_columns(group_scales, k, first, last, config)
            zeros = _of_columns(zero_points, k, first, last, config)
        b_codes = start_tile(b_tiles[free], b, ahead, config.b)
        a_codes = start_tile(a_tiles[free], a, ahead, config.a)
        commit_copies()
        own_a = shifted(by_depth(a_tiles[now], config.a).T, y, 0)
        own_b = shifted(by_depth(b_tiles[now], config.b), 0, x)
        if config.scales_sums:
            sums = _add_scaled(own_a, own_b, sums, scales, zeros, config)
        else:
            sums = _multiply(own_a, own_b, sums, (), tiles)[0]
        finish_tile(a_tiles[free], a_codes, a, ahead, config.a)
        finish_tile(b_tiles[free], b_codes, b, ahead, config.b)
        now, free = 0 if now == tiles.stages - 1 else now + 1, now
        end = k + tiles.depth
        if config.period and (end % config.period == 0 or end >= depth):
            totals, sums = _carry(totals, sums)

    out, terms = batch_item(all_out, batch), batch_terms(bias, c, scale_a, scale_b, batch)
    numbers = (float32(alpha) * config.b.decoder.factor, beta, gain, scale_out)
    # The spare words put the rows that a warp writes at once in different memory banks.
    results = reshaped(memory, (tiles.down * _PASS, whole_width + 8))
    threads, across = tiles.down * tiles.across * WARP, tiles.columns // SIDE
    for done in tuple(range(0, tiles.rows, _PASS)):
        sync_threads()
        own = shifted(results, warp_row * _PASS, x)
        for n in tuple(range(_PASS // SIDE * across)):
            fragment = (totals if config.period else sums)[done // SIDE * across + n]
            matrix.store(shifted(own, n // across * SIDE, n % across * SIDE), fragment)
        sync_threads()
        for place in range(thread_idx.x, tiles.down * _PASS * width, threads):
            i, j = place // width, place % width
            m = top + i // _PASS * tiles.rows + done + i % _PASS
            if m < rows and left + j < columns:
                value, gate = results[i, j], results[i, whole_width - width + j]
                finish(out, m, left + j, value, gate, terms, numbers, config.epilogue)
