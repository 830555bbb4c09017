"""Keeps the elements at which a mask holds, in their order."""

from __future__ import annotations

from typing import Any

from treadle.blas.kernels.accessors import accessor_of
from treadle.blas.kernels.launching import struct_kernel
from treadle.blas.kernels.sweeps import Sweep
from treadle.blas.portable.reduce import as_they_are, reduce_chunks, sum_of
from treadle.compiler import block_dim, block_idx, grid_dim, popcount, thread_idx, warp
from treadle.runtime import Array
from treadle.runtime.extend import temporary
from treadle.runtime.internal import compile_ahead, replayed, strided, unchecked_view
from treadle.xp.dtypes import BOOL, index_dtype
from treadle.xp.kernels.chunks import workers_of
from treadle.xp.kernels.scan import scan


def compact(mask: Array, values: Array | None = None) -> Array:
    """Those of `values`, or else their positions. Both are contiguous, with one axis.

    It waits to learn how many there are.
    """
    kept, count = compact_with_room(mask, values)
    return first(kept, count.item())


@replayed
def compact_with_room(mask: Array, values: Array | None) -> tuple[Array, Array]:
    """What is kept, perhaps with room to spare, and its count. For one chunk it does not wait."""
    runtime = mask.runtime
    length = workers_of(runtime).length
    compile_ahead(runtime, compact, lambda: _ends(temporary(runtime, (2 * length,), BOOL)))
    if mask.size <= length:
        count = temporary(runtime, (1,), index_dtype(mask.size))
        return _moved(mask, values, count, mask.size), count
    ends = _ends(mask)
    return _moved(mask, values, ends, ends[-1].item()), ends[-1:]


def first(array: Array, count: int) -> Array:
    return unchecked_view(array, strided(array.dtype, (count,), (1,)))


def _ends(mask: Array) -> Array:
    """How many are kept up to the end of each chunk."""
    sweep = Sweep(mask.shape, 0, workers_of(mask.runtime).length, True)
    ends = temporary(mask.runtime, sweep.chunked, index_dtype(mask.size))
    monoid = sum_of(ends.dtype.type)
    reduce_chunks(monoid, as_they_are, [accessor_of(mask, mask.shape)], sweep, [ends])
    scan(monoid, ends, ends, 0)
    return ends


def _moved(mask: Array, values: Array | None, ends: Array, room: int) -> Array:
    lanes, length = workers_of(mask.runtime)
    out = temporary(mask.runtime, (room,), ends.dtype if values is None else values.dtype)
    _compact[ends.size, lanes](mask, values, ends, out, length)
    return out


def _move(mask: Any, values: Any, ends: Any, out: Any, length: Any) -> None:
    chunk, lanes = block_idx.x, block_dim.x
    low, high = chunk * length, min((chunk + 1) * length, mask.size)
    place = ends[chunk - 1] if chunk else 0
    if lanes == 1:
        # Storing every element, to be overwritten unless it is kept, spares a branch.
        end = ends[chunk] if grid_dim.x > 1 else out.size
        for i in range(low, high):
            if place < end:
                out[place] = i if values is None else values[i]
            place += mask[i]
    else:
        for start in range(low, high, lanes):
            i = start + thread_idx.x
            is_kept = i < high and mask[i]
            kept = warp.ballot(is_kept)
            if is_kept:
                out[place + int(popcount(kept & warp.lanemask_lt()))] = (
                    i if values is None else values[i]
                )
            place += ends.dtype(popcount(kept))
    if grid_dim.x == 1 and thread_idx.x == 0:
        ends[0] = place


_compact = struct_kernel(_move, "compact")
