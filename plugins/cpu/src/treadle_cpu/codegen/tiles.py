"""Rewrites a loop in which each lane walks its own run of memory, to go through transposed tiles.

A tile holds a stretch of every lane's run, with the lanes' elements side by side, so a trip makes
a vector access where it made a gather. Each lane still makes its own trips, in order.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle_cpu.codegen.lines import MAX_STEPS, Line, Lines, both
from treadle_cpu.codegen.schedule import Schedule, disjoint
from treadle_cpu.codegen.settling import Settler
from treadle_cpu.codegen.versions import Count

PIECE_BYTES = 16  # what is read of a run at once
_STRETCH = 64  # elements of a run in a tile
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


class TiledLoop:
    """For an innermost loop that counts in ones, and that all lanes enter."""

    def __init__(self, loop: ir.Loop, count: Count) -> None:
        self.loop, self.count, self.lines = loop, count, Lines()
        self.step = ir.Var("step", ir.I64)
        self.settler = settler = Settler(self.lines, self.step)
        counter = Line(self.lines.prologue.b.var(count.counter, "origin"), slope=1)
        env = dict.fromkeys(ir.assigned(loop.body)) | {count.counter: counter}
        stop = settler.evaluate(count.stop, env, usual=False)[1]  # type: ignore[arg-type]
        self.counts = isinstance(stop, Line) and settler.require(self.lines.less(counter, stop, True))
        self.body = settler.body(loop.body[1:-1], env)  # type: ignore[arg-type]

    def run_of(self, stmt: ir.Stmt) -> Run | None:
        line = self.settler.indices.get(stmt)
        if not (isinstance(stmt, ir.Load | ir.Store) and line and line.slope == 1):
            return None
        type, address = stmt.var.type if isinstance(stmt, ir.Load) else stmt.value.type, stmt.address
        fits = address.buffer.space == "global" and address.scale == type.size
        return Run(address.buffer, address.offset, type, line) if fits and type is not ir.BOOL else None

    def has_other_gathers(self) -> bool:
        return any(ir.address_of(s) and s not in self.settler.indices for s in ir.walk(self.body))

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
            for run in dict.fromkeys(filter(None, map(self.run_of, safe if self.counts else ())))
            if run.buffer not in written or (used[run.buffer] == {run} and safe == self.body)
            if is_scattered(run)
        ][:_MAX_RUNS]

    def leading_trips(
        self, tiles: dict[Run, ir.Buffer], kept: dict[Run, ir.Expr], lanes: int, schedule: Schedule
    ) -> ir.Body:
        """The trips that all lanes make and pass. The loop itself must follow, for the rest.

        `kept` has the runs that are wanted again, each with the test that nothing changes it.
        """
        b, lines, counter = ir.Builder(self.loop.pos), self.lines, self.count.counter
        buffers, written = ir.buffers(self.body), ir.written_buffers(self.body)
        tiled = {run.buffer for run in tiles}
        apart = disjoint(tiled, written, buffers), disjoint(tiled & written, {*buffers}, buffers)
        lows, highs = lines.interval(both(self.settler.bounds, *map(lines.holds, apart)))
        piece = PIECE_BYTES // min(run.type.size for run in tiles)
        whole = _KEPT_STRETCH if kept else _STRETCH + piece
        with b.loop() as rounds:
            b.emit(*lines.prologue.b.statements)
            trips = b.var(ir.const(ir.I64, MAX_STEPS), "trips")
            for high in highs:
                b.assign(trips, op("min", trips, b.warp("min", ir.I64, high)))
            for low in lows:
                b.break_unless(op("le", b.warp("max", ir.I64, low), 0), rounds)
            b.break_unless(op("le", piece, trips), rounds)
            b.assign(self.step, ir.const(ir.I64, 0))
            with b.loop() as stretches:
                left = b.let(ir.cast(op("sub", trips, self.step), ir.I32))
                length = b.var(ir.select(op("le", left, whole), left, ir.const(ir.I32, _STRETCH)))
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
