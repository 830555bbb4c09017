"""The derivative of a helper that has a `backward`."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.abi.slopes import Result, Slope
from treadle.compiler.frontend.compounds import numbers_in, with_numbers
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.promotion import convert, widened
from treadle.compiler.frontend.values import (
    Array,
    Instance,
    LoweringError,
    Scalar,
    Value,
    is_number,
)
from treadle.compiler.language import Func


def with_slopes(
    cx: Context, func: Func, arguments: tuple[Value, ...], result: Value, is_library: bool
) -> Value:
    """`backward` is linear in the gradient, so a gradient of 1 in each place gives the slopes."""
    assert func.backward is not None
    name, numbers = func.fn.__name__, numbers_in(result)
    for at, number in enumerate(numbers):
        if isinstance(number, Array | Instance) or number is None:
            raise LoweringError(
                f"{name} has a backward, so it must return numbers, not {describe(number)}."
            )
        if isinstance(number, Scalar) and number.type.is_float:
            numbers[at] = number.holding(Result("result", number.type))
            cx.b.assign(_result(numbers[at]), number.expr)
    cx.in_backward = True
    try:
        for own in filter(_is_float, numbers):
            unit = (
                each.holding(ir.const(widened(each.type), each is own))
                if isinstance(each, Scalar) and _is_float(each)
                else 0
                for each in numbers
            )
            slopes = cx.expand(
                cx, func.backward, [*arguments, with_numbers(result, unit)], {}, is_library
            )
            _mark(cx, name, _result(own), arguments, (slopes,) if len(arguments) == 1 else slopes)
    finally:
        cx.in_backward = False
    return with_numbers(result, iter(numbers))


def _is_float(value: Value) -> bool:
    return isinstance(value, Scalar) and value.type.is_float


def _result(value: Value) -> Result:
    assert isinstance(value, Scalar) and isinstance(value.expr, Result)
    return value.expr


def _mark(cx: Context, name: str, result: Result, argument: Value, slope: Value) -> None:
    if slope is None:
        return
    if isinstance(argument, tuple) and isinstance(slope, tuple) and len(slope) == len(argument):
        for pair in zip(argument, slope, strict=True):
            _mark(cx, name, result, *pair)
    elif not (is_number(argument) and is_number(slope)):
        raise LoweringError(
            f"the backward of {name} gives {describe(slope)} for {describe(argument)}. It must "
            "give each argument a gradient of its own form, or None, as an array must have."
        )
    elif isinstance(argument, Scalar) and argument.type.is_float:
        type = widened(argument.type)
        factors = ir.cast(argument.expr, type), convert(cx, slope, type)
        cx.b.assign(Slope("slope", type, result), ir.Op("mul", type, factors))
