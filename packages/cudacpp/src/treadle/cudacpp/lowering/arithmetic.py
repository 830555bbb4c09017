"""C++'s conversions and operators on numbers and pointers."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.ir import cast, op, select
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.lowering import pointers
from treadle.cudacpp.lowering.context import Context
from treadle.cudacpp.lowering.values import NULL, Pointer, Value

COMPARISONS = {"<": "lt", ">": "gt", "<=": "le", ">=": "ge", "==": "eq", "!=": "ne"}
_PLAIN = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"}
_MAX_DEPTH = 8


def convert(cx: Context, value: Value, type: t.CppType) -> Value:
    if isinstance(type, t.PointerType):
        return value if isinstance(value, Pointer) else pointers.from_integer(cx, value)
    if not isinstance(cx.usable(type), t.Scalar):
        raise cx.error(f"this conversion to '{type.name}' is not supported")
    assert isinstance(type, t.Scalar)
    if not isinstance(value, Pointer):
        return cast(value, type.type)
    if type.type is ir.BOOL:
        return pointers.compare(cx, "ne", value, NULL)
    return cast(pointers.to_integer(cx, value), type.type)


def promoted(value: ir.Expr) -> ir.Expr:
    return cast(value, ir.I32) if value.type.bits < 32 else value


def stride(cx: Context, pointer: t.CppType) -> int:
    assert isinstance(pointer, t.PointerType)
    return cx.usable(pointer.to).size


def binary(cx: Context, symbol: str, left: Value, right: Value, type: t.CppType) -> Value:
    """Clang has made the usual conversions. `type` is that of an operand that is a pointer."""
    if isinstance(left, Pointer):
        if not isinstance(right, Pointer):
            size = stride(cx, type)
            return pointers.advance(cx, left, right, size if symbol == "+" else -size)
        if symbol == "-":
            return pointers.difference(cx, left, right, stride(cx, type))
        return pointers.compare(cx, COMPARISONS[symbol], left, right)
    if isinstance(right, Pointer):
        return pointers.advance(cx, right, left, stride(cx, type))
    left, right = promoted(_shallow(cx, left)), promoted(_shallow(cx, right))
    if name := _PLAIN.get(symbol) or COMPARISONS.get(symbol):
        return op(name, left, right)
    if symbol in ("<<", ">>"):
        return _shift(cx, symbol, left, cx.named(right))
    if symbol not in ("/", "%"):
        raise cx.error(f"the operator {symbol} is not supported")
    if left.type.is_integer:
        right = cx.named(right)
        cx.b.check(op("ne", right, 0), "integer division by zero")
    return op("div" if symbol == "/" else "rem", left, right)


def _shift(cx: Context, symbol: str, value: ir.Expr, count: ir.Expr) -> ir.Expr:
    """C++ leaves over-wide shifts undefined. CUDA code counts on the GPU shifting all bits out."""
    type = value.type
    fits = op("in_range", count, type.bits)
    if symbol == ">>" and type.kind == "int":
        return op("shr", value, select(fits, cast(count, type), ir.const(type, type.bits - 1)))
    shifted = op("shl" if symbol == "<<" else "shr", value, cast(count, type))
    return select(fits, shifted, ir.const(type, 0))


def _shallow(cx: Context, value: ir.Expr) -> ir.Expr:
    """Passes recurse over expressions, so a long chain of operators is cut into pieces."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        level = [arg for each in level if isinstance(each, ir.Op) for arg in each.args]
        if not level:
            return value
    return cx.let(value)
