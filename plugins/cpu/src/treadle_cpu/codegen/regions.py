"""Cuts a block's work at its barriers into regions, each of which every warp runs in turn."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.analysis.uniformity import uniform_variables
from treadle.compiler.passes.common.breaks import breaks_out, without_returns
from treadle.compiler.passes.lowering.convergence import converge
from treadle_cpu.codegen.coalescing import coalesce
from treadle_cpu.codegen.liveness import Liveness

_MAX_RECIPE = 32  # nodes of an expression


class Regions(NamedTuple):
    """In `kernel`, each Scope is a region, and all outside them is the same for every thread."""

    kernel: ir.Kernel
    liveness: Liveness
    has_barriers: bool
    uniform: set[ir.Var]  # one scalar serves the whole block
    recipes: dict[ir.Var, ir.Expr]  # cheaper to compute again in each region than to keep


def cut(kernel: ir.Kernel, warps: int) -> Regions:
    alive = ir.Var("alive", ir.BOOL)
    liveness = Liveness(alive)
    # The lanes of one warp are always together, so they need no cuts.
    if warps > 1 and any(map(_has_barrier, kernel.body)):
        kernel = coalesce(kernel, _recipes(kernel.body, ir.assigned(kernel.body)))
        kernel = converge(kernel, alive=alive)
    meets = [warps > 1 and _has_barrier(stmt) for stmt in kernel.body]
    end = len(meets) - meets[::-1].index(True) if any(meets) else 0
    head, tail = kernel.body[:end], without_returns(kernel.body[end:])
    unset = liveness.at_start(head + tail)
    zeros = tuple(
        ir.Assign(var, ir.const(var.type, 0)) for var in ir.variables(head + tail) if var in unset
    )
    head, tail = (zeros + head, tail) if head else ((), zeros + tail)
    uniform = uniform_variables(head)
    body = (*_grouped(head, uniform), ir.Scope(ir.Label(), tail))
    recipes = _recipes(head, ir.assigned(head + tail))
    return Regions(replace(kernel, body=body), liveness, bool(head), uniform, recipes)


def _has_barrier(stmt: ir.Stmt) -> bool:
    return ir.holds([stmt], ir.Barrier)


def _concerns_block(stmt: ir.Stmt) -> bool:
    return ir.holds([stmt], ir.Barrier, ir.Return) or breaks_out((stmt,))


def _grouped(body: ir.Body, uniform: set[ir.Var]) -> ir.Body:
    out: list[ir.Stmt] = []
    for concerns_block, run in groupby(body, _concerns_block):
        group = tuple(run)
        if all(isinstance(stmt, ir.Assign) and stmt.var in uniform for stmt in group):
            out += group
        elif not concerns_block:
            out.append(ir.Scope(ir.Label(), group))
        for stmt in group if concerns_block else ():
            if not isinstance(stmt, ir.Barrier):
                out.append(ir.map_bodies(stmt, lambda inner: _grouped(inner, uniform)))
            elif stmt.var:
                out.append(ir.Scope(ir.Label(), (stmt,)))
    return tuple(out)


def _recipes(body: ir.Body, assignments: dict[ir.Var, int]) -> dict[ir.Var, ir.Expr]:
    """The variables that only ever hold one small function of the thread's place."""
    recipes: dict[ir.Var, ir.Expr] = {}
    for stmt in ir.walk(body):
        if isinstance(stmt, ir.Assign) and assignments[stmt.var] == 1:
            if not all(var in recipes for var in ir.reads(stmt)):
                continue
            recipe = ir.map_expr(stmt.value, lambda e: recipes[e] if isinstance(e, ir.Var) else e)
            if len(list(ir.subexpressions(recipe))) <= _MAX_RECIPE:
                recipes[stmt.var] = recipe
    return recipes
