"""Counts what each warp's accesses and branches would cost on a GPU."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.instrument.accesses import (
    LANE,
    Access,
    Additions,
    block_number,
    byte_of,
    is_argument,
    is_shared,
    type_of,
    verb_of,
)
from treadle.compiler.ir import op
from treadle.compiler.passes.pipeline import prepare

SECTOR_BYTES = 32
PATTERNS = ("coalesced", "broadcast", "misaligned", "strided", "scattered")
SHARDS = 16  # copies of the counters, so that blocks seldom contend for one
_BANK_BYTES, _ROW_BYTES = 4, 128
_WIDEST_ACCESS = 16
_NOWHERE = ir.Position("<generated code>", 0)


class Counter(IntEnum):
    """The words of a site. COST is sectors, passes through the banks, or divergent branches."""

    REQUESTS = 0
    COST = 1
    BYTES = 2
    PEAK = 3  # the largest stride, or the worst conflict: a maximum, not a sum
    PATTERNS = 4


WORDS = Counter.PATTERNS + len(PATTERNS)


class Site(NamedTuple):
    """`space` is global, shared or branch."""

    pos: ir.Position
    space: str
    verb: str = ""
    array: str = ""


class Counted(NamedTuple):
    """The added argument "counters" has the shape (sites, SHARDS, WORDS)."""

    kernel: ir.Kernel
    keys: list[tuple[str, int]]
    sites: list[Site]


def counted(kernel: ir.Kernel, arguments: int) -> Counted:
    """Instruments a front end's kernel that takes this many arguments."""
    writer = _Writer(Additions(arguments))
    # Branches are counted as the source has them, and accesses once dead ones are gone.
    kernel = replace(kernel, body=ir.rewrite(kernel.body, writer.branch))
    kernel = prepare(writer.added.added_to(kernel))
    kernel = writer.added.added_to(replace(kernel, body=writer.accesses(kernel.body)))
    return Counted(kernel, writer.added.keys, list(writer.sites))


class _Writer:
    def __init__(self, added: Additions) -> None:
        self.added = added
        self.b = ir.Builder()
        self.counters = added.buffer("counters")
        self.sites: dict[Site, int] = {}

    def count(self, site: Site, counts: dict[int, ir.Expr], present: ir.Expr) -> None:
        """Once for the warp."""
        first = self.sites.setdefault(site, len(self.sites)) * SHARDS * WORDS
        shard = op("and", block_number(), SHARDS - 1)
        with self.b.if_(op("eq", LANE, ir.cast(op("ctz", present), ir.I32))):
            for word, value in {Counter.REQUESTS: ir.TRUE, **counts}.items():
                address = ir.Address(self.counters, shard, 8 * WORDS, 8 * (first + word))
                self.b.atomic(
                    "max" if word == Counter.PEAK else "add", address, ir.cast(value, ir.U64)
                )

    def ballot(self, vote: ir.Expr) -> ir.Expr:
        return self.b.warp("ballot", ir.U32, vote)

    def branch(self, stmt: ir.Stmt) -> list[ir.Stmt]:
        if not isinstance(stmt, ir.If) or stmt.pos is None or isinstance(stmt.cond, ir.Const):
            return [stmt]
        with self.b.collect() as out:
            present, taken = self.ballot(ir.TRUE), self.ballot(stmt.cond)
            splits = op("and", op("ne", taken, 0), op("ne", taken, present))
            self.count(Site(stmt.pos._replace(column=0), "branch"), {Counter.COST: splits}, present)
        return [*out, stmt]

    def accesses(self, body: ir.Body) -> ir.Body:
        sizes = _request_sizes(body)
        with self.b.collect() as out:
            for number, stmt in enumerate(body):
                if isinstance(stmt, Access) and number in sizes:
                    buffer = stmt.address.buffer
                    site = Site(stmt.pos or _NOWHERE, "shared", verb_of(stmt), buffer.name)
                    if is_shared(buffer):
                        self.banks(site, stmt.address, sizes[number])
                    elif is_argument(buffer) and buffer is not self.counters:
                        self.sectors(site._replace(space="global"), stmt.address, sizes[number])
                self.b.emit(ir.map_bodies(stmt, self.accesses))
        return tuple(out)

    def distinct(self, key: ir.Expr, low_bits: int) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
        """The warp's count of distinct keys, its count of groups, and the keys in the largest.

        A group is the keys that differ only in their low bits.
        """
        b, key = self.b, self.b.let(key, "key")
        keys, groups, run = (b.var(ir.const(ir.I32, 0)) for _ in range(3))
        last = b.var(ir.const(ir.I64, -1))
        with b.loop() as label:
            least = b.warp("min", ir.I64, key)
            is_new = b.let(op("ne", op("shr", least, low_bits), last))
            b.assign(last, op("shr", least, low_bits))
            b.assign(keys, op("add", keys, 1))
            b.assign(groups, op("add", groups, ir.cast(is_new, ir.I32)))
            b.assign(run, ir.select(is_new, ir.const(ir.I32, 1), op("add", run, 1)))
            b.break_unless(op("ne", key, least), label)
        return (
            b.warp("max", ir.I32, keys),
            b.warp("max", ir.I32, groups),
            b.warp("max", ir.I32, run),
        )

    def banks(self, site: Site, address: ir.Address, size: int) -> None:
        """Accesses wider than a bank are served a half or a quarter of the warp at a time."""
        width = max(size, _BANK_BYTES)
        banks = _ROW_BYTES // width
        word = self.b.let(op("div", byte_of(address), width))
        phase = ir.cast(op("div", LANE, banks), ir.I64)
        bank = op("add", op("mul", phase, banks), op("and", word, banks - 1))
        ways = self.distinct(op("or", op("shl", bank, 32), word), 32)[2]
        self.count(site, {Counter.COST: ways, Counter.PEAK: ways}, self.ballot(ir.TRUE))

    def sectors(self, site: Site, address: ir.Address, size: int) -> None:
        b, present = self.b, self.ballot(ir.TRUE)
        byte = b.let(op("add", byte_of(address), self.added.param("start", address.buffer.number)))
        elements, sectors, _ = self.distinct(byte, SECTOR_BYTES.bit_length() - 1)
        used = b.let(op("mul", elements, size))
        reach = op("sub", b.warp("max", ir.I64, byte), b.warp("min", ir.I64, byte))
        lanes = ir.cast(op("popcount", present), ir.I32)
        later = op("and", present, op("shl", ir.const(ir.U32, 0xFFFFFFFE), ir.cast(LANE, ir.U32)))
        next_present = ir.cast(op("ctz", later), ir.I32)
        step = b.let(op("sub", b.warp("shuffle", ir.I64, byte, next_present), byte))
        stride = b.warp("shuffle", ir.I64, step, ir.cast(op("ctz", present), ir.I32))
        agreeing = ir.cast(op("popcount", self.ballot(op("eq", step, stride))), ir.I32)
        tests = {  # the first that holds names the pattern
            "broadcast": op("and", op("eq", elements, 1), op("gt", lanes, 1)),
            "coalesced": op("lt", op("mul", op("sub", sectors, 1), SECTOR_BYTES), used),
            "misaligned": op("lt", reach, ir.cast(used, ir.I64)),
            "strided": op("and", op("ne", stride, 0), op("ge", op("mul", agreeing, 2), lanes)),
            "scattered": ir.TRUE,
        }
        counts: dict[int, ir.Expr] = {Counter.COST: sectors, Counter.BYTES: used}
        left: ir.Expr = ir.TRUE
        for name, test in tests.items():
            counts[Counter.PATTERNS + PATTERNS.index(name)] = b.let(op("and", left, test))
            left = b.let(op("and", left, op("not", test)))
        is_strided = counts[Counter.PATTERNS + PATTERNS.index("strided")]
        counts[Counter.PEAK] = ir.select(is_strided, op("abs", stride), ir.const(ir.I64, 0))
        self.count(site, counts, present)


def _request_sizes(body: ir.Body) -> dict[int, int]:
    """The bytes that each statement requests. The parts of a float4 make one request together."""
    sizes: dict[int, int] = {}
    open_requests: dict[object, tuple[int, int]] = {}  # the first statement, and its offset
    parts: dict[int, dict[int, int]] = {}
    for number, stmt in enumerate(body):
        if not isinstance(stmt, Access):
            continue
        address, size = stmt.address, type_of(stmt).size
        key = (type(stmt), stmt.pos, address.base, _spelling(address.index), address.scale)
        first, offset = open_requests.get(key, (-1, 0))
        if first < 0 or address.offset != offset + sizes[first] or sizes[first] >= _WIDEST_ACCESS:
            first, _ = open_requests[key] = number, address.offset
        sizes[first] = sizes.get(first, 0) + size
        parts.setdefault(first, {})[number] = size
    for first, total in list(sizes.items()):
        if total.bit_count() > 1 or isinstance(body[first], ir.Atomic):
            sizes |= parts[first]
    return sizes


def _spelling(expr: ir.Expr) -> Hashable:
    if isinstance(expr, ir.Op):
        return expr.op, *map(_spelling, expr.args)
    return expr.value if isinstance(expr, ir.Const) else expr
