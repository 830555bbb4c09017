"""Adds checks for data races, reads of unwritten shared memory and divergent barriers.

Memory is cut into cells as small as its smallest access. Each cell has three stamps in a shadow:
of its last write, and of two reads by different threads. An access races with one of those that is
not ordered before it. The code relies on a warp's lanes running in step, as they do on the CPU.

For shared memory a grid sync is one more barrier. Global memory gets new shadows after each.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.instrument import clocks, hazards
from treadle.compiler.instrument.accesses import (
    Access,
    Additions,
    byte_of,
    is_argument,
    is_shared,
    type_of,
    verb_of,
)
from treadle.compiler.instrument.intervals import contested_reads
from treadle.compiler.instrument.shuffles import follow_shuffles
from treadle.compiler.ir import op, thread_number
from treadle.compiler.passes.pipeline import prepare

PLANES = ("written", "read", "also_read")
_RACE = "sanitizer found race {} {} {}"
_BARRIER = "sanitizer found barrier {} {}"
_END = ir.Position("<end of the kernel>", 0)


class Site(NamedTuple):
    """An access or a barrier."""

    verb: str
    pos: ir.Position | None
    buffer: ir.Buffer | None = None


class Shadowing(NamedTuple):
    """How an array argument is watched. One that nothing reads needs only the first plane."""

    cell_bytes: int
    is_read: bool


class Sanitized(NamedTuple):
    """`keys` names the added arguments, each with the number of the argument that it serves."""

    kernel: ir.Kernel
    keys: list[tuple[str, int]]
    fields: clocks.Fields
    sites: list[Site]
    shuffles: list[ir.Position | None]
    hazards: list[hazards.Site]


def smallest_accesses(kernel: ir.Kernel) -> dict[ir.Buffer, int]:
    """In bytes, for each buffer of a prepared kernel."""
    sizes: dict[ir.Buffer, int] = {}
    for stmt in ir.walk(kernel.body):
        if isinstance(stmt, Access):
            buffer = stmt.address.buffer
            sizes[buffer] = math.gcd(sizes.get(buffer, 0), type_of(stmt).size)
    return sizes


def sanitized(
    kernel: ir.Kernel, arguments: int, shadowed: Mapping[int, Shadowing], dynamic_bytes: int
) -> Sanitized:
    """Instruments a front end's kernel that takes this many arguments."""
    added = Additions(arguments)
    kernel, risks = hazards.follow_hazards(kernel, added)
    # The passes may move or drop a return, so mark what lies beyond all of them.
    marked = prepare(replace(kernel, body=(*kernel.body, ir.Fence(pos=_END))))
    marked, shuffles = follow_shuffles(marked, added)
    writer = _Writer(marked, added, shadowed, dynamic_bytes)
    result = writer.write()
    return Sanitized(result, added.keys, writer.clock.fields, writer.sites, shuffles, risks)


def _is_exchange(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Atomic) and stmt.op == "exchange"


class _Writer:
    def __init__(
        self,
        kernel: ir.Kernel,
        added: Additions,
        shadowed: Mapping[int, Shadowing],
        dynamic_bytes: int,
    ) -> None:
        self.kernel, self.added, self.dynamic_bytes = kernel, added, dynamic_bytes
        self.b = ir.Builder()
        self.b.messages = list(kernel.messages)
        self.sites: list[Site] = []
        sites = sum(isinstance(s, Access | ir.Barrier) for s in ir.walk(kernel.body))
        unmarked = ir.rewrite(kernel.body, lambda s: [] if s.pos == _END else [s])
        self.clock = clocks.Clock(self.b, replace(kernel, body=unmarked), sites, added)
        self.has_barriers = any(isinstance(s, ir.Barrier) for s in ir.walk(kernel.body))
        self.arrival = ir.Buffer("arrival", "shared", ir.U64, 1)
        self.shadows: dict[ir.Buffer, tuple[int, list[ir.Buffer]]] = {}
        self.contested = contested_reads(kernel.body)
        is_read = {load.address.buffer for load in self.contested}
        for buffer, size in smallest_accesses(kernel).items():
            if is_shared(buffer):
                cells = max(1, -(-self.shared_bytes(buffer) // size))
                planes = PLANES if buffer in is_read else PLANES[:1]
                self.shadows[buffer] = size, [ir.Buffer(p, "shared", ir.U64, cells) for p in planes]
            elif is_argument(buffer) and (how := shadowed.get(buffer.number)):
                planes = PLANES if how.is_read else PLANES[:1]
                self.shadows[buffer] = (
                    how.cell_bytes,
                    [added.buffer(p, buffer.number) for p in planes],
                )

    def shared_bytes(self, buffer: ir.Buffer) -> int:
        return buffer.nbytes if buffer.space == "shared" else self.dynamic_bytes

    def write(self) -> ir.Kernel:
        b, kernel = self.b, self.kernel
        groups = [planes for buffer, (_, planes) in self.shadows.items() if is_shared(buffer)]
        groups += [[self.arrival]] * self.has_barriers
        for planes in groups:
            with b.range(0, ir.const(ir.I32, planes[0].count), kernel.threads) as start:
                cell = b.let(op("add", start, thread_number(kernel.block)))
                with b.if_(op("lt", cell, planes[0].count)):
                    for plane in planes:
                        b.store(ir.Address(plane, cell, 8), ir.const(ir.U64, 0))
        if groups:
            b.emit(ir.Barrier())
        b.emit(*ir.rewrite(kernel.body, self.change))
        return self.added.added_to(replace(kernel, body=b.body(), messages=tuple(b.messages)))

    def change(self, stmt: ir.Stmt) -> list[ir.Stmt]:
        b = self.b
        b.pos = stmt.pos
        with b.collect() as out:
            if isinstance(stmt, ir.Atomic) and stmt.address.buffer in self.added:
                with b.if_(op("ne", stmt.value, 0)):  # of a hazard, which is rare
                    b.emit(stmt)
            elif isinstance(stmt, Access):
                self.access(stmt)
            elif isinstance(stmt, ir.Barrier):
                self.barrier(stmt)
            elif isinstance(stmt, ir.GridSync):
                self.finish()
                self.clock.pass_barrier()
                b.emit(stmt)
            elif isinstance(stmt, ir.Loop):
                b.emit(self.kept_rolled(stmt))
            elif stmt.pos == _END:
                self.finish()
            else:
                if isinstance(stmt, ir.Fence):
                    self.clock.release()
                elif isinstance(stmt, ir.Warp) and stmt.op == "sync":
                    self.clock.sync_warp()
                b.emit(stmt)
        return out

    def kept_rolled(self, loop: ir.Loop) -> ir.Loop:
        """Loops over local arrays are unrolled far, which with checks in them takes minutes."""
        spaces = {buffer.space for buffer in ir.buffers(loop.body)}
        if "local" not in spaces or spaces <= {"local", "constant"}:
            return loop
        never = ir.If(op("ne", self.added.param("zero"), 0), (ir.Break(loop.label),))
        return replace(loop, body=(never, *loop.body))

    def barrier(self, stmt: ir.Barrier) -> None:
        """The latest arrival must be at an earlier barrier, or at this very one."""
        b, clock = self.b, self.clock
        self.sites.append(Site("barrier", stmt.pos))
        clock.pass_barrier()
        mine = clock.stamp(len(self.sites) - 1, 0, False)
        latest = b.load(ir.U64, self.arrival_address())
        with b.if_(op("lt", latest, clock.barriers)):  # only the first warp, so the rest are quick
            b.atomic("max", self.arrival_address(), mine)
        with b.else_():
            threads = (1 << clock.fields.ticks) - (1 << clock.fields.thread)
            here = clock.time_and_site(len(self.sites) - 1, 0)
            b.check(
                op("eq", op("or", latest, threads), op("or", here, threads)),
                _BARRIER,
                [latest, mine],
            )
        b.emit(stmt)

    def finish(self) -> None:
        """A thread at a grid sync or at the kernel's end must have passed every barrier."""
        if self.has_barriers:
            self.b.pos = None
            latest = self.b.load(ir.U64, self.arrival_address())
            later = op("add", self.clock.barriers, 1 << self.clock.fields.barriers)
            self.b.check(op("lt", latest, later), _BARRIER, [latest, ir.const(ir.U64, 0)])

    def arrival_address(self) -> ir.Address:
        return ir.Address(self.arrival, ir.const(ir.I32, 0), 8)

    def access(self, stmt: Access) -> None:
        b, buffer = self.b, stmt.address.buffer
        if not (is_argument(buffer) or is_shared(buffer)):
            b.emit(stmt)
            return
        address = stmt.address._replace(index=b.let(stmt.address.index, "index"))
        self.check_bounds(address, type_of(stmt).size)
        kind = clocks.ATOMIC if isinstance(stmt, ir.Atomic) or stmt.volatile else 0
        if kind:
            self.clock.acquire()
        if buffer not in self.shadows:
            b.emit(stmt)
            return
        if isinstance(stmt, ir.Atomic) and stmt.op == "cas":
            kind |= clocks.SWAP
        self.sites.append(Site(verb_of(stmt), stmt.pos, buffer))
        mine = b.let(self.clock.stamp(len(self.sites) - 1, kind, not is_shared(buffer)), "stamp")
        cells = [_Cell(self, address, byte, mine, kind) for byte in self.cell_starts(stmt)]
        if isinstance(stmt, ir.Store) and not kind:
            self.plain_store(replace(stmt, address=address), cells)
            return
        for cell in cells:
            written = b.load(ir.U64, cell.planes[0])
            if not isinstance(stmt, ir.Store) and not _is_exchange(stmt):
                cell.note_if_unwritten(written)
            if isinstance(stmt, ir.Load):
                if not cell.is_global and stmt not in self.contested:
                    continue
                # The first guess of a compare-and-swap loop is read plainly, and may be stale.
                cell.require_before(written, _has(written, kind | clocks.SWAP))
                cell.record_read()
            else:
                cell.require_before(written, _has(written, clocks.ATOMIC))
                if not kind & clocks.SWAP:
                    cell.require_reads_before()
                b.store(cell.planes[0], mine)
        b.emit(stmt)

    def cell_starts(self, stmt: Access) -> range:
        return range(0, type_of(stmt).size, self.shadows[stmt.address.buffer][0])

    def plain_store(self, stmt: ir.Store, cells: list[_Cell]) -> None:
        """Writes do not race with each other if they write the same bits."""
        b, type = self.b, stmt.value.type
        raw = ir.integer_type(type.bits, False)
        value = b.let(stmt.value)
        bits = ir.cast(value, raw) if type is ir.BOOL else ir.bitcast(value, raw)

        def holds_value() -> ir.Expr:
            return op("eq", ir.cast(b.load(raw, stmt.address), ir.U64), ir.cast(bits, ir.U64))

        # A core that sees the stamp must see the bits. Volatile accesses keep that order on Arm.
        for cell in cells:
            written = b.load(ir.U64, cell.planes[0], volatile=cell.is_global)
            with b.if_(op("not", self.clock.is_before(written, cell.is_global))):
                cell.require(holds_value(), written)
            cell.require_reads_before()
        b.emit(replace(stmt, value=value))
        for cell in cells:
            b.store(cell.planes[0], cell.mine, volatile=cell.is_global)
        winner = b.load(ir.U64, cells[0].planes[0], volatile=True)  # among this warp's lanes
        with b.if_(op("ne", winner, cells[0].mine)):
            cells[0].require(holds_value(), winner)

    def check_bounds(self, address: ir.Address, size: int) -> None:
        """For kernels without checks of their own. It also keeps the shadow's accesses inside."""
        buffer, type = address.buffer, address.index.type
        span: ir.Expr = ir.const(ir.I64, self.shared_bytes(buffer))
        if buffer.space == "global":
            span = self.added.param("span", buffer.number)
        lowest = -(address.offset // address.scale)
        room = op("add", span, address.scale - size - address.offset % address.scale)
        count = op("min", op("div", op("max", room, 0), address.scale), type.max)
        name = buffer.name.replace("{", "{{").replace("}", "}}")
        self.b.check(
            op("in_range", op("sub", address.index, lowest), ir.cast(count, type)),
            f"byte {{}} is out of bounds for {name}, which spans {{}} bytes",
            [byte_of(address), span],
        )


class _Cell:
    """One cell that an access touches."""

    def __init__(
        self, writer: _Writer, address: ir.Address, byte: int, mine: ir.Expr, kind: int
    ) -> None:
        self.b, self.clock, self.mine, self.kind = writer.b, writer.clock, mine, kind
        self.is_global = not is_shared(address.buffer)
        self.byte = byte_of(address)
        size, planes = writer.shadows[address.buffer]
        index, scale, offset = address.index, address.scale, address.offset + byte
        if scale % size or offset % size:
            index, scale, offset = self.b.let(op("div", self.byte, size)), size, byte
        self.planes = [ir.Address(p, index, scale // size * 8, offset // size * 8) for p in planes]

    def require(self, is_safe: ir.Expr, other: ir.Expr) -> None:
        self.b.check(is_safe, _RACE, [other, self.mine, self.byte])

    def require_before(self, other: ir.Expr, excused: ir.Expr) -> None:
        self.require(op("or", self.clock.is_before(other, self.is_global), excused), other)

    def require_reads_before(self) -> None:
        for plane in self.planes[1:]:
            read = self.b.load(ir.U64, plane)
            self.require_before(read, _has(read, self.kind) if self.kind else ir.FALSE)

    def record_read(self) -> None:
        """Keeps the first two reads that are not ordered before this one."""
        b, clock, (_, first, second) = self.b, self.clock, self.planes
        with b.if_(clock.is_before(b.load(ir.U64, second), self.is_global)):
            with b.if_(clock.is_before(b.load(ir.U64, first), self.is_global)):
                b.store(first, self.mine)
            with b.if_(op("ne", b.load(ir.U64, first, volatile=True), self.mine)):
                b.store(second, self.mine)

    def note_if_unwritten(self, written: ir.Expr) -> None:
        """The launch goes on, since a write that races with this read explains more."""
        if self.is_global:
            return
        b, word = self.b, self.clock.word(clocks.UNWRITTEN)
        with b.if_(op("eq", written, 0)), b.if_(op("eq", b.load(ir.U64, word), 0)):
            place = op("shl", ir.cast(op("add", self.byte, 1), ir.U64), self.clock.fields.ticks)
            who = op("and", self.mine, (1 << self.clock.fields.ticks) - 1)
            b.store(word, op("or", place, who))


def _has(stamp: ir.Expr, kinds: int) -> ir.Expr:
    return op("ne", op("and", stamp, kinds), 0)
