"""New arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.core import Device, as_dtype
from treadle.runtime.array import Array
from treadle.runtime.engine import Runtime, runtime_for
from treadle.runtime.layout import as_shape, dense

_DTYPES_OF_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float32}


def empty(
    shape: Any, dtype: Any = np.float32, device: Runtime | Device | str | None = None
) -> Array:
    """An array in C order, with any contents."""
    return runtime_for(device)._allocate(dense(as_shape(shape), as_dtype(dtype)))


def zeros(
    shape: Any, dtype: Any = np.float32, device: Runtime | Device | str | None = None
) -> Array:
    """An array of zeros, in C order."""
    return full(shape, 0, as_dtype(dtype), device)


def full(
    shape: Any, value: Any, dtype: Any = None, device: Runtime | Device | str | None = None
) -> Array:
    """An array of `value`. Without a dtype, a Python float gives float32, and an int int64."""
    if dtype is None:
        dtype = _DTYPES_OF_NUMBERS.get(type(value)) or getattr(value, "dtype", np.float32)
    array = empty(shape, dtype, device)
    array.copy_from(value)
    return array
