"""A rough bound on the time that a block takes, which decides what is too small to hand over."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.core import ceil_div

_MATH, _ACCESS, _ATOMIC = 20, 4, 200


def block_cost(kernel: ir.Kernel) -> int:
    """In units of at most about a nanosecond, or 0 if the kernel has a loop."""
    cost = 1
    for stmt in ir.walk(kernel.body):
        if isinstance(stmt, ir.Loop):
            return 0
        cost += _ATOMIC if isinstance(stmt, ir.Atomic) else _ACCESS * bool(ir.address_of(stmt))
    for expr in ir.expressions(kernel.body):
        if isinstance(expr, ir.Op):
            cost += _MATH if expr.op in ir.MATH else 1
    return cost * ceil_div(kernel.threads, ir.WARP_SIZE)
