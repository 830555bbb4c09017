"""Copies chosen rows of a table."""

from typing import Any

from treadle.blas.kernels.launching import library_kernel
from treadle.blas.problems import Run
from treadle.compiler import block_dim, block_idx, thread_idx
from treadle.core import ceil_div

_THREADS = 128


def plan_gather(rows: int, columns: int) -> Run:
    across = 1 if columns < 16 else 32 if columns < 512 else _THREADS
    down = _THREADS // across
    return _gather[ceil_div(rows, down), (across, down)]


@library_kernel
def _gather(table: Any, indices: Any, out: Any) -> None:
    row = block_idx.x * block_dim.y + thread_idx.y
    if row < indices.size:
        index = indices[row]
        assert 0 <= index < table.shape[0], "gather: an index lies outside the table's rows"
        for start in range(0, out.shape[1], block_dim.x):
            column = start + thread_idx.x
            if column < out.shape[1]:
                out[row, column] = table[index, column]
