"""Operations that a target lacks, or defines loosely, written in terms of simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import replace
from functools import partial
from typing import TypeGuard

from treadle.compiler import ir
from treadle.compiler.ir import bitcast, cast, const, op, select

Expansion = Callable[[ir.Builder, ir.Op], ir.Expr]


def expand(kernel: ir.Kernel, wanted: Callable[[ir.Op], bool], expansion: Expansion) -> ir.Kernel:
    """Replace each wanted operation. `expansion` gets it with operands that are cheap to repeat."""

    def is_wanted(expr: ir.Expr) -> TypeGuard[ir.Op]:
        return isinstance(expr, ir.Op) and wanted(expr)

    def change(b: ir.Builder, expr: ir.Expr) -> ir.Expr:
        if not is_wanted(expr):
            return expr
        args = tuple(b.let(arg) if isinstance(arg, ir.Op) else arg for arg in expr.args)
        return expansion(b, ir.Op(expr.op, expr.type, args))

    def lower(stmt: ir.Stmt) -> ir.Body:
        if not any(map(is_wanted, ir.subexpressions(*ir.operands(stmt)))):
            return (stmt,)
        b = ir.Builder(stmt.pos)
        b.emit(ir.map_operands(stmt, lambda e: ir.map_expr(e, partial(change, b))))
        return b.body()

    return replace(kernel, body=ir.rewrite(kernel.body, lower))


def expand_ops(kernel: ir.Kernel, missing: Set[str]) -> ir.Kernel:
    """Rewrite the operations named in `missing`. A suffix 32 or 64 picks operands that wide.

    mulhi, bit_reverse, popcount, clz, ctz, copysign, isnan, in_range, integer_abs: none is left.
    nan_min_max, nan_compare: the result no longer depends on what the target does with a NaN.
    saturate: a float is cast to an integer only when in range, and never to a narrow one.
    safe_div: no divisor is zero, and MIN is not divided by -1. shift: every count is in range.
    """
    if unknown := {name.rstrip("2346") for name in missing} - _EXPANSIONS.keys():
        raise ValueError(f"cannot expand {sorted(unknown)}; choose from {sorted(_EXPANSIONS)}")

    def is_missing(expr: ir.Op) -> bool:
        name = _kind(expr)
        return name in missing or f"{name}{expr.args[0].type.bits}" in missing

    return expand(kernel, is_missing, lambda b, expr: _EXPANSIONS[_kind(expr)](b, expr))


def _kind(expr: ir.Op) -> str:
    """The name under which a target may lack this operation, or "" if all targets have it."""
    source, last = expr.args[0].type, expr.args[-1]
    known = last.value if isinstance(last, ir.Const) else None
    match expr.op:
        case "min" | "max" if source.is_float:
            return "nan_min_max"
        case "abs" if source.is_integer:
            return "integer_abs"
        case "eq" | "ne" | "lt" | "le" if source.is_float:
            return "nan_compare"
        case "cast" if source.is_float and expr.type.is_integer:
            return "saturate"
        case "div" | "rem" if source.is_integer and known in (None, 0, -1):
            return "safe_div"
        case "shl" | "shr" if known is None or not 0 <= known < source.bits:
            return "shift"
    return expr.op if expr.op in _EXPANSIONS else ""


def _bits(value: ir.Expr) -> ir.Expr:
    return bitcast(value, ir.integer_type(value.type.bits, False))


def _repeated(width: int, type: ir.Type) -> int:
    """`width` ones, `width` zeros, and so on up."""
    return type.max // ((1 << width) + 1)


def _mulhi(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    x, y = map(_bits, expr.args)
    half = x.type.bits // 2
    low = (1 << half) - 1
    x0, y0 = b.let(op("and", x, low)), b.let(op("and", y, low))
    x1, y1 = b.let(op("shr", x, half)), b.let(op("shr", y, half))
    first = b.let(op("add", op("mul", x1, y0), op("shr", op("mul", x0, y0), half)))
    second = op("add", op("mul", x0, y1), op("and", first, low))
    high = op("add", op("mul", x1, y1), op("add", op("shr", first, half), op("shr", second, half)))
    if expr.type.kind == "int":
        for sign, other in zip(expr.args, (y, x), strict=True):
            high = op("sub", high, op("and", _bits(op("shr", sign, 2 * half - 1)), other))
    return bitcast(high, expr.type)


def _bit_reverse(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    x = _bits(expr.args[0])
    for step in range(x.type.bits.bit_length() - 1):
        width, mask = 1 << step, _repeated(1 << step, x.type)
        down, up = op("and", op("shr", x, width), mask), op("shl", op("and", x, mask), width)
        x = b.let(op("or", down, up))
    return bitcast(x, expr.type)


def _count_ones(b: ir.Builder, x: ir.Expr, result: ir.Type) -> ir.Expr:
    for width in (1, 2, 4):
        x, mask = b.let(x), _repeated(width, x.type)
        x = op("add", op("and", x, mask), op("and", op("shr", x, width), mask))
    return bitcast(op("shr", op("mul", x, x.type.max // 255), x.type.bits - 8), result)


def _popcount(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    return _count_ones(b, _bits(expr.args[0]), expr.type)


def _clz(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    x = _bits(expr.args[0])
    for step in range(x.type.bits.bit_length() - 1):
        x = b.let(op("or", x, op("shr", x, 1 << step)))
    return _count_ones(b, op("not", x), expr.type)


def _ctz(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    x = _bits(expr.args[0])
    return _count_ones(b, op("and", op("not", x), op("sub", x, 1)), expr.type)


def _copysign(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    size, sign = map(_bits, expr.args)
    top = 1 << (expr.type.bits - 1)
    return bitcast(op("or", op("and", size, top - 1), op("and", sign, top)), expr.type)


def _is_nan(x: ir.Expr) -> ir.Expr:
    magnitude = op("and", _bits(x), (1 << (x.type.bits - 1)) - 1)
    return op("lt", ir.to_bits(x.type, float("inf")), magnitude)


def _nan_min_max(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    x, y = expr.args
    return select(_is_nan(x), y, select(_is_nan(y), x, expr))


def _nan_compare(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    unordered = op("or", _is_nan(expr.args[0]), _is_nan(expr.args[1]))
    return op("or", expr, unordered) if expr.op == "ne" else op("and", expr, op("not", unordered))


def _saturate(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    x, type = expr.args[0], expr.type
    if x.type.is_narrow:
        x = b.let(cast(x, ir.F32))
    wide = ir.I32 if type.is_narrow else type
    # Both bounds are zero or a power of two, so any float holds them.
    above, below = b.let(op("le", type.max + 1, x)), b.let(op("le", x, type.min))
    outside = op("or", op("or", above, below), _is_nan(x))
    inside = cast(select(outside, const(x.type, 0), x), wide)
    clamped = select(above, const(wide, type.max), select(below, const(wide, type.min), inside))
    return cast(select(_is_nan(x), const(wide, 0), clamped), type)


def _safe_div(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    x, y = expr.args
    traps = op("eq", y, 0)
    if expr.type.kind == "int":
        traps = op("or", traps, op("and", op("eq", y, -1), op("eq", x, expr.type.min)))
    return op(expr.op, x, select(traps, const(expr.type, 1), y))


def _integer_abs(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    (x,) = expr.args
    return select(op("lt", x, 0), op("neg", x), x) if x.type.kind == "int" else x


def _shift(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    return op(expr.op, expr.args[0], op("and", expr.args[1], expr.type.bits - 1))


_EXPANSIONS: dict[str, Expansion] = {
    "mulhi": _mulhi,
    "bit_reverse": _bit_reverse,
    "popcount": _popcount,
    "clz": _clz,
    "ctz": _ctz,
    "copysign": _copysign,
    "isnan": lambda b, expr: _is_nan(expr.args[0]),
    "in_range": lambda b, expr: op("lt", *map(_bits, expr.args)),
    "nan_min_max": _nan_min_max,
    "nan_compare": _nan_compare,
    "saturate": _saturate,
    "safe_div": _safe_div,
    "integer_abs": _integer_abs,
    "shift": _shift,
}
