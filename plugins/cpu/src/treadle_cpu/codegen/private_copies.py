"""A worker's own copies of arrays that a kernel only accumulates into, which need no lock.

A copy costs about one locked update for each 16 bytes, to merge it. So a worker starts with locked
updates, and makes the copy once it has spent about as much on those. `abi` has the protocol.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.compiler import ir
from treadle_cpu import abi
from treadle_cpu.codegen.atomics import Atomics
from treadle_cpu.codegen.gathers import Place
from treadle_cpu.codegen.geometry import may_signal
from treadle_cpu.codegen.instructions import Instructions
from treadle_cpu.codegen.schedule import Schedule
from treadle_cpu.codegen.storage import Storage
from treadle_cpu.codegen.values import Value
from treadle_cpu.codegen.warps import neutral
from treadle_cpu.codegen.writer import Scalar, literal, llvm_type

MAX_BYTES = 64 << 20
_CACHED_BYTES = 3 << 20  # a larger copy costs more for each byte
LEAST_UPDATES = 2048  # fewer are not worth an allocation
_PIECE_BITS = ir.Type("a piece", "uint", 128)  # the most that one locked update can change
_PIECE = _PIECE_BITS.size
_MAX_COPIES = (abi.HEADER - 8) // 16


class _Copy(NamedTuple):
    op: ir.AtomicOp
    type: ir.Type
    slot: str  # in the header: the copy's address or null, then the count of locked updates


def accumulated(kernel: ir.Kernel) -> dict[ir.Buffer, ir.Atomic]:
    """The arguments that only one kind of update touches, in an order that no thread can see."""
    uses: dict[ir.Buffer, list[ir.Stmt]] = {}
    for stmt in ir.walk(kernel.body):
        address = ir.address_of(stmt)
        if address and address.buffer.space == "global" and not isinstance(stmt, ir.Prefetch):
            uses.setdefault(address.buffer, []).append(stmt)
    found = {
        buffer: first
        for buffer, (first, *others) in uses.items()
        if isinstance(first, ir.Atomic) and _may_be_regrouped(first, kernel.strict)
        if all(isinstance(s, ir.Atomic) and _kind(s) == _kind(first) for s in others)
    }
    if not found or may_signal(kernel.body) or not all(isinstance(b.arg, int) for b in uses):
        return {}
    return dict(list(found.items())[:_MAX_COPIES])


def _kind(stmt: ir.Atomic) -> tuple[ir.AtomicOp, ir.Type]:
    return stmt.op, stmt.value.type


def _may_be_regrouped(stmt: ir.Atomic, strict: bool) -> bool:
    name, type = _kind(stmt)
    if name in ("cas", "exchange") or (strict and type.is_float and name == "add"):
        return False
    return not type.is_narrow and type.size == stmt.address.buffer.element.size


class PrivateCopies:
    def __init__(
        self, kernel: ir.Kernel, atomics: Atomics, storage: Storage, schedule: Schedule
    ) -> None:
        self.atomics, self.storage, self.loops = atomics, storage, atomics.warps.loops
        self.w, self.lanes, self.memory = atomics.w, atomics.lanes, atomics.memory
        self.tag = self.w.alias_tag("header")
        self.flag = self.memory.displaced("%scratch", abi.UNFINISHED)
        self.copies: dict[ir.Buffer, _Copy] = {}
        for buffer, stmt in accumulated(kernel).items():
            slot = self.memory.displaced("%scratch", 16 * len(self.copies) - abi.HEADER)
            self.copies[buffer] = _Copy(stmt.op, stmt.value.type, slot)
            schedule.note("private copies", f"no thread reads {buffer.name}", stmt.pos)
        self.thresholds = {buffer: self.threshold(buffer) for buffer in self.copies}

    def __contains__(self, buffer: ir.Buffer) -> bool:
        return buffer in self.copies

    def threshold(self, buffer: ir.Buffer) -> Scalar:
        """The locked updates after which a worker makes its copy."""
        storage, scalar = self.storage, self.lanes.scalar
        others = [b for b in storage.pointers if b.space == "global" and b is not buffer]
        fits = scalar("le", ir.I64, storage.span(buffer), MAX_BYTES)
        may = self.lanes.both(fits, *(storage.are_disjoint(buffer, other) for other in others))
        span = storage.span(buffer)
        cached = scalar("max", ir.I64, scalar("div", ir.I64, span, 2 * _PIECE), LEAST_UPDATES)
        uncached = scalar("div", ir.I64, scalar("sub", ir.I64, span, _CACHED_BYTES), _PIECE // 2)
        return scalar("select", ir.I64, may, scalar("max", ir.I64, cached, uncached), ir.I64.max)

    def apply(self, stmt: ir.Atomic, place: Place, value: Value, mask: Value | None) -> None:
        w, buffer = self.w, stmt.address.buffer
        own = w.emit(f"load ptr, ptr {self.copies[buffer].slot}{self.tag}")

        def on_copy() -> None:
            pointer = self.memory.displaced(own, stmt.address.offset)
            moved = place._replace(pointer=pointer, tag=w.alias_tag("copy"), ahead=0)
            self.atomics.apply(stmt, moved, [value], mask, wanted=False, is_own=True)

        def locked() -> None:
            self.atomics.apply(stmt, place, [value], mask, wanted=False, is_rare=True)
            updates = (
                1 if mask is None else self.lanes.scalar("popcount", ir.U64, self.lanes.bits(mask))
            )
            arguments = (
                f"i64 {updates}, i64 {self.thresholds[buffer]}, i64 {self.storage.span(buffer)}"
            )
            copy = self.copies[buffer]
            w.do(f"call void {self.counter(copy)}(ptr {self.flag}, ptr {copy.slot}, {arguments})")

        self.memory.either(w.emit(f"icmp ne ptr {own}, null"), on_copy, locked)

    def counter(self, copy: _Copy) -> str:
        """A function that counts locked updates, and at the threshold makes the copy."""
        w, name, count = self.w, f"@count_{copy.op}_{copy.type}", 64 // copy.type.size
        if name in w.definitions:
            return name
        w.definitions["heap"] = "declare ptr @malloc(i64)\ndeclare void @free(ptr)"
        with w.function():
            at = self.memory.displaced("%slot", 8)
            total = w.emit(f"add i64 {w.emit(f'load i64, ptr {at}')}, %updates")
            w.do(f"store i64 {total}, ptr {at}\n  store i64 1, ptr %flag")
            w.split(w.emit(f"icmp sge i64 {total}, %threshold")).end = "ret void"
            padded = w.emit(f"add i64 %bytes, {2 * _PIECE}")
            memory = w.emit(f"call ptr @malloc(i64 {w.emit(f'add i64 {padded}, 64')})")
            w.do(f"store i64 0, ptr {at}")
            w.split(w.emit(f"icmp ne ptr {memory}, null")).end = "ret void"
            w.do(f"store ptr {self.memory.displaced(memory, _PIECE)}, ptr %slot")
            neutrals = literal(copy.type, neutral(copy.op, copy.type), count)
            with self.loops.counting(padded, 64) as byte:
                line = w.emit(f"getelementptr i8, ptr {memory}, i64 {byte}")
                w.do(f"store {llvm_type(copy.type, count)} {neutrals}, ptr {line}, align 8")
            w.current.end = "ret void"
            parameters = "ptr %flag, ptr %slot, i64 %updates, i64 %threshold, i64 %bytes"
            w.definitions[name] = w.definition(f"private void {name}({parameters}) noinline")
        return name

    def merge_if_finishing(self) -> None:
        w = self.w
        if not self.copies:
            return
        w.split(w.emit("icmp eq i64 %first, %end")).end = "ret void"
        for buffer, copy in self.copies.items():
            self.counter(copy)
            own = w.emit(f"load ptr, ptr {copy.slot}")
            with w.unless(w.emit(f"icmp eq ptr {own}, null")):
                self.merge(buffer, copy, own)
                w.do(f"call void @free(ptr {self.memory.displaced(own, -_PIECE)})")
            w.do(f"store <2 x i64> zeroinitializer, ptr {copy.slot}, align 8")
        w.do(f"store i64 0, ptr {self.flag}")

    def merge(self, buffer: ir.Buffer, copy: _Copy, own: str) -> None:
        """A locked update for each aligned piece. It keeps the bits of all that was not updated,
        which may lie between or beside the array's elements."""
        w, type, count = self.w, copy.type, _PIECE // copy.type.size
        vectors, raw = Instructions(w, count, False), ir.integer_type(type.bits, False)
        array, vector = self.storage.pointer(buffer), llvm_type(type, count)
        early = w.emit(f"and i64 {w.emit(f'ptrtoint ptr {array} to i64')}, {_PIECE - 1}")
        length = w.emit(f"add i64 {self.storage.span(buffer)}, {early}")
        untouched = vectors.convert("bitcast", neutral(copy.op, type), type, raw)
        with self.loops.counting(length, _PIECE) as end:
            byte = w.emit(f"sub i64 {end}, {early}")
            source, target = (
                w.emit(f"getelementptr i8, ptr {x}, i64 {byte}") for x in (own, array)
            )
            values = w.emit(f"load {vector}, ptr {source}, align 1")
            changed = vectors.binary(
                "icmp ne", raw, vectors.convert("bitcast", values, type, raw), untouched
            )
            skipped = w.split(
                w.emit(
                    f"icmp ne i{count} {w.emit(f'bitcast <{count} x i1> {changed} to i{count}')}, 0"
                )
            )

            def merged(bits: str) -> str:
                old = w.emit(f"bitcast i128 {bits} to {vector}")
                new = vectors.apply(copy.op, type, type, [old, values])
                return w.emit(f"bitcast {vector} {vectors.select(type, changed, new, old)} to i128")

            self.atomics.retry(_PIECE_BITS, target, merged)
            w.join(w.current, skipped)
