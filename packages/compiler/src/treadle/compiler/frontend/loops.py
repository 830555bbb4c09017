"""Lowers loops. A body is lowered again until the types of what it carries round have settled."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any, Literal

from treadle.compiler import ir, prelude
from treadle.compiler.frontend import arrays
from treadle.compiler.frontend.compounds import is_sequence, model_of
from treadle.compiler.frontend.context import Context, Key
from treadle.compiler.frontend.counters import Counter, count_over
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.heap import LoopHeap, instances_in
from treadle.compiler.frontend.liveness import assigned_names
from treadle.compiler.frontend.merging import (
    all_owned,
    form_of,
    join,
    moves,
    owned,
    owned_array,
    same,
    variable_for,
)
from treadle.compiler.frontend.paths import Path
from treadle.compiler.frontend.statements import Statements
from treadle.compiler.frontend.structs import special
from treadle.compiler.frontend.values import (
    UNBOUND,
    Array,
    LoweringError,
    Maybe,
    Range,
    Scalar,
    Value,
    from_expr,
    is_number,
)
from treadle.compiler.ir import op
from treadle.compiler.language import Func

LoopNode = ast.For | ast.While
_MAX_ROUNDS = 256


class _Target:
    """Where `break` or `continue` goes, and the paths that go there."""

    def __init__(self, assigned: Iterable[str]) -> None:
        self.assigned = assigned
        self.label = ir.Label()
        self.paths: list[Path] = []


class Function(Statements):
    """Lowers one call of a function."""

    def __init__(self, cx: Context, func: Func, exit: ir.Label | None) -> None:
        super().__init__(cx, func, exit)
        self._targets: list[tuple[_Target, _Target]] = []
        self._bodies: list[list[ir.Stmt]] = []
        # What inner loops settled on in the last round of an outer one, which saves them rounds.
        self._settled: dict[tuple[LoopNode, str], Scalar] = {}

    def unbound(self, name: str) -> Value:
        """Under a condition, a read may be meant for what an earlier iteration left."""
        if name in self.meeting and self._bodies and self.b.statements is not self._bodies[-1]:
            # A stand-in until the next round, which knows the type.
            return Maybe(Scalar(ir.Var(name, self.cx.index), weak=True), ir.FALSE)
        return super().unbound(name)

    def lower_Break(self, node: ast.Break) -> None:
        self._jump(self._targets[-1][0])

    def lower_Continue(self, node: ast.Continue) -> None:
        self._jump(self._targets[-1][1])

    def _jump(self, target: _Target) -> None:
        target.paths.append(Path(self.values_of(target.assigned), self.cx.gap(), self.cx.heap))
        self.b.break_(target.label)
        self.is_reachable = False

    def lower_While(self, node: ast.While) -> None:
        self._loop(node, None)

    def lower_For(self, node: ast.For) -> None:
        values = self.iterated(node.iter)
        try:
            if isinstance(values, range | Range):
                counter = count_over(self.cx, values)
            elif isinstance(values, Array) and values.ndim:
                counter = self._rows(owned_array(self.cx, values, "rows"))
            elif model_of(values) in prelude.iterables.COUNTED:
                counter = self._items(owned(self.cx, values, "items"))
            elif not is_sequence(values):
                raise LoweringError(
                    f"cannot loop over {describe(values)}. Write `for i in range(n):`."
                )
        except LoweringError as refusal:
            raise self.located(refusal, node.iter) from None
        if is_sequence(values):
            self._unrolled(node, all_owned(self.cx, values, "item"))
        else:
            self._loop(node, counter)

    def _rows(self, array: Array) -> Counter:
        counter = count_over(self.cx, Range(0, from_expr(array.shape[0]), 1))
        return counter._replace(
            item=lambda: arrays.read(self.cx, array, Scalar(counter.var)), form=form_of(array)
        )

    def _items(self, values: Value) -> Counter:
        counter = count_over(self.cx, Range(0, special(self.cx, values, "__len__"), 1))
        at = counter.item
        return counter._replace(
            item=lambda: special(self.cx, values, "__getitem__", at()), form=form_of(values)
        )

    def _loop(self, node: LoopNode, counter: Counter | None) -> None:
        cx, liveness = self.cx, self.syntax.liveness
        assigned = assigned_names([node.target]) if isinstance(node, ast.For) else {}
        for stmt in node.body:
            assigned |= liveness.assigned(stmt)
        entering = self.values_of(liveness.at_head(node, assigned))
        carried = {name: self._first_guess(node, name, value) for name, value in entering.items()}
        heap = LoopHeap(cx, self.values_of(liveness.inputs(node)).values() if cx.heap else ())
        key = self._key(node, entering, counter)
        for name, before in cx.carried.get(key, {}).items() if key else ():
            if not isinstance(before, Scalar) or form_of(before) != form_of(carried[name]):
                carried[name] = self._in_place(name, join(cx, (carried[name], before), name, False))
        outer_jumps = [target.paths for pair in self._targets[-1:] for target in pair]
        growing: list[list[Any]] = [self.b.messages, self.returns, cx.sites, *outer_jumps]
        lengths = [
            (items, len(items)) for items in (*growing, [] if cx.notes is None else cx.notes)
        ]
        emitted = self.b.emitted
        for _ in range(_MAX_ROUNDS):
            self.names |= dict.fromkeys(assigned, UNBOUND) | carried
            self.is_reachable, exit = True, _Target(liveness.assigned(node))
            heap.start_round()
            cx.loop_depth += 1
            with self.b.collect() as body, self.updating(carried):
                self._round(node, counter, exit)
                ending = self.values_of(carried) if self.is_reachable else carried
                is_settled = not self.is_reachable or heap.end_round(carried, ending)
            cx.loop_depth -= 1
            wider = {n: join(cx, (carried[n], ending[n]), n, reuse=True) for n in carried}
            if is_settled and all(same(carried[name], wider[name]) for name in carried):
                break
            carried, self.b.emitted = wider, emitted
            for items, length in lengths:  # forget what this round added
                del items[length:]
        else:
            raise LoweringError(
                "the types of this loop's variables keep changing. Cast them before it."
            )
        if key:  # instances belong to this copy of the loop alone
            cx.carried[key] = {n: v for n, v in carried.items() if not any(instances_in(v))}
        first, last = heap.moves()
        self.b.emit(*first)
        body += last
        for name, value in carried.items():
            self.b.emit(*moves(cx, value, entering[name]))
            body += moves(cx, value, ending[name])
            cx.note(value, node, ("head", name))
            if isinstance(value, Scalar):
                self._settled[node, name] = value
        if counter and self.is_reachable:
            body.append(
                ir.Assign(counter.var, op("add", counter.var, counter.step), pos=self.b.pos)
            )
        self.b.emit(ir.Loop(exit.label, tuple(body), pos=self.b.pos))
        self.continue_from(exit.paths, node, "after")

    def _first_guess(self, node: LoopNode, name: str, value: Value) -> Value:
        guess = value
        if is_number(value) and (node, name) in self._settled:
            guess = join(self.cx, (value, self._settled[node, name]), name, reuse=False)
        return self._in_place(name, variable_for(self.cx, guess, name))

    def _in_place(self, name: str, guess: Value) -> Value:
        if isinstance(guess, Scalar) and (var := self.home(name, guess.type)):
            return guess.holding(var)
        return guess

    def _key(
        self, node: LoopNode, entering: dict[str, Value], counter: Counter | None
    ) -> Key | None:
        """An inner loop that has this key again settles on the same types, in one round."""
        if not self.cx.loop_depth or self.cx.in_library:
            return None
        read = self.values_of(self.syntax.liveness.inputs(node))
        stepped = None if counter is None else counter.form
        return (
            self.cx.path,
            node,
            stepped,
            *[form_of(value) for value in (read | entering).values()],
        )

    def _round(self, node: LoopNode, counter: Counter | None, exit: _Target) -> None:
        if isinstance(node, ast.While):
            self._leave_unless(self.condition(node.test), node, exit)
        elif counter:
            self._leave_unless(counter.test, node, exit)
            self.assign(node.target, counter.item())
        self._body(node, exit)

    def _leave_unless(self, cond: ir.Expr, node: LoopNode, exit: _Target) -> None:
        if isinstance(cond, ir.Const) and cond.value:
            return
        staying, heap = self.values_of(exit.assigned), self.cx.heap
        with self.b.if_(op("not", cond)):
            self._bodies.append([])  # `else` may read what a round has left
            self.block(node.orelse)
            self._bodies.pop()
            if self.is_reachable:
                self._jump(exit)
        self.names |= staying
        self.is_reachable, self.cx.heap = not isinstance(cond, ir.Const), heap

    def _body(self, node: LoopNode, exit: _Target) -> None:
        again = _Target(exit.assigned)
        self._targets.append((exit, again))
        with self.b.collect() as body:
            self._bodies.append(body)
            self.block(node.body)
            self._bodies.pop()
        self._targets.pop()
        self._close(again, body, node, "again")

    def _close(
        self, target: _Target, body: list[ir.Stmt], node: LoopNode, place: Literal["after", "again"]
    ) -> None:
        """Emit `body`, whose end meets the jumps to `target`."""
        if not target.paths:
            self.b.splice(body)
            return
        end = Path(self.values_of(target.assigned), body, self.cx.heap)
        ends = [end] if self.is_reachable else []
        self.continue_from(ends + target.paths, node, place)
        self.b.emit(ir.Scope(target.label, tuple(body), pos=self.b.pos))

    def _unrolled(self, node: ast.For, values: tuple[Value, ...]) -> None:
        exit = _Target(self.syntax.liveness.assigned(node))
        outer_settled, outer_path = self._settled, self.cx.path
        with self.b.collect() as body:
            for copy, value in enumerate(values):
                if not self.is_reachable:
                    break
                self._settled = {}  # types may differ from one item to the next
                self.cx.path = *outer_path, (node, copy)
                self.assign(node.target, value)
                self._body(node, exit)
            self._settled, self.cx.path = outer_settled, outer_path
            self.block(node.orelse)
        self._close(exit, body, node, "after")
