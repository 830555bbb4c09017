"""Atomics that a target lacks, written as loops over compare-and-swap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.ir import bitcast, cast, op

Change = Callable[[ir.Expr], ir.Expr]


def atomics_through_cas(kernel: ir.Kernel, wanted: Callable[[ir.Atomic], bool]) -> ir.Kernel:
    """Replace each wanted Atomic with a loop over `cas` on the unsigned integer of its size."""

    def lower(stmt: ir.Stmt) -> ir.Body:
        if not (isinstance(stmt, ir.Atomic) and wanted(stmt)):
            return (stmt,)
        b, type = ir.Builder(stmt.pos), stmt.var.type
        bits, address = _unsigned(type), _fixed(b, stmt.address)
        if stmt.op == "cas":
            assert stmt.expected
            old = b.atomic("cas", address, bitcast(stmt.value, bits), bitcast(stmt.expected, bits))
        else:
            old = _update(b, address, bits, _change(b, stmt))
        b.assign(stmt.var, bitcast(old, type))
        return b.body()

    return replace(kernel, body=ir.rewrite(kernel.body, lower))


def lower_atomics(
    kernel: ir.Kernel, native: Callable[[ir.AtomicOp, ir.Type, str], bool]
) -> ir.Kernel:
    """Leave only atomics that are `native(op, type, space)`, and `cas` on uint32 or uint64.

    An 8- or 16-bit element is changed through the word that holds it. To find that word in a global
    buffer, an alignment Param is appended to the kernel's own; the code generator supplies it.
    """
    alignments: dict[ir.Buffer, ir.Param] = {}

    def alignment(buffer: ir.Buffer) -> ir.Expr:
        if buffer.space != "global":
            return ir.const(ir.I32, 0)
        param = ir.Param(f"{buffer.name}_alignment", ir.I32, buffer.arg, "alignment")
        return alignments.setdefault(buffer, param)

    def is_missing(stmt: ir.Atomic) -> bool:
        return not native(stmt.op, stmt.var.type, stmt.address.buffer.space)

    def lower(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Atomic):
            return (stmt,)
        b, type, buffer = ir.Builder(stmt.pos), stmt.var.type, stmt.address.buffer
        if buffer.space == "local":  # no other thread can see it
            address, change = _fixed(b, stmt.address), _change(b, stmt)
            old: ir.Expr = bitcast(b.load(type, address), _unsigned(type))
            b.store(address, bitcast(change(old), type))
        elif type.is_narrow and is_missing(stmt):
            old = _update_in_word(b, stmt, alignment(buffer))
        else:
            return (stmt,)
        b.assign(stmt.var, bitcast(old, type))
        return b.body()

    kernel = atomics_through_cas(replace(kernel, body=ir.rewrite(kernel.body, lower)), is_missing)
    return replace(kernel, params=(*kernel.params, *alignments.values()))


def _unsigned(type: ir.Type) -> ir.Type:
    return ir.integer_type(type.bits, False)


def _fixed(b: ir.Builder, address: ir.Address) -> ir.Address:
    return ir.Address(address.base, b.let(address.index, "index"), address.scale, address.offset)


def _same_bits(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return op("eq", cast(a, ir.U32), cast(b, ir.U32)) if a.type.is_narrow else op("eq", a, b)


def _change(b: ir.Builder, stmt: ir.Atomic) -> Change:
    """The statement's operation, from the old bits to the new."""
    type, bits = stmt.var.type, _unsigned(stmt.var.type)
    value = b.let(stmt.value, "operand")
    expected = stmt.expected and b.let(bitcast(stmt.expected, bits), "expected")
    wide = (ir.F32 if type.is_float else ir.I32) if type.is_narrow else type

    def change(old: ir.Expr) -> ir.Expr:
        if expected:
            return ir.select(_same_bits(old, expected), bitcast(value, bits), old)
        if stmt.op == "exchange":
            return bitcast(value, bits)
        new = op(stmt.op, cast(bitcast(old, type), wide), cast(value, wide))
        return bitcast(cast(new, type), bits)

    return change


def _update(b: ir.Builder, address: ir.Address, bits: ir.Type, change: Change) -> ir.Var:
    """Apply `change` atomically and give the old bits. Comparing bits lets a NaN end the loop."""
    old = b.load(bits, address, volatile=True)
    with b.loop() as retry:
        seen = b.atomic("cas", address, change(old), old)
        with b.if_(_same_bits(seen, old)):
            b.break_(retry)
        b.assign(old, seen)
    return old


def _update_in_word(b: ir.Builder, stmt: ir.Atomic, alignment: ir.Expr) -> ir.Expr:
    address, bits, change = stmt.address, _unsigned(stmt.var.type), _change(b, stmt)
    # A view of wider elements can reach 2**31 bytes with an int32 index.
    index = cast(address.index, ir.I64) if address.buffer.space == "global" else address.index
    byte = b.let(op("add", op("mul", index, address.scale), address.offset), "byte")
    within = b.let(op("and", op("add", cast(byte, ir.I32), alignment), 3), "within")
    word = _fixed(b, ir.Address(address.base, op("sub", byte, cast(within, byte.type)), 1))
    shift = b.let(op("shl", cast(within, ir.U32), 3), "shift")
    others = b.let(op("not", op("shl", ir.const(ir.U32, bits.max), shift)), "others")

    def element(whole: ir.Expr) -> ir.Expr:
        return cast(op("shr", whole, shift), bits)

    def change_word(whole: ir.Expr) -> ir.Expr:
        return op(
            "or", op("and", whole, others), op("shl", cast(change(element(whole)), ir.U32), shift)
        )

    return element(_update(b, word, ir.U32, change_word))
