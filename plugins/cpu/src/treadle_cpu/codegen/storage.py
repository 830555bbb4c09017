"""Where each buffer lives: behind an argument, in the module, or in the worker's scratch memory."""

from __future__ import annotations

from treadle.compiler import ir
from treadle_cpu import abi
from treadle_cpu.codegen.gathers import Place
from treadle_cpu.codegen.memory import Memory
from treadle_cpu.codegen.values import Value
from treadle_cpu.codegen.writer import Scalar

_ALIGNMENT = 64


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


class Storage:
    def __init__(self, kernel: ir.Kernel, memory: Memory, copies: int) -> None:
        self.op, self.memory, self.w = memory.op, memory, memory.w
        self.copies = copies
        self.wide, self.arguments = kernel.wide, kernel.buffers
        self.spans: dict[ir.Buffer, str] = {}  # the bytes of those that the launch must measure
        self.first_span = abi.ARGUMENTS + 8 * (len(kernel.buffers) + len(kernel.params))
        self.scratch_bytes = 0
        self.pointers: dict[ir.Buffer, str] = {}
        self.tags: dict[ir.Buffer, str] = {}
        self.dynamic = self.w.register()
        self.units = _local_units(kernel.body)
        for buffer in ir.buffers(kernel.body):
            self.pointer(buffer)

    def pointer(self, buffer: ir.Buffer) -> str:
        if buffer not in self.pointers:
            number = len(self.pointers)
            self.pointers[buffer] = self.locate(buffer, number)
            name = "global" if buffer.space == "global" else f"buffer{number}"
            self.tags[buffer] = self.w.alias_tag(name)
        return self.pointers[buffer]

    def locate(self, buffer: ir.Buffer, number: int) -> str:
        match buffer.space:
            case "global":
                offset = abi.ARGUMENTS + 8 * self.arguments.index(buffer)
                return self.w.emit(f"load ptr, ptr {self.memory.displaced('%launch', offset)}")
            case "constant":
                text = "".join(f"\\{byte:02X}" for byte in buffer.data)
                name = f"@constant{number}"
                self.w.definitions[name] = (
                    f'{name} = private constant [{len(buffer.data)} x i8] c"{text}", align 64'
                )
                return name
            case "dynamic_shared":
                return self.dynamic
            case "local":
                return self.reserve(self.local_bytes(buffer) * self.copies)
        return self.reserve(buffer.nbytes)

    def span(self, buffer: ir.Buffer) -> str:
        if buffer not in self.spans:
            with self.w.at(self.w.entry):
                field = self.memory.displaced("%launch", self.first_span + 8 * len(self.spans))
                self.spans[buffer] = self.w.emit(f"load i64, ptr {field}")
        return self.spans[buffer]

    def are_disjoint(self, a: ir.Buffer, b: ir.Buffer) -> Scalar:
        lanes = self.op.lanes
        with self.w.at(self.w.entry):
            starts = {x: self.w.pure(f"ptrtoint ptr {self.pointers[x]} to i64") for x in (a, b)}
            ends = {x: lanes.scalar("add", ir.U64, starts[x], self.span(x)) for x in (a, b)}
            pairs = (ends[a], starts[b]), (ends[b], starts[a])
            return lanes.either(*(lanes.scalar("le", ir.U64, *pair) for pair in pairs))

    def reserve(self, nbytes: int) -> str:
        offset, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + _aligned(nbytes)
        with self.w.at(self.w.entry):
            return self.memory.displaced("%scratch", offset)

    def finish(self) -> None:
        """Places the dynamic shared memory, which comes after all that was reserved."""
        place = f"getelementptr i8, ptr %scratch, i64 {self.scratch_bytes}"
        self.w.entry.lines.append(f"{self.dynamic} = {place}")

    def local_bytes(self, buffer: ir.Buffer) -> int:
        """Of one warp's copy."""
        return -(-buffer.nbytes // 8) * 8 * self.op.lanes.count

    def of_warp(self, pointer: str, nbytes: int, warp: Value) -> str:
        """A warp's own among `copies` slots of this size."""
        if self.copies == 1:
            return pointer
        return self.memory.pointer(Place(pointer, warp, nbytes, ""), warp.bases[0])

    def place(self, address: ir.Address, index: Value, warp: Value, lane: Value | None) -> Place:
        """For all lanes, or for the one `lane`."""
        buffer, scale, op = address.buffer, address.scale, self.op
        pointer, tag = self.pointer(buffer), self.tags[buffer]
        if buffer.space != "local":
            small = buffer.space != "global" or (not self.wide and scale >= buffer.element.size)
            return Place(self.memory.displaced(pointer, address.offset), index, scale, tag, small)
        pointer = self.of_warp(pointer, self.local_bytes(buffer), warp)
        lanes, unit = op.lanes, self.units[buffer]
        # The index is about to count through the copies of all lanes.
        type = ir.I32 if self.local_bytes(buffer) < ir.WIDE else ir.I64
        index, lane = (op("cast", x, result=type) for x in (index, lane or lanes.index))
        if not unit:
            own = op("mul", lane, self.local_bytes(buffer) // lanes.count)
            index = op("add", op("mul", index, scale), own)
            return Place(self.memory.displaced(pointer, address.offset), index, 1, tag)
        # The lanes' copies of an element lie side by side, so a uniform index is one vector access.
        step = max(unit // scale, 1)
        if scale < unit:
            index = op("shr", op("add", index, address.offset // scale), step.bit_length() - 1)
        else:
            index = op("add", op("mul", index, scale // unit), address.offset // unit)
        return Place(pointer, op("add", op("mul", index, lanes.count), lane), unit, tag, True)


def _local_units(body: ir.Body) -> dict[ir.Buffer, int]:
    """The size that all accesses of each local buffer have, or 0 if they are not so regular."""
    units: dict[ir.Buffer, int] = {}
    for stmt in ir.walk(body):
        address = ir.address_of(stmt)
        if address is None or address.buffer.space != "local":
            continue
        value = stmt.value if isinstance(stmt, ir.Store) else ir.target(stmt)
        unit = value.type.size if value else address.buffer.element.size
        least = min(unit, address.scale)
        regular = least > 0 and max(unit, address.scale) % least == address.offset % least == 0
        units[address.buffer] = unit if regular and units.get(address.buffer, unit) == unit else 0
    return units
