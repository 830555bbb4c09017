"""Uses range analysis to remove what it has decided."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.passes.analysis.ranges import analyse
from treadle.compiler.passes.common.simplify import simplify


def drop_proven_checks(kernel: ir.Kernel) -> ir.Kernel:
    """Drop a prepared kernel's checks that cannot fail, and fold the conditions that are known."""
    found = analyse(kernel)

    def fold(expr: ir.Expr) -> ir.Expr:
        if not isinstance(expr, ir.Op):
            return expr
        if expr.type is ir.BOOL and (known := found.bounds.get(expr)) and known[0] == known[1]:
            return ir.const(ir.BOOL, known[0])
        args = tuple(map(fold, expr.args))
        return expr if args == expr.args else ir.make(expr.op, expr.type, args)

    def change(stmt: ir.Stmt) -> ir.Body:
        proven = isinstance(stmt, ir.Check) and found.safe.get(stmt)
        return () if proven else (ir.map_operands(stmt, fold),)

    return simplify(replace(kernel, body=ir.rewrite(kernel.body, change)))
