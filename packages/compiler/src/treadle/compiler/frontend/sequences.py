"""Tuples and ranges. Their lengths are fixed at compile time, except a range's in a `for`."""

from __future__ import annotations

import numpy as np

from treadle.compiler import ir, limits
from treadle.compiler.frontend import arrays, text
from treadle.compiler.frontend.constants import constant_array
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import convert, integer, shared_kind
from treadle.compiler.frontend.values import (
    Array,
    FromEnd,
    LoweringError,
    Scalar,
    Value,
    constant_integer,
    describe,
    is_number,
    known,
    tuple_like_all,
)

_MAX_SELECTS = 8


def items(cx: Context, value: Value) -> tuple[Value, ...]:
    """What iterating over `value` gives."""
    if isinstance(value, tuple):
        cx.spend_on(value)
        return value
    if isinstance(value, Array) and value.ndim and isinstance(value.shape[0], ir.Const):
        indices = items(cx, range(int(value.shape[0].value)))
        return tuple(arrays.read(cx, value, index) for index in indices)
    if not isinstance(value, range):
        raise LoweringError(
            f"expected a tuple or a range of constants, got {describe(value)}. "
            "Write a loop: `for i in range(n):`."
        )
    if value[limits.RANGE_ITEMS.most :]:
        raise LoweringError(limits.RANGE_ITEMS.refusal)
    cx.spend_on(value)
    return tuple(value)


def _plain(index: Value) -> Value:
    return -index.count if isinstance(index, FromEnd) else known(index)


def item(cx: Context, values: tuple[Value, ...], index: Value) -> Value:
    if isinstance(index, slice):
        parts = [_plain(part) for part in (index.start, index.stop, index.step)]
        start, stop, step = (
            p if p is None else constant_integer(p, "a tuple's slice") for p in parts
        )
        if step == 0:
            raise LoweringError("a slice's step cannot be zero.")
        return values[start:stop:step]
    index = _plain(index)
    if not isinstance(index, int):
        return _run_time_item(cx, values, index)
    if not -len(values) <= index < len(values):
        raise LoweringError(f"index {index} is out of range for {describe(values)}.")
    return values[index]


def _run_time_item(cx: Context, values: tuple[Value, ...], index: Value) -> Value:
    position = cx.b.let(integer(cx, index, "an index"), "index")
    if not values:
        raise LoweringError("an empty tuple has no items.")
    if cx.checked:
        inside = ir.op("in_range", position, len(values))
        text.check(
            cx, inside, "index ", Scalar(position), f" is out of range for {describe(values)}"
        )
    return _selected(cx, values, position)


def _selected(cx: Context, values: tuple[Value, ...], position: ir.Expr) -> Value:
    cx.spend_on(values)
    rows = [row for row in values if isinstance(row, tuple)]
    if len(rows) == len(values) and len(set(map(len, rows))) == 1:
        columns = zip(*rows, strict=True)
        return tuple_like_all(rows, [_selected(cx, column, position) for column in columns])
    if not all(map(is_number, values)):
        raise LoweringError(
            "a tuple that is indexed at run time must hold numbers, or equally long tuples of "
            "them. Use a constant index, or use each item in its own branch of an `if`."
        )
    kind = shared_kind(cx, values)
    exprs = [convert(cx, value, kind.type) for value in values]
    numbers = [expr.value for expr in exprs if isinstance(expr, ir.Const)]
    if len(numbers) == len(exprs) > _MAX_SELECTS:
        table = constant_array(cx, np.array(numbers, kind.type.name), "table")
        result: ir.Expr = cx.b.load(
            kind.type, arrays.element_address(cx, table, Scalar(position), False)
        )
    else:
        result = exprs[-1]
        for at in reversed(range(len(exprs) - 1)):
            result = cx.b.let(ir.select(ir.op("eq", position, at), exprs[at], result))
    return kind.holding(result)
