"""Runs blocks that lie side by side as one wide block, a row of threads at a time.

Most of a row is *interior*: its threads pass every check and go the same way at every edge. One
calculation finds those, and they run in a loop with no tests and no masks. The others run the
kernel as it was, so they report the same faults.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle.compiler.passes.common.breaks import without_returns
from treadle.compiler.passes.common.simplify import remove_dead_code
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen import axes, budgets
from treadle_cpu.codegen.axes import Follows
from treadle_cpu.codegen.coordinates import in_grid
from treadle_cpu.codegen.geometry import Geometry
from treadle_cpu.codegen.lines import MAX_STEPS, Bounds, Line, Lines, both
from treadle_cpu.codegen.liveness import Liveness
from treadle_cpu.codegen.merged_checks import merge_checks
from treadle_cpu.codegen.records import gather_stores
from treadle_cpu.codegen.schedule import JOINED, Schedule, disjoint
from treadle_cpu.codegen.settling import Known, Settler, Test
from treadle_cpu.codegen.streaming import streamable
from treadle_cpu.codegen.versions import counter_of

_NARROWEST = 8  # threads in x; narrower blocks may well be alone in their rows
_EDGE_VECTORS = 16  # after which the interior is looked for again
_LANE = ir.Special("lane")


def objection(kernel: ir.Kernel) -> str | None:
    """Why a kernel whose threads may run in any order is better left in its blocks."""
    width, height, depth = kernel.block
    is_flat = height * depth == 1
    if kernel.wide:
        return "the launch is wide"
    if size(kernel.body) > (budgets.ROWS_OF_A_LINE if is_flat else budgets.ROWS):
        return "the kernel is too long to compile twice"
    loops = [stmt for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Loop)]
    if not all(map(counter_of, loops)) or (is_flat and loops):
        return "its loops outweigh the tests of edges"
    if is_flat:
        return None
    if width < _NARROWEST:
        return f"the block is only {width} wide"
    for access in axes.accesses(kernel.body):
        shared_by_rows = Follows.X | Follows.LOOP in access and not access & axes.ROW
        if shared_by_rows or Follows.X_STRIDES in access:
            return "a block's rows use the same cache lines"
    return None


def as_rows(
    kernel: ir.Kernel, lanes: int, schedule: Schedule
) -> tuple[ir.Kernel, Geometry] | str:
    """The kernel for one vector that goes through `JOINED` blocks, or why there is none."""
    x = ir.Var("x", ir.I32)
    if (body := in_grid(kernel.body, 0, kernel.block[0], x)) is None:
        return "it tells one block from the next"
    rows = _Rows(kernel, body, x, lanes, schedule)
    if rows.settler.uses_low_bits and kernel.block[0] % lanes:
        return "its indices are regular only in whole blocks"
    geometry = Geometry(kernel.block, lanes, MAX_STEPS, joins=MAX_STEPS // kernel.block[0])
    return replace(kernel, body=rows.assembled()), geometry


class _Rows:
    """Steps count threads from the left end of the joined blocks."""

    def __init__(
        self, kernel: ir.Kernel, body: ir.Body, x: ir.Var, lanes: int, schedule: Schedule
    ) -> None:
        self.kernel, self.x, self.lanes, self.schedule = kernel, x, lanes, schedule
        self.b, self.lines = ir.Builder(), Lines()
        self.row, self.probe = ir.Var("row", ir.I32), ir.Var("probe", ir.I64)
        self.step, self.slot = ir.Var("step", ir.I64), ir.Var("slot", ir.I32)
        self.left = self.lines.op("mul", ir.Special("block_idx"), kernel.block[0])
        # What each variable of the prologue must wait for: 1 is the row, and 2 the probe.
        self.levels: dict[ir.Expr, int] = {self.row: 1, self.probe: 2}
        self.thread = self.of_one_thread(body)
        self.settler = Settler(self.lines, self.step, self.probe, self.is_place)
        env = dict.fromkeys(ir.assigned(self.thread)) | {x: Line(self.left, slope=1)}
        self.interior = self.settler.body(self.thread, env, last=True)  # type: ignore[arg-type]

    def of_one_thread(self, body: ir.Body) -> ir.Body:
        """It may run again and again, and knows its row by `self.row`."""
        _, height, depth = self.kernel.block
        row = op("and", self.row, 1023)  # tells the writer that it is not negative
        places = {1: op("rem", row, height) if depth > 1 else row, 2: op("div", row, height)}

        def place(expr: ir.Expr) -> ir.Expr:
            if isinstance(expr, ir.Special) and expr.name == "thread_idx":
                return ir.cast(places[expr.axis], expr.type)
            return expr

        body = remove_dead_code(ir.substitute(without_returns(body), place))
        unset = Liveness(ir.Var("unused", ir.BOOL)).at_start(body) - {self.x, self.row}
        zeros = (ir.Assign(v, ir.const(v.type, 0)) for v in ir.variables(body) if v in unset)
        return *zeros, *body

    def level(self, leaf: ir.Expr) -> int:
        for stmt in self.lines.prologue.b.statements[len(self.levels) - 2 :]:
            assert isinstance(stmt, ir.Assign)
            self.levels[stmt.var] = max([0, *map(self.levels.__getitem__, ir.reads(stmt))])
        return self.levels.get(leaf, 0)

    def is_place(self, leaf: ir.Expr) -> bool:
        return self.level(leaf) > 0

    def interval(self, bounds: Bounds, start: ir.Expr, stop: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """The int32 ends of the steps from `start` to `stop` that pass. They may be crossed."""
        lines = self.lines
        start, stop = (lines.named(ir.cast(end, ir.I64)) for end in (start, stop))
        lows, highs = lines.interval(bounds)
        low = lines.extreme("max", sorted([start, *lows], key=self.level))
        high = lines.extreme("min", sorted([stop, *highs], key=self.level))
        low = lines.op("min", low, stop)
        return lines.named(ir.cast(low, ir.I32)), lines.named(ir.cast(high, ir.I32))

    def busy(self, length: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """The steps outside these fail a guard, and so do nothing."""
        lines, settler = self.lines, self.settler
        needed: Bounds = {}
        exact: Bounds = {}
        for known, outcome in (part for guard in settler.guards for part in _parts(*guard)):
            if isinstance(known, Test) and known.name in ("lt", "le"):
                sides = [side for side in known.args if isinstance(side, Line) and not side.assumed]
                if len(sides) == 2 and sides[0].type.bits == 32:
                    a, b = sides if outcome else sides[::-1]
                    strict = outcome == (known.name == "lt")
                    needed = both(needed, lines.apart(a, b, int(strict), lines.always))
                    exact = both(exact, lines.unwrapped(a), lines.unwrapped(b))
        zero = lines.op("min", length, 0)  # of no known alignment, like the steps that follow it
        low, high = self.interval(exact, zero, length)
        none_wraps = lines.op("and", lines.op("eq", low, 0), lines.op("eq", high, length))
        ends = zip(self.interval(needed, zero, length), (zero, length), strict=True)
        first, end = (lines.named(ir.select(none_wraps, *pair)) for pair in ends)
        return first, end

    def repeatable(self) -> ir.Expr:
        """Whether a thread may run twice, so that an interior can end with a whole vector."""
        body, settler = self.interior, self.settler
        written, read = ir.written_buffers(body), ir.read_buffers(body)
        has_many_edges = self.kernel.threads > self.kernel.block[0] or settler.guessed
        if settler.uses_low_bits or not has_many_edges:
            return ir.FALSE
        if any(buffer.space == "global" for buffer in written & read):
            return ir.FALSE
        return self.lines.named(disjoint(written, read, ir.buffers(body)))

    def assembled(self) -> ir.Body:
        b, lines, lanes = self.b, self.lines, self.lanes
        width, height, depth = self.kernel.block
        interior = self.with_long_indices(gather_stores(self.interior, self.settler, self.schedule))
        first, end = self.busy(lines.op("mul", JOINED, width))
        low, high = self.interval(self.settler.bounds, first, end)
        repeats = self.repeatable()
        if not isinstance(repeats, ir.Const):
            self.schedule.note("overlapping vectors", "no thread reads what it writes")
        prologue = lines.prologue.b.body()
        wanted = [ir.Print(0, (first, end, low, high, repeats, self.left)), *interior]
        prologue = _needed_for(prologue, wanted)

        def compute(level: int) -> None:
            b.emit(*(stmt for stmt in prologue if self.level(stmt.var) == level))

        compute(0)
        b.assign(self.row, op("min", JOINED, 0))
        with b.loop() as rows:
            compute(1)
            at = b.var(first, "at")
            with self.brief_loop() as stretches:
                b.break_unless(op("lt", at, end), stretches)
                b.assign(self.probe, ir.cast(op("add", at, lanes // 2), ir.I64))
                compute(2)
                start = b.var(op("max", low, at), "start")
                b.assign(start, ir.select(repeats, start, self.rounded(op("add", start, lanes - 1))))
                stop = b.var(ir.select(repeats, high, self.rounded(high)), "stop")
                found = b.let(op("le", op("add", start, lanes), stop))
                later = op("min", self.rounded(op("add", at, _EDGE_VECTORS * lanes)), end)
                self.edge(at, b.let(ir.select(found, start, later)))
                with b.if_(found):
                    self.inside(interior, start, stop)
                    b.assign(at, stop)
            b.assign(self.row, op("add", self.row, 1))
            b.break_unless(op("lt", self.row, height * depth), rows)
        return b.body()

    @contextmanager
    def brief_loop(self) -> Iterator[ir.Label]:
        with self.b.loop() as label:
            yield label
        self.schedule.brief.add(label)

    def rounded(self, step: ir.Expr) -> ir.Expr:
        return op("and", step, -self.lanes)

    def enter(self, step: ir.Expr, is_round: bool) -> None:
        """Gives the lanes the threads from `step` on, in a form whose range the writer can see."""
        b = self.b
        base = op("and", op("add", self.left, step), ir.WIDE - 1)
        if is_round and not self.kernel.block[0] % self.lanes:
            base = op("mul", op("div", base, self.lanes), self.lanes)
        b.assign(self.x, op("add", base, _LANE))
        b.assign(self.slot, op("add", op("add", op("mul", self.row, MAX_STEPS), step), _LANE))

    def edge(self, at: ir.Var, stop: ir.Expr) -> None:
        """Runs the threads from `at` to `stop` as they were written."""
        b, body = self.b, self.finished(self.thread)
        with self.brief_loop() as vectors:
            b.break_unless(op("lt", at, stop), vectors)
            base = b.let(self.rounded(at))
            self.enter(base, is_round=True)
            step = op("add", base, _LANE)
            present = op("and", op("le", at, step), op("lt", step, stop))
            match body:
                case (*before, ir.If(guard, work, ())) if _only_assigns(before):
                    b.emit(*before, ir.If(op("and", present, guard), work))
                case _:
                    b.emit(ir.If(present, body))
            if not self.settler.guessed:
                self.schedule.fallbacks.add(b.statements[-1])
            b.assign(at, op("min", op("add", base, self.lanes), stop))

    def inside(self, interior: ir.Body, start: ir.Expr, stop: ir.Expr) -> None:
        """Only the first and last vectors may be out of line, and overlap their neighbours."""
        b = self.b
        step, even, last = (
            b.var(ir.cast(value, ir.I64), "step")
            for value in (start, self.rounded(start), op("sub", stop, self.lanes))
        )
        with self.brief_loop() as vectors:
            self.enter(ir.cast(step, ir.I32), is_round=self.settler.uses_low_bits)
            b.assign(self.step, op("add", step, ir.cast(_LANE, ir.I64)))
            body = self.finished(remove_dead_code(interior))
            self.schedule.streamable |= streamable(body)
            b.emit(*body)
            b.break_unless(op("lt", step, last), vectors)
            b.assign(even, op("add", even, self.lanes))
            b.assign(step, op("min", even, last))

    def finished(self, body: ir.Body) -> ir.Body:
        def with_slot(stmt: ir.Stmt) -> ir.Body:
            is_check = isinstance(stmt, ir.Check)
            return (replace(stmt, values=(*stmt.values, self.slot)) if is_check else stmt,)

        return merge_checks(ir.rewrite(body, with_slot))

    def with_long_indices(self, body: ir.Body) -> ir.Body:
        """An int64 index cannot wrap, so LLVM keeps a pointer for it. No valid index would wrap."""

        def change(stmt: ir.Stmt) -> ir.Body:
            line, address = self.settler.indices.get(stmt), ir.address_of(stmt)
            if not (line and address and line.slope) or line.sweeps:
                return (stmt,)
            if address.buffer.space != "global" or address.scale < address.buffer.element.size:
                return (stmt,)
            line = line._replace(start=self.lines.named(ir.cast(line.start, ir.I64)))
            address = address._replace(index=self.lines.at(line, self.step))
            return (replace(stmt, address=address),)  # type: ignore[call-arg]

        return ir.rewrite(body, change)


def _parts(known: Known, outcome: bool) -> Iterator[tuple[Known, bool]]:
    """The tests that must each have an outcome for this one to."""
    if isinstance(known, Test) and known.name == "not":
        yield from _parts(known.args[0], not outcome)
    elif isinstance(known, Test) and known.name == ("and" if outcome else "or"):
        for arg in known.args:
            yield from _parts(arg, outcome)
    else:
        yield known, outcome


def _only_assigns(body: list[ir.Stmt]) -> bool:
    return all(isinstance(stmt, ir.Assign) for stmt in body)


def _needed_for(prologue: ir.Body, users: list[ir.Stmt]) -> list[ir.Assign]:
    own, kept = set(ir.assigned(prologue)), remove_dead_code((*prologue, *users))
    return [stmt for stmt in kept if isinstance(stmt, ir.Assign) and stmt.var in own]
