"""Shares the keys of attention out among blocks along y, and then combines their results.

A kernel whose keys are split gets a 5-D `out`: (batch, heads, queries, splits, width + 2). A row
there has the result for some keys, the score that their weights are relative to, and their sum.
"""

import math
from typing import Any

from treadle.blas.kernels.activations import exp_of_negative, larger
from treadle.blas.kernels.launching import library_kernel
from treadle.blas.kernels.scores import finite_or_zero, key_room
from treadle.blas.kernels.summation import carry
from treadle.blas.problems import Attention, Run
from treadle.compiler import block_dim, block_idx, func, thread_idx
from treadle.core import ceil_div
from treadle.runtime.extend import temporary

_MAX_QUERIES = 16  # more would make the partial results large
_BLOCKS = 1024  # that fill a large GPU. It is the same on all, and so is the order of the sums.
_MIN_KEYS, _MAX_SPLITS = 128, 64


def split_count(problem: Attention, blocks: int) -> int:
    """Among how many to split the keys of each of these blocks."""
    room = problem.window or key_room(problem)
    if problem.q.shape[2] > _MAX_QUERIES or room < 4 * _MIN_KEYS:
        return 1
    return max(1, min(_BLOCKS // blocks, room // _MIN_KEYS, _MAX_SPLITS))


def with_splits(
    attend: Run, problem: Attention, splits: int, threads: int = 64, rows: int = 1
) -> Run:
    """Each block that combines results has these `threads`, and takes so many `rows`."""
    if splits == 1:
        return attend
    shape = (*problem.out.shape[:3], splits, problem.out.shape[3] + 2)
    combine = _combine[ceil_div(math.prod(problem.out.shape[:3]), rows), threads]

    def run(*arguments: Any) -> None:
        *operands, lse, out, scale, window, softcap = arguments
        parts = temporary(out.runtime, shape, problem.accumulator)
        attend(*operands, None, parts, scale, window, softcap)
        combine(parts, lse, out, rows)

    return run


@func
def own_keys(begin: Any, end: Any, tile: Any, out: Any) -> Any:
    """This block's part of a range of keys. Each part but the last is of whole tiles."""
    if out.ndim == 4:
        return begin, end
    else:
        each = ceil_div(max(end - begin, 0), out.shape[3] * tile) * tile
        return begin + block_idx.y * each, min(begin + (block_idx.y + 1) * each, end)


@func
def result_row(out: Any, batch: Any, head: Any, query: Any) -> Any:
    if out.ndim == 4:
        return out[batch, head, query]
    else:
        return out[batch, head, query, block_idx.y]


@func
def note_weight(out: Any, lse: Any, place: Any, top: Any, total: Any) -> None:
    """The weights of this (batch, head, query) are relative to `top`, and add up to `total`."""
    if out.ndim == 5:
        row = result_row(out, *place)
        row[-2], row[-1] = top, total
    elif lse is not None:
        lse[place] = top + math.log(total)


@library_kernel
def _combine(all_parts: Any, lse: Any, out: Any, rows: Any) -> None:
    batches, heads, queries, width = out.shape
    for row in range(block_idx.x * rows, min((block_idx.x + 1) * rows, batches * heads * queries)):
        rest, query = divmod(row, queries)
        place = *divmod(rest, heads), query
        parts, dtype = all_parts[place], all_parts.dtype
        top = dtype(-math.inf)
        for part in parts:
            top = larger(part[-2], top)
        shift = finite_or_zero(top)
        for left in range(0, width, block_dim.x):
            column = left + thread_idx.x
            if column < width:
                result = lost = total = lost_total = dtype(0)
                for part in parts:
                    weight = exp_of_negative(part[-2] - shift, dtype) * part[-1]
                    result, lost = carry(result, lost + weight * part[column])
                    total, lost_total = carry(total, lost_total + weight)
                out[place][column] = 0 if total == 0 else result / total
                if column == 0:
                    note_weight(out, lse, place, top, total)
