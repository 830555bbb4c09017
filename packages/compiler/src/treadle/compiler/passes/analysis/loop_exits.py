"""What decides when a loop of a flat kernel ends."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from treadle.compiler import ir


class Dependences:
    """For each variable, the statements that assign it and the conditions that they run under."""

    def __init__(self, body: ir.Body) -> None:
        self.sources: dict[ir.Var, list[ir.Stmt]] = {}
        self._written = ir.written_buffers(body)
        self._scan(body, [])

    def _scan(self, body: ir.Body, conditions: list[ir.Stmt]) -> None:
        for stmt in body:
            if isinstance(stmt, ir.If):
                self._scan(stmt.then + stmt.otherwise, [*conditions, stmt])
            elif isinstance(stmt, ir.Loop):
                self._scan(stmt.body, conditions)
            elif var := ir.target(stmt):
                self.sources.setdefault(var, []).extend([stmt, *conditions])

    def hears_others(self, stmt: ir.Stmt) -> bool:
        """Whether another thread may decide the statement's result."""
        if isinstance(stmt, ir.Load):
            buffer = stmt.address.buffer
            return stmt.volatile or (buffer in self._written and buffer.space != "local")
        return isinstance(stmt, ir.Atomic | ir.Warp | ir.Barrier)

    def deciding(self, loop: ir.Loop) -> set[ir.Stmt]:
        """The statements whose results can change how long `loop` runs."""
        return self.feeding(exit_tests(loop.body))

    def feeding(self, statements: Iterable[ir.Stmt]) -> set[ir.Stmt]:
        """These statements, and those whose results they depend on."""
        found: set[ir.Stmt] = set()
        pending = list(statements)
        while pending:
            if (stmt := pending.pop()) not in found:
                found.add(stmt)
                for var in ir.reads(stmt):
                    pending += self.sources.get(var, ())
        return found


def exit_tests(body: ir.Body) -> Iterator[ir.If]:
    """The branches of a loop's body that may leave the loop."""
    for stmt in body:
        if isinstance(stmt, ir.If) and (leaves(stmt.then) or leaves(stmt.otherwise)):
            yield stmt
            yield from exit_tests(stmt.then + stmt.otherwise)


def leaves(body: ir.Body) -> bool:
    """Whether `body` may leave the loop that it stands in."""
    return any(
        isinstance(stmt, ir.Break | ir.Return)
        or (isinstance(stmt, ir.If) and leaves(stmt.then + stmt.otherwise))
        for stmt in body
    )


def has_fixed_length(loop: ir.Loop) -> bool:
    """Whether the loop counts up in constant steps to a constant, from wherever it starts."""
    match loop.body[:1]:
        case (
            ir.If(ir.Op("not", _, (ir.Op("lt", _, (ir.Var() as counter, ir.Const())),))) as test,
        ):
            once = ir.assigned(loop.body).get(counter) == 1
            return once and _breaks(test) and _step(counter, _updates(loop)) > 0
    return False


def is_counted(loop: ir.Loop) -> bool:
    """Whether each round steps a variable and compares it with a bound, as `for` does."""
    updates = _updates(loop)

    def parts(root: ir.Expr) -> set[ir.Expr]:
        found: set[ir.Expr] = set()
        pending = [root]
        while pending:
            fresh = set(ir.subexpressions(pending.pop())) - found
            found |= fresh
            pending += [updates[expr] for expr in fresh if expr in updates]
        return found

    def counts(test: ir.If) -> bool:
        match test.cond:
            case ir.Op("not", _, (ir.Op("lt" | "le", _, (ir.Const(), counter)),)):
                if _step(counter, updates) > 0:
                    return False  # it moves away from its bound
        return any(
            var in updates and var in parts(updates[var])
            for comparison in parts(test.cond)
            if isinstance(comparison, ir.Op) and comparison.op in ("lt", "le")
            for var in parts(comparison)
        )

    return any(isinstance(stmt, ir.If) and _breaks(stmt) and counts(stmt) for stmt in loop.body)


def _breaks(test: ir.If) -> bool:
    return any(isinstance(stmt, ir.Break) for stmt in test.then)


def _updates(loop: ir.Loop) -> dict[ir.Expr, ir.Expr]:
    return {stmt.var: stmt.value for stmt in loop.body if isinstance(stmt, ir.Assign)}


def _step(counter: ir.Expr, updates: Mapping[ir.Expr, ir.Expr]) -> float:
    """The constant that each round adds to `counter`, or 0."""
    update = updates.get(counter, counter)
    match updates.get(update, update):
        case ir.Op("add", _, (old, ir.Const(_, step))) if old is counter:
            return step
    return 0
