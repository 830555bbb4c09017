"""Drops all of a backward kernel that no gradient depends on: loops and stores too."""

from __future__ import annotations

from collections.abc import Callable

from treadle.compiler import ir


def prune(body: ir.Body, place_of: Callable[[ir.Buffer], object]) -> ir.Body:
    """A store matters if its buffer's place is None, or is loaded. A check guards what it reads."""
    feeds: dict[object, list[object]] = {}

    def owner(stmt: ir.Stmt) -> object:
        if isinstance(stmt, ir.Store | ir.Atomic):
            return place_of(stmt.address.buffer)
        if isinstance(stmt, ir.Check):
            return ir.reads(stmt)[0]
        return ir.target(stmt) if not isinstance(stmt, ir.Barrier) else None

    def scan(body: ir.Body, conditions: list[object]) -> None:
        for stmt in body:
            inputs = [*conditions, *ir.reads(stmt)]
            if isinstance(stmt, ir.Loop):
                scan(stmt.body[1:], [*conditions, *ir.reads(stmt.body[0])])
            elif isinstance(stmt, ir.If):
                scan(stmt.then + stmt.otherwise, inputs)
            else:
                inputs += [place_of(stmt.address.buffer)] if isinstance(stmt, ir.Load) else []
                feeds.setdefault(owner(stmt), []).extend(inputs)
                if isinstance(stmt, ir.Atomic):
                    feeds.setdefault(stmt.var, []).append(owner(stmt))

    scan(body, [])
    needed: set[object] = set()
    pending: list[object] = [None]
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += feeds.get(node, ())

    def sweep(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Loop):
            return (stmt,) if len(stmt.body) > 1 else ()
        if isinstance(stmt, ir.If):
            return (stmt,) if stmt.then or stmt.otherwise else ()
        return (stmt,) if owner(stmt) in needed else ()

    return ir.rewrite(body, sweep)
