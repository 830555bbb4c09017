"""NVIDIA's maths library, on every device. The `fast_` functions are the accurate ones."""

from __future__ import annotations

import math as _math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from treadle.compiler import ir
from treadle.compiler.ir import op, select
from treadle.triton.language import dtypes, math
from treadle.triton.language.casts import cast
from treadle.triton.language.dtypes import int1, int32, int64
from treadle.triton.language.extra import special
from treadle.triton.language.math import function, operation
from treadle.triton.language.values import computed, tensor, to_tensor

_NUMBERS = {"float": dtypes.float32, "double": dtypes.float64, "int": int32, "ll": int64}
_NUMBERS |= {"uint": dtypes.uint32, "ull": dtypes.uint64, "longlong": int64}
_ROUNDINGS = {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}


def _one(like: ir.Expr, value: float = 1.0) -> ir.Expr:
    return ir.const(like.type, value)


def _round(x: ir.Expr) -> ir.Expr:
    """Ties go away from zero."""
    whole = op("trunc", x)
    is_far = op("ge", op("abs", op("sub", x, whole)), 0.5)
    return select(is_far, op("add", whole, op("copysign", _one(x), x)), whole)


def _of_half_turns(name: str, x: ir.Expr) -> ir.Expr:
    """Reduced exactly to at most a quarter of a turn."""
    whole = op("rint", x)
    rest = op("sub", x, whole)
    rest = rest if name == "sin" else op("sub", 0.5, op("abs", rest))
    value = op("sin", op("mul", rest, _math.pi))
    return select(op("eq", op("fmod", whole, 2.0), 0.0), value, op("neg", value))


def _norm(*xs: ir.Expr) -> ir.Expr:
    return reduce(partial(op, "hypot"), xs)


def _inverse(formula: Callable[..., ir.Expr]) -> Any:
    return function(lambda *xs: op("div", 1.0, formula(*xs)))


def _is_finite(x: ir.Expr) -> ir.Expr:
    return op("lt", op("abs", x), _math.inf)


def _first_set(x: ir.Expr) -> ir.Expr:
    return select(op("eq", x, 0), x, op("add", op("ctz", x), 1))


def _next_after(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    bits = ir.bitcast(x, ir.integer_type(x.type.bits, True))
    grows = op("eq", op("lt", x, y), op("gt", x, 0.0))
    moved = ir.bitcast(op("add", bits, select(grows, _one(bits), _one(bits, -1))), x.type)
    moved = select(op("eq", x, 0.0), op("copysign", ir.bitcast(_one(bits), x.type), y), moved)
    differs = op("or", op("lt", x, y), op("gt", x, y))
    return select(differs, moved, select(op("isnan", x), x, y))


def _exponent(x: ir.Expr) -> ir.Expr:
    fraction, bias = (23, 127) if x.type is ir.F32 else (52, 1023)
    bits = ir.bitcast(op("abs", x), ir.integer_type(x.type.bits, True))
    field = op("shr", bits, fraction)
    field = select(op("eq", field, 0), op("sub", x.type.bits - fraction, op("clz", bits)), field)
    usual = select(op("eq", x, 0.0), _one(x, -_math.inf), ir.cast(op("sub", field, bias), x.type))
    return select(_is_finite(x), usual, op("abs", x))


def _low_24(x: ir.Expr) -> ir.Expr:
    return op("shr", op("shl", x, 8), 8)


def _permuted_bytes(x: ir.Expr, y: ir.Expr, selector: ir.Expr) -> ir.Expr:
    def byte(place: int) -> ir.Expr:
        choice = op("shr", selector, 4 * place)
        word = select(op("eq", op("and", choice, 4), 0), x, y)
        return op(
            "shl", op("and", op("shr", word, op("mul", op("and", choice, 3), 8)), 255), 8 * place
        )

    return reduce(partial(op, "or"), map(byte, range(4)))


def _double_of(high: ir.Expr, low: ir.Expr) -> ir.Expr:
    high, low = (ir.cast(ir.cast(each, ir.U32), ir.U64) for each in (high, low))
    return ir.bitcast(op("or", op("shl", high, 32), low), ir.F64)


def _half_sum(name: str, join: str, x: ir.Expr, y: ir.Expr) -> ir.Expr:
    return op(name, op(join, x, y), op("shr", op("xor", x, y), 1))


def ldexp(x: Any, exponent: Any) -> tensor:
    def scaled(value: ir.Expr, n: ir.Expr) -> ir.Expr:
        """In three steps, since a power of two by itself might overflow.

        The first two make a subnormal only if the result is zero, so it is rounded once.
        """
        bits, fraction, bias = (ir.I32, 23, 127) if value.type is ir.F32 else (ir.I64, 52, 1023)
        steps, up, down = [], _one(n, bias), _one(n, 2 - bias + fraction)
        for _ in range(2):
            step = select(op("gt", n, bias), up, select(op("lt", n, 1 - bias), down, _one(n, 0)))
            steps.append(step)
            n = op("sub", n, step)
        for step in (*steps, op("min", op("max", n, 1 - bias), bias)):
            factor = op("shl", ir.cast(op("add", step, bias), bits), fraction)
            value = op("mul", value, ir.bitcast(factor, value.type))
        return value

    if not (x := to_tensor(x)).dtype.is_floating():
        raise TypeError(f"ldexp takes floats, but got {x.dtype}. Use .to(tl.float32).")
    return computed(scaled, x.dtype, x, cast(exponent, int32))


def _conversion(result: Any, rounding: str | None) -> Callable[[Any], tensor]:
    return lambda x: cast(operation(rounding)(x) if rounding else x, result)


_FUNCTIONS: dict[str, Any] = {
    name: operation(name)
    for name in (*ir.MATH, "sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")
}
_FUNCTIONS |= {f"{name}_rn": operation(name) for name in ("add", "sub", "mul", "div", "fma")}
_FUNCTIONS |= {
    f"fast_{name}f": _FUNCTIONS[name]
    for name in ("sin", "cos", "tan", "tanh", "exp", "exp10", "log", "log2", "log10", "pow")
}
for _real in ("float", "double"):
    for _whole in ("int", "uint", "ll", "ull"):
        _FUNCTIONS[f"{_whole}2{_real}_rn"] = _conversion(_NUMBERS[_real], None)
        for _mode, _rounding in _ROUNDINGS.items():
            _FUNCTIONS[f"{_real}2{_whole}_{_mode}"] = _conversion(_NUMBERS[_whole], _rounding)
for _pair in (("float", "int"), ("float", "uint"), ("double", "longlong")):
    for _source, _result in (_pair, _pair[::-1]):
        _FUNCTIONS[f"{_source}_as_{_result}"] = partial(cast, dtype=_NUMBERS[_result], bitcast=True)
_FUNCTIONS |= {
    "abs": math.abs,
    "scalbn": ldexp,
    **special.FUNCTIONS,
    "nextafter": function(_next_after),
    "logb": function(_exponent),
    "ilogb": function(lambda x: op("max", _exponent(x), -_math.inf), int32),
    "double2hiint": function(lambda x: op("shr", ir.bitcast(x, ir.I64), 32), int32),
    "double2loint": function(lambda x: ir.bitcast(x, ir.I64), int32),
    "hiloint2double": function(_double_of, dtypes.float64, floats=False),
    "byte_perm": function(_permuted_bytes, floats=False),
    "mul24": function(lambda x, y: op("mul", _low_24(x), _low_24(y)), floats=False),
    "sad": function(
        lambda x, y, z: op("add", op("sub", op("max", x, y), op("min", x, y)), z), floats=False
    ),
    "hadd": function(partial(_half_sum, "add", "and"), floats=False),
    "rhadd": function(partial(_half_sum, "sub", "or"), floats=False),
    "sqrt_rn": math.sqrt,
    "rsqrt_rn": math.rsqrt,
    "fast_dividef": math.div_rn,
    "nearbyint": _FUNCTIONS["rint"],
    "double2float_rn": _conversion(dtypes.float32, None),
    "round": function(_round),
    "llround": function(_round, int64),
    "llrint": function(partial(op, "rint"), int64),
    "rcp_rn": _inverse(lambda x: x),
    "rcbrt": _inverse(partial(op, "cbrt")),
    **dict.fromkeys(("norm3d", "norm4d"), function(_norm)),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), _inverse(_norm)),
    "sinpi": function(partial(_of_half_turns, "sin")),
    "cospi": function(partial(_of_half_turns, "cos")),
    "normcdf": function(lambda x: op("mul", op("erfc", op("mul", x, -(0.5**0.5))), 0.5)),
    "saturatef": function(lambda x: op("min", op("max", x, 0.0), 1.0)),
    "fdim": function(lambda x, y: select(op("le", x, y), _one(x, 0.0), op("sub", x, y))),
    "isnan": function(partial(op, "isnan"), int1),
    "isinf": function(lambda x: op("eq", op("abs", x), _math.inf), int1),
    **dict.fromkeys(("finitef", "isfinited"), function(_is_finite, int1)),
    "signbit": function(lambda x: op("lt", op("copysign", _one(x), x), 0.0), int32),
    "clz": function(partial(op, "clz"), int32, floats=False),
    "popc": function(partial(op, "popcount"), int32, floats=False),
    "ffs": function(_first_set, int32, floats=False),
    "brev": function(partial(op, "bit_reverse"), floats=False),
    "mulhi": function(partial(op, "mulhi"), floats=False),
}
globals().update(_FUNCTIONS)
__all__ = sorted({*_FUNCTIONS, "ldexp"})
