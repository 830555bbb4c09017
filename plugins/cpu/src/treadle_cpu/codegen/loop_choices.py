"""Chooses how a warp runs a loop: as a vector, through transposed tiles, or a thread at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from treadle.compiler import ir
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.control import Control
from treadle_cpu.codegen.effects import MASK, Effects, Env
from treadle_cpu.codegen.geometry import sees_warps
from treadle_cpu.codegen.lines import MAX_STEPS
from treadle_cpu.codegen.liveness import Live, Liveness
from treadle_cpu.codegen.loop_costs import trip_costs
from treadle_cpu.codegen.memory import Place
from treadle_cpu.codegen.schedule import disjoint
from treadle_cpu.codegen.tiles import PIECE_BYTES, Run, TiledLoop, new_tile
from treadle_cpu.codegen.trips import Trips
from treadle_cpu.codegen.values import TRUE, Value, uniform
from treadle_cpu.codegen.versions import count_of
from treadle_cpu.codegen.writer import Scalar

_SHORT_RUN = 63  # trips; a vector along so few would leave many to scalar code


class LoopChoices(Control):
    def __init__(self, effects: Effects, liveness: Liveness) -> None:
        super().__init__(effects, liveness)
        self.schedule = effects.schedule
        self.chosen: list[ir.Loop] = []  # the loops that are being written, outermost first
        self.is_serial: dict[ir.Label, bool] = {}
        self.tiled: dict[ir.Label, ir.Body] = {}
        self.unchecked: dict[ir.Label, ir.Body] = {}
        self.dealt: dict[ir.Label, Trips] = {}  # loops whose trips the lanes take in turn
        self.tiles: dict[tuple[object, ...], ir.Buffer] = {}

    def loop(self, loop: ir.Loop, env: Env, after: Live) -> Env | None:
        if loop.label is self.schedule.interior:
            self.w.spent.clear()
        if trips := self.dealt.get(loop.label):
            return self.trip_by_trip(loop, trips, env, after)
        if not self.has_choice(loop):
            return super().loop(loop, env, after)
        if self.effects.lane:
            body = self.with_fewer_checks(loop)
            return self.body(body, env, after) if body else super().loop(loop, env, after)
        self.chosen.append(loop)
        try:
            if env[MASK].number is True and (body := self.through_tiles(loop, env)):
                return self.body(body, env, after)
            return self.as_costs_less(loop, env, after)
        finally:
            self.chosen.pop()

    def has_choice(self, loop: ir.Loop) -> bool:
        """Whether it touches memory, and no thread in it can tell what the others have done."""
        is_begun = not self.effects.lane and any(x.label is loop.label for x in self.chosen)
        if is_begun or loop.label in self.versions.own or sees_warps(loop.body):
            return False
        statements = list(ir.walk(loop.body))
        return any(map(ir.address_of, statements)) and not any(
            isinstance(stmt, ir.Barrier | ir.Scope | ir.Return | ir.Fence | ir.Print)
            or (isinstance(stmt, ir.Atomic) and stmt.var in self.effects.read_variables)
            for stmt in statements
        )

    def with_fewer_checks(self, loop: ir.Loop) -> ir.Body:
        if loop.label not in self.unchecked:
            count, self.unchecked[loop.label] = count_of(loop), ()
            if count and count.step == 1 and size(loop.body) <= budgets.SHORT_TRIP:
                wide = self.effects.kernel.wide
                self.unchecked[loop.label] = Trips(loop, count).with_fewer_checks(
                    self.versions, wide
                )
        return self.unchecked[loop.label]

    def through_tiles(self, loop: ir.Loop, env: Env) -> ir.Body:
        """A body that does all that the loop does, if tiles suit it."""
        count, effects, wide = count_of(loop), self.effects, self.effects.kernel.wide
        if not count or count.step != 1 or size(loop.body) > budgets.TILED_OPERATIONS:
            return ()
        if loop.label in self.tiled or len(self.tiled) >= budgets.TILED_LOOPS:
            return self.tiled.get(loop.label, ())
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
        self.schedule.note(
            "transposed tiles", f"each thread walks its own run of {names}", loop.pos
        )
        rest, most = tiled.as_it_was(), MAX_STEPS
        if tiled.suits_one_thread(effects.kernel.fast_math):
            reason = f"its trips are independent, if there are over {_SHORT_RUN}"
            self.schedule.note("vectors along a thread's run", reason, loop.pos)
            self.schedule.vectorises_loops, most = True, _SHORT_RUN
            self.unchecked[rest.label] = Trips(rest, count).with_fewer_checks(
                self.versions, wide, sums=tiled.carried()
            )
        head = tiled.leading_trips(*self.tiles_for(runs), self.lanes.count, self.schedule, most)
        self.tiled[rest.label], self.is_serial[rest.label] = (), True
        self.tiled[loop.label] = (
            *head,
            self.versions.fallback(ir.If(ir.op("lt", *count[:2]), (rest,))),
        )
        return self.tiled[loop.label]

    def tiles_for(self, runs: list[Run]) -> tuple[dict[Run, ir.Buffer], dict[Run, ir.Expr]]:
        """Loops share their tiles, so that one may find there what the last one left."""
        body, tiles, kept = self.effects.kernel.body, {}, {}
        seen: Counter[object] = Counter()
        written, loads = (
            ir.written_buffers(body),
            [s for s in ir.walk(body) if isinstance(s, ir.Load)],
        )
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
        if loop.label not in self.is_serial:
            w.join(w.current)
            start, blocks, spent = w.current, len(w.blocks), w.spent.copy()
            end = super().loop(loop, env.copy(), after)
            inner = [loop, *ir.walk(loop.body)]
            uneven = any(isinstance(s, ir.Loop) and s.label in self.uneven for s in inner)
            costs = trip_costs(loop, effects.scattered, uneven, effects.memory.target.vector_bytes)
            gathers = not effects.scattered.isdisjoint(inner)
            self.is_serial[loop.label] = gathers and costs.alone < costs.together
            reason = f"a trip costs about {costs.alone:.1f} cycles alone, {costs.together:.1f} in a vector"
            if not self.is_serial[loop.label]:
                if gathers:
                    self.schedule.note("gathers", reason, loop.pos)
                return end
            self.schedule.note("one thread at a time", reason, loop.pos)
            del w.blocks[blocks:]
            w.current, w.spent, start.lines, start.known = start, spent, [], {}
        if self.is_serial[loop.label]:
            if body := self.in_order_of_counter(loop, env, after):
                return self.body(body, env, after)
            return self.thread_by_thread(loop, env, after)
        return super().loop(loop, env, after)

    def in_order_of_counter(self, loop: ir.Loop, env: Env, after: Live) -> ir.Body:
        """A warp that shares out one range, lane after lane, is one scalar loop over that range."""
        count, evaluate = count_of(loop), self.effects.evaluate
        if not count or count.step != self.lanes.count or count.counter in after:
            return ()
        start, stop = (evaluate(end, env) for end in count[:2])
        if not (env[MASK].number is True and self.lanes.counts_lanes(start) and stop.is_uniform):
            return ()
        first = ir.Var("first", start.type)
        trips, trial = Trips(loop, count, first), env | {first: uniform(start.type, start.bases[0])}
        body = trips.with_fewer_checks(self.versions, self.effects.kernel.wide, 2 * count.step)
        for stmt in body[:-1]:
            self.effects.run(stmt, trial)
        if not evaluate(ir.operands(body[-1])[0], trial).is_uniform:
            return ()
        self.dealt[trips.quick] = trips
        env.update(trial)
        return body[-1:]

    def trip_by_trip(self, loop: ir.Loop, trips: Trips, env: Env, after: Live) -> Env:
        effects, op, counter = self.effects, self.op, trips.count.counter
        live = self.liveness.before(loop, after) - {counter, trips.step}
        results = {
            v: self.spilled(effects.evaluate(v, env))
            for v in self.changed(loop, live | after)
            if v not in (counter, trips.step)
        }
        others = (
            v for v in ir.variables(trips.body) if v in live and v in env and v not in results
        )
        inputs = {var: self.by_lane(env[var]) for var in others} | results
        origin = effects.evaluate(trips.counter.start, env)
        with effects.loops.counting(effects.evaluate(trips.trips, env).bases[0]) as number:
            step = uniform(ir.I64, number)
            lane = op("cast", op("and", step, self.lanes.count - 1), result=ir.I32)
            own = {
                trips.step: step,
                counter: op("add", origin, op("cast", step, result=origin.type)),
            }
            self.for_lane(lane.bases[0], trips.body, own, inputs, results)
        return self.updated(env, loop, self.reloaded(results))

    def thread_by_thread(self, loop: ir.Loop, env: Env, after: Live) -> Env:
        effects, live = self.effects, self.liveness.before(loop, after)
        inputs = {v: self.by_lane(env[v]) for v in ir.variables((loop,)) if v in live and v in env}
        results = {
            var: self.spilled(uniform(var.type, ir.from_bits(var.type, 0)))
            for var in self.changed(loop, after)
        }
        with effects.warps.each_lane(env[MASK]) as number:
            self.for_lane(number, (loop,), {}, inputs, results)
        return self.updated(env, loop, self.reloaded(results))

    def for_lane(
        self,
        number: Scalar,
        body: ir.Body,
        env: Env,
        inputs: Mapping[ir.Var, Value | Place],
        results: dict[ir.Var, Place],
    ) -> None:
        with self.alone(number) as lane:
            env |= {var: self.of_lane(value, var.type, lane) for var, value in inputs.items()}
            if not (end := self.body(body, env | {MASK: TRUE}, results.keys())):
                self.w.current = self.w.block("never")
            for var, place in results.items() if end else ():
                if end and var in end:
                    self.effects.memory.store(place._replace(index=lane), end[var], TRUE)

    def reloaded(self, results: dict[ir.Var, Place]) -> Env:
        return {var: self.effects.memory.load(var.type, at, TRUE) for var, at in results.items()}

    @contextmanager
    def alone(self, number: Scalar) -> Iterator[Value]:
        """Inside, all that depends on the thread is that of this lane."""
        effects, pick = self.effects, self.lanes.pick
        outer = effects.specials, effects.slot
        effects.lane = uniform(ir.I32, number, (0, self.lanes.count - 1))
        effects.slot = uniform(ir.I32, pick(effects.slot, number))
        effects.specials = {
            key: uniform(value.type, pick(value, number), value.bounds)
            for key, value in effects.specials.items()
        }
        try:
            yield effects.lane
        finally:
            effects.lane, (effects.specials, effects.slot) = None, outer

    def spilled(self, value: Value) -> Place:
        stored = self.op("cast", value, result=ir.U8) if value.type is ir.BOOL else value
        return self.effects.memory.on_stack(stored)

    def by_lane(self, value: Value) -> Value | Place:
        is_plain = value.is_uniform or self.lanes.counts_lanes(value)
        return value if is_plain else self.spilled(value)

    def of_lane(self, value: Value | Place, type: ir.Type, lane: Value) -> Value:
        if isinstance(value, Place):
            return self.effects.memory.load(type, value._replace(index=lane), TRUE)
        return (
            value
            if value.is_uniform
            else uniform(type, self.lanes.pick(value, lane.bases[0]), value.bounds)
        )
