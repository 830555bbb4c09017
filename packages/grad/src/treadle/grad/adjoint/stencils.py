"""Gathers the gradient of a stencil's input, which each thread would otherwise scatter atomically.

Where thread `g` loads the element that belongs to thread `g + shift`, that thread can work out what
`g` would add to the element's gradient, and add it plainly. The owners run as a launch of their
own, on a grid that is longer by the largest shift.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.common.grid_coordinates import in_grid
from treadle.compiler.passes.common.simplify import simplify
from treadle.compiler.passes.common.unroll import size
from treadle.core import ceil_div
from treadle.grad.adjoint.forms import Atom, Facts, Form, told_by

Shift = tuple[int, ...]

_MAX_SHIFT = 16
_MAX_GRID = 65535  # a grid that has no more blocks along an axis may be at a device's limit
_OPERATIONS_AN_ATOMIC = 100  # so many may be repeated to save one
_MAX_OPERATIONS = 2000


class Axis(NamedTuple):
    thread: Atom
    block: Atom
    threads: int
    blocks: int

    @property
    def extent(self) -> int:
        return self.threads * self.blocks


def extra_blocks(shifts: Sequence[Shift], block: Sequence[int]) -> list[int]:
    return [*map(ceil_div, map(max, zip(*shifts, strict=True)), block)]


def owner_shifts(sites: Sequence[tuple[Form, Facts]], axes: Sequence[Axis]) -> list[Shift] | None:
    """For each load, given its byte, a shift such that no two owners have an address in common."""
    factors = _factors(sites[0][0], axes)
    if factors is None or any(byte.terms != sites[0][0].terms for byte, _ in sites):
        return None
    steps = [_steps(byte.constant, factors) for byte, _ in sites]
    lowest = [min(own) for own in zip(*steps, strict=True)]
    shifts = [tuple(n - low for n, low in zip(own, lowest, strict=True)) for own in steps]
    extra = extra_blocks(shifts, [axis.threads for axis in axes])
    longer = [axis._replace(blocks=axis.blocks + n) for axis, n in zip(axes, extra, strict=True)]
    if (
        max(map(max, shifts)) > _MAX_SHIFT
        or math.prod(axis.extent for axis in longer) >= ir.WIDE
        or any(a.blocks <= _MAX_GRID < b.blocks for a, b in zip(axes, longer, strict=True))
    ):
        return None
    owners = [Atom(0, axis.extent - 1) for axis in longer]

    def for_owner(byte: Form, facts: Facts, shift: Shift) -> tuple[Form, Facts]:
        places = [Form(Form.of(atom).terms, -n) for atom, n in zip(owners, shift, strict=True)]

        def moved(form: Form) -> Form:
            result = Form(constant=form.constant)
            for place, factor in zip(places, _factors(form, axes) or (0, 0, 0), strict=True):
                result = result.plus(place, factor)
            return result

        known = [moved(fact) for fact in facts if _factors(fact, axes)]
        for place, axis in zip(places, axes, strict=True):
            known += place, Form(constant=axis.extent - 1).plus(place, -1)
        return moved(byte), tuple(known)

    told = told_by([for_owner(*site, shift) for site, shift in zip(sites, shifts, strict=True)])
    return shifts if told.issuperset(owners) else None


def _factors(form: Form, axes: Sequence[Axis]) -> list[int] | None:
    """Of the thread's coordinates in the grid, if the form has no other terms."""
    terms, factors = dict(form.terms), []
    for axis in axes:
        of_thread, of_block = terms.pop(axis.thread, 0), terms.pop(axis.block, 0)
        factors.append(of_thread if axis.threads > 1 else of_block)
        if axis.blocks > 1 and of_block != factors[-1] * axis.threads:
            return None
    return None if terms else factors


def _steps(offset: int, factors: list[int]) -> list[int]:
    """How many threads along each axis make up an offset. What is left over is a record's field."""
    steps = [0] * len(factors)
    order = sorted((n for n, each in enumerate(factors) if each), key=lambda n: -abs(factors[n]))
    for n in order:
        steps[n] = offset // factors[n] if n == order[-1] else round(offset / factors[n])
        offset -= steps[n] * factors[n]
    return steps


def gathering(
    kernel: ir.Kernel, shifts: Mapping[ir.Var, Shift], pruned: Callable[[ir.Body], ir.Body]
) -> ir.Body | None:
    """A body that makes the atomic updates with these results, or None if that would cost more.

    What they add must not depend on anything else that the kernel writes.
    """
    extra = extra_blocks([*shifts.values()], kernel.block)
    budget = min(_OPERATIONS_AN_ATOMIC * len(shifts), _MAX_OPERATIONS)
    parts: list[ir.Stmt] = []
    for shift in dict.fromkeys(shifts.values()):
        own = {var for var in shifts if shifts[var] == shift}
        body = simplify(replace(kernel, body=pruned(_updating(kernel.body, own)))).body
        budget -= size(body)
        if budget < 0 or (moved := _as_neighbour(body, shift, kernel.block, extra)) is None:
            return None
        parts += moved
    return tuple(parts)


def _updating(body: ir.Body, updates: set[ir.Var]) -> ir.Body:
    """With these updates made plainly and no other write, in variables of its own."""
    names: dict[ir.Expr, ir.Var] = {var: ir.Var(var.name, var.type) for var in ir.variables(body)}

    def change(stmt: ir.Stmt) -> ir.Body:
        stmt = ir.map_operands(stmt, lambda e: ir.map_expr(e, lambda leaf: names.get(leaf, leaf)))
        if isinstance(stmt, ir.Atomic) and stmt.var in updates:
            old = names[stmt.var]
            total = ir.op("add", old, stmt.value)
            return ir.Load(old, stmt.address), ir.Store(stmt.address, total, pos=stmt.pos)
        if isinstance(stmt, ir.Assign | ir.Load):
            return (replace(stmt, var=names[stmt.var]),)
        return (stmt,) if isinstance(stmt, ir.If) else ()

    return ir.rewrite(body, change)


def _as_neighbour(
    body: ir.Body, shift: Shift, block: Sequence[int], extra: Sequence[int]
) -> ir.Body | None:
    """As the thread that lies `shift` before this one runs it, if the forward launch had one."""
    b = ir.Builder()
    exists: ir.Expr = ir.TRUE

    def forward_grid(expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Special) and expr.name == "grid_dim":
            return ir.op("sub", expr, extra[expr.axis])
        return expr

    body = ir.substitute(body, forward_grid)
    for axis in (axis for axis, blocks in enumerate(extra) if blocks):
        start = ir.op("mul", ir.Special("block_idx", axis), block[axis])
        own = ir.op("add", start, ir.Special("thread_idx", axis))
        place = b.var(ir.op("sub", own, shift[axis]), "place")
        extent = ir.op("mul", forward_grid(ir.Special("grid_dim", axis)), block[axis])
        for test in (ir.op("le", 0, place), ir.op("lt", place, extent)):
            exists = ir.op("and", exists, test)
        if (moved := in_grid(body, block[axis], place, axis)) is None:
            return None
        body = moved
    if any(isinstance(e, ir.Special) and e.name == "lane" for e in ir.expressions(body)):
        return None
    return *b.body(), ir.If(exists, body)
