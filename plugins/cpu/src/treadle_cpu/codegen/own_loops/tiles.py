"""Rewrites a loop in which each lane walks its own run of memory, to go through transposed tiles.

A tile holds a stretch of every lane's run, with the lanes' elements side by side, so a trip makes
a vector access where it made a gather. Each lane still makes its own trips, in order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle_cpu.codegen.lines import MAX_STEPS, Line, both
from treadle_cpu.codegen.liveness import read_before_set
from treadle_cpu.codegen.own_loops.trips import Trips
from treadle_cpu.codegen.schedule import EVERY, Schedule, disjoint

PIECE_BYTES = 16  # what is read of a run at once
_STRETCH = 32  # elements of a run in a tile, or twice as many if all tiles then stay cached
_CACHED_BYTES = 16 << 10
_KEPT_STRETCH = 512  # a whole run of up to this many is one tile, if it will be wanted again
_MAX_RUNS = 6
_LANE = ir.Special("lane")


@dataclass(frozen=True, eq=False, slots=True)
class Transfer(ir.Prefetch):
    """Moves `length` elements from each lane's address on to `tile`, or with `stores` from it.

    Where `unchanging` holds, a tile that has these elements already is left as it is.
    """

    tile: ir.Buffer
    length: ir.Var
    stores: bool = False
    unchanging: ir.Expr = ir.FALSE


class Run(NamedTuple):
    buffer: ir.Buffer
    offset: int
    type: ir.Type
    line: Line


class TiledLoop(Trips):
    """For a loop that all lanes enter."""

    def run_of(self, stmt: ir.Stmt) -> Run | None:
        line = self.splitter.indices.get(stmt)
        if not (isinstance(stmt, ir.Load | ir.Store) and line and line.slope == 1):
            return None
        type = stmt.var.type if isinstance(stmt, ir.Load) else stmt.value.type
        buffer, (_, _, scale, offset) = stmt.address.buffer, stmt.address
        fits = buffer.space == "global" and scale == type.size and type is not ir.BOOL
        return Run(buffer, offset, type, line) if fits else None

    def has_other_gathers(self) -> bool:
        return any(ir.address_of(s) and s not in self.splitter.indices for s in ir.walk(self.body))

    def carried(self) -> set[ir.Var]:
        """What a trip hands to the next, but for the counter."""
        return {*ir.assigned(self.body)} & {*read_before_set(self.body)}

    def suits_one_thread(self, reassociates: bool) -> bool:
        """Whether a thread's own trips can be the lanes of a vector, which LLVM then makes."""
        carried = self.carried()
        readers = Counter(var for stmt in self.body for var in ir.reads(stmt))
        for stmt in self.body:
            line = self.splitter.indices.get(stmt)
            if isinstance(stmt, ir.Load | ir.Store) and line:
                if not (self.run_of(stmt) or (isinstance(stmt, ir.Load) and not line.moves)):
                    return False
            elif not isinstance(stmt, ir.Assign):
                return False
            if (var := ir.target(stmt)) and var in carried:
                names = ("add",) * reassociates if var.type.is_float else ("add", "min", "max")
                if not (isinstance(stmt, ir.Assign) and isinstance(value := stmt.value, ir.Op)):
                    return False
                if not (value.op in names and var in value.args):
                    return False
                if readers[var] > 1 or ir.assigned(self.body)[var] > 1:
                    return False
        written = ir.written_buffers(self.body)
        runs = {
            self.run_of(s) for s in self.body if (a := ir.address_of(s)) and a.buffer in written
        }
        return len(runs) == len(written)

    def runs(self, is_scattered: Callable[[Run], bool]) -> list[Run]:
        """Those that every trip touches, and that can be moved to an end of a stretch."""
        used: dict[ir.Buffer, set[Run | None]] = {}
        for stmt in ir.walk(self.body):
            if address := ir.address_of(stmt):
                used.setdefault(address.buffer, set()).add(self.run_of(stmt))
        # A check that is left may guard what follows it, and its fault must not lose a store.
        safe = tuple(takewhile(lambda stmt: not ir.holds([stmt], ir.Check), self.body))
        written = ir.written_buffers(self.body)
        return [
            run
            for run in dict.fromkeys(filter(None, map(self.run_of, safe if self.stop else ())))
            if run.buffer not in written or (used[run.buffer] == {run} and safe == self.body)
            if is_scattered(run)
        ][:_MAX_RUNS]

    def leading_trips(
        self,
        tiles: dict[Run, ir.Buffer],
        kept: dict[Run, ir.Expr],
        lanes: int,
        schedule: Schedule,
        most: int,
    ) -> ir.Body:
        """The trips that all lanes make and pass. The loop itself must follow, for the rest.

        `kept` has the runs that are wanted again, each with the test that nothing changes it.
        If there are over `most` such trips, it makes none.
        """
        b, lines, counter = ir.Builder(self.loop.pos), self.lines, self.count.counter
        buffers, written = ir.buffers(self.body), ir.written_buffers(self.body)
        tiled = {run.buffer for run in tiles}
        apart = disjoint(tiled, written, buffers), disjoint(tiled & written, {*buffers}, buffers)
        assert self.stop
        own = lines.less(self.counter, self.stop, strict=True)
        bounds = both(self.splitter.bounds, own, *map(lines.holds, apart))
        tests, lows, highs = lines.interval(bounds)
        piece = PIECE_BYTES // min(run.type.size for run in tiles)
        has_room = 2 * _STRETCH * lanes * sum(run.type.size for run in tiles) <= _CACHED_BYTES
        stretch = _STRETCH * (2 if has_room else 1)
        whole = _KEPT_STRETCH if kept else stretch + piece
        with b.loop() as rounds:
            b.emit(*lines.prologue.b.statements)
            trips = b.var(ir.const(ir.I64, MAX_STEPS), "trips")
            for high in highs:
                b.assign(trips, op("min", trips, b.warp("min", ir.I64, high)))
            for test in (*tests, *(op("le", low, 0) for low in lows)):
                b.break_unless(ir.Op(EVERY, ir.BOOL, (test,)), rounds)
            b.break_unless(op("and", op("le", piece, trips), op("le", trips, most)), rounds)
            b.assign(self.step, ir.const(ir.I64, 0))
            with b.loop() as stretches:
                left = b.let(ir.cast(op("sub", trips, self.step), ir.I32))
                length = b.var(ir.select(op("le", left, whole), left, ir.const(ir.I32, stretch)))
                moves = {
                    run: Transfer(self.address(b, run), tile, length) for run, tile in tiles.items()
                }
                for run in self.touched(tiles, ir.Load):
                    b.emit(replace(moves[run], unchanging=kept.get(run, ir.FALSE)))
                cell = b.var(ir.const(ir.I64, 0), "cell")
                with b.loop() as label:
                    b.emit(*self.on_tiles(tiles, op("add", cell, ir.cast(_LANE, ir.I64))))
                    for var, amount in ((counter, 1), (self.step, 1), (cell, lanes)):
                        b.assign(var, op("add", var, amount))
                    b.break_unless(op("lt", cell, op("mul", ir.cast(length, ir.I64), lanes)), label)
                schedule.brief.add(label)
                b.emit(*(replace(moves[run], stores=True) for run in self.touched(tiles, ir.Store)))
                b.break_unless(op("lt", self.step, trips), stretches)
            b.break_unless(op("eq", trips, MAX_STEPS), rounds)
        return b.body()

    def address(self, b: ir.Builder, run: Run) -> ir.Address:
        index = b.let(self.lines.at(run.line, self.step), "index")
        return ir.Address(run.buffer, index, run.type.size, run.offset)

    def touched(self, tiles: dict[Run, ir.Buffer], kind: type) -> list[Run]:
        runs = {self.run_of(stmt) for stmt in ir.walk(self.body) if isinstance(stmt, kind)}
        return [run for run in tiles if run in runs]

    def on_tiles(self, tiles: dict[Run, ir.Buffer], cell: ir.Expr) -> ir.Body:
        def change(stmt: ir.Stmt) -> ir.Body:
            if isinstance(stmt, ir.Load | ir.Store) and (run := self.run_of(stmt)) in tiles:
                return (replace(stmt, address=ir.Address(tiles[run], cell, run.type.size)),)
            return (stmt,)

        return ir.rewrite(self.body, change)


def new_tile(type: ir.Type, lanes: int) -> ir.Buffer:
    return ir.Buffer("tile", "shared", type, _KEPT_STRETCH * lanes)
