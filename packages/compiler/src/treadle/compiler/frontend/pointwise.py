"""A function of numbers and structs, applied to one element of each array among its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treadle.compiler.frontend import arrays, complex_functions, heap, records, rows
from treadle.compiler.frontend.compounds import is_complex, is_sequence, model_of, tuple_like
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.promotion import typed
from treadle.compiler.frontend.structs import fields_in
from treadle.compiler.frontend.values import (
    Array,
    Instance,
    Lowering,
    LoweringError,
    Value,
    is_number,
)
from treadle.compiler.prelude.vectors import Tensor
from treadle.compiler.structs import field_names
from treadle.core.dtypes import as_dtype


class Output(NamedTuple):
    """One result, which fills an array. A vector or a matrix adds its axes to that."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()


class Outputs(NamedTuple):
    """A tuple or a struct of results."""

    model: type
    fields: tuple[Output | Outputs, ...]


def elements(cx: Context, value: Value, index: Value) -> Value:
    """`value`, with that element in the place of each array argument."""
    if isinstance(value, Array) and value.spaces == {"global"}:
        return arrays.content(cx, arrays.subscript(cx, value, index, checked=False))
    if isinstance(value, Instance):
        fields = elements(cx, cx.heap[value], index)
        assert isinstance(fields, tuple)
        copy = heap.allocate(cx, value.model, fields)
        copy.is_argument = True
        return copy
    if isinstance(value, tuple):
        return tuple_like(value, [elements(cx, item, index) for item in value])
    return value


def _walk(cx: Context, result: Value, found: Callable[[Value], object]) -> Output | Outputs:
    result = rows.loaded(cx, result)
    if isinstance(result, Array) and result.composite is not None and records.is_record(result):
        found(result)
        return Output(result.composite)
    if is_number(result) or is_complex(result) or isinstance(result, Tensor):
        found(result)
        shape = []
        while isinstance(result, Tensor):
            shape.append(len(result))
            result = result[0]
        if is_complex(result):
            return Output(complex_functions.dtype_of(cx, result))
        return Output(as_dtype(typed(cx, result).type.name), tuple(shape))
    model = model_of(result)
    is_struct = model is not None and field_names(model) and not model.__module__.startswith(_OURS)
    if not (
        isinstance(result, tuple | Instance) and (is_struct or (is_sequence(result) and result))
    ):
        raise LoweringError(
            "a fused function must return numbers, vectors or structs of them, not "
            f"{describe(result)}."
        )
    return Outputs(model or tuple, tuple(_walk(cx, each, found) for each in fields_in(cx, result)))


def outputs_of(cx: Context, result: Value) -> Output | Outputs:
    return _walk(cx, result, lambda value: None)


def _flattened(cx: Context, result: Value) -> Value:
    """The value of each `Output`, in order."""
    values: list[Value] = []
    _walk(cx, result, values.append)
    return tuple(values)


_OURS = "treadle.compiler."
LOWERINGS: dict[str, Lowering] = {"elements": elements, "outputs": _flattened}
