"""The derivative of each operation, by each of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from treadle.compiler import func, ir
from treadle.compiler.frontend import inline_function


class _Number:
    """An expression with operators."""

    def __init__(self, expr: ir.Expr) -> None:
        self.expr = expr

    def __add__(self, other: Any) -> _Number:
        return _op("add", self, other)

    def __sub__(self, other: Any) -> _Number:
        return _op("sub", self, other)

    def __rsub__(self, other: Any) -> _Number:
        return _op("sub", other, self)

    def __mul__(self, other: Any) -> _Number:
        return _op("mul", self, other)

    def __truediv__(self, other: Any) -> _Number:
        return _op("div", self, other)

    def __neg__(self) -> _Number:
        return _op("neg", self)

    __radd__, __rmul__ = __add__, __mul__


def _op(name: str, *operands: Any) -> _Number:
    return _Number(ir.op(name, *(x.expr if isinstance(x, _Number) else x for x in operands)))


def _where(cond: _Number, a: _Number, b: _Number | float) -> _Number:
    other = b.expr if isinstance(b, _Number) else ir.const(a.expr.type, b)
    return _Number(ir.select(cond.expr, a.expr, other))


def _sign(x: _Number) -> _Number:
    return _op("copysign", 1.0, x)


def _chosen(d: _Number, r: _Number, own: _Number, other: _Number) -> _Number:
    """Of min and max. Equal operands share it."""
    return _where(_op("eq", own, r), _where(_op("ne", own, other), d, d * 0.5), 0)


def _bell(x: _Number) -> _Number:
    return _op("exp", -(x * x)) * (2 / math.sqrt(math.pi))


_LN2, _LN10 = math.log(2), math.log(10)

# Each takes the result's gradient, the result and the operands.
_Rule = Callable[..., _Number]
_LINEAR: dict[str, tuple[_Rule, ...]] = {
    "add": (lambda d, r, a, b: d,) * 2,
    "sub": (lambda d, r, a, b: d, lambda d, r, a, b: -d),
    "neg": (lambda d, r, x: -d,),
    "abs": (lambda d, r, x: _where(_op("ne", x, 0), d * _sign(x), 0),),
    "min": (lambda d, r, a, b: _chosen(d, r, a, b), lambda d, r, a, b: _chosen(d, r, b, a)),
    "max": (lambda d, r, a, b: _chosen(d, r, a, b), lambda d, r, a, b: _chosen(d, r, b, a)),
    "copysign": (lambda d, r, a, b: d * _sign(a) * _sign(b), lambda d, r, a, b: d * 0),
}
_OTHERS: dict[str, tuple[_Rule, ...]] = {
    "mul": (lambda d, r, a, b: d * b, lambda d, r, a, b: d * a),
    "fma": (lambda d, r, a, b, c: d * b, lambda d, r, a, b, c: d * a, lambda d, r, a, b, c: d),
    "div": (lambda d, r, a, b: d / b, lambda d, r, a, b: -(d / b * r)),
    "sqrt": (lambda d, r, x: d * 0.5 / r,),
    "rsqrt": (lambda d, r, x: d * -0.5 * r * r * r,),
    "cbrt": (lambda d, r, x: d / (3 * r * r),),
    "exp": (lambda d, r, x: d * r,),
    "exp2": (lambda d, r, x: d * r * _LN2,),
    "exp10": (lambda d, r, x: d * r * _LN10,),
    "expm1": (lambda d, r, x: d * _op("exp", x),),
    "log": (lambda d, r, x: d / x,),
    "log2": (lambda d, r, x: d / (x * _LN2),),
    "log10": (lambda d, r, x: d / (x * _LN10),),
    "log1p": (lambda d, r, x: d / (x + 1),),
    "sin": (lambda d, r, x: d * _op("cos", x),),
    "cos": (lambda d, r, x: -(d * _op("sin", x)),),
    "tan": (lambda d, r, x: d * (1 + r * r),),
    "asin": (lambda d, r, x: d / _op("sqrt", (1 - x) * (1 + x)),),
    "acos": (lambda d, r, x: -d / _op("sqrt", (1 - x) * (1 + x)),),
    "atan": (lambda d, r, x: d / (1 + x * x),),
    "sinh": (lambda d, r, x: d * _op("cosh", x),),
    "cosh": (lambda d, r, x: d * _op("sinh", x),),
    "tanh": (lambda d, r, x: d * ((1 - r) * (1 + r)),),
    "asinh": (lambda d, r, x: d / _op("hypot", x, 1.0),),
    "acosh": (lambda d, r, x: d / (_op("sqrt", x - 1) * _op("sqrt", x + 1)),),
    "atanh": (lambda d, r, x: d / ((1 - x) * (1 + x)),),
    "erf": (lambda d, r, x: d * _bell(x),),
    "erfc": (lambda d, r, x: -(d * _bell(x)),),
    "pow": (
        lambda d, r, a, b: _where(_op("ne", b, 0), d * b * _op("pow", a, b - 1), 0),
        lambda d, r, a, b: _where(_op("ne", a, 0), d * r * _op("log", a), 0),
    ),
    "atan2": (
        lambda d, r, y, x: d * (x / _op("hypot", x, y)) / _op("hypot", x, y),
        lambda d, r, y, x: -(d * (y / _op("hypot", x, y)) / _op("hypot", x, y)),
    ),
    "hypot": (
        lambda d, r, a, b: _where(_op("ne", r, 0), d * (a / r), 0),
        lambda d, r, a, b: _where(_op("ne", r, 0), d * (b / r), 0),
    ),
    "fmod": (lambda d, r, a, b: d, lambda d, r, a, b: d * _op("rint", (r - a) / b)),
    "remainder": (lambda d, r, a, b: d, lambda d, r, a, b: d * _op("rint", (r - a) / b)),
}
_SHIFTS = 10  # after which the series below has float64's digits


@func
def _digamma(x: Any) -> Any:
    own = 1 - x if x < 0.5 else x
    below = sum(1 / (own + k) for k in range(_SHIFTS))
    y = own + _SHIFTS
    w, series = 1 / (y * y), x.dtype(0)
    for term in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + term) * w
    value = math.log(y) - 0.5 / y - series - below
    return value - math.pi / math.tan(math.pi * x) if x < 0.5 else value


def contribution(
    b: ir.Builder, expr: ir.Op, result: ir.Expr, at: int, gradient: ir.Expr
) -> ir.Expr:
    """What the gradient of `result`, which is `expr` of variables, adds to that of one operand."""
    d, operands = _Number(gradient), [_Number(arg) for arg in expr.args]
    if expr.op == "select":
        return _where(operands[0] if at == 1 else _op("not", operands[0]), d, 0).expr
    if expr.op == "cast":
        return ir.cast(gradient, gradient_type(expr.args[0].type))
    if expr.op in _LINEAR:
        return _LINEAR[expr.op][at](d, _Number(result), *operands).expr
    if expr.op in ("lgamma", "tgamma"):
        slope = _Number(inline_function(b, _digamma, expr.args, weak_float=expr.type))
        share = d * slope if expr.op == "lgamma" else d * _Number(result) * slope
    else:
        share = _OTHERS[expr.op][at](d, _Number(result), *operands)
    is_scaling = expr.op in ("mul", "div") and isinstance(expr.args[1 - at], ir.Const | ir.Param)
    return share.expr if is_scaling else unless_unused(gradient, share.expr)


def unless_unused(gradient: ir.Expr, share: ir.Expr) -> ir.Expr:
    """A value that went unused may be infinite, and zero times its slope would be NaN."""
    return ir.select(ir.op("ne", gradient, 0), share, ir.const(share.type, 0))


def gradient_type(type: ir.Type) -> ir.Type:
    return ir.F32 if type.is_narrow else type
