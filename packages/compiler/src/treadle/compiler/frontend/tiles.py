"""Unchecked views and copies, with which the library's kernels bring tiles to shared memory.

`treadle.blas.portable.tiles` declares and describes them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from treadle.compiler import ir
from treadle.compiler.frontend import arrays
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import constant_integer
from treadle.compiler.frontend.promotion import truth
from treadle.compiler.frontend.values import Array, Scalar, Value
from treadle.compiler.ir import op

_COPY_BYTES = 16


def _in_runs(cx: Context, array: Array, run: int) -> Array:
    if run == 1:
        return array
    offset, *strides = (
        cx.b.let(op("mul", op("shr", each, run.bit_length() - 1), run), "aligned")
        for each in (array.offset, *array.strides[:-1])
    )
    parts = [array.base, array.alignment, offset, *array.shape, *strides, cx.size(1)]
    return array.with_parts(parts, array.lengths)


def _reshaped(cx: Context, array: Array, shape: tuple[Value, ...]) -> Array:
    extents = [constant_integer(extent, "a shape") for extent in shape]
    strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
    parts = [array.base, array.alignment, array.offset, *map(cx.size, (*extents, *strides))]
    return array.with_parts(parts, extents)


def _shifted(cx: Context, array: Array, *corner: Value) -> Array:
    offset = cx.b.let(arrays.subscript(cx, array, corner, False).offset, "corner")
    return array.with_parts([array.base, array.alignment, offset, *array.parts[3:]])


def _is_aligned(cx: Context, array: Array) -> Scalar:
    return Scalar(op("eq", op("and", array.alignment, _COPY_BYTES - 1), 0))


def _start_copy(cx: Context, target: Array, source: Array) -> None:
    def words(array: Array) -> list[ir.Address]:
        start, size = cx.b.let(array.offset, "start"), array.element.size
        return [ir.Address(array.base, start, size, byte) for byte in range(0, _COPY_BYTES, 4)]

    targets = words(target)
    values = [cx.b.load(ir.U32, address) for address in words(source)]
    for address, value in zip(targets, values, strict=True):
        cx.b.store(address, value)
    cx.b.emit(ir.Hint("copy_async", len(values), is_aligned=True, pos=cx.b.pos))


def _sync_any(cx: Context, vote: Value) -> Scalar:
    count = ir.Var("votes", ir.I32)
    cx.b.emit(ir.Barrier(count, truth(cx, vote), pos=cx.b.pos))
    return Scalar(op("ne", count, 0))


LOWERINGS: dict[str, Callable[..., Value]] = {
    "in_runs": _in_runs,
    "reshaped": _reshaped,
    "shifted": _shifted,
    "is_aligned": _is_aligned,
    "start_copy": _start_copy,
    "commit_copies": lambda cx: cx.b.emit(ir.Hint("commit", pos=cx.b.pos)),
    "await_copies": lambda cx, but: cx.b.emit(ir.Hint("wait", but, pos=cx.b.pos)),
    "sync_any": _sync_any,
}
