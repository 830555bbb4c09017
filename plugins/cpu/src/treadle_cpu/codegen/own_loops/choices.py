"""Chooses how a warp runs a loop: as a vector, through transposed tiles, or a thread at a time."""

from __future__ import annotations

from collections import Counter

from treadle.compiler import ir
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.effects import MASK, Effects, Env
from treadle_cpu.codegen.gathers import Place
from treadle_cpu.codegen.geometry import sees_warps
from treadle_cpu.codegen.lines import MAX_STEPS
from treadle_cpu.codegen.liveness import Live, Liveness
from treadle_cpu.codegen.own_loops.costs import trip_costs
from treadle_cpu.codegen.own_loops.serial import SerialLoops
from treadle_cpu.codegen.own_loops.tiles import PIECE_BYTES, Run, TiledLoop, new_tile
from treadle_cpu.codegen.own_loops.trips import Trips
from treadle_cpu.codegen.schedule import disjoint
from treadle_cpu.codegen.versions import count_of

_SHORT_RUN = 63  # trips; a vector along so few would leave many to scalar code


class LoopChoices(SerialLoops):
    def __init__(self, effects: Effects, liveness: Liveness) -> None:
        super().__init__(effects, liveness)
        self.schedule = effects.schedule
        self.chosen: list[ir.Loop] = []  # the loops that are being written, outermost first
        self.is_serial: dict[ir.Loop, bool] = {}
        self.tiled: dict[ir.Loop, ir.Body] = {}  # not by label, which unrolled copies share
        self.tiles: dict[tuple[object, ...], ir.Buffer] = {}

    def loop(self, loop: ir.Loop, env: Env, after: Live) -> Env | None:
        if loop.label is self.schedule.interior:
            self.w.spent.clear()
        if self.effects.lane or not self.has_choice(loop):
            return super().loop(loop, env, after)
        self.chosen.append(loop)
        try:
            if env[MASK].number is True and (body := self.through_tiles(loop, env)):
                return self.body(body, env, after)
            return self.as_costs_less(loop, env, after)
        finally:
            self.chosen.pop()

    def has_choice(self, loop: ir.Loop) -> bool:
        """Whether it touches memory, and no thread in it can tell what the others have done."""
        is_begun = any(x.label is loop.label for x in self.chosen)
        if is_begun or loop.label in self.versions.own or sees_warps(loop.body):
            return False
        statements = list(ir.walk(loop.body))
        return any(map(ir.address_of, statements)) and not any(
            isinstance(stmt, ir.Barrier | ir.Scope | ir.Return | ir.Fence | ir.Print)
            or (isinstance(stmt, ir.Store) and "shared" in stmt.address.buffer.space)
            or (isinstance(stmt, ir.Atomic) and stmt.var in self.effects.read_variables)
            for stmt in statements
        )

    def through_tiles(self, loop: ir.Loop, env: Env) -> ir.Body:
        """A body that does all that the loop does, if tiles suit it."""
        count, effects, wide = count_of(loop), self.effects, self.effects.kernel.wide
        if not count or count.step != 1 or size(loop.body) > budgets.TILED_OPERATIONS:
            return ()
        if loop in self.tiled or len(self.tiled) >= budgets.TILED_LOOPS:
            return self.tiled.get(loop, ())
        tiled, trial = TiledLoop(loop, count), env.copy()
        is_even = all(effects.evaluate(end, env).is_uniform for end in count[:2])
        if not is_even and tiled.has_other_gathers():
            return ()
        for stmt in tiled.lines.prologue.b.statements:
            effects.run(stmt, trial)

        def is_scattered(run: Run) -> bool:
            place = Place("", effects.evaluate(run.line.start, trial), run.type.size, "")
            fills_pieces = self.lanes.count * run.type.size >= PIECE_BYTES
            return fills_pieces and not effects.memory.runs(run.type, place, repeats=True)

        if not (runs := tiled.runs(is_scattered)):
            return ()
        names = ", ".join(dict.fromkeys(run.buffer.name for run in runs))
        reason = f"each thread walks its own run of {names}"
        self.schedule.note("transposed tiles", reason, loop.pos)
        rest, most = tiled.as_it_was(), MAX_STEPS
        self.unchecked[rest] = ()
        if tiled.suits_one_thread(effects.kernel.fast_math):
            reason = f"its trips are independent, if there are over {_SHORT_RUN}"
            self.schedule.note("vectors along a thread's run", reason, loop.pos)
            self.schedule.vectorises_loops, most = True, _SHORT_RUN
            self.unchecked[rest] = Trips(rest, count).with_fewer_checks(
                self.versions, wide, sums=tiled.carried()
            )
        head = tiled.leading_trips(*self.tiles_for(runs), self.lanes.count, self.schedule, most)
        self.tiled[rest], self.is_serial[rest] = (), True
        tail = self.versions.fallback(ir.If(ir.op("lt", *count[:2]), (rest,)))
        self.tiled[loop] = *head, tail
        return self.tiled[loop]

    def tiles_for(self, runs: list[Run]) -> tuple[dict[Run, ir.Buffer], dict[Run, ir.Expr]]:
        """Loops share their tiles, so that one may find there what the last one left."""
        body, tiles, kept = self.effects.kernel.body, {}, {}
        seen: Counter[object] = Counter()
        written = ir.written_buffers(body)
        loads = [stmt for stmt in ir.walk(body) if isinstance(stmt, ir.Load)]
        own = set(ir.walk(self.chosen[-1].body))
        for run in runs:
            key = run.buffer, run.offset, run.type, run.line.type
            seen[key] += 1
            new = new_tile(run.type, self.lanes.count)
            tiles[run] = self.tiles.setdefault((*key, seen[key]), new)
            elsewhere = any(s.address.buffer is run.buffer and s not in own for s in loads)
            if run.buffer not in written and (elsewhere or len(self.chosen) > 1):
                kept[run] = disjoint({run.buffer}, written, ir.buffers(body))
        return tiles, kept

    def as_costs_less(self, loop: ir.Loop, env: Env, after: Live) -> Env | None:
        """Only the vector code shows which accesses are gathers, so that is written first."""
        w, effects = self.w, self.effects
        if loop not in self.is_serial:
            w.join(w.current)
            start, blocks, spent = w.current, len(w.blocks), w.spent.copy()
            end = super().loop(loop, env.copy(), after)
            inner = [loop, *ir.walk(loop.body)]
            uneven = any(isinstance(s, ir.Loop) and s.label in self.uneven for s in inner)
            costs = trip_costs(loop, effects.scattered, uneven, effects.memory.target.vector_bytes)
            gathers = not effects.scattered.isdisjoint(inner)
            self.is_serial[loop] = gathers and costs.alone < costs.together
            reason = "a trip costs about {:.1f} cycles in a vector, {:.1f} alone".format(*costs)
            if not self.is_serial[loop]:
                if gathers:
                    self.schedule.note("gathers", reason, loop.pos)
                return end
            self.schedule.note("one thread at a time", reason, loop.pos)
            del w.blocks[blocks:]
            w.current, w.spent, start.lines, start.known = start, spent, [], {}
        if self.is_serial[loop]:
            return self.serially(loop, env, after)
        return super().loop(loop, env, after)
