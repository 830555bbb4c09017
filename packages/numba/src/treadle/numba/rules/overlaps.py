"""Copies between two views that may overlap, without a temporary array."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

from treadle.compiler import ir
from treadle.compiler.frontend import arguments, text
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import Array
from treadle.compiler.ir import op
from treadle.compiler.source import ArrayArg, StructArg
from treadle.numba.rules.conversions import expr_of


class CopiesArgumentsError(Exception):
    """The kernel copies from one argument to another, so launches must look for overlaps."""


class Places(NamedTuple):
    """A last argument, for a launch whose arrays overlap: a kernel cannot see their addresses.

    `starts` has a positive number for each array, which stands for its lowest address.
    """

    starts: tuple[object, ...]


def in_safe_order(cx: Context, target: Array, source: Array) -> tuple[Array, Array]:
    """The same elements, in an order that reads each before it is overwritten, as memmove's does.

    Where there is no such order, the launch fails.
    """
    starts = _starts(cx) if _may_be_two_arguments(target, source) else {}
    if target.base is source.base:
        overlap: ir.Expr = ir.TRUE
    elif not starts and isinstance(target.base, ir.Buffer) and isinstance(source.base, ir.Buffer):
        return target, source
    else:
        overlap = op("eq", target.base, source.base)
    (low, high), (start, end) = _byte_bounds(cx, target), _byte_bounds(cx, source)
    if starts:
        here, there = (_start(cx, each, starts) for each in (target, source))
        overlap = op("or", overlap, op("gt", op("min", here, there), 0))
        low, high = (op("add", ir.cast(each, ir.I64), here) for each in (low, high))
        start, end = (op("add", ir.cast(each, ir.I64), there) for each in (start, end))
    filled = (op("gt", extent, 0) for extent in target.shape)
    overlap = cx.b.let(_all([overlap, op("lt", low, end), op("lt", start, high), *filled]))

    message = (
        f"this view of {target.name} overlaps the one that it is set to, with another shape or "
        "other steps. Copy that to a cuda.local.array first, or write a loop"
    )
    if target.ndim != source.ndim:
        text.check(cx, op("not", overlap), message)
        return target, source
    pairs = zip(_byte_layout(target), _byte_layout(source), strict=True)
    is_shifted = _all(op("eq", *pair) for pair in pairs)
    first, last = (op("abs", target.strides[axis]) for axis in (0, -1))
    transposes = cx.b.let(op("and", overlap, op("lt", first, last)))
    descends = cx.b.let(op("gt", low, start))
    target, source = (_turned(cx, each, overlap, transposes, descends) for each in (target, source))
    text.check(cx, op("or", op("not", overlap), op("and", is_shifted, _is_nested(target))), message)
    return target, source


def _may_be_two_arguments(target: Array, source: Array) -> bool:
    return target.base is not source.base and "global" in target.spaces & source.spaces


def _starts(cx: Context) -> dict[ir.Buffer, ir.Expr]:
    """What the launch's `Places` has for each argument, if there is one."""
    dialect: Any = cx.dialect
    if not dialect.copies_arguments:
        raise CopiesArgumentsError
    for count, arg in enumerate(cx.args):
        if isinstance(arg, StructArg) and arg.model is Places:
            places: Any = arguments.argument(cx, cx.args, count, "places")
            starts = dict(zip(_array_numbers(cx, range(count)), places[0], strict=True))
            return {
                buffer: expr_of(cx, starts[buffer.number], "int64")
                for buffer in cx.buffers
                if buffer.space == "global"
            }
    return {}


def _array_numbers(cx: Context, numbers: Iterable[int]) -> Iterator[int]:
    for number in numbers:
        if isinstance(arg := cx.args[number], StructArg):
            yield from _array_numbers(cx, arg.numbers)
        elif isinstance(arg, ArrayArg):
            yield number


def _start(cx: Context, array: Array, starts: dict[ir.Buffer, ir.Expr]) -> ir.Expr:
    """0 for an array that is in no argument."""
    if isinstance(array.base, ir.Buffer):
        return starts[array.base]
    start: ir.Expr = ir.const(ir.I64, 0)
    for buffer, each in starts.items():
        start = ir.select(op("eq", array.base, buffer), each, start)
    return cx.b.let(start)


def _all(tests: Iterable[ir.Expr]) -> ir.Expr:
    return reduce(partial(op, "and"), [ir.TRUE, *tests])


def _byte_layout(array: Array) -> list[ir.Expr]:
    return [*array.shape, *(op("mul", stride, array.element.size) for stride in array.strides)]


def _byte_bounds(cx: Context, array: Array) -> tuple[ir.Expr, ir.Expr]:
    low = high = array.offset
    for extent, stride in zip(array.shape, array.strides, strict=True):
        span = cx.b.let(op("mul", op("sub", extent, 1), stride))
        low, high = op("add", low, op("min", span, 0)), op("add", high, op("max", span, 0))
    unit = array.element.size
    size = unit if array.composite is None else array.composite.itemsize
    return cx.b.let(op("mul", low, unit)), cx.b.let(op("add", op("mul", high, unit), size))


def _is_nested(array: Array) -> ir.Expr:
    """Whether each axis steps over all later ones, so that loops go through memory one way."""
    tests, span = [], ir.const(array.offset.type, 0)
    for extent, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        tests.append(op("or", op("le", extent, 1), op("gt", op("abs", stride), span)))
        span = op("add", span, op("mul", op("sub", extent, 1), op("abs", stride)))
    return _all(tests)


def _turned(
    cx: Context, array: Array, overlap: ir.Expr, transposes: ir.Expr, descends: ir.Expr
) -> Array:
    """Where there is an `overlap`, every axis goes up in memory, or down if it `descends`."""
    shape, strides = (
        [cx.b.let(ir.select(transposes, *pair)) for pair in zip(each[::-1], each, strict=True)]
        for each in (array.shape, array.strides)
    )
    offset = array.offset
    for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True)):
        flips = cx.b.let(op("and", overlap, op("eq", descends, op("gt", stride, 0))))
        last = op("add", offset, op("mul", op("sub", extent, 1), stride))
        offset = cx.b.let(ir.select(flips, last, offset))
        strides[axis] = cx.b.let(ir.select(flips, op("neg", stride), stride))
    parts = [array.base, array.alignment, offset, *shape, *strides]
    return array.with_parts(parts, [None] * array.ndim)
