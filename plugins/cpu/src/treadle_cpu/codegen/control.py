"""Branches and loops, as real ones where the lanes agree and under masks where they do not.

Code runs only while some lane is active. Variables are updated in all lanes, and blended only
where lanes that went different ways meet again, so inside a branch they keep their forms.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.effects import MASK, Effects, Env
from treadle_cpu.codegen.liveness import Live, Liveness
from treadle_cpu.codegen.loops import Carried
from treadle_cpu.codegen.memory import MAX_SPREAD
from treadle_cpu.codegen.schedule import WholeLoad
from treadle_cpu.codegen.shapes import VECTOR, Shape, Shapes
from treadle_cpu.codegen.values import FALSE, Value
from treadle_cpu.codegen.versions import Versions, count_of, head_test
from treadle_cpu.codegen.writer import Block

_CHEAPER_THAN_A_BRANCH = 8  # operations


class Edge(NamedTuple):
    """An open block, and the values at its end."""

    block: Block
    env: Env


@dataclass
class _Plan:
    """What is known of a loop so far. Writing the loop adds to it, and then starts again."""

    shapes: dict[ir.Var, Shape] = field(default_factory=dict)
    divergent: bool = False  # whether lanes leave at different times
    kept: dict[ir.Var, ir.Var] = field(default_factory=dict)  # each result, as lanes left with it


@dataclass
class _Context:
    plan: _Plan
    after_loop: Live
    emptied: list[Edge]  # where the loop, or the divergent branch inside it, has no lane left
    divergent: bool = False  # whether this is such a branch
    depth: int = 0  # of divergent branches in the loop


class Control:
    def __init__(self, effects: Effects, liveness: Liveness) -> None:
        self.effects = effects
        self.w, self.lanes, self.op = effects.w, effects.lanes, effects.op
        self.liveness = liveness
        self.shapes = Shapes(self.lanes)
        self.versions = Versions(effects.schedule)
        self.plans: dict[tuple[ir.Loop, bool, bool], _Plan] = {}
        self.context = _Context(_Plan(), frozenset(), [])
        self.copying = True
        self.uneven: set[ir.Label] = set()  # the loops that lanes leave at different times

    def body(self, body: ir.Body, env: Env, after: Live) -> Env | None:
        """Changes `env`, and returns the one at the end, or None if no lane gets there."""
        live = self.liveness.after_each(body, after, self.context.after_loop)
        done = 0
        for at, stmt in enumerate(body):
            stores = _stores_from(body, at) if at >= done else []
            if stores and self.effects.store_together(stores, env):
                done = at + len(stores)
            if at < done:
                continue
            if at not in live and not isinstance(stmt, ir.Break | ir.Return):
                self.effects.run(stmt, env)
                continue
            copying = self.copying
            self.copying &= stmt not in self.versions.general
            end = self.statement(stmt, env, live.get(at, after))
            self.copying = copying
            if end is None:
                return None
            env = end
        return env

    def statement(self, stmt: ir.Stmt, env: Env, after: Live) -> Env | None:
        if isinstance(stmt, ir.If):
            return self.branch(stmt, env, after)
        if isinstance(stmt, ir.Loop):
            return self.loop(stmt, env, after)
        assert isinstance(stmt, ir.Break), stmt
        self.leave(env)
        return None

    def changed(self, stmt: ir.Stmt, live: Live) -> list[ir.Var]:
        return [var for var in self.liveness.assigned(stmt) if var in live]

    def bookkeeping(self) -> list[ir.Var]:
        return [MASK, *self.context.plan.kept.values()]

    @contextmanager
    def inside(self, context: _Context) -> Iterator[None]:
        outer, self.context = self.context, context
        try:
            yield
        finally:
            self.context = outer

    def merge(self, edges: list[Edge], keys: Iterable[ir.Var]) -> Env:
        """Joins the edges, and returns the values that `keys` then have."""
        if len(edges) == 1:
            self.w.current = edges[0].block
            return {key: edges[0].env[key] for key in keys if key in edges[0].env}
        merged, phis = {}, []
        for key in keys:
            values = [edge.env.get(key) for edge in edges]
            if values[0] is not None and all(value is values[0] for value in values):
                merged[key] = values[0]
                continue
            shape = None
            for value in filter(None, values):
                shape = self.shapes.widen(shape, value)
            if shape is not None:
                phis.append((key, shape, [self.parts(edge, key, shape) for edge in edges]))
        self.w.join(*(edge.block for edge in edges))
        for key, shape, incoming in phis:
            columns = zip(self.shapes.types(shape, key.type), *incoming, strict=True)
            names = [self.w.phi(type, *pairs) for type, *pairs in columns]
            merged[key] = self.shapes.value(shape, key.type, names)
        return merged

    def parts(self, edge: Edge, key: ir.Var, shape: Shape) -> list[tuple[str, Block]]:
        with self.w.at(edge.block):
            return [(p, edge.block) for p in self.shapes.parts(shape, key.type, edge.env.get(key))]

    def updated(self, env: Env, stmt: ir.Stmt, changes: Env) -> Env:
        for var in self.liveness.assigned(stmt):
            env.pop(var, None)
        env.update(changes)
        return env

    def branch(self, stmt: ir.If, env: Env, after: Live) -> Env | None:
        cond = self.effects.evaluate(stmt.cond, env)
        if cond.number is not None:
            return self.body(stmt.then if cond.number else stmt.otherwise, env, after)
        if cond.is_uniform:
            return self.uniform_branch(stmt, cond, env, after)
        if self.copying and not (_is_cheap(stmt.then) and _is_cheap(stmt.otherwise)):
            full = env[MASK].number is True
            when_all = full and self.lanes.surely(cond, True) is not False
            when_none = self.lanes.surely(cond, False) is not False and (full or not stmt.otherwise)
            if copies := self.versions.of_branch(stmt, when_all, when_none):
                return self.body(copies, env, after)
        return self.divergent_branch(stmt, cond, env, after)

    def uniform_branch(self, stmt: ir.If, cond: Value, env: Env, after: Live) -> Env | None:
        otherwise = self.w.split(cond.bases[0], likely=self.versions.is_usual(stmt))
        edges = []
        for start, body in ((self.w.current, stmt.then), (otherwise, stmt.otherwise)):
            self.w.current = start
            if (end := self.body(body, env.copy(), after)) is not None:
                edges.append(Edge(self.w.current, end))
        if not edges:
            return None
        merged = self.merge(edges, [*self.changed(stmt, after), *self.bookkeeping()])
        return self.updated(env, stmt, merged)

    def divergent_branch(self, stmt: ir.If, cond: Value, env: Env, after: Live) -> Env | None:
        op, changed, depth = self.op, self.changed(stmt, after), self.context.depth
        mask, sides, some_left = env[MASK], [], False
        for holds, body in ((cond, stmt.then), (op("not", cond), stmt.otherwise)):
            entering = op("and", mask, holds)
            if depth and depth % budgets.NESTED_MASKS == 0 and entering.vector:
                entering = self.lanes.opaque(entering)
            side = self.side(body, env | {MASK: entering}, changed, after)
            some_left |= side[MASK] is not entering
            env.update({key: side[key] for key in self.context.plan.kept.values() if key in side})
            sides.append(side)
        then, otherwise = sides
        blended = {}
        for var in changed:
            if var in then and var in otherwise:
                returned = stmt.cond is self.liveness.alive and var.type is not ir.BOOL
                blended[var] = (
                    then[var] if returned else op("select", cond, then[var], otherwise[var])
                )
            elif var in then or var in otherwise:
                blended[var] = then.get(var) or otherwise[var]
        self.updated(env, stmt, blended)
        if some_left:
            env[MASK] = op("or", then[MASK], otherwise[MASK])
            if env[MASK].number is False:
                self.context.emptied.append(self.empty_edge(self.w.current, env))
                return None
            self.context.emptied.append(
                self.empty_edge(self.w.split(self.lanes.any(env[MASK])), env)
            )
        return env

    def side(self, body: ir.Body, env: Env, changed: list[ir.Var], after: Live) -> Env:
        """One side of a divergent branch. Its mask ends as the lanes that did not break."""
        entering = env[MASK]
        if entering.number is False:
            return self.empty_edge(self.w.current, env).env | {MASK: entering}
        context = replace(self.context, emptied=[], divergent=True, depth=self.context.depth + 1)
        skipped = []
        if not _is_cheap(body):
            skipped.append(self.empty_edge(self.w.split(self.lanes.any(entering)), env))
        with self.inside(context):
            end = self.body(body, env, after)
        edges = [*([] if end is None else [Edge(self.w.current, end)]), *context.emptied, *skipped]
        merged = self.merge(edges, [*changed, *self.bookkeeping()[not context.emptied :]])
        return {MASK: entering} | merged

    def empty_edge(self, block: Block, env: Env) -> Edge:
        kept = {key: env[key] for key in self.context.plan.kept.values() if key in env}
        return Edge(block, kept | {MASK: FALSE})

    def leave(self, env: Env) -> None:
        plan = self.context.plan
        plan.divergent |= self.context.divergent
        if not plan.divergent:
            self.context.emptied.append(Edge(self.w.current, env))
            return
        for var, key in plan.kept.items():
            if var in env:
                env[key] = (
                    self.op("select", env[MASK], env[var], env[key]) if key in env else env[var]
                )
        self.context.emptied.append(self.empty_edge(self.w.current, env))

    def loop(self, loop: ir.Loop, env: Env, after: Live) -> Env | None:
        full = env[MASK].number is True
        count = count_of(loop)
        if count and all(self.effects.evaluate(end, env).is_uniform for end in count[:2]):
            return self.body(self.versions.in_stretches(loop, count), env, after)
        if self.copying and full and (test := head_test(loop)):
            trial = env.copy()
            for stmt in loop.body[: loop.body.index(test)]:
                self.effects.run(stmt, trial)
            leaves = self.effects.evaluate(test.cond, trial)
            is_hinted = not leaves.is_uniform and self.lanes.surely(leaves, False) is not False
            if is_hinted and (copies := self.versions.of_loop(loop, test)):
                return self.body(copies, env, after)
        plan = self.plans.setdefault((loop, full, self.effects.lane is None), _Plan())
        results = self.changed(loop, after)
        plan.kept = {var: plan.kept.get(var) or ir.Var(var.name, var.type) for var in results}
        before, blocks, spent = self.w.current, len(self.w.blocks), self.w.spent.copy()
        while (exits := self.try_loop(loop, plan, Edge(before, env), after)) is None:
            del self.w.blocks[blocks:]
            self.w.spent = spent.copy()
        if not exits:
            return None
        if not plan.divergent:
            return self.updated(env, loop, self.merge(exits, results))
        self.uneven.add(loop.label)
        kept = self.merge(exits, plan.kept.values())
        return self.updated(
            env, loop, {var: kept[key] for var, key in plan.kept.items() if key in kept}
        )

    def try_loop(self, loop: ir.Loop, plan: _Plan, entry: Edge, after: Live) -> list[Edge] | None:
        """Writes the loop and returns its exits, or None if its plan had to change."""
        w, at_head = self.w, self.liveness.before(loop, after)
        carried, divergent = self.changed(loop, at_head), plan.divergent
        self.widen(plan, carried, entry.env)
        shapes = {var: plan.shapes[var] for var in carried if var in plan.shapes}
        if divergent:
            shapes |= dict.fromkeys([MASK, *plan.kept.values()], VECTOR)
        w.join(entry.block)
        head, env = w.current, self.updated(entry.env.copy(), loop, {})
        names = {
            key: [w.register() for _ in self.shapes.types(s, key.type)] for key, s in shapes.items()
        }
        env.update({key: self.shapes.value(s, key.type, names[key]) for key, s in shapes.items()})
        context = _Context(plan, after, [])
        with self.inside(context):
            end = self.body(loop.body, env, at_head)
        edges = [entry]
        if end is not None:
            self.widen(plan, carried, end)
            if loop.label not in self.versions.brief:
                self.effects.poll()
            edges.append(Edge(w.current, end))
        if plan.divergent != divergent or any(plan.shapes.get(v) != shapes.get(v) for v in carried):
            return None
        phis: list[Carried] = []
        for key, shape in shapes.items():
            parts = [[part for part, _ in self.parts(edge, key, shape)] for edge in edges]
            phis += map(
                Carried, self.shapes.types(shape, key.type), names[key], parts[0], parts[-1]
            )
        if end is None:
            w.current = head
            for type, name, start, _ in phis:
                w.phi(type, (start, entry.block), name=name)
        else:
            self.effects.loops.close(entry.block, head, phis)
        return context.emptied

    def widen(self, plan: _Plan, carried: list[ir.Var], env: Env) -> None:
        for var in carried:
            if var in env:
                plan.shapes[var] = self.shapes.widen(plan.shapes.get(var), env[var])


def _is_cheap(body: ir.Body) -> bool:
    """Whether it is harmless, and quicker, to run `body` even if no lane is active."""
    kinds = ir.Assign | WholeLoad | ir.If
    plain = all(
        isinstance(stmt, ir.Break) or all(isinstance(s, kinds) for s in ir.walk([stmt]))
        for stmt in body
    )
    if not plain or size(body) > _CHEAPER_THAN_A_BRANCH:
        return False
    return not any(isinstance(e, ir.Op) and e.op in ("div", "sqrt") for e in ir.expressions(body))


def _stores_from(body: ir.Body, at: int) -> list[ir.Store]:
    """The few stores from here on that go to one global buffer, if there are several."""
    stores: list[ir.Store] = []
    for stmt in body[at : at + MAX_SPREAD]:
        if not isinstance(stmt, ir.Store) or stmt.address.buffer.space != "global":
            break
        if stores and stmt.address.base is not stores[0].address.base:
            break
        stores.append(stmt)
    return stores if len(stores) > 1 else []
