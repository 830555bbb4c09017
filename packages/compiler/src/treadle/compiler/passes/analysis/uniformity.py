"""Finds the values that are the same for every running thread of a block."""

from __future__ import annotations

from collections.abc import Set

from treadle.compiler import ir


def is_uniform(expr: ir.Expr, variables: Set[ir.Var]) -> bool:
    if isinstance(expr, ir.Op):
        return all(is_uniform(arg, variables) for arg in expr.args)
    if isinstance(expr, ir.Special):
        return expr.name not in ("thread_idx", "lane")
    return not isinstance(expr, ir.Var) or expr in variables


def breaks_uniformly(body: ir.Body, variables: Set[ir.Var], uniform: bool = True) -> bool:
    """Whether all running threads leave the loop with this flat body in the same iteration."""
    for stmt in body:
        if isinstance(stmt, ir.Break) and not uniform:
            return False
        if isinstance(stmt, ir.If):
            inner = uniform and is_uniform(stmt.cond, variables)
            if not breaks_uniformly(stmt.then + stmt.otherwise, variables, inner):
                return False
    return True


def uniform_variables(body: ir.Body) -> set[ir.Var]:
    """The uniform variables of a flat body. Threads that have returned do not count.

    No loaded value is uniform, since another thread may write between two threads' reads.
    """
    variables = set(ir.variables(body))

    def visit(body: ir.Body, uniform: bool) -> None:
        for stmt in body:
            if isinstance(stmt, ir.If):
                visit(stmt.then + stmt.otherwise, uniform and is_uniform(stmt.cond, variables))
            elif isinstance(stmt, ir.Loop):
                visit(stmt.body, uniform and breaks_uniformly(stmt.body, variables))
            elif (var := ir.target(stmt)) and var in variables:
                same = isinstance(stmt, ir.Barrier) or (
                    isinstance(stmt, ir.Assign) and is_uniform(stmt.value, variables)
                )
                if not (uniform and same):
                    variables.discard(var)

    count = -1
    while count != len(variables):
        count = len(variables)
        visit(body, True)
    return variables
