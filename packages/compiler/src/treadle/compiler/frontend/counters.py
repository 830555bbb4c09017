"""The counter of a `for` over a range, whose bounds may be of any integer types."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.frontend import text
from treadle.compiler.frontend.comparisons import at_least_zero, compare, may_be_negative
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import convert, lossless
from treadle.compiler.frontend.values import Range, Scalar, Value
from treadle.compiler.ir import op


class Counter(NamedTuple):
    """While `test` holds, `item` gives the loop's variable, and then `step` is added to `var`.

    `bounds` are the start, stop and step of a Python range that has the same items.
    Counters of the same `form` give items of the same form.
    """

    var: ir.Var
    test: ir.Expr
    step: ir.Expr
    item: Callable[[], Value]
    bounds: tuple[Value, ...]
    form: Hashable


def count_over(cx: Context, values: range | Range) -> Counter:
    if isinstance(values, range):
        values = Range(values.start, values.stop, values.step)
    start, stop, step = values.bounds
    bounds = [start, stop, step]
    if isinstance(stop, int) and isinstance(step, int) and abs(stop + step) > ir.I32.max:
        bounds.append(stop + step - (1 if step > 0 else -1))  # the counter's last value
    kind = lossless(cx, bounds)
    type = kind.type
    var = cx.b.var(convert(cx, start, type), "counter")
    is_unsigned = type.kind == "uint"
    end = cx.b.let(
        at_least_zero(cx, stop, type) if is_unsigned else convert(cx, stop, type), "stop"
    )
    pace = cx.b.let(convert(cx, step, type), "step")
    cx.b.check(op("ne", pace, 0), "the step of a range is zero")
    if is_unsigned:
        rises = compare(cx, "gt", step, 0) if may_be_negative(step) else ir.TRUE
        rises = cx.b.let(rises, "rises")
        falling, may_fall = _unsigned_fall(cx, values, var, pace, rises)
    else:
        rises, falling = op("gt", pace, 0), op("gt", var, end)
        may_fall = op("ge", end, op("sub", op("sub", type.min, pace), 1))
    is_by_one = isinstance(pace, ir.Const) and abs(pace.value) == 1
    if (cx.checked and not is_by_one) or (is_unsigned and may_be_negative(step)):
        # The last step goes past the end, and must not wrap.
        may_rise = op("le", end, op("add", op("sub", type.max, pace), 1)) if cx.checked else ir.TRUE
        remedy = ". Convert a bound with td.int64()" if type.bits == 32 else ""
        parts = "a range to ", stop, " in steps of ", step, f" overflows {type}"
        text.check(cx, ir.select(rises, may_rise, may_fall), *parts, remedy)
    test = ir.select(rises, op("lt", var, end), falling)
    exact = values.bounds if is_unsigned else (Scalar(var), Scalar(end), Scalar(pace))
    item: ir.Expr = var
    if values.is_reversed:
        item = op("sub", cx.b.let(op("add", var, op("sub", end, 1)), "mirror"), var)
    return Counter(var, test, pace, lambda: kind.result(item), exact, kind)


def _unsigned_fall(
    cx: Context, values: Range, var: ir.Var, pace: ir.Expr, rises: ir.Expr
) -> tuple[ir.Expr, ir.Expr]:
    """An unsigned counter's test if its step is negative, and whether that test can end it.

    Bounds may be negative, but items may not.
    """
    start, stop, step = values.bounds
    type = var.type
    remedy = f" is negative, but another is {type}. Convert that one with td.int64()"
    if not (may_be_negative(start) or may_be_negative(step)):
        return ir.FALSE, ir.TRUE
    is_empty = ir.select(rises, compare(cx, "ge", start, stop), compare(cx, "le", start, stop))
    if may_be_negative(start):
        is_valid = op("or", compare(cx, "ge", start, 0), is_empty)
        text.check(cx, is_valid, "the range bound ", start, remedy)
    if not may_be_negative(step):
        return ir.FALSE, ir.TRUE
    falls = cx.b.let(op("not", op("or", rises, is_empty)), "falls")
    end, stride = convert(cx, stop, type), op("neg", pace)
    lowest = ir.select(compare(cx, "lt", stop, 0), ir.const(type, 0), op("add", end, 1))
    lowest = cx.b.let(lowest, "lowest")
    span = cx.b.let(op("sub", var, lowest), "span")
    if may_be_negative(stop):
        with cx.b.if_(op("and", falls, compare(cx, "lt", stop, -1))):
            undershoot = op("sub", stride, op("rem", span, stride))
            text.check(cx, op("ge", undershoot, op("neg", end)), "the range bound ", stop, remedy)
    # One step below the lowest item, the distance wraps round to more than the span.
    last = op("rem", span, stride)
    can_end = op("or", op("not", falls), op("gt", op("add", last, pace), span))
    return op("and", falls, op("le", op("sub", var, lowest), span)), can_end
