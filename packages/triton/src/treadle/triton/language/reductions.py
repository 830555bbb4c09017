"""Reductions, scans, histograms and products."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import partial
from typing import Any

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle.triton import tiles
from treadle.triton.language import shapes
from treadle.triton.language.arithmetic import add, logical_and, mul, where
from treadle.triton.language.casts import cast
from treadle.triton.language.dtypes import float32, float64, int32, uint32
from treadle.triton.language.values import (
    axis_of,
    broadcast,
    broadcast_to,
    checked_shape,
    integer,
    tensor,
    to_tensor,
)
from treadle.triton.tiles import Tile
from treadle.triton.trace import current

_LONG_SCAN, _FEW_LINES, _CHUNK = 256, 32, 32


def _numbers(input: Any) -> tuple[tensor, ...]:
    tensors = broadcast(*(input if isinstance(input, tuple) else (input,)))
    if any(each.storages for each in tensors):
        raise TypeError("pointers cannot be combined. Combine their offsets.")
    return tensors


def _region(
    function: Callable[..., Any], like: tuple[tensor, ...], results: tuple[tensor, ...] = ()
) -> tuple[tiles.Region, list[Any]]:
    """With the types that it gives, which are those of `results` if there are any."""
    types: list[Any] = []

    def fill(*elements: ir.Expr) -> list[ir.Expr]:
        given = (tensor(tiles.uniform(e), x.dtype) for e, x in zip(elements, like, strict=True))
        made = _numbers(function(*given))
        if results and len(made) != len(results):
            raise TypeError(f"the function must give {len(results)} values, but gives {len(made)}.")
        made = tuple(cast(x, model.dtype) for x, model in zip(made, results or made, strict=True))
        types.extend(each.dtype for each in made)
        return [tiles.value_of(each.tile) for each in made]

    return current().region([each.tile.type for each in like], fill), types


def _emit(kind: type[tiles.Statement], shape: tiles.Shape, types: Any, xs: Any, *more: Any) -> Any:
    trace, results = current(), tuple(Tile(shape, type._ir_type) for type in types)
    trace.emit(kind, results, tuple(x.tile for x in xs), *more)
    return tuple(tensor(trace.result(t), type) for t, type in zip(results, types, strict=True))


def map_elementwise(scalar_fn: Callable[..., Any], *args: Any, pack: int = 1) -> Any:
    if pack != 1:
        raise ValueError("pack must be 1, since Treadle has no inline assembly to pack for.")
    xs = _numbers(args)
    region, types = _region(scalar_fn, xs)
    results = _emit(tiles.Apply, xs[0].shape, types, xs, region)
    return results if len(results) > 1 else results[0]


def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: bool = False) -> Any:
    xs = _numbers(input)
    shape = xs[0].shape
    axes = tuple(range(len(shape))) if axis is None else (axis_of(axis, len(shape)),)
    combine = combine_fn if isinstance(combine_fn, str) else _region(combine_fn, xs * 2, xs)[0]
    kept = tuple(extent for n, extent in enumerate(shape) if n not in axes)
    results = _emit(tiles.Reduce, kept, [x.dtype for x in xs], xs, axes, combine)
    results = tuple(shapes.expand_dims(x, axes) for x in results) if keep_dims else results
    return results if isinstance(input, tuple) else results[0]


def _wide(x: tensor) -> tensor:
    if x.dtype.primitive_bitwidth >= 32:
        return x
    return cast(
        x, float32 if x.dtype.is_floating() else int32 if x.dtype.is_int_signed() else uint32
    )


def _summed(input: Any, dtype: Any) -> tensor:
    x = to_tensor(input)
    return cast(x, dtype) if dtype else _wide(x) if x.dtype.is_int() else x


def sum(input: Any, axis: Any = None, keep_dims: bool = False, dtype: Any = None) -> tensor:
    """Narrow floats are added in float32, and rounded once."""
    x = _summed(input, dtype)
    return cast(reduce(_wide(x), axis, "add", keep_dims), x.dtype)


def _extreme(name: str) -> Callable[..., Any]:
    def best(value: tensor, index: tensor, rival: tensor, place: tensor) -> tuple[tensor, tensor]:
        """A NaN loses to every number, and of equals the first wins."""
        is_nan, is_rival_nan = value != value, rival != rival
        beats = (rival > value if name == "max" else rival < value) | (is_nan & ~is_rival_nan)
        wins = beats | (((rival == value) | (is_nan & is_rival_nan)) & (place < index))
        return where(wins, rival, value), where(wins, place, index)

    def extreme(
        input: Any,
        axis: Any = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
    ) -> Any:
        x = to_tensor(input)
        if not return_indices:
            x = cast(x, int32) if x.dtype.is_int() and x.dtype.int_bitwidth < 32 else _wide(x)
            return reduce(x, axis, name, keep_dims)
        if axis is None:
            places = shapes.reshape(shapes.arange(0, x.numel), x.shape)
        else:
            places = tensor(tiles.iota(x.shape, axis_of(axis, len(x.shape))), int32)
        return reduce((x, places), axis, best, keep_dims)

    return extreme


max, min = _extreme("max"), _extreme("min")


def argmax(input: Any, axis: Any, tie_break_left: bool = True, keep_dims: bool = False) -> Any:
    return max(input, axis, True, keep_dims=keep_dims)[1]


def argmin(input: Any, axis: Any, tie_break_left: bool = True, keep_dims: bool = False) -> Any:
    return min(input, axis, True, keep_dims=keep_dims)[1]


def xor_sum(input: Any, axis: Any = None, keep_dims: bool = False) -> Any:
    return reduce(input, axis, lambda a, b: a ^ b, keep_dims)


def reduce_or(input: Any, axis: Any = None, keep_dims: bool = False) -> Any:
    return reduce(input, axis, lambda a, b: a | b, keep_dims)


def associative_scan(input: Any, axis: Any, combine_fn: Any, reverse: bool = False) -> Any:
    xs = _numbers(input)
    results = _scan(
        xs, axis_of(axis, len(xs[0].shape)), _region(combine_fn, xs * 2, xs)[0], reverse
    )
    return results if isinstance(input, tuple) else results[0]


def _scan(xs: tuple[tensor, ...], axis: int, combine: tiles.Region, reverse: bool) -> Any:
    shape, types = xs[0].shape, [x.dtype for x in xs]
    if shape[axis] < _LONG_SCAN or xs[0].numel // shape[axis] >= _FEW_LINES:
        return _emit(tiles.Scan, shape, types, xs, axis, bool(reverse), combine)
    # To have work for all threads, scan short chunks, then their totals, and join the two.
    count, step = shape[axis] // _CHUNK, 1 if reverse else -1
    cut = (*shape[:axis], count, _CHUNK, *shape[axis + 1 :])
    parts = _scan(tuple(shapes.reshape(x, cut) for x in xs), axis + 1, combine, reverse)
    ends = tuple(shapes.element(x, axis + 1, 0 if reverse else _CHUNK - 1) for x in parts)
    before = [
        shapes.along(total, axis, count, lambda i: op("and", op("add", i, step), count - 1))
        for total in _scan(ends, axis, combine, reverse)
    ]
    before = [broadcast_to(shapes.expand_dims(x, axis + 1), cut) for x in before]
    joined = _emit(tiles.Apply, cut, types, (*before, *parts), combine)
    is_first = tensor(tiles.iota(cut, axis), int32) == (count - 1 if reverse else 0)
    pairs = zip(parts, joined, strict=True)
    return tuple(shapes.reshape(where(is_first, *pair), shape) for pair in pairs)


def _cumulative(
    combine: Any, input: Any, axis: Any = 0, reverse: bool = False, dtype: Any = None
) -> tensor:
    x = _summed(input, dtype)
    return cast(associative_scan(_wide(x), axis, combine, reverse), x.dtype)


cumsum, cumprod = partial(_cumulative, add), partial(_cumulative, mul)


def histogram(input: tensor, num_bins: Any, mask: Any = None) -> tensor:
    """A value that names no bin is left out."""
    if not input.dtype.is_int():
        raise TypeError(f"histogram counts integers, but got {input}.")
    trace, (count,) = current(), checked_shape(integer(num_bins, "num_bins"))
    bins, size = ir.Buffer("bins", "shared", ir.I32, count), ir.const(ir.I32, count)
    counted = logical_and(logical_and(input >= 0, input < count), True if mask is None else mask)
    zeros, ones = shapes.zeros(count, int32).tile, shapes.full(input.shape, 1, int32).tile
    every = tiles.Access(
        bins, tiles.iota((count,), 0), tiles.uniform(ir.TRUE, (count,)), size, None
    )
    own = tiles.Access(
        bins, cast(input, int32).tile, broadcast_to(counted, input.shape).tile, size, None
    )
    trace.emit(tiles.Store, (), (zeros,), every)
    trace.emit(tiles.Atomic, (), (ones,), own, "add", False)
    trace.emit(tiles.Load, (result := Tile((count,), ir.I32),), (zeros,), every)
    return tensor(result, int32)


def dot(
    input: tensor,
    other: tensor,
    acc: Any = None,
    input_precision: Any = None,
    allow_tf32: Any = None,
    max_num_imprecise_acc: Any = None,
    out_dtype: Any = None,
) -> tensor:
    """Its factors are never rounded, whatever precision is allowed."""
    a, b = _numbers(input)[0], _numbers(other)[0]
    if builtins.min(len(a.shape), len(b.shape)) < 2 or (*a.shape[:-2], a.shape[-1]) != b.shape[:-1]:
        raise ValueError(f"dot cannot multiply {a} by {b}.")
    if a.dtype != b.dtype and not (a.dtype.is_fp8() and b.dtype.is_fp8()):
        raise TypeError(f"both factors must have one type, but they are {a} and {b}. Use .to().")
    if a.dtype.is_int() and a.dtype.int_bitwidth != 8:
        raise TypeError(f"dot takes floats or 8-bit integers, but got {a}.")
    shape = checked_shape((*a.shape[:-1], b.shape[-1]))
    sums = result = int32 if a.dtype.is_int() else float64 if a.dtype == float64 else float32
    if a.dtype.is_fp16() or a.dtype.is_fp8():
        result = out_dtype or (sums if acc is None else acc.dtype)
    if acc is not None and (acc.shape != shape or acc.dtype != result):
        raise TypeError(f"acc is {acc}, but the product is {result}{list(shape)}.")
    start = shapes.zeros(shape, sums) if acc is None else cast(acc, sums)
    return cast(_emit(tiles.Dot, shape, [sums], (a, b, start))[0], result)
