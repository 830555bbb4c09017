"""Cache-blocked matmul. A block owns one panel of columns and a run of rows.

It goes through K in slices. A slice of b is read in place if it is packed, and otherwise first
staged in the same form in the worker's scratch memory. Each tile of rows then multiplies it.
"""

from typing import Any, NamedTuple

import numpy as np

from treadle.blas.kernels.epilogue import Epilogue, batch_terms, finish
from treadle.blas.kernels.launching import wide_kernel, with_constants
from treadle.blas.kernels.operands import Decoder, batch_item, element, panel_of
from treadle.blas.kernels.summation import (
    carry_at,
)
from treadle.blas.provider import Encoding, Matmul, Run
from treadle.compiler import Const, block_idx, func, prefetch, shared, thread_idx, warp
from treadle.core import ceil_div
from treadle_cpu.blas import tuning
from treadle_cpu.blas.microkernel import Product, multiply, multiply_edge
from treadle_cpu.blas.transposing import stage_turned
from treadle_cpu.blas.tuning import MAX_BLOCK_ROWS, STAGING_AHEAD, TILE_ROWS, Tile


class _Gemm(NamedTuple):
    product: Product
    edge: int  # the vectors of a narrower tile for the last columns, or 0
    epilogue: Epilogue
    b_decoder: Decoder  # of b, or of one panel if it is packed
    a_decoder: Decoder | None  # None if a is read in place
    panel: int  # its width, or 0
    by_panel: bool  # whether b is packed, and a block's columns are one whole panel
    staged: bool  # whether b goes through scratch memory
    depth: int
    prefetch_bytes: int  # at most, for each vector of packed weights that a tile reads
    most_rows: int  # of a block
    compensated: bool


def plan_gemm(problem: Matmul, tile: Tile, cores: int) -> Run:
    dtype, encoding, columns = problem.accumulator, problem.encoding, problem.out.shape[-1]
    width = tile.width if encoding.panel == tile.width else tile.panel
    by_panel = encoding.panel == width and not (problem.gated and columns % width)
    by_panel &= not encoding.words
    while not by_panel and width // 2 >= max(columns, 2 * tile.lanes):
        width //= 2
    tile = tile.narrowed(width)
    in_place = problem.b.dtype is dtype or problem.m <= tuning.CONVERT_IN_REGISTERS_ROWS
    staged = not (by_panel and in_place)
    b_decoder = Decoder.of(dtype, problem.b.dtype, encoding._replace(panel=0))
    a_decoder = None
    if problem.a_transposed or problem.a.dtype is not dtype:
        a_decoder = Decoder(dtype, Encoding(transposed=problem.a_transposed))
    product = Product(tile, Decoder(dtype) if staged else b_decoder, width)
    depth = tuning.STAGED_DEPTH if staged or problem.a_transposed else tuning.DIRECT_DEPTH
    vector_bytes = tile.lanes * np.dtype(problem.b.dtype).itemsize // (1 + encoding.nibbles)
    is_bulky = problem.a_transposed and dtype is np.float64  # more would not fit scratch memory
    config = _Gemm(
        product,
        _edge(tile, columns),
        Epilogue.of(problem),
        b_decoder,
        a_decoder,
        encoding.panel,
        by_panel,
        staged,
        depth,
        vector_bytes if problem.m <= TILE_ROWS else ceil_div(vector_bytes, 2),
        MAX_BLOCK_ROWS // 2 if is_bulky else MAX_BLOCK_ROWS,
        problem.k > tuning.COMPENSATED_DEPTH,
    )
    panels = ceil_div(columns, width)
    rows = _block_rows(problem, config, ceil_div(cores * tuning.BLOCKS_PER_CORE, panels))
    launch = _gemm[(panels, ceil_div(problem.m, rows), problem.batches), tile.lanes]
    return with_constants(launch, rows, *_prefetching(problem, config, rows // TILE_ROWS), config)


def _edge(tile: Tile, columns: int) -> int:
    spare = -ceil_div(columns, tile.lanes) % tile.vectors
    return 0 if spare * tile.lanes <= tuning.EDGE_WASTE * columns else tile.vectors - spare


def _prefetching(problem: Matmul, config: _Gemm, tiles: int) -> tuple[int, int]:
    """How far ahead in packed weights to prefetch, and in what steps, both in elements."""
    tile, width = config.product.tile, config.product.width
    per_byte = 1 + problem.encoding.nibbles
    stride = ceil_div(tile.lanes // per_byte, tiles)
    if problem.m == 1 or (tiles == 1 and width == tile.width):  # it reads them in order
        return tuning.NEAR_PREFETCH_BYTES // np.dtype(problem.b.dtype).itemsize, stride
    return min(config.depth, problem.k) * width // per_byte, stride


def _block_rows(problem: Matmul, config: _Gemm, wanted_blocks: int) -> int:
    most = config.most_rows  # staging is paid once a block
    if not config.staged:
        row_bytes = max(problem.k, 1) * np.dtype(problem.a.dtype).itemsize
        most = min(most, max(tuning.BLOCK_BYTES_OF_A // row_bytes, tuning.MIN_BLOCK_ROWS))
    blocks = min(ceil_div(wanted_blocks, problem.batches), ceil_div(problem.m, 4 * TILE_ROWS))
    blocks = max(blocks, ceil_div(problem.m, most))
    return ceil_div(problem.m, blocks * TILE_ROWS) * TILE_ROWS


@func
def _stage_b(
    target: Any, matrix: Any, k: Any, depth: Any, n: Any, columns: Any, config: Any
) -> None:
    dtype, lanes, _ = config.product.tile
    vectors, decoder = config.product.width // lanes, config.b_decoder
    if config.by_panel:
        for i in range(depth):
            for v in range(vectors):
                column = v * lanes + thread_idx.x
                target[i, column] = element(matrix, k + i, column, decoder)
        return
    if decoder.encoding.transposed:
        stage_turned(target, matrix, k, depth, n, columns, decoder, lanes)
    elif config.panel:  # the columns straddle panels
        for index in range(n // config.panel, (n + columns - 1) // config.panel + 1):
            panel = panel_of(matrix, index)
            for left in range(0, columns, lanes):
                column = left + thread_idx.x
                place = n - index * config.panel + column
                if 0 <= place < config.panel and column < columns:
                    # A word's codes share its load, and that of their scale.
                    together = 4 << decoder.encoding.nibbles if decoder.encoding.words else 1
                    for word in range(ceil_div(depth, together)):
                        first = (k // together + word) * together
                        values = tuple(
                            element(panel, first + i, place, decoder) for i in range(together)
                        )
                        for i, value in enumerate(values):
                            target[word * together + i, column] = value
    else:
        for i in range(depth):
            for v in range(vectors):
                prefetch(matrix[0], (k + i + STAGING_AHEAD, n + v * lanes))
                column = v * lanes + thread_idx.x
                if column < columns:
                    target[i, column] = element(matrix, k + i, n + column, decoder)
    # What the scratch memory held might be denormal, and so slow to multiply.
    for left in range(columns // lanes * lanes, vectors * lanes, lanes):
        if left + thread_idx.x >= columns:
            for i in range(depth):
                target[i, left + thread_idx.x] = dtype(0)


@func
def _convert_rows(target: Any, a: Any, top: Any, rows: Any, k: Any, depth: Any, lanes: Any) -> None:
    whole = depth // lanes * lanes
    for i in range(rows):
        for left in range(0, whole, lanes):
            prefetch(a, (top + i + TILE_ROWS, k + left))
            target[i, left + thread_idx.x] = a[top + i, k + left + thread_idx.x]
        if whole + thread_idx.x < depth:
            target[i, whole + thread_idx.x] = a[top + i, k + whole + thread_idx.x]


@wide_kernel
def _gemm(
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
    block_rows: Any,
    prefetch_distance: Any,
    prefetch_stride: Any,
    config: Const,
) -> None:
    product, halves, a_decoder = config.product, config.epilogue.halves, config.a_decoder
    dtype, lanes, width = product.tile.dtype, product.tile.lanes, product.width
    vectors = width // lanes
    a_transposed = a_decoder is not None and a_decoder.encoding.transposed
    a, b = batch_item(all_a, block_idx.z), batch_item(all_b, block_idx.z)
    out = batch_item(all_out, block_idx.z)
    terms = batch_terms(bias, c, scale_a, scale_b, block_idx.z)
    factors = (dtype(alpha) * config.b_decoder.factor, beta, gain, scale_out)
    total_depth = a.shape[0 if a_transposed else 1]
    top, left = block_idx.y * block_rows, block_idx.x * width
    rows, columns = min(block_rows, out.shape[0] - top), min(width, out.shape[1] - left)

    sums = shared((halves, config.most_rows, width), dtype)
    totals = shared(sums.shape, dtype) if config.compensated else sums
    if config.staged:
        staged_b = shared((config.depth, width), dtype)
    if a_decoder is not None:
        # The padding keeps the rows out of each other's cache sets.
        height = config.most_rows if a_transposed else TILE_ROWS
        staged_a = shared((height, config.depth + lanes), dtype)

    for half in range(halves):
        n = left + half * out.shape[1]
        matrix = (b, group_scales, zero_points)
        if config.by_panel:
            matrix = panel_of(matrix, n // width)
        for k in range(0, max(total_depth, 1), config.depth):
            depth = min(config.depth, total_depth - k)
            if config.staged:
                _stage_b(staged_b, matrix, k, depth, n, columns, config)
            if a_transposed:
                stage_turned(staged_a, (a, None, None), top, rows, k, depth, a_decoder, lanes)
            warp.sync()
            b_slice = ((staged_b, None, None), 0) if config.staged else (matrix, k)
            finishing = half == halves - 1 and k + depth == total_depth

            for row in range(0, rows, TILE_ROWS):
                height = min(TILE_ROWS, rows - row)
                if a_decoder is None:
                    a_slice = (a, top + row, k)
                elif a_transposed:
                    a_slice = (staged_a, row, 0)
                else:
                    _convert_rows(staged_a, a, top + row, height, k, depth, lanes)
                    warp.sync()
                    a_slice = (staged_a, 0, 0)
                ahead = None
                if config.by_panel:
                    here = k // (1 + config.b_decoder.encoding.nibbles) * width
                    done = row // TILE_ROWS * depth * vectors * prefetch_stride
                    start = here + prefetch_distance + done
                    ahead = (matrix[0][0], start, prefetch_stride, config.prefetch_bytes)
                if finishing:
                    for i in range(height):
                        for v in range(vectors):
                            prefetch(out, (top + row + i, left + v * lanes))
                target, whole = sums[half, row:], columns
                if config.edge and columns < width and height > max(config.edge, 2):
                    whole -= columns % (product.tile.vectors * lanes)
                    extents = (height, whole, depth)
                    multiply_edge(target, extents, a_slice, b_slice, product, k > 0, config.edge)
                if whole:
                    extents = (height, whole, depth)
                    multiply(target, extents, a_slice, b_slice, product, k > 0, ahead=ahead)
                warp.sync()
                if config.compensated:
                    for place in range(row * vectors, (row + height) * vectors):
                        i, column = place // vectors, place % vectors * lanes + thread_idx.x
                        if column < columns:
                            carry_at(totals, sums, (half, i, column), k == 0)
                # One flat loop: LLVM takes a nested one for hotter than the tile's, and spills
                # the sums to keep the activation's constants in registers.
                for place in range(row * vectors, (row + height) * vectors if finishing else 0):
                    i, column = place // vectors, place % vectors * lanes + thread_idx.x
                    if column < columns:
                        total, gate = totals[0, i, column], totals[halves - 1, i, column]
                        m = top + i
                        finish(out, m, left + column, total, gate, terms, factors, config.epilogue)
