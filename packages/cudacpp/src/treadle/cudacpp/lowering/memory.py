"""Objects: making, reading, writing and copying them, in registers or in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

from treadle.compiler import ir, limits
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.limits import CALLS
from treadle.cudacpp.lowering import bit_fields, pointers
from treadle.cudacpp.lowering.context import Context, Fact, NeedsAddresses
from treadle.cudacpp.lowering.values import (
    NOWHERE,
    NULL,
    Allocation,
    Cell,
    Place,
    Pointer,
    Registers,
    Value,
    chosen,
)
from treadle.cudacpp.parsing.nodes import Node
from treadle.cudacpp.textures import is_handle

_UNROLLED_ELEMENTS, _UNROLLED_NUMBERS = 32, 1024
_READ_AT_ONCE = _UNROLLED_ELEMENTS  # bytes, so that such an object's copy has no loop
_MOST_BYTES = {"local": limits.LOCAL_BYTES, "shared": limits.SHARED_BYTES}
_POINTER_IN_GLOBAL = (
    "a pointer cannot be {} global memory through one that may also point to shared or local "
    "memory. Use a separate pointer for each"
)
_ONLY_IN_KERNEL = (
    "a pointer into {}, which is compiled in, cannot be stored in global memory. "
    "Make it a __device__ variable that is not const"
)


def new_object(cx: Context, node: Node | str, type: t.CppType, name: str = "t") -> Place:
    site = cx.site(node)
    cx.usable(type)
    if not cx.facts.knows(Fact.IN_MEMORY, site):
        return Place(Pointer(Registers(site, name, type.size)), type)
    if cx.depth is None:
        base = pointers.allocation(cx, site, "local", buffer(cx, name, "local", type))
        return Place(Pointer(base), type)
    cx.stacked_objects += 1
    copies = buffer(cx, name, "local", t.array_of(type, CALLS))  # one for each call under way
    base = pointers.allocation(cx, (site, CALLS), "local", copies)
    return Place(pointers.advance(cx, Pointer(base), cx.let(cx.depth), type.size or 1), type)


def holding(cx: Context, node: Node, type: t.CppType, value: Value, name: str = "t") -> Place:
    place = new_object(cx, node, type, name)
    store(cx, place, value, is_first=True)
    return place


def expect_changes(cx: Context, place: Place) -> None:
    """Say that a new object will be assigned more than once, which saves a pass."""
    if isinstance(place.pointer.base, Registers) and not cx.folding:
        cx.facts.assume(Fact.REASSIGNED, place.pointer.base.site)


def buffer(
    cx: Context, name: str, space: ir.nodes.Space, type: t.CppType, data: bytes = b""
) -> ir.Buffer:
    if space in _MOST_BYTES:
        cx.require(_MOST_BYTES[space], type.size)
    element = t.storage_type(type)
    return ir.Buffer(name, space, element, -(-type.size // element.size), data=data)


def zero_of(type: t.CppType) -> Value:
    return ir.const(type.type, 0) if isinstance(type, t.Scalar) else NULL


def load(cx: Context, place: Place) -> Value:
    type, base = cx.usable(place.type), place.pointer.base
    if not isinstance(type, t.Scalar | t.PointerType):
        raise cx.error(f"a '{type.name}' cannot be used as a number or a pointer")
    if isinstance(type, t.BitField):
        return bit_fields.load(cx, place, type)
    if isinstance(base, Registers):
        cell = _cell(cx, base, place.pointer, type)
        if cell is None:
            return _unknown(type)
        value = _read(cx, cell, base.name)
        if isinstance(type, t.Scalar) and not isinstance(value, Pointer):
            return ir.bitcast(value, type.type)
        return value
    if isinstance(type, t.PointerType):
        _require_private(cx, place.pointer, "loaded from")
        if cx.facts.memory and is_handle(type):
            raise cx.error("a texture object cannot be loaded from global memory. Pass it by value")
        return pointers.from_integer(cx, cx.b.load(ir.U64, _address(cx, place)))
    if (known := _constant(place, type.type)) is not None:
        return known
    return cx.b.load(type.type, _address(cx, place), place.volatile)


def store(cx: Context, place: Place, value: Value, is_first: bool = False) -> None:
    """`is_first`: the object has just been made, so nothing can see the store happen."""
    type, base = cx.usable(place.type), place.pointer.base
    assert isinstance(type, t.Scalar | t.PointerType)
    if isinstance(type, t.BitField):
        assert not isinstance(value, Pointer)
        bit_fields.store(cx, place, type, value)
        return
    if isinstance(base, Registers):
        if cell := _cell(cx, base, place.pointer, type):
            _write(cx, cell, value, base.name, is_first)
        return
    if isinstance(value, Pointer):
        _require_private(cx, place.pointer, "stored in")
        _require_lasting(cx, place.pointer, value)
        value = pointers.to_integer(cx, value)
    address = _address(cx, place)
    # Code from before Volta counts on a warp running in lock step around such stores.
    in_step = place.volatile and pointers.may_be_in(cx, place.pointer, "shared")
    sync = [ir.Warp(None, "sync", pos=cx.b.pos)] if in_step else []
    if pointers.require_writable(cx, place.pointer):
        cx.b.emit(*sync, ir.Store(address, value, place.volatile, pos=cx.b.pos), *sync)


def _require_private(cx: Context, holder: Pointer, verb: str) -> None:
    """Unless the kernel is indirect, a pointer in memory means something only within the launch."""
    if cx.facts.memory:
        return
    base, message = pointers.in_memory(cx, holder), _POINTER_IN_GLOBAL.format(verb)
    possible = pointers.candidates(cx, base)
    barred = [each for each in possible if each.space == "global"]
    if barred and barred == possible:
        raise NeedsAddresses(message)
    for each in barred:
        cx.holders.add(base.ref)
        cx.b.check(ir.op("ne", base.ref, each.ref), message)


def _require_lasting(cx: Context, holder: Pointer, value: Pointer) -> None:
    """Each kernel has its own copy of a constant, at an address of its own."""
    if not (cx.facts.memory and pointers.may_be_in(cx, holder, "global")):
        return
    base, target = pointers.in_memory(cx, value), pointers.in_memory(cx, holder)
    for each in pointers.candidates(cx, base):
        if each.space == "constant":
            is_private = ir.op("ne", target.ref, cx.memory.all)
            is_fine = ir.op("or", is_private, pointers.differs(cx, base, each))
            cx.b.check(is_fine, _ONLY_IN_KERNEL.format(each.name))


def elements(
    cx: Context, *arrays: Place, start: int = 0, backwards: bool = False
) -> Iterator[list[Place]]:
    """The arrays' elements side by side: one by one if they are few, else in a loop."""
    type = arrays[0].type
    assert isinstance(type, t.ArrayType)
    element = type.element
    count = type.count - start
    is_short = (
        count <= _UNROLLED_ELEMENTS and count * element.size // element.align <= _UNROLLED_NUMBERS
    )
    if cx.folding or is_short or count == 1:
        for index in range(start, type.count)[:: -1 if backwards else 1]:
            cx.step()
            yield [array.part(element, index * element.size) for array in arrays]
        return
    with cx.b.range(start, ir.const(ir.I32, type.count)) as counter:
        step = ir.op("sub", type.count - 1 + start, counter) if backwards else counter
        moved = [pointers.advance(cx, array.pointer, step, element.size) for array in arrays]
        yield [Place(at, element, array.volatile) for at, array in zip(moved, arrays, strict=True)]


def innermost(cx: Context, *objects: Place) -> Iterator[list[Place]]:
    """The same for arrays of any number of axes, which may be none."""
    if not isinstance(objects[0].type, t.ArrayType):
        yield list(objects)
        return
    for row in elements(cx, *objects):
        yield from innermost(cx, *row)


def _leaves(cx: Context, *objects: Place) -> Iterator[list[Place]]:
    type = cx.usable(objects[0].type)
    if isinstance(type, t.ArrayType):
        for row in elements(cx, *objects):
            yield from _leaves(cx, *row)
    elif isinstance(type, t.Record):
        for part in t.parts(type):
            yield from _leaves(cx, *(each.part(part.type, part.offset) for each in objects))
    else:
        yield list(objects)


def copy(cx: Context, target: Place, source: Place) -> None:
    """Copy an object as `target`'s type. `source` may be of a class derived from it."""
    if not t.leaf_types(cx.usable(target.type)):
        return
    source = pointers.locate(cx, source._replace(type=target.type))
    bases = (target.pointer.base, source.pointer.base)
    is_global = all(isinstance(base, Allocation) and base.space == "global" for base in bases)
    # Unless all its loads come first, a vector cannot move whole: a store may overlap the source.
    in_memory = all(isinstance(base, Allocation) for base in bases)
    reads_first = in_memory and target.type.size <= _READ_AT_ONCE
    waiting: list[tuple[Place, Value]] = []
    for to, origin in _leaves(cx, pointers.locate(cx, target), source):
        if is_global and isinstance(to.type, t.PointerType):  # there is no need to look it up
            to, origin = (each._replace(type=t.scalar(ir.U64)) for each in (to, origin))
        if reads_first:
            waiting.append((to, load(cx, origin)))
        else:
            store(cx, to, load(cx, origin))
    for to, value in waiting:
        store(cx, to, value)


def clear(cx: Context, target: Place) -> None:
    """Zeroes a new object."""
    if cx.folding:  # where whatever is not written reads as zero
        return
    for (leaf,) in _leaves(cx, target):
        store(cx, leaf, zero_of(leaf.type))


def _address(cx: Context, place: Place) -> ir.Address:
    address = pointers.locate(cx, place).address
    assert address
    return address


def _constant(place: Place, type: ir.Type) -> ir.Expr | None:
    """The value of an element of a constant table, at a known index."""
    base, offset = place.pointer.base, place.pointer.offset
    ref = base.ref if isinstance(base, Allocation) else None
    if not isinstance(ref, ir.Buffer) or place.pointer.position is not None:
        return None
    if not 0 <= offset <= len(ref.data) - type.size:
        return None
    bits = int.from_bytes(ref.data[offset : offset + type.size], "little")
    if type is ir.BOOL:
        return ir.const(type, bits)
    return ir.bitcast(ir.const(ir.integer_type(type.bits, False), bits), type)


def _unknown(type: t.Leaf) -> Value:
    """Stands for a value in a pass whose output will be thrown away."""
    if isinstance(type, t.Scalar):
        return ir.Var("unknown", type.type)
    blank = chosen(ir.Var("ref", ir.REF), ir.Var("size", ir.I32), ir.Var("tag", ir.I32))
    return Pointer(blank)


def _cell(cx: Context, registers: Registers, pointer: Pointer, type: t.Leaf) -> Cell | None:
    """The cell for an access, or None if the access shows that the object needs memory."""
    offset, cells = pointer.offset, registers.cells
    if pointer.position is None and 0 <= offset <= registers.size - type.size:
        if cell := cells.get(offset):
            if _can_view(cell.type, type):
                return cell
        elif offset % type.size == 0 and not any(
            at in cells and at + cells[at].type.size > offset
            for at in range(offset - 7, offset + type.size)
        ):
            cell = cells[offset] = Cell((registers.site, offset), type)
            return cell
    pointers.in_memory(cx, pointer)
    return None


def _can_view(held: t.Leaf, wanted: t.Leaf) -> bool:
    if isinstance(held, t.Scalar) and isinstance(wanted, t.Scalar):
        types = held.type, wanted.type
        return types[0] is types[1] or (held.size == wanted.size and ir.BOOL not in types)
    return isinstance(held, t.PointerType) and isinstance(wanted, t.PointerType)


def _varies(cx: Context, cell: Cell) -> bool:
    return cx.facts.knows(Fact.VARIES, cell.key) or cx.facts.knows(Fact.REASSIGNED, cell.key[0])


def _read(cx: Context, cell: Cell, name: str) -> Value:
    if cell.value is None:  # read before it is written, as it may be in a loop
        if cx.folding:
            return zero_of(cell.type)
        cx.facts.assume(Fact.VARIES, cell.key)
        cx.facts.assume(Fact.ROAMS, cell.key)
        cell.value = _variables(cx, cell, name, NULL)
    value = cell.value
    if not _varies(cx, cell):
        return value
    return _snapshot(cx, value, name)


def _snapshot(cx: Context, value: Value, name: str) -> Value:
    if not isinstance(value, Pointer):
        return cx.let(value, name)
    base = value.base
    if isinstance(base, Allocation) and base.space == "any":
        base = chosen(*map(cx.let, base.parts))
    return value._replace(base=base, position=value.position and cx.let(value.position, name))


def _write(cx: Context, cell: Cell, value: Value, name: str, is_first: bool) -> None:
    if isinstance(cell.type, t.Scalar):
        assert not isinstance(value, Pointer)
        value = ir.bitcast(value, cell.type.type)
    if cx.folding or not _varies(cx, cell):
        if cell.value is not None and not cx.folding:
            cx.facts.learn(Fact.VARIES, cell.key)
            cell.value = _variables(cx, cell, name, value)
            return
        start = len(cx.b.statements)
        cell.value = _snapshot(cx, value, name)
        if not is_first:
            cx.temporaries -= set(ir.assigned(cx.b.statements[start:]))
        return
    if cell.value is None:
        cell.value = _variables(cx, cell, name, value)
    if isinstance(value, Pointer):
        _move(cx, cell, value)
    else:
        assert isinstance(cell.value, ir.Var)
        cx.b.assign(cell.value, value)


def _variables(cx: Context, cell: Cell, name: str, first: Value) -> Value:
    if isinstance(cell.type, t.Scalar):
        return ir.Var(name, cell.type.type)
    assert isinstance(first, Pointer)
    facts, base = cx.facts, first.base
    if isinstance(base, Allocation) and base.space == "any":
        facts.assume(Fact.ROAMS, cell.key)
    if facts.knows(Fact.ROAMS, cell.key):
        size = ir.Var(f"{name}_bytes", facts.size_type)
        place = [ir.Var(part, ir.I64) for part in ("address", "start") if facts.memory]
        base = chosen(ir.Var(f"{name}_array", ir.REF), size, ir.Var("tag", ir.I32), *place)
    type = ir.I64 if facts.knows(Fact.WIDE, cell.key) else facts.size_type
    return Pointer(base, ir.Var(name, type), facts.scale(cell.key, cell.type.to.size or 1))


def _move(cx: Context, cell: Cell, value: Pointer) -> None:
    """Assign to a pointer that is assigned more than once."""
    held, facts = cell.value, cx.facts
    assert isinstance(held, Pointer) and isinstance(held.position, ir.Var)
    if (scale := math.gcd(held.scale, pointers.unit_of(value))) != held.scale:
        facts.learn_scale(cell.key, math.gcd(scale, facts.scale(cell.key, scale)))
    if pointers.position_type(cx, value) is ir.I64 and held.position.type is not ir.I64:
        facts.learn(Fact.WIDE, cell.key)
    cx.b.assign(held.position, pointers.position_in(value, held.scale, held.position.type))
    base = held.base
    if not (isinstance(base, Allocation) and base.space == "any"):
        if value.base is not base:
            facts.learn(Fact.ROAMS, cell.key)
        return
    new = pointers.in_memory(cx, value)
    if new.space != "any" and new is not NOWHERE:
        facts.learn(Fact.CHOSEN, new)
    for var, part in zip(base.parts, new.parts, strict=True):
        if isinstance(var, ir.Var):
            cx.b.assign(var, ir.cast(part, var.type))
