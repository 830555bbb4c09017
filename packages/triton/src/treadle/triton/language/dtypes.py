"""The language's types, under Triton's names, and its rules of promotion."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any, ClassVar

from treadle.compiler import ir

# Triton's name, its name in `tl`, and the type that holds it, if Treadle has one.
_FLOATS = {
    "fp8e4nv": ("float8e4nv", ir.F8E4M3, 3, 7),
    "fp8e5": ("float8e5", ir.F8E5M2, 2, 15),
    "fp8e4b15": ("float8e4b15", None, 3, 15),
    "fp8e4b8": ("float8e4b8", None, 3, 8),
    "fp8e5b16": ("float8e5b16", None, 2, 16),
    "fp16": ("float16", ir.F16, 10, 15),
    "bf16": ("bfloat16", ir.BF16, 7, 127),
    "fp32": ("float32", ir.F32, 23, 127),
    "fp64": ("float64", ir.F64, 52, 1023),
}
_INTEGERS = {"int1": ir.BOOL} | {name: t for name, t in ir.TYPES.items() if t.is_integer}


class dtype:
    """A scalar type. It also answers `is_fp32()`, `is_int8()` and so on for each type's name."""

    SINT_TYPES: ClassVar = ["int8", "int16", "int32", "int64"]
    UINT_TYPES: ClassVar = ["int1", "uint8", "uint16", "uint32", "uint64"]
    STANDARD_FP_TYPES: ClassVar = ["fp16", "bf16", "fp32", "fp64"]
    FP_TYPES: ClassVar = list(_FLOATS)

    class SIGNEDNESS(enum.Enum):
        SIGNED = 0
        UNSIGNED = 1

    def __init__(self, name: str) -> None:
        self.name = name
        held = _FLOATS[name][1] if name in _FLOATS else _INTEGERS.get(name)
        self._held, self.primitive_bitwidth = (
            held,
            1 if name == "int1" else held.bits if held else 8,
        )
        self.itemsize = max(self.primitive_bitwidth // 8, 1)
        if name in _FLOATS:
            self.fp_mantissa_width, self.exponent_bias = _FLOATS[name][2:]
        elif name in _INTEGERS:
            self.int_bitwidth = self.primitive_bitwidth
            self.int_signedness = self.SIGNEDNESS(int(not self.is_int_signed()))

    @property
    def _ir_type(self) -> ir.Type:
        if self._held is None:
            raise TypeError(f"Treadle has no {self}. Its 8-bit floats are float8e4nv and float8e5.")
        return self._held

    @property
    def scalar(self) -> dtype:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("is_") and (name[3:] in _FLOATS or name[3:] in _INTEGERS):
            return lambda: self.name == name[3:]
        raise AttributeError(f"the type {vars(self).get('name')} has no attribute {name!r}")

    def is_floating(self) -> bool:
        return self.name in _FLOATS

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_standard_floating(self) -> bool:
        return self.is_floating() and not self.is_fp8()

    def is_int(self) -> bool:
        return self.name in _INTEGERS

    def is_int_signed(self) -> bool:
        return self.is_int() and self._ir_type.kind == "int"

    def is_int_unsigned(self) -> bool:
        return self.is_int() and not self.is_int_signed()

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_ptr(self) -> bool:
        return False

    def is_block(self) -> bool:
        return False

    def get_int_min_value(self) -> int:
        return self._ir_type.min

    def get_int_max_value(self) -> int:
        return 1 if self.is_bool() else self._ir_type.max

    def __eq__(self, other: object) -> bool:
        other = getattr(other, "value", other)
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"triton.language.{_FLOATS.get(self.name, [self.name])[0]}"


class pointer_type(dtype):
    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        if not isinstance(element_ty, dtype):
            raise TypeError(f"a pointer needs a type such as tl.float32, but got {element_ty!r}.")
        super().__init__(f"pointer<{element_ty}>")
        self.element_ty, self.primitive_bitwidth = element_ty, 64

    def is_ptr(self) -> bool:
        return True

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class block_type:
    """The `type` of a tensor with a shape."""

    element_ty: dtype
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    def is_ptr(self) -> bool:
        return False

    def is_block(self) -> bool:
        return True


int1, int8, int16, int32, int64 = (dtype(f"int{bits}") for bits in (1, 8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float8e4nv, float8e5, float8e4b15, float8e4b8, float8e5b16, *_STANDARD = map(dtype, _FLOATS)
float16, bfloat16, float32, float64 = _STANDARD
pi32_t = pointer_type(int32)

BY_NUMPY_NAME = {each._held.name: each for each in map(dtype, (*_FLOATS, *_INTEGERS)) if each._held}


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    return int1 if bitwidth == 1 else dtype(f"{'' if signed else 'u'}int{bitwidth}")


def dtype_of_number(number: bool | int | float) -> dtype:
    if isinstance(number, bool):
        return int1
    if isinstance(number, float):
        is_single = 2**-126 <= abs(number) <= (2 - 2**-23) * 2**127
        return float32 if is_single or not number or not math.isfinite(number) else float64
    for each in (int32, uint32, int64, uint64):
        if each._ir_type.min <= number <= each._ir_type.max:
            return each
    raise ValueError(f"{number} does not fit in 64 bits. Write it as a float.")


def _kind(type: dtype) -> int:
    return 0 if type.is_bool() else 1 if type.is_int() else 2


def promoted(a: dtype, b: dtype, weak: tuple[bool, bool], divides: bool = False) -> dtype:
    """The type in which two operands meet. A `weak` one is a number of Python's."""
    if weak[0] != weak[1]:
        number, other = (a, b) if weak[0] else (b, a)
        if _kind(number) <= _kind(other):
            a = b = other
    both = (a, b)
    if a.is_int() and b.is_int():
        if divides and a.is_int_signed() != b.is_int_signed():
            raise TypeError(
                f"Cannot use /, // or % on {a} and {b} because they have different signedness. "
                "Cast one to the other's."
            )
        return max(both, key=lambda each: (each.int_bitwidth, each.is_int_unsigned()))
    if float64 in both:
        return float64
    if float32 in both or divides:
        return float32
    if float16 in both or (a != b and a.is_fp8() and b.is_fp8()):
        return float16
    if a == b:
        return a
    if bfloat16 in both:
        return float32
    raise TypeError(f"{a} and {b} have no common type. Cast one with .to().")
