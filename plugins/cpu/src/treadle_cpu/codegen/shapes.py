"""How a value is carried through a phi or kept in memory across a barrier."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle_cpu.codegen.values import Lanes, Value
from treadle_cpu.codegen.writer import literal, llvm_type


class Shape(NamedTuple):
    """What several values have in common. With no `bases` it is a vector.

    A `guessed` shape has a vector, and beside it a guarded form or, for bools, the hints.
    """

    bases: int = 0
    offsets: tuple[int, ...] = ()
    zeros: int = 0
    guessed: bool = False


VECTOR = Shape()
_USEFUL_ZEROS = 6  # enough for the offsets of any warp; fewer steps make loops settle sooner


class Shapes:
    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes

    def of(self, value: Value) -> Shape:
        if value.has_form:
            return Shape(len(value.bases), value.offsets, min(value.zeros, _USEFUL_ZEROS))
        if value.type is ir.BOOL:
            return Shape(guessed=value.all is not False or value.none is not False)
        return Shape(len(value.bases), value.offsets, guessed=True) if value.offsets else VECTOR

    def widen(self, shape: Shape | None, value: Value) -> Shape:
        """A shape that fits both. Repeated widening comes to an end."""
        other = self.of(value)
        if shape is None or shape == other:
            return other
        guessed = shape.guessed or other.guessed
        if shape.bases and other.bases:
            a, b = shape, other
            if a[:2] != b[:2]:
                a, b = (self.by_rows(each, value.type) for each in (a, b))
            if a[:2] == b[:2]:
                return Shape(a.bases, a.offsets, 0 if guessed else min(a.zeros, b.zeros), guessed)
        for each in (shape, other):
            if each.offsets:
                return Shape(each.bases, each.offsets, guessed=True)
        return Shape(guessed=guessed)

    def by_rows(self, shape: Shape, type: ir.Type) -> Shape:
        if shape.bases == self.lanes.rows:
            return shape
        offsets = self.lanes.row_offsets(shape.offsets, type.bits)
        return Shape(self.lanes.rows, offsets, 0, shape.guessed)

    def is_wide(self, type: ir.Type) -> bool:
        return type is ir.BOOL and self.lanes.has_wide_masks

    def types(self, shape: Shape, type: ir.Type) -> list[str]:
        """The LLVM types of the parts that carry a value."""
        types = [llvm_type(type)] * shape.bases
        if shape.guessed or not shape.bases:
            types.append(
                llvm_type(self.lanes.mask_type if self.is_wide(type) else type, self.lanes.count)
            )
        return types + ["i1"] * (shape.guessed * (1 if shape.bases else 2))

    def parts(self, shape: Shape, type: ir.Type, value: Value | None) -> list[str]:
        """None stands for a value that nothing will read."""
        lanes = self.lanes
        if value is None:
            return ["zeroinitializer"] * len(self.types(shape, type))
        form = lanes.by_rows(value) if 0 < len(value.bases) < shape.bases else value
        fits = (len(form.bases), form.offsets) == shape[:2]
        parts = [literal(type, base) for base in (form.bases if fits else (0,) * shape.bases)]
        if shape.guessed or not shape.bases:
            parts.append(lanes.wide(value) if self.is_wide(type) else lanes.vector(value))
        if shape.guessed and shape.bases:
            parts.append(literal(ir.BOOL, fits and value.guard))
        elif shape.guessed:
            parts += [literal(ir.BOOL, lanes.surely(value, holds)) for holds in (True, False)]
        return parts

    def value(self, shape: Shape, type: ir.Type, parts: Sequence[str]) -> Value:
        bases, rest = tuple(parts[: shape.bases]), parts[shape.bases :]
        if self.is_wide(type) and rest:
            every, none = rest[1:] or (False, False)
            return replace(self.lanes.from_wide(rest[0]), all=every, none=none)
        if not shape.guessed:
            return Value(type, bases, shape.offsets, rest[0] if rest else "", zeros=shape.zeros)
        if bases:
            return Value(type, bases, shape.offsets, rest[0], guard=rest[1])
        return Value(type, vector=rest[0], all=rest[1], none=rest[2])


def exact_shape(value: Value) -> Shape:
    """The shape that carries the value and no guess about it."""
    return Shape(len(value.bases), value.offsets) if value.has_form else VECTOR
