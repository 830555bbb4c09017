"""Transposes through a shared tile, so that both reads and writes are contiguous."""

import math
from typing import Any

from treadle.blas.kernels.launching import library_kernel
from treadle.blas.kernels.operands import batch_item
from treadle.blas.problems import Run, Transpose
from treadle.compiler import block_idx, shared, sync_threads, thread_idx
from treadle.core import ceil_div

_TILE = 32
_ROWS = 4  # of threads


def plan_transpose(problem: Transpose) -> Run:
    *batch, rows, columns = problem.x.shape
    tiles = math.prod(batch) * ceil_div(rows, _TILE) * ceil_div(columns, _TILE)
    return _transpose[tiles, (_TILE, _ROWS)]


@library_kernel
def _transpose(x: Any, out: Any) -> None:
    rows, columns = x.shape[-2], x.shape[-1]
    down, across = ceil_div(rows, _TILE), ceil_div(columns, _TILE)
    top, left = block_idx.x // across % down * _TILE, block_idx.x % across * _TILE
    batch = block_idx.x // across // down
    source, target = batch_item(x, batch), batch_item(out, batch)
    tile = shared((_TILE, _TILE + 1), x.dtype)
    i = thread_idx.x
    for step in range(0, _TILE, _ROWS):
        j = step + thread_idx.y
        if top + j < rows and left + i < columns:
            tile[j, i] = source[top + j, left + i]
    sync_threads()
    for step in range(0, _TILE, _ROWS):
        j = step + thread_idx.y
        if left + j < columns and top + i < rows:
            target[left + j, top + i] = tile[i, j]
