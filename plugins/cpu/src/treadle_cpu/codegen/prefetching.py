"""Prefetches for grid-stride loops, in which each trip of a warp lands on another page."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.passes.analysis.uniformity import uniform_variables

_TRIPS_AHEAD = 4
_LONGEST_FOLLOWED_STEP = 1024  # the processor's own prefetchers see shorter ones
_MAX_INDEX = 24  # nodes of an expression


def prefetch_strides(kernel: ir.Kernel) -> ir.Kernel:
    if not any(_step(stmt) for stmt in ir.walk(kernel.body)):
        return kernel
    uniform = uniform_variables(kernel.body)

    def change(stmt: ir.Stmt) -> ir.Body:
        found = _step(stmt)
        if isinstance(stmt, ir.Loop) and found and found[0] not in uniform:
            return (replace(stmt, body=_with_prefetches(stmt.body, *found)),)
        return (stmt,)

    return replace(kernel, body=ir.rewrite(kernel.body, change))


def _step(stmt: ir.Stmt) -> tuple[ir.Var, ir.Expr] | None:
    match stmt:
        case ir.Loop(_, (*_, ir.Assign(counter, ir.Op("add", type, (old, step))))):
            short = isinstance(step, ir.Const) and step.value <= _LONGEST_FOLLOWED_STEP
            if old is counter and type.is_integer and not short:
                return counter, step
    return None


def _with_prefetches(body: ir.Body, counter: ir.Var, step: ir.Expr) -> ir.Body:
    changing = ir.assigned(body)
    ahead: dict[ir.Expr, ir.Expr] = {
        counter: ir.op("add", counter, ir.op("mul", step, _TRIPS_AHEAD))
    }

    def later(expr: ir.Expr) -> ir.Expr | None:
        moving = [leaf for leaf in ir.subexpressions(expr) if leaf in changing]
        if not moving or not all(leaf in ahead for leaf in moving):
            return None
        result = ir.map_expr(expr, lambda leaf: ahead.get(leaf, leaf))
        return result if len(list(ir.subexpressions(result))) <= _MAX_INDEX else None

    out: list[ir.Stmt] = []
    for stmt in body:
        address = ir.address_of(stmt)
        if isinstance(stmt, ir.Assign) and changing[stmt.var] == 1 and (value := later(stmt.value)):
            ahead[stmt.var] = value
        elif address and address.buffer.space == "global" and (index := later(address.index)):
            out.append(ir.Prefetch(address._replace(index=index)))
        out.append(stmt)
    return tuple(out)
