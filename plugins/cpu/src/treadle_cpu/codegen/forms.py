"""Integer operations that keep a value as bases plus constant offsets, and so out of vectors.

Operands are forms, taken as true. A result may have a guard, and then has no vector yet.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle_cpu.codegen.values import Lanes, Value, trailing_zeros, uniform
from treadle_cpu.codegen.writer import Scalar

MAX_SPAN = 2**29  # offsets further apart than this say nothing useful about order


class Extent(NamedTuple):
    """The least and greatest of the lanes with one base, if `ordered`: if none of them wraps."""

    low: Scalar
    high: Scalar
    span: int
    ordered: Scalar


class Forms:
    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self.scalar = lanes.scalar

    def apply(self, name: str, result: ir.Type, args: Sequence[Value]) -> Value | None:
        a, b = args[0], args[-1]
        if name in ("mul", "and", "or", "xor", "min", "max") and b.offsets and not a.offsets:
            a, b = b, a
        match name:
            case "add" | "sub":
                return self.sum(name, a, b)
            case "neg":
                return self.sum("sub", uniform(result, 0), a)
            case "not":
                return self.sum("sub", uniform(result, result.wrap(-1)), a)
            case "mul" if b.number is not None:
                return self.scaled(a, int(b.number))
            case "shl" if b.number is not None:
                return self.scaled(a, result.wrap(1 << (int(b.number) % result.bits)))
            case "cast" | "bitcast":
                return self.converted(a, result)
        if not a.offsets or not b.is_uniform:
            return None
        match name:
            case "and" | "or" | "xor":
                return self.bitwise(name, a, b)
            case "shr" if b.number is not None:
                return self.shifted(a, int(b.number) % result.bits)
            case "div" | "rem":
                return self.divided(name, a, b)
            case "min" | "max":
                return replace(a, guard=self.compare("le", *((a, b) if name == "min" else (b, a))))
        return None

    def paired(self, a: Value, b: Value) -> tuple[Value, Value]:
        if len(a.bases) == len(b.bases):
            return a, b
        return self.lanes.by_rows(a), self.lanes.by_rows(b)

    def sum(self, name: str, a: Value, b: Value) -> Value:
        a, b = self.paired(a, b)
        bases = [self.scalar(name, a.type, x, y) for x, y in zip(a.bases, b.bases, strict=True)]
        zeros = min(a.zeros, b.zeros)
        if not b.offsets:
            return Value(a.type, tuple(bases), a.offsets, zeros=zeros)
        sign = 1 if name == "add" else -1
        pairs = zip(a.offsets or (0,) * self.lanes.count, b.offsets, strict=True)
        return self.lanes.form(a.type, bases, [x + sign * y for x, y in pairs], zeros)

    def scaled(self, a: Value, factor: int) -> Value:
        bases = [self.scalar("mul", a.type, base, factor) for base in a.bases]
        zeros = min(a.zeros + trailing_zeros(factor), 64)
        return self.lanes.form(a.type, bases, [offset * factor for offset in a.offsets], zeros)

    def converted(self, a: Value, result: ir.Type) -> Value | None:
        guard: Scalar = True
        if result.bits > a.type.bits:
            guard = self.lanes.both(*(extent.ordered for extent in self.extents(a)))
        bases = [self.scalar("cast", a.type, base, result=result) for base in a.bases]
        return replace(self.lanes.form(result, bases, a.offsets, a.zeros), guard=guard)

    def bitwise(self, name: str, a: Value, b: Value) -> Value | None:
        type, other = a.type, b.bases[0]
        varying = self.varying_bits(a)
        if varying is not None and isinstance(other, int):
            low = other & varying
            bases = [self.scalar(name, type, base, other - low) for base in a.bases]
            offsets = [int(ir.evaluate(name, type, type, [o, low]) or 0) for o in a.offsets]
            high = trailing_zeros(other - low)
            zeros = max(a.zeros, high) if name == "and" else min(a.zeros, high)
            return self.lanes.form(type, bases, offsets, zeros)
        if name != "and":
            if varying is None:
                return None
            guard = self.scalar("eq", type, self.scalar("and", type, other, varying), 0)
        elif isinstance(other, int) and (other & (other + 1) or other < 2 * self.lanes.count):
            return None
        else:
            # A mask of low bits takes the same amount off lanes that agree in all the other bits.
            low_bits = self.scalar("and", type, other, self.scalar("add", type, other, 1))
            guard = self.scalar("eq", type, low_bits, 0)
            for extent in self.extents(a):
                ends = [self.scalar("or", type, end, other) for end in extent[:2]]
                guard = self.lanes.both(guard, extent.ordered, self.scalar("eq", type, *ends))
        bases = [self.scalar(name, type, base, other) for base in a.bases]
        return Value(type, tuple(bases), a.offsets, guard=guard)

    def varying_bits(self, a: Value) -> int | None:
        """A mask of low bits that holds the offsets, if the bases have none of those bits."""
        count = max(a.offsets).bit_length()
        return (1 << count) - 1 if count <= a.zeros else None

    def shifted(self, a: Value, count: int) -> Value | None:
        guard: Scalar = True
        if self.varying_bits(a) is None:
            if a.zeros < count:
                return None
            guard = self.lanes.both(*(extent.ordered for extent in self.extents(a)))
        bases = [self.scalar("shr", a.type, base, count) for base in a.bases]
        offsets = [offset >> count for offset in a.offsets]
        form = self.lanes.form(a.type, bases, offsets, max(a.zeros - count, 0))
        return replace(form, guard=guard)

    def divided(self, name: str, a: Value, b: Value) -> Value | None:
        type, divisor = a.type, b.bases[0]
        natural = type.kind == "uint" or (a.bounds is not None and a.bounds[0] >= 0)
        if isinstance(divisor, int) and divisor > 0 and natural:
            if divisor.bit_count() == 1:
                if name == "div":
                    return self.shifted(a, trailing_zeros(divisor))
                return self.bitwise("and", a, uniform(type, divisor - 1))
            if (varying := self.varying_bits(a)) is not None and not divisor & varying:
                bases = tuple(self.scalar(name, type, base, divisor) for base in a.bases)
                if name == "div":
                    return Value(type, bases)
                return Value(type, bases, a.offsets, zeros=min(a.zeros, trailing_zeros(divisor)))
        if isinstance(divisor, int) and divisor < self.lanes.row_length:
            return None
        guard, results = self.scalar("lt", type, 0, divisor), []
        for low, high, _, ordered in self.extents(a):
            quotient = self.scalar("div", type, low, divisor)
            start = self.scalar("mul", type, quotient, divisor)
            same = self.scalar("lt", type, self.scalar("sub", type, high, start), divisor)
            guard = self.lanes.both(
                guard, ordered, same, natural or self.scalar("le", type, 0, low)
            )
            results.append(quotient if name == "div" else self.scalar("sub", type, low, start))
        return Value(type, tuple(results), a.offsets if name == "rem" else (), guard=guard)

    def extents(self, a: Value) -> list[Extent]:
        if not a.offsets:
            return [Extent(base, base, 0, True) for base in a.bases]
        type, length, found = a.type, self.lanes.count // len(a.bases), []
        for row, low in enumerate(a.bases):
            span = max(a.offsets[row * length : (row + 1) * length])
            high = self.scalar("add", type, low, span)
            ordered: Scalar = span < MAX_SPAN
            narrow = a.bounds is not None and a.bounds[1] - a.bounds[0] < 2 ** (type.bits - 1)
            if ordered and not narrow and self.varying_bits(a) is None:
                ordered = self.scalar("le", type, low, high)
            found.append(Extent(low, high, span, ordered))
        return found

    def compare(self, name: str, a: Value, b: Value) -> Scalar:
        """A scalar that is true only if lt, le, ne or in_range holds in every lane."""
        type, both = a.type, self.lanes.both
        a, b = self.paired(a, b)
        if name == "ne":
            if a.offsets == b.offsets:
                pairs = zip(a.bases, b.bases, strict=True)
                return both(*(self.scalar("ne", type, x, y) for x, y in pairs))
            return self.lanes.either(self.compare("lt", a, b), self.compare("lt", b, a))
        tests = []
        for x, y in zip(self.extents(a), self.extents(b), strict=True):
            if name != "in_range":
                nearest = x.low if a.offsets == b.offsets else x.high
                tests += [x.ordered, y.ordered, self.scalar(name, type, nearest, y.low)]
            elif x.span >= MAX_SPAN or b.offsets:
                return False
            else:
                room = y.low
                if x.span:
                    room = self.scalar("sub", type, self.scalar("max", type, room, x.span), x.span)
                tests.append(self.scalar("in_range", type, x.low, room))
        return both(*tests)
