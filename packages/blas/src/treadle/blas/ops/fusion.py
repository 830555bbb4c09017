"""Pointwise functions over broadcast arrays, as one kernel."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.blas import geometry
from treadle.blas.dispatch import CallSpec, call
from treadle.blas.kernels.accessors import Constant
from treadle.blas.portable.pointwise import pointwise
from treadle.compiler import Func, func, ir
from treadle.compiler.decorated import Decorated
from treadle.compiler.frontend import constant_key, guard_function, inline_function
from treadle.compiler.frontend.parameters import declared_parameters
from treadle.compiler.ir.folding import fits_float32
from treadle.compiler.structs import can_change, field_names, is_struct
from treadle.core import ArgumentError, CompileError, dtype_name
from treadle.core.dtypes import array_dtype, is_composite, scalar_type
from treadle.runtime import Array
from treadle.runtime.internal import Variable, as_scalar, refuse_replay, replayed

if TYPE_CHECKING:
    from treadle.blas.ops.struct_fusion import StructFusion


class _SeveralResults(Exception):
    """The function gives more than one real number, which `struct_fusion` handles."""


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
        self._needs_structs: set[tuple[Any, ...]] = set()  # kinds of call, learnt by trying
        has_constants = any(parameter.is_const for parameter in self._parameters)
        # The user's function may loop for any time, however small the arrays.
        self._call = replayed(self._apply, numbers=not has_constants, bounded=False)

    def __getstate__(self) -> Func:
        return self._func

    def __setstate__(self, function: Func) -> None:
        Fused.__init__(self, function)

    def _reload(self, new: Fused) -> None:
        self.__setstate__(new._func)

    def __call__(self, *args: Any, out: Any = None, out_dtype: Any = None, **kwargs: Any) -> Any:
        if out is not None or out_dtype is not None:
            kwargs["out"], kwargs["out_dtype"] = out, out_dtype
        return self._call(*args, **kwargs) if kwargs else self._call(*args)

    def _apply(self, /, *args: Any, out: Any = None, out_dtype: Any = None, **kwargs: Any) -> Any:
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
            elif geometry.is_number(value) or type(value) is Variable:
                kinds.append(_number_type(self._name, value))
                numbers.append(value)
            else:
                kinds.append(None)
                arrays.append(value)
        options = (self._name, self, tuple(kinds), out_dtype)
        if _is_composite(out) or isinstance(out, tuple) or _is_composite_dtype(out_dtype):
            return self._with_structs(args, out, out_dtype)
        if self._needs_structs and (*kinds, *map(type, arrays)) in self._needs_structs:
            return self._with_structs(args, out, out_dtype)
        try:
            return call(_describe, options, (*arrays, out), tuple(numbers))
        except _SeveralResults:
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

        refuse_replay()
        self._structs = self._structs or StructFusion(self._func, self._parameters)
        return self._structs(args, out, out_dtype)


def _is_composite(value: Any) -> bool:
    """Whether it is, or holds, anything but real numbers."""
    if type(value) is Array or isinstance(value, np.ndarray | np.generic):
        return is_composite(value.dtype)
    if value is None or type(value) in (int, float, Variable):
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
    if isinstance(value, Variable):  # `_converter` declines a number of another kind
        return {int: "int32", float: "float"}.get(value.type) or value.type.__name__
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


def _describe(
    operation: str, fused: Fused, kinds: tuple[Any, ...], out_dtype: Any, *operands: Any
) -> CallSpec:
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
    values = [
        kind[0]
        if isinstance(kind, tuple)
        else ir.Var("x", number_types.get(kind) or next(remaining))
        for kind in kinds
    ]
    function = fused._func
    returned = _result_type(function, values, weak_float)
    floats = {type for type in array_types if type.is_float}
    if returned is ir.F32 and floats in ({ir.F16}, {ir.BF16}):
        returned = floats.pop()
    result = geometry.result_for(operation, out, shape, scalar_type(returned.name), out_dtype)

    def run(*given: Any) -> None:
        views, numbers = iter(given[: len(arrays)]), iter(given[len(arrays) + 1 :])
        each = [
            next(views)
            if kind is None
            else Constant(kind[0])
            if isinstance(kind, tuple)
            else as_scalar(next(numbers), _converter(kind, number_types[kind]))
            for kind in kinds
        ]
        pointwise(function, given[len(arrays)], each, weak_float)

    changed = guard_function(function, values)
    return CallSpec(result, (*arrays, result), run, in_place=range(len(arrays)), changed=changed)


def _result_type(function: Func, values: list[Any], weak_float: ir.Type) -> ir.Type:
    result = inline_function(ir.Builder(), function, values, weak_float=weak_float)
    if result is None:
        raise ArgumentError(f"fuse: {function.fn.__name__} must return its result.")
    if isinstance(result, tuple):
        raise _SeveralResults
    type: ir.Type = result.type
    return type


def _converter(kind: str, type: ir.Type) -> Callable[[Any], Any]:
    convert = scalar_type(type.name)

    def usual_float(number: float) -> Any:
        if not fits_float32(number):
            raise OverflowError
        return convert(number)

    return usual_float if kind == "float" else convert
