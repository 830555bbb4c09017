"""NumPy and Treadle arrays alike: their dtypes, shards and overlap."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from treadle.core import ArgumentError, as_dtype
from treadle.core.dtypes import DTYPE_NAMES
from treadle.mesh import checks
from treadle.runtime import Array, extend
from treadle.runtime.internal import host, imported

Shape = tuple[int, ...]


def as_array(x: Any, name: str = "x") -> Any:
    """A Treadle or NumPy array of numbers, with no copy if `x` is an array of any library."""
    if type(x) is not np.ndarray:
        x = imported(x)
        if isinstance(x, Array):
            return x
        if x is None:
            raise ArgumentError(f"{name} is None, but must be an array of numbers.")
        x = host.converted(x, None)
    if name_of(x.dtype) is None:
        raise ArgumentError(f"{name} is an array of {x.dtype}, but must be an array of numbers.")
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def as_output(out: Any, name: str = "out") -> Any:
    array = imported(out)
    if isinstance(array, Array):
        is_writable = array.writable
    else:
        is_writable = isinstance(array, np.ndarray) and array.flags.writeable
    if not is_writable or name_of(array.dtype) is None or not array.dtype.isnative:
        raise ArgumentError(
            f"{name} must be a writable array of numbers in this machine's byte order, but this "
            f"{type(out).__name__} is not. Pass a copy of it."
        )
    return array


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str | None:
    """None unless it is a number."""
    return dtype.name if dtype.kind in "biufc" or dtype.name in DTYPE_NAMES else None


def dtype_named(name: str) -> np.dtype[Any]:
    return as_dtype(name) if name in DTYPE_NAMES else np.dtype(name)


def axis_of(shape: Shape, axis: Any) -> int:
    number = checks.integer(axis, "axis")
    if not -len(shape) <= number < len(shape):
        raise ArgumentError(f"axis is {number}, but the array's shape is {shape}.")
    return number % len(shape)


def resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def shard_slice(length: int, shards: int, index: int, unit: int = 1) -> slice:
    """As NumPy's array_split deals them: the first shards get a unit more."""
    each, extra = divmod(length // unit, shards)
    start = index * each + min(index, extra)
    return slice(start * unit, (start + each + (index < extra)) * unit)


def shard_lengths(length: int, shards: int) -> list[int]:
    each, extra = divmod(length, shards)
    return [each + 1] * extra + [each] * (shards - extra)


def along(array: Any, axis: int, part: slice) -> Any:
    return array[(slice(None),) * axis + (part,)]


def split(array: Any, axis: int, lengths: list[int]) -> list[Any]:
    parts, start = [], 0
    for length in lengths:
        parts.append(along(array, axis, slice(start, start + length)))
        start += length
    return parts


def overlaps(first: Any, second: Any) -> bool:
    if isinstance(first, Array):
        return extend.overlaps(first, second)
    return bool(np.may_share_memory(first, second))


def is_same_view(first: Any, second: Any) -> bool:
    """For two arrays that overlap."""
    if (first.shape, first.strides, first.dtype) != (second.shape, second.strides, second.dtype):
        return False
    if isinstance(first, Array):
        return extend.address_of(first) == extend.address_of(second)
    return host.address_of(first) == host.address_of(second)


def assign(target: Any, source: Any) -> None:
    """Copies between any two places."""
    if isinstance(source, Array):
        source = source.to(target.runtime) if isinstance(target, Array) else source.numpy()
    target[...] = source
