"""Cache-blocked matmul. A block owns one panel of columns and a run of rows.

It goes through K in slices. A slice of b is read in place if it is packed, and otherwise first
staged in the same form in the worker's scratch memory. Each tile of rows then multiplies it.
"""

from typing import Any, NamedTuple

import numpy as np

from treadle.blas.kernels.epilogue import Epilogue, batch_terms, finish
from treadle.blas.kernels.launching import wide_kernel, with_constants
from treadle.blas.kernels.operands import Decoder, batch_item, element
from treadle.blas.provider import Encoding, Matmul, Run
from treadle.compiler import Const, block_idx, func, prefetch, shared, thread_idx, warp
from treadle.core import ceil_div
from treadle_cpu.blas import tuning
from treadle_cpu.blas.microkernel import Product, multiply, multiply_tallest
from treadle_cpu.blas.transposing import stage_turned
from treadle_cpu.blas.tuning import MAX_BLOCK_ROWS, STAGING_AHEAD, TILE_ROWS, Tile


class _Gemm(NamedTuple):
    product: Product
    edge: Product | None  # a narrower one, for a ragged last panel
    epilogue: Epilogue
    b_decoder: Decoder  # of b, or of one panel if it is packed
    a_decoder: Decoder | None  # None if a is read in place
    panel: int  # its width, or 0
    by_panel: bool  # whether b is packed, and a block's columns are one whole panel
    staged: bool  # whether b goes through scratch memory
    depth: int


def plan_gemm(problem: Matmul, tile: Tile, cores: int) -> Run:
    dtype, encoding, columns = problem.accumulator, problem.encoding, problem.out.shape[-1]
    by_panel = encoding.panel == tile.width and not (problem.gated and columns % tile.width)
    if not by_panel and columns <= tile.width // 2:
        tile = tile.narrowed(max(columns, 2 * tile.lanes))
    in_place = problem.b.dtype is dtype or problem.m <= tuning.CONVERT_IN_REGISTERS_ROWS
    staged = not (by_panel and in_place)
    b_decoder = Decoder.of(dtype, problem.b.dtype, encoding._replace(panel=0))
    a_decoder = None
    if problem.a_transposed or problem.a.dtype is not dtype:
        a_decoder = Decoder(dtype, Encoding(transposed=problem.a_transposed))
    product = Product(tile, Decoder(dtype) if staged else b_decoder)
    depth = tuning.STAGED_DEPTH if staged or problem.a_transposed else tuning.DIRECT_DEPTH
    edge = _edge(product, columns)
    config = _Gemm(
        product,
        edge,
        Epilogue.of(problem),
        b_decoder,
        a_decoder,
        encoding.panel,
        by_panel,
        staged,
        depth,
    )
    panels = ceil_div(columns, tile.width)
    rows = _block_rows(problem, staged, ceil_div(cores * tuning.BLOCKS_PER_CORE, panels))
    launch = _gemm[(panels, ceil_div(problem.m, rows), problem.batches), tile.lanes]
    return with_constants(launch, rows, *_prefetching(problem, config, rows // TILE_ROWS), config)


def _edge(product: Product, columns: int) -> Product | None:
    tile = product.tile
    spare = -ceil_div(columns, tile.lanes) % tile.vectors
    if spare * tile.lanes <= tuning.EDGE_WASTE * columns:
        return None
    return product._replace(tile=tile._replace(vectors=tile.vectors - spare))


def _prefetching(problem: Matmul, config: _Gemm, tiles: int) -> tuple[int, int]:
    """How far ahead in packed weights to prefetch, and in what steps, both in elements."""
    itemsize = np.dtype(problem.b.dtype).itemsize
    per_k = config.product.tile.width // (1 + problem.encoding.nibbles)
    share = ceil_div(per_k, tiles * tuning.PREFETCHES_PER_STEP)
    if tiles == 1:
        return tuning.NEAR_PREFETCH_BYTES // itemsize, share
    return min(config.depth, problem.k) * per_k, min(share, tuning.LINE_BYTES // itemsize)


def _block_rows(problem: Matmul, staged: bool, wanted_blocks: int) -> int:
    most = MAX_BLOCK_ROWS  # staging is paid once a block
    if not staged:
        row_bytes = max(problem.k, 1) * np.dtype(problem.a.dtype).itemsize
        most = min(most, max(tuning.BLOCK_BYTES_OF_A // row_bytes, tuning.MIN_BLOCK_ROWS))
    blocks = min(ceil_div(wanted_blocks, problem.batches), ceil_div(problem.m, 4 * TILE_ROWS))
    blocks = max(blocks, ceil_div(problem.m, most))
    return ceil_div(problem.m, blocks * TILE_ROWS) * TILE_ROWS


@func
def _panel(matrix: Any, index: Any) -> Any:
    return tuple(None if array is None else array[index] for array in matrix)


@func
def _stage_b(
    target: Any, matrix: Any, k: Any, depth: Any, n: Any, columns: Any, config: Any
) -> None:
    dtype, lanes, vectors = config.product.tile
    decoder = config.b_decoder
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
            panel = _panel(matrix, index)
            for left in range(0, columns, lanes):
                column = left + thread_idx.x
                place = n - index * config.panel + column
                if 0 <= place < config.panel and column < columns:
                    for i in range(depth):
                        target[i, column] = element(panel, k + i, place, decoder)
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
    dtype, lanes, vectors = config.product.tile
    width, halves, a_decoder = lanes * vectors, config.epilogue.halves, config.a_decoder
    a_transposed = a_decoder is not None and a_decoder.encoding.transposed
    a, b = batch_item(all_a, block_idx.z), batch_item(all_b, block_idx.z)
    out = batch_item(all_out, block_idx.z)
    terms = batch_terms(bias, c, scale_a, scale_b, block_idx.z)
    factors = (dtype(alpha) * config.b_decoder.factor, beta, gain, scale_out)
    total_depth = a.shape[0 if a_transposed else 1]
    top, left = block_idx.y * block_rows, block_idx.x * width
    rows, columns = min(block_rows, out.shape[0] - top), min(width, out.shape[1] - left)

    sums = shared((halves, MAX_BLOCK_ROWS, width), dtype)
    if config.staged:
        staged_b = shared((config.depth, width), dtype)
    if a_decoder is not None:
        # The padding keeps the rows out of each other's cache sets.
        height = MAX_BLOCK_ROWS if a_transposed else TILE_ROWS
        staged_a = shared((height, config.depth + lanes), dtype)

    for half in range(halves):
        n = left + half * out.shape[1]
        matrix = (b, group_scales, zero_points)
        if config.by_panel:
            matrix = _panel(matrix, n // width)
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
                    done = row // TILE_ROWS * depth * tuning.PREFETCHES_PER_STEP * prefetch_stride
                    ahead = (matrix[0][0], here + prefetch_distance + done, prefetch_stride)
                if finishing:
                    for i in range(height):
                        for v in range(vectors):
                            prefetch(out, (top + row + i, left + v * lanes))
                target, edge = sums[half, row:], config.edge
                if edge is not None and columns < width and height > edge.tile.vectors:
                    multiply_tallest(target, height, a_slice, b_slice, depth, edge, k > 0)
                else:
                    multiply(
                        target, height, a_slice, b_slice, depth, config.product, k > 0, ahead=ahead
                    )
                warp.sync()
                # One flat loop: LLVM takes a nested one for hotter than the tile's, and spills
                # the sums to keep the activation's constants in registers.
                for place in range(row * vectors, (row + height) * vectors if finishing else 0):
                    i, column = place // vectors, place % vectors * lanes + thread_idx.x
                    if column < columns:
                        total, gate = sums[0, i, column], sums[halves - 1, i, column]
                        m = top + i
                        finish(out, m, left + column, total, gate, terms, factors, config.epilogue)
