"""A second body for *interior* blocks: those for which one test shows that no check can fail.

It has no checks, nor the guards such as `if i < n` that only blocks at the data's edge need. The
other blocks run the whole kernel, and so report each fault as they would have.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.analysis import loop_exits
from treadle.compiler.passes.analysis.block_bounds import BlockBounds, Prologue, Tests
from treadle.compiler.passes.analysis.ranges import Analysis, State, Value
from treadle.compiler.passes.common.breaks import always_exits, without_returns
from treadle.compiler.passes.common.simplify import simplify
from treadle.compiler.passes.common.unroll import size

_MAX_COPIED = 600  # operations; the driver compiles them twice
_MAX_TESTS = 32


class Interior(NamedTuple):
    """After `prologue`, a block for which `test` holds may run `kernel` instead."""

    prologue: ir.Body
    test: ir.Expr
    kernel: ir.Kernel

    def before(self, whole: ir.Kernel) -> ir.Kernel:
        shortcut = ir.If(self.test, (*self.kernel.body, ir.Return()))
        return replace(whole, body=(*self.prologue, shortcut, *whole.body))


def find_interior(kernel: ir.Kernel, as_region: bool = False) -> Interior | None:
    """For a small prepared kernel, if a block can pass all its checks at once.

    `as_region` is for a compiler that vectorises the stretches between barriers. The body must then
    be one such stretch, with no loop, and is worth having even if it only drops a guard's masks.
    """
    body = kernel.body
    suits = (
        not ir.holds(body, ir.Loop, ir.Barrier, ir.Warp) if as_region else ir.holds(body, ir.Check)
    )
    if not suits or size(body) > _MAX_COPIED or _waits(body):
        return None
    prologue = Prologue()
    tests: list[ir.Expr] = []
    for kind in (ir.If, ir.Check):  # a guard may lead past checks that cannot be hoisted
        copy = replace(kernel, body=_copy(kernel.body))
        kernel = _ConditionHoister(copy, prologue, kind).hoist(tests)
    tests = list(dict.fromkeys(tests))
    if ir.holds(kernel.body, ir.Check) or not 0 < len(tests) <= _MAX_TESTS:
        return None
    test: ir.Expr = ir.TRUE
    for each in tests:
        test = prologue.op("and", test, each)
    if as_region:
        kernel = replace(kernel, body=(*without_returns(kernel.body), ir.Barrier()))
    return Interior(prologue.b.body(), test, kernel)


def _waits(body: ir.Body) -> bool:
    """Whether a loop may wait for a thread that failed. Only `lower_checks` ends such a loop."""
    dependences = loop_exits.Dependences(body)
    loops = (stmt for stmt in ir.walk(body) if isinstance(stmt, ir.Loop))
    return any(any(map(dependences.hears_others, dependences.deciding(loop))) for loop in loops)


def _copy(body: ir.Body) -> ir.Body:
    """With variables of its own, and no If, Loop or Check that stands in two places."""
    fresh: dict[ir.Expr, ir.Var] = {var: ir.Var(var.name, var.type) for var in ir.assigned(body)}

    def retarget(stmt: ir.Stmt) -> ir.Body:
        var = ir.target(stmt)
        return (replace(stmt, var=fresh[var]) if var else stmt,)  # type: ignore[arg-type]

    return ir.rewrite(ir.substitute(body, lambda leaf: fresh.get(leaf, leaf)), retarget)


class _ConditionHoister(Analysis):
    """Turns the conditions of one kind of statement into tests that run before the kernel.

    The analysis may visit a statement several times, and its last visit is the valid one.
    """

    def __init__(self, kernel: ir.Kernel, prologue: Prologue, kind: type) -> None:
        super().__init__(kernel)
        self.prologue = prologue
        self.kind = kind
        self.tests: dict[ir.Stmt, Tests | None] = {}
        self.divisors = _divisors(kernel.body)
        self.alignments: dict[Value, int] = {}

    def hoist(self, tests: list[ir.Expr]) -> ir.Kernel:
        """The kernel as it is when the tests that this appends pass."""
        self.run()

        def visit(body: ir.Body) -> ir.Body:
            out: list[ir.Stmt] = []
            for stmt in body:
                tests.extend(own := self.tests.get(stmt) or ())
                if own and isinstance(stmt, ir.If):
                    out += visit(stmt.then if _working_side(stmt) else stmt.otherwise)
                elif not (own and isinstance(stmt, ir.Check)):
                    out.append(ir.map_bodies(stmt, visit))
            return tuple(out)

        return simplify(replace(self.kernel, body=visit(self.kernel.body)))

    def read(self, var: ir.Var, state: State) -> Value:
        value = super().read(var, state)
        if divisor := self.divisors.get(var):
            self.alignments[value] = divisor & -divisor
        return value

    def statement(self, stmt: ir.Stmt, state: State) -> State | None:
        bounds = BlockBounds(self.prologue, state, self.alignments)
        if isinstance(stmt, ir.Loop):
            self.tests[stmt] = self.short_of_wrapping(stmt, bounds)
        elif isinstance(stmt, ir.Check) and self.kind is ir.Check:
            self.tests[stmt] = bounds.prove(self.evaluate(stmt.cond, state), True)
            if self.tests[stmt]:
                return state  # what the check would teach could only lengthen later tests
        elif isinstance(stmt, ir.If) and self.kind is ir.If:
            cond, side = self.evaluate(stmt.cond, state), _working_side(stmt)
            is_guard = side is not None and _marks_an_edge(cond)
            self.tests[stmt] = bounds.prove(cond, bool(side)) if is_guard else None
        return super().statement(stmt, state)

    def short_of_wrapping(self, loop: ir.Loop, bounds: BlockBounds) -> Tests | None:
        """Keeps a loop's end low enough that no step as long as the grid can wrap its counter."""
        match loop.body[:1]:
            case (ir.If(ir.Op("not", _, (ir.Op("lt", _, (_, stop)),))),) if stop.type.is_integer:
                value, most = self.evaluate(stop, bounds.state), stop.type.max // 2
                if bounds.state.of(value)[1] > most and (end := bounds.uniform(value, stop.type)):
                    bounds.state.narrow(value, stop.type.min, most)
                    return (self.prologue.op("le", end, most),)
        return None


def _working_side(branch: ir.If) -> bool | None:
    """The outcome that leads to the work, if only one does."""
    then, otherwise = (ir.holds(b, ir.Load, ir.Store, ir.Atomic) for b in ir.bodies(branch))
    if then != otherwise:
        return then
    returns = always_exits(branch.then) and not ir.holds(branch.then, ir.Break)
    return False if returns and not then else None


def _marks_an_edge(cond: Value) -> bool:
    """Whether it compares only places in the grid, and so is usually the same for a whole block."""
    if cond.logic in ("not", "and", "or"):
        return all(map(_marks_an_edge, cond.args))
    parts, pending = set(), [cond]
    while pending:
        if (part := pending.pop()) not in parts:
            parts.add(part)
            pending += part.args
    names = {part.source.name for part in parts if isinstance(part.source, ir.Special)}
    return {"block_idx", "thread_idx"} <= names


def _divisors(body: ir.Body) -> dict[ir.Var, int]:
    """For each variable, what divides all that is put in it or added to it."""
    found: dict[ir.Var, int] = {}
    for stmt in ir.walk(body):
        if (var := ir.target(stmt)) and var.type.is_integer:
            amount = 1
            match stmt:
                case ir.Assign(_, ir.Const(_, constant)):
                    amount = int(constant)
                case ir.Assign(_, ir.Op("add", _, (old, ir.Const(_, constant)))) if old is var:
                    amount = int(constant)
            found[var] = math.gcd(found.get(var, 0), amount)
    return {var: divisor for var, divisor in found.items() if divisor > 1}
