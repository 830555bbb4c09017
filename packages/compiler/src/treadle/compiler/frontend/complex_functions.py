"""`complex`, casts to the complex dtypes, and the functions of `cmath`."""

from __future__ import annotations

import cmath
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import overloads
from treadle.compiler.frontend.compounds import Fields, complex_of, is_complex
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import convert, floating, require_number, typed
from treadle.compiler.frontend.structs import implied_call
from treadle.compiler.frontend.values import Lowering, Scalar, Value
from treadle.compiler.prelude import complexes


def make(cx: Context, real: Value = 0.0, imag: Value = None) -> Value:
    """`complex`."""
    if imag is None and is_complex(real):
        return real
    if is_complex(real) or is_complex(imag):
        turned = overloads.binary(cx, "mul", imag, complex_of(0.0, 1.0))
        return overloads.binary(cx, "add", real, turned)
    parts = [require_number(real), require_number(0.0 if imag is None else imag)]
    if not any(isinstance(part, Scalar) for part in parts):
        return complex_of(*(float(part) for part in parts if not isinstance(part, Scalar)))
    kind = floating(cx, parts)
    return complex_of(*(kind.holding(cx.b.let(convert(cx, part, kind.type))) for part in parts))


def cast(cx: Context, dtype: np.dtype[Any], real: Value = 0.0, imag: Value = None) -> Fields:
    parts = real if is_complex(real) and imag is None else (real, 0.0 if imag is None else imag)
    type = ir.F32 if dtype.itemsize == 8 else ir.F64
    return complex_of(*(Scalar(convert(cx, part, type)) for part in parts))


def dtype_of(cx: Context, number: Fields) -> np.dtype[Any]:
    return np.dtype(f"c{2 * typed(cx, number[0]).type.size}")


def _function(name: str) -> Lowering:
    def lower(cx: Context, *args: Value, **keywords: Value) -> Value:
        numbers = args if name == "rect" else [make(cx, arg) for arg in args]
        return implied_call(cx, getattr(complexes, name), *numbers, **keywords)

    return lower


FUNCTIONS: dict[object, Lowering] = {
    complex: make,
    **{
        function: _function(name)
        for name, function in vars(cmath).items()
        if callable(function) and not name.startswith("_") and hasattr(complexes, name)
    },
}
