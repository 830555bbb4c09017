"""`repeat`, which may need a scan and a search."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.blas.geometry import axis_index
from treadle.core import ArgumentError
from treadle.runtime import Array
from treadle.runtime.internal import replayed
from treadle.xp import dtypes, statistics
from treadle.xp.creation import arange
from treadle.xp.indexing import take
from treadle.xp.manipulation import along
from treadle.xp.operands import array_of, arrays_of, copied, in_c_order
from treadle.xp.sorting import searchsorted


@replayed
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Array:
    """Each element along an axis, as often as `repeats` says. An array of those makes it wait."""
    x = array_of(x, repeats if type(repeats) is Array else None)
    x, axis = (in_c_order(x), 0) if axis is None else (x, axis_index("repeat", axis, x.shape))
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, int | np.integer):
        _require_count(count := int(repeats))
        spread = along(x, axis + 1, None).broadcast_to((*before, extent, count, *after))
        return copied(spread).reshape(*before, extent * count, *after)
    _, counts = arrays_of("repeat", x, repeats)
    dtypes.require_kind("repeat", counts.dtype, "iu")
    if counts.shape not in ((), (1,), (extent,)):
        raise ArgumentError(f"repeat: repeats has shape {counts.shape}, but x has {x.shape}.")
    if not extent:
        return copied(x)
    _require_count(statistics.min(counts).item())
    index = dtypes.index_dtype(statistics.max(counts).item() * extent)
    ends = statistics.cumulative_sum(counts.broadcast_to(extent), dtype=index)
    places = arange(ends[-1].item(), dtype=index, device=x.runtime)
    return take(x, searchsorted(ends, places, side="right"), axis=axis)


def _require_count(count: int) -> None:
    if count < 0:
        raise ArgumentError(f"repeat: repeats has {count}, but none may be negative.")
