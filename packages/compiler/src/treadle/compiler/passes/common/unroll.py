"""Unrolls loops of constant length, so that small local arrays can live in registers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.passes.common.breaks import breaks_to
from treadle.compiler.passes.common.simplify import Known, Propagator, remove_dead_code, simplify

# Limits on the operations that one loop may grow to.
_PLAIN_LIMIT = 320
_LOCAL_ARRAY_LIMIT = 8000
_MAX_TRIPS = 64
_MAX_FAILURES = 6
_MAX_PROMOTED_ELEMENTS = 128

# What all of a kernel's loops may add to its `_cost`. Those that come later stay loops.
BUDGET = 10_000
_WORTH_RETRYING = 2000
_COSTS = {ir.Check: 10, ir.If: 16, ir.Loop: 100, ir.Atomic: 100, ir.Print: 100, ir.Barrier: 50}
_ACCESS_COST, _UNKNOWN_ELEMENT_COST, _MATH_COST = 6, 100, 40


def unroll(
    kernel: ir.Kernel, shared_sweeps: bool = True, limits: Mapping[ir.Label, int] | None = None
) -> ir.Kernel:
    """Unroll a prepared kernel's short loops, and make variables of constant-indexed locals.

    Without `shared_sweeps`, a loop that goes through shared memory between two barriers stays.
    `limits` has the operations that some loops may grow to, unless they go through a local array.
    """
    unroller = _Unroller(shared_sweeps, limits or {}, set())
    body = remove_dead_code(unroller.body(kernel.body, Known()))
    if BUDGET - unroller.budget > _WORTH_RETRYING:
        # Much of that may have been for arrays that cannot leave memory after all.
        in_memory = {buffer for buffer, type in _element_types(body).items() if not type}
        if any(map(_is_small_local, in_memory)):
            body = remove_dead_code(
                _Unroller(shared_sweeps, limits or {}, in_memory).body(kernel.body, Known())
            )
    promoted = _promote_locals(body)
    kernel = replace(kernel, body=promoted)
    return kernel if promoted is body else simplify(kernel)


def unroll_exchanges(kernel: ir.Kernel) -> ir.Kernel:
    """Unrolls just the short loops around warp operations, such as those of a reduction."""
    return replace(
        kernel, body=remove_dead_code(_ExchangeUnroller(True, {}, set()).body(kernel.body, Known()))
    )


def size(body: ir.Body) -> int:
    """A measure of the code that `body` makes: its operations and effects."""
    effects = sum(not isinstance(stmt, ir.Assign) for stmt in ir.walk(body))
    return effects + sum(isinstance(expr, ir.Op) for expr in ir.expressions(body))


def _cost(body: ir.Body) -> int:
    """Beside `size`, a measure of the time to compile the statements that take long."""
    total = 0
    for stmt in ir.walk(body):
        total += _COSTS.get(type(stmt), 0)
        if address := ir.address_of(stmt):
            if not _is_small_local(address.buffer):
                total += _ACCESS_COST
            elif not isinstance(address.index, ir.Const):  # so the array stays in memory
                total += _UNKNOWN_ELEMENT_COST
        elif isinstance(stmt, ir.Assign):
            parts = ir.subexpressions(stmt.value)
            total += _MATH_COST * sum(isinstance(e, ir.Op) and e.op in ir.MATH for e in parts)
    return total


class _Unroller(Propagator):
    def __init__(
        self, shared_sweeps: bool, limits: Mapping[ir.Label, int], in_memory: set[ir.Buffer]
    ) -> None:
        super().__init__()
        self.shared_sweeps = shared_sweeps
        self.limits, self.in_memory = limits, in_memory
        self.budget = BUDGET
        # To try a loop again in each trial of each loop around it would take exponential time.
        self.failures: Counter[ir.Loop] = Counter()

    def labelled(self, stmt: ir.Loop | ir.Scope, known: Known) -> ir.Body:
        if isinstance(stmt, ir.Loop) and self.failures[stmt] < _MAX_FAILURES:
            trial, budget, first = known.copy(), self.budget, len(self.assigned)
            if (unrolled := self.unrolled(stmt, trial)) is not None:
                known.values = trial.values
                return unrolled
            self.budget = budget
            del self.assigned[first:]
        return super().labelled(stmt, known)

    def unrolled(self, loop: ir.Loop, known: Known) -> ir.Body | None:
        out: list[ir.Stmt] = []
        room = _LOCAL_ARRAY_LIMIT
        if not _steps_through_local(loop, self.in_memory):
            room = self.limits.get(loop.label, _PLAIN_LIMIT)
            if not self.shared_sweeps and _sweeps_shared(loop):
                return None
        budget = self.budget + size((loop,)) + _cost((loop,))
        for _ in range(_MAX_TRIPS + 1):
            for stmt in loop.body:
                for new in self.statement(stmt, known):
                    if isinstance(new, ir.Break):
                        self.budget = min(budget, self.budget)
                        return tuple(out)
                    if breaks_to(loop.label, new):
                        self.failures[loop] += bool(out)
                        return None
                    operations = size((new,))
                    room, budget = room - operations, budget - operations - _cost((new,))
                    if room < 0 or budget < 0:
                        # A trial around it that fails may give the budget back.
                        self.failures[loop] += _MAX_FAILURES if room < 0 else 1
                        return None
                    out.append(new)
        self.failures[loop] = _MAX_FAILURES
        return None


class _ExchangeUnroller(_Unroller):
    def unrolled(self, loop: ir.Loop, known: Known) -> ir.Body | None:
        exchanges = any(isinstance(s, ir.Warp) and s.op != "native" for s in ir.walk(loop.body))
        if exchanges and not ir.holds(loop.body, ir.Barrier):
            return super().unrolled(loop, known)
        return None


def _sweeps_shared(loop: ir.Loop) -> bool:
    loads = [stmt for stmt in ir.walk(loop.body) if isinstance(stmt, ir.Load)]
    meets = ir.holds(loop.body, ir.Barrier, ir.Warp)
    return not meets and any(load.address.buffer.space == "shared" for load in loads)


def _steps_through_local(loop: ir.Loop, in_memory: set[ir.Buffer]) -> bool:
    """Whether a value that the loop carries round decides an index of a small local array."""
    wanted: set[ir.Expr] = set()
    for stmt in ir.walk(loop.body):
        address = ir.address_of(stmt)
        if address and _is_small_local(address.buffer) and address.buffer not in in_memory:
            wanted.update(ir.subexpressions(address.index))
    for stmt in reversed(list(ir.walk(loop.body))):
        if isinstance(stmt, ir.Assign) and stmt.var in wanted:
            wanted.update(ir.reads(stmt))
    return any(
        isinstance(stmt, ir.Assign) and stmt.var in wanted and stmt.var in ir.reads(stmt)
        for stmt in loop.body
    )


def _is_small_local(buffer: ir.Buffer) -> bool:
    return buffer.space == "local" and buffer.count <= _MAX_PROMOTED_ELEMENTS


def _element_types(body: ir.Body) -> dict[ir.Buffer, ir.Type | None]:
    """Of the variables that each local array can become; None if it must stay in memory."""
    types: dict[ir.Buffer, ir.Type | None] = {}
    for stmt in ir.walk(body):
        address = ir.address_of(stmt)
        if address and address.buffer.space == "local":
            type = None
            if isinstance(stmt, ir.Load | ir.Store) and isinstance(address.index, ir.Const):
                type = stmt.var.type if isinstance(stmt, ir.Load) else stmt.value.type
            types[address.buffer] = type if types.get(address.buffer, type) is type else None
    return types


def _promote_locals(body: ir.Body) -> ir.Body:
    types = _element_types(body)
    if not any(types.values()):
        return body
    elements: dict[tuple[ir.Buffer, int], ir.Var] = {}

    def promote(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Load | ir.Store):
            return (stmt,)
        address = stmt.address
        if not (type := types.get(address.buffer)):
            return (stmt,)
        assert isinstance(address.index, ir.Const)
        byte = int(address.index.value) * address.scale + address.offset
        element = elements.setdefault((address.buffer, byte), ir.Var(address.buffer.name, type))
        if isinstance(stmt, ir.Load):
            return (ir.Assign(stmt.var, element, pos=stmt.pos),)
        return (ir.Assign(element, stmt.value, pos=stmt.pos),)

    return ir.rewrite(body, promote)
