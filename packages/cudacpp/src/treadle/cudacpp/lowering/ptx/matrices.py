"""PTX's `ldmatrix`, `stmatrix`, `movmatrix` and `mma`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from treadle.compiler import ir
from treadle.compiler.ir import cast, op
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.lowering import memory, pointers
from treadle.cudacpp.lowering.ptx import accesses
from treadle.cudacpp.lowering.ptx.arithmetic import saturating_add
from treadle.cudacpp.lowering.ptx.instruction import (
    TYPES,
    Handlers,
    Instruction,
    packed,
    unpacked,
    widened,
)
from treadle.cudacpp.lowering.values import Place, Pointer

_LANE = ir.Special("lane")
_GROUP, _MEMBER = op("shr", _LANE, 2), op("and", _LANE, 3)
_INTEGER_SHAPES = ("m8n8k16", "m16n8k16", "m16n8k32")
# By the factors' type: what holds them exactly in a fragment, and the shapes that PTX has.
_FACTORS = {
    "f16": (ir.F16, ("m16n8k8", "m16n8k16")),
    "bf16": (ir.BF16, ("m16n8k8", "m16n8k16")),
    "tf32": (ir.F32, ("m16n8k4", "m16n8k8")),
    "f64": (ir.F64, ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16")),
    "s8": (ir.I8, _INTEGER_SHAPES),
    "u8": (ir.U8, _INTEGER_SHAPES),
    **dict.fromkeys(("s4", "u4"), (ir.I8, ("m8n8k32", "m16n8k32", "m16n8k64"))),
    **dict.fromkeys(("e4m3", "e5m2"), (ir.F16, ("m16n8k16", "m16n8k32"))),
}


def _require_whole_warp(i: Instruction) -> None:
    i.need("sync"), i.need("aligned")
    b, (x, y, z) = i.cx.b, i.cx.facts.block
    threads = op("mul", op("mul", x, y), z)
    b.check(op("eq", op("and", threads, 31), 0), f"{i.name} needs a multiple of 32 threads")
    present = b.warp("ballot", ir.U32, ir.TRUE)
    b.check(op("eq", present, ir.U32.max), f"all 32 lanes of a warp must reach {i.name} together")


def _places(i: Instruction, number: int) -> list[list[Place]]:
    """For each 8 by 8 matrix, where this lane's register lies. Lane n has the address of row n."""
    _require_whole_warp(i)
    i.need("m8n8"), i.need("b16")
    cx, count, is_transposed = i.cx, int(i.need("x1", "x2", "x4")[1:]), i.take("trans")
    own = accesses.address(i, number, i.take(*accesses.SHARED))
    base = pointers.in_memory(cx, own)
    is_chosen = base.space == "any"
    given = pointers.to_integer(cx, own) if is_chosen else pointers.position_in(own, 1, ir.I32)
    given = cx.let(given)

    def place(row: ir.Expr, column: ir.Expr, type: ir.Type) -> Place:
        at = cx.b.warp("shuffle", given.type, given, row)
        cx.b.check(op("eq", op("and", at, 15), 0), f"{i.name}'s rows must be aligned to 16 bytes")
        start = pointers.from_integer(cx, at) if is_chosen else Pointer(base, op("shr", at, 4), 16)
        return Place(pointers.advance(cx, start, column, type.size), t.scalar(type))

    def register(first: int) -> Iterator[Place]:
        if not is_transposed:
            yield place(op("add", _GROUP, first), _MEMBER, ir.U32)
            return
        for half in range(2):
            yield place(op("add", op("mul", _MEMBER, 2), first + half), _GROUP, ir.U16)

    return [list(register(8 * matrix)) for matrix in range(count)]


def _load(i: Instruction) -> None:
    registers = _places(i, 1)
    i.cx.b.emit(sync := ir.Warp(None, "sync", pos=i.cx.b.pos))
    loaded = [[memory.load(i.cx, place) for place in places] for places in registers]
    i.cx.b.emit(sync)
    i.write(*(packed([x for x in parts if not isinstance(x, Pointer)]) for parts in loaded))


def _store(i: Instruction) -> None:
    registers = _places(i, 0)
    i.cx.b.emit(sync := ir.Warp(None, "sync", pos=i.cx.b.pos))
    for places, word in zip(registers, i.read_each(1, ir.U32, len(registers)), strict=True):
        parts = unpacked(word, ir.U16) if len(places) == 2 else [word]
        for place, part in zip(places, parts, strict=True):
            memory.store(i.cx, place, part)
    i.cx.b.emit(sync)


def _transpose(i: Instruction) -> None:
    _require_whole_warp(i)
    i.need("m8n8"), i.need("trans"), i.need("b16")
    first = op("add", op("mul", _MEMBER, 8), op("shr", _GROUP, 1))
    shift = cast(op("mul", op("and", _GROUP, 1), 16), ir.U32)
    words = [i.cx.b.warp("shuffle", ir.U32, i.read(1, ir.U32), op("add", first, n)) for n in (0, 4)]
    i.write(packed([cast(op("shr", word, shift), ir.U16) for word in words]))


def _factor(i: Instruction, role: str, name: str, rows: int, columns: int) -> ir.Expr:
    """Any order along k gives the same product, so the lanes keep the elements that they have."""
    type = ir.fragment_type(_FACTORS[name][0], role, rows, columns)
    bits = 4 if name in ("s4", "u4") else TYPES[name].bits
    register = ir.F64 if name == "f64" else ir.U32
    words = i.read_each(1 + (role == "b"), register, type.count * bits // register.bits)
    lines: list[list[ir.Expr]] = [[] for _ in range(type.lines)]
    for number, word in enumerate(words):
        if bits == 4:
            whole = ir.bitcast(word, ir.I32) if name == "s4" else word
            parts = [op("shr", op("shl", whole, 28 - at), 28) for at in range(0, 32, 4)]
        else:
            parts = unpacked(op("and", word, ~0x1FFF) if name == "tf32" else word, TYPES[name])
        lines[number % type.lines] += [cast(part, type.element) for part in parts]
    starts = range(0, len(lines[0]), type.run)
    ordered = [x for start in starts for line in lines for x in line[start : start + type.run]]
    return i.cx.b.warp("pack", type, *ordered)


def _multiply(i: Instruction) -> None:
    b = i.cx.b
    _require_whole_warp(i)
    result = TYPES[i.need("f16", "f32", "f64", "s32")]
    first, second = i.need(*_FACTORS), i.need(*_FACTORS)
    given, (element, shapes) = TYPES[i.need("f16", "f32", "f64", "s32")], _FACTORS[first]
    m, n, k = map(int, re.findall(r"\d+", i.need(*shapes)))
    layouts = i.take("row", "col"), i.take("row", "col")
    if layouts != ("row", "col") or _FACTORS[second][0] != element:
        raise i.refusal()
    count, total = m * n // 32, ir.fragments.SUMS[element]
    if given is ir.F16:
        sums = [widened(x) for w in i.read_each(3, ir.U32, count // 2) for x in unpacked(w, given)]
    else:
        sums = i.read_each(3, given, count)
    if any(each.type is not total for each in (*sums, widened(ir.const(result, 0)))):
        raise i.refusal()
    saturates = total is ir.I32 and i.take("satfinite")
    type = ir.fragment_type(total, "accumulator", m, n)
    start = b.warp("pack", type, *([ir.const(total, 0)] * count if saturates else sums))
    factors = _factor(i, "a", first, m, k), _factor(i, "b", second, k, n)
    product = b.warp("mma_tf32" if first == "tf32" else "mma", type, *factors, start)
    parts = [cast(x, result) for x in b.unpack(product)]
    if saturates:
        parts = [saturating_add(*pair) for pair in zip(parts, sums, strict=True)]
    i.write(
        *([packed(parts[n : n + 2]) for n in range(0, count, 2)] if result is ir.F16 else parts)
    )


HANDLERS: Handlers = {
    "ldmatrix": _load,
    "stmatrix": _store,
    "movmatrix": _transpose,
    "mma": _multiply,
}
