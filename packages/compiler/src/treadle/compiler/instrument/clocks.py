"""Stamps that say who made an access and when, and the test of whether one came before now.

A stamp is a uint64. From the top it holds the block, the barriers passed, the ticks since the last
of them, the thread, the site and a kind. Warp syncs and fences tick as in a Lamport clock, so an
ordered pair of accesses is never taken for a race. No stamp is 0. Those in the shadow of shared
memory have 0 as their block.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.instrument.accesses import Additions, block_number
from treadle.compiler.ir import op, thread_number

ATOMIC, SWAP = 1, 2  # the bits of a kind
_KIND_BITS = 2
_TICK_BITS = 12

# The words that each block has in the argument "blocks".
RELEASED, ACQUIRED, UNWRITTEN = range(3)
BLOCK_WORDS = 3


class Fields(NamedTuple):
    """The lowest bit of each part of a stamp. The block's depends on the grid."""

    thread: int
    ticks: int
    barriers: int

    def site_of(self, stamp: int) -> int:
        return stamp % (1 << self.thread) >> _KIND_BITS

    def thread_of(self, stamp: int) -> int:
        return stamp % (1 << self.ticks) >> self.thread


class Clock:
    """Writes the code that keeps a thread's time."""

    def __init__(self, b: ir.Builder, kernel: ir.Kernel, sites: int, added: Additions) -> None:
        statements = list(ir.walk(kernel.body))
        self.b, self.added = b, added
        self.has_fences = any(isinstance(s, ir.Fence) for s in statements)
        self.has_syncs = any(isinstance(s, ir.Warp) and s.op == "sync" for s in statements)
        thread = _KIND_BITS + sites.bit_length()
        ticks = thread + max(kernel.threads - 1, ir.WARP_SIZE - 1).bit_length()
        self.fields = Fields(
            thread, ticks, ticks + _TICK_BITS * (self.has_fences or self.has_syncs)
        )
        self.number = b.let(block_number(), "block")
        self.shift = ir.cast(added.param("block_shift"), ir.U64)
        self.block = b.let(op("shl", ir.cast(self.number, ir.U64), self.shift))
        self.times = b.let(op("sub", op("shl", ir.const(ir.U64, 1), self.shift), 1), "times")
        self.thread = op("shl", ir.cast(thread_number(kernel.block), ir.U64), thread)
        self.barriers = b.var(ir.const(ir.U64, 1 << self.fields.barriers), "barriers")
        self.ticks = b.var(ir.const(ir.U64, 0), "ticks")
        self.last_tick = (1 << self.fields.barriers) - (1 << ticks)

    def word(self, which: int, block: ir.Expr | None = None) -> ir.Address:
        blocks = self.added.buffer("blocks")
        return ir.Address(blocks, block or self.number, 8 * BLOCK_WORDS, 8 * which)

    def time_and_site(self, site: int, kind: int) -> ir.Expr:
        return op("add", op("add", self.barriers, self.ticks), site << _KIND_BITS | kind)

    def stamp(self, site: int, kind: int, is_global: bool) -> ir.Expr:
        rest = self.time_and_site(site, kind)
        return op("add", op("add", rest, self.block) if is_global else rest, self.thread)

    def pass_barrier(self) -> None:
        self.b.assign(self.barriers, op("add", self.barriers, 1 << self.fields.barriers))
        self.b.assign(self.ticks, ir.const(ir.U64, 0))
        self.b.check(
            op("le", self.barriers, self.times),
            "the sanitizer cannot count this many barriers in this many blocks. "
            "Launch a smaller grid",
        )

    def sync_warp(self) -> None:
        self._tick(self.b.warp("max", ir.U64, self.ticks))

    def release(self) -> None:
        """A fence offers the block's accesses so far to any block that has used an atomic."""
        self._tick(self.ticks)
        self.b.atomic("max", self.word(RELEASED), self._horizon())

    def acquire(self) -> None:
        if self.has_fences:
            self.b.store(self.word(ACQUIRED), ir.const(ir.U64, 1))

    def is_mine(self, stamp: ir.Expr, is_global: bool, lowest_bit: int = 0) -> ir.Expr:
        """Whether this thread made it; or, with 5 as `lowest_bit`, this warp."""
        mask = ir.const(ir.U64, (1 << self.fields.ticks) - (1 << self.fields.thread + lowest_bit))
        me = op("and", self.thread, mask) if lowest_bit else self.thread
        if is_global:
            mask, me = op("or", mask, op("not", self.times)), op("add", me, self.block)
        return op("eq", op("and", stamp, mask), me)

    def is_before(self, stamp: ir.Expr, is_global: bool) -> ir.Var:
        """Whether the access is ordered before what this thread does now, or is none at all."""
        b = self.b
        time = op("sub", stamp, self.block) if is_global else stamp
        # With no block in the top bits a signed comparison will do, and AVX2 has no other.
        type = ir.U64 if is_global else ir.I64
        past = op("lt", ir.cast(time, type), ir.cast(self.barriers, type))
        before = op("or", past, self.is_mine(stamp, is_global))
        if is_global:
            before = op("or", before, op("eq", stamp, 0))
        if self.has_syncs:
            synced = op("and", self.is_mine(stamp, is_global, 5), op("lt", time, self._horizon()))
            before = op("or", before, synced)
        result = b.var(before, "before")
        if self.has_fences:
            with b.if_(op("not", result)):
                owner = ir.cast(op("shr", stamp, self.shift), ir.I64) if is_global else None
                released = b.load(ir.U64, self.word(RELEASED, owner), volatile=True)
                acquired = op("ne", b.load(ir.U64, self.word(ACQUIRED)), 0)
                offered = op("lt", op("and", stamp, self.times), released)
                b.assign(result, op("and", acquired, offered))
        return result

    def _tick(self, latest: ir.Expr) -> None:
        self.b.assign(
            self.ticks, op("min", op("add", latest, 1 << self.fields.ticks), self.last_tick)
        )

    def _horizon(self) -> ir.Expr:
        """The first time that is not past. Once the ticks run out, all of them count as past."""
        ended = ir.const(ir.U64, 1 << self.fields.barriers)
        ticks = ir.select(op("eq", self.ticks, self.last_tick), ended, self.ticks)
        return op("add", self.barriers, ticks)
