"""Python's operators on numbers."""

from __future__ import annotations

import operator

from treadle.compiler import ir
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.literals import fold
from treadle.compiler.frontend.promotion import (
    Promotion,
    common,
    convert,
    floating,
    lossless,
    typed,
    widened,
)
from treadle.compiler.frontend.values import (
    INCOMPARABLE,
    LoweringError,
    Scalar,
    Value,
    describe,
    from_expr,
    is_bool,
    is_float,
    is_number,
    known,
)
from treadle.compiler.ir import op

MAX_TERMS = 16  # passes recurse over expressions, so a longer sum is cut into short ones
_BITWISE = {"and_": "and", "or_": "or", "xor": "xor"}


def apply(cx: Context, name: str, kind: Promotion, *values: Value) -> Scalar:
    return kind.result(op(name, *[convert(cx, value, kind.type) for value in values]))


def binary(cx: Context, name: str, left: Value, right: Value) -> Value:
    """`name` is that of the function in Python's `operator` module."""
    if not (isinstance(left, Scalar) or isinstance(right, Scalar)):
        folded = fold(cx, getattr(operator, name), left, right)
        if folded is not None:
            return folded
    if name == "truediv":
        return apply(cx, "div", floating(cx, (left, right)), left, right)
    if name in _BITWISE and is_bool(left) and is_bool(right):
        return from_expr(apply(cx, _BITWISE[name], Promotion(ir.BOOL), left, right).expr)
    kind = common(cx, (left, right))
    if name in ("add", "sub", "mul"):
        return apply(cx, name, kind, left, right)
    if name == "pow":
        return _power(cx, kind, left, right)
    if name in ("floordiv", "mod"):
        a, b = convert(cx, left, kind.type), convert(cx, right, kind.type)
        if kind.type.is_float:
            return kind.result(cx.library(f"float_{name}", Scalar(a), Scalar(b)).expr)
        return kind.result(floor_divide(cx, a, b, remainder=name == "mod"))
    if kind.type.is_float:
        raise LoweringError(
            "bit operations take integers, not floats. Use int(x), or td.bitcast(x, td.uint32)."
        )
    if name in _BITWISE:
        return apply(cx, _BITWISE[name], kind, left, right)
    return _shift(cx, "shl" if name == "lshift" else "shr", kind, left, right)


def floor_divide(cx: Context, a: ir.Expr, b: ir.Expr, remainder: bool = False) -> ir.Expr:
    if isinstance(b, ir.Const) and b.value > 0 and int(b.value).bit_count() == 1:
        return (
            op("and", a, b.value - 1) if remainder else op("shr", a, int(b.value).bit_length() - 1)
        )
    b = cx.b.let(b)
    cx.b.check(op("ne", b, 0), "integer division or modulo by zero")
    if a.type.kind == "uint":
        return op("rem" if remainder else "div", a, b)
    a = cx.b.let(a)
    rest = cx.b.let(op("rem", a, b))
    # Written with comparisons, which range analysis folds away when the signs are known.
    overshot = ir.select(op("lt", b, 0), op("gt", rest, 0), op("lt", rest, 0))
    if remainder:
        return ir.select(overshot, op("add", rest, b), rest)
    quotient = cx.b.let(op("div", a, b))
    return ir.select(overshot, op("sub", quotient, 1), quotient)


def _shift(cx: Context, name: str, kind: Promotion, left: Value, right: Value) -> Scalar:
    if isinstance(left, Scalar) and not left.weak:
        kind = Promotion(widened(left.type))  # as in C, the count does not widen it
    type = kind.type
    value = convert(cx, left, type)
    count = cx.b.let(convert(cx, right, common(cx, [right]).type))
    fits = op("in_range", count, type.bits)
    if name == "shr" and type.kind == "int":
        capped = ir.select(fits, ir.cast(count, type), ir.const(type, type.bits - 1))
        return kind.result(op(name, value, capped))
    return kind.result(ir.select(fits, op(name, value, ir.cast(count, type)), ir.const(type, 0)))


def _power(cx: Context, kind: Promotion, base: Value, exponent: Value) -> Value:
    fixed = known(exponent)
    is_fixed = not isinstance(fixed, Scalar)
    if is_fixed and fixed < 0:
        kind = floating(cx, (base, exponent))
    x = convert(cx, base, kind.type)
    if not kind.type.is_float:
        if is_fixed:
            return kind.result(_repeated_product(cx, x, int(fixed)))
        count = Scalar(convert(cx, exponent, common(cx, [exponent]).type))
        return kind.result(cx.library("integer_power", Scalar(x), count).expr)
    if is_fixed and fixed in (0, 1, 2, 3, 4):
        return kind.result(_repeated_product(cx, x, int(fixed)))
    if is_fixed and fixed == -1:
        return kind.result(op("div", 1, x))
    if is_fixed and fixed == 0.5:
        return kind.result(op("sqrt", x))
    if isinstance(x, ir.Const) and x.value == 2:
        return apply(cx, "exp2", kind, exponent)
    return apply(cx, "pow", kind, base, exponent)


def _repeated_product(cx: Context, x: ir.Expr, count: int) -> ir.Expr:
    if count < 2:
        return x if count else ir.const(x.type, 1)
    cx.spend(count.bit_length())
    result = x = cx.b.let(x)
    for digit in bin(count)[3:]:
        square = op("mul", result, result)
        result = cx.b.let(op("mul", square, x) if digit == "1" else square)
    return result


def unary(cx: Context, name: str, value: Value) -> Value:
    """`name` is neg, pos, abs or invert."""
    kind = common(cx, [value]) if not isinstance(value, int | float) else None
    if name == "invert":
        if is_float(value):
            raise LoweringError("~ takes an integer, not a float. Use `not x` or int(x).")
        if is_bool(value):  # as in NumPy; Python has deprecated its own meaning
            return from_expr(op("not", convert(cx, value, ir.BOOL)))
    if kind is None:
        return getattr(operator, name)(value)
    if name == "pos" or (name == "abs" and kind.type.kind == "uint"):
        return kind.result(convert(cx, value, kind.type))
    return apply(cx, "not" if name == "invert" else name, kind, value)


def compare(cx: Context, name: str, left: Value, right: Value) -> ir.Expr:
    """`name` is eq, ne, lt, le, gt or ge."""
    if isinstance(left, int | float) and isinstance(right, int | float):
        return ir.const(ir.BOOL, getattr(operator, name)(left, right))
    if name in ("eq", "ne") and not (is_number(left) and is_number(right)):
        equal = _objects_equal(cx, left, right)
        return equal if name == "eq" else op("not", equal)
    type = lossless(cx, (left, right)).type
    result = op(name, convert(cx, left, type), convert(cx, right, type))
    if type.kind != "uint":
        return result
    for side, signs in ((left, (-1, 0)), (right, (0, -1))):
        if not isinstance(side, Scalar) or side.weak:  # if negative, it is below any unsigned
            below = ir.const(ir.BOOL, getattr(operator, name)(*signs))
            result = ir.select(op("lt", typed(cx, side).expr, 0), below, result)
    return result


def _objects_equal(cx: Context, left: Value, right: Value) -> ir.Expr:
    if isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right):
        equal: ir.Expr = ir.TRUE
        for a, b in zip(left, right, strict=True):
            equal = cx.b.let(op("and", equal, compare(cx, "eq", a, b)))
        return equal
    if left is not None and right is not None:
        for value in (left, right):
            if isinstance(value, INCOMPARABLE):
                raise LoweringError(
                    f"{describe(value)} cannot be compared. Compare single numbers."
                )
    if isinstance(left, ir.Type) != isinstance(right, ir.Type):
        left, right = _dtype_name(left), _dtype_name(right)
    return ir.const(ir.BOOL, left == right)


def _dtype_name(value: Value) -> Value:
    """As NumPy compares dtypes."""
    if isinstance(value, ir.Type):
        return value.name
    return {bool: "bool", int: "int64", float: "float64"}.get(value, value)
