"""NVIDIA's libdevice. A name that ends in `f` is for float32, and its twin for float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treadle.compiler import language
from treadle.compiler.language import bit_reverse, bitcast, func, ops, popcount
from treadle.numba.rules import library
from treadle.numba.rules.names import Builtin

_TYPES = {
    "f": "float32",
    "d": "float64",
    "h": "int16",
    "i": "int32",
    "l": "int64",
    "u": "uint32",
    "U": "uint64",
    "*": "",
}
_FUNCTIONS: dict[str, Builtin] = {}


def _define(name: str, types: str, function: Any) -> None:
    """`types` has a letter for each argument, and then one for the result, or `*` for several."""
    names = (_TYPES[letter] for letter in types)
    _FUNCTIONS[name] = library.builtin(f"libdevice.{name}", __name__, function, *names)


@func
def _round(x: Any) -> Any:
    whole = ops.trunc(x)
    return whole + math.copysign(1.0, x) if abs(x - whole) >= 0.5 else whole


@func
def _sincospi(x: Any) -> Any:
    """The argument is reduced exactly, to a quarter turn and what is left."""
    quarters = ops.rint(2 * math.fmod(x, 2.0))
    angle = (math.fmod(x, 2.0) - 0.5 * quarters) * math.pi
    sine, cosine, turn = math.sin(angle), math.cos(angle), np.int32(quarters)
    sine, cosine = (cosine, 0.0 - sine) if turn & 1 else (sine, cosine)
    sine, cosine = (-sine, 0.0 - cosine) if turn & 2 else (sine, cosine)
    return math.copysign(0.0, x) if sine == 0 else sine, cosine


@func
def _logb(x: Any) -> Any:
    if x == 0 or not math.isfinite(x):
        return -math.inf if x == 0 else abs(x)
    return x.dtype(math.frexp(x)[1] - 1)


def _byte_perm(x: Any, y: Any, selector: Any) -> Any:
    both = np.uint64(np.uint32(y)) << 32 | np.uint32(x)
    return sum([(both >> 8 * (selector >> 4 * n & 7) & 255) << 8 * n for n in range(4)])


_AS_IN_C = {
    "xx": "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 floor "
    "lgamma log log10 log1p log2 rint rsqrt sin sinh sqrt tan tanh tgamma trunc",
    "xxx": "atan2 copysign fmod hypot pow remainder",
    "xxxx": "fma",
}
# Each is there for both kinds of float, which `x` stands for.
_OF_FLOATS: dict[str, tuple[str, Any]] = {
    **{n: (types, getattr(ops, n)) for types, names in _AS_IN_C.items() for n in names.split()},
    "fabs": ("xx", ops.abs),
    "fmax": ("xxx", ops.max),
    "fmin": ("xxx", ops.min),
    "nearbyint": ("xx", ops.rint),
    "round": ("xx", _round),
    "llrint": ("xl", ops.rint),
    "llround": ("xl", _round),
    "fdim": ("xxx", lambda x, y: 0.0 if x <= y else x - y),
    "rcbrt": ("xx", lambda x: 1 / math.cbrt(x)),
    "normcdf": ("xx", lambda x: 0.5 * math.erfc(x * -math.sqrt(0.5))),
    "sincos": ("x*", lambda x: (math.sin(x), math.cos(x))),
    "sincospi": ("x*", _sincospi),
    "sinpi": ("xx", lambda x: _sincospi(x)[0]),
    "cospi": ("xx", lambda x: _sincospi(x)[1]),
    "frexp": ("x*", math.frexp),
    "modf": ("x*", math.modf),
    "ldexp": ("xix", math.ldexp),
    "scalbn": ("xix", math.ldexp),
    "logb": ("xx", _logb),
    "ilogb": ("xi", lambda x: -math.inf if math.isnan(x) else _logb(x)),
    "nextafter": ("xxx", library.next_after),
    "powi": ("xix", library.power),
}
_OTHERS: dict[str, tuple[str, Any]] = {
    "abs llabs": ("ii ll", abs),
    "max llmax umax ullmax": ("iii lll uui UUl", max),
    "min llmin umin ullmin": ("iii lll uui UUl", min),
    "brev brevll": ("ii ll", bit_reverse),
    "clz clzll": ("ii li", language.clz),
    "ffs ffsll": ("ii li", language.ffs),
    "popc popcll": ("ii li", popcount),
    "mulhi mul64hi umulhi umul64hi": ("iii lll uui UUl", ops.mulhi),
    "mul24": ("iii", lambda x, y: (x << 8 >> 8) * (y << 8 >> 8)),
    "umul24": ("uui", lambda x, y: (x & 0xFFFFFF) * (y & 0xFFFFFF)),
    "hadd uhadd": ("iii uui", lambda x, y: (x & y) + ((x ^ y) >> 1)),
    "rhadd urhadd": ("iii uui", lambda x, y: (x | y) - ((x ^ y) >> 1)),
    "sad usad": ("iiii uuui", lambda x, y, z: (x - y if x > y else y - x) + z),
    "byte_perm": ("iiii", _byte_perm),
    "isnanf isnand": ("fi di", math.isnan),
    "isinff isinfd": ("fi di", math.isinf),
    "finitef isfinited": ("fi di", math.isfinite),
    "signbitf signbitd": ("fi di", np.signbit),
    "saturatef": ("ff", lambda x: min(max(x, 0), 1)),
    "fadd_rn dadd_rn": ("fff ddd", lambda x, y: ops.unfused(x) + ops.unfused(y)),
    "fsub_rn": ("fff", lambda x, y: ops.unfused(x) - ops.unfused(y)),
    "fmul_rn dmul_rn": ("fff ddd", lambda x, y: ops.unfused(x * y)),
    "fdiv_rn ddiv_rn fast_fdividef": ("fff ddd fff", ops.div),
    "fmaf_rn fma_rn": ("ffff dddd", ops.fma),
    "frcp_rn drcp_rn": ("ff dd", lambda x: 1 / x),
    "fsqrt_rn dsqrt_rn": ("ff dd", ops.sqrt),
    "double2float_rn int2float_rn uint2float_rn ll2float_rn ull2float_rn": (
        "df if uf lf Uf",
        np.float32,
    ),
    "int2double_rn uint2double_rn ll2double_rn ull2double_rn": ("id ud ld Ud", np.float64),
    "float_as_int double_as_longlong": ("fi dl", library.bits_of),
    "int_as_float": ("if", lambda x: bitcast(x, np.float32)),
    "longlong_as_double": ("ld", lambda x: bitcast(x, np.float64)),
    "float2half_rn": ("fh", lambda x: bitcast(np.float16(x), np.int16)),
    "half2float": ("hf", lambda x: bitcast(x, np.float16)),
    "double2hiint": ("di", lambda x: bitcast(x, np.int64) >> 32),
    "double2loint": ("di", library.bits_of),
    "hiloint2double": ("iud", lambda x, y: bitcast(np.int64(x) << 32 | y, np.float64)),
}
_FAST = "cos", "exp10", "exp", "log10", "log2", "log", "pow", "sincos", "sin", "tan"


def _define_all() -> None:
    for name, (types, function) in _OF_FLOATS.items():
        _define(name, types.replace("x", "d"), function)
        for twin in (f"{name}f", *[f"fast_{name}f"] * (name in _FAST)):
            _define(twin, types.replace("x", "f"), function)
    for names, (all_types, function) in _OTHERS.items():
        for name, types in zip(names.split(), all_types.split(), strict=True):
            _define(name, types, function)
    for source in ("float", "double"):
        for mode, rounding in library.ROUNDINGS.items():
            for target, letter in (("int", "i"), ("ll", "l"), ("uint", "u"), ("ull", "U")):
                _define(f"{source}2{target}_{mode}", source[0] + letter, rounding)


_define_all()
__all__ = list(_FUNCTIONS)


def __getattr__(name: str) -> Builtin:
    """Not globals, which would hide the built-ins that the functions above use."""
    if name not in _FUNCTIONS:
        raise AttributeError(
            f"Treadle's libdevice has no {name}. It lacks the Bessel and inverse error functions, "
            "and the arithmetic that rounds up, down or to zero."
        )
    return _FUNCTIONS[name]
