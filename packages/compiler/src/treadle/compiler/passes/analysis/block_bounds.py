"""Tests, the same for a whole block, that decide a condition for each of its threads.

A test reads only params, `block_idx` and `grid_dim`, so it can run before the kernel. It need be
right only if some thread gets to the condition, and so may rely on all that is known there.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.analysis.intervals import Interval, contains, unwrapped, whole
from treadle.compiler.passes.analysis.ranges import State, Value

Tests = tuple[ir.Expr, ...]  # all must pass

_MAX_DEPTH = 8
_SMALL = 2**16  # a looser constant bound would be beyond most arrays, so its test would fail


class Prologue:
    """Computes the tests, and each of their parts once."""

    def __init__(self) -> None:
        self.b = ir.Builder()
        self._named: dict[object, ir.Expr] = {}

    def named(self, expr: ir.Expr) -> ir.Expr:
        """For a leaf, or an operation on what is named already."""
        if isinstance(expr, ir.Op):
            args = tuple(map(self.named, expr.args))
            if (key := (expr.op, expr.type, args)) not in self._named:
                self._named[key] = self.b.var(ir.Op(expr.op, expr.type, args), "bound")
            return self._named[key]
        if isinstance(expr, ir.Const):
            return self._named.setdefault((expr.type, expr.value), expr)
        if isinstance(expr, ir.Special):
            return self._named.setdefault((expr.name, expr.axis), expr)
        return expr

    def op(self, name: str, *operands: ir.Expr | int) -> ir.Expr:
        return self.named(ir.op(name, *operands))


class _Span(NamedTuple):
    """If `tests` pass, a value lies from `low` to `high`, and those lie in `hull`."""

    low: ir.Expr
    high: ir.Expr
    hull: Interval
    tests: Tests = ()


class BlockBounds:
    """Bounds at one place in a kernel. `alignments` are powers of two that divide some values."""

    def __init__(self, prologue: Prologue, state: State, alignments: dict[Value, int]) -> None:
        self.prologue = prologue
        self.op = prologue.op
        self.state = state
        self.alignments = alignments

    def prove(self, cond: Value, outcome: bool) -> Tests | None:
        """Tests under which `cond` has this outcome, unless there are none that can pass."""
        tests = self._prove(cond, outcome)
        hopeless = tests is None or any(isinstance(t, ir.Const) and not t.value for t in tests)
        return None if hopeless else tests

    def _prove(self, cond: Value, outcome: bool) -> Tests | None:
        if same := self.uniform(cond, ir.BOOL):
            return (same if outcome else self.op("not", same),)
        name = cond.logic
        if name == "not":
            return self.prove(cond.args[0], not outcome)
        if name in ("and", "or"):
            first, second = (self.prove(arg, outcome) for arg in cond.args)
            if outcome != (name == "and"):
                return first or second
            return first and second and first + second
        if not (name in ("lt", "le") or (name == "in_range" and outcome)):
            return None
        assert isinstance(cond.source, ir.Op)
        a, b = (self.span(arg, cond.source.args[0].type) for arg in cond.args)
        if not (a and b):
            return None
        if not outcome:
            a, b, name = b, a, "le" if name == "lt" else "lt"
        elif name == "in_range":
            a, name = self.within(a, (0, a.high.type.max)), "lt"
        return *a.tests, *b.tests, self.op(name, a.high, b.low)

    def uniform(self, value: Value, type: ir.Type, depth: int = _MAX_DEPTH) -> ir.Expr | None:
        """An operand of `type`, if it is the same for the whole block and throughout its run."""
        (low, high), source = self.state.of(value), value.source
        if low == high:
            return self.prologue.named(ir.const(type, low))
        if isinstance(source, ir.Op) and depth:
            pairs = zip(value.args, source.args, strict=True)
            args = [self.uniform(arg, given.type, depth - 1) for arg, given in pairs]
            if not all(args):
                return None
            source = ir.make(source.op, source.type, tuple(filter(None, args)))
        elif not isinstance(source, ir.Param | ir.Special) or _is_of_thread(source):
            return None
        return self.prologue.named(ir.cast(source, type))

    def span(self, value: Value, type: ir.Type, depth: int = _MAX_DEPTH) -> _Span | None:
        """Bounds on an operand of the integer `type`."""
        low, high = self.state.of(value)
        low, high = max(low, type.min), min(high, type.max)
        if same := self.uniform(value, type):
            return _Span(same, same, (low, high))
        span = self.derived(value, type, depth) if depth else None
        floor = self.prologue.named(ir.const(type, low))
        if span and span.hull[0] < low:
            span = span._replace(low=self.op("max", span.low, floor), hull=(low, span.hull[1]))
        elif not span and high < _SMALL:
            span = _Span(floor, self.prologue.named(ir.const(type, high)), (low, high))
        for limit in self.state.limits(value):
            most = self.state.of(limit)[1]
            if most <= type.max and (above := self.uniform(limit, type)):
                last = self.op("sub", above, 1)
                if (alignment := self.alignments.get(value, 1)) > 1:
                    last = self.op("and", last, -alignment)
                if span:
                    span = span._replace(high=self.op("min", span.high, last))
                else:
                    span = _Span(floor, last, (low, most - 1))
        return span

    def derived(self, value: Value, wanted: ir.Type, depth: int) -> _Span | None:
        """Bounds from those of the value's operands, with tests that nothing wraps."""
        source = value.source
        if not isinstance(source, ir.Op) or not source.type.is_integer or source.type.is_narrow:
            return None
        name, type, given = source.op, source.type, source.args[0].type
        if name not in _MONOTONIC or not given.is_integer or given.is_narrow:
            return None
        spans = [span for arg in value.args if (span := self.span(arg, given, depth - 1))]
        if len(spans) < len(value.args):
            return None
        if name in ("cast", "bitcast"):
            return self.converted(self.converted(spans[0], type), wanted)
        a, b = spans
        if name in ("mul", "div", "shl", "shr"):
            a, b = self.within(a, (0, type.max)), self.within(b, (int(name == "div"), type.max))
        hull = unwrapped(name, type, (a.hull, b.hull))
        if not (hull and contains(whole(type), hull)):
            room = 1 << (type.bits // 2 - 1 if name == "mul" else type.bits - 2)
            a, b = (self.within(span, (-room, room - 1)) for span in (a, b))
            hull = unwrapped(name, type, (a.hull, b.hull))
        if not (hull and contains(whole(type), hull)):
            return None
        first, last = (b.high, b.low) if name in ("sub", "div", "shr") else (b.low, b.high)
        ends = self.op(name, a.low, first), self.op(name, a.high, last)
        return self.converted(_Span(*ends, hull, a.tests + b.tests), wanted)

    def within(self, span: _Span, allowed: Interval) -> _Span:
        (low, high), tests = span.hull, span.tests
        if high < allowed[0] or allowed[1] < low:
            return _Span(span.low, span.high, (allowed[0],) * 2, (ir.FALSE,))
        if low < allowed[0]:
            tests += (self.op("le", allowed[0], span.low),)
        if high > allowed[1]:
            tests += (self.op("le", span.high, allowed[1]),)
        return _Span(span.low, span.high, (max(low, allowed[0]), min(high, allowed[1])), tests)

    def converted(self, span: _Span, type: ir.Type) -> _Span:
        span = self.within(span, whole(type))
        low, high = (self.prologue.named(ir.cast(end, type)) for end in span[:2])
        return span._replace(low=low, high=high)


# Where the operands of the last four are not negative.
_MONOTONIC = ("cast", "bitcast", "add", "sub", "min", "max", "mul", "div", "shl", "shr")


def _is_of_thread(leaf: ir.Expr) -> bool:
    return isinstance(leaf, ir.Special) and leaf.name in ("thread_idx", "lane")
