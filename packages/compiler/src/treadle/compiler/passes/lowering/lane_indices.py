"""Shows a vectorising compiler that neighbouring threads access neighbouring elements.

An int32 index `rest + thread_idx.x` may wrap, so a compiler must gather. As the int64 sum of the
wrapped `rest` and `thread_idx.x` it cannot, and it is the same number: the two differ only for an
index within a block's width of -2**31, which is outside every array.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.passes.common.simplify import simplify

_THREAD = ir.Special("thread_idx", 0)
_MAX_OFFSET = 2**30  # bytes; a larger one could bring such an index back inside


def split_lane_indices(kernel: ir.Kernel) -> ir.Kernel:
    """Rewrite the indices of a flat kernel that rise by one along x."""
    if kernel.block[0] == 1:
        return kernel
    splitter = _Splitter(kernel.body)
    body = ir.rewrite(kernel.body, splitter.statement)
    # A variable starts as zero, so its rest starts below that.
    early = set(_read_unassigned(body))
    first = [ir.Assign(r, ir.op("neg", _THREAD)) for r in splitter.rests.values() if r in early]
    return simplify(replace(kernel, body=(*first, *body)))


def _read_unassigned(body: ir.Body, assigned: frozenset[ir.Var] = frozenset()) -> Iterator[ir.Var]:
    """At least the variables that may be read before any assignment."""
    known = set(assigned)
    for stmt in body:
        yield from (var for var in ir.reads(stmt) if var not in known)
        for inner in ir.bodies(stmt):
            yield from _read_unassigned(inner, frozenset(known))
        if var := ir.target(stmt):
            known.add(var)


class _Splitter:
    def __init__(self, body: ir.Body) -> None:
        # For each variable that every assignment makes `rest + thread_idx.x`, one to hold `rest`.
        self.rests = {v: ir.Var(f"{v.name}_base", v.type) for v in ir.assigned(body)}
        self.rests = {var: rest for var, rest in self.rests.items() if var.type is ir.I32}
        count = -1
        while count != len(self.rests):
            count = len(self.rests)
            for stmt in ir.walk(body):
                var = ir.target(stmt)
                if var in self.rests and not (
                    isinstance(stmt, ir.Assign) and self.rest(stmt.value)
                ):
                    del self.rests[var]

    def rest(self, expr: ir.Expr) -> ir.Expr | None:
        """`expr - thread_idx.x`, if that is `expr` with one term left out."""
        match expr:
            case ir.Special("thread_idx", 0):
                return ir.const(ir.I32, 0)
            case ir.Var():
                return self.rests.get(expr)
            case ir.Op("add" | "sub" as name, ir.I32, (left, right)):
                if rest := self.rest(left):
                    return ir.op(name, rest, right)
                if name == "add" and (rest := self.rest(right)):
                    return ir.op(name, left, rest)
        return None

    def statement(self, stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Assign) and stmt.var in self.rests:
            rest = self.rest(stmt.value)
            assert rest
            # The value reads no rest, but the rest may read the variable's old value.
            return ir.Assign(self.rests[stmt.var], rest, pos=stmt.pos), stmt
        if isinstance(stmt, ir.Load | ir.Store) and (rest := self.rest(stmt.address.index)):
            if stmt.address.offset >= _MAX_OFFSET:
                return (stmt,)
            index = ir.op("add", ir.cast(rest, ir.I64), ir.cast(_THREAD, ir.I64))
            return (replace(stmt, address=stmt.address._replace(index=index)),)
        return (stmt,)
