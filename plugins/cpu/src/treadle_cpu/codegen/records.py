"""Brings together the stores that fill a record, such as a pixel, so that they can become one."""

from __future__ import annotations

from treadle.compiler import ir
from treadle_cpu.codegen.lines import Line
from treadle_cpu.codegen.schedule import Schedule, disjoint
from treadle_cpu.codegen.settling import Settler


def gather_stores(body: ir.Body, settler: Settler, schedule: Schedule) -> ir.Body:
    """For a settled body. Stores move down past loads, if the bounds can require that of them."""
    out, at = list(body), 0
    while at < len(out):
        if not (places := _record(out, at, settler.indices)):
            at += 1
            continue
        stretch = tuple(out[at : places[-1] + 1])
        written, read = ir.written_buffers(stretch), ir.read_buffers(stretch)
        apart = settler.lines.named(disjoint(written, read, ir.buffers(stretch)))
        if settler.require(settler.lines.holds(apart)):
            settler.guessed |= not isinstance(apart, ir.Const)
            schedule.note("whole records", "neighbouring stores fill them", out[at].pos)
            stores = []
            for place in places:
                assert isinstance(store := out[place], ir.Store)
                value = ir.Var("field", store.value.type)
                out[place] = ir.Assign(value, store.value)
                stores.append(ir.Store(store.address, value, pos=store.pos))
                settler.indices[stores[-1]] = settler.indices[store]
            out[places[-1] + 1 : places[-1] + 1] = stores
        at = places[-1] + 1 + len(places)
    return tuple(out)


def _record(body: list[ir.Stmt], first: int, indices: dict[ir.Stmt, Line]) -> list[int] | None:
    """The places of the stores, from `first` on, that write each field of one record once."""
    store, line = body[first], indices.get(body[first])
    if not (isinstance(store, ir.Store) and line and 2 <= line.slope <= 4):
        return None
    buffer, type = store.address.buffer, store.value.type
    if buffer.space != "global" or not store.address.scale == type.size == buffer.element.size:
        return None
    fields: dict[int, int] = {}
    for at in range(first, len(body)):
        stmt, address = body[at], ir.address_of(body[at])
        if not isinstance(stmt, ir.Assign | ir.Load | ir.Store):
            return None
        if isinstance(stmt, ir.Assign) or not address:
            continue
        if address.buffer is not buffer and isinstance(stmt, ir.Load):
            continue
        other, moved = indices.get(stmt), stmt.var if isinstance(stmt, ir.Load) else stmt.value
        if not other or (other.start, other.slope) != (line.start, line.slope):
            return None
        alike = address._replace(index=store.address.index) == store.address and moved.type is type
        if not alike or any((other.offset - field) % line.slope == 0 for field in fields):
            return None
        if isinstance(stmt, ir.Store):
            fields[other.offset] = at
            if len(fields) == line.slope:
                return [*fields.values()] if max(fields) - min(fields) < line.slope else None
    return None
