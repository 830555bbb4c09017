"""Constant folding and algebraic identities that hold exactly."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from treadle.compiler.ir.nodes import Buffer, Const, Expr, Op
from treadle.compiler.ir.types import BOOL, F32, Type

Number = bool | int | float

_PLAIN: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "in_range": lambda i, n: 0 <= i < n,
    "isnan": math.isnan,
}


def round_to(type: Type, value: Number) -> float:
    """The float32 or float64 nearest to `value`."""
    if type is F32 and isinstance(value, int) and (spare := abs(value).bit_length() - 50) > 0:
        # Rounding to odd first keeps the step through float64 from rounding twice.
        value = ((value >> spare) | (value % (1 << spare) != 0)) << spare
    try:
        wide = float(value)
        return float(struct.unpack("=f", struct.pack("=f", wide))[0]) if type is F32 else wide
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def to_bits(type: Type, value: Number) -> int:
    """The unsigned bit pattern of a value that is not a narrow float."""
    if type.is_float:
        return int.from_bytes(struct.pack("<f" if type is F32 else "<d", value), "little")
    return int(value) % (1 << type.bits)


def from_bits(type: Type, bits: int) -> Number:
    """The value in the low bits of `bits`."""
    bits %= 1 << type.bits
    if type.is_float:
        raw = bits.to_bytes(type.size, "little")
        return float(struct.unpack("<f" if type is F32 else "<d", raw)[0])
    return bits != 0 if type is BOOL else type.wrap(bits)


def evaluate(name: str, result: Type, source: Type, values: list[Any]) -> Number | None:
    """The value of an operation on numbers, or None where it is left to the device."""
    if result.is_float and result.is_narrow:
        return None
    if name == "bitcast":
        value = from_bits(result, to_bits(source, values[0]))
        # A Python float does not keep a NaN's payload.
        return None if value != value or values[0] != values[0] else value
    raw = unwrapped(name, result, source, values)
    if raw is None:
        return None
    if result.is_float:
        return round_to(result, raw)
    return bool(raw) if result is BOOL else result.wrap(int(raw))


def unwrapped(name: str, result: Type, source: Type, values: list[Any]) -> Any:
    """The result before it is wrapped or rounded, or None."""
    a, b = values[0], values[-1]
    if name in _PLAIN:
        return _PLAIN[name](*values)
    if name == "cast":
        if source.is_float and result.is_integer:
            return 0 if a != a else min(max(a, result.min), result.max)
        return a
    if name == "not":
        return not a if source is BOOL else ~a
    if name in ("min", "max") and a == a and b == b:
        return min(a, b) if name == "min" else max(a, b)
    if name in ("div", "rem") and b != 0:
        if source.is_float:
            return a / b
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        return quotient if name == "div" else a - quotient * b
    if name in ("shl", "shr") and 0 <= b < source.bits:
        return a << b if name == "shl" else a >> b
    return None


def fold(name: str, result: Type, args: tuple[Expr, ...]) -> Expr | None:
    """A simpler expression equal to the operation, if there is one."""
    first = args[0]
    if name == "select":
        if isinstance(first, Const):
            return args[1] if first.value else args[2]
        return args[1] if args[1] is args[2] else None
    values = [arg.value for arg in args if isinstance(arg, Const)]
    if len(values) == len(args):
        value = evaluate(name, result, first.type, values)
        return None if value is None else Const(result, value)
    if name in ("eq", "ne") and isinstance(first, Buffer) and isinstance(args[1], Buffer):
        return Const(BOOL, (first is args[1]) == (name == "eq"))
    if name in ("not", "bitcast") and isinstance(first, Op) and first.op == name:
        return first.args[0] if first.args[0].type is result else None
    if name == "cast" and isinstance(first, Op) and first.type.bits == result.bits:
        return _in_own_sign(first, result)
    if len(args) == 2 and values and not first.type.is_float:
        return _identity(name, args[0], args[1])
    return None


def _in_own_sign(total: Op, result: Type) -> Expr | None:
    """C's `i += unsigned` goes through the other sign and back, which hides that it is a step."""
    match total:
        case Op("add", other, (Op("cast", _, (start,)), step)) if other.is_integer:
            if start.type is result and result.is_integer:
                step = fold("cast", result, (step,)) or Op("cast", result, (step,))
                return Op("add", result, (start, step))
    return None


def _identity(name: str, left: Expr, right: Expr) -> Expr | None:
    if isinstance(left, Const) and name in ("add", "mul", "and", "or", "xor"):
        left, right = right, left
    if not isinstance(right, Const):
        return None
    if right.value == 0:
        if name in ("mul", "and"):
            return right
        return left if name in ("add", "sub", "or", "xor", "shl", "shr") else None
    if right.type is BOOL:
        return {"and": left, "or": right}.get(name)
    return left if right.value == 1 and name in ("mul", "div") else None


def fits_float32(value: float) -> bool:
    """Whether rounding to float32 makes it neither infinite nor zero, unless it already is."""
    return not 0 < abs(value) < math.inf or 0 < abs(round_to(F32, value)) < math.inf
