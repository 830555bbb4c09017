"""The kernels behind strided copies, conversions and fills, written as IR."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal

import numpy as np

from treadle.compiler import ir
from treadle.compiler.source import ArrayArg, Lowered, ScalarArg, Signature
from treadle.core import ArgumentError, Dim3, ceil_div
from treadle.core.dtypes import is_composite
from treadle.runtime import limits
from treadle.runtime.arrays.array import Array
from treadle.runtime.execution import programs
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.formats.layout import merged_axes

_BLOCK = 256
_ROW_BLOCKS = (256, 64, 32)

_programs: dict[Hashable, programs.Program] = {}


def copy(target: Array, source: Array) -> list[BoundLaunch]:
    """`source` has the target's shape, and does not overlap it."""
    if source.dtype == target.dtype:
        target, source = _as_bits(target), _as_bits(source)
    elif is_composite(source.dtype) or is_composite(target.dtype):
        return _converted_by_parts(target, source)
    return [_run("copy", *piece) for piece in _pieces(_in_memory_order(target, source))]


def _converted_by_parts(target: Array, source: Array) -> list[BoundLaunch]:
    if target.dtype.kind != "c" or source.dtype.names:
        raise ArgumentError(
            f"Cannot convert {source.dtype} to {target.dtype} on a device. Take the part or the "
            "fields that you want in a kernel, or convert a.numpy()."
        )
    parts = _as_units(target)
    if source.dtype.kind == "c":
        return copy(parts, _as_units(source))
    return copy(parts[..., 0], source) + fill(parts[..., 1], bytes(parts.itemsize))


def fill(target: Array, element: bytes) -> list[BoundLaunch]:
    is_one_number, target = not is_composite(target.dtype), _as_bits(target)
    words = np.frombuffer(element, target.dtype)
    if not is_one_number:
        if (words == words[0]).all():
            return fill(target, words[0].tobytes())
        return [
            run for at, word in enumerate(words) for run in fill(target[..., at], word.tobytes())
        ]
    ordered = _in_memory_order(target, merge=len(words) == 1)
    return [_run("fill", *piece, *words) for piece in _pieces(ordered)]


def _pieces(arrays: list[Array]) -> list[list[Array]]:
    """Cuts arrays of one shape alike, until the device can bind each."""
    largest = arrays[0].runtime.driver.limits.argument_bytes
    widest = max(arrays, key=lambda array: array._layout.span)._layout
    if largest is None or widest.span <= largest:
        return [arrays]
    reaches = [(n - 1) * abs(step) for n, step in zip(widest.shape, widest.strides, strict=True)]
    axis = reaches.index(max(reaches))
    middle = widest.shape[axis] // 2
    halves = [(*[slice(None)] * axis, half) for half in (slice(middle), slice(middle, None))]
    return [piece for half in halves for piece in _pieces([array[half] for array in arrays])]


def _as_bits(array: Array) -> Array:
    """A view as unsigned integers that the device has, with a last axis if it takes several."""
    size = min(array._layout.alignment, 8 if array.runtime.capabilities.int64 else 4)
    return (array[..., None] if is_composite(array.dtype) or size < array.itemsize else array).view(
        f"u{size}"
    )


def _as_units(array: Array) -> Array:
    """A view of complex numbers with a last axis of their two parts."""
    return array[..., None].view(f"f{array.itemsize // 2}")


def _in_memory_order(*arrays: Array, merge: bool = True) -> list[Array]:
    """Views in which neighbouring threads write neighbouring elements, with few axes."""
    strides = arrays[0]._layout.strides
    order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    turned = [array.transpose(order) for array in arrays]
    if not merge:
        return turned
    merged = merged_axes(*(array._layout for array in turned))
    return [array._view(layout) for array, layout in zip(turned, merged, strict=True)]


def _run(kind: str, target: Array, *sources: Any) -> BoundLaunch:
    width = target.shape[-1]
    fits = [b for b in _ROW_BLOCKS if 4 * width >= 3 * ceil_div(width, b) * b]
    by_rows = bool(fits) or target.ndim == 1
    block = fits[0] if fits and target.ndim > 1 else _BLOCK
    block = min(block, target.runtime.driver.limits.threads_per_block or block)
    blocks = ceil_div(width, block) * (target.size // width)
    grid = Dim3(blocks if by_rows else ceil_div(target.size, block), 1, 1)
    runtime, values = target.runtime, (target, *sources)
    limits.check_launch(grid, Dim3(block, 1, 1), runtime.driver.limits, runtime.device)
    classes = [value._layout.kind for value in values if isinstance(value, Array)]
    numbers = [ScalarArg(ir.TYPES[v.dtype.name]) for v in sources if not isinstance(v, Array)]
    wide = grid.size * block >= ir.WIDE or any(each.wide for each in classes)
    signature = Signature((*(each.arg for each in classes), *numbers), (block, 1, 1), wide)
    aliases = programs.aliases_of(values, runtime.driver)
    key = (runtime.driver, kind, by_rows, signature, aliases)
    if key not in _programs:
        with programs.compiling:
            lowered = _lower(kind, by_rows, signature)
            digest = programs.program_key(lowered, runtime.driver, aliases)
            program = programs.load_program(
                lowered, digest, runtime.driver, runtime.device, aliases
            )
            program.kind = kind
            _programs[key] = program
    return _programs[key].run(grid, 0, dict(enumerate(values)))


def _lower(name: str, by_rows: bool, signature: Signature) -> Lowered:
    """Sets each element from an array, from a number, or from the two halves of one in turn.

    With `by_rows`, a block stays within one row, so that all but the last coordinate is uniform.
    """
    target, source = signature.args[:2]
    assert isinstance(target, ArrayArg)
    code = _Code(signature)
    b, threads = code.builder, signature.block[0]
    shape = [code.param(0, "shape", axis) for axis in range(target.ndim)]
    block, thread = (ir.cast(ir.Special(name), code.index) for name in _COORDINATES)
    if by_rows:
        per_row = b.let(ir.op("div", ir.op("add", shape[-1], threads - 1), threads))
        *outer, part = code.unravel(block, [*shape[:-1], per_row])
        position = [*outer, b.let(ir.op("add", ir.op("mul", part, threads), thread))]
        inside = ir.op("in_range", position[-1], shape[-1])
    else:
        flat = b.let(ir.op("add", ir.op("mul", block, threads), thread))
        position = code.unravel(flat, shape)
        inside = ir.op("in_range", flat, code.param(0, "size"))
    with b.if_(inside):
        destination = code.address(0, target, position)
        if isinstance(source, ArrayArg):
            value: ir.Expr = b.load(source.type, code.address(1, source, position))
        else:
            word = ir.U32 if target.type.is_narrow else target.type
            value = code.param(1, "value", type=word)
            if len(signature.args) == 3:
                high = code.param(2, "value", type=word)
                value = ir.select(ir.op("eq", position[-1], 0), value, high)
        b.store(destination, ir.cast(value, target.type))
    buffers, params = tuple(code.buffers), tuple(code.params)
    return Lowered(ir.Kernel(name, signature.block, buffers, params, b.body(), wide=signature.wide))


_COORDINATES: tuple[Literal["block_idx", "thread_idx"], ...] = ("block_idx", "thread_idx")


class _Code:
    def __init__(self, signature: Signature) -> None:
        self.builder = ir.Builder()
        self.index = ir.I64 if signature.wide else ir.I32
        self.buffers: list[ir.Buffer] = []
        self.params: list[ir.Param] = []

    def param(self, arg: int, field: Any, axis: int = 0, type: ir.Type | None = None) -> ir.Expr:
        self.params.append(ir.Param(field, type or self.index, arg, field, axis))
        return self.params[-1]

    def unravel(self, flat: ir.Expr, shape: list[ir.Expr]) -> list[ir.Expr]:
        position = []
        for extent in shape[:0:-1]:
            position.append(self.builder.let(ir.op("rem", flat, extent)))
            flat = self.builder.let(ir.op("div", flat, extent))
        return [flat, *reversed(position)]

    def address(self, arg: int, array: ArrayArg, position: list[ir.Expr]) -> ir.Address:
        self.buffers.append(ir.Buffer("array", "global", array.type, arg=arg))
        is_strided = array.layout == "strided"
        index = self.param(arg, "offset") if is_strided else ir.const(self.index, 0)
        for axis, coordinate in enumerate(position):
            if is_strided or axis < len(position) - 1:
                coordinate = ir.op("mul", coordinate, self.param(arg, "stride", axis))
            index = ir.op("add", index, coordinate)
        return ir.Address(self.buffers[-1], index, array.type.size)
