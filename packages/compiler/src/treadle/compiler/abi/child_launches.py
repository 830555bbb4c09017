"""What a front end emits for a launch inside a kernel. `relaunch` describes the records."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.abi import relaunch
from treadle.compiler.abi.relaunch import (
    CHILDREN,
    DEPTH,
    MAX_DEPTH,
    MAX_PENDING,
    RECORD_WORDS,
    ROOM,
)
from treadle.compiler.ir import op


def checked_count(b: ir.Builder, count: ir.Expr, what: str) -> ir.Expr:
    """An extent or a number of bytes, as an int32."""
    count = b.let(count)
    fits = op("and", op("ge", count, 0), op("le", count, ir.I32.max))
    b.check(fits, f"{what} is {{}}, but must be from 0 to {ir.I32.max}", [count])
    return ir.cast(count, ir.I32)


def record(b: ir.Builder, site: int, values: Sequence[ir.Expr]) -> None:
    """`values` are the grid, the block, the shared bytes, and those of the site's arguments."""
    b.check(
        op("lt", DEPTH, MAX_DEPTH),
        f"launches are nested more than {MAX_DEPTH} deep. Finish small problems without a launch",
    )
    slot = b.atomic("add", ir.Address(CHILDREN, ir.const(ir.I32, 0), 4), ir.const(ir.U32, 1))
    b.check(
        op("lt", slot, ROOM),
        f"more than {MAX_PENDING} child launches are pending. Launch fewer, with larger grids",
    )
    start = b.let(op("mul", ir.cast(slot, ir.I32), RECORD_WORDS), "record")
    words = [w for value in (ir.const(ir.I32, site), *values) for w in relaunch.to_words(value)]
    for place, word in enumerate(words, 1):
        b.store(ir.Address(CHILDREN, op("add", start, place), 4), word)


def with_children(
    kernel: ir.Kernel, sites: Sequence[relaunch.Site], lent: Iterable[int]
) -> tuple[ir.Kernel, relaunch.Relaunch]:
    """The finished kernel, with what its records need."""
    words = relaunch.RECORD_HEADER_WORDS + max(sum(a.words for a in site.args) for site in sites)
    hidden: dict[ir.Argument, ir.Expr] = {each.arg: each for each in (DEPTH, ROOM)}
    hidden |= {CHILDREN.arg: CHILDREN, RECORD_WORDS.arg: ir.const(ir.I32, words)}

    def bound(expr: ir.Expr) -> ir.Expr:  # by argument, since a body from a cache holds copies
        return hidden.get(expr.arg, expr) if isinstance(expr, ir.Buffer | ir.Param) else expr

    arrays = {buffer.arg for buffer in kernel.buffers if isinstance(buffer.arg, int)}
    kernel = replace(
        kernel,
        buffers=(*kernel.buffers, CHILDREN),
        params=(*kernel.params, DEPTH, ROOM),
        body=ir.substitute(kernel.body, bound),
    )
    return kernel, relaunch.Relaunch(
        None, tuple(sites), words, tuple(sorted(arrays.intersection(lent)))
    )
