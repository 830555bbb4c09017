"""Running totals along an axis. The totals of chunks are scanned, and then the chunks."""

from __future__ import annotations

import functools
import math
from typing import Any

from treadle.blas.kernels.accessors import accessor_of, read_across, span_of, write_across
from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.launching import struct_kernel
from treadle.blas.kernels.sweeps import Sweep, begin
from treadle.blas.portable.reduce import Monoid, as_they_are, reduce_chunks
from treadle.compiler import Const, thread_idx, warp
from treadle.runtime import Array, Kernel
from treadle.runtime.extend import temporary
from treadle.runtime.internal import compile_ahead

_DISTANCES = (1, 2, 4, 8, 16)
_LONG = 1 << 16  # a line of several chunks


def scan(monoid: Monoid, out: Array, operand: Any, axis: int) -> None:
    """The monoid has one number. `operand` has the shape of `out`, and may be that."""
    _scan(monoid, out, operand, axis)
    mode, dtype = accessor_of(operand, out.shape).mode, getattr(operand, "array", operand).dtype

    def long_line() -> None:
        source, target = (temporary(out.runtime, (_LONG,), each) for each in (dtype, out.dtype))
        _scan(
            monoid, target, source if type(operand) is Array else operand._replace(array=source), 0
        )

    compile_ahead(out.runtime, (scan, monoid.combine, mode, dtype, out.dtype), long_line)


def _scan(monoid: Monoid, out: Array, operand: Any, axis: int) -> None:
    source, target = accessor_of(operand, out.shape), accessor_of(out, out.shape)
    sweep, dtype = Sweep.of(out.shape, axis, [source, target]), monoid.identity[0].dtype
    if sweep.chunks > 1:
        totals = temporary(out.runtime, sweep.chunked, dtype)
        reduce_chunks(monoid, as_they_are, [source], sweep, [totals])
        _scan(monoid, totals, totals, axis)
    else:  # it is never read
        totals = out if out.dtype == dtype else temporary(out.runtime, (1,), dtype)
    blocks, arguments = sweep.arguments([source, target])
    behind = math.prod(out.shape[axis + 1 :])
    _kernel()[blocks, WARP](
        target.value, source.value, span_of(totals), behind, arguments, monoid, source.mode
    )


@functools.cache
def _kernel() -> Kernel:
    return struct_kernel(_sweep, "scan")


def _sweep(
    out: Any, x: Any, totals: Any, behind: Any, sweep: Any, monoid: Const, mode: Const
) -> None:
    at, lane, combine = begin(sweep), thread_idx.x, monoid.combine
    earlier = total = monoid.identity  # apart, so that small terms are not lost
    if not at.is_first and (at.is_along or lane < at.limit):
        earlier = (totals[at.chunk_first - behind + lane * at.chunk_across],)
    for done in range(0, at.count, at.pace):
        is_inside = lane < at.limit - done * at.slope
        value = monoid.identity
        if is_inside:
            element = read_across(mode, x, at.firsts[0] + done * at.steps[0], at.across[0])
            value = (totals.dtype(element),)
        if at.is_along:
            for distance in _DISTANCES:
                joined = combine(warp.shuffle_up(value, distance), value)
                value = joined if lane >= distance else value
        total = combine(total, value)
        if is_inside:
            write_across(
                out, at.firsts[1] + done * at.steps[1], at.across[1], combine(earlier, total)[0]
            )
        if at.is_along:
            total = warp.shuffle(total, WARP - 1)
