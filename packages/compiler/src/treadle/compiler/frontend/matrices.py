"""Matrix fragments: tiles that the lanes of a warp hold between them.

The lanes form 8 rows of 4. Each holds its share of the accumulator, with the rows of `a` and the
columns of `b` which that share needs, so a product takes no traffic between lanes. A fragment is
a tuple, so that it passes through branches, loops and calls as any other does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.frontend import arrays, text
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import as_type, convert
from treadle.compiler.frontend.values import (
    Array,
    Refusal,
    Scalar,
    Value,
    constant_integer,
    describe,
    from_expr,
)
from treadle.compiler.ir import op

_LANE = ir.Special("lane")
_LANES = {"a": (8, 1), "b": (1, 4), "accumulator": (8, 4)}  # that share the rows and the columns
_EXTENTS = (8, 16, 32)
_SUMS = {ir.F16: ir.F32, ir.BF16: ir.F32, ir.F32: ir.F32, ir.I8: ir.I32, ir.U8: ir.I32}


class Fragment(NamedTuple):
    """`share` is this lane's rows. Only their lengths, which nothing can change, give the shape."""

    role: str
    share: tuple[tuple[Scalar, ...], ...]


def _shape(fragment: Fragment) -> tuple[int, int]:
    rows, columns = _LANES[fragment.role]
    return len(fragment.share) * rows, len(fragment.share[0]) * columns


def _type(fragment: Fragment) -> ir.Type:
    return fragment.share[0][0].type


def _fragment(value: Value, role: str | None = None) -> Fragment:
    if not isinstance(value, Fragment) or not isinstance(value.role, str):
        raise Refusal(f"expected a fragment from td.matrix.load or fill, got {describe(value)}.")
    if role not in (None, value.role):
        raise Refusal(f'expected a fragment whose role is "{role}", not "{value.role}".')
    return value


def _share(cx: Context, role: Value, shape: Value, type: ir.Type) -> tuple[int, int]:
    """How many rows and columns of a new fragment each lane holds."""
    if cx.block is None or math.prod(cx.block) % ir.WARP_SIZE:
        raise Refusal("matrix fragments need whole warps: a block of a multiple of 32 threads.")
    if not isinstance(role, str) or role not in _LANES:
        raise Refusal(f'a fragment\'s role is "a", "b" or "accumulator", not {describe(role)}.')
    given = shape if isinstance(shape, tuple) else (shape,)
    extents = tuple(constant_integer(extent, "a fragment's shape") for extent in given)
    if len(extents) != 2 or not {*extents} <= {*_EXTENTS}:
        raise Refusal(f"a fragment has two extents, each 8, 16 or 32, not {extents}.")
    allowed = [*dict.fromkeys(_SUMS.values() if role == "accumulator" else _SUMS)]
    if type not in allowed:
        names = ", ".join(each.name for each in allowed)
        raise Refusal(f'a fragment whose role is "{role}" holds one of {names}, not {type}.')
    return extents[0] // _LANES[role][0], extents[1] // _LANES[role][1]


def _matrix(value: Value) -> Array:
    if not isinstance(value, Array) or value.ndim != 2:
        raise Refusal(f"expected a 2-D array, such as a[i:, j:], got {describe(value)}.")
    return value


def _addresses(
    cx: Context, array: Array, role: str, rows: int, columns: int
) -> Iterator[list[ir.Address]]:
    """Those of each row of this lane's share."""
    down, across = _LANES[role]
    if cx.checked:
        needed = rows * down, columns * across
        fits = op("and", op("ge", array.shape[0], needed[0]), op("ge", array.shape[1], needed[1]))
        shape = tuple(map(from_expr, array.shape))
        text.check(
            cx, fits, f"a fragment of shape {needed} does not fit in a view of shape ", shape
        )
    lane = ir.cast(_LANE, cx.index)
    top = op("mul", op("shr", lane, 2), rows) if down > 1 else cx.size(0)
    left = op("mul", op("and", lane, 3), columns) if across > 1 else cx.size(0)
    corner = cx.b.let(op("add", array.offset, op("mul", left, array.strides[1])), "corner")
    for row in range(rows):
        start = op("add", corner, op("mul", op("add", top, row), array.strides[0]))
        start = cx.b.let(start, "row")
        steps = (op("mul", array.strides[1], column) for column in range(columns))
        yield [ir.Address(array.base, op("add", start, s), array.element.size) for s in steps]


def _sync(cx: Context) -> None:
    cx.b.emit(ir.Warp(None, "sync", pos=cx.b.pos))


def _load(cx: Context, view: Value, role: Value, shape: Value = (16, 16)) -> Fragment:
    array = _matrix(view)
    rows = list(_addresses(cx, array, role, *_share(cx, role, shape, array.element)))
    _sync(cx)
    share = tuple(tuple(Scalar(cx.b.load(array.element, at)) for at in row) for row in rows)
    _sync(cx)
    return Fragment(role, share)


def _fill(
    cx: Context, value: Value, dtype: Value, role: Value = "accumulator", shape: Value = (16, 16)
) -> Fragment:
    type = as_type(cx, dtype)
    rows, columns = _share(cx, role, shape, type)
    return Fragment(role, ((Scalar(cx.b.let(convert(cx, value, type))),) * columns,) * rows)


def _mma(cx: Context, a: Value, b: Value, c: Value) -> Fragment:
    a, b, c = _fragment(a, "a"), _fragment(b, "b"), _fragment(c, "accumulator")
    (m, k), (depth, n), type = _shape(a), _shape(b), _type(c)
    if k != depth or _shape(c) != (m, n):
        raise Refusal(f"mma cannot add a product of {(m, k)} and {(depth, n)} to {_shape(c)}.")
    if _type(a) is not _type(b) or _SUMS.get(_type(a)) is not type:
        raise Refusal(
            f"mma cannot add a product of {_type(a)} and {_type(b)} to {type}. The factors have "
            "one dtype; floats are added to float32, and integers to int32."
        )
    left, right = (
        [[cx.b.let(ir.cast(item.expr, type)) for item in row] for row in factor.share]
        for factor in (a, b)
    )

    def element(row: int, column: int) -> Scalar:
        total: ir.Expr = c.share[row][column].expr
        for x, other in zip(left[row], right, strict=True):
            total = op("add", op("mul", x, other[column]), total)
        return Scalar(cx.b.let(total, "sum"))

    columns = range(len(right[0]))
    return Fragment(c.role, tuple(tuple(element(i, j) for j in columns) for i in range(len(left))))


def _store(cx: Context, view: Value, fragment: Value) -> None:
    array, share = _matrix(view), _fragment(fragment, "accumulator").share
    arrays.require_writable(array)
    rows = list(_addresses(cx, array, "accumulator", len(share), len(share[0])))
    _sync(cx)
    for addresses, items in zip(rows, share, strict=True):
        for address, item in zip(addresses, items, strict=True):
            cx.b.store(address, convert(cx, item, array.element))
    _sync(cx)


LOWERINGS: dict[str, Callable[..., Value]] = {
    "load": _load,
    "fill": _fill,
    "mma": _mma,
    "store": _store,
}
