"""The IR's scalar types. Each exists once, so compare them with `is`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

TypeKind = Literal["bool", "int", "uint", "float", "ref", "fragment"]


@dataclass(frozen=True, eq=False, slots=True)
class Type:
    """A scalar type. `name` is NumPy's or ml_dtypes' name for it."""

    name: str
    kind: TypeKind
    bits: int

    @property
    def size(self) -> int:
        """Bytes in memory. A bool takes one, and any value but 0 loads as true."""
        return self.bits // 8

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_narrow(self) -> bool:
        """Whether this is a storage type: moved, selected and cast, never computed in."""
        return self.bits < 32 and self.kind != "bool"

    @property
    def min(self) -> int:
        return -(1 << (self.bits - 1)) if self.kind == "int" else 0

    @property
    def max(self) -> int:
        return (1 << (self.bits - (self.kind == "int"))) - 1

    def wrap(self, value: int) -> int:
        """`value` modulo 2**bits, in this integer type's range."""
        return (value - self.min) % (1 << self.bits) + self.min

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return type_named, (self.name,)


BOOL = Type("bool", "bool", 8)
I8 = Type("int8", "int", 8)
I16 = Type("int16", "int", 16)
I32 = Type("int32", "int", 32)
I64 = Type("int64", "int", 64)
U8 = Type("uint8", "uint", 8)
U16 = Type("uint16", "uint", 16)
U32 = Type("uint32", "uint", 32)
U64 = Type("uint64", "uint", 64)
F8E4M3 = Type("float8_e4m3fn", "float", 8)
F8E5M2 = Type("float8_e5m2", "float", 8)
F16 = Type("float16", "float", 16)
BF16 = Type("bfloat16", "float", 16)
F32 = Type("float32", "float", 32)
F64 = Type("float64", "float", 64)
REF = Type("ref", "ref", 32)  # names an allocation; with an index it makes a pointer

TYPES = {
    t.name: t
    for t in (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F8E4M3, F8E5M2, F16, BF16, F32, F64)
}


def type_named(name: str) -> Type:
    """The type with this dtype name; KeyError if kernels have none."""
    return REF if name == "ref" else TYPES[name]


def integer_type(bits: int, signed: bool) -> Type:
    return TYPES[f"{'' if signed else 'u'}int{bits}"]
