"""Runs blocks that lie side by side as one wide block, a row of threads at a time.

Most of a row is *interior*: its threads pass every check and go the same way at every edge. One
calculation finds those, and they run in a loop with no tests and no masks. The others run the
kernel as it was, so they report the same faults.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle.compiler.passes.common.breaks import without_returns
from treadle.compiler.passes.common.simplify import remove_dead_code
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen import axes, budgets
from treadle_cpu.codegen.axes import Follows
from treadle_cpu.codegen.coordinates import in_grid
from treadle_cpu.codegen.geometry import Geometry, lanes_for
from treadle_cpu.codegen.lines import MAX_STEPS, Bounds, Line, Lines, both
from treadle_cpu.codegen.liveness import Liveness
from treadle_cpu.codegen.merged_checks import merge_checks
from treadle_cpu.codegen.records import flatten_records, gather_stores
from treadle_cpu.codegen.schedule import ADDRESS, JOINED, Schedule, disjoint
from treadle_cpu.codegen.settling import Known, Settler, Test
from treadle_cpu.codegen.streaming import streamed_stores
from treadle_cpu.codegen.versions import counter_of
from treadle_cpu.target import Target

_NARROWEST = 8  # threads in x; narrower blocks may well be alone in their rows
_EDGE_VECTORS = 16  # after which the interior is looked for again
_ALIGNED = 12  # vectors in a row that is worth aligning
_STREAMED = 1000  # threads in a row whose stores may bypass the caches
_STRETCH = 3  # the level of the innermost loop around the vectors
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
    kernel: ir.Kernel, target: Target, schedule: Schedule
) -> tuple[ir.Kernel, Geometry] | str:
    """The kernel for one vector that goes through `JOINED` blocks, or why there is none."""
    x, lanes = ir.Var("x", ir.I32), lanes_for(kernel, target)
    if (body := in_grid(kernel.body, 0, kernel.block[0], x)) is None:
        return "it tells one block from the next"
    if x not in ir.expressions(body):
        return "its threads all do the same"
    rows = _Rows(kernel, body, x, lanes, schedule)
    if rows.settler.uses_low_bits and kernel.block[0] % lanes:
        return "its indices are regular only in whole blocks"
    geometry = Geometry(kernel.block, lanes, MAX_STEPS, joins=MAX_STEPS // kernel.block[0])
    return replace(kernel, body=rows.assembled(may_stream=target.is_x86)), geometry


class _Steps(NamedTuple):
    """There are none unless `test` holds. The ends are int32, and may be crossed."""

    test: ir.Expr
    start: ir.Expr
    stop: ir.Expr


class _Rows:
    """Steps count threads from the left end of the joined blocks."""

    def __init__(
        self, kernel: ir.Kernel, body: ir.Body, x: ir.Var, lanes: int, schedule: Schedule
    ) -> None:
        self.kernel, self.x, self.lanes, self.schedule = kernel, x, lanes, schedule
        self.b, self.lines = ir.Builder(), Lines()
        self.z, self.y, self.at = (ir.Var(name, ir.I32) for name in ("z", "y", "at"))
        self.step, self.slot = ir.Var("step", ir.I64), ir.Var("slot", ir.I32)
        self.left = self.lines.op("mul", ir.Special("block_idx"), kernel.block[0])
        # The loops that each variable of the prologue must be in. `at` is the next step.
        self.levels: dict[ir.Expr, int] = {self.z: 1, self.y: 2, self.at: _STRETCH}
        self.origin = ir.const(ir.I32, 0)
        self.thread = self.of_one_thread(body)
        probe = self.lines.op("add", self.at, lanes // 2)
        self.settler = Settler(self.lines, self.step, probe, self.is_place)
        env = dict.fromkeys(ir.assigned(self.thread)) | {x: Line(self.left, slope=1)}
        self.interior = self.settler.body(self.thread, env, last=True)  # type: ignore[arg-type]

    @property
    def has_many_edges(self) -> bool:
        return self.kernel.threads > self.kernel.block[0] or self.settler.guessed

    def of_one_thread(self, body: ir.Body) -> ir.Body:
        """It may run again and again, and knows its row by `self.y` and `self.z`."""
        places = {1: op("and", self.y, 1023), 2: op("and", self.z, 1023)}  # the writer sees a range

        def place(expr: ir.Expr) -> ir.Expr:
            if isinstance(expr, ir.Special) and expr.name == "thread_idx":
                return ir.cast(places[expr.axis], expr.type)
            return expr

        body = remove_dead_code(ir.substitute(without_returns(body), place))
        unset = Liveness(ir.Var("unused", ir.BOOL)).at_start(body) - {self.x, self.y, self.z}
        zeros = (ir.Assign(v, ir.const(v.type, 0)) for v in ir.variables(body) if v in unset)
        return *zeros, *body

    def level(self, leaf: ir.Expr) -> int:
        for stmt in self.lines.prologue.b.statements[len(self.levels) - _STRETCH :]:
            assert isinstance(stmt, ir.Assign)
            self.levels[stmt.var] = max([0, *map(self.levels.__getitem__, ir.reads(stmt))])
        return self.levels.get(leaf, 0)

    def is_place(self, leaf: ir.Expr) -> bool:
        return self.level(leaf) > 0

    def interval(self, bounds: Bounds, start: ir.Expr, stop: ir.Expr) -> _Steps:
        """The steps from `start` to `stop` that pass. What is known soonest is combined first."""
        lines = self.lines
        start, stop = (lines.named(ir.cast(end, ir.I64)) for end in (start, stop))
        tests, lows, highs = lines.interval(bounds)
        test, low, high = (
            lines.extreme(name, sorted(values, key=self.level))
            for name, values in (
                ("and", [lines.always, *tests]),
                ("max", [start, *lows]),
                ("min", [stop, *highs]),
            )
        )
        low = lines.op("min", low, stop)
        return _Steps(test, *(lines.named(ir.cast(end, ir.I32)) for end in (low, high)))

    def busy(self, length: ir.Expr) -> _Steps:
        """The steps outside these fail a guard, and so do nothing."""
        lines, settler = self.lines, self.settler
        needed: Bounds = {}
        exact: Bounds = {}
        zero = lines.op("min", length, 0)  # of no known alignment, like the steps that follow it
        busy = _Steps(lines.always, zero, length)
        for known, outcome in (part for guard in settler.guards for part in _parts(*guard)):
            flat = known.flat if isinstance(known, Test) else known
            if flat and not flat.assumed:
                holds = flat.start if outcome else lines.op("not", flat.start)
                busy = busy._replace(test=lines.op("and", busy.test, holds))
            elif isinstance(known, Test) and known.name in ("lt", "le"):
                a, b = known.args[:: 1 if outcome else -1]
                assert isinstance(a, Line) and isinstance(b, Line)
                if a.type.bits == 32 and not (a.assumed or b.assumed):
                    strict = outcome == (known.name == "lt")
                    needed = both(needed, lines.apart(a, b, int(strict), lines.always))
                    exact = both(exact, lines.unwrapped(a), lines.unwrapped(b))
        last = lines.op("sub", ir.cast(length, ir.I64), 1)
        none_wraps = lines.extreme("and", [lines.always, *lines.hold_until(exact, last)])
        ends = zip(self.interval(needed, zero, length)[1:], busy[1:], strict=True)
        return _Steps(busy.test, *(lines.named(ir.select(none_wraps, *pair)) for pair in ends))

    def whole_vectors(self, busy: _Steps, streams: ir.Expr) -> _Steps:
        """The interior that holds the probe, or if it has no part in that, the only one."""
        op, lanes, named = self.lines.op, self.lanes, self.lines.named
        found = self.interval(self.settler.bounds, busy.start, busy.stop)
        start = (
            op("max", found.start, self.at)
            if max(map(self.level, found)) == _STRETCH
            else found.start
        )
        # A line that is both streamed and stored is written slowly.
        repeats = op("and", self.repeatable(), op("not", streams))
        rounded = self.rounded(op("add", start, lanes - 1)), self.rounded(found.stop)
        pairs = zip((start, found.stop), rounded, strict=True)
        start, stop = (named(ir.select(repeats, *pair)) for pair in pairs)
        if not isinstance(repeats, ir.Const) or repeats.value:
            self.schedule.note("overlapping vectors", "no thread reads what it writes")
        return _Steps(op("and", op("le", op("add", start, lanes), stop), found.test), start, stop)

    def aligning(self, busy: _Steps, is_long: ir.Expr) -> ir.Expr:
        """A step at which a vector should start: in a long row, where its store is aligned."""
        op, lines = self.lines.op, self.settler.indices
        if self.settler.uses_low_bits:
            return ir.const(ir.I32, 0)
        for stmt in self.interior:
            if isinstance(stmt, ir.Store) and (line := lines.get(stmt)) and line.slope == 1:
                buffer, _, scale, offset = stmt.address
                if scale == stmt.value.type.size and self.level(line.start) < _STRETCH:
                    bytes = op("add", ir.Op(ADDRESS, ir.I32, (buffer,)), ir.const(ir.I32, offset))
                    first = ir.cast(self.lines.first(line), ir.I32)
                    aligned = op("neg", op("add", op("shr", bytes, scale.bit_length() - 1), first))
                    return self.lines.named(ir.select(is_long, aligned, busy.start))
        return busy.start

    def repeatable(self) -> ir.Expr:
        """Whether a thread may run twice, so that an interior can end with a whole vector."""
        body, settler = self.interior, self.settler
        written, read = ir.written_buffers(body), ir.read_buffers(body)
        if settler.uses_low_bits or not self.has_many_edges:
            return ir.FALSE
        if any(buffer.space == "global" for buffer in written & read):
            return ir.FALSE
        return self.lines.named(disjoint(written, read, ir.buffers(body)))

    def assembled(self, may_stream: bool) -> ir.Body:
        b, lines, lanes, at = self.b, self.lines, self.lanes, self.at
        width, height, depth = self.kernel.block
        interior = flatten_records(self.interior, self.settler, self.x, lanes, self.schedule)
        interior = self.settler.with_long_indices(
            gather_stores(interior, self.settler, self.schedule)
        )
        busy = self.busy(lines.op("mul", JOINED, width))
        length = lines.op("sub", busy.stop, busy.start)
        self.origin = self.aligning(busy, lines.op("le", _ALIGNED * lanes, length))
        large = streamed_stores(replace(self.kernel, body=interior)) if may_stream else {}
        streams = lines.op(
            "and", lines.op("le", _STREAMED, length), next(iter(large.values()), ir.FALSE)
        )
        inside = self.whole_vectors(busy, streams)
        users = [ir.Print(0, (*busy, *inside, self.left, self.origin, streams)), *interior]
        prologue = _needed_for(lines.prologue.b.body(), users)

        def compute(level: int) -> None:
            b.emit(*(stmt for stmt in prologue if self.level(stmt.var) == level))

        compute(0)
        with self.counting(self.z, depth):
            compute(1)
            with self.counting(self.y, height):
                compute(2)
                b.assign(at, busy.start)
                with (
                    b.if_(op("and", busy.test, op("lt", at, busy.stop))),
                    self.brief_loop() as label,
                ):
                    compute(_STRETCH)
                    found = b.let(op("and", inside.test, op("le", at, inside.start)))
                    later = op("min", self.rounded(op("add", at, _EDGE_VECTORS * lanes)), busy.stop)
                    self.edge(at, b.let(ir.select(found, inside.start, later)))
                    with b.if_(found):
                        self.inside(interior, inside.start, inside.stop, streams)
                        b.assign(at, inside.stop)
                    b.break_unless(op("lt", at, busy.stop), label)
        return b.body()

    @contextmanager
    def counting(self, var: ir.Var, count: int) -> Iterator[None]:
        b = self.b
        b.assign(var, op("min", JOINED, 0) if count > 1 else ir.const(ir.I32, 0))
        with b.loop() if count > 1 else nullcontext() as label:
            yield
            if label:
                b.assign(var, op("add", var, 1))
                b.break_unless(op("lt", var, count), label)

    @contextmanager
    def brief_loop(self) -> Iterator[ir.Label]:
        with self.b.loop() as label:
            yield label
        self.schedule.brief.add(label)

    def rounded(self, step: ir.Expr) -> ir.Expr:
        """Down to where a vector starts."""
        return op("add", op("and", op("sub", step, self.origin), -self.lanes), self.origin)

    def enter(self, step: ir.Expr) -> None:
        """Gives the lanes the threads from `step` on, in a form whose range the writer can see."""
        b = self.b
        base = op("add", self.left, step)
        if self.settler.uses_low_bits:
            base = op("mul", op("div", op("and", base, ir.WIDE - 1), self.lanes), self.lanes)
        else:  # idle lanes may lie to the left of the grid
            base = op("min", op("max", base, -self.lanes), ir.WIDE)
        b.assign(self.x, op("add", base, _LANE))
        row = op("add", op("mul", self.z, self.kernel.block[1]), self.y)
        b.assign(self.slot, op("add", op("add", op("mul", row, MAX_STEPS), step), _LANE))

    def edge(self, at: ir.Var, stop: ir.Expr) -> None:
        """Runs the threads from `at` to `stop` as they were written."""
        b, body = self.b, self.finished(self.thread)
        with self.brief_loop() as vectors:
            b.break_unless(op("lt", at, stop), vectors)
            base = b.let(self.rounded(at))
            self.enter(base)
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

    def inside(self, interior: ir.Body, start: ir.Expr, stop: ir.Expr, streams: ir.Expr) -> None:
        """Only the first and last vectors may be out of line, and overlap their neighbours."""
        b = self.b
        step, even, last = (
            b.var(ir.cast(value, ir.I64), "step")
            for value in (start, self.rounded(start), op("sub", stop, self.lanes))
        )
        with self.brief_loop() as vectors:
            self.schedule.interior = vectors
            self.enter(ir.cast(step, ir.I32))
            b.assign(self.step, op("add", step, ir.cast(_LANE, ir.I64)))
            body = self.finished(remove_dead_code(interior))
            if isinstance(streams, ir.Var):
                stores = streamed_stores(replace(self.kernel, body=body))
                self.schedule.streamed = dict.fromkeys(stores, streams)
            b.emit(*body)
            b.break_unless(op("lt", step, last), vectors)
            b.assign(even, op("add", even, self.lanes))
            b.assign(step, op("min", even, last))

    def finished(self, body: ir.Body) -> ir.Body:
        def with_slot(stmt: ir.Stmt) -> ir.Body:
            is_check = isinstance(stmt, ir.Check)
            return (replace(stmt, values=(*stmt.values, self.slot)) if is_check else stmt,)

        return merge_checks(ir.rewrite(body, with_slot))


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
