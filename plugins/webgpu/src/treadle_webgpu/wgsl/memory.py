"""Turns byte addresses into elements of WGSL's typed arrays.

WGSL has no pointer casts, nothing narrower than 32 bits, and atomics only on variables declared for
them. So each allocation becomes one array of *cells*, whose type is chosen from all its accesses.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.ir import bitcast, cast, const, op
from treadle.compiler.passes.lowering.atomics import atomics_through_cas

Access = ir.Load | ir.Store | ir.Atomic


class Place(NamedTuple):
    """Where a buffer lies: `start(n)` units of n bytes into `home`, which others may share."""

    home: ir.Buffer
    start: Callable[[int], ir.Expr]


class Memory(NamedTuple):
    """Each access in `kernel` is now of one whole cell: `address.index` of `address.buffer`."""

    kernel: ir.Kernel
    arrays: dict[ir.Buffer, ir.Buffer]  # for each home, its array, whose element is the cell
    atomic: set[ir.Buffer]  # the arrays that are declared atomic


def lower_memory(
    kernel: ir.Kernel, places: Mapping[ir.Buffer, Place], float_atomics: bool, coherent: bool
) -> Memory:
    """A buffer with no place is its own home. `coherent` makes stores visible to other blocks."""

    def place(stmt: Access) -> Place:
        buffer = stmt.address.buffer
        return places.get(buffer) or Place(buffer, lambda unit: const(ir.I32, 0))

    accesses: dict[ir.Buffer, list[Access]] = {}
    for stmt in ir.walk(kernel.body):
        if isinstance(stmt, Access):
            accesses.setdefault(place(stmt).home, []).append(stmt)

    arrays, atomic = {}, set()
    for home, uses in accesses.items():
        cell, is_atomic = _choose_cell(home, uses, float_atomics, coherent)
        arrays[home] = replace(home, element=cell, count=max(1, -(-home.nbytes // cell.size)))
        if is_atomic:
            atomic.add(arrays[home])

    def lower(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, Access):
            return (stmt,)
        b, (home, start) = ir.Builder(stmt.pos), place(stmt)
        _lower_access(b, stmt, _Cells(arrays[home], start, arrays[home] in atomic))
        return b.body()

    kernel = atomics_through_cas(
        kernel, lambda stmt: not _is_native(stmt, arrays[place(stmt).home].element)
    )
    bound = tuple(array for array in arrays.values() if array.space == "global")
    kernel = replace(kernel, buffers=bound, body=ir.rewrite(kernel.body, lower))
    return Memory(kernel, arrays, atomic)


def access_type(stmt: Access) -> ir.Type:
    return stmt.value.type if isinstance(stmt, ir.Store) else stmt.var.type


def _choose_cell(
    home: ir.Buffer, uses: Sequence[Access], float_atomics: bool, coherent: bool
) -> tuple[ir.Type, bool]:
    types = {access_type(use) for use in uses}
    atomics = [use for use in uses if isinstance(use, ir.Atomic)]
    stored = [use.value.type.bits for use in uses if isinstance(use, ir.Store)]
    narrowest_store = min(stored, default=64)
    is_atomic = home.space not in ("local", "constant") and (
        any(isinstance(use, ir.Atomic) or use.volatile for use in uses)
        or narrowest_store < 32
        or (coherent and home.space == "global" and bool(stored))
    )
    if not is_atomic:
        narrowest = min(type.bits for type in types)
        if len(types) == 1 and narrowest >= 32:
            return types.pop(), False
        return ir.integer_type(max(32, narrowest), False), False

    bits = max([32, *(use.var.type.bits for use in atomics)])
    adds_floats = {(use.op, use.var.type) for use in atomics} == {("add", ir.F32)}
    if adds_floats and float_atomics and home.space == "global" and narrowest_store >= 32:
        return ir.F32, True
    signed = ir.integer_type(bits, True)
    is_signed = types == {signed} or any(
        use.op in ("min", "max") and use.var.type is signed for use in atomics
    )
    return ir.integer_type(bits, is_signed), True


def _is_native(stmt: ir.Atomic, cell: ir.Type) -> bool:
    type = stmt.var.type
    if stmt.op == "cas" or type is cell:
        return True
    if type.bits != cell.bits or stmt.op in ("min", "max"):
        return False
    return type.is_integer or stmt.op == "exchange"


class _Cells(NamedTuple):
    array: ir.Buffer
    start: Callable[[int], ir.Expr]
    atomic: bool

    @property
    def bits(self) -> ir.Type:
        return ir.integer_type(self.array.element.bits, False)

    def at(self, index: ir.Expr) -> ir.Address:
        return ir.Address(self.array, index, self.array.element.size)

    def byte(self, address: ir.Address) -> ir.Expr:
        # No binding reaches 2**31 bytes, so the low 32 bits are enough.
        scaled = op("mul", cast(address.index, ir.I32), address.scale)
        return op("add", op("add", scaled, address.offset), self.start(1))

    def first(self, address: ir.Address) -> ir.Expr:
        """The first cell of an access that is at least a cell wide."""
        size = self.array.element.size
        if address.scale % size or address.offset % size:
            return op("shr", self.byte(address), size.bit_length() - 1)
        scaled = op("mul", cast(address.index, ir.I32), address.scale // size)
        return op("add", op("add", scaled, address.offset // size), self.start(size))


def _lower_access(b: ir.Builder, stmt: Access, cells: _Cells) -> None:
    bits, cell = access_type(stmt).bits, cells.array.element
    if bits < cell.bits:
        _access_part(b, stmt, cells)
    elif bits > cell.bits:
        _access_pair(b, stmt, cells)
    else:
        address = cells.at(cells.first(stmt.address))
        if isinstance(stmt, ir.Store):
            b.store(address, bitcast(stmt.value, cell))
            return
        result = stmt.var if stmt.var.type is cell else ir.Var("cell", cell)
        if isinstance(stmt, ir.Load):
            b.emit(ir.Load(result, address, pos=stmt.pos))
        else:
            value = bitcast(stmt.value, cell)
            expected = stmt.expected and bitcast(stmt.expected, cell)
            b.emit(ir.Atomic(result, stmt.op, address, value, expected, pos=stmt.pos))
        if result is not stmt.var:
            b.assign(stmt.var, bitcast(result, stmt.var.type))


def _access_pair(b: ir.Builder, stmt: Access, cells: _Cells) -> None:
    """A 64-bit load or store in an array of 32-bit cells."""
    cell, index = cells.array.element, b.let(cells.first(stmt.address), "index")
    halves = cells.at(index), cells.at(op("add", index, 1))
    if isinstance(stmt, ir.Store):
        bits = b.let(bitcast(stmt.value, ir.U64), "bits")
        b.store(halves[0], bitcast(cast(bits, ir.U32), cell))
        b.store(halves[1], bitcast(cast(op("shr", bits, 32), ir.U32), cell))
    else:
        low, high = (cast(bitcast(b.load(cell, half), ir.U32), ir.U64) for half in halves)
        b.assign(stmt.var, bitcast(op("or", low, op("shl", high, 32)), stmt.var.type))


def _access_part(b: ir.Builder, stmt: Access, cells: _Cells) -> None:
    """A load, store or `cas` of part of a cell."""
    type, cell, whole = access_type(stmt), cells.array.element, cells.bits
    part = ir.integer_type(type.bits, False)
    byte = b.let(cells.byte(stmt.address), "byte")
    address = cells.at(b.let(op("shr", byte, cell.size.bit_length() - 1), "index"))
    shift = b.let(cast(op("shl", op("and", byte, cell.size - 1), 3), whole), "shift")
    old = b.var(bitcast(b.load(cell, address), whole), "word")

    def placed(value: ir.Expr) -> ir.Expr:
        bits = value if type is ir.BOOL else bitcast(value, part)
        return op("shl", cast(bits, whole), shift)

    if not isinstance(stmt, ir.Load):
        mask = b.let(op("shl", const(whole, part.max), shift), "mask")
        new = bitcast(op("or", op("and", old, op("not", mask)), b.let(placed(stmt.value))), cell)
        if cells.atomic:
            # Clearing and then setting the bits would mix the values of two racing stores.
            with b.loop() as retry:
                if isinstance(stmt, ir.Atomic) and stmt.expected:
                    b.break_unless(op("eq", op("and", old, mask), placed(stmt.expected)), retry)
                seen = bitcast(b.atomic("cas", address, new, bitcast(old, cell)), whole)
                b.break_unless(op("ne", seen, old), retry)
                b.assign(old, seen)
        else:
            b.store(address, new)
    if not isinstance(stmt, ir.Store):
        bits = cast(op("shr", old, shift), part)
        b.assign(stmt.var, cast(bits, type) if type is ir.BOOL else bitcast(bits, type))
