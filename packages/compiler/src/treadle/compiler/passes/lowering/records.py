"""Writes the records that `abi.status` lays out: faults, poison words and prints."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile

from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.ir import I32, U32, cast, const, op

# A count of claimed words stops growing about here, so that it cannot wrap.
_MAX_CLAIMED = 2**30


def field(word: int) -> ir.Address:
    """A word of the launch's fault record."""
    return ir.Address(status.STATUS, status.RECORD, 4, 4 * word)


def halves(value: ir.Expr) -> tuple[ir.Expr, ...]:
    """The raw bits of a value as uint32: the low half, then the high half if it has one."""
    if value.type is ir.BOOL:
        return (cast(value, U32),)
    bits = ir.bitcast(value, ir.integer_type(value.type.bits, False))
    return (bits,) if bits.type is U32 else (cast(bits, U32), cast(op("shr", bits, 32), U32))


def claim(b: ir.Builder) -> ir.Expr:
    """Whether this thread is the first of the launch to fail."""
    return op("eq", b.atomic("or", field(status.CLAIM), const(U32, 1)), 0)


def report(
    b: ir.Builder, poison_words: status.PoisonWords, message: ir.Expr, words: Mapping[int, ir.Expr]
) -> None:
    """Fill in the claimed record. `words` are the halves of the values, by their place."""
    _poison(b, poison_words)
    b.atomic("add", ir.Address(status.STATUS, const(I32, status.FAULT_COUNT), 4), const(U32, 1))
    b.store(field(status.CULPRIT), status.TAG)
    b.store(field(status.MESSAGE), cast(message, U32))
    for axis in range(3):
        b.store(field(status.BLOCK + axis), cast(ir.Special("block_idx", axis), U32))
        b.store(field(status.THREAD + axis), cast(ir.Special("thread_idx", axis), U32))
    for place, word in words.items():
        b.store(field(status.VALUES + place), word)


def skip_if_failed(
    kernel: ir.Kernel, poison_words: status.PoisonWords, shortcut: ir.Expr | None = None
) -> ir.Kernel:
    """Run the body only if no failed launch wrote what it reads. All threads agree on that.

    If the body only computes until `if shortcut: ...; return`, that branch tests for poison too,
    so that its code is under one mask rather than two.
    """
    if not poison_words.read:
        return kernel
    b, body = ir.Builder(), kernel.body
    poisoned = const(U32, 0)
    for index in poison_words.read:
        word = ir.Var("word", U32)
        b.emit(ir.Load(word, ir.Address(status.STATUS, index, 4)))
        poisoned = op(
            "or", poisoned, op("min", word, op("xor", word, status.TAG))
        )  # with no branch
    first = tuple(takewhile(lambda stmt: isinstance(stmt, ir.Assign), body))
    match body[len(first) :]:
        case (ir.If(cond, then, ()), *rest) if cond is shortcut:
            poisoned, body = b.var(poisoned, "poisoned"), tuple(rest)
            b.emit(*first, ir.If(op("and", cond, op("eq", poisoned, 0)), then))
    with b.if_(op("ne", poisoned, 0)):
        _poison(b, poison_words)
        b.emit(ir.Return())
    return replace(kernel, body=b.body() + body)


def _poison(b: ir.Builder, poison_words: status.PoisonWords) -> None:
    for index in poison_words.written:
        word = ir.Address(status.STATUS, index, 4)
        with b.if_(op("eq", b.load(U32, word), 0)):
            b.store(word, status.TAG)


def lower_prints(kernel: ir.Kernel) -> ir.Kernel:
    """Turn each Print into a record in the output buffer."""
    claimed, capacity = (ir.Address(status.OUTPUT, const(I32, n), 8) for n in (0, 1))

    def lower(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Print):
            return (stmt,)
        b, values = ir.Builder(stmt.pos), (const(U32, stmt.message + 1), *stmt.values)
        with b.if_(op("lt", b.load(U32, claimed, volatile=True), _MAX_CLAIMED)):
            start = b.atomic("add", claimed, const(U32, len(values)))
            with b.if_(op("le", op("add", start, len(values)), b.load(U32, capacity))):
                for word, value in enumerate(values, status.OUTPUT_HEADER_WORDS):
                    both = (*halves(b.let(value)), const(U32, 0))[:2]
                    for half, bits in enumerate(both):
                        offset = 8 * word + 4 * half
                        b.store(ir.Address(status.OUTPUT, cast(start, I32), 8, offset), bits)
        return b.body()

    return replace(kernel, body=ir.rewrite(kernel.body, lower))
