"""Keeps long sums accurate, and leaves the loops that add them up as they are.

A loop adds to a `part`. Once every `period` terms, `carry` moves the part into a `total`, and
leaves behind what rounding lost. That is Kahan's summation of blocks: its error is that of one
period, at any length. A period of 0 is for short sums, and compiles to nothing.
"""

import math
from typing import Any

from treadle.compiler import func, grid_dim
from treadle.compiler.language import ops

PAIRWISE_TERMS = 16  # as many as NumPy's pairwise sum adds in a row


def period_for(length: int, period: int) -> int:
    return period if length > period else 0


@func
def carry(total: Any, part: Any) -> Any:
    """The new total and part, whose sum is the same."""
    # A driver that reassociates floats would cancel the terms, but cannot know that this is 1.
    one = total.dtype(min(grid_dim.x, 1))
    rounded = total + part
    lost = part - (rounded * one - total) * one
    return rounded, ops.select(abs(rounded) < math.inf, lost, total.dtype(0))


@func
def carry_every(period: Any, position: Any, total: Any, part: Any) -> Any:
    if period and position % period == 0:
        total, part = carry(total, part)
    return total, part


@func
def carry_at(totals: Any, parts: Any, index: Any, is_first: Any) -> None:
    """For sums in two arrays. Nothing need have been written to `totals` before the first."""
    total = parts.dtype(0) if is_first else totals[index]
    totals[index], parts[index] = carry(total, parts[index])


@func
def whole_sum(period: Any, total: Any, part: Any) -> Any:
    return total + part if period else part
