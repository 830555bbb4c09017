"""Which variables a thread may still read. Only those are merged, blended or kept."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple, assert_never

from treadle.compiler import ir

Live = Set[ir.Var]


class _Summary(NamedTuple):
    reads: Live  # before they are assigned
    kills: Live | None  # assigned on every path to the end; None if there is no such path
    break_kills: Live | None  # the same for the paths that break


_NOTHING: Live = frozenset()


class Liveness:
    """For flat bodies, in which a Scope only groups statements.

    A thread whose `alive` is false has returned: all that it reads from then on is its flags.
    """

    def __init__(self, alive: ir.Var) -> None:
        self.alive = alive
        self._summaries: dict[ir.Stmt, _Summary] = {}
        self._assigned: dict[ir.Stmt, list[ir.Var]] = {}

    def assigned(self, stmt: ir.Stmt) -> list[ir.Var]:
        if stmt not in self._assigned:
            self._assigned[stmt] = list(ir.assigned([stmt]))
        return self._assigned[stmt]

    def before(self, stmt: ir.Stmt, after: Live) -> Live:
        """For a statement that does not break out of a loop around it."""
        summary = self._statement(stmt)
        return summary.reads | (_NOTHING if summary.kills is None else after - summary.kills)

    def at_start(self, body: ir.Body) -> Live:
        return self._body(body).reads

    def after_each(self, body: ir.Body, after: Live, after_loop: Live) -> dict[int, Live]:
        """What is live after each statement that has bodies, by its place."""
        found: dict[int, Live] = {}
        nested = [place for place, stmt in enumerate(body) if ir.bodies(stmt)]
        live = set(after) if nested else set()
        for place in range(len(body) - 1, nested[0] - 1, -1) if nested else ():
            if ir.bodies(body[place]):
                found[place] = frozenset(live)
            reads, kills, break_kills = self._statement(body[place])
            live.difference_update(list(live) if kills is None else kills)
            live.update(reads, () if break_kills is None else after_loop - break_kills)
        return found

    def _statement(self, stmt: ir.Stmt) -> _Summary:
        if stmt not in self._summaries:
            self._summaries[stmt] = self._summarise(stmt)
        return self._summaries[stmt]

    def _summarise(self, stmt: ir.Stmt) -> _Summary:
        reads = set(ir.reads(stmt))
        match stmt:
            case ir.Break():
                return _Summary(_NOTHING, None, _NOTHING)
            case ir.Return():
                return _Summary(_NOTHING, None, None)
            case ir.Scope():
                return self._body(stmt.body)
            case ir.Loop():
                inner = self._body(stmt.body)
                return _Summary(inner.reads, inner.break_kills, None)
            case ir.If():
                then, otherwise = self._body(stmt.then), self._body(stmt.otherwise)
                if stmt.cond is self.alive and not stmt.otherwise and then.kills is not None:
                    unread = {var for var in then.kills if var.type is not ir.BOOL}
                    otherwise = otherwise._replace(kills=unread)
                return _Summary(
                    reads.union(then.reads, otherwise.reads),
                    _common(then.kills, otherwise.kills),
                    _common(then.break_kills, otherwise.break_kills),
                )
        if not isinstance(stmt, ir.Simple):
            assert_never(stmt)
        var = ir.target(stmt)
        return _Summary(reads, {var} if var else _NOTHING, None)

    def _body(self, body: ir.Body) -> _Summary:
        reads: set[ir.Var] = set()
        kills: set[ir.Var] = set()
        break_kills: Live | None = None
        for stmt in body:
            summary = self._statement(stmt)
            reads.update([var for var in summary.reads if var not in kills])
            if summary.break_kills is not None:
                break_kills = _common(break_kills, kills.union(summary.break_kills))
            if summary.kills is None:
                return _Summary(reads, None, break_kills)
            kills.update(summary.kills)
        return _Summary(reads, kills, break_kills)


def _common(a: Live | None, b: Live | None) -> Live | None:
    return b if a is None else a if b is None else a & b


def read_before_set(body: ir.Body) -> list[ir.Var]:
    """For a flat body, in an order that is the same in every process."""
    live = Liveness(ir.Var("unused", ir.BOOL)).at_start(body)
    return [var for var in ir.variables(body) if var in live]
