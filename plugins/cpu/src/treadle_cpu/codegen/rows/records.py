"""Turns the strided accesses of short records, such as pixels and points, into contiguous ones."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from treadle.compiler import ir
from treadle_cpu.codegen.index_splitting import IndexSplitter, is_plain
from treadle_cpu.codegen.lines import Line
from treadle_cpu.codegen.schedule import ADDRESS, Schedule, disjoint


def flatten_records(
    body: ir.Body, splitter: IndexSplitter, x: ir.Var, lanes: int, schedule: Schedule
) -> ir.Body:
    """For a rewritten body that does just the same to each field, like `out[i, c] = 2 * x[i, c]`.

    Then it does not matter which field's code gets an element, so each takes a vector in a row.
    """
    accesses = [stmt for stmt in body if isinstance(stmt, ir.Load | ir.Store)]
    lines: dict[ir.Stmt, Line] = {
        stmt: line for stmt in accesses if (line := splitter.indices.get(stmt))
    }
    fields = max((line.slope for line in lines.values()), default=0)
    plain = sum(isinstance(stmt, ir.Assign) for stmt in body) + len(lines) == len(body)
    if not (plain and 2 <= fields <= 4 and _are_alike(body, lines, fields, {x, splitter.step})):
        return body
    written = ir.written_buffers(body)

    def in_place(a: ir.Buffer, b: ir.Buffer) -> ir.Expr:
        """Whether the two are one array, whose records the thread sees alike through both."""
        seen = [stmt for stmt in accesses if stmt.address.buffer in (a, b)]
        kinds = {(*stmt.address[2:], lines[stmt].type, lines[stmt].slope) for stmt in seen}
        first, *others = dict.fromkeys(lines[stmt].start for stmt in seen)
        if len(kinds) > 1:
            return ir.FALSE
        test = ir.op("eq", *(ir.Op(ADDRESS, ir.I64, (buffer,)) for buffer in (a, b)))
        return reduce(partial(ir.op, "and"), (ir.op("eq", first, x) for x in others), test)

    buffers = ir.buffers(body)
    if not splitter.require(splitter.lines.holds(disjoint(written, {*buffers}, buffers, in_place))):
        return body
    schedule.note("flattened records", "each field is treated alike")
    lane = ir.cast(ir.Special("lane"), ir.I64)

    def change(stmt: ir.Stmt) -> ir.Stmt:
        if not isinstance(stmt, ir.Load | ir.Store) or not (line := lines[stmt]).slope:
            return stmt
        line = line._replace(offset=line.offset + line.offset % fields * (lanes - 1))
        first = splitter.lines.at(splitter.lines.long(line), ir.op("sub", splitter.step, lane))
        return replace(stmt, address=stmt.address._replace(index=ir.op("add", first, lane)))

    return tuple(map(change, body))


def _are_alike(
    body: ir.Body, lines: dict[ir.Stmt, Line], fields: int, varying: set[ir.Expr]
) -> bool:
    """Whether the fields have the same accesses, in order, and no value crosses between them."""
    programs: list[list[int]] = [[] for _ in range(fields)]
    numbers: dict[object, int] = {}
    # A number for how each value is computed, and its fields. A value of the thread's has two.
    known: dict[ir.Expr, tuple[int, set[int]]] = {}
    starts: dict[ir.Buffer, set[object]] = {}

    def numbered(*key: object) -> int:
        return numbers.setdefault(key, len(numbers))

    def of(expr: ir.Expr) -> tuple[int, set[int]]:
        if isinstance(expr, ir.Op):
            args, owners = zip(*map(of, expr.args), strict=True)
            return numbered(expr.op, expr.type, args), set().union(*owners)
        if isinstance(expr, ir.Const):
            return numbered(expr.type, repr(expr.value)), set()
        return known.get(expr) or (numbered(expr), {0, 1} if expr in varying else set())

    for stmt in body:
        if isinstance(stmt, ir.Assign):
            known[stmt.var] = of(stmt.value)
            continue
        assert isinstance(stmt, ir.Load | ir.Store)
        line, (buffer, _, scale, offset) = lines[stmt], stmt.address
        type = stmt.var.type if isinstance(stmt, ir.Load) else stmt.value.type
        if line.slope not in (0, fields) or not is_plain(stmt.address) or scale != type.size:
            return False
        field = line.offset % fields if line.slope else 0
        starts.setdefault(stmt.address.buffer, set()).add((line.start, line.slope, offset))
        place = numbered(buffer, offset, type, line.start, line.offset - field, line.slope)
        if isinstance(stmt, ir.Store):
            value, owners = of(stmt.value)
            if not line.slope or owners - {field}:
                return False
            programs[field].append(numbered("store", place, value))
        elif line.slope:
            programs[field].append(place)
            known[stmt.var] = numbered("load", len(programs[field])), {field}
        else:
            known[stmt.var] = place, set()
    one_start = all(len(starts[buffer]) == 1 for buffer in ir.written_buffers(body))
    return one_start and all(program == programs[0] for program in programs)


def gather_stores(body: ir.Body, splitter: IndexSplitter, schedule: Schedule) -> ir.Body:
    """Brings together the stores that fill a record, so that they can become one.

    They move down past loads, if the bounds can require that of them.
    """
    out, at = list(body), 0
    while at < len(out):
        if not (places := _record(out, at, splitter.indices)):
            at += 1
            continue
        stretch = tuple(out[at : places[-1] + 1])
        written, read = ir.written_buffers(stretch), ir.read_buffers(stretch)
        apart = splitter.lines.named(disjoint(written, read, ir.buffers(stretch)))
        if splitter.require(splitter.lines.holds(apart)):
            splitter.doubtful |= not isinstance(apart, ir.Const)
            schedule.note("whole records", "neighbouring stores fill them", out[at].pos)
            stores = []
            for place in places:
                store = out[place]
                assert isinstance(store, ir.Store)
                value = ir.Var("field", store.value.type)
                out[place] = ir.Assign(value, store.value)
                stores.append(ir.Store(store.address, value, pos=store.pos))
                splitter.indices[stores[-1]] = splitter.indices[store]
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
