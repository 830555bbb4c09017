"""Reads matrices whose rows run along the wrong axis, and turns them in registers."""

import math
from typing import Any

from numpy import int32

from treadle.blas.kernels.launching import wide_kernel, with_constants
from treadle.blas.kernels.operands import batch_item, decode
from treadle.blas.provider import Run, Transpose
from treadle.compiler import Const, block_idx, func, local, prefetch, thread_idx, warp
from treadle.compiler.language import ops
from treadle.core import ceil_div
from treadle_cpu.blas.tuning import TRANSPOSE_BLOCK

_DISTANCES = (1, 2, 4, 8)


@func
def turn(square: Any, lanes: Any) -> None:
    """Transposes the square whose rows are the elements of a local array, spread over the lanes."""
    for distance in _DISTANCES:
        if distance < lanes:
            upper = (thread_idx.x & distance) != 0
            for pair in range(lanes // 2):
                i = pair // distance * 2 * distance + pair % distance
                first, second = square[i], square[i + distance]
                square[i] = ops.select(upper, warp.shuffle_xor(second, distance), first)
                square[i + distance] = ops.select(upper, second, warp.shuffle_xor(first, distance))


@func
def sum_each(square: Any, lanes: Any) -> Any:
    """In lane i, the sum of square[i] over all lanes. Overwrites `square`."""
    for distance in _DISTANCES:
        if distance < lanes:
            upper = (thread_idx.x & distance) != 0
            for i in range(0, lanes, 2 * distance):
                first, second = square[i], square[i + distance]
                passed = warp.shuffle_xor(ops.select(upper, first, second), distance)
                square[i] = ops.select(upper, second, first) + passed
    return square[0]


@func
def along_k(matrix: Any, k: Any, n: Any, decoder: Any, lanes: Any, end: Any = None) -> Any:
    """Elements k to k + lanes - 1 of a transposed matrix's column n, with zeros from `end` on.

    `lanes` divides k.
    """
    encoding, lane = decoder.encoding, thread_idx.x
    if encoding.nibbles:
        pairs = lanes // 2 if end is None else (end - k + 1) >> 1
        pair = int32(matrix[0][n, (k >> 1) + lane]) if lane < pairs else int32(0)
        pair = warp.shuffle(pair, lane >> 1)
    if end is not None and k + lane >= end:
        return decoder.dtype(0)
    code = pair if encoding.nibbles else matrix[0][n, k + lane]
    return decode(code, matrix, lane, k + lane if encoding.group % lanes else k, n, decoder)


@func
def stage_turned(
    target: Any, matrix: Any, k: Any, depth: Any, n: Any, columns: Any, decoder: Any, lanes: Any
) -> None:
    """target[:depth, :columns] = the transposed `matrix`, from (k, n) on.

    Both extents are rounded up to `lanes`, which divides k: with zeros, and with the last column.
    """
    square = local(lanes, decoder.dtype)
    last = n + columns - 1
    for left in range(0, columns, lanes):
        for top in range(0, depth, lanes):
            if top + lanes <= depth:
                for i in range(lanes):
                    column = min(n + left + i, last)
                    square[i] = along_k(matrix, k + top, column, decoder, lanes)
                    if not decoder.encoding.nibbles:
                        prefetch(matrix[0], (column + lanes, k + top))
            else:
                # Through `target`, so that this rare path need not be unrolled.
                for i in range(min(lanes, columns - left)):
                    value = along_k(matrix, k + top, n + left + i, decoder, lanes, k + depth)
                    target[top + i, left + thread_idx.x] = value
                for i in range(lanes):
                    square[i] = target[top + min(i, columns - left - 1), left + thread_idx.x]
            turn(square, lanes)
            for i in range(lanes):
                target[top + i, left + thread_idx.x] = square[i]


def plan_transpose(problem: Transpose, lanes: int) -> Run:
    *batch, rows, columns = problem.x.shape
    grid = (ceil_div(rows, TRANSPOSE_BLOCK), ceil_div(columns, TRANSPOSE_BLOCK), math.prod(batch))
    launch = _transpose[grid, lanes]
    return with_constants(launch, lanes)


@wide_kernel
def _transpose(x: Any, out: Any, lanes: Const) -> None:
    source, target = batch_item(x, block_idx.z), batch_item(out, block_idx.z)
    rows, columns = source.shape
    first_row, first_column = block_idx.x * TRANSPOSE_BLOCK, block_idx.y * TRANSPOSE_BLOCK
    square = local(lanes, x.dtype)
    for left in range(first_column, min(first_column + TRANSPOSE_BLOCK, columns), lanes):
        for top in range(first_row, min(first_row + TRANSPOSE_BLOCK, rows), lanes):
            for i in range(lanes):
                if left + thread_idx.x < columns:
                    square[i] = source[min(top + i, rows - 1), left + thread_idx.x]
            turn(square, lanes)
            for i in range(lanes):
                if left + i < columns and top + thread_idx.x < rows:
                    target[left + i, top + thread_idx.x] = square[i]
