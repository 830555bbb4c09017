"""Values where paths of control meet: after a branch, at a loop's head, at a function's end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle.triton import tiles
from treadle.triton.language.values import Number, rebuilt, tensor, to_tensor, which_of
from treadle.triton.tiles import Tile
from treadle.triton.trace import current

Pairs = list[tuple[Tile, Tile]]  # a part of the joined value, and what a path gives it


class MismatchError(TypeError):
    """Its arguments are the values that cannot be joined."""

    def about(self, subject: str) -> TypeError:
        first, second = self.args
        return TypeError(
            f"{subject} is {first!r} on one path and {second!r} on another. "
            "Give it one type and shape on both."
        )


def _core(tile: Tile) -> tuple[Tile | None, ir.Expr]:
    """An integer tile as another plus a scalar. A Uniform of any type is a scalar alone."""
    match tile:
        case tiles.Uniform():
            return None, tile.value
        case tiles.Map(op="add" | "sub", args=(inner, tiles.Uniform() as step)):
            pass
        case tiles.Map(op="add", args=(tiles.Uniform() as step, inner)):
            pass
        case _:
            return tile, ir.const(tile.type, 0) if tile.type.is_integer else ir.FALSE
    if not tile.type.is_integer:
        return tile, ir.FALSE
    core, shift = _core(inner)
    return core, op(tile.op, shift, step.value)


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, float):  # -0.0 equals 0.0
        return type(a) is type(b) and repr(a) == repr(b)
    return a is b or (type(a) is type(b) and not isinstance(a, tensor | tuple) and a == b)


class Join:
    """`value` can hold any of the alternatives. If it `repeats`, it may get others like the first.

    An integer tile that paths only shift stays a formula, and just the shift is a variable. So do
    pointers that a loop advances.
    """

    def __init__(self, alternatives: Sequence[Any], repeats: bool = False) -> None:
        self.repeats = repeats
        self._cores: dict[Tile, tuple[Tile | None, ir.Var]] = {}
        self.value = self._joined(alternatives)

    def pairs(self, value: Any) -> Pairs | None:
        """None if it cannot hold that value."""
        found: Pairs = []
        return found if self._match(self.value, value, found) else None

    def moves(self, pairs: Pairs, made: set[Tile] | None = None) -> list[ir.Stmt]:
        """Emits what computes the parts, and gives what then assigns them.

        At a loop's end, `made` has the tiles that the body's own statements have made.
        """
        trace, later = current(), list[ir.Stmt]()
        for part, tile in pairs:
            if part in self._cores:
                shift = trace.b.let(ir.cast(_core(tile)[1], part.type), "next")
                later.append(ir.Assign(self._cores[part][1], shift, pos=trace.b.pos))
            elif tile is not part:
                tile = trace.cast(tile, part.type)
                if made is not None and tile not in made:
                    tile = trace.define(tiles.Map(tile.shape, tile.type, "copy", (tile,)))
                later.append(tiles.Move((part,), (tile,), made is not None, pos=trace.b.pos))
        return later

    def assign(self, value: Any) -> None:
        pairs = self.pairs(value)
        assert pairs is not None
        current().b.emit(*self.moves(pairs))

    def _joined(self, values: Sequence[Any]) -> Any:
        first = values[0]
        is_fixed = not (self.repeats and isinstance(first, tensor | tuple))
        if is_fixed and all(_is_same(first, value) for value in values):
            return first
        for value in values:
            if isinstance(first, tuple) or isinstance(value, tuple):
                if type(value) is not type(first) or len(value) != len(first):
                    raise MismatchError(first, value)
            elif not isinstance(value, tensor | Number):
                raise MismatchError(first, values[-1] if value is first else value)
        if isinstance(first, tuple):
            return rebuilt(first, map(self._joined, zip(*values, strict=True)))
        first, *others = tensors = list(map(to_tensor, values))
        for other in others:
            if (other.dtype, other.shape) != (first.dtype, first.shape):
                raise MismatchError(first, other)
        storages = tuple(dict.fromkeys(each for x in tensors for each in x.storages))
        which = self._part(list(map(which_of, tensors))) if len(storages) > 1 else None
        return tensor(self._part([x.tile for x in tensors]), first.dtype, storages, which)

    def _part(self, given: list[Tile]) -> Tile:
        shape, type = given[0].shape, max((tile.type for tile in given), key=lambda t: t.bits)
        core, *others = {_core(tile)[0] for tile in given}
        may_shift = type.is_integer or not shape or not (core or self.repeats)
        if others or not may_shift or (core and (core.type is not type or type.is_narrow)):
            return tiles.Variable(shape, type)
        shift = tiles.uniform(var := ir.Var("joined", type), shape)
        part = tiles.Map(shape, type, "add", (core, shift)) if core else shift
        self._cores[part] = core, var
        return part

    def _match(self, own: Any, value: Any, found: Pairs) -> bool:
        if _is_same(own, value):
            return True
        if isinstance(own, tuple):
            is_alike = type(value) is type(own) and len(value) == len(own)
            return is_alike and all(self._match(*p, found) for p in zip(own, value, strict=True))
        if not (isinstance(own, tensor) and isinstance(value, tensor | Number)):
            return False
        value = to_tensor(value)
        if (own.dtype, own.shape) != (value.dtype, value.shape):
            return False
        pairs = [(own.tile, value.tile), *([(own.which, which_of(value))] if own.which else [])]
        found += pairs
        return {*value.storages} <= {*own.storages} and all(
            tile.type.bits <= part.type.bits
            and (part not in self._cores or self._cores[part][0] is _core(tile)[0])
            for part, tile in pairs
        )
