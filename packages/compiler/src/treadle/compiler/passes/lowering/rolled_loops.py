"""Hides the lengths of loops from a driver that would unroll them all, however long that takes."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir

BUDGET = 256  # accesses of global memory that unrolling may add to a kernel
_MAX_TRIPS = 32  # Mesa leaves longer loops alone


def keep_rolled(kernel: ir.Kernel, zero: ir.Expr) -> ir.Kernel:
    """Add `zero`, which the driver cannot know, to the constant ends of loops past the budget."""
    room = BUDGET

    def visit(body: ir.Body) -> tuple[ir.Body, int]:
        """The new body, and its accesses once the driver has unrolled it."""
        nonlocal room
        out, total = [], 0
        for stmt in body:
            visited = [visit(inner) for inner in ir.bodies(stmt)]
            accesses = sum(count for _, count in visited)
            if isinstance(stmt, ir.If):
                stmt = replace(stmt, then=visited[0][0], otherwise=visited[1][0])
            elif isinstance(stmt, ir.Loop):
                stmt = replace(stmt, body=visited[0][0])
                added = accesses * (_trips(stmt) - 1)
                if added <= room or _has_local_array(stmt):
                    room, accesses = max(room - added, 0), accesses + added
                else:
                    stmt = _with_unknown_end(stmt, zero)
            elif (address := ir.address_of(stmt)) and address.buffer.space == "global":
                accesses = 1
            out.append(stmt)
            total += accesses
        return tuple(out), total

    return replace(kernel, body=visit(kernel.body)[0])


def _trips(loop: ir.Loop) -> int:
    """At most, if it counts from 0 to a constant in few steps. Otherwise 1."""
    match loop.body:
        case (
            ir.If(ir.Op("not", _, (ir.Op("lt", _, (counter, ir.Const(_, int(end)))),))),
            *_,
            ir.Assign(stepped, ir.Op("add", _, (_, ir.Const(_, int(step))))),
        ) if stepped is counter and step > 0 and 0 < end <= step * _MAX_TRIPS:
            return -(-end // step)
    return 1


def _has_local_array(loop: ir.Loop) -> bool:
    """Only unrolling can bring one into registers."""
    return any(buffer.space == "local" for buffer in ir.buffers(loop.body))


def _with_unknown_end(loop: ir.Loop, zero: ir.Expr) -> ir.Loop:
    def moved(expr: ir.Expr) -> ir.Expr:
        return ir.op("add", expr, ir.cast(zero, expr.type)) if isinstance(expr, ir.Const) else expr

    test = ir.map_operands(loop.body[0], lambda cond: ir.map_expr(cond, moved))
    return replace(loop, body=(test, *loop.body[1:]))
