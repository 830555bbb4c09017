"""Directed rounding: the nearest result, moved by one step if its error lies on the wrong side."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.ir import bitcast, cast, op, select
from treadle.cudacpp.lowering.context import Context
from treadle.cudacpp.lowering.ptx.instruction import widened
from treadle.cudacpp.lowering.ptx.registers import unsigned

DIRECTED = ("rz", "rm", "rp")
INFINITY = float("inf")
# Below the first number a residual may underflow, unless it is scaled by the second's square.
_TINY = {ir.F32: (2.0**-100, 2.0**25), ir.F64: (2.0**-967, 2.0**54)}


def unfused(cx: Context, x: ir.Expr) -> ir.Expr:
    return cx.let(op("unfused", cx.let(x)))


def _sign(x: ir.Expr) -> ir.Expr:
    return op("lt", widened(bitcast(x, ir.integer_type(x.type.bits, True))), 0)


def _is_finite(x: ir.Expr) -> ir.Expr:
    return op("lt", op("abs", x), INFINITY)


def stepped(cx: Context, nearest: ir.Expr, error: ir.Expr, mode: str) -> ir.Expr:
    """`error` has the sign of the exact value less `nearest`. The mode "odd" rounds to odd."""
    error, is_negative = cx.let(error), cx.let(_sign(nearest))
    is_inexact = cx.let(op("or", op("lt", error, 0), op("gt", error, 0)))
    is_short = cx.let(op("eq", op("lt", error, 0), is_negative))
    bits = widened(bitcast(nearest, unsigned(nearest.type)))
    inward = op("sub", bits, cast(op("and", is_inexact, op("not", is_short)), bits.type))
    if mode == "odd":
        bits = op("or", inward, cast(is_inexact, bits.type))
    else:
        goes_out = {"rz": ir.FALSE, "rm": is_negative, "rp": op("not", is_negative)}[mode]
        bits = op("add", inward, cast(op("and", is_inexact, goes_out), bits.type))
    return cx.let(bitcast(cast(bits, unsigned(nearest.type)), nearest.type))


def _overflowed(cx: Context, result: ir.Expr, error: ir.Expr, *operands: ir.Expr) -> ir.Expr:
    """The error, also where finite operands gave an infinity. It is 0 if one is not finite."""
    error = select(_is_finite(result), error, op("neg", result))
    for each in operands:
        error = select(_is_finite(each), error, ir.const(error.type, 0))
    return cx.let(error)


def _sum_and_error(cx: Context, a: ir.Expr, b: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    a, b = unfused(cx, a), unfused(cx, b)
    is_larger = cx.let(op("ge", op("abs", a), op("abs", b)))
    total, large, small = (
        unfused(cx, op("add", a, b)),
        select(is_larger, a, b),
        select(is_larger, b, a),
    )
    error = op("sub", small, unfused(cx, op("sub", total, large)))
    return total, _overflowed(cx, total, error, a, b)


def _signed_zero(total: ir.Expr, a: ir.Expr, b: ir.Expr, mode: str) -> ir.Expr:
    """Rounding down, opposite numbers cancel to -0."""
    if mode != "rm":
        return total
    cancels = op("and", op("eq", a, op("neg", b)), op("ne", _sign(a), _sign(b)))
    minus_zero = op("neg", op("abs", total))
    return select(cancels, minus_zero, total)


def add(cx: Context, mode: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return _signed_zero(stepped(cx, *_sum_and_error(cx, a, b), mode), a, b, mode)


def _scale(cx: Context, x: ir.Expr, power: int = 2) -> ir.Expr:
    tiny, root = _TINY[x.type]
    choices = ir.const(x.type, root**power), ir.const(x.type, 1)
    return cx.let(select(op("lt", op("abs", x), tiny), *choices))


def mul(cx: Context, mode: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    product = unfused(cx, op("mul", a, b))
    scale, is_larger = _scale(cx, product), cx.let(op("ge", op("abs", a), op("abs", b)))
    small = unfused(cx, op("mul", select(is_larger, b, a), scale))
    error = op("fma", select(is_larger, a, b), small, op("neg", op("mul", product, scale)))
    lost = op("copysign", small, product)
    error = select(op("eq", product, 0), lost, error)
    return stepped(cx, product, _overflowed(cx, product, error, a, b), mode)


def div(cx: Context, mode: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    quotient, scale = unfused(cx, op("div", a, b)), _scale(cx, a)
    scaled = unfused(cx, op("mul", quotient, scale))
    left = cx.let(op("fma", op("neg", scaled), b, op("mul", a, scale)))
    error = _overflowed(cx, quotient, select(_sign(b), op("neg", left), left), a, b)
    return stepped(cx, quotient, select(op("eq", b, 0), b, error), mode)


def sqrt(cx: Context, mode: str, a: ir.Expr) -> ir.Expr:
    root = unfused(cx, op("sqrt", a))
    scaled = unfused(cx, op("mul", root, _scale(cx, a, 1)))
    error = op("fma", op("neg", scaled), scaled, op("mul", a, _scale(cx, a)))
    return stepped(cx, root, error, mode)


def fma(cx: Context, mode: str, a: ir.Expr, b: ir.Expr, c: ir.Expr) -> ir.Expr:
    """Of float32, whose product float64 holds exactly."""
    product, term = cx.let(op("mul", cast(a, ir.F64), cast(b, ir.F64))), cast(c, ir.F64)
    total = _signed_zero(add(cx, "odd", product, term), product, term, mode)
    return convert(cx, mode, cx.let(total), ir.F32)


def convert(cx: Context, mode: str, x: ir.Expr, type: ir.Type) -> ir.Expr:
    """Of a float or an integer that is at least 32 bits wide."""
    nearest = cx.let(cast(x, type))
    back = cx.let(cast(widened(nearest), x.type))
    is_below = op("lt", x, back)
    if x.type.is_integer:  # the way back saturates
        is_below = op("or", is_below, op("ge", widened(nearest), float(x.type.max + 1)))
        is_above = op("or", op("gt", x, back), op("eq", widened(nearest), -INFINITY))
    else:
        is_above = op("gt", x, back)
    return stepped(cx, nearest, op("sub", cast(is_above, ir.I32), cast(is_below, ir.I32)), mode)
