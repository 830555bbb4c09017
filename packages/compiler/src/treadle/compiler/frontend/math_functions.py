"""The functions of Python's `math`."""

from __future__ import annotations

import math
from functools import reduce
from types import BuiltinFunctionType

from treadle.compiler import ir
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.literals import fold
from treadle.compiler.frontend.merging import owned
from treadle.compiler.frontend.operators import apply, binary
from treadle.compiler.frontend.promotion import common, convert, floating, integer, typed
from treadle.compiler.frontend.sequences import items
from treadle.compiler.frontend.values import (
    Lowering,
    LoweringError,
    Scalar,
    Value,
    from_expr,
    known,
)
from treadle.compiler.ir import op


def folded(cx: Context, function: object, args: list[Value], keywords: dict[str, Value]) -> Value:
    """Python's own result for a function of `math` on literals, or else None."""
    if not isinstance(function, BuiltinFunctionType) or function.__module__ != "math" or keywords:
        return None
    return fold(cx, function, *args) if all(isinstance(arg, int | float) for arg in args) else None


def on_floats(cx: Context, name: str, *values: Value) -> Scalar:
    return apply(cx, name, floating(cx, values), *values)


def to_integer(cx: Context, rounding: str, value: Value, keeps_nan: bool = True) -> Scalar:
    kind = common(cx, [value])
    expr = convert(cx, value, kind.type)
    if not kind.type.is_float:
        return kind.holding(expr)
    expr = cx.b.let(expr)
    whole = cx.b.let(op(rounding, expr), "whole")
    exact = op("add", whole, 0.0)  # integers have no -0
    if not keeps_nan:
        exact = ir.select(op("isnan", expr), ir.const(kind.type, 0), exact)
    number = ir.cast(expr if rounding == "trunc" else whole, cx.index)
    return Scalar(number, weak=True, exact=cx.b.let(exact, "whole"))


def _unary(name: str) -> Lowering:
    return lambda cx, x: on_floats(cx, name, x)


def _binary(name: str) -> Lowering:
    return lambda cx, x, y: on_floats(cx, name, x, y)


def _rounding(name: str) -> Lowering:
    return lambda cx, x: to_integer(cx, name, x)


def _against_infinity(comparison: str) -> Lowering:
    """Tested on the bits, since some drivers assume that floats are finite."""

    def lower(cx: Context, x: Value) -> Value:
        type = floating(cx, [x]).type
        bits = ir.integer_type(type.bits, True)
        magnitude = op("and", ir.bitcast(convert(cx, x, type), bits), bits.max)
        return from_expr(op(comparison, magnitude, ir.to_bits(type, math.inf)))

    return lower


def _log(cx: Context, x: Value, base: Value = None) -> Value:
    if base is None:
        return on_floats(cx, "log", x)
    kind = floating(cx, (x, base))
    if isinstance(base, int | float) and base in (2, 10):
        return apply(cx, f"log{int(base)}", kind, x)
    divisor = folded(cx, math.log, [base], {}) or apply(cx, "log", kind, base)
    return apply(cx, "div", kind, apply(cx, "log", kind, x), divisor)


def _hypot(cx: Context, *coordinates: Value) -> Value:
    kind = floating(cx, coordinates)
    if len(coordinates) < 2:
        return apply(cx, "abs", kind, *(coordinates or [0.0]))
    return reduce(lambda a, b: apply(cx, "hypot", kind, owned(cx, a, "part"), b), coordinates)


def _dist(cx: Context, p: Value, q: Value) -> Value:
    p, q = items(cx, p), items(cx, q)
    if len(p) != len(q):
        raise LoweringError(f"dist's points have {len(p)} and {len(q)} coordinates.")
    kind = floating(cx, p + q)
    return _hypot(cx, *[apply(cx, "sub", kind, a, b) for a, b in zip(p, q, strict=True)])


def _ldexp(cx: Context, x: Value, i: Value) -> Value:
    kind = floating(cx, [x])
    exponent = Scalar(integer(cx, i, "ldexp's exponent"))
    return kind.result(cx.library_number("ldexp", Scalar(convert(cx, x, kind.type)), exponent))


def _splitting(name: str) -> Lowering:
    def lower(cx: Context, x: Value) -> Value:
        kind = floating(cx, [x])
        parts = cx.library(name, Scalar(convert(cx, x, kind.type)))
        assert isinstance(parts, tuple)
        exprs = [typed(cx, part).expr for part in parts]
        return tuple(Scalar(expr, kind.weak and expr.type.is_float) for expr in exprs)

    return lower


def _isclose(
    cx: Context, a: Value, b: Value, *, rel_tol: Value = 1e-9, abs_tol: Value = 0.0
) -> Value:
    type = floating(cx, (a, b)).type
    return cx.library("isclose", *[Scalar(convert(cx, v, type)) for v in (a, b, rel_tol, abs_tol)])


def _on_integers(name: str, identity: int | None = None) -> Lowering:
    def operands(cx: Context, *values: Value) -> list[Value]:
        for value in values:
            integer(cx, value, f"{name}'s argument")
        type = common(cx, values).type
        return [Scalar(convert(cx, value, type)) for value in values]

    def of_many(cx: Context, *integers: Value) -> Value:
        return reduce(lambda a, b: cx.library(name, a, b), operands(cx, identity, *integers))

    return of_many if identity is not None else lambda cx, n: cx.library(name, *operands(cx, n))


def _only_constants(name: str) -> Lowering:
    def lower(cx: Context, *args: Value, **keywords: Value) -> Value:
        if (result := folded(cx, vars(math)[name], list(map(known, args)), keywords)) is not None:
            return result
        raise LoweringError(
            f"math.{name} takes only valid constants in a kernel. Write it as a @td.func, or "
            "compute it before the launch."
        )

    return lower


_SAME_NAME = (
    "exp exp2 expm1 log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "erf erfc cbrt sqrt lgamma"
)
_BY_NAME: dict[str, Lowering] = {
    **{name: _unary(name) for name in _SAME_NAME.split()},
    **{name: _binary(name) for name in ("pow", "atan2", "fmod", "remainder", "copysign")},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
    "gamma": _unary("tgamma"),
    "fabs": _unary("abs"),
    "fma": lambda cx, x, y, z: on_floats(cx, "fma", x, y, z),
    "isnan": lambda cx, x: from_expr(on_floats(cx, "isnan", x).expr),
    "isinf": _against_infinity("eq"),
    "isfinite": _against_infinity("lt"),
    "isclose": _isclose,
    "degrees": lambda cx, x: binary(cx, "mul", x, 180 / math.pi),
    "radians": lambda cx, x: binary(cx, "mul", x, math.pi / 180),
    "log": _log,
    "hypot": _hypot,
    "dist": _dist,
    "ldexp": _ldexp,
    "frexp": _splitting("frexp"),
    "modf": _splitting("modf"),
    "gcd": _on_integers("gcd", 0),
    "lcm": _on_integers("lcm", 1),
    "isqrt": _on_integers("isqrt"),
}
FUNCTIONS: dict[object, Lowering] = {
    function: _BY_NAME.get(name) or _only_constants(name)
    for name, function in vars(math).items()
    if callable(function) and not name.startswith("_") and name != "prod"
}
