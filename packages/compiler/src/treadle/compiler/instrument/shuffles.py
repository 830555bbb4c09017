"""Follows values that a shuffle took from an absent lane, and fails the launch if one is used.

Reading such a lane is harmless in itself: scans and reductions do so, and drop what they get.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from functools import reduce

from treadle.compiler import ir
from treadle.compiler.instrument.accesses import LANE
from treadle.compiler.ir import op

FINDING = "sanitizer found shuffle {}"
_CLEAN = ir.const(ir.I32, 0)


def origin_of(mark: int) -> tuple[int, int, int]:
    """The shuffle's number, the lane that read, and the absent lane."""
    return (mark >> 10) - 1, mark >> 5 & 31, mark & 31


def follow_shuffles(
    kernel: ir.Kernel, records: Container[ir.Buffer]
) -> tuple[ir.Kernel, list[ir.Position | None]]:
    """The kernel with its checks, and the place of each shuffle. `records` are a tool's own."""
    marks = {var: ir.Var("mark", ir.I32) for var in _reached_by_shuffles(kernel.body)}
    places: list[ir.Position | None] = []
    b = ir.Builder()
    b.messages = list(kernel.messages)

    def mark_of(*values: ir.Expr) -> ir.Expr:
        found = [mark for value in values if (mark := mark_of_one(value)) is not _CLEAN]
        return reduce(lambda x, y: op("max", x, y), found) if found else _CLEAN

    def mark_of_one(value: ir.Expr) -> ir.Expr:
        if not isinstance(value, ir.Op):
            return marks.get(value, _CLEAN) if isinstance(value, ir.Var) else _CLEAN
        each = [mark_of_one(arg) for arg in value.args]
        if all(mark is _CLEAN for mark in each):
            return _CLEAN
        if value.op == "select":
            return op("max", each[0], ir.select(value.args[0], each[1], each[2]))
        if value.type is ir.BOOL and value.op in ("and", "or") and _CLEAN in each:
            clean = each.index(_CLEAN)
            matters = value.args[clean] if value.op == "and" else op("not", value.args[clean])
            return ir.select(matters, each[1 - clean], _CLEAN)
        return reduce(lambda x, y: op("max", x, y), each)

    def shuffled(value: ir.Expr, source: ir.Expr) -> ir.Expr:
        places.append(b.pos)
        present = b.warp("ballot", ir.U32, ir.TRUE)
        bit = op("and", op("shr", present, ir.cast(op("and", source, 31), ir.U32)), 1)
        absent = op("and", op("in_range", source, ir.WARP_SIZE), op("eq", bit, 0))
        fresh = op("add", op("add", op("shl", LANE, 5), source), len(places) << 10)
        moved = b.warp("shuffle", ir.I32, mark_of(value), source)
        return ir.select(absent, fresh, op("max", moved, mark_of(source)))

    def change(stmt: ir.Stmt) -> list[ir.Stmt]:
        b.pos = stmt.pos
        var, mark = ir.target(stmt), mark_of(*ir.operands(stmt))
        with b.collect() as out:
            if isinstance(stmt, ir.Warp) and stmt.op == "shuffle":
                mark = shuffled(*stmt.args)
            elif isinstance(stmt, ir.Warp) and mark is not _CLEAN:
                mark = b.warp("max", ir.I32, mark)
            elif mark is not _CLEAN and not isinstance(stmt, ir.Assign):
                if _is_use(stmt, records):
                    b.check(op("eq", mark, 0), FINDING, [mark])
                mark = _CLEAN
            if var is not None and var in marks:
                b.assign(marks[var], mark)
        return [*out, stmt]

    body = ir.rewrite(kernel.body, change) if marks else kernel.body
    return replace(kernel, body=body, messages=tuple(b.messages)), places


def _is_use(stmt: ir.Stmt, records: Container[ir.Buffer]) -> bool:
    address = ir.address_of(stmt)
    is_private = address and (address.buffer.space == "local" or address.buffer in records)
    return not isinstance(stmt, ir.Prefetch) and not is_private


def _reached_by_shuffles(body: ir.Body) -> list[ir.Var]:
    flows = [(s.var, s) for s in ir.walk(body) if isinstance(s, ir.Assign | ir.Warp) and s.var]
    reached = {var: None for var, s in flows if isinstance(s, ir.Warp) and s.op == "shuffle"}
    count = 0
    while count != len(reached):
        count = len(reached)
        for var, stmt in flows:
            if var not in reached and any(read in reached for read in ir.reads(stmt)):
                reached[var] = None
    return list(reached)
