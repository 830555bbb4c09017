"""Tests once, before a loop, what its checks would test in every trip."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle_cpu.codegen.index_splitting import Env, IndexSplitter
from treadle_cpu.codegen.lines import MAX_STEPS, Line, Lines
from treadle_cpu.codegen.schedule import LOOSE_ADD
from treadle_cpu.codegen.versions import Count, Versions


class Trips:
    """For an innermost loop that counts in ones. `body` is a trip that passes `splitter.bounds`."""

    def __init__(self, loop: ir.Loop, count: Count, origin: ir.Expr | None = None) -> None:
        """`origin` is where the counter starts, if that is not its present value."""
        self.loop, self.count, self.lines = loop, count, Lines()
        self.step = ir.Var("step", ir.I64)
        self.quick, self.trips = ir.Label(), ir.const(ir.I64, 0)
        self.splitter = IndexSplitter(self.lines, self.step)
        self.counter = Line(self.lines.prologue.b.var(origin or count.counter, "origin"), slope=1)
        env: Env = {**dict.fromkeys(ir.assigned(loop.body)), count.counter: self.counter}
        stop = self.splitter.evaluate(count.stop, env, usual=False)[1]
        self.stop = stop if isinstance(stop, Line) else None
        self.body = self.splitter.body(loop.body[1:-1], env)

    def as_it_was(self) -> ir.Loop:
        """The loop with a label of its own."""
        label = ir.Label()
        test = ir.If(ir.operands(self.loop.body[0])[0], (ir.Break(label),))
        return replace(self.loop, label=label, body=(test, *self.loop.body[1:]))

    def with_fewer_checks(
        self, versions: Versions, wide: bool, margin: int = 0, sums: Set[ir.Var] = frozenset()
    ) -> ir.Body:
        """Does what the loop does, in `self.quick` if all its trips pass.

        `margin` is how far the counter must be able to go past its end. Floats among `sums`
        may be added up in any order.
        """
        b, lines, (counter, stop, _) = ir.Builder(self.loop.pos), self.lines, self.count
        ends = (lines.named(ir.cast(end, ir.I64)) for end in (stop, self.counter.start))
        self.trips = trips = lines.op("sub", *ends)
        last = lines.op("sub", trips, 1)
        tests = [lines.op("lt", self.counter.start, stop), lines.op("in_range", last, MAX_STEPS)]
        tests += [lines.op("le", stop, counter.type.max - margin)] if margin else []
        passes = lines.extreme("and", tests + lines.hold_until(self.splitter.bounds, last))
        self.body = self.body if wide else self.splitter.with_long_indices(self.body)
        b.emit(*lines.prologue.b.statements)
        with b.if_(passes):
            b.assign(self.step, ir.const(ir.I64, 0))
            with b.loop() as self.quick:
                b.emit(*(_in_any_order(stmt, sums) for stmt in self.body), self.loop.body[-1])
                b.assign(self.step, op("add", self.step, 1))
                b.break_unless(op("lt", self.step, trips), self.quick)
        with b.else_():
            b.emit(versions.fallback(whole := self.as_it_was()))
        versions.brief.add(self.quick)
        versions.own |= {self.quick, whole.label}
        return b.body()


def _in_any_order(stmt: ir.Stmt, sums: Set[ir.Var]) -> ir.Stmt:
    """Only the sum itself is marked, as the maths library's steps must keep their order."""
    match stmt:
        case ir.Assign(var, ir.Op("add", type, args)) if var in sums and type.is_float:
            return ir.Assign(var, ir.Op(LOOSE_ADD, type, args), pos=stmt.pos)
    return stmt
