"""PTX's addresses, loads, stores, atomics and asynchronous copies."""

from __future__ import annotations

import re
import typing

from treadle.compiler import ir
from treadle.compiler.ir import cast, op, select
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.lowering import memory, pointers, windows
from treadle.cudacpp.lowering.context import Context
from treadle.cudacpp.lowering.ptx.instruction import TYPES, Handlers, Instruction, packed, unpacked
from treadle.cudacpp.lowering.ptx.registers import immediate
from treadle.cudacpp.lowering.values import Place, Pointer, Space

SHARED = ("shared", "shared::cta")
SCOPES = ("cta", "gpu", "sys")
_SPACES = (*SHARED, "global", "local", "const")
_CACHE_HINTS = ("L1::", "L2::")
_ADDRESS = re.compile(r"\[\s*([\w%$]+)\s*(?:\+(.+)|(-.+))?\]", re.DOTALL)
_WORD = t.scalar(ir.U32)


def _pointer(i: Instruction, name: str, space: str) -> Pointer:
    value = i.registers.value(name)
    if isinstance(value, Pointer):
        return value
    if space in SHARED:
        return windows.from_address(i.cx, value)
    if value.type.bits != 64:
        raise i.refusal(" with a 32-bit address that is not in .shared")
    return pointers.from_integer(i.cx, value)


def address(i: Instruction, number: int, space: str) -> Pointer:
    parts = _ADDRESS.fullmatch(i.text(number))
    if not parts:
        raise i.refusal(f" with the address {i.text(number)}")
    offset = i.registers.read((parts[2] or parts[3] or "0").strip(), ir.I32)
    return pointers.advance(i.cx, _pointer(i, parts[1], space), offset, 1)


def _drop_cache_hints(i: Instruction) -> int:
    """Gives the number of the other operands."""
    has_policy = bool(i.take("L2::cache_hint") and i.text(len(i.operands) - 1))
    i.ignore(*_CACHE_HINTS)
    return len(i.operands) - has_policy


def _elements(i: Instruction, number: int, type: ir.Type, volatile: bool = False) -> list[Place]:
    """Those of a vector, which have one check between them."""
    _drop_cache_hints(i)
    count, element = int((i.take("v2", "v4", "v8") or "v1")[1:]), t.scalar(type)
    whole = Place(address(i, number, i.take(*_SPACES)), t.array_of(element, count), volatile)
    whole = pointers.locate(i.cx, whole)
    return [whole.part(element, n * type.size) for n in range(count)]


def _fence(i: Instruction) -> None:
    i.cx.b.emit(ir.Fence(pos=i.cx.b.pos))


def _load(i: Instruction) -> None:
    order = i.take("volatile", "relaxed", "acquire", "cv", "cg")
    i.take(*SCOPES), i.take("nc"), i.take("weak"), i.take("ca", "cs", "lu")
    places = _elements(i, 1, TYPES[i.need(*TYPES)], bool(order))
    i.write(*(memory.load(i.cx, place) for place in places))
    if order == "acquire":
        _fence(i)


def _store(i: Instruction) -> None:
    order = i.take("volatile", "relaxed", "release", "wt", "cg")
    i.take(*SCOPES), i.take("weak"), i.take("wb", "cs")
    type = TYPES[i.need(*TYPES)]
    places = _elements(i, 0, type, bool(order))
    if order == "release":
        _fence(i)
    for place, value in zip(places, i.read_each(1, type, len(places)), strict=True):
        memory.store(i.cx, place, value)


def _atomic(i: Instruction) -> None:
    """`red` is `atom` without a result."""
    cx, first = i.cx, int(i.name == "atom")
    order = i.take("relaxed", "acquire", "release", "acq_rel")
    i.take(*SCOPES), i.take("noftz")
    name = i.need("add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec")
    type, count = i.lanes()
    whole = ir.integer_type(count * type.bits, False) if count > 1 else type
    places = _elements(i, first, whole)
    values = i.read_each(first + 1, whole, len(places))
    if order in ("release", "acq_rel"):
        _fence(i)
    results = []
    for place, value in zip(places, values, strict=True):
        olds = []
        for number, x in enumerate(unpacked(value, type) if count > 1 else [value]):
            part = place.part(t.scalar(type), number * type.size)
            if not (pointers.require_writable(cx, part.pointer) and part.address):
                olds.append(x)
            elif name in ("inc", "dec"):
                olds.append(_atomic_inc_or_dec(cx, part.address, x, name == "inc"))
            else:
                given = (i.read(first + 2, type), x) if name == "cas" else (x,)
                kind = typing.cast(ir.AtomicOp, "exchange" if name == "exch" else name)
                olds.append(cx.b.atomic(kind, part.address, *given))
        results.append(packed(olds))
    if order in ("acquire", "acq_rel"):
        _fence(i)
    if first:
        i.write(*results)


def _atomic_inc_or_dec(cx: Context, at: ir.Address, top: ir.Expr, is_up: bool) -> ir.Expr:
    zero = ir.const(top.type, 0)
    seen = cx.b.atomic("or", at, zero)
    with cx.b.loop() as label:
        up = select(op("ge", seen, top), zero, op("add", seen, 1))
        down = select(op("ge", op("sub", seen, 1), top), top, op("sub", seen, 1))
        old = cx.b.atomic("cas", at, up if is_up else down, seen)
        cx.b.break_unless(op("ne", old, seen), label)
        cx.b.assign(seen, old)
    return seen


def _convert_address(i: Instruction) -> None:
    space, is_inward = i.need(*_SPACES), i.take("to")
    i.need("u64")
    pointer = _pointer(i, i.text(1), "" if is_inward else space)
    i.write(windows.to_address(i.cx, pointer) if is_inward and space in SHARED else pointer)


def _is_space(i: Instruction) -> None:
    space = i.need(*_SPACES).partition(":")[0].replace("const", "constant")
    i.write(windows.is_in(i.cx, _pointer(i, i.text(1), ""), typing.cast(Space, space)))


def copy_async(cx: Context, target: Pointer, source: Pointer, type: t.CppType) -> None:
    """Both checks come first, so that the loads and the stores stand together."""
    origin, to = (pointers.locate(cx, Place(each, type)) for each in (source, target))
    offsets = range(0, type.size, 4)
    values = [memory.load(cx, origin.part(_WORD, offset)) for offset in offsets]
    for offset, value in zip(offsets, values, strict=True):
        memory.store(cx, to.part(_WORD, offset), value)
    hint(cx, "copy_async", len(offsets))


def hint(cx: Context, name: str, count: int = 0) -> None:
    cx.has_hints = True
    cx.b.emit(ir.Hint(name, count, pos=cx.b.pos))


def _copy(i: Instruction) -> None:
    cx = i.cx
    i.need("async")
    if step := i.take("commit_group", "wait_group", "wait_all"):
        if step != "wait_group":
            hint(cx, "commit")
        if step != "commit_group":  # where the count is not known, 0 waits for everything
            hint(cx, "wait", int(immediate(i.text(0)) or 0) if step == "wait_group" else 0)
        return
    i.need("ca", "cg"), i.need("global")
    operands, size = _drop_cache_hints(i), immediate(i.text(2))
    target, source = address(i, 0, i.need(*SHARED)), address(i, 1, "global")
    if size not in (4, 8, 16):
        raise i.refusal(f" for {i.text(2)} bytes")
    words, given = t.array_of(_WORD, int(size) // 4), ir.const(ir.U32, size)
    if operands > 3:  # how many bytes to read, or whether to read none
        value = i.registers.value(i.text(3)) if immediate(i.text(3)) is None else None
        is_flag = not isinstance(value, Pointer | None) and value.type is ir.BOOL
        given = (
            select(i.read(3, ir.BOOL), ir.const(ir.U32, 0), given) if is_flag else i.read(3, ir.U32)
        )
    with cx.b.if_(op("ge", given, words.size)):
        copy_async(cx, target, source, words)
    if operands > 3:
        with cx.b.else_():
            _copy_and_fill(cx, target, source, words, cx.let(cast(given, ir.I32)))


def _copy_and_fill(
    cx: Context, target: Pointer, source: Pointer, words: t.ArrayType, count: ir.Expr
) -> None:
    with cx.b.range(0, ir.const(ir.I32, words.size), 4) as start:
        word = cx.b.var(ir.const(ir.U32, 0))
        with cx.b.range(start, cx.let(op("min", count, op("add", start, 4)))) as at:
            byte = memory.load(cx, Place(pointers.advance(cx, source, at, 1), t.scalar(ir.U8)))
            assert not isinstance(byte, Pointer)
            shift = cast(op("mul", op("and", at, 3), 8), ir.U32)
            cx.b.assign(word, op("or", word, op("shl", cast(byte, ir.U32), shift)))
        memory.store(cx, Place(pointers.advance(cx, target, start, 1), _WORD), word)


def _order(i: Instruction) -> None:
    i.take("sc", "acq_rel", "acquire", "release"), i.need(*SCOPES, "gl")
    _fence(i)


def _skip(i: Instruction) -> None:
    """What changes only speed. Launches already wait for each other."""
    i.ignore("")
    for number in range(len(i.operands)):
        i.text(number)
    if i.name == "createpolicy":
        i.write(ir.const(ir.U64, 0))


HANDLERS: Handlers = {
    "ld ldu": _load,
    "st": _store,
    "atom red": _atomic,
    "cvta": _convert_address,
    "isspacep": _is_space,
    "cp": _copy,
    "membar fence": _order,
    "prefetch prefetchu createpolicy applypriority nanosleep griddepcontrol setmaxnreg": _skip,
}
