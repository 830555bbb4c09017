"""Products of a few rows with an (N, K) weight, as in decoding. A warp makes one column.

Their time goes to reading the weight, so each lane has several loads under way, and no barrier.
"""

from typing import Any

from numpy import float32

from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.epilogue import finish
from treadle.blas.kernels.launching import library_kernel, with_constants
from treadle.blas.kernels.operands import decode
from treadle.blas.kernels.summation import carry
from treadle.blas.portable.matmul import Product
from treadle.blas.portable.tiles import has_runs, in_runs, read_run, run_at
from treadle.blas.problems import Matmul, Run
from treadle.compiler import Const, block_idx, func, thread_idx, warp
from treadle.compiler.language import ops
from treadle.core import ceil_div

_MAX_ROWS = 4
_WARPS = 4  # of a block
_RUN = 8  # neighbouring values of k that a lane takes
_RUNS = 2  # in one turn. With more, ptxas spills to stay within 32 registers.


def plan_by_warps(problem: Matmul) -> Run | None:
    """None unless both operands lie along K in whole runs, with at least one for each lane."""
    a, encoding = problem.a, problem.encoding
    if problem.m > _MAX_ROWS or problem.k < WARP * _RUN or problem.accumulator is not float32:
        return None
    if len(a.shape) != 2 or problem.a_transposed or not encoding.transposed:
        return None
    stored_run = _RUN // (1 + encoding.nibbles)
    if encoding.group % _RUN or not (has_runs(a, _RUN) and has_runs(problem.b, stored_run)):
        return None
    launch = _by_warps[ceil_div(problem.out.shape[1], _WARPS), _WARPS * WARP]
    return with_constants(launch, Product.of(problem, float32, 0), problem.m)


@func
def _decoded_run(matrix: Any, line: Any, place: Any, decoder: Any) -> Any:
    packing = 1 + decoder.encoding.nibbles
    length = _RUN // packing
    codes = read_run(run_at(in_runs(matrix[0], length)[line], place, length), length)
    return tuple(
        decode(codes[i // packing], matrix, i, place * _RUN, line, decoder) for i in range(_RUN)
    )


@func
def _add_run(sums: Any, a: Any, b: Any, lines: Any, place: Any, product: Any) -> Any:
    """`sums` has one for each row and line. Past the end it reads the last run, with no branch."""
    last = a[0].shape[1] // _RUN - 1
    weights = tuple(_decoded_run(b, line, min(place, last), product.b_decoder) for line in lines)
    result: Any = ()
    for row in tuple(range(len(sums) // len(lines))):
        values = _decoded_run(a, row, min(place, last), product.a_decoder)
        result += tuple(sum(values[i] * each[i] for i in range(_RUN)) for each in weights)
    return tuple(ops.select(place <= last, sums[n] + x, sums[n]) for n, x in enumerate(result))


@library_kernel
def _by_warps(
    a: Any,
    b: Any,
    group_scales: Any,
    zero_points: Any,
    bias: Any,
    c: Any,
    scale_a: Any,
    scale_b: Any,
    scale_out: Any,
    out: Any,
    alpha: Any,
    beta: Any,
    gain: Any,
    product: Const,
    rows: Const,
) -> None:
    halves, columns, lane = product.epilogue.halves, out.shape[1], thread_idx.x % WARP
    column = block_idx.x * _WARPS + thread_idx.x // WARP
    lines = tuple(half * columns + min(column, columns - 1) for half in range(halves))
    left, right = (a, None, None), (b, group_scales, zero_points)
    totals = sums = (float32(0),) * (rows * halves)
    for start in range(0, a.shape[1] // _RUN, _RUNS * WARP):
        for n in tuple(range(_RUNS)):
            sums = _add_run(sums, left, right, lines, start + n * WARP + lane, product)
        pairs = tuple(carry(totals[n], part) for n, part in enumerate(sums))
        totals, sums = tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)

    totals = tuple(warp.sum(totals[n] + part) for n, part in enumerate(sums))
    value, gate = totals[0], totals[halves - 1]
    for row in tuple(range(1, rows)):
        if lane == row:
            value, gate = totals[row * halves], totals[(row + 1) * halves - 1]
    if lane < rows and column < columns:
        numbers = (float32(alpha) * product.b_decoder.factor, beta, gain, scale_out)
        terms = (bias, c, scale_a, scale_b)
        finish(out, lane, column, value, gate, terms, numbers, product.epilogue)
