"""The messages of `print`, `assert` and checks, which the host fills in."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum

from treadle.compiler import ir, limits
from treadle.compiler.frontend.compounds import Fields, is_complex
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.promotion import computable
from treadle.compiler.frontend.values import (
    Instance,
    LoweringError,
    Scalar,
    Text,
    Value,
    require_within,
)
from treadle.compiler.prelude.vectors import Tensor

BREAKPOINT = "breakpoint() was passed over: only the device sim stops there.\n"


def formatted(cx: Context, value: Value, spec: str = "", quoted: bool = False) -> Text:
    """`format(value, spec)`; with `quoted`, strings are shown as `repr` shows them."""
    if isinstance(value, Scalar):
        expr = cx.b.let(computable(cx, value))
        if expr.type.is_float or not isinstance(expr, ir.Const):
            _format(ir.from_bits(expr.type, 0), spec, value)
            return Text(f"{{:{spec}}}" if spec else "{}", (expr,))
        value = expr.value
    if isinstance(value, Text) and not spec:
        return value
    if isinstance(value, Fields | Instance):
        return _struct(cx, cx.heap[value] if isinstance(value, Instance) else value, spec)
    if isinstance(value, tuple) and (not spec or isinstance(value, Tensor)):
        items = [formatted(cx, item, spec, quoted=True) for item in value]
        return joined(cx, ["(", joined(cx, items, ", "), ",)" if len(items) == 1 else ")"])
    if not (value is None or isinstance(value, str | int | float | range | ir.Type)):
        raise LoweringError(f"{describe(value)} cannot be printed. Print its numbers one by one.")
    shown = _format(repr(value) if quoted and isinstance(value, str) else value, spec, value)
    return Text(shown.replace("{", "{{").replace("}", "}}"))


def _struct(cx: Context, struct: tuple[Value, ...], spec: str) -> Text:
    assert isinstance(struct, Fields)
    if is_complex(struct):
        real, imag = (
            formatted(cx, struct[0], spec),
            formatted(cx, struct[1], "+" + spec.lstrip("+")),
        )
        return joined(cx, ["(", real, imag, "j)"])
    if issubclass(struct.model, Enum):
        if isinstance(index := struct[0], int):
            return formatted(cx, str(list(struct.model)[index]), spec)
        return joined(cx, ["member ", index, f" of {struct.model.__name__}"])
    fields = zip(struct._fields, struct, strict=True)
    items = [joined(cx, [f"{name}=", formatted(cx, item, spec, True)]) for name, item in fields]
    return joined(cx, [f"{struct.model.__name__}(", joined(cx, items, ", "), ")"])


def _format(sample: object, spec: str, value: Value) -> str:
    for width in re.findall(r"\d+", spec):
        require_within(limits.SEQUENCE_ITEMS, float(width))
    try:
        if "{" not in spec and "}" not in spec:
            return format(sample, spec)
    except (ValueError, TypeError):
        pass
    raise LoweringError(f"the format {spec!r} does not suit {describe(value)}.")


def joined(cx: Context, values: Iterable[Value], separator: str = "") -> Text:
    parts = [formatted(cx, value) for value in values]
    cx.spend_on(parts)
    require_within(limits.SEQUENCE_ITEMS, sum(len(part.template) for part in parts))
    template = formatted(cx, separator).template.join(part.template for part in parts)
    return Text(template, tuple(value for part in parts for value in part.values))


def check(cx: Context, cond: ir.Expr, *parts: Value) -> None:
    """Fail the launch unless `cond` holds."""
    message = joined(cx, parts)
    if len(message.values) > ir.MAX_CHECK_VALUES:
        raise LoweringError(f"a message can show at most {ir.MAX_CHECK_VALUES} run-time numbers.")
    cx.b.check(cond, message.template, message.values)


def breakpoint_(cx: Context) -> None:
    cx.b.print(BREAKPOINT)


def print_(
    cx: Context, *values: Value, sep: Value = " ", end: Value = "\n", flush: Value = 0
) -> None:
    if not (isinstance(sep, str) and isinstance(end, str)):
        raise LoweringError("print's sep and end must be constant strings.")
    message = joined(cx, [joined(cx, values, sep), end])
    cx.b.print(message.template, message.values)
