"""Turns a run-time choice of allocation into a switch over the allocations it may name."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir

Candidates = dict[ir.Var, set[ir.Buffer]]


def resolve_buffers(kernel: ir.Kernel) -> ir.Kernel:
    """Make each address name a Buffer. Other refs become int32 numbers, with null as 0."""
    if all(_is_resolved(stmt) for stmt in ir.walk(kernel.body)):
        return kernel
    candidates = _candidates(kernel.body)
    numbers = {b: i for i, b in enumerate(dict.fromkeys([ir.NULL, *ir.buffers(kernel.body)]))}
    renamed = {v: ir.Var(v.name, ir.I32) for v in ir.variables(kernel.body) if v.type is ir.REF}

    def numbered(expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Buffer):
            return ir.const(ir.I32, numbers[expr])
        if isinstance(expr, ir.Op):
            type = ir.I32 if expr.type is ir.REF else expr.type
            return ir.make(expr.op, type, tuple(map(numbered, expr.args)))
        return renamed.get(expr, expr) if isinstance(expr, ir.Var) else expr

    def resolve(original: ir.Stmt) -> ir.Body:
        stmt = ir.map_operands(original, numbered)
        if isinstance(stmt, ir.Assign):
            return (replace(stmt, var=renamed.get(stmt.var, stmt.var)),)
        if not isinstance(stmt, ir.Load | ir.Store | ir.Atomic | ir.Prefetch):
            return (stmt,)
        # Front ends check for null and for writes to constants, so those cases cannot run.
        barred = ("null", "constant") if isinstance(stmt, ir.Store | ir.Atomic) else ("null",)
        named = _may_name(ir.operands(original)[0], candidates)
        switch: ir.Body = ()
        for buffer in sorted(named, key=numbers.__getitem__, reverse=True):
            if buffer.space not in barred:
                access = (replace(stmt, address=stmt.address._replace(base=buffer)),)
                chosen = ir.op("eq", stmt.address.base, numbers[buffer])
                switch = (ir.If(chosen, access, switch, pos=stmt.pos),) if switch else access
        return switch

    return replace(kernel, body=ir.rewrite(kernel.body, resolve))


def _is_resolved(stmt: ir.Stmt) -> bool:
    operands = ir.operands(stmt)
    if address := ir.address_of(stmt):
        if not isinstance(address.base, ir.Buffer) or address.base.space == "null":
            return False
        operands = operands[1:]
    return all(expr.type is not ir.REF for expr in ir.subexpressions(*operands))


def _candidates(body: ir.Body) -> Candidates:
    assignments = [s for s in ir.walk(body) if isinstance(s, ir.Assign) and s.var.type is ir.REF]
    candidates: Candidates = {stmt.var: set() for stmt in assignments}
    growing = True
    while growing:
        growing = False
        for stmt in assignments:
            if added := _may_name(stmt.value, candidates) - candidates[stmt.var]:
                candidates[stmt.var] |= added
                growing = True
    return candidates


def _may_name(ref: ir.Expr, candidates: Candidates) -> set[ir.Buffer]:
    if isinstance(ref, ir.Buffer):
        return {ref}
    if isinstance(ref, ir.Op):  # a select
        return _may_name(ref.args[1], candidates) | _may_name(ref.args[2], candidates)
    assert isinstance(ref, ir.Var)
    return candidates.get(ref, set())
