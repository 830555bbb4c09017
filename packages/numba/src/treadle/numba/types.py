"""Numba's type objects and signatures. Those of a real Numba serve wherever these do."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from treadle.core import ArgumentError, as_dtype
from treadle.numba.errors import EXTENDING, missing


class Type:
    """Called with types it gives a signature, and indexed with slices an array type."""

    def __call__(self, *args: Any) -> Any:
        if not all(map(is_type, args)):
            raise ArgumentError(f"a signature is made of types, as in {self}(int32, float32[:]).")
        return Signature(self, tuple(map(as_type, args)))

    def __getitem__(self, axes: Any) -> Array:
        axes = axes if isinstance(axes, tuple) else (axes,)
        if not all(isinstance(axis, slice) for axis in axes):
            raise ArgumentError(f"write an array's type as {self}[:] or {self}[:, ::1].")
        layout = "C" if axes[-1].step == 1 else "F" if axes[0].step == 1 else "A"
        return Array(self, len(axes), layout)


@dataclass(frozen=True, repr=False)
class Scalar(Type):
    """A number, a time, a string or a record. Called with a number, it converts it."""

    dtype: np.dtype[Any]

    @property
    def name(self) -> str:
        return str(self.dtype)

    @property
    def bitwidth(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def underlying_float(self) -> Scalar:
        """Of a complex type."""
        return Scalar(np.finfo(self.dtype).dtype)

    def __call__(self, *args: Any) -> Any:
        if len(args) == 1 and not is_type(args[0]):
            return np.asarray(args[0]).astype(self.dtype)[()]
        return super().__call__(*args)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class IntEnumMember(Scalar):
    """An int64 that is a member of `enum`."""

    enum: type


@dataclass(frozen=True, repr=False)
class Array(Type):
    """`layout` is C, F or A, for any."""

    dtype: Any
    ndim: int
    layout: str
    readonly: bool = False

    def __repr__(self) -> str:
        return f"array({self.dtype}, {self.ndim}d, {self.layout})"


@dataclass(frozen=True, repr=False)
class Tuple(Type):
    """A tuple whose items have these types."""

    types: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "types", tuple(map(as_type, self.types)))

    def __repr__(self) -> str:
        return f"Tuple{self.types}"


@dataclass(frozen=True, repr=False)
class Opaque(Type):
    """That of None, or of another constant such as a function."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class Signature:
    """`return_type` is None if it is to be inferred."""

    return_type: Type | None
    args: tuple[Type, ...]

    def __repr__(self) -> str:
        return f"{self.args} -> {self.return_type}"


def UniTuple(dtype: Any, count: int) -> Tuple:
    """A tuple of `count` items of one type."""
    return Tuple((dtype,) * count)


def CPointer(dtype: Any) -> Type:
    """Refused, since kernels take no addresses."""
    raise missing("CPointer", ("raw pointers", "Pass an array."))


def from_dtype(dtype: Any) -> Scalar:
    """The type of a NumPy dtype."""
    return Scalar(np.dtype(dtype))


def NPDatetime(unit: str) -> Scalar:
    """That of `np.datetime64` with a unit such as "D"."""
    return from_dtype(f"M8[{unit or 'generic'}]")


def NPTimedelta(unit: str) -> Scalar:
    """That of `np.timedelta64` with a unit such as "s"."""
    return from_dtype(f"m8[{unit or 'generic'}]")


def typeof(value: Any) -> Type:
    """The type that a kernel's argument has."""
    if isinstance(value, np.generic):
        return Scalar(value.dtype)
    if isinstance(value, bool | float | complex):
        return Scalar(np.asarray(value).dtype)
    if isinstance(value, IntEnum) and value < 2**63:
        return IntEnumMember(int64.dtype, type(value))
    if isinstance(value, int):
        return int64 if value < 2**63 else uint64
    if isinstance(value, tuple):
        return Tuple(map(typeof, tuple.__iter__(value)))
    if hasattr(value, "ndim") and hasattr(value, "flags"):
        flags = value.flags
        layout = "C" if flags["C_CONTIGUOUS"] else "F" if flags["F_CONTIGUOUS"] else "A"
        return Array(Scalar(value.dtype), value.ndim, layout)
    return void if value is None else Opaque(type(value).__name__)


def is_type(value: object) -> bool:
    return isinstance(value, Type) or any(
        each.__name__ == "Type" and each.__module__.startswith("numba.")
        for each in type(value).__mro__
    )


def as_type(type_: Any) -> Type:
    """Ours for one of Numba's, which is read by its attributes so that Numba is not imported."""
    if isinstance(type_, Type):
        return type_
    if not is_type(type_):
        raise ArgumentError(f"{type_!r} is no type of Numba's, such as float32 or int64[:].")
    kinds = {each.__name__ for each in type(type_).__mro__}
    if "Array" in kinds:
        return Array(as_type(type_.dtype), type_.ndim, type_.layout)
    if "Record" in kinds:
        return Scalar(type_.dtype)
    if "BaseTuple" in kinds:
        return Tuple(type_.types)
    if "NoneType" in kinds:
        return void
    if kinds & {"Number", "Boolean"}:
        return Scalar(np.dtype(type_.name))
    if "NPDatetime" in kinds:
        return NPDatetime(type_.unit)
    if "NPTimedelta" in kinds:
        return NPTimedelta(type_.unit)
    if kinds & {"CharSeq", "UnicodeCharSeq"}:
        return from_dtype(f"{'S' if 'CharSeq' in kinds else 'U'}{type_.count}")
    raise missing(f"The type {type_}", EXTENDING)


def to_dtype(type_: Any) -> np.dtype[Any]:
    """That of a number's type or an array type's elements, or of what NumPy takes as a dtype."""
    found: Any = as_type(type_) if is_type(type_) else type_
    return to_dtype(found.dtype) if isinstance(found, Array | Scalar) else np.dtype(found)


def as_signature(given: Any) -> Signature:
    """From a text, a tuple of the arguments' types, or a signature of ours or Numba's."""
    if isinstance(given, str):
        names = {name: globals()[name] for name in __all__}
        try:
            given = eval(given, {"__builtins__": {}}, names)  # as Numba reads it
        except (NameError, SyntaxError, AttributeError) as error:
            raise ArgumentError(f"Cannot read the signature {given!r}: {error}.") from None
    if isinstance(given, tuple):
        return Signature(None, tuple(map(as_type, given)))
    if not hasattr(given, "return_type"):
        raise ArgumentError(f'{given!r} is no signature. Write one as "void(float32[:], int64)".')
    result = given.return_type and as_type(given.return_type)
    return Signature(result, tuple(map(as_type, given.args)))


def as_signatures(given: Any) -> list[Signature]:
    """From None, one signature or a list of them."""
    listed = [] if given is None else given if isinstance(given, list) else [given]
    return list(map(as_signature, listed))


void = none = Opaque("none")
boolean = bool_ = b1 = from_dtype("bool")
int8 = i1 = char = from_dtype("int8")
int16 = i2 = short = from_dtype("int16")
int32 = i4 = intc = from_dtype("int32")
int64 = i8 = intp = int_ = long_ = longlong = from_dtype("int64")
uint8 = u1 = byte = uchar = from_dtype("uint8")
uint16 = u2 = ushort = from_dtype("uint16")
uint32 = u4 = uintc = from_dtype("uint32")
uint64 = u8 = uintp = uint = ulong = ulonglong = from_dtype("uint64")
float16 = f2 = from_dtype("float16")
float32 = f4 = from_dtype("float32")
float64 = f8 = double = from_dtype("float64")
complex64 = c8 = from_dtype("complex64")
complex128 = c16 = from_dtype("complex128")

bfloat16 = from_dtype(as_dtype("bfloat16"))

__all__ = ["Array", "CPointer", "NPDatetime", "NPTimedelta", "Tuple", "UniTuple"]
__all__ += [name for name, value in list(globals().items()) if isinstance(value, Type)]
