"""Dtypes, their kinds, and the rules that promote them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.blas.geometry import FLOATS, float_result
from treadle.core import ArgumentError
from treadle.core.dtypes import array_dtype
from treadle.runtime import Array
from treadle.runtime.internal import Variable

DType: TypeAlias = np.dtype[Any]

BOOL, INT32, UINT32, INT64, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = map(
    np.dtype, ("bool", "int32", "uint32", "int64", "float32", "float64", "complex64", "complex128")
)
KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_DEFAULTS = (BOOL, INT32, FLOAT32, COMPLEX64)  # by rank
_WORDS = {"b": "bools", "i": "integers", "f": "real floats", "c": "complex numbers"}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


@functools.cache
def kind_of(dtype: DType) -> str:
    """NumPy's letter, which is "f" for every real float here, and "V" for a record."""
    return "f" if dtype.name in FLOATS else dtype.kind


def require_kind(operation: str, dtype: DType, kinds: str) -> None:
    if kind_of(dtype) not in kinds:
        wanted = " or ".join(word for kind, word in _WORDS.items() if kind in kinds)
        remedy = "Take a field, as in a['x']." if dtype.names else "Convert it with astype."
        raise ArgumentError(f"{operation} takes {wanted}, not {dtype}. {remedy}")


def require_castable(operation: str, source: DType, target: DType) -> None:
    if (source.names or target.names) and source != target:
        raise ArgumentError(f"{operation} cannot convert {source} to {target}. Convert each field.")
    if source.kind == "c" and target.kind not in "cb":
        raise ArgumentError(
            f"{operation} would drop the imaginary parts of {source} for {target}. "
            "Take xp.real of it first."
        )


def number_rank(number: Any) -> int | None:
    """The rank of its kind, or None if it is no number. NumPy's scalars count as Python's."""
    kind = number.type if type(number) is Variable else type(number)
    for rank, classes in enumerate((bool | np.bool_, int | np.integer, float, complex)):
        if issubclass(kind, classes):
            return rank
    return RANKS.get(kind_of(np.dtype(kind))) if issubclass(kind, np.generic) else None


def default_for(rank: int, *integers: Any) -> DType:
    """int32 gives way to a wider dtype where some of these would not fit."""
    for dtype in (INT32, INT64, np.dtype("uint64")) if rank == 1 else ():
        if all(np.iinfo(dtype).min <= int(number) <= np.iinfo(dtype).max for number in integers):
            return dtype
    return _DEFAULTS[rank]


def index_dtype(count: int) -> DType:
    return default_for(1, count)


def as_float(dtype: DType) -> DType:
    """What a function of floats gives for this dtype."""
    return dtype if kind_of(dtype) in "fc" else FLOAT64 if dtype.itemsize == 8 else FLOAT32


def real_part(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def widened(dtype: DType) -> DType:
    """What kernels compute in."""
    if dtype.itemsize >= 4:
        return dtype
    return {"f": FLOAT32, "u": UINT32}.get(kind_of(dtype), INT32)


def promoted(operation: str, a: DType, b: DType) -> DType:
    if a == b:
        return a
    for dtype in (a, b):
        require_kind(operation, dtype, "biufc")
    low, high = sorted((a, b), key=lambda dtype: RANKS[kind_of(dtype)])
    if high.kind == "c":
        return COMPLEX128 if low in (FLOAT64, COMPLEX128) else high
    if RANKS[kind_of(low)] < RANKS[kind_of(high)]:
        return high
    if kind_of(high) == "f":
        return np.dtype(float_result(a.type, b.type))
    if (common := np.promote_types(a, b)).kind == "f":
        raise ArgumentError(
            f"{operation}: no integer holds both {a} and {b}. Convert one of them with astype."
        )
    return common


def with_number(dtype: DType, rank: int) -> DType:
    """A number takes the array's dtype, unless it is of a higher kind."""
    if rank <= RANKS.get(kind_of(dtype), rank):
        return dtype
    if rank == 1:
        return INT32
    return as_float(dtype) if rank == 2 else COMPLEX128 if dtype.itemsize == 8 else COMPLEX64


def common_dtype(operation: str, *values: Any) -> DType:
    """Of arrays, dtypes and numbers."""
    ranks = [number_rank(value) for value in values]
    dtypes = [dtype_of(value) for value, rank in zip(values, ranks, strict=True) if rank is None]
    highest = max((rank for rank in ranks if rank is not None), default=0)
    if not dtypes:
        raise ArgumentError(f"{operation} needs an array or a dtype, but was given none.")
    return with_number(functools.reduce(functools.partial(promoted, operation), dtypes), highest)


def dtype_of(value: Any) -> DType:
    return value.dtype if isinstance(value, Array | np.ndarray) else array_dtype(value)


def own_dtype(operand: Any) -> DType:
    """Of an array, or the default for a number."""
    rank = number_rank(operand)
    return dtype_of(operand) if rank is None else default_for(rank)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these arrays, dtypes and numbers are promoted to."""
    values = [v.dtype if isinstance(v, np.generic) else v for v in arrays_and_dtypes]
    return common_dtype("result_type", *values)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion leads from one dtype to the other, and keeps every value."""
    source, target = dtype_of(from_), array_dtype(to)
    return bool(np.can_cast(source, target)) and promoted("can_cast", source, target) == target


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of a kind such as "integral", is a dtype, or is any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return array_dtype(dtype) == array_dtype(kind)
    if kind not in KINDS:
        raise ArgumentError(f"isdtype: kind is {kind!r}, but must be one of {', '.join(KINDS)}.")
    return kind_of(array_dtype(dtype)) in KINDS[kind]


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype, or of a complex one's parts."""
    import ml_dtypes

    require_kind("finfo", dtype_of(type), "fc")
    dtype = real_part(dtype_of(type))
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    limits = info.eps, info.max, info.min, info.smallest_normal
    return FloatInfo._make((info.bits, *map(float, limits), dtype))


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    require_kind("iinfo", dtype_of(type), "iu")
    info = np.iinfo(dtype_of(type))
    return IntegerInfo(info.bits, info.max, info.min, dtype_of(type))
