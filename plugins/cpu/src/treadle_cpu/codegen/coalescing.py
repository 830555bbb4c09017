"""Makes one variable of those that only hand a value on, which saves copies across barriers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.passes.analysis.uniformity import uniform_variables
from treadle_cpu.codegen.liveness import Live, Liveness


def coalesce(kernel: ir.Kernel, recipes: Iterable[ir.Var]) -> ir.Kernel:
    """For a flat kernel. Uniform variables and `recipes` need no copies, and would if merged."""
    free = uniform_variables(kernel.body).union(recipes)
    copies = [
        (stmt.var, stmt.value)
        for stmt in ir.walk(kernel.body)
        if isinstance(stmt, ir.Assign)
        and isinstance(stmt.value, ir.Var)
        and free.isdisjoint((stmt.var, stmt.value))
    ]
    if not copies:
        return kernel
    groups = {var: [var] for pair in copies for var in pair}
    conflicts = _conflicts(kernel.body, groups.keys())
    for a, b in copies:
        ours, theirs = groups[a], groups[b]
        if ours is not theirs and not any((x, y) in conflicts for x in ours for y in theirs):
            ours += theirs
            groups.update(dict.fromkeys(theirs, ours))
    names: dict[ir.Expr, ir.Expr] = {var: group[0] for var, group in groups.items()}

    def rename(stmt: ir.Stmt) -> ir.Body:
        stmt = ir.map_operands(stmt, lambda e: ir.map_expr(e, lambda leaf: names.get(leaf, leaf)))
        if (var := ir.target(stmt)) and var in names:
            stmt = replace(stmt, var=names[var])  # type: ignore[arg-type]
        return () if isinstance(stmt, ir.Assign) and stmt.value is stmt.var else (stmt,)

    return replace(kernel, body=ir.rewrite(kernel.body, rename))


def _conflicts(body: ir.Body, wanted: Live) -> set[tuple[ir.Var, ir.Var]]:
    """The pairs of which one is assigned something else while the other is live."""
    liveness = Liveness(ir.Var("unused", ir.BOOL))
    conflicts: set[tuple[ir.Var, ir.Var]] = set()

    def visit(body: ir.Body, live: Live, after_loop: Live) -> Live:
        for stmt in reversed(body):
            if isinstance(stmt, ir.Loop):
                live, after = liveness.before(stmt, live) & wanted, live
                visit(stmt.body, live, after)
            elif isinstance(stmt, ir.If):
                live = visit(stmt.then, live, after_loop) | visit(stmt.otherwise, live, after_loop)
            elif isinstance(stmt, ir.Break | ir.Return):
                live = after_loop if isinstance(stmt, ir.Break) else frozenset()
            elif (var := ir.target(stmt)) and var in wanted:
                live = live - {var}
                for other in live - {stmt.value} if isinstance(stmt, ir.Assign) else live:
                    conflicts.update([(var, other), (other, var)])
            live = live | {var for var in ir.reads(stmt) if var in wanted}
        return live

    visit(body, frozenset(), frozenset())
    return conflicts
