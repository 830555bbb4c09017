"""Stable sorting and selection of rows, by the bytes of keys that order as the values do.

A pass counts the digits in each chunk, scans the counts, and moves each element to its place.
Short rows skip all that: each element counts those that come before it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from treadle import runtime as rt
from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.launching import struct_kernel
from treadle.blas.portable.reduce import as_they_are, reduce, sum_of
from treadle.compiler import (
    Const,
    Func,
    atomic,
    block_dim,
    block_idx,
    func,
    global_idx,
    popcount,
    shared,
    sync_threads,
    thread_idx,
    warp,
)
from treadle.compiler.language import ops
from treadle.core import ceil_div
from treadle.runtime import Array
from treadle.runtime.extend import temporary
from treadle.runtime.internal import compile_ahead
from treadle.xp.dtypes import index_dtype
from treadle.xp.kernels.chunks import workers_of
from treadle.xp.kernels.formulas import bits_of
from treadle.xp.kernels.scan import scan

SHORT_ROW = 256
LONG_ROW = 1 << 17  # has several chunks
_BITS = 8
_BATCH = 8
_DIGITS = 1 << _BITS  # which, as a digit, leaves an element out


class _Pass(NamedTuple):
    x: Array  # all rows, along one axis
    width: int
    length: int
    chunks: int
    flip: np.generic  # the bits to invert for a descending order
    shift: int = 0
    bounds: Array | None = None  # a key for each row

    @classmethod
    def over(cls, x: Array, descending: bool) -> _Pass:
        width, length = x.shape[1], workers_of(x.runtime).length
        key = np.uint64 if x.itemsize == 8 else np.uint32
        flip = key(descending * ((1 << 8 * x.itemsize) - 1))
        return cls(x.ravel(), width, length, ceil_div(width, length), flip)

    @property
    def rows(self) -> int:
        return self.x.size // self.width


def sort_rows(x: Array, descending: bool, with_indices: bool) -> tuple[Array, Array | None]:
    """The values of a contiguous matrix in order, and where in their rows they were."""

    def both_ways() -> None:
        for width in (SHORT_ROW, LONG_ROW):
            sort_rows(temporary(x.runtime, (1, width), x.dtype), False, with_indices)

    compile_ahead(x.runtime, (sort_rows, x.dtype, with_indices), both_ways)
    rows, width = x.shape

    def buffers() -> tuple[Array, Array | None]:
        indices = temporary(x.runtime, (x.size,), index_dtype(width)) if with_indices else None
        return temporary(x.runtime, (x.size,), x.dtype), indices

    step, target = _Pass.over(x, descending), buffers()
    if width <= SHORT_ROW or not rows:
        _rank[rows * ceil_div(width, WARP), WARP](step.x, width, step.flip, *target)
    else:
        spare = buffers() if x.itemsize > 1 else target
        for shift in range(0, 8 * x.itemsize, _BITS):
            target, spare = spare, target
            source = spare[0] if shift else step.x
            _partition(step._replace(x=source, shift=shift), _digit, spare[1], *target)
    values, indices = target
    return values.reshape(x.shape), None if indices is None else indices.reshape(x.shape)


def largest_of_rows(x: Array, k: int) -> tuple[Array, Array]:
    """The `k` largest of each row and their indices. Equal values keep their order."""
    runtime, rows, step = x.runtime, x.shape[0], _Pass.over(x, True)
    index = index_dtype(step.width)
    bounds, wanted = rt.zeros(rows, step.flip.dtype, runtime), rt.full(rows, k, index, runtime)
    totals = temporary(runtime, (rows * _DIGITS,), index)
    for shift in reversed(range(0, 8 * x.itemsize, _BITS)):
        counts = _counted(step._replace(shift=shift, bounds=bounds), _next_digit)
        counts = counts.reshape(totals.size, step.chunks)
        reduce(sum_of(index.type), as_they_are, [counts], counts.shape, (1,), [totals])
        _narrow[ceil_div(rows, WARP), WARP](totals, bounds, wanted, shift)
    values, indices = (temporary(runtime, (rows * k,), dtype) for dtype in (x.dtype, index))
    _partition(step._replace(bounds=bounds), _side, indices, values, indices)
    return values.reshape(rows, k), indices.reshape(rows, k)


def _counted(step: _Pass, digit: Func) -> Array:
    """By row, digit and chunk."""
    blocks = step.rows * step.chunks
    counts = temporary(step.x.runtime, (blocks * _DIGITS,), index_dtype(step.width))
    _count[blocks, WARP](step, counts, digit)
    return counts


def _partition(
    step: _Pass, digit: Func, indices: Array | None, out: Array, out_indices: Array | None
) -> None:
    """Orders each row by digit, and keeps as much of it as `out` has room for."""
    if step.chunks > 1:
        ends = _counted(step, digit)
        by_row = ends.reshape(step.rows, _DIGITS * step.chunks)
        scan(sum_of(ends.dtype.type), by_row, by_row, 1)
    else:  # a block counts for itself, and never reads this
        ends = temporary(out.runtime, (1,), index_dtype(step.width))
    # Where few elements are kept, a CPU too is quicker to find them with a vector.
    lanes = workers_of(out.runtime).lanes if step.bounds is None else WARP
    launch = _scatter[step.rows * step.chunks, lanes]
    launch(step, ends, indices, out, out_indices, out.size // step.rows, digit)


@func
def _key(value: Any, flip: Any) -> Any:
    """Both zeros have one key, and every NaN has the last."""
    if value.dtype == np.bool_:
        return flip.dtype(value) ^ flip
    bits = bits_of(value)
    sign = flip.dtype(1 << np.iinfo(bits.dtype).bits - 1)
    key = flip.dtype(bits)
    if isinstance(value, float):
        key = ops.select(key >= sign, sign + sign - key, key + sign)
        key = ops.select(math.isnan(value), sign + sign - 1, key)
    elif np.iinfo(value.dtype).min:
        key ^= sign
    return key ^ flip


@func
def _digit(key: Any, shift: Any, bound: Any) -> Any:
    return np.int32(ops.shr(key, key.dtype(shift))) & _DIGITS - 1


@func
def _next_digit(key: Any, shift: Any, bound: Any) -> Any:
    """Only of keys whose higher digits are the bound's."""
    is_candidate = ops.shr(key ^ bound, key.dtype(shift)) < _DIGITS
    return _digit(key, shift, bound) if is_candidate else _DIGITS


@func
def _side(key: Any, shift: Any, bound: Any) -> Any:
    return _DIGITS if key > bound else np.int32(key == bound)


@func
def _chunk(step: Any) -> Any:
    """The block's row, its elements there, the row's bound, and the place of its first count."""
    row, chunk = ops.div(block_idx.x, step.chunks), ops.rem(block_idx.x, step.chunks)
    first, last = chunk * step.length, min((chunk + 1) * step.length, step.width)
    bound = None if step.bounds is None else step.bounds[row]
    return row, first, last, bound, row * _DIGITS * step.chunks + chunk


@func
def _batch(step: Any, start: Any, digit: Any) -> Any:
    """The thread's next indices, values and digits, as many as keep a CPU from waiting on each."""
    row, _, last, bound, _ = _chunk(step)
    indices = [start + k + thread_idx.x for k in range(_BATCH if block_dim.x == 1 else 1)]
    values = [step.x[row * step.width + i] if i < last else step.x.dtype(0) for i in indices]
    digits = [digit(_key(value, step.flip), step.shift, bound) for value in values]
    return (
        indices,
        values,
        [d if i < last else _DIGITS for i, d in zip(indices, digits, strict=True)],
    )


@func
def _tally(step: Any, tally: Any, digit: Any) -> None:
    _, first, last, _, _ = _chunk(step)
    for start in range(0, _DIGITS, block_dim.x):
        tally[start + thread_idx.x] = 0
    sync_threads()
    for start in range(first, last, max(block_dim.x, _BATCH)):
        for own in _batch(step, start, digit)[-1]:
            if own < _DIGITS:
                atomic.add(tally, own, 1)
    sync_threads()


def _count_digits(step: Any, counts: Any, digit: Const) -> None:
    tally, place = shared(_DIGITS, np.int32), _chunk(step)[-1]
    _tally(step, tally, digit)
    for start in range(0, _DIGITS, WARP):
        counts[place + (start + thread_idx.x) * step.chunks] = tally[start + thread_idx.x]


def _move_by_digit(
    step: Any, ends: Any, indices: Any, out: Any, out_indices: Any, room: Any, digit: Const
) -> None:
    row, first, last, _, place = _chunk(step)
    following, lanes, before = shared(_DIGITS, ends.dtype), block_dim.x, ends.dtype(0)
    if step.chunks == 1:
        _tally(step, following, digit)
        for start in range(0, _DIGITS, lanes):
            own, count = start + thread_idx.x, following[start + thread_idx.x]
            following[own] = before + (warp.scan(count, exclusive=True) if lanes > 1 else 0)
            before += warp.sum(count) if lanes > 1 else count
    else:
        for start in range(0, _DIGITS, lanes):
            own = start + thread_idx.x
            following[own] = ends[place + own * step.chunks - 1] if own or first else 0
    sync_threads()
    for start in range(first, last, max(lanes, _BATCH)):
        own_indices, values, digits = _batch(step, start, digit)
        if out_indices is not None and step.shift:
            own_indices = [indices[row * step.width + min(i, last - 1)] for i in own_indices]
        targets = [_claimed(following, own) if own < _DIGITS else room for own in digits]
        for target, value, index in zip(targets, values, own_indices, strict=True):
            if target < room:
                out[row * room + target] = value
                if out_indices is not None:
                    out_indices[row * room + target] = index
        if lanes > 1:
            warp.sync()


@func
def _claimed(following: Any, digit: Any) -> Any:
    """The next place for a digit. Lanes that share one take their places in order."""
    place = following[digit]
    if block_dim.x == 1:
        following[digit] = place + 1
        return place
    peers = warp.match_any(digit)
    rank = place.dtype(popcount(peers & warp.lanemask_lt()))
    warp.sync()
    if rank == 0:
        following[digit] = place + place.dtype(popcount(peers))
    return place + rank


def _choose_digit(totals: Any, bounds: Any, wanted: Any, shift: Any) -> None:
    """Adds a digit to the key of the last element that is wanted."""
    row = global_idx.x
    if row < bounds.size:
        digit, left = 0, wanted[row]
        while totals[row * _DIGITS + digit] < left:
            left -= totals[row * _DIGITS + digit]
            digit += 1
        bounds[row] |= bounds.dtype(digit) << shift
        wanted[row] = left


def _move_by_rank(x: Any, width: Any, flip: Any, out: Any, out_indices: Any) -> None:
    warps = ops.div(width + (WARP - 1), WARP)
    first, i = (
        ops.div(block_idx.x, warps) * width,
        ops.rem(block_idx.x, warps) * WARP + thread_idx.x,
    )
    value, rank = x[first + min(i, width - 1)], 0
    own = _key(value, flip)
    for j in range(width):
        other = _key(x[first + j], flip)
        rank += (other < own) | ((other == own) & (j < i))
    if i < width:
        out[first + rank] = value
        if out_indices is not None:
            out_indices[first + rank] = i


_count = struct_kernel(_count_digits, "count_digits")
_scatter = struct_kernel(_move_by_digit, "move_by_digit")
_narrow = struct_kernel(_choose_digit, "choose_digit")
_rank = struct_kernel(_move_by_rank, "move_by_rank")
