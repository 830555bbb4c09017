"""Decides whether a kernel runs as long rows, and writes the loops that go through them.

The interior of each row runs in a loop with no tests and no masks. The threads at its edges run the
kernel as it was written, so they report the same faults.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle.compiler.passes.common.breaks import without_returns
from treadle.compiler.passes.common.grid_coordinates import in_grid
from treadle.compiler.passes.common.simplify import remove_dead_code
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.geometry import Geometry, lanes_for
from treadle_cpu.codegen.lines import MAX_STEPS
from treadle_cpu.codegen.liveness import read_before_set
from treadle_cpu.codegen.merged_checks import merge_checks
from treadle_cpu.codegen.rows.axes import ROW, Follows, accesses
from treadle_cpu.codegen.rows.interior import Interior, Position, unknown_zero
from treadle_cpu.codegen.schedule import Schedule
from treadle_cpu.codegen.streaming import streamed_stores
from treadle_cpu.codegen.versions import counter_of
from treadle_cpu.target import Target

_NARROWEST = 8  # threads in x; narrower blocks may well be alone in their rows
_EDGE_VECTORS = 16  # after which an interior is looked for again
_FEW_THREADS = 3  # at an edge, which are quicker one by one than under a mask
_FEW_ACCESSES = 3
_LANE = ir.Special("lane")


def as_rows(
    kernel: ir.Kernel, target: Target, schedule: Schedule
) -> tuple[ir.Kernel, Geometry] | str:
    """For a kernel whose threads may run in any order: one for a single vector, or why not."""
    if reason := _objection(kernel):
        return reason
    width, lanes = kernel.block[0], _lanes(kernel, target)
    z, y, at, x = (ir.Var(name, ir.I32) for name in Position._fields[:4])
    position = Position(z, y, at, x, ir.Var("step", ir.I64))
    if (body := in_grid(kernel.body, width, x)) is None:
        return "it tells one block from the next"
    if x not in ir.expressions(body):
        return "its threads all do the same"
    interior = Interior(replace(kernel, body=_of_one_thread(body, position)), position, lanes)
    if interior.splitter.uses_low_bits and width % lanes:
        interior.lanes = lanes = lanes_for(kernel, target)
        if width % lanes:
            return "its indices are regular only in whole blocks"
    interior.complete(schedule, may_stream=target.is_x86)
    mask_type = ir.I16 if _is_on_bytes(body) else ir.I32
    geometry = Geometry(kernel.block, lanes, MAX_STEPS, MAX_STEPS // width, mask_type)
    return replace(kernel, body=_Loops(interior, schedule).body()), geometry


def _objection(kernel: ir.Kernel) -> str | None:
    is_line = kernel.threads == kernel.block[0]
    if kernel.wide:
        return "the launch is wide"
    if size(kernel.body) > (budgets.ROWS_OF_A_LINE if is_line else budgets.ROWS):
        return "the kernel is too long to compile twice"
    if is_line and _branches(kernel.body) > budgets.BRANCHES_OF_A_LINE:
        return "its branches outweigh the tests of edges"
    if is_line and len(accesses(kernel.body)) <= _FEW_ACCESSES and _is_elementwise(kernel.body):
        return "it has few tests of edges to save"
    loops = [stmt for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Loop)]
    if not all(map(counter_of, loops)) or (is_line and loops):
        return "its loops outweigh the tests of edges"
    if not is_line and kernel.block[0] < _NARROWEST:
        return f"the block is only {kernel.block[0]} wide"
    for access in () if is_line else accesses(kernel.body).values():
        if Follows.X_STRIDES in access or (Follows.X | Follows.LOOP in access and not access & ROW):
            return "a block's rows use the same cache lines"
    return None


def _is_elementwise(body: ir.Body) -> bool:
    """Whether its accesses are plain vectors even so: no bytes, and no index split into several."""
    ops = (expr for expr in ir.expressions(body) if isinstance(expr, ir.Op))
    splits = any(each.op in ("div", "rem") and each.type.is_integer for each in ops)
    return not (splits or _is_on_bytes(body))


def _branches(body: ir.Body) -> int:
    return sum(isinstance(stmt, ir.If) for stmt in ir.walk(body))


def _lanes(kernel: ir.Kernel, target: Target) -> int:
    """Twice as many where they take half the room, or a loop's steps wait for each other."""
    waits = ir.holds(kernel.body, ir.Loop) and ir.F64 not in _types(kernel.body)
    doubles = (
        (waits or _is_on_bytes(kernel.body)) and target.vector_bytes == 32 and kernel.block[0] >= 16
    )
    return lanes_for(kernel, target) * (2 if doubles else 1)


def _is_on_bytes(body: ir.Body) -> bool:
    types = _types(body)
    return any(type.is_narrow for type in types) and not any(type.is_float for type in types)


def _types(body: ir.Body) -> set[ir.Type]:
    return {expr.type for expr in ir.expressions(body)}


def _of_one_thread(body: ir.Body, position: Position) -> ir.Body:
    """It may run again and again, and knows its row by `position`."""

    def place(expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Special) and expr.name == "thread_idx":
            index = position.y if expr.axis == 1 else position.z
            return ir.cast(op("and", index, 1023), expr.type)  # shows the writer its range
        return expr

    body = remove_dead_code(ir.substitute(without_returns(body), place))
    unset = (var for var in read_before_set(body) if var not in position)
    return *(ir.Assign(var, ir.const(var.type, 0)) for var in unset), *body


class _Loops:
    def __init__(self, interior: Interior, schedule: Schedule) -> None:
        self.interior, self.schedule, self.lanes = interior, schedule, interior.lanes
        self.b, self.position = ir.Builder(), interior.position
        self.slot = ir.Var("slot", ir.I32)  # the last value of each check

    def body(self) -> ir.Body:
        b, busy, (z, y, at, _, _) = self.b, self.interior.busy, self.position
        (_, height, depth), prologues = self.interior.kernel.block, self.interior.prologues()
        b.emit(*prologues[0])
        with self.counting(z, depth):
            b.emit(*prologues[1])
            with self.counting(y, height):
                b.emit(*prologues[2])
                b.assign(at, busy.start)
                with b.if_(op("and", busy.test, op("lt", at, busy.stop))), self.loop() as label:
                    b.emit(*prologues[3])
                    self.stretch()
                    b.break_unless(op("lt", at, busy.stop), label)
        return b.body()

    def stretch(self) -> None:
        """Runs the next interior and the edge before it, or if there is none, some of an edge."""
        b, interior, at = self.b, self.interior, self.position.at
        found = b.let(op("and", interior.steps.test, op("le", at, interior.steps.start)))
        later = interior.rounded(op("add", at, _EDGE_VECTORS * self.lanes))
        stop = b.let(ir.select(found, interior.steps.start, op("min", later, interior.busy.stop)))
        if interior.splitter.guessed:
            with b.if_(op("le", op("sub", stop, at), _FEW_THREADS)):
                self.edge_by_threads(stop)
        self.edge(stop)
        with b.if_(found):
            self.inside()
            b.assign(at, interior.steps.stop)

    @contextmanager
    def counting(self, var: ir.Var, count: int) -> Iterator[None]:
        b = self.b
        b.assign(var, unknown_zero() if count > 1 else ir.const(ir.I32, 0))
        with b.loop() if count > 1 else nullcontext() as label:
            yield
            if label:
                b.assign(var, op("add", var, 1))
                b.break_unless(op("lt", var, count), label)

    @contextmanager
    def loop(self) -> Iterator[ir.Label]:
        """One that stays within a row."""
        with self.b.loop() as label:
            yield label
        self.schedule.brief.add(label)

    def enter(self, step: ir.Expr, lane: ir.Expr = _LANE) -> None:
        """Gives the lanes the threads from `step` on, in a form whose range the writer can see."""
        b, lanes, (z, y, _, x, _) = self.b, self.lanes, self.position
        base = op("add", self.interior.left, step)
        if self.interior.splitter.uses_low_bits and lane is _LANE:
            base = op("mul", op("div", op("and", base, ir.WIDE - 1), lanes), lanes)
        else:  # idle lanes may lie to the left of the grid
            base = op("min", op("max", base, -lanes), ir.WIDE)
        b.assign(x, op("add", base, lane))
        row = op("add", op("mul", z, self.interior.kernel.block[1]), y)
        b.assign(self.slot, op("add", op("add", op("mul", row, MAX_STEPS), step), lane))

    def edge_by_threads(self, stop: ir.Expr) -> None:
        b, at = self.b, self.position.at
        with self.loop() as label:
            b.break_unless(op("lt", at, stop), label)
            self.enter(at, ir.const(ir.I32, 0))
            b.emit(*self.reporting(self.interior.kernel.body))
            b.assign(at, op("add", at, 1))
        self.schedule.by_threads = label

    def edge(self, stop: ir.Expr) -> None:
        b, at = self.b, self.position.at
        with self.loop() as label:
            b.break_unless(op("lt", at, stop), label)
            self.enter(base := b.let(self.interior.rounded(at)))
            step = op("add", base, _LANE)
            present = op("and", op("le", at, step), op("lt", step, stop))
            match body := self.reporting(self.interior.kernel.body):
                case (*before, ir.If(guard, work, ())) if _only_assigns(before):
                    b.emit(*before, ir.If(op("and", present, guard), work))
                case _:
                    b.emit(ir.If(present, body))
            if not self.interior.splitter.doubtful:
                self.schedule.fallbacks.add(b.statements[-1])
            b.assign(at, op("min", op("add", base, self.lanes), stop))

    def inside(self) -> None:
        """Only the first and last vectors may be out of line, and overlap their neighbours."""
        b, interior, (_, start, stop) = self.b, self.interior, self.interior.steps
        ends = start, interior.rounded(start), op("sub", stop, self.lanes)
        step, even, last = (b.var(ir.cast(end, ir.I64), "step") for end in ends)
        with self.loop() as self.schedule.interior:
            self.enter(ir.cast(step, ir.I32))
            b.assign(self.position.step, op("add", step, ir.cast(_LANE, ir.I64)))
            b.emit(*(body := self.reporting(interior.body)))
            b.break_unless(op("lt", step, last), self.schedule.interior)
            b.assign(even, op("add", even, self.lanes))
            b.assign(step, op("min", even, last))
        if isinstance(interior.streams, ir.Var):
            stores = streamed_stores(replace(interior.kernel, body=body))
            self.schedule.streamed = dict.fromkeys(stores, interior.streams)

    def reporting(self, body: ir.Body) -> ir.Body:
        def with_slot(stmt: ir.Stmt) -> ir.Body:
            if isinstance(stmt, ir.Check):
                return (replace(stmt, values=(*stmt.values, self.slot)),)
            return (stmt,)

        return merge_checks(ir.rewrite(body, with_slot))


def _only_assigns(body: list[ir.Stmt]) -> bool:
    return all(isinstance(stmt, ir.Assign) for stmt in body)
