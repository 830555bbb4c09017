"""Stores that bypass the caches, which saves reading lines that are about to be overwritten."""

from __future__ import annotations

from treadle.compiler import ir

STREAMED_BYTES = 12 << 20  # a smaller result may still be in the cache when it is next needed


def streamable(body: ir.Body) -> set[ir.Stmt]:
    """The stores that each thread makes at most once, into a buffer that the kernel never reads.

    Such stores are weakly ordered, so a kernel whose blocks may signal to each other has none.
    """
    statements = list(ir.walk(body))
    if any(isinstance(s, ir.Fence | ir.Atomic) or ir.is_volatile(s) for s in statements):
        return set()
    read = ir.read_buffers(body)
    repeated = {inner for s in statements if isinstance(s, ir.Loop) for inner in ir.walk(s.body)}
    return {
        stmt
        for stmt in statements
        if isinstance(stmt, ir.Store) and stmt not in repeated
        if stmt.address.buffer.space == "global" and stmt.address.buffer not in read
    }
