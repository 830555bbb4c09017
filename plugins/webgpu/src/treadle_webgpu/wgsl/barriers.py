"""Finds the barriers that must also order global memory.

WGSL has one barrier for shared memory and another for global memory, and each costs a full wait.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.passes.analysis.loop_exits import leaves

Touches = frozenset[tuple[ir.Buffer, bool]]  # an array, and whether it is written


def fences_as_barriers(kernel: ir.Kernel) -> tuple[ir.Kernel, bool]:
    """WGSL's only fence is a barrier, which convergence will then bring every thread to."""
    if not ir.holds(kernel.body, ir.Fence):
        return kernel, False
    body = ir.rewrite(
        kernel.body, lambda stmt: [ir.Barrier(pos=stmt.pos) if isinstance(stmt, ir.Fence) else stmt]
    )
    return replace(kernel, body=body), True


def syncs_as_barriers(kernel: ir.Kernel) -> ir.Kernel:
    """For a converged kernel. `subgroupBarrier` does not promise to order shared memory."""

    def lower(stmt: ir.Stmt) -> ir.Body:
        is_sync = isinstance(stmt, ir.Warp) and stmt.op == "sync"
        return (ir.Barrier(pos=stmt.pos) if is_sync else stmt,)

    return replace(kernel, body=ir.rewrite(kernel.body, lower))


def order_global_memory(kernel: ir.Kernel, arrays: Set[ir.Buffer], always: bool) -> ir.Kernel:
    """Put a Fence after each Barrier that is the first between two conflicting uses of `arrays`."""

    def touches(body: ir.Body) -> Touches:
        return frozenset(
            (address.buffer, not isinstance(stmt, ir.Load))
            for stmt in ir.walk(body)
            if (address := ir.address_of(stmt)) and address.buffer in arrays
        )

    def visit(body: ir.Body, pending: Touches, later: Touches) -> tuple[ir.Body, Touches]:
        """`pending` is what no fence has ordered yet; `later` is what may follow `body`."""
        returns = bool(body) and isinstance(body[-1], ir.Return) and not leaves(body[:-1])
        own = [touches((stmt,)) for stmt in body]
        after = [frozenset() if returns else later]
        for touched in own[:0:-1]:
            after.append(after[-1] | touched)
        out: list[ir.Stmt] = []
        for stmt, touched, following in zip(body, own, after[::-1], strict=False):
            if isinstance(stmt, ir.If):
                then, after_then = visit(stmt.then, pending, following)
                otherwise, after_otherwise = visit(stmt.otherwise, pending, following)
                out.append(replace(stmt, then=then, otherwise=otherwise))
                pending = after_then | after_otherwise
            elif isinstance(stmt, ir.Loop):
                pending |= touched
                out.append(replace(stmt, body=visit(stmt.body, pending, following | touched)[0]))
            elif isinstance(stmt, ir.Barrier) and (always or _conflict(pending, following)):
                out += [stmt, ir.Fence(pos=stmt.pos)]
                pending = frozenset()
            else:
                out.append(stmt)
                pending |= touched
        return tuple(out), frozenset() if returns else pending

    if not ir.holds(kernel.body, ir.Barrier):
        return kernel
    return replace(kernel, body=visit(kernel.body, frozenset(), frozenset())[0])


def _conflict(first: Touches, second: Touches) -> bool:
    return any(
        (array, True) in second or (written and (array, False) in second)
        for array, written in first
    )
