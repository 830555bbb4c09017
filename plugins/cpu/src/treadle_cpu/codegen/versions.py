"""Quicker versions of branches and loops, for what is known of them only while writing.

Usually every lane goes the same way. A copy for that case needs no mask, and one scalar test
chooses it. The statement itself stays for the other cases.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.common.breaks import breaks_to
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.schedule import SURELY, Schedule

_MAX_COPIED = 2500  # operations
_TRIPS_BETWEEN_POLLS = 1 << 14


class Count(NamedTuple):
    """A loop that runs while `counter < stop`, and adds `step` to the counter each time."""

    counter: ir.Var
    stop: ir.Expr
    step: int


def _surely(cond: ir.Expr) -> ir.Expr:
    return ir.Op(SURELY, ir.BOOL, (cond,))


def _arms(body: ir.Body) -> int:
    """Of the `elif` chain that it ends with. Each arm's copy would hold all the later ones."""
    count = 0
    while body and isinstance(last := body[-1], ir.If):
        count, body = count + 1, last.otherwise
    return count


class Versions:
    def __init__(self, schedule: Schedule) -> None:
        self.general = set(schedule.fallbacks)  # in which nothing is copied again
        self.brief = schedule.brief
        self.own: set[ir.Label] = set()  # of the loops that are made here
        self._made: dict[tuple[ir.Stmt, bool, bool], ir.Body] = {}
        self._depths: dict[ir.Stmt, int] = {}  # how many copies each statement is in
        self._room = budgets.COPIED

    def fallback(self, stmt: ir.Stmt) -> ir.Stmt:
        self.general.add(copy := replace(stmt))
        return copy

    def is_usual(self, stmt: ir.If) -> bool:
        """Whether the branch chooses between a copy and its fallback."""
        return len(stmt.otherwise) == 1 and stmt.otherwise[0] in self.general

    def affords(self, stmt: ir.Stmt, copied: ir.Body) -> bool:
        """Whether the budgets allow a copy of this part of the statement, which they pay for."""
        depth = self._depths.get(stmt, 0)
        if not copied:
            return True
        if depth >= budgets.NESTED_COPIES or (cost := size(copied)) > min(_MAX_COPIED, self._room):
            return False
        self._room -= cost
        self._depths.update(dict.fromkeys(ir.walk(copied), depth + 1))
        return True

    def of_branch(self, stmt: ir.If, when_all: bool, when_none: bool) -> ir.Body:
        """Copies of the sides that a scalar test can choose, if any are worth having."""
        key = stmt, when_all, when_none
        if key not in self._made:
            when_none = when_none and _arms(stmt.otherwise) <= budgets.ELIF_ARMS
            when_none = when_none and self.affords(stmt, stmt.otherwise)
            when_all = when_all and self.affords(stmt, stmt.then)
            body: ir.Body = (self.fallback(stmt),) if when_all or when_none else ()
            if when_none:
                body = (ir.If(_surely(ir.op("not", stmt.cond)), stmt.otherwise, body),)
            if when_all:
                body = (ir.If(_surely(stmt.cond), stmt.then, body),)
            self._made[key] = body
        return self._made[key]

    def of_loop(self, loop: ir.Loop, test: ir.If) -> ir.Body:
        """The trips that all lanes make, and then the rest, for a loop with this `head_test`."""
        key = loop, True, True
        if key not in self._made and self.affords(loop, loop.body):
            at = loop.body.index(test)
            some_leave = ir.op("not", _surely(ir.op("not", test.cond)))
            together = (*loop.body[:at], ir.If(some_leave, test.then), *loop.body[at + 1 :])
            rest = ir.If(_surely(test.cond), (), (self.fallback(loop),))
            self._made[key] = replace(loop, body=together), rest
        return self._made.setdefault(key, ())

    def in_stretches(self, loop: ir.Loop, count: Count) -> ir.Body:
        """Keeps the poll out of the innermost loop, where it hinders LLVM."""
        key = loop, False, False
        if key not in self._made:
            counter, stop, step = count
            b, unsigned = ir.Builder(), ir.integer_type(counter.type.bits, False)
            with b.loop() as outer:
                b.break_unless(ir.op("lt", counter, stop), outer)
                left = ir.bitcast(ir.op("sub", stop, counter), unsigned)
                stretch = ir.op("min", left, step * _TRIPS_BETWEEN_POLLS)
                end = b.let(ir.op("add", counter, ir.bitcast(stretch, counter.type)))
                with b.loop() as inner:
                    b.emit(*loop.body[1:])
                    b.break_unless(ir.op("lt", counter, end), inner)
                self.brief.add(inner)
            self.own |= {inner, outer}
            self._made[key] = b.body()
        return self._made[key]


def counter_of(loop: ir.Loop) -> Count | None:
    """For a loop that starts with its test and ends with its step."""
    match loop.body:
        case (
            ir.If(
                ir.Op("not", _, (ir.Op("lt", _, (ir.Var() as counter, stop)),)), (ir.Break(),), ()
            ),
            *_,
            ir.Assign(stepped, ir.Op("add", _, (old, ir.Const(_, int(step))))),
        ) if stepped is old is counter and 0 < step < _TRIPS_BETWEEN_POLLS:
            changing = ir.assigned(loop.body)
            if changing[counter] == 1 and changing.keys().isdisjoint(ir.subexpressions(stop)):
                return Count(counter, stop, step)
    return None


def count_of(loop: ir.Loop) -> Count | None:
    """For an innermost loop with no other exit."""
    return None if ir.holds(loop.body[1:], ir.Loop, ir.Break, ir.Scope) else counter_of(loop)


def head_test(loop: ir.Loop) -> ir.If | None:
    """The loop's only exit, if all that comes before it can be run twice."""
    read: set[ir.Var] = set()
    for at, stmt in enumerate(loop.body):
        if isinstance(stmt, ir.Assign):
            read.update(ir.reads(stmt))
            if stmt.var in read:
                return None
        elif isinstance(stmt, ir.If) and not stmt.otherwise and len(stmt.then) == 1:
            alone = isinstance(stmt.then[0], ir.Break) and not breaks_to(
                loop.label, *loop.body[at + 1 :]
            )
            return stmt if alone else None
        else:
            break
    return None
