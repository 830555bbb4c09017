"""Constant and copy propagation, and the removal of dead code."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.passes.common.breaks import always_exits


def simplify(kernel: ir.Kernel) -> ir.Kernel:
    return replace(kernel, body=remove_dead_code(Propagator().body(kernel.body, Known())))


class Known:
    """The variables that, at one place, equal a constant, another leaf or another variable."""

    def __init__(self) -> None:
        self.values: dict[ir.Expr, ir.Expr] = {}
        self.copied: set[ir.Expr] = set()  # holds at least the variables among the values

    def copy(self) -> Known:
        other = Known()
        other.values, other.copied = self.values.copy(), self.copied
        return other

    def forget(self, variables: Iterable[ir.Var]) -> None:
        gone = set(variables)
        for var in gone:
            self.values.pop(var, None)
        if not self.copied.isdisjoint(gone):
            self.values = {var: value for var, value in self.values.items() if value not in gone}

    def learn(self, var: ir.Var, value: ir.Expr) -> None:
        self.values[var] = value
        self.copied.add(value)

    def apply(self, expr: ir.Expr) -> ir.Expr:
        values = self.values
        return ir.map_expr(expr, lambda leaf: values.get(leaf, leaf))


class Propagator:
    """Rewrites statements in order with what is known, and updates that as it goes."""

    def __init__(self) -> None:
        self.assigned: list[ir.Var] = []  # so far, which saves walking nested branches again

    def body(self, body: ir.Body, known: Known) -> ir.Body:
        out: list[ir.Stmt] = []
        for stmt in body:
            new = self.statement(stmt, known)
            out += new
            if always_exits(new[-1:]):
                break
        return tuple(out)

    def statement(self, stmt: ir.Stmt, known: Known) -> ir.Body:
        if isinstance(stmt, ir.Loop | ir.Scope):
            return self.labelled(stmt, known)
        stmt = ir.map_operands(stmt, known.apply)
        if isinstance(stmt, ir.If):
            return self.branch(stmt, known)
        if isinstance(stmt, ir.Check) and isinstance(stmt.cond, ir.Const) and stmt.cond.value:
            return ()
        if isinstance(stmt, ir.Assign) and stmt.value is stmt.var:
            return ()
        if var := ir.target(stmt):
            self.assigned.append(var)
            known.forget([var])
            if isinstance(stmt, ir.Assign) and not isinstance(stmt.value, ir.Op):
                known.learn(var, stmt.value)
        return (stmt,)

    def branch(self, stmt: ir.If, known: Known) -> ir.Body:
        if isinstance(stmt.cond, ir.Const):
            return self.body(stmt.then if stmt.cond.value else stmt.otherwise, known)
        first = len(self.assigned)
        new = ir.map_bodies(stmt, lambda body: self.body(body, known.copy()))
        known.forget(self.assigned[first:])
        return (new,)

    def labelled(self, stmt: ir.Loop | ir.Scope, known: Known) -> ir.Body:
        known.forget(ir.assigned(stmt.body))
        body = self.body(stmt.body, known.copy())
        if body and isinstance(body[0], ir.Break) and body[0].label is stmt.label:
            return ()
        return (replace(stmt, body=body),)


def remove_dead_code(body: ir.Body) -> ir.Body:
    """Drop assignments and loads that no effect depends on, and the branches left empty."""
    feeds: dict[ir.Var | None, list[ir.Var]] = {}  # under None: what the effects read

    def scan(body: ir.Body, conditions: list[ir.Var]) -> None:
        for stmt in body:
            if isinstance(stmt, ir.If):
                inner = conditions + ir.reads(stmt)
                scan(stmt.then + stmt.otherwise, inner)
                continue
            owner = ir.target(stmt) if _is_pure(stmt) else None
            feeds.setdefault(owner, []).extend(conditions + ir.reads(stmt))
            for inner_body in ir.bodies(stmt):
                scan(inner_body, [])

    scan(body, [])
    useful: set[ir.Var | None] = set()
    pending: list[ir.Var | None] = [None]
    while pending:
        if (var := pending.pop()) not in useful:
            useful.add(var)
            pending += feeds.get(var, ())

    def sweep(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.If) and not stmt.then:
            negated = ir.If(ir.op("not", stmt.cond), stmt.otherwise, pos=stmt.pos)
            return (negated,) if stmt.otherwise else ()
        return () if _is_pure(stmt) and ir.target(stmt) not in useful else (stmt,)

    return ir.rewrite(body, sweep)


def _is_pure(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Assign) or (isinstance(stmt, ir.Load) and not stmt.volatile)
