"""Lowers each Check to a note in the thread's variables, which it reports when it ends.

A failed thread may not return while others still meet at barriers, and to treat it as returned
would cost each later loop a vote. So it goes on as a *bystander*. It follows the block through
barriers and through the uniform control flow around them, and skips everything else that could
touch memory or take long. It leaves any loop that it cannot follow by counting.

Loops that wait on what other threads write also watch the fault record, since the write may never
come.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import groupby

from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.ir import op
from treadle.compiler.passes.analysis import loop_exits, ranges
from treadle.compiler.passes.analysis.affine import Forms
from treadle.compiler.passes.analysis.uniformity import (
    breaks_uniformly,
    is_uniform,
    uniform_variables,
)
from treadle.compiler.passes.common.breaks import flatten, without_returns
from treadle.compiler.passes.lowering import records
from treadle.compiler.passes.lowering.fault_notes import QUIET, Notes


def lower_checks(
    kernel: ir.Kernel,
    poison_words: status.PoisonWords,
    lenient_barriers: bool = False,
    apart: bool = False,
) -> ir.Kernel:
    """Replace the Checks of a flat kernel that `status.attach` has seen. The result is flat.

    With `lenient_barriers` a failed thread goes straight to the end. With `apart` a kernel that has
    no barrier gets one before the report.
    """
    if not _has_checks(kernel.body):
        return kernel
    meeting = () if lenient_barriers else (ir.Barrier, ir.Warp)
    return _Lowering(kernel, poison_words, meeting).run(apart)


def _has_checks(body: ir.Body) -> bool:
    return ir.holds(body, ir.Check)


def _invariants_first(body: ir.Body) -> ir.Body:
    """Put what depends only on the launch and the block before any check, so it stays uniform."""
    counts = ir.assigned(body)
    first: list[ir.Stmt] = []
    rest: list[ir.Stmt] = []
    moved: set[ir.Var] = set()
    read: set[ir.Expr] = set()
    for stmt in body:
        once = isinstance(stmt, ir.Assign) and counts[stmt.var] == 1 and stmt.var not in read
        if once and isinstance(stmt, ir.Assign) and is_uniform(stmt.value, moved):
            moved.add(stmt.var)
            first.append(stmt)
        else:
            rest.append(stmt)
        read.update(ir.expressions([stmt]))
    return (*first, *rest)


class _Lowering:
    def __init__(
        self, kernel: ir.Kernel, poison_words: status.PoisonWords, meeting: tuple[type, ...]
    ) -> None:
        self.kernel = kernel
        self.meeting = meeting
        self.notes = Notes(poison_words, len(kernel.messages))
        self.uniform: set[ir.Var] = set()
        self.followed: set[ir.Expr] = set()  # the uniform values that bystanders steer by
        self.has_failed = op("ne", self.notes.fault, 0)
        self.abandoned = 0  # how many loops bystanders leave
        self.may_have_failed = False
        self.unguarded: set[ir.Stmt] = set()
        self.final_return = ir.Return()  # stands for the report and a Return

    def run(self, apart: bool) -> ir.Kernel:
        body = _invariants_first(self.kernel.body)
        meets = [self.meets(stmt) for stmt in body]
        end = len(meets) - meets[::-1].index(True) if any(meets) else 0
        dependences = loop_exits.Dependences(body)
        # One failure may cause another, which must not be the one that is reported.
        tests = (s for s in ir.walk(body) if isinstance(s, ir.If | ir.Check) and _has_checks((s,)))
        self.notes.claims_at_once = any(map(dependences.hears_others, dependences.feeding(tests)))
        head, tail = (self.watch(part, dependences) for part in (body[:end], body[end:]))
        count = -1
        while count != self.abandoned + len(self.followed):
            count = self.abandoned + len(self.followed)
            unknown = ir.Assign(self.notes.fault, ir.Special("lane"))
            self.uniform = uniform_variables((unknown, *head, *tail))
            self.may_have_failed = False
            head = self.plan(head)
        self.may_have_failed = False
        body = self.guard_unproven(flatten((*self.follow(head), *self.guard(tail))))
        if apart and not end:
            body = (*without_returns(body), *self.notes.across_barrier(self.kernel))
        report = self.notes.report()
        body = ir.rewrite(body, lambda s: (*report, s) if s is self.final_return else (s,))
        return replace(self.kernel, body=body + report)

    def meets(self, stmt: ir.Stmt) -> bool:
        return ir.holds([stmt], *self.meeting)

    def watch(self, body: ir.Body, dependences: loop_exits.Dependences) -> ir.Body:
        """Stop the loops that a failed thread could leave running for ever."""

        def visit(stmt: ir.Stmt) -> ir.Body:
            inner = ir.map_bodies(stmt, lambda body: sum(map(visit, body), ()))
            if not isinstance(stmt, ir.Loop) or not isinstance(inner, ir.Loop):
                return (inner,)
            heard = set(filter(dependences.hears_others, dependences.deciding(stmt)))
            endless = self.meets(stmt) and not loop_exits.is_counted(stmt)
            if not (heard or endless):
                return (inner,)
            self.notes.claims_at_once = True
            b = ir.Builder(stmt.pos)
            claimed = b.load(ir.U32, records.field(status.CLAIM), volatile=True)
            b.emit(ir.Check(op("eq", claimed, 0), QUIET, pos=stmt.pos))
            if endless or not heard.isdisjoint(ir.walk(stmt.body)):
                return (replace(inner, body=b.body() + inner.body),)
            return (*b.body(), inner)

        return sum(map(visit, body), ())

    def is_followed(self, stmt: ir.Stmt) -> bool:
        """Whether bystanders must run the statement, or a part of it."""
        return loop_exits.leaves((stmt,)) or any(
            isinstance(inner, (ir.Return, *self.meeting)) or ir.target(inner) in self.followed
            for inner in ir.walk([stmt])
        )

    def plan(self, body: ir.Body) -> ir.Body:
        """Find more of what bystanders steer by, and give them exits from the other loops."""
        planned = []
        for stmt in body:
            self.may_have_failed |= _has_checks((stmt,))
            if self.is_followed(stmt):
                if isinstance(stmt, ir.If | ir.Assign):
                    (value,) = ir.operands(stmt)
                    if is_uniform(value, self.uniform):
                        leaves = ir.subexpressions(value)
                        self.followed.update(e for e in leaves if isinstance(e, ir.Var | ir.Param))
                elif isinstance(stmt, ir.Loop) and self.must_abandon(stmt):
                    self.abandoned += 1
                    leave = ir.If(self.has_failed, (ir.Break(stmt.label),))
                    stmt = replace(stmt, body=(leave, *stmt.body))
                stmt = ir.map_bodies(stmt, self.plan)
            planned.append(stmt)
        return tuple(planned)

    def must_abandon(self, loop: ir.Loop) -> bool:
        # Not by its label, which the copies in an unrolled loop share.
        is_left = any(isinstance(s, ir.If) and s.cond is self.has_failed for s in loop.body[:1])
        if is_left or not self.may_have_failed:
            return False
        return not (breaks_uniformly(loop.body, self.uniform) and loop_exits.is_counted(loop))

    def stops_the_block(self, stmt: ir.Stmt) -> bool:
        """Whether this is a check, such as of a loop's step, without which none could follow."""
        if not (isinstance(stmt, ir.Check) and is_uniform(stmt.cond, self.uniform)):
            return False
        parts = list(ir.subexpressions(stmt.cond))
        is_bound = any(isinstance(part, ir.Op) and part.op == "in_range" for part in parts)
        return not is_bound and not self.followed.isdisjoint(parts)

    def follow(self, body: ir.Body) -> ir.Body:
        """Lower a body that bystanders enter."""
        out: list[ir.Stmt] = []
        for followed, group in groupby(
            body, lambda stmt: self.is_followed(stmt) or self.stops_the_block(stmt)
        ):
            stretch = tuple(group)
            if followed:
                out += map(self.follow_statement, stretch)
                continue
            risky = [at for at, stmt in enumerate(stretch) if not _is_harmless(stmt)]
            first, end = (risky[0], risky[-1] + 1) if risky else (0, 0)
            out += self.leave_unguarded(stretch[:first])
            out += self.guard(stretch[first:end])
            out += self.leave_unguarded(stretch[end:])
        return tuple(out)

    def follow_statement(self, stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.Check):
            note = ir.If(self.notes.is_sound(), self.notes.take(stmt))
            return ir.If(op("not", stmt.cond), (note, self.final_return), pos=stmt.pos)
        if isinstance(stmt, ir.Return) and self.may_have_failed:
            return self.final_return
        if isinstance(stmt, ir.Loop):
            self.may_have_failed |= _has_checks(stmt.body)
        return ir.map_bodies(stmt, self.follow)

    def guard(self, body: ir.Body) -> ir.Body:
        """Lower statements that bystanders skip."""
        end = ir.Label()

        def lower(stmt: ir.Stmt) -> ir.Body:
            if not isinstance(stmt, ir.Check):
                return (stmt,)
            failure = (*self.notes.take(stmt), ir.Break(end))
            return (ir.If(op("not", stmt.cond), failure, pos=stmt.pos),)

        guarded: ir.Body = (ir.Scope(end, ir.rewrite(body, lower)),)
        if self.may_have_failed and body:
            guarded = (ir.If(self.notes.is_sound(), guarded),)
        self.may_have_failed |= _has_checks(body)
        return guarded

    def leave_unguarded(self, body: ir.Body) -> ir.Body:
        if self.may_have_failed:
            self.unguarded.update(stmt for stmt in ir.walk(body) if ir.address_of(stmt))
        return body

    def guard_unproven(self, body: ir.Body) -> ir.Body:
        """Guard the accesses left to bystanders, unless they are valid for bystanders too."""
        if not self.unguarded:
            return body
        safe = ranges.analyse(replace(self.kernel, body=body)).safe
        unproven = {stmt for stmt in self.unguarded if not safe.get(stmt)}
        unproven |= _maybe_misaligned(self.unguarded - unproven, body)

        def visit(body: ir.Body) -> ir.Body:
            out: list[ir.Stmt] = []
            # Neighbours share a guard, so that they can still become one wide access.
            for needs_guard, group in groupby(body, unproven.__contains__):
                run = tuple(ir.map_bodies(stmt, visit) for stmt in group)
                out += [ir.If(self.notes.is_sound(), run, pos=run[0].pos)] if needs_guard else run
            return tuple(out)

        return visit(body)


def _maybe_misaligned(accesses: set[ir.Stmt], body: ir.Body) -> set[ir.Stmt]:
    """Those that only a check keeps aligned. A GPU traps on a misaligned address."""
    found: set[ir.Stmt] = set()
    forms = None
    for stmt in accesses:
        assert isinstance(stmt, ir.Load | ir.Store | ir.Atomic)
        size = (stmt.value if isinstance(stmt, ir.Store) else stmt.var).type.size
        _, index, scale, offset = stmt.address
        if math.gcd(scale, offset) % size:
            forms = forms or Forms(body)
            if math.gcd(forms.of(index).divisor * scale, offset) % size:
                found.add(stmt)
    return found


def _is_harmless(stmt: ir.Stmt) -> bool:
    """Whether a bystander may run it, provided that its accesses are in bounds and aligned."""
    for inner in ir.walk([stmt]):
        address = ir.address_of(inner)
        if (
            isinstance(inner, ir.Check | ir.Print | ir.Hint)
            or (address and address.buffer.space not in ("shared", "local"))
            or (isinstance(inner, ir.Loop) and not loop_exits.has_fixed_length(inner))
        ):
            return False
    return True
