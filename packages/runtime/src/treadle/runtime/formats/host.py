"""Host data as NumPy arrays, and NumPy views of memory that the host can address."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from treadle.core import ArgumentError
from treadle.runtime.formats.layout import Layout

HostArray = np.ndarray[Any, Any]

# NumPy's ABI puts an array's data pointer right after the object header. Asking through
# `__array_interface__` or `.ctypes` would take as long as the rest of a launch.
DATA_FIELD = object.__basicsize__
word_at = ctypes.c_size_t.from_address

_PYTHON = (int, float, list, tuple, range)


class _Memory:
    def __init__(self, address: int, nbytes: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }


def address_of(array: HostArray) -> int:
    """Where the first element is."""
    return word_at(id(array) + DATA_FIELD).value


def bytes_at(address: int, nbytes: int, owner: object) -> HostArray:
    return np.asarray(_Memory(address, nbytes, owner))


def view(span: HostArray, layout: Layout) -> HostArray:
    """The array that `layout` describes in these bytes."""
    size = layout.dtype.itemsize
    strides = [stride * size for stride in layout.strides]
    array: HostArray = np.ndarray(layout.shape, layout.dtype, span, layout.first * size, strides)
    if not layout.kind.writable:
        array.flags.writeable = False
    return array


def plain(array: HostArray) -> HostArray:
    if type(array) is not np.ndarray and hasattr(array, "mask"):
        raise ArgumentError("A masked array would lose its mask. Pass a.filled(value) or a.data.")
    return np.asarray(array)


def converted(data: Any, dtype: np.dtype[Any] | None) -> HostArray:
    """Numbers as an array of `dtype`. As in kernels, a float saturates an integer and NaN is 0."""
    try:
        if dtype is not None and dtype.names and isinstance(data, list | tuple):
            return np.array(data, dtype)  # a tuple is one record
        values = plain(data) if isinstance(data, np.ndarray) else np.asarray(data)
        if dtype is None and values.dtype.kind == "O":
            raise TypeError("NumPy finds objects in it, not numbers of one dtype")
        if dtype is None or values.dtype == dtype:
            return values
        is_python = isinstance(data, _PYTHON) and not isinstance(data, np.generic)
        if values.dtype.kind in "SUMm" or (values.dtype.kind == "c" and dtype.kind != "c"):
            raise TypeError(f"{values.dtype} is not a real number")
        if values.dtype.names not in (None, dtype.names):
            raise TypeError(f"it has the fields {values.dtype.names}")
        numbers = (int, float, complex) if dtype.kind == "c" else (int, float)
        if values.dtype.kind == "O" and not all(type(v) in numbers for v in values.flat):
            raise TypeError("it holds objects that are not numbers")
        with np.errstate(all="ignore"):
            if is_python and dtype.kind in "iu":
                return _fitted(data, values, dtype)
            if dtype.kind in "iu" and values.dtype.kind not in "biu":
                return _saturated(values.astype(np.float64), dtype)
            return values.astype(dtype)
    except (TypeError, ValueError, OverflowError) as error:
        if isinstance(error, ArgumentError):
            raise
        target = "an array" if dtype is None else dtype
        raise ArgumentError(
            f"Cannot convert this {type(data).__name__} to {target}: {error}."
        ) from None


def _fitted(data: Any, values: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """NumPy refuses Python's numbers that do not fit, but not those of arrays in a list."""
    result = np.array(data, dtype)
    if values.ndim and not (np.abs(result - values.astype(np.float64)) < 1).all():
        raise OverflowError("some of its numbers do not fit")
    return result


def _saturated(values: HostArray, dtype: np.dtype[Any]) -> HostArray:
    limits = np.iinfo(dtype)
    high = values >= float(limits.max)
    inside = np.where(high | np.isnan(values), 0, np.maximum(values, limits.min))
    return np.where(high, dtype.type(limits.max), inside.astype(dtype))
