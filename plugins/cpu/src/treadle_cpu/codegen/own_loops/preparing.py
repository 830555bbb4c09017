"""Gets loops into the form in which the generator can see what each thread walks through."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir
from treadle_cpu.codegen.geometry import need_for_order
from treadle_cpu.codegen.rows.axes import Follows, accesses
from treadle_cpu.codegen.versions import count_of, counter_of

_LEAST_RUN = 8  # trips that are worth transposing
_LAST_OF_FEW = 4  # where a loop over a record's fields, or a window's cells, ends at the latest
_ROOM_FOR_FEW = 1200  # operations


def unrolling_limits(kernel: ir.Kernel) -> dict[ir.Label, int]:
    """No room for a loop along the thread's own row, and more for one over a few neighbours."""
    follows, limits = accesses(kernel.body), {}
    may_join = not need_for_order(kernel.body)
    for loop in (stmt for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Loop)):
        count = counter_of(loop)
        if not (count and count.step == 1 and isinstance(count.stop, ir.Const)):
            continue
        moving = (follows[stmt] for stmt in ir.walk(loop.body) if stmt in follows)
        in_x = {each & (Follows.X | Follows.X_STRIDES) for each in moving if Follows.LOOP in each}
        if count.stop.value <= _LAST_OF_FEW and in_x - {Follows(0)} == {Follows.X} and may_join:
            fills = any(isinstance(stmt, ir.Store) and stmt in follows for stmt in loop.body)
            if fills or kernel.threads > kernel.block[0]:
                limits[loop.label] = _ROOM_FOR_FEW
        elif count.stop.value >= _LEAST_RUN and Follows.X_STRIDES in in_x and count_of(loop):
            # One that fills a local array is often unrolled around, and each copy would get tiles.
            fills_local = any(buffer.space == "local" for buffer in ir.buffers(loop.body))
            limits |= {} if fills_local else {loop.label: 0}
    return limits


def hoist_bounds(kernel: ir.Kernel) -> ir.Kernel:
    """Takes out of a loop what it starts with and that never changes, as in `k < starts[i + 1]`."""

    def change(loop: ir.Stmt) -> ir.Body:
        if not isinstance(loop, ir.Loop) or isinstance(next(iter(loop.body), None), ir.If):
            return (loop,)
        if not all(map(_leaves_global_memory, ir.walk(loop.body))):
            return (loop,)
        changing, at = ir.assigned(loop.body), 0
        for stmt in loop.body:
            var, address = ir.target(stmt), ir.address_of(stmt)
            if not isinstance(stmt, ir.Assign | ir.Check | ir.Load) or (var and changing[var] > 1):
                break
            if (address and address.buffer.space != "global") or changing.keys() & ir.reads(stmt):
                break
            changing.pop(var, None)  # type: ignore[arg-type]
            at += 1
        return *loop.body[:at], replace(loop, body=loop.body[at:])

    has_loops = ir.holds(kernel.body, ir.Loop)
    return replace(kernel, body=ir.rewrite(kernel.body, change)) if has_loops else kernel


def _leaves_global_memory(stmt: ir.Stmt) -> bool:
    """Whether it neither changes global memory, nor lets the thread see another's changes."""
    if isinstance(stmt, ir.Store):
        return stmt.address.buffer.space != "global" and not stmt.volatile
    return not (
        isinstance(stmt, ir.Atomic | ir.Barrier | ir.Fence | ir.Warp) or ir.is_volatile(stmt)
    )
