"""What a trip of a loop costs each thread, in cycles: in a vector, and in scalar code."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from treadle.compiler import ir

_ISSUED = 3.5  # instructions in a cycle
_GATHER, _SCATTER, _ATOMIC = 1.4, 2.5, 1.5
_MISPREDICTION = 4.0  # a branch on loaded data, which goes the expected way three times in four
_BUSY_WHEN_UNEVEN = 0.5  # the share of the lanes that have not left a loop
_SLOW = {"div": 12, "rem": 12, "sqrt": 12} | dict.fromkeys(ir.MATH, 25)
_CHAIN = 3.0  # a float sum waits for the last one, where a vector has other lanes to go on with


class Costs(NamedTuple):
    together: float
    alone: float


def trip_costs(loop: ir.Loop, scattered: Set[ir.Stmt], uneven: bool, vector_bytes: int) -> Costs:
    together = alone = 0.0
    loaded: set[ir.Expr] = set()
    for stmt in ir.walk(loop.body):
        for expr in ir.subexpressions(*ir.operands(stmt)):
            if isinstance(expr, ir.Op):
                cycles = _SLOW.get(expr.op, 1) / _ISSUED
                together += cycles * max(expr.args[-1].type.size, 4) / vector_bytes
                alone += cycles
        is_data = isinstance(stmt, ir.Load) or not loaded.isdisjoint(ir.reads(stmt))
        if is_data and (var := ir.target(stmt)):
            loaded.add(var)
        if isinstance(stmt, ir.If) and is_data:
            alone += _MISPREDICTION
        elif isinstance(stmt, ir.Atomic):
            together, alone = together + _ATOMIC, alone + _ATOMIC
        elif stmt in scattered:
            together += _GATHER if isinstance(stmt, ir.Load) else _SCATTER
        if ir.address_of(stmt):
            alone += 1 / _ISSUED
    if uneven:
        return Costs(together / _BUSY_WHEN_UNEVEN, alone)
    return Costs(together, max(alone, _CHAIN))
