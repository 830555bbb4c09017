"""Finds the *interior* of a row: the threads that pass every check, and go one way at every edge.

Steps count threads from the left end of the joined blocks. All but `body` is known before the first
of them runs, and is computed in `lines.prologue`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle.compiler.passes.common.simplify import remove_dead_code
from treadle_cpu.codegen.index_splitting import Env, IndexSplitter, Known, Test
from treadle_cpu.codegen.lines import Bounds, Line, Lines, both
from treadle_cpu.codegen.rows.branches import without_masks
from treadle_cpu.codegen.rows.records import flatten_records, gather_stores
from treadle_cpu.codegen.schedule import ADDRESS, JOINED, Schedule, disjoint
from treadle_cpu.codegen.streaming import streamed_stores

_ALIGNED = 512  # threads in a row that is worth aligning, at the price of one more vector
_STREAMED = 1000  # threads in a row whose stores may bypass the caches


class Position(NamedTuple):
    """The variables that say where a vector is. `at` is the first step that has not run."""

    z: ir.Var
    y: ir.Var
    at: ir.Var
    x: ir.Var  # in the grid
    step: ir.Var


class Steps(NamedTuple):
    """There are none unless `test` holds. The ends are int32, and may be crossed."""

    test: ir.Expr
    start: ir.Expr
    stop: ir.Expr


class Interior:
    """`kernel` is one thread's work, in terms of `position`."""

    def __init__(self, kernel: ir.Kernel, position: Position, lanes: int) -> None:
        self.kernel, self.position, self.lanes, self.lines = kernel, position, lanes, Lines()
        self.left = self.lines.op("mul", ir.Special("block_idx"), kernel.block[0])
        self.levels: dict[ir.Expr, int] = {var: n for n, var in enumerate(position[:3], 1)}
        probe = self.lines.op("add", position.at, lanes // 2)
        self.splitter = IndexSplitter(self.lines, position.step, probe, lambda x: self.level(x) > 0)
        env: Env = {**dict.fromkeys(ir.assigned(kernel.body)), position.x: Line(self.left, slope=1)}
        self.body = self.splitter.body(kernel.body, env, last=True)

    def complete(self, schedule: Schedule, may_stream: bool) -> None:
        """Improves the body, which may add to its bounds, and then works out where it can run."""
        lines, splitter = self.lines, self.splitter
        body = without_masks(self.body, splitter, schedule)
        body = flatten_records(body, splitter, self.position.x, self.lanes, schedule)
        body = gather_stores(body, splitter, schedule)
        self.busy = self.busy_steps(lines.op("mul", JOINED, self.kernel.block[0]))
        length = lines.op("sub", self.busy.stop, self.busy.start)
        self.origin = self.aligning(body, lines.op("le", _ALIGNED, length))
        self.body = remove_dead_code(splitter.with_long_indices(body))
        large = streamed_stores(replace(self.kernel, body=self.body)) if may_stream else {}
        is_large = next(iter(large.values()), ir.FALSE)
        self.streams = lines.op("and", lines.op("le", _STREAMED, length), is_large)
        # A line that is both streamed and stored is written slowly.
        repeats = lines.op("and", self.repeatable(), lines.op("not", self.streams))
        if not isinstance(repeats, ir.Const) or repeats.value:
            schedule.note("overlapping vectors", "no thread reads what it writes")
        self.steps = self.whole_vectors(repeats)

    def level(self, leaf: ir.Expr) -> int:
        """Which of z, y and `at` it must wait for, from 1 to 3, or 0 for none."""
        for stmt in self.lines.prologue.b.statements[len(self.levels) - 3 :]:
            assert isinstance(stmt, ir.Assign)
            self.levels[stmt.var] = max([0, *map(self.levels.__getitem__, ir.reads(stmt))])
        return self.levels.get(leaf, 0)

    def follows_probe(self, *leaves: ir.Expr) -> bool:
        return max(map(self.level, leaves)) == self.level(self.position.at)

    def prologues(self) -> list[list[ir.Stmt]]:
        """What to compute at each level."""
        results = ir.Print(0, (*self.busy, *self.steps, self.left, self.origin, self.streams))
        found: list[list[ir.Stmt]] = [[], [], [], []]
        own = ir.assigned(prologue := self.lines.prologue.b.body())
        for stmt in remove_dead_code((*prologue, results, *self.body)):
            if isinstance(stmt, ir.Assign) and stmt.var in own:
                found[self.level(stmt.var)].append(stmt)
        return found

    def passing(self, bounds: Bounds, start: ir.Expr, stop: ir.Expr) -> Steps:
        """Of the steps from `start` to `stop`."""
        lines = self.lines

        def combined(name: str, *values: ir.Expr) -> ir.Expr:
            return lines.extreme(name, sorted(values, key=self.level))  # the outermost first

        start, stop = (lines.named(ir.cast(end, ir.I64)) for end in (start, stop))
        tests, lows, highs = lines.interval(bounds)
        ends = lines.op("min", combined("max", start, *lows), stop), combined("min", stop, *highs)
        low, high = (lines.named(ir.cast(end, ir.I32)) for end in ends)
        return Steps(combined("and", lines.always, *tests), low, high)

    def busy_steps(self, length: ir.Expr) -> Steps:
        """Those outside these fail a guard, and so do nothing."""
        lines, test = self.lines, self.lines.always
        needed: Bounds = {}
        exact: Bounds = {}
        for known, outcome in (part for guard in self.splitter.guards for part in _parts(*guard)):
            flat = known.flat if isinstance(known, Test) else known
            if flat and not flat.assumed:
                test = lines.op("and", test, flat.start if outcome else op("not", flat.start))
            elif isinstance(known, Test) and known.name in ("lt", "le"):
                a, b = known.args[:: 1 if outcome else -1]
                assert isinstance(a, Line) and isinstance(b, Line)
                if a.type.bits == 32 and not (a.assumed or b.assumed):
                    strict = outcome == (known.name == "lt")
                    needed = both(needed, lines.apart(a, b, int(strict), lines.always))
                    exact = both(exact, lines.unwrapped(a), lines.unwrapped(b))
        last = lines.op("sub", ir.cast(length, ir.I64), 1)
        none_wraps = lines.extreme("and", [lines.always, *lines.hold_until(exact, last)])
        whole = lines.named(unknown_zero()), length
        ends = zip(self.passing(needed, *whole)[1:], whole, strict=True)
        return Steps(test, *(lines.named(ir.select(none_wraps, *pair)) for pair in ends))

    def whole_vectors(self, repeats: ir.Expr) -> Steps:
        """The interior that holds the probe, or if that has no part in it, the only one."""
        lines, lanes = self.lines, self.lanes
        test, start, stop = self.passing(self.splitter.bounds, self.busy.start, self.busy.stop)
        if self.follows_probe(test, start, stop):
            start = lines.op("max", start, self.position.at)
        start = lines.named(ir.select(repeats, start, self.rounded(op("add", start, lanes - 1))))
        stop = lines.named(ir.select(repeats, stop, self.rounded(stop)))
        return Steps(lines.op("and", op("le", op("add", start, lanes), stop), test), start, stop)

    def rounded(self, step: ir.Expr) -> ir.Expr:
        """Down to where a vector starts."""
        return op("add", op("and", op("sub", step, self.origin), -self.lanes), self.origin)

    def aligning(self, body: ir.Body, is_long: ir.Expr) -> ir.Expr:
        """A step at which a vector should start: in a long row, one whose store is aligned."""
        if self.splitter.uses_low_bits:
            return ir.const(ir.I32, 0)
        for stmt in body:
            line = self.splitter.indices.get(stmt)
            if isinstance(stmt, ir.Store) and line and line.slope == 1:
                buffer, _, scale, offset = stmt.address
                if scale == stmt.value.type.size and not self.follows_probe(line.start):
                    address = op("add", ir.cast(ir.Op(ADDRESS, ir.I64, (buffer,)), ir.I32), offset)
                    first = ir.cast(self.lines.first(line), ir.I32)
                    element = op("add", op("shr", address, scale.bit_length() - 1), first)
                    return self.lines.named(ir.select(is_long, op("neg", element), self.busy.start))
        return self.busy.start

    def repeatable(self) -> ir.Expr:
        """Whether a thread may run twice, so that an interior can end with a whole vector."""
        written, read = ir.written_buffers(self.body), ir.read_buffers(self.body)
        has_many_edges = self.kernel.threads > self.kernel.block[0] or self.splitter.guessed
        if self.splitter.uses_low_bits or not has_many_edges:
            return ir.FALSE
        if any(buffer.space == "global" for buffer in written & read):
            return ir.FALSE
        return disjoint(written, read, ir.buffers(self.body))


def unknown_zero() -> ir.Expr:
    """A counter that starts as the constant costs the writer a retry, to learn that it is odd."""
    return op("min", JOINED, 0)


def _parts(known: Known, outcome: bool) -> Iterator[tuple[Known, bool]]:
    """The tests that must each have an outcome for this one to."""
    if isinstance(known, Test) and known.name == "not":
        yield from _parts(known.args[0], not outcome)
    elif isinstance(known, Test) and known.name == ("and" if outcome else "or"):
        for arg in known.args:
            yield from _parts(arg, outcome)
    else:
        yield known, outcome
