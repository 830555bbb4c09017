"""Python's built-in functions."""

from __future__ import annotations

import copy
import dataclasses
import math
from enum import Enum
from functools import reduce

import numpy as np

from treadle.compiler import ir, prelude
from treadle.compiler.frontend import rows, structs, text
from treadle.compiler.frontend.comparisons import compare, extreme
from treadle.compiler.frontend.compounds import Fields, Listed, is_complex, is_sequence, model_of
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import constant_integer, describe
from treadle.compiler.frontend.literals import fold
from treadle.compiler.frontend.math_functions import to_integer
from treadle.compiler.frontend.merging import all_owned, owned
from treadle.compiler.frontend.operators import apply
from treadle.compiler.frontend.overloads import binary, unary
from treadle.compiler.frontend.promotion import (
    as_type,
    common,
    convert,
    floating,
    integer,
    lossless,
    truth,
)
from treadle.compiler.frontend.sequences import items
from treadle.compiler.frontend.values import (
    NO_METHOD,
    Array,
    Conflict,
    Lowering,
    LoweringError,
    Range,
    Scalar,
    TypeInfo,
    Value,
    from_expr,
    is_bool,
    is_float,
    known,
)
from treadle.core.dim3 import ceil_div
from treadle.core.dtypes import scalar_type


def _extreme(name: str) -> Lowering:
    def lower(cx: Context, *values: Value) -> Value:
        values = items(cx, values[0]) if len(values) == 1 else values
        if not values:
            raise LoweringError(f"{name} needs at least one number.")
        literals = [value for value in values if isinstance(value, int | float)]
        if len(literals) == len(values):
            numbers = [value for value in literals if value == value] or [math.nan]
            result = min(numbers) if name == "min" else max(numbers)
            return float(result) if any(map(is_float, values)) else result
        return extreme(cx, name, values)

    return lower


def _len(cx: Context, value: Value) -> Value:
    if isinstance(value, Array) and value.ndim:
        return from_expr(value.shape[0])
    if (own := structs.special(cx, value, "__len__")) is not NO_METHOD:
        return own
    if not isinstance(value, tuple | str | range) or isinstance(value, Fields):
        raise LoweringError(f"{describe(value)} has no len().")
    if isinstance(value, range):  # Python's len stops at 2**63
        return max(0, -((value.start - value.stop) // value.step))
    return len(value)


def _int(cx: Context, value: Value = 0) -> Value:
    if isinstance(value, int | float) and (folded := fold(cx, int, value)) is not None:
        return folded
    return to_integer(cx, "trunc", value, keeps_nan=False)


def _float(cx: Context, value: Value = 0.0) -> Value:
    if isinstance(value, int | float | str) and (folded := fold(cx, float, value)) is not None:
        return folded
    kind = floating(cx, [value])
    return kind.result(convert(cx, value, kind.type))


def _round(cx: Context, number: Value, ndigits: Value = None) -> Value:
    digits = None if ndigits is None else constant_integer(ndigits, "round's ndigits")
    if isinstance(number, int | float) and (folded := fold(cx, round, number, digits)) is not None:
        return folded
    if digits is None or (digits >= 0 and not is_float(number)):
        return to_integer(cx, "rint", number)
    if not is_float(number):
        return cx.library("round_integer", number, binary(cx, "pow", 10, -digits))
    if abs(digits) > 22:
        raise LoweringError("round's ndigits must be from -22 to 22.")
    kind = common(cx, [number])
    value = Scalar(convert(cx, number, kind.type))
    return kind.result(cx.library_number("round_float", value, digits))


def _divmod(cx: Context, a: Value, b: Value) -> tuple[Value, Value]:
    a, b = all_owned(cx, (a, b), "operand")
    return binary(cx, "floordiv", a, b), binary(cx, "mod", a, b)


def _ceil_div(cx: Context, a: Value, b: Value) -> Value:
    a, b = all_owned(cx, (a, b), "operand")
    quotient, rest = _divmod(cx, a, b)  # a + b - 1 could wrap
    inexact = compare(cx, "ne", rest, 0)
    if not isinstance(quotient, Scalar):
        return binary(cx, "add", quotient, rest != 0)
    kind = common(cx, [quotient])
    return apply(cx, "add", kind, quotient, Scalar(inexact))


def _range(cx: Context, first: Value, stop: Value = None, step: Value = 1, /) -> Value:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    for bound in bounds:
        integer(cx, bound, "a range's bound")
    if known(step) == 0:
        raise LoweringError("the step of a range cannot be zero.")
    numbers = [number for number in map(known, bounds) if isinstance(number, int)]
    if len(numbers) == len(bounds):
        return range(*numbers)
    start, stop, step = all_owned(cx, bounds, "bound")
    return Range(start, stop, step)


def _reversed(cx: Context, values: Value) -> Value:
    if isinstance(values, range):
        return values[::-1]
    if not isinstance(values, Range):
        return items(cx, values)[::-1]
    start, stop, step = values.bounds
    if known(step) != 1:
        raise LoweringError(
            "reversed needs a range in steps of 1. Write the range with a negative step."
        )
    kind = lossless(cx, (start, stop, -1))
    if kind.type.kind == "uint":  # it cannot hold the stop of -1 that goes with a start of 0
        return Range(start, stop, step, not values.is_reversed)
    start, stop = (kind.result(convert(cx, bound, kind.type)) for bound in (start, stop))
    return Range(binary(cx, "sub", stop, 1), binary(cx, "sub", start, 1), -1)


def _is_long(cx: Context, values: Value) -> bool:
    """Whether only a loop can go through it."""
    if isinstance(values, Array) and values.ndim:
        return not (isinstance(values.shape[0], ir.Const) or rows.is_short(cx, values))
    return isinstance(values, Range) or model_of(values) in prelude.iterables.COUNTED


def _indexable(cx: Context, values: Value) -> Value:
    if isinstance(values, range):
        values = Range(values.start, values.stop, values.step)
    if not isinstance(values, Range):
        return values
    if any(isinstance(bound, Scalar) and bound.type.kind == "uint" for bound in values.bounds):
        raise LoweringError("this range needs signed bounds. Convert them with td.int64().")
    return structs.construct(cx, prelude.iterables.Steps, *values.bounds)


def _enumerate(cx: Context, values: Value, start: Value = 0) -> Value:
    if _is_long(cx, values):
        return structs.construct(cx, prelude.iterables.Enumerated, _indexable(cx, values), start)
    return tuple((binary(cx, "add", start, at), item) for at, item in enumerate(items(cx, values)))


def _zip(cx: Context, *sequences: Value, strict: Value = False) -> Value:
    if not strict and any(_is_long(cx, each) for each in sequences):
        indexable = tuple(_indexable(cx, each) for each in sequences)
        return structs.construct(cx, prelude.iterables.Zipped, indexable)
    columns = [items(cx, sequence) for sequence in sequences]
    if strict and len(set(map(len, columns))) > 1:
        raise LoweringError(
            f"zip's arguments have the lengths {[len(column) for column in columns]}."
        )
    return tuple(zip(*columns, strict=False))


def _accumulate(name: str, identity: int) -> Lowering:
    def lower(cx: Context, values: Value, start: Value = None) -> Value:
        if (
            name == "add"
            and isinstance(values, Array)
            and values.ndim
            and not rows.is_short(cx, values)
        ):
            return structs.implied_call(
                cx, prelude.numpy_like.long_sum, values, 0 if start is None else start
            )
        terms = [*([] if start is None else [start]), *items(cx, values)]
        if len(terms) < 2:
            terms.insert(0, identity)
        return reduce(lambda a, b: owned(cx, binary(cx, name, a, b), "total"), terms)

    return lower


def _quantifier(name: str, identity: ir.Expr) -> Lowering:
    def lower(cx: Context, values: Value) -> Value:
        truths = [truth(cx, item) for item in items(cx, values)]
        return from_expr(reduce(lambda a, b: cx.b.let(ir.op(name, a, b)), truths, identity))

    return lower


def _type_info(name: str, kinds: tuple[str, ...]) -> Lowering:
    def lower(cx: Context, dtype: Value) -> TypeInfo:
        type = as_type(cx, dtype)
        if type.kind not in kinds:
            raise LoweringError(f"{name} does not describe {type}.")
        return TypeInfo(type)

    return lower


def _classes_of(value: Value) -> tuple[type, ...]:
    """Those that a value has in Python. A number counts as Python's own, and as NumPy's."""
    if isinstance(value, Scalar):
        python = bool if is_bool(value) else float if is_float(value) else int
        return (python,) if value.weak else (python, scalar_type(value.type.name))
    if is_complex(value):
        return (complex,)
    if isinstance(value, Array | Listed):
        return (np.ndarray if isinstance(value, Array) else list,)
    return (model_of(value) or type(value),)


def _isinstance(cx: Context, value: Value, classes: Value) -> bool:
    if isinstance(value, Conflict):
        raise LoweringError(f"this is {value.reason}. Give it one kind of value.")
    if is_sequence(classes):
        return any(_isinstance(cx, value, each) for each in classes)
    wanted = scalar_type(classes.name) if isinstance(classes, ir.Type) else classes
    if not isinstance(wanted, type):
        raise LoweringError(f"isinstance takes a class, not {describe(classes)}.")
    if issubclass(wanted, Enum) and issubclass(wanted, int):
        raise LoweringError(f"a {wanted.__name__} is a plain integer in a kernel. Compare it.")
    return any(issubclass(own, wanted) for own in _classes_of(value))


def _type(cx: Context, value: Value) -> Value:
    if is_complex(value) or not (model := model_of(value)):
        raise LoweringError(f"type() takes a struct, not {describe(value)}. Use x.dtype.")
    return model


FUNCTIONS: dict[object, Lowering] = {
    abs: lambda cx, x: unary(cx, "abs", x),
    all: _quantifier("and", ir.TRUE),
    any: _quantifier("or", ir.FALSE),
    bool: lambda cx, x=False: from_expr(truth(cx, x)),
    ceil_div: _ceil_div,
    copy.copy: structs.shallow_copy,
    dataclasses.replace: structs.replace,
    divmod: _divmod,
    isinstance: _isinstance,
    list: lambda cx, values=(): Listed(items(cx, values)),
    type: _type,
    enumerate: _enumerate,
    float: _float,
    int: _int,
    len: _len,
    math.prod: _accumulate("mul", 1),
    max: _extreme("max"),
    min: _extreme("min"),
    np.finfo: _type_info("finfo", ("float",)),
    np.iinfo: _type_info("iinfo", ("int", "uint")),
    pow: lambda cx, base, exp: binary(cx, "pow", base, exp),
    print: text.print_,
    breakpoint: text.breakpoint_,
    range: _range,
    reversed: _reversed,
    round: _round,
    sum: _accumulate("add", 0),
    tuple: lambda cx, values=(): tuple(items(cx, values)),
    zip: _zip,
}
