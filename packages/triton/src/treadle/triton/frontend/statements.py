"""Runs statements. A branch or a loop that is not decided at compile time becomes the IR's."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from treadle.compiler import ir, limits
from treadle.compiler.frontend.guards import Guards
from treadle.compiler.ir import op
from treadle.triton import language as tl
from treadle.triton import tiles
from treadle.triton.definitions import Definition
from treadle.triton.frontend.expressions import OPERATORS, Expressions, Undefined
from treadle.triton.frontend.joins import Join, MismatchError
from treadle.triton.language.dtypes import promoted
from treadle.triton.language.values import Number, known, rebuilt, tensor, unwrapped
from treadle.triton.trace import Trace

_MOST_ATTEMPTS = 8  # at a loop's body, each of which makes some variable more general


@dataclass(frozen=True, eq=False)
class _Exit(ir.Fence):
    """A `return`, which is written out once all of them are known."""

    value: Any


class Inliner:
    """Runs a kernel and the functions that it calls."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.guards, self.depth = trace, Guards(), 0
        trace.call = self.call

    def call(self, function: Definition, args: Sequence[Any], named: dict[str, Any]) -> Any:
        if self.depth > limits.CALL_DEPTH.most // 2:
            raise RecursionError("this recursion does not end at compile time. Write it as a loop.")
        tree = function._tree
        if not function._is_library:
            self.guards.attribute(function.fn, "__code__", function.fn.__name__)
        try:
            bound = function.signature.bind(*args, **named)
        except TypeError as error:
            raise TypeError(f"{function.fn.__name__}: {error}") from None
        bound.apply_defaults()
        frame, b = _Statements(function, self.trace, self.guards), self.trace.b
        frame.names = {name: unwrapped(value) for name, value in bound.arguments.items()}
        self.depth += 1
        with b.collect() as body:
            if not frame.block(tree.body):
                b.emit(_Exit(None))
        self.depth -= 1
        exits = [stmt for stmt in ir.walk(body) if isinstance(stmt, _Exit)]
        if exits == body[-1:]:
            b.splice(body[:-1])
            return exits[0].value
        try:
            join, end = Join([each.value if self.depth else None for each in exits]), ir.Label()
        except MismatchError as error:
            raise error.about(f"the result of {function.fn.__name__}") from None

        def written(stmt: ir.Stmt) -> Sequence[ir.Stmt]:
            if not isinstance(stmt, _Exit):
                return (stmt,)
            if not self.depth:
                return () if stmt is body[-1] else (ir.Return(pos=stmt.pos),)
            with b.collect() as statements:
                join.assign(stmt.value)
            return *statements, ir.Break(end, pos=stmt.pos)

        whole = ir.rewrite(tuple(body), written)
        b.splice([ir.Scope(end, whole, pos=b.pos)] if self.depth else whole)
        return join.value


def _as_variable(value: Any) -> Any:
    """A number that is assigned is no longer weak: it has a type of its own."""
    if isinstance(value, tuple):
        return rebuilt(value, map(_as_variable, value)) if type(value) is tuple else value
    return tl.to_tensor(value) if isinstance(value, Number) else value


def _assigned(node: ast.stmt) -> list[str]:
    names = (
        n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    )
    return list(dict.fromkeys(names))


class _Statements(Expressions):
    def block(self, statements: list[ast.stmt]) -> bool:
        """Gives whether every path through them returns."""
        for node in statements:
            with self.at(node):
                if self.b.emitted > limits.STATEMENTS.most:
                    raise ValueError(limits.STATEMENTS.refusal)
                if self._statement(node):
                    return True
        return False

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr():
                self.value(node.value)
            case ast.Assign():
                value = _as_variable(self.value(node.value))
                for target in node.targets:
                    self._bind(target, value)
            case ast.AnnAssign(target, annotation, ast.expr() as given):
                value, is_constant = self.value(given), self.value(annotation) is tl.constexpr
                self._bind(target, known(value) if is_constant else _as_variable(value))
            case ast.AugAssign() if type(node.op) in OPERATORS:
                value = OPERATORS[type(node.op)](self.value(node.target), self.value(node.value))
                self._bind(node.target, _as_variable(value))
            case ast.Assert():
                test, text = self.value(node.test), self.value(node.msg) if node.msg else ""
                tl.device_assert(test if isinstance(test, tensor) else bool(test), text)
            case ast.Return():
                self.b.emit(_Exit(node.value and self.value(node.value), pos=self.b.pos))
                return True
            case ast.If():
                return self._if(node)
            case ast.For(orelse=[]):
                return self._for(node)
            case ast.While(orelse=[]):
                self._loop(node, partial(self._while_body, node))
            case _:
                first = ast.unparse(node).partition("\n")[0]
                raise TypeError(f"`{first}` is not part of Triton's language.")
        return False

    def _bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = value
        elif not isinstance(target, ast.Tuple | ast.List):
            raise TypeError("only names can be assigned. Use tl.store, or tl.where on a tensor.")
        elif not isinstance(value, tuple) or len(value) != len(target.elts):
            raise TypeError(f"expected {len(target.elts)} values, but got {value!r}.")
        else:
            for pair in zip(target.elts, value, strict=True):
                self._bind(*pair)

    def _if(self, node: ast.If) -> bool:
        if isinstance(condition := self.condition(node.test), bool):
            return self.block(node.body if condition else node.orelse)
        before, bodies, ends = self.names, [], []
        for side in (node.body, node.orelse):
            self.names = dict(before)
            with self.b.collect() as body:
                ends += [] if self.block(side) else [self.names]
            bodies.append(body)
        joins = []
        self.names = dict(ends[0]) if ends else before
        for name in dict.fromkeys([*ends[0], *ends[1]]) if len(ends) == 2 else ():
            values = [end.get(name, Undefined(" on every path to here.")) for end in ends]
            if lacking := [value for value in values if isinstance(value, Undefined)]:
                self.names[name] = lacking[0]
            elif values[0] is not values[1]:
                try:
                    joins.append((Join(values), values))
                    self.names[name] = joins[-1][0].value
                except MismatchError as error:
                    self.names[name] = Undefined(f": {error.about('it')}")
        self.branch(condition, bodies, joins)
        return not ends

    def _for(self, node: ast.For) -> bool:
        span = self.value(node.iter)
        if not isinstance(span, tl.range):
            if not isinstance(span, range | tuple):
                raise TypeError(f"a loop goes over range or tl.static_range, not {span!r}.")
            if len(span) > limits.RANGE_ITEMS.most:
                raise ValueError(limits.RANGE_ITEMS.refusal)
            for item in span:
                self._bind(node.target, item)
                if self.block(node.body):
                    return True
            return False
        bounds = [tl.to_tensor(each) for each in (span.start, span.end, span.step)]
        if any(each.shape or not each.dtype.is_int() for each in bounds):
            raise TypeError(f"a range needs scalar integers, but got {bounds}.")
        type = reduce(partial(promoted, weak=(False, False)), [x.dtype for x in bounds], tl.int32)
        start, end, step = (tiles.value_of(tl.cast(each, type).tile) for each in bounds)
        falls = isinstance(size := known(span.step), int) and size < 0
        if not falls:
            self.b.check(
                op("gt", step, 0), "this step is {}, but must be positive or constant", [step]
            )
        counter = self.b.var(start, "counter")

        def body(label: ir.Label) -> list[ir.Stmt]:
            self.b.break_unless(op("gt" if falls else "lt", counter, end), label)
            self._bind(node.target, tensor(tiles.uniform(self.b.let(counter, "i")), type))
            self.block(node.body)
            return [ir.Assign(counter, op("add", counter, step), pos=self.b.pos)]

        self._loop(node, body)
        return False

    def _while_body(self, node: ast.While, label: ir.Label) -> list[ir.Stmt]:
        condition = self.condition(node.test)
        self.b.break_unless(
            ir.const(ir.BOOL, condition) if isinstance(condition, bool) else condition, label
        )
        if condition is not False:
            self.block(node.body)
        return []

    def _loop(self, node: ast.For | ast.While, fill: Callable[[ir.Label], list[ir.Stmt]]) -> None:
        """Runs the body until the loop's variables can hold all that it makes of them."""
        before, b = self.names, self.b
        counter = ast.unparse(node.target) if isinstance(node, ast.For) else ""
        inside = dict.fromkeys(_assigned(node), Undefined(" outside the loop that assigns it."))
        seen = {
            name: [before[name]]
            for name in inside
            if name != counter and not isinstance(before.get(name, inside[name]), Undefined)
        }
        for _ in range(_MOST_ATTEMPTS):
            joins = {}
            for name, values in seen.items():
                try:
                    joins[name] = Join(values, repeats=True)
                except MismatchError as error:
                    raise error.about(f"{name}, which this loop carries,") from None
            carried = {name: join.value for name, join in joins.items()}
            self.names, label = before | carried, ir.Label()
            with b.collect() as body:
                step = fill(label)
                lost = {name for name in seen if isinstance(self.names[name], Undefined)}
                pairs = {
                    name: joins[name].pairs(self.names[name]) for name in seen if name not in lost
                }
                if not lost and None not in pairs.values():
                    own = (s for s in body if isinstance(s, tiles.Statement))
                    made = {t for s in own if not isinstance(s, tiles.Move) for t in s.results}
                    moves = [m for name in seen for m in joins[name].moves(pairs[name] or [], made)]
                    b.emit(*sorted(moves, key=lambda stmt: isinstance(stmt, ir.Assign)), *step)
                    break
            # One that the body leaves undefined may not be read there before it is assigned.
            before = before | {name: self.names[name] for name in lost}
            seen = {name: values for name, values in seen.items() if name not in lost}
            for name in (name for name in seen if pairs[name] is None):
                seen[name].append(self.names[name])
        else:
            raise TypeError("the variables of this loop never settle on one type.")
        for name, join in joins.items():
            join.assign(before[name])
        b.emit(ir.Loop(label, tuple(body), pos=b.pos))
        self.names = before | inside | carried
