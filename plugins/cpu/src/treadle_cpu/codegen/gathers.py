"""Where the lanes of an access point, and the accesses that go lane by lane."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from treadle.compiler import ir
from treadle_cpu.codegen.arithmetic import Arithmetic
from treadle_cpu.codegen.calls import Write
from treadle_cpu.codegen.forms import MAX_SPAN
from treadle_cpu.codegen.values import Value
from treadle_cpu.codegen.writer import Scalar, aligned, llvm_type
from treadle_cpu.target import Target


class Place(NamedTuple):
    """Where each lane points: `index * scale` bytes past `pointer`."""

    pointer: str
    index: Value  # type: ignore[assignment]  # hides tuple.index
    scale: int
    tag: str  # of Writer.alias_tag
    small: bool = False  # whether no valid index is near the end of its type
    streamed: Scalar = False  # whether whole lines should bypass the caches
    ahead: int = 0  # how many bytes further on to prefetch, if any


class Gathers:
    def __init__(self, op: Arithmetic, target: Target) -> None:
        self.target = target
        self.calls = op.calls
        self.op = op
        self.lanes = op.lanes
        self.w = op.lanes.w
        self.scattered = 0  # counts the accesses that can only go lane by lane

    def displaced(self, pointer: str, bytes: int) -> str:
        return self.w.pure(f"getelementptr i8, ptr {pointer}, i64 {bytes}") if bytes else pointer

    def pointer(self, place: Place, index: Scalar) -> str:
        """The address of one index. An index that wraps is out of bounds, so need not be right."""
        if not isinstance(index, str):
            return self.displaced(place.pointer, int(index) * place.scale)
        root, constant = self.lanes.sums.get(index, (index, 0))
        if not (-MAX_SPAN if place.small else 0) <= constant < MAX_SPAN:
            root, constant = index, 0
        moved = place.pointer
        for term in self.lanes.terms.get(root, (root,)):
            typed = f"{llvm_type(place.index.type)} {term}"
            moved = self.w.pure(f"getelementptr [{place.scale} x i8], ptr {moved}, {typed}")
        return self.displaced(moved, constant * place.scale)

    def pointers(self, place: Place, type: ir.Type) -> str:
        """As the operand of a gather or scatter."""
        index = self.lanes.typed(place.index)
        each = self.w.pure(f"getelementptr [{place.scale} x i8], ptr {place.pointer}, {index}")
        return aligned(f"<{self.lanes.count} x ptr>", each, type.size)

    def is_instruction(self, type: ir.Type) -> bool:
        """Whether a gather or scatter is. LLVM writes out each lane even on some AVX2 machines."""
        return self.target.vector_bytes == 64 and type.size >= 4

    def gather(self, type: ir.Type, place: Place, mask: Value) -> str:
        fits = place.scale == type.size and place.index.type is ir.I32
        fits |= place.small and not place.scale % type.size
        if fits and self.target.gathers_quickly and type.size >= 4 and self.lanes.count >= 8:
            return self.gather_with_avx2(type, place, mask)
        if not self.is_instruction(type) and self.calls.is_due("gather"):
            loaded = self.call(
                type,
                lambda place, mask: Value(type, vector=self.gather(type, place, mask)),
                place,
                mask,
            )
            assert loaded
            return loaded.vector
        vector = llvm_type(type, self.lanes.count)
        return self.w.emit(
            f"call {vector} @llvm.masked.gather({self.pointers(place, type)}, "
            f"{self.lanes.typed(mask)}, {vector} zeroinitializer){place.tag}"
        )

    def gather_with_avx2(self, type: ir.Type, place: Place, mask: Value) -> str:
        """On AMD's processors LLVM would rather branch on each lane, which is slower."""
        w, lanes, raw = self.w, self.lanes, ir.integer_type(type.bits, True)
        index = self.op(
            "mul", self.op("cast", place.index, result=ir.I32), place.scale // type.size
        )
        active = lanes.vectors.convert("sext", lanes.wide(mask), lanes.mask_type, raw)
        count, parts = 32 // type.size, []
        vector, name = llvm_type(raw, count), f"gather.d.{'d' if count == 8 else 'q'}.256"
        for first in range(0, lanes.count, count):
            picks = tuple(range(first, first + count))
            indices = w.shuffle(ir.I32, lanes.count, lanes.vector(index), "poison", picks)
            wanted = w.shuffle(raw, lanes.count, active, "poison", picks)
            parts.append(
                w.emit(
                    f"call {vector} @llvm.x86.avx2.{name}({vector} zeroinitializer, "
                    f"ptr {place.pointer}, <{count} x i32> {indices}, {vector} {wanted}, "
                    f"i8 {type.size}){place.tag}"
                )
            )
        return lanes.vectors.convert("bitcast", lanes.concatenate(raw, parts), raw, type)

    def scatter(self, place: Place, value: Value, mask: Value) -> None:
        if (mask.number is True or not self.is_instruction(value.type)) and self.calls.is_due(
            "scatter"
        ):
            self.call("scatter", lambda at, on, x: self.scatter(at, x, on), place, mask, value)
            return
        if mask.number is True:  # no slower than the instruction on Intel, and twice as fast on AMD
            lanes, type = self.lanes, value.type
            index, value = (Value(x.type, vector=lanes.vector(x)) for x in (place.index, value))
            for lane in range(lanes.count):
                typed = lanes.scalars.typed(type, lanes.pick(value, lane))
                pointer = self.pointer(place, lanes.pick(index, lane))
                self.w.do(f"store {typed}, ptr {pointer}, align {type.size}{place.tag}")
            return
        self.w.do(
            f"call void @llvm.masked.scatter({self.lanes.typed(value)}, "
            f"{self.pointers(place, value.type)}, {self.lanes.typed(mask)}){place.tag}"
        )

    def call(
        self, key: Hashable, write: Write, place: Place, mask: Value, *operands: Value
    ) -> Value | None:
        """`write(place, mask, *operands)`, in a function that like accesses share."""

        def moved(pointer: str, mask: Value, index: Value, *operands: Value) -> Value | None:
            return write(Place(pointer, index, place.scale, place.tag), mask, *operands)

        key = key, place.scale, place.tag
        return self.calls.call(key, moved, place.pointer, mask, [place.index, *operands])
