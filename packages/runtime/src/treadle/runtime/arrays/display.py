"""An array's values as text."""

from __future__ import annotations

from typing import Any

import numpy as np


def shortened(array: Any) -> str:
    """As NumPy prints it. Only the edges of a large array come to the host."""
    options = np.get_printoptions()
    if array.size <= options["threshold"]:
        return str(array.numpy())
    return np.array2string(_edges(array, 0, options["edgeitems"]), threshold=0)


def _edges(array: Any, axis: int, count: int) -> Any:
    """Keeps one item between the edges of each long axis, in whose place NumPy prints dots."""
    if axis == array.ndim:
        return array.numpy()
    extent, before = array.shape[axis], (slice(None),) * axis
    if extent <= 2 * count + 1:
        return _edges(array, axis + 1, count)
    parts = (array[*before, : count + 1], array[*before, extent - count :])
    return np.concatenate([_edges(part, axis + 1, count) for part in parts], axis)
