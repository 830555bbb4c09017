"""Operations over a tile of adjacent lanes. A whole warp is the tile of 32."""

from __future__ import annotations

import math

from treadle.compiler import ir
from treadle.compiler.frontend import rows
from treadle.compiler.frontend.compounds import is_complex, tuple_like
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.merging import owned
from treadle.compiler.frontend.promotion import common, convert, integer, truth, typed
from treadle.compiler.frontend.values import (
    Lowering,
    LoweringError,
    Method,
    Scalar,
    Tile,
    Value,
    known,
)
from treadle.compiler.ir import op

_LANE = ir.Special("lane")


def _rank(tile: Tile) -> ir.Expr:
    return _LANE if tile.size == ir.WARP_SIZE else op("and", _LANE, tile.size - 1)


def _all_lanes(tile: Tile) -> int:
    return (1 << tile.size) - 1


def _sync(cx: Context, tile: Tile) -> None:
    cx.b.emit(ir.Warp(None, "sync", pos=cx.b.pos))


def _read_lane(cx: Context, value: Value, lane: ir.Expr) -> Value:
    if isinstance(value, tuple):
        lane = cx.b.let(lane, "lane")
        return tuple_like(value, [_read_lane(cx, item, lane) for item in value])
    scalar = typed(cx, value)
    if scalar.type.bits >= 32:
        return scalar.holding(cx.b.warp("shuffle", scalar.type, scalar.expr, lane))
    if scalar.type is ir.BOOL:
        word = ir.cast(scalar.expr, ir.U32)
        return Scalar(op("ne", cx.b.warp("shuffle", ir.U32, word, lane), 0))
    bits = ir.integer_type(scalar.type.bits, False)
    word = cx.b.warp("shuffle", ir.U32, ir.cast(ir.bitcast(scalar.expr, bits), ir.U32), lane)
    return Scalar(ir.bitcast(ir.cast(word, bits), scalar.type))


def _shuffle(combine: str | None) -> Lowering:
    """Reads the lane whose rank is `n`, or is `combine` of the caller's rank and `n`."""

    def lower(cx: Context, tile: Tile, value: Value, n: Value) -> Value:
        given = cx.b.let(integer(cx, n, "a lane"))
        if given.type is not ir.I32:  # no far lane may wrap round to a near one
            given = op("min", given, 2 * ir.WARP_SIZE)
            given = op("max", given, -2 * ir.WARP_SIZE) if given.type is ir.I64 else given
        rank = ir.cast(given, ir.I32)
        rank = op(combine, _rank(tile), rank) if combine else rank
        if tile.size == ir.WARP_SIZE:
            return _read_lane(cx, value, rank)
        if combine == "xor" and isinstance(given, ir.Const) and 0 <= given.value < tile.size:
            return _read_lane(cx, value, op("xor", _LANE, given.value))
        rank = cx.b.let(rank, "rank")
        lane = op("add", op("and", _LANE, -tile.size), rank)
        return _read_lane(cx, value, ir.select(op("in_range", rank, tile.size), lane, _LANE))

    return lower


def _votes(cx: Context, tile: Tile, vote: ir.Expr) -> ir.Expr:
    """Bit `n` is set if the lane of rank `n` is present and votes true."""
    mask = cx.b.warp("ballot", ir.U32, vote)
    if tile.size == ir.WARP_SIZE:
        return mask
    first = ir.cast(op("and", _LANE, -tile.size), ir.U32)
    return op("and", op("shr", mask, first), _all_lanes(tile))


def _ballot(cx: Context, tile: Tile, predicate: Value) -> Scalar:
    return Scalar(_votes(cx, tile, truth(cx, predicate)))


def _any(cx: Context, tile: Tile, predicate: Value) -> Scalar:
    return Scalar(op("ne", _votes(cx, tile, truth(cx, predicate)), 0))


def _all(cx: Context, tile: Tile, predicate: Value) -> Scalar:
    return Scalar(op("eq", _votes(cx, tile, op("not", truth(cx, predicate))), 0))


def _reduction(name: ir.WarpOp) -> Lowering:
    def lower(cx: Context, tile: Tile, value: Value) -> Value:
        if is_complex(value) and name != "sum":
            raise LoweringError("complex numbers have no order. Use abs(z), z.real or z.imag.")
        if isinstance(value := rows.loaded(cx, value), tuple):
            return tuple_like(value, [lower(cx, tile, item) for item in value])
        kind = common(cx, [value])
        expr = convert(cx, value, kind.type)
        if tile.size == ir.WARP_SIZE:
            return kind.result(cx.b.warp(name, kind.type, expr))
        return kind.result(cx.library_number("tile_reduce", tile, Scalar(expr), name))

    return lower


def check_scan(op: Value, exclusive: Value) -> None:
    if not isinstance(op, str) or op not in ("sum", "min", "max"):
        raise LoweringError(f'scan\'s op must be "sum", "min" or "max", not {describe(op)}.')
    if not isinstance(known(exclusive), bool):
        raise LoweringError(f"scan's exclusive must be True or False, not {describe(exclusive)}.")


def _scan(
    cx: Context, tile: Tile, value: Value, op: Value = "sum", exclusive: Value = False
) -> Value:
    check_scan(op, exclusive)
    kind = common(cx, [value])
    type = kind.type
    low, high = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
    identity = Scalar(ir.const(type, {"sum": 0, "min": high, "max": low}[str(op)]))
    operand = Scalar(convert(cx, value, type))
    return kind.result(
        cx.library_number("scan", tile, operand, op, identity if known(exclusive) else None)
    )


def _matching(name: str) -> Lowering:
    def lower(cx: Context, tile: Tile, value: Value) -> Value:
        expr = typed(cx, value).expr
        if expr.type.is_float:
            expr = ir.bitcast(expr, ir.integer_type(expr.type.bits, False))
        return cx.library(name, tile, owned(cx, Scalar(expr), "key"))

    return lower


def _lane_mask(pattern: int, inverted: bool = False) -> Lowering:
    """`pattern` shifted up by the caller's rank."""

    def lower(cx: Context, tile: Tile) -> Scalar:
        mask = op("shl", ir.const(ir.U32, pattern), ir.cast(_rank(tile), ir.U32))
        return Scalar(op("and", op("not", mask) if inverted else mask, _all_lanes(tile)))

    return lower


_MEMBERS: dict[str, Lowering] = {
    "lane": lambda cx, tile: Scalar(ir.cast(_LANE, cx.index), untyped=True),
    "rank": lambda cx, tile: Scalar(ir.cast(_rank(tile), cx.index), untyped=True),
    "sync": _sync,
    "shuffle": _shuffle(None),
    "shuffle_up": _shuffle("sub"),
    "shuffle_down": _shuffle("add"),
    "shuffle_xor": _shuffle("xor"),
    "ballot": _ballot,
    "any": _any,
    "all": _all,
    "sum": _reduction("sum"),
    "min": _reduction("min"),
    "max": _reduction("max"),
    "scan": _scan,
    "active_mask": lambda cx, tile: _ballot(cx, tile, True),
    "match_any": _matching("match_any"),
    "match_all": _matching("match_all"),
    "lanemask_eq": _lane_mask(1),
    "lanemask_ge": _lane_mask(-1),
    "lanemask_gt": _lane_mask(-2),
    "lanemask_lt": _lane_mask(-1, inverted=True),
    "lanemask_le": _lane_mask(-2, inverted=True),
}


def member(tile: Tile, name: str) -> Value:
    return tile.size if name == "size" else Method(name, _MEMBERS[name], tile)
