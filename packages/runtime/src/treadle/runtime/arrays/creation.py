"""New arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.core import Device
from treadle.core.dtypes import array_dtype
from treadle.runtime.arrays.array import Array, allocate, temporary
from treadle.runtime.arrays.replays import replayed
from treadle.runtime.execution.runtime import Runtime, runtime_for
from treadle.runtime.formats.layout import as_shape, dense

_DTYPES_OF_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float32, complex: np.complex64}


def empty(
    shape: Any, dtype: Any = np.float32, device: Runtime | Device | str | None = None
) -> Array:
    """An array in C order, with any contents."""
    return allocate(runtime_for(device), dense(as_shape(shape), array_dtype(dtype)))


def zeros(
    shape: Any, dtype: Any = np.float32, device: Runtime | Device | str | None = None
) -> Array:
    """An array of zeros, in C order."""
    return _full(runtime_for(device), shape, 0, dtype)


def full(
    shape: Any, value: Any, dtype: Any = None, device: Runtime | Device | str | None = None
) -> Array:
    """An array of `value`. Without a dtype, a Python float gives float32, and an int int64."""
    if dtype is None:
        dtype = _DTYPES_OF_NUMBERS.get(type(value)) or getattr(value, "dtype", np.float32)
    return _full(runtime_for(device), shape, value, dtype)


@replayed
def _full(runtime: Runtime, shape: Any, value: Any, dtype: Any) -> Array:
    array = temporary(runtime, as_shape(shape), array_dtype(dtype))
    array.copy_from(value)
    return array
