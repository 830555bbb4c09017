"""Finds the thread's place along an axis of the grid, however a kernel spells it."""

from __future__ import annotations

from typing import NamedTuple, TypeGuard

from treadle.compiler import ir
from treadle.compiler.passes.common.simplify import remove_dead_code


class _Sum(NamedTuple):
    """`rest + blocks * block_idx + threads * thread_idx`, wrapped."""

    rest: ir.Expr
    blocks: int = 0
    threads: int = 0


def in_grid(body: ir.Body, width: int, place: ir.Var, axis: int = 0) -> ir.Body | None:
    """`body` in terms of `place`, unless it can tell one block from the next along the axis."""
    assignments = ir.assigned(body)

    def is_index(expr: ir.Expr) -> TypeGuard[ir.Special]:
        return isinstance(expr, ir.Special) and expr.name.endswith("_idx") and expr.axis == axis

    def whole(expr: ir.Expr, parts: _Sum) -> ir.Expr:
        rest, blocks, threads = parts
        if not blocks or (width > 1 and blocks != width * threads):
            return expr
        return ir.op("add", ir.op("mul", ir.cast(place, expr.type), blocks // width), rest)

    def split(expr: ir.Expr, sums: dict[ir.Expr, _Sum]) -> tuple[ir.Expr, _Sum]:
        if is_index(expr):
            zero, of_block = ir.const(expr.type, 0), expr.name == "block_idx"
            if width == 1 and not of_block:
                return zero, _Sum(zero)
            parts = _Sum(zero, int(of_block), int(not of_block))
        elif isinstance(expr, ir.Op):
            exprs, args = zip(*[split(arg, sums) for arg in expr.args], strict=True)
            combined = _combined(expr, args, width)
            expr = ir.make(expr.op, expr.type, exprs) if exprs != expr.args else expr
            parts = combined or _Sum(expr)
        else:
            parts = sums.get(expr, _Sum(expr))
        new = whole(expr, parts)
        return new, parts if new is expr else _Sum(new)

    def visit(body: ir.Body, sums: dict[ir.Expr, _Sum]) -> ir.Body:
        out: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Assign) and assignments[stmt.var] == 1:
                value, parts = split(stmt.value, sums)
                if (parts.blocks or parts.threads) and isinstance(parts.rest, ir.Const):
                    sums[stmt.var] = parts
                out.append(ir.Assign(stmt.var, value, pos=stmt.pos))
            else:
                stmt = ir.map_operands(stmt, lambda operand: split(operand, sums)[0])
                out.append(ir.map_bodies(stmt, lambda inner: visit(inner, sums.copy())))
        return tuple(out)

    body = remove_dead_code(visit(body, {}))
    return None if any(map(is_index, ir.expressions(body))) else body


def _combined(expr: ir.Op, args: tuple[_Sum, ...], width: int) -> _Sum | None:
    a, b, type = args[0], args[-1], expr.type
    if not any(arg.blocks or arg.threads for arg in args) or not type.is_integer or type.is_narrow:
        return None
    if expr.op in ("add", "sub"):
        sign = 1 if expr.op == "add" else -1
        rest = ir.op(expr.op, a.rest, b.rest)
        return _Sum(rest, a.blocks + sign * b.blocks, a.threads + sign * b.threads)
    if expr.op == "mul":
        a, b = (a, b) if a.blocks or a.threads else (b, a)
        if isinstance(b.rest, ir.Const) and not (b.blocks or b.threads):
            factor = int(b.rest.value)
            return _Sum(ir.op("mul", a.rest, b.rest), a.blocks * factor, a.threads * factor)
    if expr.op in ("cast", "bitcast"):
        is_zero = isinstance(a.rest, ir.Const) and not a.rest.value
        never_wraps = is_zero and 0 <= a.blocks <= width and 0 <= a.threads <= 1
        if type.bits <= a.rest.type.bits or never_wraps:
            return a._replace(rest=ir.cast(a.rest, type))
    return None
