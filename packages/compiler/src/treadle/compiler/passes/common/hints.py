"""Chooses between a target's own instructions and the portable code that stands beside them."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace

from treadle.compiler import ir
from treadle.compiler.passes.common.simplify import remove_dead_code

COPY_ASYNC = "copy_async"


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class AsyncCopy(ir.Store):
    """Of `size` bytes from global to shared memory. `value` is the index of the `source`."""

    source: ir.Address
    size: int
    is_aligned: bool = False


def resolve_hints(kernel: ir.Kernel, natives: Container[str] = ()) -> ir.Kernel:
    """Leaves no `either:` operation, and only the Hints among `natives`."""
    if not kernel.has_hints:
        return kernel

    def choose(expr: ir.Expr) -> ir.Expr:
        if not (isinstance(expr, ir.Op) and expr.op.startswith("either:")):
            return expr
        name = f"native:{expr.op.removeprefix('either:')}.{expr.type.name}"
        if name not in natives:
            return expr.args[0]
        portable, *operands = (ir.bitcast(arg, _carrier(arg.type)) for arg in expr.args)
        return ir.bitcast(ir.make(name, portable.type, tuple(operands)), expr.type)

    def is_dropped(stmt: ir.Stmt) -> bool:
        return isinstance(stmt, ir.Hint) and f"native:{stmt.name}" not in natives

    body = ir.rewrite(ir.substitute(kernel.body, choose), lambda s: () if is_dropped(s) else (s,))
    return replace(kernel, body=remove_dead_code(body), has_hints=False)


def _carrier(type: ir.Type) -> ir.Type:
    return ir.integer_type(type.bits, False) if type.is_narrow else type


def copy_asynchronously(kernel: ir.Kernel) -> ir.Kernel:
    """Makes an AsyncCopy of the loads and stores before each such Hint, if they are still there."""

    def visit(body: ir.Body) -> ir.Body:
        out: list[ir.Stmt] = []
        for stmt in body:
            if not (isinstance(stmt, ir.Hint) and stmt.name == COPY_ASYNC):
                out.append(ir.map_bodies(stmt, visit))
            elif copy := _copy_of(out[-2 * stmt.count :], stmt.count):
                out[-2 * stmt.count :] = [replace(copy, is_aligned=stmt.is_aligned)]
        return tuple(out)

    return replace(kernel, body=visit(kernel.body))


def _copy_of(statements: list[ir.Stmt], words: int) -> AsyncCopy | None:
    loads = [s for s in statements[:words] if isinstance(s, ir.Load)]
    stores = [s for s in statements[words:] if isinstance(s, ir.Store)]
    if len(loads) != words or [s.var for s in loads] != [s.value for s in stores]:
        return None
    source, target = loads[0].address, stores[0].address
    if source.buffer.space != "global" or not target.buffer.space.endswith("shared"):
        return None
    return AsyncCopy(target, source.index, True, source=source, size=4 * words, pos=stores[0].pos)
