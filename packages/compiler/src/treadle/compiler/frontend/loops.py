"""Lowers loops. A body is lowered again until the types of what it carries round have settled."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, Literal

from treadle.compiler import ir
from treadle.compiler.frontend import arrays, text
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.liveness import assigned_names
from treadle.compiler.frontend.merging import Path, join, moves, owned, same, variable_for
from treadle.compiler.frontend.operators import compare
from treadle.compiler.frontend.promotion import Promotion, convert, lossless
from treadle.compiler.frontend.statements import Statements
from treadle.compiler.frontend.values import (
    UNBOUND,
    Array,
    LoweringError,
    Maybe,
    Range,
    Scalar,
    Value,
    describe,
    from_expr,
    is_number,
)
from treadle.compiler.ir import op
from treadle.compiler.language import Func

LoopNode = ast.For | ast.While
_MAX_ROUNDS = 64


class _Target:
    """Where `break` or `continue` goes, and the paths that go there."""

    def __init__(self) -> None:
        self.label = ir.Label()
        self.paths: list[Path] = []


class _Counter:
    """The state of a `for` over a range. `item` gives the loop variable for the counter."""

    def __init__(self, var: ir.Var, end: ir.Expr, step: ir.Expr, item: Callable[[], Value]) -> None:
        self.var = var
        self.end = end
        self.step = step
        self.test = ir.select(op("gt", step, 0), op("lt", var, end), op("gt", var, end))
        self.item = item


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
        target.paths.append(Path(dict(self.names), self.cx.gap()))
        self.b.break_(target.label)
        self.is_reachable = False

    def lower_While(self, node: ast.While) -> None:
        self._loop(node, None)

    def lower_For(self, node: ast.For) -> None:
        values = self.lower(node.iter)
        try:
            if isinstance(values, range):
                values = Range(values.start, values.stop, values.step)
            if isinstance(values, Range):
                counter = self.counter(*values.bounds)
            elif isinstance(values, Array) and values.ndim:
                counter = self._rows(owned(self.cx, values, "rows"))
            elif not isinstance(values, tuple):
                raise LoweringError(
                    f"cannot loop over {describe(values)}. Write `for i in range(n):`."
                )
        except LoweringError as refusal:
            raise self.located(refusal, node.iter) from None
        if isinstance(values, tuple):
            self._unrolled(node, owned(self.cx, values, "item"))
        else:
            self._loop(node, counter)

    def _rows(self, array: Array) -> _Counter:
        counter = self.counter(0, from_expr(array.shape[0]), 1)
        counter.item = lambda: arrays.read(self.cx, array, Scalar(counter.var))
        return counter

    def counter(self, start: Value, stop: Value, step: Value) -> _Counter:
        cx, bounds = self.cx, [start, stop, step]
        if isinstance(stop, int) and isinstance(step, int) and abs(stop + step) > ir.I32.max:
            bounds.append(stop + step - (1 if step > 0 else -1))  # the counter's last value
        kind = lossless(cx, bounds)
        if kind.type.kind == "uint":
            self._check_signs(kind, bounds)
        var = self.b.var(convert(cx, start, kind.type), "counter")
        end = self.b.let(convert(cx, stop, kind.type), "stop")
        pace = self.b.let(convert(cx, step, kind.type), "step")
        self.b.check(op("ne", pace, 0), "the step of a range is zero")
        if cx.checked and not (isinstance(pace, ir.Const) and abs(pace.value) == 1):
            self._check_headroom(kind, end, pace)
        return _Counter(var, end, pace, lambda: kind.result(var))

    def _check_signs(self, kind: Promotion, bounds: list[Value]) -> None:
        """A negative bound would turn into a huge one."""
        for bound in bounds:
            remedy = f" is negative, but another is {kind.type}. Convert that one with td.int64()"
            is_unsigned = isinstance(bound, Scalar) and bound.type.kind == "uint"
            if not is_unsigned:
                text.check(
                    self.cx, compare(self.cx, "ge", bound, 0), "the range bound ", bound, remedy
                )

    def _check_headroom(self, kind: Promotion, end: ir.Expr, pace: ir.Expr) -> None:
        """The last step goes past the end, and must not wrap."""
        type = kind.type
        below = op("le", end, op("add", op("sub", type.max, pace), 1))
        above = op("ge", end, op("sub", op("sub", type.min, pace), 1))
        remedy = ". Convert a bound with td.int64()" if type.bits == 32 else ""
        parts = "a range to ", Scalar(end), " in steps of ", Scalar(pace), f" overflows {type}"
        text.check(self.cx, ir.select(op("gt", pace, 0), below, above), *parts, remedy)

    def _loop(self, node: LoopNode, counter: _Counter | None) -> None:
        cx, liveness = self.cx, self.syntax.liveness
        assigned = assigned_names([node.target, *node.body] if counter else node.body)  # type: ignore[union-attr]
        entering = {n: self.names.get(n, UNBOUND) for n in assigned if n in liveness.head[node]}
        carried = {name: self._first_guess(node, name, value) for name, value in entering.items()}
        steady = {name: value for name, value in self.names.items() if name not in assigned}
        outer_jumps = [target.paths for pair in self._targets[-1:] for target in pair]
        growing: list[list[Any]] = [self.b.messages, self.returns, cx.sites, *outer_jumps]
        lengths = [
            (items, len(items)) for items in (*growing, [] if cx.notes is None else cx.notes)
        ]
        emitted = self.b.emitted
        for _ in range(_MAX_ROUNDS):
            self.names, self.is_reachable, exit = steady | carried, True, _Target()
            with self.b.collect() as body, self.updating(carried):
                self._round(node, counter, exit)
            ending = {name: self.names.get(name, UNBOUND) for name in carried}
            ending = ending if self.is_reachable else carried
            wider = {n: join(cx, (carried[n], ending[n]), n, reuse=True) for n in carried}
            if all(same(carried[name], wider[name]) for name in carried):
                break
            carried, self.b.emitted = wider, emitted
            for items, length in lengths:  # forget what this round added
                del items[length:]
        else:
            raise LoweringError(
                "the types of this loop's variables keep changing. Cast them before it."
            )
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
        guess = variable_for(self.cx, guess, name)
        if isinstance(value, Scalar) and (var := self.home(name, guess.type)):
            return guess.holding(var)
        return guess

    def _round(self, node: LoopNode, counter: _Counter | None, exit: _Target) -> None:
        if isinstance(node, ast.While):
            self._leave_unless(self.condition(node.test), node, exit)
        elif counter:
            self._leave_unless(counter.test, node, exit)
            self.assign(node.target, counter.item())
        self._body(node, exit)

    def _leave_unless(self, cond: ir.Expr, node: LoopNode, exit: _Target) -> None:
        if isinstance(cond, ir.Const) and cond.value:
            return
        staying = dict(self.names)
        with self.b.if_(op("not", cond)):
            self.block(node.orelse)
            if self.is_reachable:
                self._jump(exit)
        self.names, self.is_reachable = staying, not isinstance(cond, ir.Const)

    def _body(self, node: LoopNode, exit: _Target) -> None:
        again = _Target()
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
        ends = [Path(self.names, body)] if self.is_reachable else []
        self.continue_from(ends + target.paths, node, place)
        self.b.emit(ir.Scope(target.label, tuple(body), pos=self.b.pos))

    def _unrolled(self, node: ast.For, values: tuple[Value, ...]) -> None:
        exit, outer_settled, outer_path = _Target(), self._settled, self.cx.path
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
