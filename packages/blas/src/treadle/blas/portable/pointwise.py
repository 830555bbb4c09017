"""Builds the kernel of a fused function. It has any number of arguments, so it is written in IR."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

from treadle.blas.geometry import Axis
from treadle.blas.problems import Run
from treadle.compiler import Func, ir
from treadle.compiler.frontend import guard_function, inline_function
from treadle.compiler.ir import cast, op
from treadle.compiler.source import ArrayArg, Lowered, Parameter, Signature
from treadle.core import ArgumentError, ceil_div
from treadle.runtime import Kernel

_THREADS = 256
_MIN_ROW = 24  # with a shorter last axis, a block spans rows and each thread finds its own


class SeveralResults(Exception):
    """The function gives more than one real number, which `ops.struct_fusion` handles."""


class Argument(NamedTuple):
    kind: Literal["array", "number", "constant"]
    type: ir.Type | None
    value: Any = None
    key: Hashable = None  # tells apart constants that Python calls equal


class Pointwise(NamedTuple):
    function: Func
    arguments: tuple[Argument, ...]
    weak_float: ir.Type

    def result_type(self) -> tuple[ir.Type, Callable[[], str | None]]:
        """Also gives a test of whether a global that the function reads has changed since."""
        values = [ir.Var("x", a.type) if a.type else a.value for a in self.arguments]
        return self.apply(ir.Builder(), values, False).type, guard_function(self.function, values)

    def apply(self, builder: ir.Builder, values: Sequence[Any], wide: bool) -> ir.Expr:
        result: ir.Expr | tuple[Any, ...] | None = inline_function(
            builder, self.function, values, wide=wide, weak_float=self.weak_float
        )
        if result is None:
            raise ArgumentError(f"fuse: {self.function.fn.__name__} must return its result.")
        if isinstance(result, tuple):
            raise SeveralResults
        return result


def launcher(pointwise: Pointwise, axes: Sequence[Axis]) -> Run:
    """It takes the arrays, the result and the numbers. All arrays have the shape of `axes`."""
    *outer, last = axes
    rows = math.prod(axis.extent for axis in outer)
    if outer and last.extent < _MIN_ROW:
        return _kernel(pointwise, None)[ceil_div(rows * last.extent, _THREADS), _THREADS]
    threads = (
        _THREADS if not outer or last.extent >= 4 * _THREADS else 128 if last.extent > 96 else 32
    )
    steps = tuple(stride if stride in (0, 1) else None for stride in last.strides)
    return _kernel(pointwise, steps)[rows * ceil_div(last.extent, threads), threads]


@functools.lru_cache(1024)
def _kernel(pointwise: Pointwise, steps: tuple[int | None, ...] | None) -> Kernel:
    return Kernel(_Source(pointwise, steps))


class _Source:
    """`steps` has each array's last stride where that is 0 or 1. Without it, blocks span rows."""

    convert = None

    def __init__(self, pointwise: Pointwise, steps: tuple[int | None, ...] | None) -> None:
        self.pointwise, self.steps = pointwise, steps
        self.name = pointwise.function.fn.__name__
        self.out = sum(argument.kind == "array" for argument in pointwise.arguments)
        count = 1 + sum(argument.kind != "constant" for argument in pointwise.arguments)
        names = ("out" if i == self.out else f"argument{i}" for i in range(count))
        self.parameters = tuple(map(Parameter, names))

    def lower(self, signature: Signature) -> Lowered:
        return _Lowering(self, signature).lower()


class _Lowering:
    def __init__(self, source: _Source, signature: Signature) -> None:
        self.source, self.signature = source, signature
        self.builder = ir.Builder()
        self.index_type = ir.I64 if signature.wide else ir.I32
        self.params: list[ir.Param] = []
        self.arrays = [arg for arg in signature.args if isinstance(arg, ArrayArg)]
        self.buffers = tuple(
            ir.Buffer(source.parameters[i].name, "global", array.type, arg=i)
            for i, array in enumerate(self.arrays)
        )

    def lower(self) -> Lowered:
        source, builder, signature = self.source, self.builder, self.signature
        position, inside = self.position()
        arrays, numbers = iter(range(source.out)), iter(range(source.out + 1, len(signature.args)))
        with builder.if_(inside):
            values = []
            for kind, type, value, _ in source.pointwise.arguments:
                if type and kind == "array":
                    value = builder.load(type, self.address(next(arrays), position))
                elif type:
                    passed = type if type.bits >= 32 else ir.F32 if type.is_float else ir.I32
                    value = cast(self.param(next(numbers), "value", type=passed), type)
                values.append(value)
            result = source.pointwise.apply(builder, values, signature.wide)
            builder.store(self.address(source.out, position), cast(result, self.arrays[-1].type))
        kernel = ir.Kernel(
            source.name,
            signature.block,
            self.buffers,
            tuple(self.params),
            builder.body(),
            tuple(builder.messages),
            wide=signature.wide,
        )
        return Lowered(kernel, guard_function(source.pointwise.function, values))

    def param(self, arg: int, field: Any, axis: int = 0, type: ir.Type | None = None) -> ir.Param:
        name = f"{self.source.parameters[arg].name}_{field}{axis}"
        self.params.append(ir.Param(name, type or self.index_type, arg, field, axis))
        return self.params[-1]

    def position(self) -> tuple[list[ir.Expr], ir.Expr]:
        """The thread's index on each axis, and whether that is inside the arrays."""
        let, threads, out = self.builder.let, self.signature.block[0], self.source.out
        block = cast(ir.Special("block_idx"), self.index_type)
        thread = cast(ir.Special("thread_idx"), self.index_type)
        shape = [self.param(out, "shape", axis) for axis in range(self.arrays[-1].ndim)]
        position: list[ir.Expr] = []
        if self.source.steps is None or len(shape) == 1:
            rest = let(op("add", op("mul", block, threads), thread))
            inside = op("in_range", rest, self.param(out, "size"))
        else:
            across = let(op("div", op("add", shape[-1], threads - 1), threads))
            position.append(let(op("add", op("mul", op("rem", block, across), threads), thread)))
            inside = op("in_range", position[0], shape.pop())
            rest = let(op("div", block, across))
        for extent in reversed(shape[1:]):
            position.append(let(op("rem", rest, extent)))
            rest = let(op("div", rest, extent))
        return [rest, *reversed(position)], inside

    def address(self, arg: int, position: list[ir.Expr]) -> ir.Address:
        array, steps = self.arrays[arg], self.source.steps
        index: ir.Expr = ir.const(self.index_type, 0)
        if array.layout == "strided":
            index = self.param(arg, "offset")
        for axis, coordinate in enumerate(position):
            known = steps[arg] if steps and axis == len(position) - 1 else None
            stride = self.param(arg, "stride", axis) if known is None else known
            if stride != 0:
                index = op("add", index, op("mul", coordinate, stride))
        return ir.Address(self.buffers[arg], self.builder.let(index), array.type.size)
