"""Comparisons, `in`, `min` and `max`. Integers of any two types compare as Python's do."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import structs
from treadle.compiler.frontend.compounds import Fields, model_of
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.merging import owned
from treadle.compiler.frontend.operators import MAX_TERMS
from treadle.compiler.frontend.promotion import RANKS, common, convert, lossless, truth, widened
from treadle.compiler.frontend.sequences import items
from treadle.compiler.frontend.values import (
    INCOMPARABLE,
    NO_METHOD,
    SMALL,
    Instance,
    LoweringError,
    Range,
    Scalar,
    Value,
    from_expr,
    is_integer,
    is_number,
    known,
)
from treadle.compiler.ir import op
from treadle.compiler.prelude.vectors import Tensor

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def compared(cx: Context, name: str, left: Value, right: Value) -> Value:
    """As `compare`, but a struct's own method may give any value."""
    result = _by_method(cx, name, left, right)
    return from_expr(_compare(cx, name, left, right)) if result is NO_METHOD else result


def compare(cx: Context, name: str, left: Value, right: Value) -> ir.Expr:
    """`name` is eq, ne, lt, le, gt or ge."""
    return truth(cx, compared(cx, name, left, right))


def _by_method(cx: Context, name: str, left: Value, right: Value) -> Value:
    if not (model_of(left) or model_of(right)):
        return NO_METHOD
    for owner, method, other in ((left, name, right), (right, _MIRRORED[name], left)):
        if (result := structs.special(cx, owner, f"__{method}__", other)) is not NO_METHOD:
            return result
    if name == "ne" and (equal := _by_method(cx, "eq", left, right)) is not NO_METHOD:
        return from_expr(op("not", truth(cx, equal)))
    return NO_METHOD


def _compare(cx: Context, name: str, left: Value, right: Value) -> ir.Expr:
    if isinstance(left, int | float) and isinstance(right, int | float):
        return ir.const(ir.BOOL, getattr(operator, name)(left, right))
    if name in ("eq", "ne") and not (is_number(left) and is_number(right)):
        equal = _objects_equal(cx, left, right)
        return equal if name == "eq" else op("not", equal)
    if is_integer(left) and is_integer(right):
        if isinstance(left, int):
            return compare(cx, _MIRRORED[name], right, left)
        if isinstance(right, int):
            return _with_literal(cx, name, left, right)
        return _of_integers(cx, name, left, right)
    type = common(cx, (left, right)).type
    return op(name, convert(cx, left, type), convert(cx, right, type))


def _with_literal(cx: Context, name: str, value: Scalar, literal: int) -> ir.Expr:
    type = widened(value.type)
    if value.exact and not type.min <= literal <= type.max:
        type = ir.I64
    expr = convert(cx, value, type)
    if type.min <= literal <= type.max:
        return op(name, expr, literal)
    # Not a constant, which would drop a branch before typing in one width and not in another.
    always = op("le", expr, type.max)
    return always if getattr(operator, name)(0, literal) else op("not", always)


def _of_integers(cx: Context, name: str, left: Scalar, right: Scalar) -> ir.Expr:
    type = max(widened(left.type), widened(right.type), key=RANKS.index)
    if may_be_negative(right) and type.kind == "uint":
        name, left, right = _MIRRORED[name], right, left
    a, b = convert(cx, left, type), convert(cx, right, type)
    if type.kind != "uint" or not may_be_negative(left):
        return op(name, a, b)
    signed = cx.b.let(convert(cx, left, widened(left.type)))
    if_negative = ir.const(ir.BOOL, getattr(operator, name)(-1, 0))
    return ir.select(op("lt", signed, 0), if_negative, op(name, ir.cast(signed, type), b))


def may_be_negative(value: Value) -> bool:
    if isinstance(value, Scalar):
        return value.type.kind == "int"
    return isinstance(value, int) and value < 0


def at_least_zero(cx: Context, value: Value, type: ir.Type) -> ir.Expr:
    """An integer in an unsigned type that is no narrower, with 0 for a negative one."""
    if isinstance(value, Scalar) and may_be_negative(value):
        return ir.cast(op("max", convert(cx, value, widened(value.type)), 0), type)
    return convert(cx, 0 if may_be_negative(value) else value, type)


def extreme(cx: Context, name: str, values: Sequence[Value]) -> Scalar:
    """`name` is min or max. Of signed and unsigned integers, the least has the signed type."""
    kind = lossless(cx, values)
    type = kind.type
    if type.kind != "uint" or not any(map(may_be_negative, values)):
        exprs = [convert(cx, value, type) for value in values]
    elif name == "max":
        exprs = [at_least_zero(cx, value, type) for value in values]
    else:
        signed = ir.integer_type(type.bits, True)
        kind = kind._replace(type=signed, weak=False, span=SMALL)
        exprs = [
            convert(cx, value, signed)
            if may_be_negative(value)
            else ir.cast(op("min", convert(cx, value, type), signed.max), signed)
            for value in values
        ]
    is_long = len(exprs) > MAX_TERMS
    result = reduce(lambda a, b: op(name, cx.b.let(a) if is_long else a, b), exprs)
    return kind.holding(result)


def contains(cx: Context, container: Value, sought: Value) -> ir.Expr:
    sought = owned(cx, sought, "sought")
    if (answer := structs.special(cx, container, "__contains__", sought)) is not NO_METHOD:
        return truth(cx, answer)
    if isinstance(container, range):
        bounds: Sequence[Value] = container.start, container.stop, container.step
    else:
        bounds = container.bounds if isinstance(container, Range) else ()
    if bounds and known(bounds[2]) == 1 and is_integer(sought):
        return op("and", compare(cx, "le", bounds[0], sought), compare(cx, "lt", sought, bounds[1]))
    found: ir.Expr = ir.FALSE
    for item in items(cx, container):
        found = cx.b.let(op("or", found, compare(cx, "eq", sought, item)))
    return found


def _objects_equal(cx: Context, left: Value, right: Value) -> ir.Expr:
    if isinstance(left, Fields | Instance) or isinstance(right, Fields | Instance):
        _require_comparable(left, right)
        if model_of(left) is not model_of(right):
            return ir.FALSE
        left, right = _compared_fields(cx, left), _compared_fields(cx, right)
    if isinstance(left, tuple) and isinstance(right, tuple):
        if len(left) != len(right):
            if isinstance(left, Tensor) and isinstance(right, Tensor):
                raise LoweringError(f"{describe(left)} cannot be compared with {describe(right)}.")
            return ir.FALSE
        cx.spend_on(left)
        equal: ir.Expr = ir.TRUE
        for count, (a, b) in enumerate(zip(left, right, strict=True), 1):
            equal = op("and", equal, compare(cx, "eq", a, b))
            equal = equal if count % MAX_TERMS else cx.b.let(equal)
        return equal
    _require_comparable(left, right, Tensor)
    if isinstance(left, ir.Type | np.dtype) or isinstance(right, ir.Type | np.dtype):
        left, right = _dtype_name(left), _dtype_name(right)
    return ir.const(ir.BOOL, left == right)


def _require_comparable(left: Value, right: Value, *others: type) -> None:
    if left is not None and right is not None:
        for value in (left, right):
            if isinstance(value, (*INCOMPARABLE, *others)):
                raise LoweringError(
                    f"{describe(value)} cannot be compared. Compare single numbers."
                )


def _compared_fields(cx: Context, struct: Value) -> tuple[Value, ...]:
    assert isinstance(struct, Fields | Instance)
    model, values = struct.model, tuple(structs.fields_in(cx, struct))
    if not dataclasses.is_dataclass(model):
        return values
    if not model.__dataclass_params__.eq:  # type: ignore[attr-defined]
        raise LoweringError(f"{describe(struct)} cannot be compared. Compare what it holds.")
    fields = zip(dataclasses.fields(model), values, strict=True)
    return tuple(value for field, value in fields if field.compare)


def _dtype_name(value: Value) -> Value:
    """As NumPy compares dtypes."""
    if isinstance(value, ir.Type):
        return value.name
    if isinstance(value, np.dtype):
        return str(value)
    names: dict[object, str] = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
    return names.get(value, value)
