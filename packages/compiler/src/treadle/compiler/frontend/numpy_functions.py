"""NumPy's functions of numbers, vectors and rows, and those of Python's `operator`."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from treadle.compiler.frontend import (
    complex_functions,
    math_functions,
    overloads,
    python_builtins,
    rows,
)
from treadle.compiler.frontend.comparisons import compared
from treadle.compiler.frontend.compounds import is_complex, is_sequence, numbers_in
from treadle.compiler.frontend.constants import dtype_value
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.promotion import as_type, convert
from treadle.compiler.frontend.sequences import items
from treadle.compiler.frontend.structs import implied_call
from treadle.compiler.frontend.values import (
    Array,
    Lowering,
    LoweringError,
    Scalar,
    Value,
    is_number,
)
from treadle.compiler.prelude import numpy_like
from treadle.compiler.prelude.vectors import Tensor, mat, vec


def _tensor(cx: Context, value: Value) -> Value:
    """A row, a tuple or a list as a vector, or as a matrix if it is nested."""
    if not is_sequence(value) or isinstance(value, Tensor):
        return rows.loaded(cx, value)
    is_nested = any(isinstance(item, Array) or is_sequence(item) for item in value)
    return (rows.matrix if is_nested else rows.vector)(cx, value)


def by_element(lower: Lowering) -> Lowering:
    """A function of numbers as one that takes vectors, matrices and rows too."""

    def each(cx: Context, *args: Value, **keywords: Value) -> Value:
        given = [_tensor(cx, arg) for arg in (*args, *keywords.values())]
        tensors = [arg for arg in given if isinstance(arg, Tensor)]
        if not tensors:
            return lower(cx, *args, **keywords)
        if len({describe(tensor) for tensor in tensors}) > 1:
            raise LoweringError(f"the shapes differ: {' and '.join(map(describe, tensors))}.")
        results = []
        for at in range(len(tensors[0])):
            parts = [arg[at] if isinstance(arg, Tensor) else arg for arg in given]
            named = dict(zip(keywords, parts[len(args) :], strict=True))
            results.append(each(cx, *parts[: len(args)], **named))
        return _tensor(cx, tuple(results))

    each.__wrapped__ = lower  # type: ignore[attr-defined]  # whose signature a message shows
    return each


def _as_math(name: str) -> Lowering:
    real, other = vars(math)[name], complex_functions.FUNCTIONS.get(vars(cmath).get(name))

    def lower(cx: Context, *x: Value) -> Value:
        if len(x) != (count := 2 if name in _BINARY else 1):
            raise LoweringError(f"this function takes {count} arguments in a kernel, not {len(x)}.")
        if other and is_complex(x[0]):
            return other(cx, *x)
        folded = math_functions.folded(cx, real, list(x), {})
        return math_functions.FUNCTIONS[real](cx, *x) if folded is None else folded

    return lower


def _written(function: object) -> Lowering:
    return lambda cx, *args, **keywords: implied_call(cx, function, *args, **keywords)


def _binary(name: str) -> Lowering:
    return lambda cx, a, b: overloads.binary(cx, name, a, b)


def _unary(name: str) -> Lowering:
    return lambda cx, x: overloads.unary(cx, name, x)


def _comparison(name: str) -> Lowering:
    return lambda cx, a, b: compared(cx, name, a, b)


def _all_numbers(cx: Context, value: Value) -> Sequence[Value]:
    if isinstance(value, Array) and value.ndim == 1:
        return items(cx, value)
    value = _tensor(cx, value)
    return numbers_in(value) if isinstance(value, Tensor) else [value]


def _reduction(builtin: object) -> Lowering:
    lower = python_builtins.FUNCTIONS[builtin]
    return lambda cx, a: lower(cx, a if _is_long(cx, a) else tuple(_all_numbers(cx, a)))


def _is_long(cx: Context, value: Value) -> bool:
    return isinstance(value, Array) and value.ndim == 1 and not rows.is_short(cx, value)


def _extreme(function: object) -> Lowering:
    return lambda cx, a: reduce(partial(implied_call, cx, function), _all_numbers(cx, a))


def _mean(cx: Context, a: Value) -> Value:
    count = python_builtins.FUNCTIONS[len](cx, a) if _is_long(cx, a) else len(_all_numbers(cx, a))
    return overloads.binary(cx, "truediv", _reduction(sum)(cx, a), count)


def _dot(cx: Context, a: Value, b: Value) -> Value:
    both = [each for each in (a, b) if isinstance(each, Array) and each.ndim == 1]
    if len(both) == 2 and all(_is_long(cx, row) or row.composite is not None for row in both):
        return implied_call(cx, numpy_like.long_dot, a, b)
    is_scaling = any(is_number(each) or is_complex(each) for each in (a, b))
    return overloads.binary(cx, "mul" if is_scaling else "matmul", _tensor(cx, a), _tensor(cx, b))


def _norm(cx: Context, x: Value) -> Value:
    if is_complex(x):
        return overloads.unary(cx, "abs", x)
    if _is_long(cx, x) or (isinstance(x, Array) and x.ndim == 1 and x.composite is not None):
        return math_functions.on_floats(cx, "sqrt", implied_call(cx, numpy_like.long_square, x))
    return implied_call(cx, vec.norm, rows.vector(cx, *_all_numbers(cx, x)))


def _of_vectors(method: object) -> Lowering:
    return lambda cx, a, b: implied_call(cx, method, rows.vector(cx, a), b)


def _of_matrix(method: object) -> Lowering:
    return lambda cx, a: implied_call(cx, method, rows.matrix(cx, a))


def _array(cx: Context, object: Value, dtype: Value = None) -> Value:
    if dtype is None:
        return _tensor(cx, object)
    return by_element(lambda cx, x: Scalar(convert(cx, x, as_type(cx, dtype))))(cx, object)


def _dtype(cx: Context, dtype: Value) -> Value:
    if isinstance(dtype, np.dtype | str):
        return dtype_value(dtype)
    return as_type(cx, dtype)


_BINARY = ("atan2", "hypot", "copysign")
_AS_MATH = {
    **{
        name: name
        for name in [
            "sqrt",
            "cbrt",
            "exp",
            "exp2",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
            "hypot",
            "copysign",
            "fabs",
            "degrees",
            "radians",
            "isnan",
            "isinf",
            "isfinite",
        ]
    },
    **{f"arc{name}": f"a{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]},
    "rad2deg": "degrees",
    "deg2rad": "radians",
}
_OPERATORS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "power": "pow",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "left_shift": "lshift",
    "right_shift": "rshift",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "bitwise_xor": "xor",
}
_UNARY = {"negative": "neg", "positive": "pos", "absolute": "abs", "invert": "invert"}
_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_WRITTEN = (
    "minimum maximum clip where sign signbit heaviside square floor ceil trunc rint around fmod "
    "logaddexp sinc real imag conjugate angle isclose logical_and logical_or logical_xor "
    "logical_not"
)
_OF_NUMBERS: dict[str, Lowering] = {
    **{name: _as_math(own) for name, own in _AS_MATH.items()},
    **{name: _binary(own) for name, own in _OPERATORS.items()},
    **{name: _unary(own) for name, own in _UNARY.items()},
    **{name: _comparison(own) for name, own in _COMPARISONS.items()},
    **{name: _written(getattr(numpy_like, name)) for name in _WRITTEN.split()},
    "round": _written(numpy_like.around),
    "fmin": lambda cx, a, b: python_builtins.FUNCTIONS[min](cx, a, b),
    "fmax": lambda cx, a, b: python_builtins.FUNCTIONS[max](cx, a, b),
}
FUNCTIONS: dict[object, Lowering] = {
    **{getattr(np, name): by_element(lower) for name, lower in _OF_NUMBERS.items()},
    **{getattr(operator, name): _binary(name) for name in (*_OPERATORS.values(), "matmul")},
    **{getattr(operator, name): _unary(name) for name in _UNARY.values()},
    **{getattr(operator, name): _comparison(name) for name in _COMPARISONS.values()},
    **dict.fromkeys((np.min, np.amin), _extreme(numpy_like.minimum)),
    **dict.fromkeys((np.max, np.amax), _extreme(numpy_like.maximum)),
    np.sum: _reduction(sum),
    np.prod: _reduction(math.prod),
    np.any: _reduction(any),
    np.all: _reduction(all),
    np.mean: _mean,
    np.dot: _dot,
    np.matmul: lambda cx, a, b: overloads.binary(cx, "matmul", _tensor(cx, a), _tensor(cx, b)),
    np.cross: _of_vectors(vec.cross),
    np.outer: _of_vectors(vec.outer),
    np.trace: _of_matrix(mat.trace),
    np.linalg.norm: _norm,
    np.linalg.det: _of_matrix(mat.det),
    np.linalg.inv: _of_matrix(mat.inverse),
    np.array: _array,
    np.dtype: _dtype,
}
