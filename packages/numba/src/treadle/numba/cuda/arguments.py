"""Brings a launch's arguments to the types that its kernel was compiled for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle import runtime
from treadle.compiler.structs import made
from treadle.core import ArgumentError
from treadle.numba import storage, types
from treadle.numba.cuda.arrays import DeviceNDArray, as_host_array, unwrapped
from treadle.numba.cuda.memory import as_cuda_array
from treadle.numba.rules.dialect import SMALL
from treadle.numba.rules.names import Constant
from treadle.numba.rules.overlaps import Places
from treadle.runtime.extend import address_of, overlaps
from treadle.runtime.internal import layout_of

_NUMBERS = int, float, complex, np.generic
_GROUP_BITS = 48


class InOut:
    """Marks a host array that a kernel reads and writes, as any may be."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Out(InOut):
    """Marks a host array that a kernel only writes."""


class In(InOut):
    """Marks a host array that keeps its values, whatever the kernel writes."""


def plain(value: Any) -> Any:
    """A number, a tuple, a `DeviceNDArray` or a NumPy array, for any of another library's."""
    if isinstance(value, (DeviceNDArray, *_NUMBERS)) or type(value) is np.ndarray:
        return value
    if isinstance(value, tuple):
        return made(type(value), list(map(plain, tuple.__iter__(value))))
    if isinstance(value, InOut):
        inner = plain(value.value)
        is_kept = isinstance(value, In) and isinstance(inner, np.ndarray | np.void)
        return copy.deepcopy(inner) if is_kept else inner
    found = unwrapped(value)
    return as_cuda_array(value) if isinstance(found, runtime.Array) else found


def of_global(array: Any) -> Any:
    """Treadle's argument for a global array."""
    found = unwrapped(array)
    return storage.to_stored(found) if isinstance(found, np.ndarray) else found


def borrowed(values: Iterable[Any]) -> Iterator[DeviceNDArray]:
    """Those among `plain` values that view another library's memory."""
    for value in values:
        if isinstance(value, tuple):
            yield from borrowed(tuple.__iter__(value))
        elif isinstance(value, DeviceNDArray) and value._owner is not None:
            yield value


def places_of(values: Iterable[Any]) -> Places | None:
    """Where the arrays among Treadle's arguments lie, if any two overlap."""
    arrays = list(_arrays_in(values))
    bounds = [_bounds(each) for each in arrays]
    groups = list(range(len(arrays)))
    for m, n in combinations(range(len(arrays)), 2):
        a, b = arrays[m], arrays[n]
        if max(bounds[m][0], bounds[n][0]) < min(bounds[m][1], bounds[n][1]) and (
            np.ndarray in (type(a), type(b)) or overlaps(a, b)
        ):
            groups = [groups[m] if each == groups[n] else each for each in groups]
    if len(set(groups)) == len(groups):
        return None
    # Some devices have only offsets in memory objects, so each group gets a range of its own.
    lows = [low for low, _ in bounds]
    return Places(
        tuple(
            np.int64(((group + 1) << _GROUP_BITS) + low - lows[group])
            for group, low in zip(groups, lows, strict=True)
        )
    )


def _arrays_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _arrays_in(tuple.__iter__(value))
        elif isinstance(value, runtime.Array):
            yield value
        elif isinstance(value, np.ndarray):
            yield np.asarray(value)


def _bounds(array: Any) -> tuple[int, int]:
    if isinstance(array, np.ndarray):
        return byte_bounds(array)
    return address_of(array), address_of(array) + layout_of(array).span


def kind_of(value: Any) -> Any:
    """Equal for values of one type of Numba's, and quicker to find than that."""
    kind = type(value)
    if kind is DeviceNDArray:
        return layout_of(value._array).kind
    if kind is np.ndarray:
        return value.dtype, value.ndim, value.flags.c_contiguous, value.flags.f_contiguous
    return kind if kind is float or (kind is int and value < 2**63) else type_of(value)


def type_of(value: Any) -> types.Type:
    if isinstance(value, DeviceNDArray):
        return value._type
    if isinstance(value, tuple):
        return types.Tuple(map(type_of, tuple.__iter__(value)))
    return types.typeof(value)


def converter(type: types.Type, is_nested: bool = False) -> Callable[[Any], Any]:
    """What gives Treadle's argument for a `plain` value that converts to `type`."""
    if isinstance(type, types.Tuple):
        return partial(_tuple, [converter(each, True) for each in type.types])
    if isinstance(type, types.Opaque):
        return partial(_constant, is_nested)
    if not isinstance(type, types.Scalar) or type.dtype.names:
        return _array
    if storage.is_wrapped(type.dtype):
        return partial(_time, type)
    if type in (types.int32, types.int64) and not is_nested:
        return partial(_integer, type)
    return partial(_number, type)


def _array(value: Any) -> Any:
    return (
        value._array
        if isinstance(value, DeviceNDArray)
        else storage.to_stored(as_host_array(value))
    )


def _number(type: types.Scalar, value: Any) -> Any:
    if value.__class__ is type.dtype.type:
        return value
    if isinstance(value, float) and type.dtype == np.float64:
        return np.float64(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ArgumentError(f"{value} does not fit in 64 bits. Pass it as a float.")
    with np.errstate(all="ignore"):
        return type(value)


def _time(type: types.Scalar, value: Any) -> Any:
    if type.dtype.kind in storage.STRINGS:
        raise ArgumentError("A kernel cannot take one of NumPy's strings. Pass an array of them.")
    return storage.to_stored(np.array(value, type.dtype))[()]


def _integer(type: types.Scalar, value: Any) -> Any:
    return int(value) if 0 <= value < SMALL else _number(type, value)


def _tuple(converters: list[Callable[[Any], Any]], value: Any) -> Any:
    pairs = zip(converters, tuple.__iter__(value), strict=True)
    return made(type(value), [each(item) for each, item in pairs])


def _constant(is_nested: bool, value: Any) -> Any:
    if value is None or isinstance(value, Enum):
        return value
    if is_nested or not (callable(value) or isinstance(value, str | np.dtype)):
        raise ArgumentError(
            f"A kernel cannot take a {type(value).__name__}. Pass numbers, arrays or tuples."
        )
    return Constant(value)
