"""Reductions and scans over the threads of a block. Each takes and gives a tuple of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compiler.language import (
    Const,
    atomic,
    block_dim,
    shared,
    sync_threads,
    thread_idx,
    warp,
)

WEAK_LITERALS = True
_LANES = 32


def combine(op: Const, a: Any, b: Any) -> Any:
    return a + b if op == "sum" else min(a, b) if op == "min" else max(a, b)


def _in_warp(values: Any, op: Const) -> Any:
    reduce = warp.sum if op == "sum" else warp.min if op == "min" else warp.max
    return [reduce(value) for value in values]


def _across_warps(own: Any, op: Const, only_earlier: Const) -> Any:
    """Combines the warps' totals in order. Also tells whether there was any.

    A warp whose threads have all returned leaves no total, so each that is present says so.
    """
    warps = -(-block_dim.x * block_dim.y * block_dim.z // _LANES)
    if warps == 1:
        return own, not only_earlier
    number = (thread_idx.x + block_dim.x * (thread_idx.y + block_dim.y * thread_idx.z)) // _LANES
    totals, present = [shared(warps, total.dtype) for total in own], shared(1, np.uint32)
    is_first_lane = warp.active_mask() & warp.lanemask_lt() == 0
    sync_threads()  # an earlier round may still be reading
    if is_first_lane:
        atomic.exchange(present, 0, 0)
        for slots, total in zip(totals, own, strict=True):
            slots[number] = total
    sync_threads()
    if is_first_lane:
        atomic.or_(present, 0, np.uint32(1) << number)
    sync_threads()
    mask, result, is_any = present[0], own, False
    for other in range(warps):
        if mask >> other & 1 and (other < number or not only_earlier):
            result = [
                combine(op, before, slots[other]) if is_any else slots[other]
                for before, slots in zip(result, totals, strict=True)
            ]
            is_any = True
    return result, is_any


def reduce(values: Any, op: Const) -> Any:
    return _across_warps(_in_warp(values, op), op, False)[0]


def scan(values: Any, op: Const, exclusive: Const) -> Any:
    within = [warp.scan(value, op, exclusive) for value in values]
    earlier, is_any = _across_warps(_in_warp(values, op), op, True)
    return [combine(op, a, b) if is_any else b for a, b in zip(earlier, within, strict=True)]
