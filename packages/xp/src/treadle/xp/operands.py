"""Turns a call's arguments into arrays of one runtime, and makes its results."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from treadle import runtime as rt
from treadle.blas.kernels.accessors import Cast
from treadle.blas.portable.pointwise import copy, pointwise
from treadle.compiler import Func
from treadle.core import ArgumentError
from treadle.core.dtypes import array_dtype
from treadle.runtime import Array
from treadle.runtime.extend import temporary
from treadle.runtime.internal import as_scalar, choose_stream, host, replayed
from treadle.xp.dtypes import (
    RANKS,
    DType,
    default_for,
    kind_of,
    number_rank,
    real_part,
    require_castable,
    with_number,
)

F = TypeVar("F", bound=Callable[..., Any])
Shape = tuple[int, ...]


def variable_numbers(function: F) -> F:
    """For a function whose numbers are operands, which it hands to `read_as`."""
    return replayed(function, numbers=True)


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Array:
    """As `td.asarray`, but Python's numbers give float32, int32 and complex64.

    Integers that do not fit int32 give int64.
    """
    leaf = obj
    while isinstance(leaf, list | tuple | range) and len(leaf):
        leaf = leaf[0]
    if device is None and isinstance(leaf, Array):
        device = leaf.runtime
    if dtype is None and type(leaf) in (int, float, complex, bool, list, tuple, range):
        dtype = _default_dtype(obj)
    if isinstance(obj, Array) and dtype is not None and copy is not False:
        moved = obj.to(device)
        return as_dtype(moved, array_dtype(dtype), bool(copy) and moved is obj)
    return rt.asarray(obj, device, dtype=dtype, copy=copy)


def _default_dtype(data: Any) -> DType | None:
    values = host.converted(data, None)
    rank = RANKS.get(values.dtype.kind)
    if rank == 2 and values.size and np.abs(values).max() >= 2**63:  # NumPy's guess for large ints
        exact = np.array(data, object)
        rank, values = (1, exact) if all(type(n) is int for n in exact.flat) else (rank, values)
    return default_for(rank, *([values.min(), values.max()] if rank == 1 else [])) if rank else None


def array_of(x: Any, beside: Array | None = None) -> Array:
    """Other libraries' arrays, lists and numbers are copied to the device."""
    return (
        x if type(x) is Array else asarray(x, device=beside.runtime if beside is not None else None)
    )


def arrays_and_numbers(operation: str, *values: Any) -> list[Any]:
    """Numbers stay, unless there is no array. As a number does, a list adopts the arrays' dtype."""
    arrays = [value for value in values if type(value) is Array]
    if not arrays:
        at = next((n for n, value in enumerate(values) if number_rank(value) is None), 0)
        return arrays_and_numbers(operation, *values[:at], asarray(values[at]), *values[at + 1 :])
    choose_stream(operation, arrays)

    def imported(value: Any) -> Any:
        if type(value) is Array or number_rank(value) is not None:
            return value
        if isinstance(value, list | tuple) and kind_of(arrays[-1].dtype) in "fc":
            rank = RANKS.get(host.converted(value, None).dtype.kind, 0)
            return asarray(
                value, dtype=with_number(arrays[-1].dtype, rank), device=arrays[0].runtime
            )
        return array_of(value, arrays[0])

    return [imported(value) for value in values]


def arrays_of(operation: str, *values: Any) -> list[Array]:
    beside = next((value for value in values if type(value) is Array), None)
    arrays = [array_of(value, beside) for value in values]
    choose_stream(operation, arrays)
    return arrays


def integer(operation: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{operation}: {name} is {value!r}, but must be an integer.") from None


def broadcast_shape(operation: str, *shapes: Shape) -> Shape:
    shape = [1] * max(map(len, shapes), default=0)
    for each in shapes:
        for axis, extent in enumerate(each, len(shape) - len(each)):
            if extent != 1 and shape[axis] not in (1, extent):
                listed = " and ".join(map(str, shapes))
                raise ArgumentError(f"{operation}: the shapes {listed} do not broadcast.")
            shape[axis] = shape[axis] if extent == 1 else extent
    return tuple(shape)


def read_as(operation: str, operand: Any, dtype: DType) -> Any:
    """An array or a number as a kernel's operand of this dtype. A real number stays real."""
    if type(operand) is Array:
        return operand if operand.dtype == dtype else Cast(operand, dtype.type)
    if isinstance(operand, np.integer):  # which NumPy would wrap
        operand = int(operand)
    try:
        return as_scalar(
            operand, _converter(dtype if number_rank(operand) == 3 else real_part(dtype))
        )
    except OverflowError:
        raise TooLargeError(
            f"{operation}: {operand} does not fit {dtype}. Use an array of a wider dtype."
        ) from None


class TooLargeError(ArgumentError, OverflowError):
    """A Python integer does not fit the array's dtype."""


@functools.cache
def _converter(dtype: DType) -> Any:
    if kind_of(dtype) != "f" or dtype.itemsize == 8:
        return dtype.type
    convert, safe = dtype.type, 1e38 if dtype.itemsize == 4 else 0

    def rounded(number: float) -> Any:
        if -safe < number < safe:
            return convert(number)
        with np.errstate(over="ignore"):  # it gives an infinity, as the same cast in a kernel
            return convert(float(number))

    return rounded


def computed(function: Func, like: Array, shape: Shape, dtype: DType, *operands: Any) -> Array:
    """A new array beside `like`, of `function` at each element."""
    out = temporary(like.runtime, shape, dtype)
    pointwise(function, out, operands)
    return out


def as_dtype(x: Array, dtype: DType, copy: bool = False) -> Array:
    return copied(x, dtype) if copy or x.dtype != dtype else x


def copied(x: Array, dtype: DType | None = None) -> Array:
    out = temporary(x.runtime, x.shape, x.dtype if dtype is None else dtype)
    require_castable("astype", x.dtype, out.dtype)
    copy(out, Cast(x, np.bool_) if out.dtype.kind == "b" else x)
    return out


def in_c_order(x: Array, shape: Sequence[int] | None = None) -> Array:
    """Contiguous, and with this shape, or else with one axis."""
    x, shape = x if x.is_contiguous else copied(x), (x.size,) if shape is None else shape
    return x if x.shape == shape else x.reshape(shape)
