"""Replaces the functions of `ir.MATH` with the library in `treadle.compiler.maths`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.maths import MODULES
from treadle.compiler.passes.lowering.expand_ops import expand
from treadle.compiler.passes.lowering.strict import hide


class _Template(NamedTuple):
    operands: tuple[ir.Var, ...]
    body: ir.Body
    result: ir.Expr


def expand_math(
    kernel: ir.Kernel, wanted: Callable[[str, ir.Type], bool], zero: ir.Expr | None = None
) -> ir.Kernel:
    """Expand each function for which `wanted(name, type)` holds. A prepared kernel stays so.

    A backend whose driver reassociates floats gives `zero`, a uint32 that the driver cannot know
    to be 0. The steps whose rounding matters are then hidden behind it.
    """

    return expand(
        kernel,
        lambda expr: expr.op in ir.MATH and wanted(expr.op, expr.type),
        lambda b, expr: _instantiate(b, _template(expr.op, expr.type), expr.args, zero),
    )


@cache
def _template(name: str, type: ir.Type) -> _Template:
    from treadle.compiler.frontend import inline_function
    from treadle.compiler.maths.formats import FLOAT32, FLOAT64
    from treadle.compiler.passes.common.breaks import flatten_breaks
    from treadle.compiler.passes.common.simplify import simplify

    function = getattr(import_module(f"treadle.compiler.maths.{MODULES[name]}"), name)
    operands = tuple(ir.Var("operand", type) for _ in range(ir.RULES[name][0]))
    b = ir.Builder()
    arguments = (FLOAT32 if type is ir.F32 else FLOAT64, *operands)
    result = inline_function(b, function, arguments, checked=False, weak_float=type)
    assert isinstance(result, ir.Expr) and result.type is type
    b.print("", [result])  # an effect, so that the result outlives `simplify`
    *body, last = simplify(flatten_breaks(ir.Kernel(name, (1, 1, 1), (), (), b.body()))).body
    return _Template(operands, tuple(body), ir.operands(last)[0])


def _instantiate(
    b: ir.Builder, template: _Template, operands: tuple[ir.Expr, ...], zero: ir.Expr | None
) -> ir.Expr:
    """Each use has variables of its own: a divergent use must not make a uniform one vary."""
    fresh = {var: ir.Var(var.name, var.type) for var in ir.assigned(template.body)}
    leaves: dict[ir.Expr, ir.Expr] = dict(zip(template.operands, operands, strict=True))
    leaves.update(fresh.items())

    def change(expr: ir.Expr) -> ir.Expr:
        expr = leaves.get(expr, expr)
        return hide(expr, zero) if zero and _is_sensitive(expr) else expr

    def copy(stmt: ir.Stmt) -> ir.Body:
        stmt = ir.map_operands(stmt, lambda e: ir.map_expr(e, change))
        if isinstance(stmt, ir.Assign):
            return (ir.Assign(fresh[stmt.var], stmt.value, pos=b.pos),)
        return (replace(stmt, pos=b.pos),)

    b.emit(*ir.rewrite(template.body, copy))
    return ir.map_expr(template.result, change)


def _is_sensitive(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Op) and expr.type.is_float and expr.op in ("add", "sub", "mul")
