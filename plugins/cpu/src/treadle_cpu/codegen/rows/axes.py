"""How a kernel's accesses follow the axes of its block, and on which its vectors should lie."""

from __future__ import annotations

from dataclasses import replace
from enum import Flag, auto

from treadle.compiler import ir

_MAX_RECORD = 4  # elements; a longer stride gives each lane a cache line of its own


class Follows(Flag):
    """What an index depends on. It follows a thread's x closely, or in `X_STRIDES`, and so on."""

    X, Y, Z, X_STRIDES, Y_STRIDES, Z_STRIDES, LOOP = (auto() for _ in range(7))


_CLOSELY = Follows.X, Follows.Y, Follows.Z
_IN_STRIDES = Follows.X_STRIDES, Follows.Y_STRIDES, Follows.Z_STRIDES
ROW = Follows.Y | Follows.Z | Follows.Y_STRIDES | Follows.Z_STRIDES


def accesses(body: ir.Body) -> dict[ir.Stmt, Follows]:
    """For each access of global memory. A loaded index follows nothing."""
    known: dict[ir.Expr, Follows] = {}
    found: dict[ir.Stmt, Follows] = {}

    def of(expr: ir.Expr) -> Follows:
        if isinstance(expr, ir.Special) and expr.name == "thread_idx":
            return _CLOSELY[expr.axis]
        if not isinstance(expr, ir.Op):
            return known.get(expr, Follows(0))
        result = Follows(0)
        for arg in expr.args[expr.op == "select" :]:
            result |= of(arg)
        if expr.op == "mul" and not any(map(_is_short, expr.args)):
            for close, strides in zip(_CLOSELY, _IN_STRIDES, strict=True):
                result = result & ~close | strides if close in result else result
        return result

    for stmt in ir.walk(body):
        if isinstance(stmt, ir.Loop):
            for step in stmt.body:
                if isinstance(step, ir.Assign) and step.var in ir.reads(step):
                    known[step.var] = of(step.var) | Follows.LOOP
        elif isinstance(stmt, ir.Assign):
            known[stmt.var] = of(stmt.var) | of(stmt.value)
        elif (address := ir.address_of(stmt)) and address.buffer.space == "global":
            found[stmt] = of(address.index)
    return found


def best_axis(kernel: ir.Kernel) -> int:
    """The one along which neighbouring threads most often touch neighbouring elements."""
    found = accesses(kernel.body).values()

    def merit(axis: int) -> int:
        close, strides = _CLOSELY[axis], _IN_STRIDES[axis]
        weights = [(each, 8 if Follows.LOOP in each else 1) for each in found]
        return sum(
            -weight if strides in each else weight * (close in each) for each, weight in weights
        )

    return max((axis for axis in range(3) if not axis or kernel.block[axis] > 1), key=merit)


def order_for(axis: int) -> tuple[int, int, int]:
    """The axes, with this one and x exchanged."""
    return ((0, 1, 2), (1, 0, 2), (2, 1, 0))[axis]


def exchange_axes(kernel: ir.Kernel, order: tuple[int, int, int]) -> ir.Kernel:
    def change(expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Special) and expr.name in ("thread_idx", "block_idx", "grid_dim"):
            return replace(expr, axis=order[expr.axis])
        return expr

    x, y, z = (kernel.block[axis] for axis in order)
    return replace(kernel, block=(x, y, z), body=ir.substitute(kernel.body, change))


def _is_short(factor: ir.Expr) -> bool:
    return isinstance(factor, ir.Const) and abs(factor.value) <= _MAX_RECORD
