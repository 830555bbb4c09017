"""The form of a kernel that can be run backwards.

It has no return. Every thread reaches every barrier. A loop tests at its head, and has no other
break. No statement stands in two places, so analyses can key on them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.abi import slopes
from treadle.compiler.passes.common.breaks import breaks_to, flatten, without_returns
from treadle.compiler.passes.common.simplify import simplify
from treadle.compiler.passes.lowering.convergence import converge
from treadle.compiler.passes.pipeline import prepare
from treadle.grad.adjoint.repeated_loads import merge_loads

# Operations that no target has, and that `prepare` leaves alone.
CONSTANT = "constant"  # (value): the value, with no derivative
SLOPE = "slope"  # (result, argument, slope): the result, which has this slope in the argument


def normalise(kernel: ir.Kernel) -> ir.Kernel:
    kernel = prepare(replace(kernel, body=ir.rewrite(kernel.body, _given_slopes)))
    kernel = converge(simplify(replace(kernel, body=merge_loads(kernel.body))))
    body = ir.rewrite(without_returns(kernel.body), _tested_at_head)
    return replace(kernel, body=ir.rewrite(body, lambda stmt: [replace(stmt)]))


def _given_slopes(stmt: ir.Stmt) -> ir.Body:
    match stmt:
        case ir.Assign(slopes.Result() as result, value):
            return (ir.Warp(result, "native", (value,), text=CONSTANT, pos=stmt.pos),)
        case ir.Assign(slopes.Slope(of=result), ir.Op("mul", _, factors)):
            return (ir.Warp(result, "native", (result, *factors), text=SLOPE, pos=stmt.pos),)
    return (stmt,)


def _tested_at_head(stmt: ir.Stmt) -> ir.Body:
    if not isinstance(stmt, ir.Loop):
        return (stmt,)
    leave = ir.Break(stmt.label)
    match stmt.body:
        case (ir.If(cond, (*moves, ir.Break()), ()), *rest) if not breaks_to(
            stmt.label, *moves, *rest
        ):
            return replace(stmt, body=(ir.If(cond, (leave,)), *rest)), *moves
    done, trip = ir.Var("done", ir.BOOL), ir.Label()

    def end_trip(inner: ir.Stmt) -> ir.Body:
        if isinstance(inner, ir.Break) and inner.label is stmt.label:
            return ir.Assign(done, ir.TRUE), ir.Break(trip)
        return (inner,)

    before, body = (
        [ir.Assign(done, ir.FALSE)],
        flatten((ir.Scope(trip, ir.rewrite(stmt.body, end_trip)),)),
    )
    for var, step in counters(stmt).items():  # a copy of each counts on, whatever the breaks skip
        copy = ir.Var(var.name, var.type)
        before.append(ir.Assign(copy, var))
        body = ir.Assign(var, copy), *body, ir.Assign(copy, ir.op("add", copy, step))
    return *before, replace(stmt, body=(ir.If(done, (leave,)), *body))


def exit_test(loop: ir.Loop) -> ir.Expr:
    head = loop.body[0]
    assert isinstance(head, ir.If)
    return head.cond


def counters(loop: ir.Loop) -> dict[ir.Var, ir.Expr]:
    """The integers to which each whole trip adds the same step."""
    assigned = ir.assigned(loop.body)
    found = {}
    for stmt in loop.body:
        match stmt:
            case ir.Assign(var, ir.Op("add" | "sub" as name, type, (start, step))) if start is var:
                is_fixed = assigned.keys().isdisjoint(ir.subexpressions(step))
                if type.is_integer and assigned[var] == 1 and is_fixed:
                    found[var] = step if name == "add" else ir.op("neg", step)
    return found


def entering(body: ir.Body) -> list[ir.Var]:
    """The variables whose values from before `body` it may read."""
    found: dict[ir.Var, None] = {}

    def visit(body: ir.Body, written: set[ir.Var]) -> set[ir.Var]:
        for stmt in body:
            found.update(dict.fromkeys(var for var in ir.reads(stmt) if var not in written))
            if isinstance(stmt, ir.If):
                written = visit(stmt.then, set(written)) & visit(stmt.otherwise, set(written))
            elif isinstance(stmt, ir.Loop):
                visit(stmt.body, set(written))
            elif var := ir.target(stmt):
                written.add(var)
        return written

    visit(body, set())
    return list(found)


def with_loops(
    body: ir.Body, loops: tuple[ir.Loop, ...] = ()
) -> Iterator[tuple[ir.Stmt, tuple[ir.Loop, ...]]]:
    """Every statement in source order, with the loops around it, outermost first."""
    for stmt in body:
        yield stmt, loops
        for inner in ir.bodies(stmt):
            yield from with_loops(inner, (*loops, stmt) if isinstance(stmt, ir.Loop) else loops)


def is_collective(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Warp) and stmt.op != "native"
