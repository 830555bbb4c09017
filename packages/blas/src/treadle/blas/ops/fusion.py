"""Pointwise functions over broadcast arrays, as one kernel."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.blas import geometry
from treadle.blas.dispatch import Statement, call
from treadle.blas.portable.pointwise import Argument, Pointwise, SeveralResults, launcher
from treadle.blas.problems import Operand
from treadle.compiler import Func, func, ir
from treadle.compiler.decorated import Decorated
from treadle.compiler.frontend import constant_key
from treadle.compiler.frontend.parameters import declared_parameters
from treadle.compiler.ir.folding import fits_float32
from treadle.compiler.structs import can_change, field_names, is_struct
from treadle.core import ArgumentError, CompileError, dtype_name
from treadle.core.dtypes import array_dtype, is_composite, scalar_type
from treadle.runtime import Array

if TYPE_CHECKING:
    from treadle.blas.ops.struct_fusion import StructFusion


class Fused(Decorated):
    """Made by `fuse`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._func = func(function)
        self._parameters = declared_parameters(self._func.fn)
        self._name = self._func.fn.__name__
        for name in {"out", "out_dtype"} & {parameter.name for parameter in self._parameters}:
            raise ArgumentError(
                f"fuse: {self._name} has a parameter {name}, which calls keep for the result. "
                "Rename it, and return the value."
            )
        if self._func.fn.__code__.co_kwonlyargcount:
            raise ArgumentError(f"fuse: {self._name} has keyword-only parameters. Remove the '*'.")
        functools.update_wrapper(self, self._func.fn)
        self._structs: StructFusion | None = None
        self._needs_structs: set[tuple[Any, ...]] = set()  # the kinds of call that were found to

    def __getstate__(self) -> Func:
        return self._func

    def __setstate__(self, function: Func) -> None:
        Fused.__init__(self, function)

    def _reload(self, new: Fused) -> None:
        self.__setstate__(new._func)

    def __call__(self, *args: Any, out: Any = None, out_dtype: Any = None, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._parameters):
            try:
                bound = inspect.signature(self._func.fn).bind(*args, **kwargs)
            except TypeError as error:
                raise ArgumentError(f"{self._name}: {error}.") from None
            bound.apply_defaults()
            args = bound.args
        kinds: list[Any] = []  # None for an array, a number's type, or a constant with its key
        arrays, numbers = [], []
        for parameter, value in zip(self._parameters, args, strict=True):
            if parameter.is_const or value is None:
                if can_change(value):
                    return self._with_structs(args, out, out_dtype)
                kinds.append((value, constant_key(value)))
            elif _is_composite(value):
                return self._with_structs(args, out, out_dtype)
            elif geometry.is_number(value):
                kinds.append(_number_type(self._name, value))
                numbers.append(value.item() if isinstance(value, np.generic) else value)
            else:
                kinds.append(None)
                arrays.append(value)
        options = (self._name, self, tuple(kinds), out_dtype)
        if _is_composite(out) or isinstance(out, tuple) or _is_composite_dtype(out_dtype):
            return self._with_structs(args, out, out_dtype)
        if self._needs_structs and (*kinds, *map(type, arrays)) in self._needs_structs:
            return self._with_structs(args, out, out_dtype)
        try:
            return call(_state, options, (*arrays, out), tuple(numbers))
        except SeveralResults:
            refusal = None
        except (ArgumentError, CompileError) as error:
            # A tuple of numbers is an array, unless the function takes it apart.
            if not any(isinstance(array, tuple) for array in arrays):
                raise
            refusal = error if isinstance(error, ArgumentError) else None
        try:
            result = self._with_structs(args, out, out_dtype)
        except CompileError as error:
            raise (refusal or error) from None
        self._needs_structs.add((*kinds, *map(type, arrays)))
        return result

    def _with_structs(self, args: tuple[Any, ...], out: Any, out_dtype: Any) -> Any:
        from treadle.blas.ops.struct_fusion import StructFusion

        self._structs = self._structs or StructFusion(self._func, self._parameters)
        return self._structs(args, out, out_dtype)


def _is_composite(value: Any) -> bool:
    """Whether it is, or holds, anything but real numbers."""
    if type(value) is Array or isinstance(value, np.ndarray | np.generic):
        return is_composite(value.dtype)
    if value is None or type(value) in (int, float):
        return False
    if isinstance(value, tuple):
        if field_names(type(value)) and not all(map(geometry.is_number, value)):
            return True
        operators = type(value).__add__, type(value).__mul__
        return any(map(inspect.isfunction, operators)) or any(map(_is_composite, value))
    is_member = isinstance(value, Enum) and not geometry.is_number(value)
    return (
        is_member or is_struct(value) or getattr(getattr(value, "dtype", None), "is_complex", False)
    )


def _is_composite_dtype(dtype: Any) -> bool:
    return dtype is not None and is_composite(array_dtype(dtype))


def fuse(function: Callable[..., Any]) -> Fused:
    """Turns a kernel-language function of numbers into one of broadcast arrays and numbers.

    Calls take `out=` and `out_dtype=` too. The result has the type that the function returns, but
    float32 narrows again if all float arrays are float16, or all are bfloat16. Arguments and
    results may also be complex numbers, vectors, tuples and structs.
    """
    return Fused(function)


def _number_type(operation: str, value: Any) -> str:
    if isinstance(value, np.generic):
        return dtype_name(value.dtype)
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, float):
        return "float" if fits_float32(value) else "beyond float32"
    for type in (ir.I32, ir.I64, ir.U64):
        if type.min <= value <= type.max:
            return type.name
    raise ArgumentError(f"{operation}: {value} does not fit 64 bits. Pass it as a float.")


def _state(
    operation: str, fused: Fused, kinds: tuple[Any, ...], out_dtype: Any, *operands: Any
) -> Statement:
    *arrays, out = operands
    try:
        shape = np.broadcast_shapes(*(x.shape for x in arrays), *([out.shape] if out else []))
    except ValueError:
        names = [p.name for p, kind in zip(fused._parameters, kinds, strict=True) if kind is None]
        shapes = [f"{n} {x.shape}" for n, x in zip([*names, "out"], operands, strict=True) if x]
        raise ArgumentError(f"{operation}: {', '.join(shapes)} do not broadcast.") from None
    array_types = [ir.TYPES[x.dtype.__name__] for x in arrays]
    weak_float = ir.F64 if ir.F64 in array_types or "float64" in kinds else ir.F32
    number_types = ir.TYPES | {"float": weak_float, "beyond float32": ir.F64}
    remaining = iter(array_types)
    arguments = tuple(
        Argument("array", next(remaining))
        if kind is None
        else Argument("constant", None, *kind)
        if isinstance(kind, tuple)
        else Argument("number", number_types[kind])
        for kind in kinds
    )
    pointwise = Pointwise(fused._func, arguments, weak_float)
    returned, changed = pointwise.result_type()
    floats = {type for type in array_types if type.is_float}
    if returned is ir.F32 and floats in ({ir.F16}, {ir.BF16}):
        returned = floats.pop()
    result = geometry.result_for(operation, out, shape, scalar_type(returned.name), out_dtype)

    # Walking in the result's own order keeps its stores contiguous.
    order = sorted(range(len(shape)), key=lambda i: -abs(result.strides[i]))
    whole = [
        geometry.permuted(geometry.broadcast(operation, "", x, shape), order)
        for x in (*arrays, result)
    ]
    axes = geometry.padded(geometry.merged_axes(whole[-1].shape, whole), 1, len(whole))
    views: list[Operand] = geometry.rebuilt(axes, whole, 0)
    run = launcher(pointwise, axes) if math.prod(shape) else None
    return Statement(result, views, run, in_place=range(len(arrays)), changed=changed)
