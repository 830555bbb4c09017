"""Marks the operations that may lose a number unasked. See `ir.Hazard`."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import Promotion, convert
from treadle.compiler.frontend.values import Scalar, Value, known
from treadle.compiler.ir.folding import round_to, unwrapped

_WRAPPING = frozenset({"add", "sub", "mul", "div", "neg", "abs", "shl"})


def arithmetic(cx: Context, kind: Promotion, name: str, *args: ir.Expr) -> ir.Expr:
    """As `ir.op`, for operands in `kind`."""
    if not (kind.untyped and name in _WRAPPING and cx.notes_hazards):
        return ir.op(name, *args)
    values = [arg.value for arg in args if isinstance(arg, ir.Const)]
    exact = unwrapped(name, kind.type, kind.type, values) if len(values) == len(args) else None
    wraps = exact is not None and kind.type.wrap(exact) != exact
    return _marked(cx, "overflow", name, kind.type, args, wraps)


def shifted_left(cx: Context, kind: Promotion, value: ir.Expr, count: ir.Expr) -> ir.Expr:
    """0 if the count is negative or too large."""
    type = kind.type
    fits, zero = ir.op("in_range", count, type.bits), ir.const(type, 0)
    sides = arithmetic(cx, kind, "shl", value, ir.cast(count, type)), zero
    if not (kind.untyped and cx.notes_hazards) or (isinstance(fits, ir.Const) and fits.value):
        return ir.select(fits, *sides)
    return _marked(cx, "overflow", "select", type, (fits, *sides), isinstance(fits, ir.Const))


def narrowed(cx: Context, value: Value, type: ir.Type) -> ir.Expr:
    """As `convert`, where the user has written no cast."""
    number = known(value)
    is_held = isinstance(number, int) and type.min <= number <= type.max
    if is_held or not (cx.notes_hazards and type.is_integer):
        return convert(cx, value, type)
    if isinstance(value, int) and ir.I64.min <= value <= ir.U64.max:
        value = Scalar(ir.const(ir.I64 if value < 0 else ir.U64, value), weak=True)
    if isinstance(value, Scalar) and _may_be_cut(value, type):
        return _marked(cx, "narrowing", "cast", type, (value.expr,), isinstance(number, int))
    return convert(cx, value, type)


def _may_be_cut(value: Scalar, type: ir.Type) -> bool:
    if not value.untyped or (type.min <= value.type.min and value.type.max <= type.max):
        return False
    return not (value.weak and isinstance(value.expr, ir.Param) and type is ir.I32)  # it fits


def dividend(cx: Context, kind: Promotion, value: Value) -> ir.Expr:
    """An operand of `/`. It is marked unless an explicit float has chosen the precision."""
    type = kind.type
    if not (cx.notes_hazards and kind.weak and isinstance(value, Scalar)):
        return convert(cx, value, type)
    if value.exact or not value.type.is_integer or value.type.bits < type.bits:
        return convert(cx, value, type)
    number = known(value)
    rounds = isinstance(number, int) and round_to(type, number) != number
    return _marked(cx, "digits", "cast", type, (value.expr,), rounds)


def _marked(
    cx: Context,
    kind: ir.HazardKind,
    name: str,
    type: ir.Type,
    args: tuple[ir.Expr, ...],
    is_certain: bool,
) -> ir.Expr:
    if is_certain:  # a variable puts off folding, which would drop the mark, until the passes
        args = cx.b.var(args[0]), *args[1:]
    return ir.make(name, type, args, ir.Hazard(kind, cx.b.pos) if cx.b.pos else None)
