"""Copies chosen rows of a table."""

from typing import Any

from treadle.blas.kernels.launching import library_kernel, with_constants
from treadle.blas.kernels.operands import Decoder, element
from treadle.blas.problems import Run
from treadle.compiler import Const, block_dim, block_idx, thread_idx
from treadle.core import ceil_div

_THREADS = 128


def plan_gather(rows: int, columns: int) -> Run:
    across = 1 if columns < 16 else 32 if columns < 512 else _THREADS
    down = _THREADS // across
    return _gather[ceil_div(rows, down), (across, down)]


def plan_decoding_gather(rows: int, height: int, decoder: Decoder) -> Run:
    """For a weight of `height` rows, in parts as `Matmul` takes them."""
    return with_constants(_decode_rows[rows, _THREADS], height, decoder)


@library_kernel
def _decode_rows(
    values: Any,
    group_scales: Any,
    zero_points: Any,
    row_scales: Any,
    indices: Any,
    out: Any,
    height: Any,
    decoder: Const,
) -> None:
    index = indices[block_idx.x]
    assert 0 <= index < height, "gather: an index lies outside the table's rows"
    row = int(index)
    for start in range(0, out.shape[1], block_dim.x):
        k = start + thread_idx.x
        if k < out.shape[1]:
            value = element((values, group_scales, zero_points), k, row, decoder)
            if row_scales is not None:
                value *= row_scales[min(row, row_scales.shape[0] - 1), 0]
            out[block_idx.x, k] = value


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
