"""The element-wise functions, and the operators that write in place."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from treadle.blas.kernels.accessors import Constant
from treadle.blas.portable.pointwise import pointwise
from treadle.compiler import Func
from treadle.core import ArgumentError
from treadle.runtime import Array
from treadle.runtime.extend import address_of, overlaps
from treadle.runtime.internal import layout_of, replayed
from treadle.xp import dtypes
from treadle.xp.dtypes import BOOL, FLOAT32, FLOAT64, RANKS, DType, kind_of, number_rank
from treadle.xp.kernels import formulas
from treadle.xp.operands import (
    TooLargeError,
    array_of,
    arrays_and_numbers,
    broadcast_shape,
    computed,
    copied,
    read_as,
    variable_numbers,
)

_ALL, _REAL, _NUMERIC, _BITS = "biufc", "biuf", "iufc", "biu"


class _Operation(NamedTuple):
    """`rule` says what becomes of the operands' common dtype."""

    name: str
    formula: Func
    kinds: str
    rule: Literal["same", "float", "test", "compare", "magnitude"]

    def prepared(self, values: Sequence[Any]) -> tuple[list[Any], DType]:
        """The kernel's operands, and the dtype of its result."""
        if self.rule == "compare":
            for value in values:
                dtypes.require_kind(self.name, dtypes.own_dtype(value), self.kinds)
            return comparable(self.name, *values), BOOL
        dtype = dtypes.common_dtype(self.name, *values)
        dtypes.require_kind(self.name, dtype, self.kinds)
        dtype = dtypes.as_float(dtype) if self.rule == "float" else dtype
        result = {"test": BOOL, "magnitude": dtypes.real_part(dtype)}.get(self.rule, dtype)
        return [read_as(self.name, value, dtype) for value in values], result

    def __call__(self, *given: Any) -> Array:
        values = arrays_and_numbers(self.name, *given)
        return _result(self.name, self.formula, values, *self.prepared(values))

    def in_place(self, x: Array, other: Any) -> Array:
        name, values = f"{self.name} in place", arrays_and_numbers(self.name, x, other)
        if type(other := values[1]) is Array and overlaps(x, other):
            is_same = address_of(x) == address_of(other) and layout_of(x) is layout_of(other)
            values[1] = x if is_same else copied(other)
        operands, dtype = self.prepared(values)
        require_room(name, x, _shape_of(name, values), dtype)
        pointwise(self.formula, x, operands)
        return x


def require_room(name: str, x: Array, shape: tuple[int, ...], dtype: DType) -> None:
    """For a result that is to replace `x`."""
    if not x.writable:
        raise ArgumentError(f"{name}: {x!r} is read-only. Write to a copy of it.")
    if shape != x.shape or RANKS[kind_of(dtype)] > RANKS[kind_of(x.dtype)]:
        raise ArgumentError(
            f"{name}: a result of {dtype} and shape {shape} does not fit an array of {x.dtype} "
            f"and shape {x.shape}. Use the plain operator, which makes a new array."
        )


def comparable(name: str, a: Any, b: Any) -> list[Any]:
    """Operands that compare as the numbers themselves do, as far as the device's types allow."""
    arrays = [value for value in (a, b) if type(value) is Array]
    kinds = {kind_of(array.dtype) for array in arrays}
    if len(arrays) == 2 and kinds <= set("iu"):
        return [a, b]  # kernels compare any two integers exactly
    dtype = dtypes.common_dtype(name, a, b)
    if kinds & set("iu") and kind_of(dtype) == "f":
        is_long = any(array.dtype.kind in "iu" and array.itemsize >= 4 for array in arrays)
        is_double = dtype == FLOAT64 or (is_long and arrays[0].runtime.capabilities.float64)
        dtype = FLOAT64 if is_double else FLOAT32

    def operand(value: Any) -> Any:
        try:
            return read_as(name, value, dtype)
        except TooLargeError:
            return np.float32(math.inf if value > 0 else -math.inf)

    return [operand(a), operand(b)]


def _shape_of(name: str, values: Sequence[Any]) -> tuple[int, ...]:
    return broadcast_shape(name, *(value.shape for value in values if type(value) is Array))


def _result(
    name: str, formula: Func, values: Sequence[Any], operands: Sequence[Any], dtype: DType
) -> Array:
    like = next(value for value in values if type(value) is Array)
    return computed(formula, like, _shape_of(name, values), dtype, *operands)


IN_PLACE: dict[str, Callable[[Array, Any], Array]] = {}


def _published(function: Callable[..., Array], name: str) -> Callable[..., Array]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The standard's `{name}`, by element."
    return variable_numbers(function)


def _unary(name: str, formula: Any, kinds: str = _ALL, rule: Any = "float") -> Callable[..., Array]:
    operation = _Operation(name, formulas.named(name, formula), kinds, rule)

    def function(x: Any, /) -> Array:
        return operation(x)

    return _published(function, name)


def _binary(name: str, formula: Any, kinds: str = _ALL, rule: Any = "same") -> Callable[..., Array]:
    operation = _Operation(name, formulas.named(name, formula), kinds, rule)
    IN_PLACE[name] = variable_numbers(operation.in_place)

    def function(x1: Any, x2: Any, /) -> Array:
        return operation(x1, x2)

    return _published(function, name)


acos = _unary("acos", np.arccos)
acosh = _unary("acosh", np.arccosh)
asin = _unary("asin", np.arcsin)
asinh = _unary("asinh", np.arcsinh)
atan = _unary("atan", np.arctan)
atanh = _unary("atanh", np.arctanh)
cos = _unary("cos", np.cos)
cosh = _unary("cosh", np.cosh)
exp = _unary("exp", np.exp)
expm1 = _unary("expm1", formulas.expm1)
log = _unary("log", np.log)
log1p = _unary("log1p", formulas.log1p)
log2 = _unary("log2", formulas.log2)
log10 = _unary("log10", np.log10)
reciprocal = _unary("reciprocal", formulas.reciprocal)
sin = _unary("sin", np.sin)
sinh = _unary("sinh", np.sinh)
sqrt = _unary("sqrt", np.sqrt)
tan = _unary("tan", np.tan)
tanh = _unary("tanh", np.tanh)

abs = _unary("abs", builtins.abs, _ALL, "magnitude")
bitwise_invert = _unary("bitwise_invert", operator.invert, _BITS, "same")
ceil = _unary("ceil", np.ceil, _REAL, "same")
conj = _unary("conj", np.conjugate, _NUMERIC, "same")
floor = _unary("floor", np.floor, _REAL, "same")
negative = _unary("negative", operator.neg, _NUMERIC, "same")
positive = _unary("positive", operator.pos, _NUMERIC, "same")
round = _unary("round", formulas.rounded, _ALL, "same")
sign = _unary("sign", np.sign, _NUMERIC, "same")
square = _unary("square", np.square, _ALL, "same")
trunc = _unary("trunc", np.trunc, _REAL, "same")

isfinite = _unary("isfinite", np.isfinite, _ALL, "test")
isinf = _unary("isinf", np.isinf, _ALL, "test")
isnan = _unary("isnan", np.isnan, _ALL, "test")
logical_not = _unary("logical_not", np.logical_not, _ALL, "test")
signbit = _unary("signbit", np.signbit, _REAL, "test")

add = _binary("add", operator.add)
subtract = _binary("subtract", operator.sub, _NUMERIC)
multiply = _binary("multiply", operator.mul)
divide = _binary("divide", operator.truediv, _ALL, "float")
floor_divide = _binary("floor_divide", formulas.floor_divide, "iuf")
remainder = _binary("remainder", formulas.remainder, "iuf")
maximum = _binary("maximum", np.maximum, _REAL)
minimum = _binary("minimum", np.minimum, _REAL)
_power = _binary("pow", formulas.power, _NUMERIC)

atan2 = _binary("atan2", np.arctan2, _REAL, "float")
copysign = _binary("copysign", np.copysign, _REAL, "float")
hypot = _binary("hypot", np.hypot, _REAL, "float")
logaddexp = _binary("logaddexp", np.logaddexp, _REAL, "float")
nextafter = _binary("nextafter", formulas.nextafter, _REAL, "float")

bitwise_and = _binary("bitwise_and", operator.and_, _BITS)
bitwise_or = _binary("bitwise_or", operator.or_, _BITS)
bitwise_xor = _binary("bitwise_xor", operator.xor, _BITS)
bitwise_left_shift = _binary("bitwise_left_shift", operator.lshift, "iu")
bitwise_right_shift = _binary("bitwise_right_shift", operator.rshift, "iu")
logical_and = _binary("logical_and", np.logical_and, _ALL, "test")
logical_or = _binary("logical_or", np.logical_or, _ALL, "test")
logical_xor = _binary("logical_xor", np.logical_xor, _ALL, "test")

equal = _binary("equal", operator.eq, _ALL, "compare")
not_equal = _binary("not_equal", operator.ne, _ALL, "compare")
less = _binary("less", operator.lt, _REAL, "compare")
less_equal = _binary("less_equal", operator.le, _REAL, "compare")
greater = _binary("greater", operator.gt, _REAL, "compare")
greater_equal = _binary("greater_equal", operator.ge, _REAL, "compare")


def pow(x1: Any, x2: Any, /) -> Array:
    """The standard's `pow`, by element."""
    _check_exponent(x1, x2)
    is_square = type(x2) is int and x2 == 2 and type(x1) is Array and x1.dtype.kind != "b"
    return square(x1) if is_square else _power(x1, x2)


def _check_exponent(base: Any, exponent: Any) -> None:
    is_negative = isinstance(exponent, int | np.integer) and exponent < 0
    if is_negative and type(base) is Array and base.dtype.kind in "biu":
        raise ArgumentError(f"pow: {base.dtype} has no negative powers. Write {exponent}.0.")


def _power_in_place(x: Array, exponent: Any, update: Any = IN_PLACE["pow"]) -> Array:
    _check_exponent(x, exponent)
    result: Array = update(x, exponent)
    return result


IN_PLACE["pow"] = _power_in_place


def _part(x: Array, which: int) -> Array:
    return x[..., None].view(dtypes.real_part(x.dtype))[..., which]


@replayed
def real(x: Any, /) -> Array:
    """The real parts, as a view."""
    x = array_of(x)
    return _part(x, 0) if x.dtype.kind == "c" else x


@replayed
def imag(x: Any, /) -> Array:
    """The imaginary parts, as a view."""
    x = array_of(x)
    dtypes.require_kind("imag", x.dtype, "c")
    return _part(x, 1)


@variable_numbers
def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    """`x` within these bounds, in its own dtype unless theirs is of a higher kind. NaN wins."""
    bounds = min, max
    x, *given = arrays_and_numbers("clip", array_of(x), *(b for b in bounds if b is not None))
    common = dtypes.common_dtype("clip", x, *given)
    dtypes.require_kind("clip", common, _REAL)
    dtype = x.dtype if RANKS[kind_of(common)] == RANKS[kind_of(x.dtype)] else common

    def operand(value: Any, is_upper: bool = False) -> Any:
        try:
            return read_as("clip", value, common)
        except TooLargeError:
            limits = np.iinfo(common)
            if (value > 0) != is_upper:
                raise  # no value of this dtype lies within the bounds
            return common.type(limits.max if value > 0 else limits.min)

    remaining = iter(given)
    operands = [
        Constant(None) if bound is None else operand(next(remaining), is_upper)
        for bound, is_upper in ((min, False), (max, True))
    ]
    return _result("clip", formulas.clip, [x, *given], [operand(x), *operands], dtype)


@variable_numbers
def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    """`x1` where the condition holds, and else `x2`."""
    like = next((value for value in (condition, x1, x2) if type(value) is Array), None)
    condition, *choices = arrays_and_numbers("where", array_of(condition, like), x1, x2)
    if any(type(choice) is Array for choice in choices):
        dtype = dtypes.common_dtype("where", *choices)
    else:
        dtype = dtypes.default_for(max(number_rank(choice) or 0 for choice in choices))
    operands = [read_as("where", condition, BOOL), *(read_as("where", c, dtype) for c in choices)]
    return _result("where", formulas.where, [condition, *choices], operands, dtype)
