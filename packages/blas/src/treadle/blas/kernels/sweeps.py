"""How warps sweep along one axis of strided operands, for reductions and scans.

The axis is cut into chunks. A warp takes one chunk of one line, 32 elements at a time, or else a
chunk of each of 32 lines, which it steps through together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle.blas.geometry import Axis, contiguous
from treadle.blas.kernels.accessors import (
    Accessor,
    axes_of,
    block_offsets,
    grid_over,
    in_steps,
    lane_cost,
)
from treadle.blas.kernels.blocks import WARP
from treadle.compiler import func
from treadle.core import ceil_div

_TRIPS = 256  # of one warp
_ROW_TRIPS = 16  # down rows that lie far apart, of which a CPU can prefetch only so many
_MOST_PARTIALS = 1 << 21
_SHUFFLES = 2 * WARP  # the elements that take as long as combining a warp's lanes


class Sweep(NamedTuple):
    """`length` is that of a chunk. `is_along` says whether the lanes lie along the swept axis."""

    shape: tuple[int, ...]
    axis: int
    length: int
    is_along: bool

    @classmethod
    def of(cls, shape: tuple[int, ...], axis: int, accessors: Sequence[Accessor]) -> Sweep:
        strides = [accessor.strides for accessor in accessors if accessor.mode.kind == "array"]
        swept, others = _split(shape, axis, strides)
        if not others or lane_cost(swept, _SHUFFLES) <= min(map(lane_cost, others)):
            return cls(shape, axis, _TRIPS * WARP, True)
        lines = math.prod(other.extent for other in others)
        is_far = max(map(abs, swept.strides)) > _TRIPS
        length = max(_ROW_TRIPS if is_far else _TRIPS, swept.extent * lines // _MOST_PARTIALS)
        return cls(shape, axis, length, False)

    @property
    def chunks(self) -> int:
        return max(ceil_div(self.shape[self.axis], self.length), 1)

    @property
    def chunked(self) -> tuple[int, ...]:
        """The shape with an element for each chunk. A warp knows its place in that too."""
        return (*self.shape[: self.axis], self.chunks, *self.shape[self.axis + 1 :])

    def arguments(self, accessors: Sequence[Accessor]) -> tuple[int, tuple[Any, ...]]:
        """The number of warps, and what `begin` takes."""
        strides = [
            *(accessor.strides for accessor in accessors),
            contiguous(self.chunked, object).strides,
        ]
        swept, others = _split(self.shape, self.axis, strides)
        # Two more operands count along the swept axis, and across the lines.
        *steps, chunk_step = swept.strides
        length = min(self.length, swept.extent)
        chunks = Axis(self.chunks, (*(step * length for step in steps), chunk_step, length, 0))
        outer = [Axis(other.extent, (*other.strides, 0, 0)) for other in others]
        if self.is_along:
            lines, across, axes = 0, (*steps, 0), [*outer, chunks]
        else:
            read = [n for n, accessor in enumerate(accessors) if accessor.mode.kind == "array"]
            costs = [lane_cost(Axis(o.extent, tuple(o.strides[n] for n in read))) for o in others]
            lines, (*each, _, _) = outer.pop(costs.index(min(costs)))
            across, axes = tuple(each), [*outer, chunks, in_steps(Axis(lines, (*each, 0, 1)), WARP)]
        blocks, grid = grid_over(axes, [*(accessor.start for accessor in accessors), 0, 0, 0])
        return blocks, (grid, swept.extent, length, lines, tuple(steps), across)


def _split(
    shape: tuple[int, ...], axis: int, strides: Sequence[tuple[int, ...]]
) -> tuple[Axis, list[Axis]]:
    others = axes_of((*shape[:axis], 1, *shape[axis + 1 :]), strides)
    return Axis(shape[axis], tuple(each[axis] for each in strides)), others


class Place(NamedTuple):
    """A warp's part. It takes the lanes below `limit - done * slope` after `done` elements."""

    is_along: Any
    is_first: Any
    count: Any
    pace: Any  # the elements of a line in one trip
    limit: Any
    slope: Any
    firsts: Any  # for each operand, as are the next two
    steps: Any
    across: Any
    chunk_first: Any
    chunk_across: Any


@func
def begin(sweep: Any) -> Any:
    grid, extent, length, lines, steps, across = sweep
    *firsts, chunk_first, start, line = block_offsets(grid)
    count, is_along = min(length, extent - start), lines == 0
    return Place(
        is_along,
        start == 0,
        count,
        WARP if is_along else 1,
        count if is_along else lines - line,
        int(is_along),
        firsts,
        steps,
        across[:-1],
        chunk_first,
        across[-1],
    )
