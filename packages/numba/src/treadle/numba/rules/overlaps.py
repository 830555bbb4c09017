"""Copies between two views of one allocation, which may overlap, without a temporary array."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce

from treadle.compiler import ir
from treadle.compiler.frontend import text
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import Array
from treadle.compiler.ir import op


def in_safe_order(cx: Context, target: Array, source: Array) -> tuple[Array, Array]:
    """The same elements, in an order that reads each before it is overwritten, as memmove's does.

    Where there is no such order, the launch fails.
    """
    if target.base is source.base:
        overlap: ir.Expr = ir.TRUE
    elif isinstance(target.base, ir.Buffer) and isinstance(source.base, ir.Buffer):
        return target, source
    else:
        overlap = op("eq", target.base, source.base)
    (low, high), (start, end) = _byte_bounds(cx, target), _byte_bounds(cx, source)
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
