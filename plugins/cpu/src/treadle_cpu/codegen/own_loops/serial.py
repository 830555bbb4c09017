"""Runs a loop one thread at a time, as scalar code, with the lanes' variables kept in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from treadle.compiler import ir
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.control import Control
from treadle_cpu.codegen.effects import MASK, Effects, Env
from treadle_cpu.codegen.gathers import Place
from treadle_cpu.codegen.liveness import Live, Liveness
from treadle_cpu.codegen.own_loops.trips import Trips
from treadle_cpu.codegen.values import TRUE, Value, uniform
from treadle_cpu.codegen.versions import count_of
from treadle_cpu.codegen.writer import Scalar


class SerialLoops(Control):
    def __init__(self, effects: Effects, liveness: Liveness) -> None:
        super().__init__(effects, liveness)
        self.unchecked: dict[ir.Loop, ir.Body] = {}  # what one thread runs for each loop
        self.dealt: dict[ir.Label, Trips] = {}  # the loops whose trips the lanes take in turn

    def loop(self, loop: ir.Loop, env: Env, after: Live) -> Env | None:
        if trips := self.dealt.get(loop.label):
            return self.trip_by_trip(loop, trips, env, after)
        if loop.label is self.effects.schedule.by_threads:
            with self.alone(0):
                return super().loop(loop, env, after)
        if self.effects.lane and (body := self.with_fewer_checks(loop)):
            return self.body(body, env, after)
        return super().loop(loop, env, after)

    def serially(self, loop: ir.Loop, env: Env, after: Live) -> Env | None:
        if body := self.in_order_of_counter(loop, env, after):
            return self.body(body, env, after)
        return self.thread_by_thread(loop, env, after)

    def with_fewer_checks(self, loop: ir.Loop) -> ir.Body:
        if loop not in self.unchecked:
            count, wide = count_of(loop), self.effects.kernel.wide
            is_new = loop.label not in self.versions.own and not self.effects.geometry.joins
            suits = is_new and count and count.step == 1 and size(loop.body) <= budgets.SHORT_TRIP
            body = (
                Trips(loop, count).with_fewer_checks(self.versions, wide) if count and suits else ()
            )
            self.unchecked[loop] = body
        return self.unchecked[loop]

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
        reason = "its lanes take the trips in turn"
        self.effects.schedule.note("one range for the warp", reason, loop.pos)
        self.dealt[trips.quick] = trips
        env.update(trial)
        return body[-1:]

    def trip_by_trip(self, loop: ir.Loop, trips: Trips, env: Env, after: Live) -> Env:
        effects, op, counter = self.effects, self.op, trips.count.counter
        live = self.liveness.before(loop, after) - {counter, trips.step}
        carried = [v for v in self.changed(loop, live | after) if v not in (counter, trips.step)]
        results = {var: self.spilled(effects.evaluate(var, env)) for var in carried}
        others = [v for v in ir.variables(trips.body) if v in live and v in env]
        inputs = {var: self.by_lane(env[var]) for var in others if var not in results} | results
        origin = effects.evaluate(trips.counter.start, env)
        total, scalar = effects.evaluate(trips.trips, env).bases[0], self.lanes.scalar
        with effects.loops.counting(total, self.lanes.count) as first:
            busy = scalar("min", ir.I64, scalar("sub", ir.I64, total, first), self.lanes.count)
            with effects.loops.counting(busy) as lane:
                step = uniform(ir.I64, scalar("add", ir.I64, first, lane))
                moved = op("add", origin, op("cast", step, result=origin.type))
                number = scalar("cast", ir.I64, lane, result=ir.I32)
                self.for_lane(
                    number, trips.body, {trips.step: step, counter: moved}, inputs, results
                )
        return self.updated(env, loop, self.reloaded(results))

    def thread_by_thread(self, loop: ir.Loop, env: Env, after: Live) -> Env:
        effects, live = self.effects, self.liveness.before(loop, after)
        inputs = {v: self.by_lane(env[v]) for v in ir.variables((loop,)) if v in live and v in env}
        results = {v: self.spilled(effects.evaluate(v, {})) for v in self.changed(loop, after)}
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
            if (end := self.body(body, env | {MASK: TRUE}, results.keys())) is None:
                self.w.current, end = self.w.block("never"), {}
            for var in filter(end.__contains__, results):
                self.effects.memory.store(results[var]._replace(index=lane), end[var], TRUE)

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
        if value.is_uniform:
            return value
        return uniform(type, self.lanes.pick(value, lane.bases[0]), value.bounds)
