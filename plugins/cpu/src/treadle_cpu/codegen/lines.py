"""Integers that are linear in one step number, and the steps in which comparisons of them hold."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.analysis.block_bounds import Prologue

MAX_STEPS = 1 << 16
_MAX_SLOPE = 1 << 12
_MAX_OFFSET = 1 << 28
_MAX_START = 1 << 60  # with these limits, no sum of a line's parts overflows int64

Sweep = tuple[ir.Expr, int]  # an inner loop's last trip, as an int64, and what each trip adds


class Line(NamedTuple):
    """`start + offset + slope * step`, wrapped, plus the trips so far of each of `sweeps`.

    `start` is a leaf of the prologue. A line that does not move may be a bool. One that is
    `assumed` is right only in the steps that pass the bounds.
    """

    start: ir.Expr
    offset: int = 0
    slope: int = 0
    sweeps: tuple[Sweep, ...] = ()
    assumed: bool = False

    @property
    def type(self) -> ir.Type:
        return self.start.type

    @property
    def moves(self) -> bool:
        return bool(self.slope or self.sweeps)

    @property
    def is_sum(self) -> bool:
        """Whether its parts may add up to a number that wraps."""
        return self.moves or (bool(self.offset) and not isinstance(self.start, ir.Const))

    @property
    def number(self) -> int | None:
        if self.moves or not isinstance(self.start, ir.Const) or not self.type.is_integer:
            return None
        return self.type.wrap(int(self.start.value) + self.offset)


class Gap(NamedTuple):
    """The true number `plus - minus + slope * step`, with the least that `sweeps` can add."""

    plus: ir.Expr
    minus: ir.Expr
    slope: int
    sweeps: tuple[Sweep, ...]
    when: ir.Expr  # it matters only if this holds


Bounds = dict[Gap, int]  # each gap, plus this constant, must not be negative


class Limits(NamedTuple):
    """If all `tests` hold, steps pass from the greatest of `lows` to the least of `highs`."""

    tests: list[ir.Expr]
    lows: list[ir.Expr]
    highs: list[ir.Expr]


def both(*bounds: Bounds) -> Bounds:
    merged: Bounds = {}
    for each in bounds:
        for gap, offset in each.items():
            merged[gap] = min(offset, merged.get(gap, offset))
    return merged


class Lines:
    """Builds lines. All that does not depend on the step is computed once, in `prologue`."""

    def __init__(self) -> None:
        self.prologue = Prologue()
        self.op, self.named = self.prologue.op, self.prologue.named
        self.zero = self.named(ir.const(ir.I64, 0))
        self.always = self.named(ir.TRUE)

    def flat(self, expr: ir.Expr, assumed: bool = False) -> Line:
        number = _signed(expr) if expr.type.is_integer and not expr.type.is_narrow else None
        if isinstance(number, ir.Const) and abs(number.value) < _MAX_OFFSET:
            return Line(self.named(ir.const(expr.type, 0)), int(number.value), assumed=assumed)
        return Line(self.named(expr), assumed=assumed)

    def first(self, line: Line) -> ir.Expr:
        """Its value in step 0."""
        return self.op("add", line.start, line.offset) if line.offset else line.start

    def at(self, line: Line, step: ir.Expr) -> ir.Expr:
        """An expression, not in the prologue, for a line that has no sweeps."""
        moved = ir.op("mul", ir.cast(step, line.type), line.slope)
        return ir.op("add", ir.op("add", line.start, moved), line.offset)

    def long(self, line: Line) -> Line:
        """A valid index as an int64, which cannot wrap, so that LLVM keeps a pointer for it."""
        return line._replace(start=self.named(ir.cast(line.start, ir.I64)))

    def sum(self, a: Line, b: Line) -> Line | None:
        start, assumed = self.op("add", a.start, b.start), a.assumed or b.assumed
        sweeps = a.sweeps + b.sweeps
        return _modest(Line(start, a.offset + b.offset, a.slope + b.slope, sweeps, assumed))

    def scaled(self, a: Line, factor: int) -> Line | None:
        factor = ir.integer_type(a.type.bits, True).wrap(factor)
        start = self.op("neg", a.start) if factor == -1 else self.op("mul", a.start, factor)
        sweeps = tuple((last, each * factor) for last, each in a.sweeps)
        return _modest(Line(start, a.offset * factor, a.slope * factor, sweeps, a.assumed))

    def difference(self, a: Line, b: Line) -> Line | None:
        negated = self.scaled(b, -1)
        return negated and self.sum(a, negated)

    def converted(self, a: Line, type: ir.Type) -> tuple[Line, Bounds]:
        if type.bits <= a.type.bits:
            return a._replace(start=self.named(ir.cast(a.start, type))), {}
        start = self.named(ir.cast(_signed(a.start), type))
        return a._replace(start=start, assumed=True), self.unwrapped(a)

    def unwrapped(self, a: Line) -> Bounds:
        return both(self.above_least(a, self.always), self.below_greatest(a, self.always))

    def above_least(self, a: Line, when: ir.Expr) -> Bounds:
        if not a.is_sum or a.type is ir.I64:
            return {}
        return self.apart(Line(self.zero, a.type.min), a, 0, when)

    def below_greatest(self, a: Line, when: ir.Expr) -> Bounds:
        if not a.is_sum or a.type.bits == 64:
            return {}
        return self.apart(a, Line(self.zero, a.type.max), 0, when)

    def less(self, a: Line, b: Line, strict: bool, when: ir.Expr | None = None) -> Bounds:
        when = when or self.always
        ordered = self.apart(a, b, int(strict), when)
        return both(ordered, self.above_least(a, when), self.below_greatest(b, when))

    def holds(self, cond: ir.Expr) -> Bounds:
        """For a bool that is the same in every step."""
        return {Gap(self.zero, self.zero, 0, (), self.op("not", cond)): -1}

    def apart(self, a: Line, b: Line, distance: int, when: ir.Expr) -> Bounds:
        """`b` is at least `distance` above `a`, as true numbers."""
        (low, below, small), (high, above, large) = self.true(a), self.true(b)
        sweeps = *b.sweeps, *((last, -each) for last, each in a.sweeps)
        gap = Gap(high, low, b.slope - a.slope, tuple(s for s in sweeps if s[1] < 0), when)
        return both({gap: above - below - distance}, small, large)

    def true(self, a: Line) -> tuple[ir.Expr, int, Bounds]:
        """An int64 and a constant. Their sum is `a` in step 0, or if `a.is_sum`, wraps to it."""
        if a.number is not None and abs(a.number) < _MAX_START:
            return self.zero, a.number, {}
        start, offset = (_signed(a.start), a.offset) if a.is_sum else (self.first(a), 0)
        whole = self.named(ir.cast(start, ir.I64))
        if a.type.bits == 32:
            return whole, offset, {}
        least = 0 if start.type is ir.U64 else -_MAX_START
        modest = self.op("and", self.op("le", least, whole), self.op("le", whole, _MAX_START))
        return whole, offset, self.holds(modest)

    def interval(self, bounds: Bounds) -> Limits:
        op, found = self.op, Limits([], [], [])
        for gap, offset in bounds.items():
            value, slope = self.value(gap), gap.slope
            if slope > 0:
                low = op("div", op("max", op("sub", slope - 1 - offset, value), 0), slope)
                found.lows.append(self.named(ir.select(gap.when, low, self.zero)))
            elif slope:
                high = op("div", op("max", op("add", value, offset - slope), 0), -slope)
                found.highs.append(
                    self.named(ir.select(gap.when, high, ir.const(ir.I64, MAX_STEPS)))
                )
            else:
                found.tests.append(op("or", op("not", gap.when), op("le", -offset, value)))
        return found

    def hold_until(self, bounds: Bounds, last: ir.Expr) -> list[ir.Expr]:
        """The tests that every step from 0 to the int64 `last` passes."""
        op, tests = self.op, []
        for gap, offset in bounds.items():
            least = op("add", self.value(gap), op("mul", last, min(gap.slope, 0)))
            tests.append(op("or", op("not", gap.when), op("le", -offset, least)))
        return tests

    def value(self, gap: Gap) -> ir.Expr:
        """In step 0."""
        total = self.op("sub", gap.plus, gap.minus)
        for last, each in gap.sweeps:
            total = self.op("add", total, self.op("mul", last, each))
        return total

    def extreme(self, name: str, values: Iterable[ir.Expr]) -> ir.Expr:
        return reduce(partial(self.op, name), dict.fromkeys(values))


def _signed(expr: ir.Expr) -> ir.Expr:
    return ir.cast(expr, ir.integer_type(expr.type.bits, True))


def _modest(line: Line) -> Line | None:
    rates = line.slope, *(each for _, each in line.sweeps)
    fits = abs(line.offset) < _MAX_OFFSET and max(map(abs, rates)) <= _MAX_SLOPE
    return line if fits and len(line.sweeps) <= 8 else None
