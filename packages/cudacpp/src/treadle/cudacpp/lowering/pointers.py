"""Pointer arithmetic, comparison, conversion to and from integers, and bounds checks."""

from __future__ import annotations

import math
from collections.abc import Hashable

from treadle.compiler import ir
from treadle.compiler.ir import cast, op, select
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.lowering import indirect
from treadle.cudacpp.lowering.context import Context, Fact
from treadle.cudacpp.lowering.values import (
    LONG_ZERO,
    NOWHERE,
    NULL,
    ZERO,
    Allocation,
    Place,
    Pointer,
    Registers,
    Space,
    chosen,
)

_NUMBER_SHIFT = 48  # as an integer, a pointer has its allocation's number above this bit
_SMALL = 2**20


def allocation(cx: Context, key: Hashable, space: Space, buffer: ir.Buffer) -> Allocation:
    """The kernel's own memory for `key`, which is `buffer` the first time."""
    known = cx.facts.allocations
    if key not in known:
        nbytes = ir.const(ir.I32, buffer.nbytes)
        if buffer.space == "dynamic_shared":
            nbytes = ir.Special("shared_bytes")
        tag = ir.const(ir.I32, 256 * (len(known) + 1))
        name, address = f"'{buffer.name}'", ir.const(ir.I64, (len(known) + 1) << _NUMBER_SHIFT)
        known[key] = Allocation(name, space, buffer, nbytes, tag, space == "constant", address)
    return known[key]


def in_memory(cx: Context, pointer: Pointer) -> Allocation:
    """The pointer's allocation. An object in registers is given one from the next pass on."""
    base = pointer.base
    if isinstance(base, Registers):
        cx.facts.learn(Fact.IN_MEMORY, base.site)
        return NOWHERE
    return base


def candidates(cx: Context, base: Allocation) -> list[Allocation]:
    return cx.facts.marked(Fact.CHOSEN) if base.space == "any" else [base]


def advance(cx: Context, pointer: Pointer, count: ir.Expr, size: int) -> Pointer:
    """`count` steps of `size` bytes further. The size may be negative."""
    if isinstance(count, ir.Const):
        steps = ir.I64.wrap(int(count.value))
        return pointer._replace(offset=pointer.offset + steps * size)
    position = pointer.position
    is_long = count.type.bits == 64 or (position is not None and position.type is ir.I64)
    type = ir.I64 if is_long else cx.facts.size_type
    scale = abs(size) if position is None else math.gcd(size, pointer.scale)
    moved = op("mul", cast(count, type), abs(size) // scale)
    start = ir.const(type, 0) if position is None else cast(position, type)
    total = op("add" if size > 0 else "sub", op("mul", start, pointer.scale // scale), moved)
    return Pointer(pointer.base, cx.named(total), scale, pointer.offset)


def unless_null(cx: Context, pointer: Pointer, offset: int) -> Pointer:
    """Moves it to or from a base class, which leaves null as it is."""
    if not offset or pointer == NULL:
        return pointer
    if isinstance(pointer.base, Registers):
        return pointer._replace(offset=pointer.offset + offset)
    return advance(cx, pointer, cast(compare(cx, "ne", pointer, NULL), ir.I32), offset)


def position_in(pointer: Pointer, scale: int, type: ir.Type) -> ir.Expr:
    """The distance from the allocation's start, in a unit that divides it."""
    start = ir.const(type, pointer.offset // scale)
    if pointer.position is None:
        return start
    return op("add", op("mul", cast(pointer.position, type), pointer.scale // scale), start)


def unit_of(*pointers: Pointer) -> int:
    """The largest number of bytes that divides every pointer's position; 0 if they are all 0."""
    scales = [pointer.scale for pointer in pointers if pointer.position is not None]
    return math.gcd(*scales, *(pointer.offset for pointer in pointers))


def position_type(cx: Context, *pointers: Pointer) -> ir.Type:
    for pointer in pointers:
        if abs(pointer.offset) >= 2**30 or (pointer.position and pointer.position.type is ir.I64):
            return ir.I64
    return cx.facts.size_type


def _same_base(cx: Context, left: Pointer, right: Pointer) -> ir.Expr:
    a, b = left.base, right.base
    if a is b:
        return ir.TRUE
    if isinstance(a, Allocation) and isinstance(b, Allocation):
        arguments = [{c for c in candidates(cx, base) if c.space == "global"} for base in (a, b)]
        if all(arguments) and len(arguments[0] | arguments[1]) > 1:
            cx.facts.assume(Fact.COMPARES_ARRAYS)
        return op("eq", a.ref, b.ref)
    for one, other in ((left, b), (right, a)):
        if isinstance(other, Allocation) and other.space == "any":
            in_memory(cx, one)
    return ir.FALSE


def _positions(cx: Context, left: Pointer, right: Pointer, unit: int) -> list[ir.Expr]:
    type = position_type(cx, left, right)
    return [position_in(pointer, unit, type) for pointer in (left, right)]


def _addresses(cx: Context, left: Pointer, right: Pointer) -> list[ir.Expr] | None:
    """In an indirect kernel, these tell how pointers into different allocations lie."""
    bases = [each.base for each in (left, right) if isinstance(each.base, Allocation)]
    if not cx.facts.memory or len(bases) < 2 or left.base is right.base:
        return None
    if not any(base.space in ("any", "global") for base in bases):
        return None
    pairs = zip(bases, (left, right), strict=True)
    return [op("add", base.address, position_in(pointer, 1, ir.I64)) for base, pointer in pairs]


def compare(cx: Context, name: str, left: Pointer, right: Pointer) -> ir.Expr:
    if addresses := _addresses(cx, left, right):
        return op(name, *addresses)
    same = _same_base(cx, left, right)
    positions = _positions(cx, left, right, unit_of(left, right) or 1)
    if name in ("eq", "ne"):
        equal = op("and", same, op("eq", *positions))
        return equal if name == "eq" else op("not", equal)
    cx.b.check(same, "pointers into different arrays have no order")
    return op(name, *positions)


def difference(cx: Context, left: Pointer, right: Pointer, size: int) -> ir.Expr:
    if addresses := _addresses(cx, left, right):
        return op("div", op("sub", *addresses), size)
    cx.b.check(_same_base(cx, left, right), "pointers into different arrays cannot be subtracted")
    unit = math.gcd(unit_of(left, right), size)
    return cast(op("div", op("sub", *_positions(cx, left, right, unit)), size // unit), ir.I64)


def to_integer(cx: Context, pointer: Pointer) -> ir.Expr:
    """A number that has the address's alignment, and that `from_integer` turns back."""
    base = in_memory(cx, pointer)
    for each in candidates(cx, base):
        if each is not NOWHERE:
            cx.facts.learn(Fact.NUMBERED, each)
    if cx.facts.memory:
        return cast(op("add", base.address, position_in(pointer, 1, ir.I64)), ir.U64)
    number = op("shl", cast(op("shr", base.tag, 8), ir.I64), _NUMBER_SHIFT)
    start = op("add", number, cast(op("and", base.tag, 255), ir.I64))
    return cast(op("add", start, position_in(pointer, 1, ir.I64)), ir.U64)


def from_integer(cx: Context, value: ir.Expr) -> Pointer:
    if isinstance(value, ir.Const):
        return NULL._replace(offset=int(value.value))
    if cx.facts.memory:
        return indirect.find(cx, value)
    cx.decoded_at = cx.b.pos
    address = cx.named(cast(value, ir.I64))
    number = cx.let(op("shr", op("add", address, 1 << (_NUMBER_SHIFT - 1)), _NUMBER_SHIFT))
    size_type = cx.facts.size_type
    ref, nbytes, tag = NOWHERE.ref, ir.const(size_type, 0), ZERO
    for each in cx.facts.marked(Fact.NUMBERED):
        cx.facts.learn(Fact.CHOSEN, each)
        found = cx.let(op("eq", cast(number, ir.I32), op("shr", each.tag, 8)))
        ref = cx.let(select(found, each.ref, ref))
        nbytes = cx.let(select(found, cast(each.nbytes, size_type), nbytes))
        tag = cx.let(select(found, each.tag, tag))
    start = op("shl", cast(op("shr", tag, 8), ir.I64), _NUMBER_SHIFT)
    position = op("sub", op("sub", address, start), cast(op("and", tag, 255), ir.I64))
    return Pointer(chosen(ref, nbytes, tag), cx.let(position))


def locate(cx: Context, place: Place) -> Place:
    """Check, once, that the whole object is inside its allocation and is aligned."""
    pointer, size = place.pointer, place.type.size
    if place.address or isinstance(pointer.base, Registers) or isinstance(place.type, t.BitField):
        return place
    base = in_memory(cx, pointer)
    align = t.access_alignment(place.type)
    if base.start is not LONG_ZERO:
        byte = cx.named(position_in(pointer, 1, ir.I64))
        return place._replace(address=indirect.locate(cx, base, byte, size, align))
    scale = math.gcd(size, pointer.offset) if pointer.position is None else pointer.scale
    rest = pointer.offset % scale
    type = ir.I64 if max(scale, size) > _SMALL else position_type(cx, pointer)
    index = cx.named(position_in(pointer, scale, type))
    if scale % align or rest % align:
        byte = op("add", op("mul", index, scale), rest)
        message = f"misaligned address: {align}-byte access at byte {{}} of {base.name}"
        cx.b.check(op("eq", op("and", byte, align - 1), 0), message, [byte])
    if cx.facts.checked or base is NOWHERE:
        room = op("add", cast(base.nbytes, type), scale - rest - size)
        if rest + size > scale:
            room = op("max", room, 0)
        is_power = scale & (scale - 1) == 0
        count = op("shr", room, scale.bit_length() - 1) if is_power else op("div", room, scale)
        message = f"index {{}} is out of bounds for {base.name}, which has room for {{}}"
        message += f" (in steps of {scale} bytes)" if scale != size else ""
        if base is cx.facts.allocations.get("extern"):
            message += ". The launch sets its size, which is in bytes"
        if base.space == "shared":
            message += ". If it reads past the end and ignores the value, pass checked=False"
        if base is NOWHERE:
            cx.b.check(ir.FALSE, "access through a null pointer")
        else:
            cx.b.check(op("in_range", index, count), message, [index, count])
    return place._replace(address=ir.Address(base.ref, index, scale, rest))


def require_writable(cx: Context, pointer: Pointer) -> bool:
    """Emit the check that a store needs. False if the store can never succeed."""
    base = in_memory(cx, pointer)
    if base.start is not LONG_ZERO:
        cx.b.check(
            op("ge", base.tag, 0), f"{base.name} is read-only, so a kernel cannot write to it"
        )
    for each in candidates(cx, base):
        cx.facts.assume(Fact.STORED, each)
        if cx.facts.knows(Fact.BY_VALUE, each):
            cx.facts.learn(Fact.WRITTEN, each)
        elif each.read_only:
            elsewhere = ir.FALSE if each is base else differs(cx, base, each)
            cx.b.check(elsewhere, f"{each.name} is constant, so a kernel cannot write to it")
    return not base.read_only


def differs(cx: Context, base: Allocation, other: Allocation) -> ir.Expr:
    if cx.facts.memory:
        return op("ne", base.address, other.address)
    return op("ne", base.ref, other.ref)


def may_be_in(cx: Context, pointer: Pointer, space: Space) -> bool:
    return any(each.space == space for each in candidates(cx, in_memory(cx, pointer)))
