"""Loads once what a thread loads twice, since each load becomes an update of a gradient."""

from __future__ import annotations

from collections.abc import Hashable

from treadle.compiler import ir

_CHANGING = (ir.Store, ir.Atomic, ir.Barrier, ir.Warp, ir.Fence)


def merge_loads(body: ir.Body) -> ir.Body:
    return _merged(body, {}, {}, {})


def _merged(
    body: ir.Body,
    values: dict[ir.Expr, object],
    loaded: dict[Hashable, ir.Var],
    operations: dict[Hashable, object],
) -> ir.Body:
    """Equal values have the same object in `values`. `loaded` has what memory is known to hold."""

    def value_of(expr: ir.Expr) -> object:
        if isinstance(expr, ir.Op):
            return operations.setdefault((expr.op, expr.type, *map(value_of, expr.args)), object())
        if isinstance(expr, ir.Const):
            return expr.type, repr(expr.value)
        if isinstance(expr, ir.Special):
            return expr.name, expr.axis
        return values.setdefault(expr, object())

    def forget(stmt: ir.Stmt) -> None:
        for var in ir.assigned([stmt]):
            values.pop(var, None)
        if ir.holds([stmt], *_CHANGING):
            loaded.clear()

    out: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.Load) and not stmt.volatile:
            base, index, *rest = stmt.address
            key = base, value_of(index), *rest, stmt.var.type
            if key not in loaded:
                loaded[key] = ir.Var(stmt.var.name, stmt.var.type)
                out.append(ir.Load(loaded[key], stmt.address, pos=stmt.pos))
            stmt = ir.Assign(stmt.var, loaded[key], pos=stmt.pos)
        if isinstance(stmt, ir.Assign):
            values[stmt.var] = value_of(stmt.value)
            out.append(stmt)
            continue
        if isinstance(stmt, ir.Loop):
            forget(stmt)
        out.append(
            ir.map_bodies(stmt, lambda b: _merged(b, dict(values), dict(loaded), operations))
        )
        forget(stmt)
    return tuple(out)
