"""Matmul for few rows and (K, N) weights as they lie, which it reads in long runs along N."""

from typing import Any, NamedTuple

from treadle.blas.kernels.epilogue import Epilogue, batch_terms, finish
from treadle.blas.kernels.launching import wide_kernel, with_constants
from treadle.blas.kernels.operands import Decoder, batch_item
from treadle.blas.kernels.summation import (
    carry_at,
    period_for,
)
from treadle.blas.provider import Encoding, Matmul, Run
from treadle.compiler import Const, block_idx, shared, thread_idx, warp
from treadle.core import ceil_div
from treadle_cpu.blas.microkernel import Product, multiply
from treadle_cpu.blas.tuning import (
    SWEEP_COLUMNS,
    SWEEP_DEPTH,
    SWEEP_PERIOD,
    SWEEP_ROWS,
    TILE_ROWS,
    Tile,
)


class _Sweeps(NamedTuple):
    product: Product
    epilogue: Epilogue
    period: int


def suits(problem: Matmul, tile: Tile) -> bool:
    most = SWEEP_ROWS if problem.a.dtype is tile.dtype else 2  # or converting a would dominate
    plain = problem.encoding == Encoding() and problem.b.strides[-1] == 1
    return plain and problem.m <= most and problem.k > 0 and problem.out.shape[-1] >= tile.panel


def plan_sweeps(problem: Matmul, tile: Tile, cores: int) -> Run:
    step = tile.panel
    product = Product(tile, Decoder(tile.dtype), step, problem.a_transposed, repeats=True)
    steps, rest = divmod(problem.out.shape[-1], step)
    wanted = ceil_div(cores, problem.batches)
    blocks = ceil_div(steps * step, SWEEP_COLUMNS * wanted) * wanted
    each = ceil_div(steps, blocks)
    launch = _sweeps[(ceil_div(steps, each) + bool(rest), 1, problem.batches), tile.lanes]
    config = _Sweeps(product, Epilogue.of(problem), period_for(problem.k, SWEEP_PERIOD))
    return with_constants(launch, each * step, config)


@wide_kernel
def _sweeps(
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
    block_columns: Any,
    config: Const,
) -> None:
    product, epilogue, period = config
    dtype, lanes, step = product.tile.dtype, product.tile.lanes, product.width
    a, b = batch_item(all_a, block_idx.z), batch_item(all_b, block_idx.z)
    out = batch_item(all_out, block_idx.z)
    rows, whole = out.shape[0], out.shape[1] // step * step
    left = own = block_idx.x * block_columns
    columns = min(block_columns, whole - left)
    if columns <= 0:  # the ragged end is worked out together with some of its neighbour's columns
        left, own, columns = out.shape[1] - step, whole, step

    sums = shared((epilogue.halves, SWEEP_ROWS, SWEEP_COLUMNS), dtype)
    totals = shared(sums.shape, dtype) if period else sums
    for half in range(epilogue.halves):
        matrix = (b[:, half * out.shape[1] + left :], None, None)
        for k in range(0, b.shape[0], SWEEP_DEPTH):
            depth = min(SWEEP_DEPTH, b.shape[0] - k)
            for row in range(0, rows, TILE_ROWS):
                extents = (min(TILE_ROWS, rows - row), columns, depth)
                multiply(sums[half, row:], extents, (a, row, k), (matrix, k), product, k > 0)
            if period and ((k + depth) % period == 0 or k + depth == b.shape[0]):
                for row in range(rows):
                    for start in range(0, columns, lanes):
                        carry_at(totals, sums, (half, row, start + thread_idx.x), k < period)
    warp.sync()

    terms = batch_terms(bias, c, scale_a, scale_b, block_idx.z)
    factors = (alpha, beta, gain, scale_out)
    for row in range(rows):
        for start in range(0, columns, lanes):
            column = start + thread_idx.x
            if left + column >= own:
                total, gate = totals[0, row, column], totals[epilogue.halves - 1, row, column]
                finish(out, row, left + column, total, gate, terms, factors, epilogue)
