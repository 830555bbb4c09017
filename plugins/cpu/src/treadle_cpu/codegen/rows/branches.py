"""Takes accesses out from under the masks of an interior's branches.

Masked stores are slow, and without AVX-512 a masked access of bytes is a branch for each lane.
"""

from __future__ import annotations

from treadle.compiler import ir
from treadle_cpu.codegen.index_splitting import IndexSplitter, is_plain
from treadle_cpu.codegen.lines import Line, both
from treadle_cpu.codegen.schedule import SPAN, Schedule, WholeLoad


def without_masks(body: ir.Body, splitter: IndexSplitter, schedule: Schedule) -> ir.Body:
    """For a rewritten body."""

    def change(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.If):
            return (stmt,)
        stmt = ir.map_bodies(stmt, lambda side: tuple(_whole(s, splitter) for s in side))
        assert isinstance(stmt, ir.If)
        if not (merged := _with_one_store(stmt, splitter)):
            return (stmt,)
        schedule.note("merged stores", "both sides of a branch end with the same one", stmt.pos)
        return merged

    return ir.rewrite(body, change)


def _with_one_store(branch: ir.If, splitter: IndexSplitter) -> ir.Body:
    match branch:
        case ir.If(cond, (*then, ir.Store() as a), (*otherwise, ir.Store() as b)):
            line, type = splitter.indices.get(a), a.value.type
            alike = a.address._replace(index=b.address.index) == b.address and b.value.type is type
            if alike and line and not line.sweeps and line == splitter.indices.get(b):
                value, index = ir.Var("stored", type), splitter.lines.at(line, splitter.step)
                store = ir.Store(a.address._replace(index=index), value, pos=a.pos)
                splitter.indices[store] = line
                sides = (*then, ir.Assign(value, a.value)), (*otherwise, ir.Assign(value, b.value))
                return ir.If(cond, *sides, pos=branch.pos), store
    return ()


def _whole(stmt: ir.Stmt, splitter: IndexSplitter) -> ir.Stmt:
    """A load of narrow numbers by all lanes, if the bounds can keep those inside the array."""
    line, lines = splitter.indices.get(stmt), splitter.lines
    if type(stmt) is not ir.Load or stmt.var.type.size >= 4 or stmt not in splitter.unguarded:
        return stmt
    address = stmt.address
    if not (line and line.slope and is_plain(address) and isinstance(address.buffer.arg, int)):
        return stmt
    if line.sweeps or address.offset or address.scale != stmt.var.type.size:
        return stmt
    line = lines.long(line)
    count = Line(lines.op("div", ir.Op(SPAN, ir.I64, (address.buffer,)), address.scale))
    if not splitter.require(
        both(lines.less(Line(lines.zero), line, False), lines.less(line, count, True))
    ):
        return stmt
    return WholeLoad(stmt.var, address._replace(index=lines.at(line, splitter.step)), pos=stmt.pos)
