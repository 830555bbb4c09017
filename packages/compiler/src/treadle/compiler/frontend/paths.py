"""Brings together the names, the heaps and the results of paths that meet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.frontend import heap
from treadle.compiler.frontend.context import Context, Heap
from treadle.compiler.frontend.merging import join, moves
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.values import UNBOUND, Scalar, Value


class Path(NamedTuple):
    """The names that a path may have assigned, and a list whose statements run last on it."""

    names: dict[str, Value]
    tail: list[ir.Stmt]
    heap: Heap


def meet(
    cx: Context, paths: Sequence[Path], live: Iterable[str], reuse: bool = True
) -> dict[str, Value]:
    """The names where `paths` meet. Those that are not `live` have no value."""
    if len(paths) == 1 and reuse:
        cx.heap = paths[0].heap
        return paths[0].names
    names: dict[str, Value] = dict.fromkeys(paths[0].names, UNBOUND)
    columns = {name: [path.names[name] for path in paths] for name in live}
    tails = heap.meet(cx, [path.heap for path in paths], list(columns.values()))
    for path, tail in zip(paths, tails, strict=True):
        path.tail.extend(tail)
    for name, values in columns.items():
        names[name] = join(cx, values, name, reuse)
        for path, value in zip(paths, values, strict=True):
            path.tail.extend(moves(cx, names[name], value))
    return names


def choose(
    cx: Context, cond: ir.Expr, if_true: Callable[[], Value], if_false: Callable[[], Value]
) -> Value:
    """The value of one of two expressions; the other has no effect."""
    if isinstance(cond, ir.Const):
        return if_true() if cond.value else if_false()
    before = cx.heap
    with cx.b.collect() as then:
        first = if_true()
    after_first, cx.heap = cx.heap, before
    with cx.b.collect() as otherwise:
        second = if_false()
    sides = [first, second]
    tails = heap.meet(cx, (after_first, cx.heap), [sides])
    first, second = sides
    result = join(cx, sides, "chosen", reuse=False)
    is_pure = not any(tails) and all(isinstance(s, ir.Assign) for s in then + otherwise)
    if isinstance(result, Scalar) and is_pure:
        cx.b.splice(then + otherwise)
        a, b = convert(cx, first, result.type), convert(cx, second, result.type)
        if result.type is ir.BOOL and isinstance(b, ir.Const) and not b.value:
            return Scalar(ir.op("and", cond, a))
        if result.type is ir.BOOL and isinstance(a, ir.Const) and a.value:
            return Scalar(ir.op("or", cond, b))
        return result.holding(ir.select(cond, a, b))
    then += tails[0] + moves(cx, result, first)
    otherwise += tails[1] + moves(cx, result, second)
    cx.b.emit(ir.If(cond, tuple(then), tuple(otherwise), pos=cx.b.pos))
    return result
