"""Warp operations and barrier votes for targets that lack them.

`through_shared` and `through_subgroups` give the `lower_warp` callback of `converge`. All threads
of the block run what it emits; `active` says which of them reached the operation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.ir import WARP_SIZE, bitcast, cast, op, select, thread_number
from treadle.compiler.passes.lowering.convergence import LowerWarp
from treadle.compiler.passes.lowering.records import halves

_LANE = ir.Special("lane")
_COMBINE = {"ballot": "or", "sum": "add", "min": "min", "max": "max"}


def through_shared(kernel: ir.Kernel) -> LowerWarp:
    """Exchange values in shared memory, at two barriers an operation."""
    threads, thread = kernel.threads, thread_number(kernel.block)
    warp, first_lane = op("shr", thread, 5), op("and", thread, -WARP_SIZE)
    lanes = op("min", op("sub", threads, first_lane), WARP_SIZE)
    if threads % WARP_SIZE == 0:
        lanes = ir.const(ir.I32, WARP_SIZE)
    values = _Words("warp_values", threads)
    present = _Words("warp_present", threads)
    totals = _Words("warp_totals", math.ceil(threads / WARP_SIZE))

    def shuffle(b: ir.Builder, value: ir.Expr, lane: ir.Expr, active: ir.Expr) -> ir.Expr:
        value, lane = b.let(value, "own"), b.let(lane, "lane")
        source = b.let(select(op("in_range", lane, lanes), op("add", first_lane, lane), thread))
        values.store(b, thread, value)
        if not _always(active):
            present.store(b, thread, cast(active, ir.U32))
        b.emit(ir.Barrier(pos=b.pos))
        result = values.load(b, source, value.type)
        if not _always(active):
            result = select(op("ne", present.load(b, source, ir.U32), 0), result, value)
        b.emit(ir.Barrier(pos=b.pos))
        return result

    def reduce(b: ir.Builder, combine: str, share: ir.Expr) -> ir.Expr:
        values.store(b, thread, share)
        b.emit(ir.Barrier(pos=b.pos))
        with b.if_(op("eq", thread, first_lane)):
            total = b.var(values.load(b, thread, share.type), "total")
            with b.range(1, lanes) as lane:
                other = values.load(b, op("add", thread, lane), share.type)
                b.assign(total, op(combine, total, other))
            totals.store(b, warp, total)
        # The next reduction's first barrier keeps its total from overwriting this one early.
        b.emit(ir.Barrier(pos=b.pos))
        return totals.load(b, warp, share.type)

    def lower(b: ir.Builder, stmt: ir.Warp, active: ir.Expr) -> None:
        if stmt.op == "sync":
            b.emit(ir.Barrier(pos=stmt.pos))
        elif stmt.op == "shuffle":
            _deliver(b, stmt, active, shuffle(b, stmt.args[0], stmt.args[1], active))
        else:
            _deliver(b, stmt, active, reduce(b, _COMBINE[stmt.op], _share(stmt, active)))

    return lower


def through_subgroups(kernel: ir.Kernel) -> LowerWarp:
    """Use only `sync`, `ballot` and a uint32 `shuffle` from lanes 0..31, of whole subgroups."""
    if kernel.threads % WARP_SIZE:
        return through_shared(kernel)

    def shuffle(b: ir.Builder, value: ir.Expr, lane: ir.Expr) -> ir.Expr:
        value, lane = b.let(value, "own"), b.let(lane, "lane")
        return _joined(
            [b.warp("shuffle", ir.U32, half, lane) for half in halves(value)], value.type
        )

    def lower(b: ir.Builder, stmt: ir.Warp, active: ir.Expr) -> None:
        if stmt.op in ("sync", "native"):
            b.emit(stmt)
            return
        result: ir.Expr
        if stmt.op == "ballot":
            result = b.warp("ballot", ir.U32, op("and", active, stmt.args[0]))
        elif stmt.op == "shuffle":
            value, lane = stmt.args[0], b.let(stmt.args[1], "lane")
            found = op("in_range", lane, WARP_SIZE)
            if not _always(active):
                present = op(
                    "shr", b.warp("ballot", ir.U32, active), cast(op("and", lane, 31), ir.U32)
                )
                found = op("and", found, op("ne", op("and", present, 1), 0))
            result = shuffle(b, value, select(found, lane, _LANE))
        else:  # drivers' own reductions do not say what becomes of a NaN
            result = b.let(_share(stmt, active), "total")
            for distance in (16, 8, 4, 2, 1):
                other = shuffle(b, result, op("xor", _LANE, distance))
                result = b.let(op(_COMBINE[stmt.op], result, other), "total")
        _deliver(b, stmt, active, result)

    return lower


def lower_votes(kernel: ir.Kernel) -> ir.Kernel:
    """Count each Barrier's votes in shared memory. All threads must reach every barrier.

    Three counters take turns, so that a vote needs no second barrier: while one is added to, the
    last may still be read and the next is cleared.
    """
    if not any(isinstance(stmt, ir.Barrier) and stmt.vote for stmt in ir.walk(kernel.body)):
        return kernel
    counters, turn = ir.Buffer("votes", "shared", ir.I32, 3), ir.Var("vote_turn", ir.I32)

    def clear(b: ir.Builder) -> None:
        with b.if_(op("eq", thread_number(kernel.block), 0)):
            b.store(ir.Address(counters, turn, 4), ir.const(ir.I32, 0))

    def lower(stmt: ir.Stmt) -> ir.Body:
        if not (isinstance(stmt, ir.Barrier) and stmt.var and stmt.vote):
            return (stmt,)
        b = ir.Builder(stmt.pos)
        counter = ir.Address(counters, b.let(turn, "counter"), 4)
        with b.if_(stmt.vote):
            b.atomic("add", counter, ir.const(ir.I32, 1))
        b.assign(turn, select(op("eq", turn, 2), ir.const(ir.I32, 0), op("add", turn, 1)))
        clear(b)
        b.emit(ir.Barrier(pos=stmt.pos), ir.Load(stmt.var, counter, pos=stmt.pos))
        return b.body()

    start = ir.Builder()
    clear(start)
    return replace(kernel, body=(*start.body(), ir.Barrier(), *ir.rewrite(kernel.body, lower)))


class _Words:
    """A shared array for values of 32 or 64 bits. The high words take room only if used."""

    def __init__(self, name: str, count: int) -> None:
        self.halves = [ir.Buffer(n, "shared", ir.U32, count) for n in (name, f"{name}_high")]

    def store(self, b: ir.Builder, index: ir.Expr, value: ir.Expr) -> None:
        for words, half in zip(self.halves, halves(b.let(value)), strict=False):
            b.store(ir.Address(words, index, 4), half)

    def load(self, b: ir.Builder, index: ir.Expr, type: ir.Type) -> ir.Expr:
        used = self.halves[: type.bits // 32]
        return _joined([b.load(ir.U32, ir.Address(words, index, 4)) for words in used], type)


def _joined(words: Sequence[ir.Expr], type: ir.Type) -> ir.Expr:
    if type.bits == 32:
        return bitcast(words[0], type)
    low, high = (cast(word, ir.U64) for word in words)
    return bitcast(op("or", op("shl", high, 32), low), type)


def _always(active: ir.Expr) -> bool:
    return isinstance(active, ir.Const) and bool(active.value)


def _share(stmt: ir.Warp, active: ir.Expr) -> ir.Expr:
    """What a lane puts into a reduction. An absent lane's share changes nothing."""
    value, type = stmt.args[0], stmt.args[0].type
    if stmt.op == "ballot":
        return op("shl", cast(op("and", active, value), ir.U32), cast(_LANE, ir.U32))
    if type.is_float:
        neutral = -0.0 if stmt.op == "sum" else math.nan
    else:
        neutral = {"sum": 0, "min": type.max, "max": type.min}[stmt.op]
    return select(active, value, ir.const(type, neutral))


def _deliver(b: ir.Builder, stmt: ir.Warp, active: ir.Expr, result: ir.Expr) -> None:
    assert stmt.var
    b.assign(stmt.var, select(active, result, stmt.var))
