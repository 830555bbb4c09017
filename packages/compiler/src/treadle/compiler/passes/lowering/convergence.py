"""Predicates code so that every thread of a block reaches each barrier together.

A statement is *collective* if all threads must run it, idle ones too: a barrier, the control flow
around one, and the uniform assignments which that control flow reads. All else runs under a flag.
A divergent branch runs both sides under flags of their own, and a divergent loop goes round until
a vote finds no thread left in it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.analysis.uniformity import (
    breaks_uniformly,
    is_uniform,
    uniform_variables,
)
from treadle.compiler.passes.common.breaks import flatten_breaks
from treadle.compiler.passes.common.simplify import simplify

LowerWarp = Callable[[ir.Builder, ir.Warp, ir.Expr], None]


def converge(
    kernel: ir.Kernel,
    lower_warp: LowerWarp | None = None,
    alive: ir.Var | None = None,
    by_warps: bool = False,
) -> ir.Kernel:
    """Put each Barrier of a flat kernel under uniform control, with no divergent Return before it.

    With `lower_warp(builder, statement, active)`, each Warp is replaced by what that emits, which
    all threads of the block run. It may assign the statement's variable in idle threads too.
    `alive` is the flag to use for threads that have not returned. With `by_warps`, what
    `lower_warp` emits needs only the whole warp, so a loop with no barrier votes within each warp.
    """
    meeting = (ir.Barrier, ir.Warp) if lower_warp else (ir.Barrier,)
    meets = [ir.holds([stmt], *meeting) for stmt in kernel.body]
    if not any(meets):
        return kernel
    end = len(meets) - meets[::-1].index(True)
    head, tail = kernel.body[:end], kernel.body[end:]
    converger = _Converger(
        uniform_variables(kernel.body), meeting, alive or ir.Var("alive", ir.BOOL), by_warps
    )
    count = -1
    while count != len(converger.needed):
        count = len(converger.needed)
        converger.run(head, tail, None)
    return simplify(flatten_breaks(replace(kernel, body=converger.run(head, tail, lower_warp))))


class _Place(NamedTuple):
    flags: tuple[ir.Var, ...]  # outermost first; the last says whether the thread is active here
    uniform: bool  # whether every thread that has not returned is active
    loop_flag: int | None  # where the innermost loop's flag is, if that loop is divergent


class _Converger:
    def __init__(
        self, uniform: set[ir.Var], meeting: tuple[type, ...], alive: ir.Var, by_warps: bool
    ) -> None:
        self.by_warps = by_warps
        self.uniform = uniform
        self.meeting = meeting
        self.needed: set[ir.Var] = set()  # uniform variables that collective control flow reads
        self.alive = alive
        self.b = ir.Builder()
        self.lower_warp: LowerWarp | None = None
        self.may_be_empty = False  # whether all threads may have returned since the last vote
        self.warps_may_return = False  # each by itself, since no barrier lies ahead

    def run(self, head: ir.Body, tail: ir.Body, lower_warp: LowerWarp | None) -> ir.Body:
        self.b, self.lower_warp, self.may_be_empty = ir.Builder(), lower_warp, False
        self.b.assign(self.alive, ir.TRUE)
        end = len(head)
        while self.by_warps and end and not ir.holds(head[end - 1 : end], ir.Barrier):
            end -= 1
        for part, is_past_barriers in ((head[:end], False), (head[end:], True)):
            self.warps_may_return = is_past_barriers
            self.body(part, _Place((self.alive,), True, None))
        self.b.emit(ir.If(self.alive, tail))
        return self.b.body()

    def is_collective(self, stmt: ir.Stmt, uniform: bool, breaks_count: bool) -> bool:
        if isinstance(stmt, ir.If):
            uniform = uniform and is_uniform(stmt.cond, self.uniform)
            inner = stmt.then + stmt.otherwise
            return any(self.is_collective(s, uniform, breaks_count) for s in inner)
        if isinstance(stmt, ir.Loop):
            uniform = uniform and breaks_uniformly(stmt.body, self.uniform)
            return any(self.is_collective(s, uniform, False) for s in stmt.body)
        if isinstance(stmt, ir.Break | ir.Return):
            return uniform and (breaks_count or isinstance(stmt, ir.Return))
        return isinstance(stmt, self.meeting) or ir.target(stmt) in self.needed

    def body(self, body: ir.Body, place: _Place) -> None:
        for collective, group in groupby(
            body, lambda stmt: self.is_collective(stmt, place.uniform, True)
        ):
            if collective:
                for stmt in group:
                    self.b.pos = stmt.pos
                    self.collective(stmt, place)
            else:
                end = ir.Label()
                stretch = self.exits_as_flags(tuple(group), place, end, nested=False)
                self.b.emit(ir.If(place.flags[-1], (ir.Scope(end, stretch),)))

    def exits_as_flags(self, body: ir.Body, place: _Place, end: ir.Label, nested: bool) -> ir.Body:
        out: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Return) or (isinstance(stmt, ir.Break) and not nested):
                self.may_be_empty |= isinstance(stmt, ir.Return)
                first = 0 if isinstance(stmt, ir.Return) else place.loop_flag
                assert first is not None
                out += [*(ir.Assign(flag, ir.FALSE) for flag in place.flags[first:]), ir.Break(end)]
            elif isinstance(stmt, ir.Loop):
                out.append(replace(stmt, body=self.exits_as_flags(stmt.body, place, end, True)))
            else:
                out.append(
                    ir.map_bodies(stmt, lambda body: self.exits_as_flags(body, place, end, nested))
                )
        return tuple(out)

    def collective(self, stmt: ir.Stmt, place: _Place) -> None:
        active = place.flags[-1]
        if isinstance(stmt, ir.If):
            self.branch(stmt, place)
        elif isinstance(stmt, ir.Loop):
            self.loop(stmt, place)
        elif isinstance(stmt, ir.Barrier) and stmt.var and stmt.vote:
            self.set_active(stmt.var, self.count(ir.op("and", active, stmt.vote)), active)
        elif isinstance(stmt, ir.Warp) and self.lower_warp:
            result = stmt.var and ir.Var(stmt.var.name, stmt.var.type)
            self.lower_warp(self.b, replace(stmt, var=result), active)
            if stmt.var and result:
                self.set_active(stmt.var, result, active)
        else:
            if isinstance(stmt, ir.Assign):
                self.needed.update(ir.reads(stmt))
            self.b.emit(stmt)

    def set_active(self, var: ir.Var, value: ir.Expr, active: ir.Expr) -> None:
        self.b.assign(var, value if var in self.uniform else ir.select(active, value, var))

    def count(self, vote: ir.Expr) -> ir.Var:
        total = ir.Var("votes", ir.I32)
        self.b.emit(ir.Barrier(total, vote, pos=self.b.pos))
        return total

    def anyone(self, vote: ir.Expr, loop: ir.Loop) -> ir.Expr:
        """Whether it holds for one of the threads that must go round this loop together."""
        if self.by_warps and not ir.holds(loop.body, ir.Barrier):
            return ir.op("ne", self.b.warp("ballot", ir.U32, vote), 0)
        return ir.op("ne", self.count(vote), 0)

    def all_have_returned(self) -> ir.Expr:
        if self.warps_may_return:
            return ir.op("eq", self.b.warp("ballot", ir.U32, self.alive), 0)
        return ir.op("eq", self.count(self.alive), 0)

    def branch(self, stmt: ir.If, place: _Place) -> None:
        b = self.b
        if is_uniform(stmt.cond, self.uniform):
            self.needed.update(ir.reads(stmt))
            before = self.may_be_empty
            with b.if_(stmt.cond):
                self.body(stmt.then, place)
            after_then, self.may_be_empty = self.may_be_empty, before
            with b.else_():
                self.body(stmt.otherwise, place)
            self.may_be_empty |= after_then
            return
        taken = b.var(ir.op("and", place.flags[-1], stmt.cond), "taken")
        passed = b.var(ir.op("and", place.flags[-1], ir.op("not", taken)), "passed")
        for flag, body in ((taken, stmt.then), (passed, stmt.otherwise)):
            self.body(body, _Place((*place.flags, flag), False, place.loop_flag))

    def loop(self, stmt: ir.Loop, place: _Place) -> None:
        b = self.b
        with b.collect() as body:
            if place.uniform and breaks_uniformly(stmt.body, self.uniform):
                # Idle threads must not go round for ever on behalf of threads that have returned.
                returns = ir.holds(stmt.body, ir.Return)
                with b.collect() as vote:
                    if returns or self.may_be_empty:
                        with b.if_(self.all_have_returned()):
                            b.emit(ir.Return())
                before, inside = ([], vote) if returns else (vote, [])
                self.may_be_empty = False
                b.emit(*inside)
                self.body(stmt.body, _Place(place.flags, True, None))
            else:
                looping = ir.Var("looping", ir.BOOL)
                before = [ir.Assign(looping, place.flags[-1])]
                b.break_unless(self.anyone(looping, stmt), stmt.label)
                self.body(stmt.body, _Place((*place.flags, looping), False, len(place.flags)))
        b.emit(*before, replace(stmt, body=tuple(body)))
