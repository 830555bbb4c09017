"""Matmul on a device's matrix hardware: four warps make a quarter each of a 64 by 64 tile."""

import math
from typing import Any

from numpy import float32

from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.epilogue import batch_terms, finish
from treadle.blas.kernels.launching import library_kernel, with_constants
from treadle.blas.kernels.operands import batch_item
from treadle.blas.kernels.summation import (
    carry,
)
from treadle.blas.portable.matmul import Product, stage
from treadle.blas.problems import Matmul, Run
from treadle.compiler import Const, block_idx, func, local, matrix, shared, sync_threads, thread_idx
from treadle.core import as_dtype, ceil_div

_SIDE, _HALF, _THREADS = 64, 32, 4 * WARP
_STEP = 16  # along k, of one product of fragments
_PERIOD = 1024  # of compensated sums, each carry of which passes through shared memory
_BYTES = {"int8", "uint8", "float8_e4m3fn", "float8_e5m2"}  # both 16-bit floats hold these exactly


def plan_by_fragments(problem: Matmul, native: tuple[str, ...]) -> Run | None:
    """None if the product is too thin, or if no `native` dtype holds its operands exactly."""
    *batch, m, n = problem.out.shape
    if problem.accumulator is not float32 or min(m, problem.n) < _HALF:
        return None
    stored = {problem.a.dtype.__name__, problem.b.dtype.__name__} - _BYTES
    is_scaled = problem.group_scales or problem.zero_points
    narrow = [] if is_scaled else [name for name in ("float16", "bfloat16") if stored <= {name}]
    name = next((name for name in (*narrow, "float32") if name in native), None)
    if name is None:
        return None
    product = Product.of(problem, as_dtype(name).type, _PERIOD)
    blocks = math.prod(batch) * ceil_div(m, _SIDE) * ceil_div(n, _SIDE // product.epilogue.halves)
    return with_constants(_by_fragments[blocks, _THREADS], product)


@func
def _carry(totals: Any, sums: Any, is_first: Any, is_last: Any) -> None:
    """Each thread keeps the totals of some of the tile. After the last, `sums` has them too."""
    for index in range(totals.size):
        at = divmod(index * _THREADS + thread_idx.x, _SIDE)
        totals[index], part = carry(float32(0) if is_first else totals[index], sums[at])
        sums[at] = totals[index] if is_last else part
    sync_threads()


@library_kernel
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
    product: Const,
) -> None:
    """If the product is gated, the right half of the tile gates the left."""
    halves = product.epilogue.halves
    rows, columns, width = all_out.shape[-2], all_out.shape[-1], _SIDE // halves
    down, across = ceil_div(rows, _SIDE), ceil_div(columns, width)
    top, left = block_idx.x // across % down * _SIDE, block_idx.x % across * width
    batch = block_idx.x // across // down
    a = (batch_item(all_a, batch), None, None)
    b = (batch_item(all_b, batch), group_scales, zero_points)
    depth = all_a.shape[-1 if product.a_decoder.encoding.transposed else -2]
    y, x = thread_idx.x // WARP // 2 * _HALF, thread_idx.x // WARP % 2 * _HALF

    # Until it takes the sums, its rows hold a row of a and a column of b. The four spare words
    # put the eight rows that a warp reads at once in different memory banks.
    sums = shared((_SIDE, _SIDE + 4), float32)
    factors = sums.view(product.a_decoder.dtype)
    span = factors.shape[1] * _HALF // sums.shape[1]
    a_tile, b_tile = factors[:, :span].T, factors[:, span : 2 * span].T
    total = matrix.fill(0, float32, "accumulator", (_HALF, _HALF))
    totals = local(_SIDE * _SIDE // _THREADS, float32) if product.period else None
    for k in range(0, depth, span):
        stage(a_tile, a, k, depth, top, rows, product.a_decoder, _THREADS)
        for half in range(halves):
            first, end = half * columns + left, (half + 1) * columns
            part = b_tile[:, :width] if half == 0 else b_tile[:, _SIDE - width :]
            stage(part, b, k, depth, first, end, product.b_decoder, _THREADS)
        sync_threads()
        for step in range(0, span, _STEP):
            own_rows = matrix.load(a_tile.T[y:, step:], "a", (_HALF, _STEP))
            own_columns = matrix.load(b_tile[step:, x:], "b", (_STEP, _HALF))
            total = matrix.mma(own_rows, own_columns, total)
        sync_threads()
        if product.period and (k + span) % product.period == 0 and k + span < depth:
            matrix.store(sums[y:, x:], total)
            sync_threads()
            _carry(totals, sums, k < product.period, False)
            total = matrix.load(sums[y:, x:], "accumulator", (_HALF, _HALF))
            sync_threads()
    matrix.store(sums[y:, x:], total)
    sync_threads()
    if product.period:
        _carry(totals, sums, False, True)

    out, terms = batch_item(all_out, batch), batch_terms(bias, c, scale_a, scale_b, batch)
    numbers = (float32(alpha) * product.b_decoder.factor, beta, gain, scale_out)
    for place in range(thread_idx.x, min(_SIDE, rows - top) * width, _THREADS):
        i, j = place // width, place % width
        if left + j < columns:
            value, gate = sums[i, j], sums[i, _SIDE - width + j]
            finish(out, top + i, left + j, value, gate, terms, numbers, product.epilogue)
