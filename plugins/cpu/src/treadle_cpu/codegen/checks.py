"""Checks. Each is a branch, and all that fail in a like way share the code that reports it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from treadle.compiler import ir
from treadle_cpu import abi
from treadle_cpu.codegen.arithmetic import Arithmetic
from treadle_cpu.codegen.geometry import Geometry
from treadle_cpu.codegen.reports import stores, words
from treadle_cpu.codegen.shapes import Shape, Shapes, exact_shape
from treadle_cpu.codegen.values import Value, uniform
from treadle_cpu.codegen.writer import Block, Scalar

FIRST_VALUE = -1  # as a Check's message: its number comes before the values


class Fault(NamedTuple):
    """What a check reports."""

    message: Value
    slot: Value  # the thread's, in `Geometry`
    values: Sequence[Value]


@dataclass
class _Landing:
    """A block that failed checks branch to, with the parts of the values that each brings."""

    block: Block
    edges: list[tuple[Block, list[list[str]]]] = field(default_factory=list)


class _Kind(NamedTuple):
    """The witnesses tell which lanes failed: their bits, the condition, or an index and extent."""

    witnesses: int
    shapes: tuple[tuple[ir.Type, Shape], ...]  # of the distinct values
    order: tuple[int, ...]  # which of them each of the witnesses and the fault's fields is


class Checks:
    """The first lane that fails ends the whole call."""

    def __init__(self, op: Arithmetic, geometry: Geometry) -> None:
        self.op, self.lanes, self.w = op, op.lanes, op.lanes.w
        self.calls, self.geometry = op.calls, geometry
        self.shapes = Shapes(self.lanes)
        self.landings: dict[_Kind, _Landing] = {}

    def in_range(self, index: Value, extent: Value, mask: Value, fault: Fault) -> None:
        """The usual check, which for a regular index needs no vector."""
        surely = self.op.all_in_range(index, extent)
        if surely is False:
            self.holds(self.op("in_range", index, extent), mask, fault)
        elif surely is not True:
            if mask.number is True and index.has_form and extent.has_form:
                self.fail_unless(surely, [index, extent], fault)
                return
            with self.w.unless(surely):
                if self.calls.is_due("masked check"):
                    failing = self.calls.call(
                        "outside", self.outside, "null", mask, [index, extent]
                    )
                else:
                    failing = self.outside("", mask, index, extent)
                assert failing
                self.fail_if_any(failing, fault)

    def outside(self, _: str, mask: Value, index: Value, extent: Value) -> Value:
        return self.failing(self.op("in_range", index, extent), mask)

    def holds(self, cond: Value, mask: Value, fault: Fault) -> None:
        surely = self.lanes.surely(cond)
        if surely is False:
            self.fail_if_any(self.failing(cond, mask), fault)
        elif surely is not True:
            if mask.number is True and cond.has_form:
                self.fail_unless(surely, [cond], fault)
                return
            with self.w.unless(surely):
                self.fail_if_any(self.failing(cond, mask), fault)

    def failing(self, cond: Value, mask: Value) -> Value:
        """A bit for each lane that fails."""
        return uniform(ir.U64, self.lanes.bits(self.op("and", mask, self.op("not", cond))))

    def fail_if_any(self, failing: Value, fault: Fault) -> None:
        self.fail_unless(self.lanes.scalar("eq", ir.U64, failing.bases[0], 0), [failing], fault)

    def fail_unless(self, passes: Scalar, witnesses: list[Value], fault: Fault) -> None:
        values = [*witnesses, fault.slot, fault.message, *fault.values]
        distinct = list(dict.fromkeys(values))
        shapes = tuple([(value.type, exact_shape(value)) for value in distinct])
        kind = _Kind(len(witnesses), shapes, tuple(map(distinct.index, values)))
        if kind not in self.landings:
            self.landings[kind] = _Landing(Block(f"failed{len(self.landings)}"))
        landing = self.landings[kind]
        parts = [self.shapes.parts(s, t, x) for (t, s), x in zip(shapes, distinct, strict=True)]
        landing.edges.append((self.w.current, parts))
        self.w.leave_unless(passes, landing.block)

    def finish(self, block_idx: Sequence[Value]) -> None:
        """Writes the landings, and the one block after them that fills the record."""
        w, written = self.w, set(self.w.blocks)  # a loop that was written again has lost its blocks
        ends = []
        for kind, landing in self.landings.items():
            if edges := [edge for edge in landing.edges if edge[0] in written]:
                w.blocks.append(landing.block)
                w.current = landing.block
                ends.append((self.land(kind, edges), w.current))
        if not ends:
            return
        w.join(*(block for _, block in ends))
        slot, message, *values = (
            w.phi("i64", *((row[n] if n < len(row) else "0", block) for row, block in ends))
            for n in range(max(len(row) for row, _ in ends))
        )
        self.record([message, *self.thread(block_idx, slot), *values])

    def land(self, kind: _Kind, edges: list[tuple[Block, list[list[str]]]]) -> list[str]:
        """The words for the failed thread's slot in its block, the message and the values."""
        op, distinct = self.op, []
        for number, (type, shape) in enumerate(kind.shapes):
            names = []
            for at, part_type in enumerate(self.shapes.types(shape, type)):
                incoming = [(parts[number][at], block) for block, parts in edges]
                varies = len({part for part, _ in incoming}) > 1 or incoming[0][0][0] != "%"
                names.append(self.w.phi(part_type, *incoming) if varies else incoming[0][0])
            distinct.append(self.shapes.value(shape, type, names))
        values = [distinct[number] for number in kind.order]
        witnesses, shown = values[: kind.witnesses], values[kind.witnesses :]
        failing = witnesses[0].bases[0]
        if len(witnesses) == 2:
            witnesses = [op("in_range", *witnesses)]
        if witnesses[0].type is ir.BOOL:
            failing = self.lanes.bits(op("not", witnesses[0]))
        return words(self.lanes, shown, self.lanes.first(failing))

    def thread(self, block_idx: Sequence[Value], slot: str) -> list[str]:
        """The indices of its block, and its own, along the user's axes."""
        binary, (width, height, _) = self.lanes.scalars.binary, self.geometry.block
        pitch, order = self.geometry.pitch, self.geometry.order
        x, row = (binary(name, ir.U64, slot, pitch) for name in ("urem", "udiv"))
        block = words(self.lanes, block_idx, 0)
        block[0] = binary("add", ir.U64, block[0], binary("udiv", ir.U64, x, width))
        y, z = (binary(name, ir.U64, row, height) for name in ("urem", "udiv"))
        thread = [binary("urem", ir.U64, x, width), y, z]
        return [indices[axis] for indices in (block, thread) for axis in order]

    def record(self, fields: list[str]) -> None:
        w = self.w
        faulted, fault, stop = (
            w.emit(f"getelementptr i8, ptr %launch, i64 {offset}")
            for offset in (abi.FAULTED, abi.FAULT, abi.STOP)
        )
        earlier = w.emit(f"atomicrmw xchg ptr {faulted}, i32 1 seq_cst")
        w.split(w.emit(f"icmp eq i32 {earlier}, 0")).end = "ret void"
        w.do(f"%to = load ptr, ptr {fault}\n{stores(fields)}")
        w.do(f"store atomic i32 1, ptr {stop} seq_cst, align 4")
        w.current.end = "ret void"
