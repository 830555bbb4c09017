"""Keeps branches shallow. naga refuses deep ones, and lavapipe ignores their conditions."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from treadle.compiler import ir
from treadle.compiler.passes.common.breaks import without_returns

_MAX_BRANCHES = 24
_MAX_RETURNS = 8  # drivers nest all that follows a return one level deeper


def limit_nesting(kernel: ir.Kernel) -> ir.Kernel:
    """Beyond some depth, put branches one after another, each under a flag of its own."""
    body = kernel.body
    if sum(isinstance(stmt, ir.Return) for stmt in ir.walk(body)) > _MAX_RETURNS:
        body = without_returns(body)
    return replace(kernel, body=_limit(body, 0))


def _limit(body: ir.Body, depth: int) -> ir.Body:
    if depth >= _MAX_BRANCHES:
        return _in_sequence(body)
    return tuple(ir.map_bodies(stmt, lambda inner: _limit(inner, depth + 1)) for stmt in body)


def _in_sequence(body: ir.Body) -> ir.Body:
    b = ir.Builder()

    def visit(body: ir.Body, active: ir.Expr) -> None:
        for is_branch, group in groupby(body, lambda stmt: isinstance(stmt, ir.If)):
            if not is_branch:
                b.emit(ir.If(active, tuple(ir.map_bodies(stmt, _in_sequence) for stmt in group)))
                continue
            for stmt in group:
                assert isinstance(stmt, ir.If)
                taken = b.var(ir.op("and", active, stmt.cond), "taken")
                passed = b.var(ir.op("and", active, ir.op("not", taken)), "passed")
                visit(stmt.then, taken)
                visit(stmt.otherwise, passed)

    visit(body, ir.TRUE)
    return b.body()
