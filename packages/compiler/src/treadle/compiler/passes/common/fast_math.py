"""The rewrites that `fast_math` allows, and that suit every target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from functools import partial
from typing import TypeGuard

from treadle.compiler import ir
from treadle.compiler.passes.analysis.uniformity import is_uniform, uniform_variables


def use_reciprocals(kernel: ir.Kernel) -> ir.Kernel:
    """Multiplies where one reciprocal serves many divisions, or is that of a root."""
    uniform = uniform_variables(kernel.body)
    divisors = Counter(e.args[1] for e in ir.expressions(kernel.body) if _is_division(e))

    def visit(body: ir.Body, changing: Container[ir.Expr] | None) -> ir.Body:
        def change(expr: ir.Expr) -> ir.Expr:
            if not _is_division(expr):
                return expr
            a, b = expr.args
            if isinstance(b, ir.Op) and b.op == "sqrt":
                return ir.op("mul", a, ir.op("rsqrt", *b.args))
            repeats = changing is not None and not any(e in changing for e in ir.subexpressions(b))
            if repeats or divisors[b] > 1 or is_uniform(b, uniform):
                return ir.op("mul", a, ir.op("div", 1.0, b))
            return expr

        out = []
        for stmt in body:
            inner = ir.assigned(stmt.body) if isinstance(stmt, ir.Loop) else changing
            stmt = ir.map_operands(stmt, lambda operand: ir.map_expr(operand, change))
            out.append(ir.map_bodies(stmt, partial(visit, changing=inner)))
        return tuple(out)

    return replace(kernel, body=visit(kernel.body, None))


def _is_division(expr: ir.Expr) -> TypeGuard[ir.Op]:
    return isinstance(expr, ir.Op) and expr.op == "div" and expr.type.is_float
