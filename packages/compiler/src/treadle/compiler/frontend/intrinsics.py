"""Treadle's own built-in functions, but for those of warps and blocks."""

from __future__ import annotations

import math
from functools import partial
from typing import Literal

import numpy as np

from treadle.compiler import ir, limits
from treadle.compiler.frontend import arrays, records, rows, stores
from treadle.compiler.frontend.compounds import complex_of, is_sequence
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import constant_integer, describe
from treadle.compiler.frontend.hazards import narrowed
from treadle.compiler.frontend.math_functions import on_floats
from treadle.compiler.frontend.operators import apply
from treadle.compiler.frontend.promotion import (
    as_type,
    common,
    convert,
    integer,
    shared_kind,
    truth,
    typed,
    widened,
)
from treadle.compiler.frontend.structs import implied_call
from treadle.compiler.frontend.values import (
    Array,
    Lowering,
    LoweringError,
    Scalar,
    Tile,
    Value,
    from_expr,
    is_float,
    require_within,
)
from treadle.compiler.ir import op
from treadle.compiler.prelude.vectors import mat, vec


def _allocation(space: Literal["shared", "local"]) -> Lowering:
    def lower(cx: Context, shape: Value, dtype: Value) -> Array:
        element = dtype if isinstance(dtype, np.dtype) else as_type(cx, dtype)
        type = records.unit_of(element)
        given = shape if is_sequence(shape) else (shape,)
        extents = [constant_integer(extent, f"the shape of a {space} array") for extent in given]
        count = math.prod(extents) * (
            1 if isinstance(element, ir.Type) else element.itemsize // type.size
        )
        if min(extents, default=0) < 0:
            raise LoweringError(
                f"a {space} array cannot have the shape {tuple(extents)}: no extent may be "
                "negative."
            )
        limit = limits.LOCAL_BYTES if space == "local" else limits.SHARED_BYTES
        require_within(limit, count * type.size)
        buffer = ir.Buffer(space, space, type, max(count, 1))
        return arrays.dense(cx, f"a {space} array", buffer, element, list(map(cx.size, extents)))

    return lower


def _dynamic_shared(cx: Context, dtype: Value) -> Array:
    element = dtype if isinstance(dtype, np.dtype) else as_type(cx, dtype)
    type = records.unit_of(element)
    if cx.dynamic_shared is None:
        cx.dynamic_shared = ir.Buffer("dynamic_shared", "dynamic_shared", type)
    count = op("shr", ir.cast(ir.Special("shared_bytes"), cx.index), type.size.bit_length() - 1)
    if isinstance(element, np.dtype):
        count = op("div", count, element.itemsize // type.size)
    return arrays.dense(cx, "dynamic shared memory", cx.dynamic_shared, element, [count])


def _atomic_view(cx: Context, array: Value, index: Value) -> Array:
    array = arrays.require_array(array)
    arrays.require_writable(array)
    if "local" in array.spaces:
        raise LoweringError(
            "no other thread sees a local array. Update it with a plain assignment."
        )
    return arrays.subscript(cx, array, index, cx.checked)


def _atomic_type(element: Array) -> ir.Type:
    if element.composite is not None:
        raise LoweringError(
            f"{element.name} is not aligned, as atomics need. Make the dtype with align=True."
        )
    if element.element is ir.BOOL:
        raise LoweringError("atomics do not work on bool arrays. Use uint8 or int32.")
    return element.element


def _atomic(name: ir.AtomicOp, negated: bool = False) -> Lowering:
    def on_number(cx: Context, element: Array, value: Value) -> Scalar:
        type = _atomic_type(element)
        if type.is_float and name in ("and", "or", "xor"):
            raise LoweringError(
                f"atomic {name} takes integers, not {type}. Use a.view(td.uint{type.bits})."
            )
        operand = convert(cx, value, type) if negated else narrowed(cx, value, type)
        if negated:
            operand = ir.cast(op("neg", ir.cast(operand, widened(type))), type)
        return Scalar(cx.b.atomic(name, records.address(element), operand))

    def lower(cx: Context, array: Value, index: Value, value: Value) -> Value:
        view = _atomic_view(cx, array, index)
        if records.is_record(view):
            raise LoweringError(f'atomics work on one field, as in {view.name}["name"].')
        if records.field_names(view) and name != "add":
            raise LoweringError("of the atomics, only add and sub take complex numbers.")
        if view.ndim > (1 if records.field_names(view) else 2):
            arrays.element_address(cx, view, (), False)  # which says what is wrong
        old: list[Value] = [on_number(cx, *pair) for pair in stores.paired(cx, view, value)]
        return _shaped_as(cx, view, old)

    return lower


def _shaped_as(cx: Context, view: Array, numbers: list[Value]) -> Value:
    if records.field_names(view):
        pairs = tuple(map(complex_of, numbers[::2], numbers[1::2]))
        return pairs if view.ndim else pairs[0]
    if view.ndim < 2:
        return tuple.__new__(vec, numbers) if view.ndim else numbers[0]
    width = len(numbers) // max(rows.fixed_length(cx, view), 1)
    starts = range(0, len(numbers), max(width, 1))
    return tuple.__new__(mat, [tuple.__new__(vec, numbers[at : at + width]) for at in starts])


def _cas(cx: Context, array: Value, index: Value, expected: Value, value: Value) -> Scalar:
    element = _atomic_view(cx, array, index)
    if records.field_names(element):
        raise LoweringError(f"cas works on one real number, not on {describe(element)}.")
    address, type = arrays.element_address(cx, element, (), False), _atomic_type(element)
    new, old = narrowed(cx, value, type), narrowed(cx, expected, type)
    return Scalar(cx.b.atomic("cas", address, new, old))


def _prefetch(cx: Context, array: Value, index: Value) -> None:
    array = arrays.require_array(array)
    address = arrays.element_address(cx, array, index, checked=False)
    if "global" in array.spaces:
        cx.b.emit(ir.Prefetch(address, pos=cx.b.pos))


def _bitcast(cx: Context, value: Value, dtype: Value) -> Scalar:
    type, scalar = as_type(cx, dtype), typed(cx, value)
    source = scalar.type
    if scalar.weak and not source.is_float:
        source = ir.integer_type(type.bits, True)
    elif scalar.weak and type.bits >= 32:
        source = ir.F64 if type.bits == 64 else ir.F32
    if ir.BOOL in (source, type):
        raise LoweringError("bitcast takes no bool. Use a cast, as in bool(x) or td.uint8(x).")
    if source.bits != type.bits:
        raise LoweringError(
            f"bitcast needs two number types of one size, not {source} and {type}. "
            "Cast the value first; arithmetic on narrow types gives 32 bits."
        )
    return Scalar(ir.bitcast(convert(cx, value, source), type))


def _fma(cx: Context, a: Value, b: Value, c: Value) -> Scalar:
    kind = common(cx, (a, b, c))
    if kind.type.is_float:
        return apply(cx, "fma", kind, a, b, c)
    return apply(cx, "add", kind, apply(cx, "mul", kind, a, b), c)


def _own_bits(cx: Context, value: Value, name: str) -> tuple[ir.Expr, ir.Type]:
    """An integer's bits, with zeros above them, and the type that it had."""
    if is_float(value) or typed(cx, value).type is ir.BOOL:
        raise LoweringError(f"{name} takes an integer, not {describe(value)}. Cast or bitcast it.")
    expr = typed(cx, value).expr
    unsigned = ir.cast(expr, ir.integer_type(expr.type.bits, False))
    return ir.cast(unsigned, ir.U64 if expr.type.bits == 64 else ir.U32), expr.type


def _popcount(cx: Context, x: Value) -> Scalar:
    return Scalar(ir.cast(op("popcount", _own_bits(cx, x, "popcount")[0]), ir.I32))


def _clz(cx: Context, x: Value) -> Scalar:
    bits, type = _own_bits(cx, x, "clz")
    return Scalar(op("sub", ir.cast(op("clz", bits), ir.I32), bits.type.bits - type.bits))


def _ffs(cx: Context, x: Value) -> Scalar:
    bits = cx.b.let(_own_bits(cx, x, "ffs")[0])
    place = op("add", ir.cast(op("ctz", bits), ir.I32), 1)
    return Scalar(ir.select(op("eq", bits, 0), ir.const(ir.I32, 0), place))


def _bit_reverse(cx: Context, x: Value) -> Scalar:
    bits, type = _own_bits(cx, x, "bit_reverse")
    return Scalar(ir.cast(op("shr", op("bit_reverse", bits), bits.type.bits - type.bits), type))


def _tile(cx: Context, size: Value) -> Tile:
    lanes = constant_integer(size, "a tile's size")
    if lanes not in (2, 4, 8, 16, 32):
        raise LoweringError(f"a tile has 2, 4, 8, 16 or 32 lanes, not {lanes}.")
    return Tile(lanes)


def _sync_grid(cx: Context) -> None:
    if cx.block is None:
        raise LoweringError("a function that is fused into another operation cannot sync the grid.")
    cx.syncs_grid = True
    cx.b.emit(ir.GridSync(pos=cx.b.pos))


def _operation(name: str, cx: Context, *values: Value) -> Value:
    if name == "select":
        kind = shared_kind(cx, values[1:])
        sides = [convert(cx, value, kind.type) for value in values[1:]]
        return kind.holding(ir.select(truth(cx, values[0]), *sides))
    if name.startswith("native_"):  # on int32s, for a backend's own library
        operands = tuple(convert(cx, value, ir.I32) for value in values)
        return Scalar(ir.make(name.replace("_", ":", 1), ir.I32, operands))
    if name in ("shl", "shr"):
        kind = common(cx, values[:1])
        return apply(cx, name, kind, values[0], Scalar(integer(cx, values[1], "a count")))
    result = apply(cx, name, common(cx, values), *values)
    return from_expr(result.expr) if result.type is ir.BOOL else result


def _warp_member(name: str, cx: Context, *args: Value, **keywords: Value) -> Value:
    from treadle.compiler.frontend.calls import call
    from treadle.compiler.frontend.warps import member

    return call(cx, member(Tile(ir.WARP_SIZE), name), list(args), keywords)


_LOWERINGS: dict[str, Lowering] = {
    "sync_threads": lambda cx: cx.b.emit(ir.Barrier(pos=cx.b.pos)),
    "sync_grid": _sync_grid,
    "fence": lambda cx: cx.b.emit(ir.Fence(pos=cx.b.pos)),
    "shared": _allocation("shared"),
    "local": _allocation("local"),
    "dynamic_shared": _dynamic_shared,
    "prefetch": _prefetch,
    "bitcast": _bitcast,
    "fma": _fma,
    "rsqrt": lambda cx, x: on_floats(cx, "rsqrt", x),
    "popcount": _popcount,
    "clz": _clz,
    "ffs": _ffs,
    "bit_reverse": _bit_reverse,
    "tile": _tile,
    "atomic.add": _atomic("add"),
    "atomic.sub": _atomic("add", negated=True),
    "atomic.min": _atomic("min"),
    "atomic.max": _atomic("max"),
    "atomic.and_": _atomic("and"),
    "atomic.or_": _atomic("or"),
    "atomic.xor": _atomic("xor"),
    "atomic.exchange": _atomic("exchange"),
    "atomic.cas": _cas,
}


def lowering_of(name: str) -> Lowering:
    family, _, member = name.partition(".")
    if family == "matrix":
        from treadle.compiler.frontend.matrices import LOWERINGS

        return LOWERINGS[member]
    if family == "block":
        from treadle.compiler.frontend import blocks

        return blocks.LOWERINGS[member]
    if family == "pointwise":
        from treadle.compiler.frontend import pointwise

        return pointwise.LOWERINGS[member]
    if family == "random":
        from treadle.compiler.prelude.random import generator

        return lambda cx, seed, stream=0: implied_call(cx, generator, seed, stream)
    if family in ("ops", "warp"):
        return partial(_operation if family == "ops" else _warp_member, member)
    return _LOWERINGS[name]
