"""Operations across the lanes of a warp."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from treadle.compiler import ir
from treadle_cpu.codegen.instructions import Instructions
from treadle_cpu.codegen.loops import Carried, Loops
from treadle_cpu.codegen.memory import Memory
from treadle_cpu.codegen.values import Value, uniform
from treadle_cpu.codegen.writer import Scalar, literal, llvm_type


def neutral(name: str, type: ir.Type) -> int | float:
    """The operand that leaves any other as it is."""
    if type.is_float:
        return -0.0 if name == "add" else math.nan
    return {"min": type.max, "max": type.min, "and": type.wrap(-1)}.get(name, 0)


class Warps:
    def __init__(self, memory: Memory, loops: Loops) -> None:
        self.memory = memory
        self.op = memory.op
        self.lanes = memory.lanes
        self.w = memory.w
        self.loops = loops

    def apply(self, name: ir.WarpOp, args: Sequence[Value], mask: Value) -> Value:
        if name == "ballot":
            bits = uniform(ir.U64, self.lanes.bits(self.op("and", mask, args[0])))
            return self.op("cast", bits, result=ir.U32)
        if name == "shuffle":
            return self.shuffle(args[0], args[1], mask)
        if name in ("min", "max") and args[0].is_uniform:
            return args[0]
        return self.reduce("add" if name == "sum" else name, args[0], mask)

    def count(self, mask: Value) -> Value:
        total = self.op("popcount", uniform(ir.U64, self.lanes.bits(mask)))
        return self.op("cast", total, result=ir.I32)

    def neutral_where_idle(self, name: str, value: Value, mask: Value) -> Value:
        return self.op("select", mask, value, uniform(value.type, neutral(name, value.type)))

    def reduce(self, name: str, value: Value, mask: Value) -> Value:
        type, count = value.type, self.lanes.count
        vector = self.lanes.vector(self.neutral_where_idle(name, value, mask))
        while count > 2:
            half = count // 2
            halves = [
                self.w.shuffle(type, count, vector, "poison", tuple(range(first, first + half)))
                for first in (0, half)
            ]
            vector, count = Instructions(self.w, half, False).apply(name, type, type, halves), half
        typed = f"{llvm_type(type, count)} {vector}"
        last = [self.w.pure(f"extractelement {typed}, i32 {lane}") for lane in range(count)]
        return uniform(
            type, self.lanes.exact.apply(name, type, type, last) if count > 1 else last[0]
        )

    def sums_before(self, value: Value, mask: Value) -> Value:
        """In each lane, the sum of an integer over the active lanes below it."""
        type, count = value.type, self.lanes.count
        total = own = self.neutral_where_idle("add", value, mask)
        for step in (1 << n for n in range(count.bit_length() - 1)):
            picks = tuple(lane - step if lane >= step else count for lane in range(count))
            moved = self.w.shuffle(type, count, self.lanes.vector(total), "zeroinitializer", picks)
            total = self.op("add", total, Value(type, vector=moved))
        return self.op("sub", total, own)

    def shuffle(self, value: Value, source: Value, mask: Value) -> Value:
        op, lanes, type = self.op, self.lanes, value.type
        if value.is_uniform:
            return value
        count = lanes.count
        inside = op("in_range", source, count)
        if source.bounds and source.bounds[0] >= 0 and source.bounds[1] < count:
            inside = uniform(ir.BOOL, True)
        lane = op("and", source, count - 1)
        if mask.number is not True:
            bits = op("cast", uniform(ir.U64, lanes.bits(mask)), result=ir.I32)
            inside = op("and", inside, op("ne", op("and", op("shr", bits, lane), 1), 0))
        if lane.is_uniform:
            moved = uniform(type, lanes.pick(value, lane.bases[0]))
        elif numbers := lanes.numbers(lane):
            picks = tuple(map(int, numbers))
            moved = Value(
                type, vector=self.w.shuffle(type, count, lanes.vector(value), "poison", picks)
            )
        elif type.bits == 32 and count == 32 and self.memory.target.vector_bytes == 64:
            moved = op(
                "bitcast", self.permute(op("bitcast", value, result=ir.I32), lane), result=type
            )
        else:
            moved = self.memory.load(type, self.memory.on_stack(value)._replace(index=lane), mask)
        return op("select", inside, moved, value)

    def permute(self, value: Value, lane: Value) -> Value:
        """AVX-512 picks from two registers with one instruction."""

        def halves(whole: Value) -> list[str]:
            vector = self.lanes.vector(whole)
            picks = tuple(range(16)), tuple(range(16, 32))
            return [self.w.shuffle(ir.I32, 32, vector, "poison", half) for half in picks]

        low, high = halves(value)
        picked = [
            self.w.pure(
                "call <16 x i32> @llvm.x86.avx512.vpermi2var.d.512"
                f"(<16 x i32> {low}, <16 x i32> {indices}, <16 x i32> {high})"
            )
            for indices in halves(lane)
        ]
        return Value(ir.I32, vector=self.lanes.concatenate(ir.I32, picked))

    @contextmanager
    def each_lane(self, mask: Value) -> Iterator[Scalar]:
        """Repeats what is written inside for each lane of `mask`, in order."""
        w, scalar = self.w, self.lanes.scalar
        full = mask.number is True
        start, before = 0 if full else self.lanes.bits(mask), w.current
        w.join(before)
        head, state = w.current, w.register()
        yield scalar("cast", ir.U64, state, result=ir.I32) if full else self.lanes.first(state)
        if full:
            later = scalar("add", ir.U64, state, 1)
        else:
            later = scalar("and", ir.U64, state, scalar("sub", ir.U64, state, 1))
        again = scalar("ne", ir.U64, later, self.lanes.count if full else 0)
        carried = Carried("i64", state, literal(ir.U64, start), str(later))
        self.loops.close(before, head, [carried], again)
