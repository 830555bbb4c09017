"""Tiled matmul: a block stages slices of a and b in shared memory, and each thread sums a patch."""

import functools
import math
from typing import Any, NamedTuple

from treadle.blas.kernels.epilogue import Epilogue, batch_terms, finish
from treadle.blas.kernels.launching import library_kernel, with_constants
from treadle.blas.kernels.operands import Decoder, batch_item, element
from treadle.blas.kernels.summation import (
    carry,
    period_for,
)
from treadle.blas.problems import Encoding, Matmul, Run
from treadle.compiler import Const, block_idx, func, local, shared, sync_threads, thread_idx
from treadle.core import ceil_div
from treadle.runtime.internal import recording


class Tiles(NamedTuple):
    """A block is `down` by `across` threads, and each makes `rows` by `columns` results."""

    down: int
    across: int
    rows: int
    columns: int
    depth: int

    @property
    def threads(self) -> int:
        return self.down * self.across

    def blocks(self, out_shape: tuple[int, ...]) -> int:
        *batch, m, n = out_shape
        down, across = self.down * self.rows, self.across * self.columns
        return math.prod(batch) * ceil_div(m, down) * ceil_div(n, across)


_FLAT = Tiles(4, 32, 1, 1, 32)
_SMALL = Tiles(8, 16, 2, 2, 16)
_MEDIUM = Tiles(8, 16, 8, 4, 16)
_CANDIDATES = (_MEDIUM, Tiles(16, 16, 4, 4, 16), Tiles(16, 16, 8, 8, 8))
_TUNED_FROM = 2**29  # multiply-adds; a smaller product never repays the trials
# Of compensated sums. Where a thread has few, staging hides the cost of a shorter one.
_PERIOD, _THIN_PERIOD = 256, 64


class Product(NamedTuple):
    a_decoder: Decoder
    b_decoder: Decoder
    epilogue: Epilogue
    period: int = 0

    @staticmethod
    def of(problem: Matmul, dtype: type[Any], period: int) -> "Product":
        """It reads both operands as `dtype`."""
        # Seen as (K, M), like b, a matrix a in its usual order is a transposed one.
        return Product(
            Decoder(dtype, Encoding(transposed=not problem.a_transposed)),
            Decoder.of(dtype, problem.b.dtype, problem.encoding),
            Epilogue.of(problem),
            period_for(problem.k, period),
        )


def plan_matmul(problem: Matmul, max_threads: int) -> Run:
    shape = problem.out.shape
    tiles = _FLAT if problem.m <= 4 else _SMALL if min(shape[-2:]) < 48 else _MEDIUM
    product = Product.of(
        problem, problem.accumulator, _PERIOD if tiles is _MEDIUM else _THIN_PERIOD
    )
    if tiles is not _MEDIUM or problem.batches * problem.m * problem.n * problem.k < _TUNED_FROM:
        return with_constants(_tiled[tiles.blocks(shape), tiles.threads], product, tiles)
    tuned: list[Tiles] = []

    def run(*arguments: Any) -> None:
        if not tuned and recording.get() is None:  # trials cannot run in a capture
            tuned.append(_tuner(max_threads).choose(*arguments, product)["tiles"])
        best = tuned[0] if tuned else tiles
        with_constants(_tiled[best.blocks(shape), best.threads], product, best)(*arguments)

    return run


@functools.cache
def _tuner(max_threads: int) -> Any:
    from treadle.runtime import autotune

    configs = [{"block": t.threads, "tiles": t} for t in _CANDIDATES if t.threads <= max_threads]
    return autotune(_tiled, configs, lambda config, *args: config["tiles"].blocks(args[9].shape))


@func
def stage(
    tile: Any, matrix: Any, k: Any, depth: Any, first: Any, end: Any, decoder: Any, threads: Any
) -> None:
    """Fills `tile` from (k, first) on. Neighbouring threads read neighbouring elements."""
    height, width = tile.shape
    for start in range(0, height * width, threads):
        place = start + thread_idx.x
        if decoder.encoding.transposed:
            i, j = place % height, place // height
        else:
            i, j = place // width, place % width
        inside = k + i < depth and first + j < end
        tile[i, j] = element(matrix, k + i, first + j, decoder) if inside else decoder.dtype(0)


@library_kernel
def _tiled(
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
    product: Const,
    tiles: Const,
) -> None:
    dtype, halves = product.epilogue.dtype, product.epilogue.halves
    threads = tiles.down * tiles.across
    height, width = tiles.down * tiles.rows, tiles.across * tiles.columns
    rows, columns = all_out.shape[-2], all_out.shape[-1]
    down, across = ceil_div(rows, height), ceil_div(columns, width)
    top, left = block_idx.x // across % down * height, block_idx.x % across * width
    batch = block_idx.x // across // down
    a = (batch_item(all_a, batch), None, None)
    b = (batch_item(all_b, batch), group_scales, zero_points)
    depth = all_a.shape[-1 if product.a_decoder.encoding.transposed else -2]
    y, x = thread_idx.x // tiles.across, thread_idx.x % tiles.across

    # The extra column spreads a transposing store over the memory banks.
    a_tile = shared((tiles.depth, height + 1), dtype)
    b_tiles = shared((halves, tiles.depth, width + 1), dtype)
    sums = local((halves, tiles.rows, tiles.columns), dtype)
    # A copy that is indexed at run time lets `sums` stay in registers, with one epilogue for all.
    totals = local((halves, tiles.rows * tiles.columns), dtype)
    b_row = local((halves, tiles.columns), dtype)
    for half in range(halves):
        for i in range(tiles.rows):
            for j in range(tiles.columns):
                sums[half, i, j] = 0
                if product.period:
                    totals[half, i * tiles.columns + j] = 0

    for k in range(0, depth, tiles.depth):
        stage(a_tile[:, :height], a, k, depth, top, rows, product.a_decoder, threads)
        for half in range(halves):
            first, end = half * columns + left, (half + 1) * columns
            stage(b_tiles[half, :, :width], b, k, depth, first, end, product.b_decoder, threads)
        sync_threads()
        for step in range(min(tiles.depth, depth - k)):
            for half in range(halves):
                for j in range(tiles.columns):
                    b_row[half, j] = b_tiles[half, step, j * tiles.across + x]
            for i in range(tiles.rows):
                value = a_tile[step, i * tiles.down + y]
                for half in range(halves):
                    for j in range(tiles.columns):
                        sums[half, i, j] += value * b_row[half, j]
        sync_threads()
        if product.period and (k + tiles.depth) % product.period == 0:
            for half in range(halves):
                for i in range(tiles.rows):
                    for j in range(tiles.columns):
                        at = (half, i * tiles.columns + j)
                        totals[at], sums[half, i, j] = carry(totals[at], sums[half, i, j])

    out, terms = batch_item(all_out, batch), batch_terms(bias, c, scale_a, scale_b, batch)
    factors = (dtype(alpha) * product.b_decoder.factor, beta, gain, scale_out)
    for half in range(halves):
        for i in range(tiles.rows):
            for j in range(tiles.columns):
                at = (half, i * tiles.columns + j)
                totals[at] = totals[at] + sums[half, i, j] if product.period else sums[half, i, j]
    for place in range(min(tiles.rows, ceil_div(rows - top, tiles.down)) * tiles.columns):
        m = top + place // tiles.columns * tiles.down + y
        n = left + place % tiles.columns * tiles.across + x
        if m < rows and n < columns:
            total, gate = totals[0, place], totals[halves - 1, place]
            finish(out, m, n, total, gate, terms, factors, product.epilogue)
