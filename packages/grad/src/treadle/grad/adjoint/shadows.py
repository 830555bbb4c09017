"""The memory of a backward kernel. A buffer's *shadow* has the gradient of each of its elements."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.grad.adjoint.accesses import Accesses
from treadle.grad.adjoint.activity import Activity
from treadle.grad.adjoint.normal_form import with_loops
from treadle.grad.adjoint.rules import gradient_type
from treadle.grad.adjoint.stencils import Shift

_ALIGNMENT = 16


class Request(NamedTuple):
    """All that a backward kernel is specialised on. Arguments go by their numbers.

    The shadow of argument `n` is argument `arguments + n`, and has the same strides.
    """

    arguments: int
    sources: frozenset[int]  # whose contents before the launch need a gradient
    shadowed: frozenset[int]
    widened: frozenset[int]  # of narrow floats, whose shadow is float32
    records: frozenset[int]
    groups: tuple[int, ...]  # for each argument, the first of those that it may overlap
    accesses: Accesses
    shared_bytes: int
    max_trips: int
    fits_no_more: bool = False  # the device's own limit has lowered `max_trips`


def doubled(shared_bytes: int) -> int:
    """The dynamic shared memory, with its shadow."""
    return 2 * (shared_bytes + -shared_bytes % _ALIGNMENT)


class Memory:
    def __init__(self, kernel: ir.Kernel, request: Request) -> None:
        self.kernel, self.request = kernel, request
        self.arguments = {buffer.number: buffer for buffer in kernel.buffers}
        self.shadows: dict[ir.Buffer, ir.Buffer] = {}
        self.slots: dict[ir.Type, ir.Buffer] = {}
        self.shifts = dict(request.accesses.shifts)
        self.stencil_updates: dict[ir.Var, Shift] = {}  # by the atomic's result
        sources = {b for b in kernel.buffers if b.number in request.sources}
        shadowed = {b for b in kernel.buffers if b.number in request.shadowed}
        self.activity = Activity(kernel, sources, shadowed)
        while more := {
            b for b in kernel.buffers if b not in self.activity.varying and self._meets_varying(b)
        }:
            self.activity = Activity(kernel, sources := sources | more, shadowed)
        self.activity.check({b for b in kernel.buffers if b.number in request.records})

        # A store is made again only if a load may see it.
        statements = list(with_loops(kernel.body))
        self.repeated: set[ir.Stmt] = set()
        self.loaded: set[object] = set()
        for stmt, loops in reversed(statements):
            later = (
                [stmt]
                if not loops
                else ir.walk(loops[0].body)
                if isinstance(stmt, ir.Store | ir.Atomic)
                else ()
            )
            self.loaded.update(
                self.group(each.address.buffer)
                for each in (stmt, *later)
                if isinstance(each, ir.Load)
            )
            if (
                isinstance(stmt, ir.Store | ir.Atomic)
                and self.group(stmt.address.buffer) in self.loaded
            ):
                self.repeated.add(stmt)
        self.changing = self.groups_of(self.repeated)
        self.written = {self.group(buffer) for buffer in ir.written_buffers(kernel.body)}

        # Undoing a few stores lets a loop load again what it would have had to remember.
        lost = self.groups_of(
            {s for s in self.repeated if isinstance(s, ir.Atomic) or self.is_contended(s)}
        )
        self.undone = {
            self.group(stmt.address.buffer)
            for stmt, loops in statements
            if isinstance(stmt, ir.Load)
            and loops
            and self.group(stmt.address.buffer) not in self.changed_in(loops[-1])
        } & self.changing - lost

    def _meets_varying(self, buffer: ir.Buffer) -> bool:
        return any(
            self.group(b) == self.group(buffer)
            for b in self.kernel.buffers
            if b in self.activity.varying
        )

    def group(self, buffer: ir.Buffer) -> object:
        """The same for buffers that may overlap."""
        return self.request.groups[buffer.number] if buffer.space == "global" else buffer

    def groups_of(self, statements: set[ir.Stmt]) -> set[object]:
        return {
            self.group(address.buffer) for stmt in statements if (address := ir.address_of(stmt))
        }

    def changed_in(self, loop: ir.Loop) -> set[object]:
        return self.groups_of(self.repeated.intersection(ir.walk(loop.body)))

    def can_load_again(self, stmt: ir.Load, loop: ir.Loop) -> bool:
        """Whether memory is as the load found it, while this loop around it runs backwards."""
        group = self.group(stmt.address.buffer)
        return group not in self.changing or (
            group in self.undone and group not in self.changed_in(loop)
        )

    def is_alone(self, buffer: ir.Buffer) -> bool:
        return (
            buffer.space != "global"
            or self.request.groups.count(self.request.groups[buffer.number]) == 1
        )

    def is_contended(self, stmt: ir.Stmt) -> bool:
        accesses = self.request.accesses
        if isinstance(stmt, ir.Load):
            buffer = stmt.address.buffer
            others = (
                s
                for s in ir.walk(self.kernel.body)
                if isinstance(s, ir.Load) and s.address.buffer is not buffer
            )
            is_shared = not self.is_alone(buffer) and self.group(buffer) in self.groups_of(
                set(others)
            )
            return buffer in accesses.contended_loads or is_shared
        return stmt in accesses.contended_stores

    def _shadow(self, address: ir.Address, type: ir.Type) -> tuple[ir.Address, ir.Type]:
        """Where the gradient of a number is, and its type there."""
        buffer = address.buffer
        if buffer.space == "dynamic_shared":
            start = address.offset + doubled(self.request.shared_bytes) // 2
            return address._replace(offset=start), type
        is_widened = (
            buffer.number in self.request.widened
            if buffer.space == "global"
            else buffer.element.is_float and buffer.element.is_narrow
        )
        if buffer not in self.shadows:
            arg = self.request.arguments + buffer.number if buffer.space == "global" else buffer.arg
            element = ir.F32 if is_widened else buffer.element
            self.shadows[buffer] = replace(
                buffer, name=f"d_{buffer.name}", element=element, arg=arg
            )
        ratio = ir.F32.size // buffer.element.size if is_widened else 1
        moved = ir.Address(
            self.shadows[buffer], address.index, address.scale * ratio, address.offset * ratio
        )
        return moved, ir.F32 if is_widened else type

    def add(self, b: ir.Builder, stmt: ir.Load, address: ir.Address, gradient: ir.Expr) -> None:
        """The reverse of a load."""
        place, type = self._shadow(address, stmt.var.type)
        buffer = address.buffer
        if stmt in self.shifts and self.is_alone(buffer) and self.group(buffer) not in self.written:
            result = b.atomic("add", place, ir.cast(gradient, type))
            self.stencil_updates[result] = self.shifts[stmt]
        elif self.is_contended(stmt) and stmt in self.request.accesses.uniform_loads:
            total: ir.Expr = b.warp("sum", gradient.type, gradient)
            first = ir.op("ctz", b.warp("ballot", ir.U32, ir.TRUE))
            with b.if_(ir.op("eq", ir.cast(first, ir.I32), ir.Special("lane"))):
                b.atomic("add", place, ir.cast(total, type))
        elif self.is_contended(stmt):
            b.atomic("add", place, ir.cast(gradient, type))
        else:
            total = ir.op("add", ir.cast(b.load(type, place), gradient.type), gradient)
            b.store(place, ir.cast(total, type))

    def may_gather(self, body: ir.Body) -> bool:
        """Whether a thread can repeat another's part of this backward kernel, less its writes."""
        if not self.stencil_updates or self.repeated or ir.holds(body, ir.Barrier, ir.Warp):
            return False
        if any(buffer.space not in ("global", "constant") for buffer in ir.buffers(body)):
            return False
        # Taking a result's gradient clears it, which another write of that result would see.
        writes = {
            (stmt.address.buffer, type(stmt))
            for stmt in ir.walk(self.kernel.body)
            if isinstance(stmt, ir.Store | ir.Atomic) and stmt.address.buffer in self.shadows
        }
        return len(writes) == len(dict(writes)) and all(
            self.is_alone(buffer) and buffer not in self.request.accesses.overwritten
            for buffer, _ in writes
        )

    def may_wait(self, stmt: ir.Load) -> bool:
        """Whether a thread may keep its share of this gradient in a variable until it ends."""
        is_steady = stmt in self.request.accesses.steady_loads
        return is_steady and self.group(stmt.address.buffer) not in self.written

    def take(self, b: ir.Builder, stmt: ir.Store | ir.Atomic, address: ir.Address) -> ir.Expr:
        """The reverse of a store, which leaves nothing for the value that it overwrote."""
        place, type = self._shadow(address, stmt.value.type)
        zero = ir.const(type, 0)
        if isinstance(stmt, ir.Store) and self.is_contended(stmt):
            found = b.atomic("exchange", place, zero)  # of equal stores, one counts
        else:
            found = b.load(type, place)
            if isinstance(stmt, ir.Store) and not self._is_never_read(address.buffer):
                b.store(place, zero)
        return ir.cast(found, gradient_type(type))

    def _is_never_read(self, buffer: ir.Buffer) -> bool:
        """Whether nothing wants the gradient of what a store overwrote."""
        request = self.request
        if (
            buffer.space != "global"
            or buffer.number in request.sources
            or not self.is_alone(buffer)
        ):
            return False
        is_updated = any(
            isinstance(s, ir.Atomic) and s.address.buffer is buffer
            for s in ir.walk(self.kernel.body)
        )
        return not (
            is_updated
            or buffer in request.accesses.overwritten
            or self.group(buffer) in self.loaded
        )

    def sent_back(self, b: ir.Builder, source: ir.Expr, gradient: ir.Expr) -> ir.Expr:
        """The reverse of a shuffle: each lane gets the gradients of those that read it."""
        type, own = gradient.type, ir.thread_number(self.kernel.block)
        slots = self.slots.setdefault(type, ir.Buffer("slots", "shared", type, self.kernel.threads))
        lane = ir.Special("lane")
        read = b.warp("shuffle", ir.I32, lane, source)
        b.store(ir.Address(slots, own, type.size), ir.const(type, 0))
        b.emit(ir.Warp(None, "sync"))
        b.atomic(
            "add",
            ir.Address(slots, ir.op("add", ir.op("sub", own, lane), read), type.size),
            gradient,
        )
        b.emit(ir.Warp(None, "sync"))
        total = b.load(type, ir.Address(slots, own, type.size))
        b.emit(ir.Warp(None, "sync"))
        return total

    def clearing(self, used: Mapping[ir.Buffer, object]) -> ir.Body:
        """Zeros the kernel's own shadows, and shared memory that an undo reads."""
        b, threads = ir.Builder(), self.kernel.threads
        own = [s for s in self.shadows.values() if s.space != "global" and s in used]
        own += [s for s in used if s.space == "shared" and s in self.undone]
        own += [s for s in used if s.space == "dynamic_shared"]
        for buffer in own:
            is_dynamic = buffer.space == "dynamic_shared"
            type = ir.U32 if is_dynamic else buffer.element
            count = doubled(self.request.shared_bytes) // type.size if is_dynamic else buffer.count
            start, step = (
                (0, 1)
                if buffer.space == "local"
                else (ir.thread_number(self.kernel.block), threads)
            )
            with b.range(start, ir.const(ir.I32, count), step) as at:
                b.store(ir.Address(buffer, at, type.size), ir.const(type, 0))
        if any(buffer.space != "local" for buffer in own):
            b.emit(ir.Barrier())
        return b.body()
