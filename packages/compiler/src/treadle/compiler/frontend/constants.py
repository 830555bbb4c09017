"""Turns the Python objects that a kernel names into values."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Sequence
from enum import Enum, Flag
from typing import Any, Protocol, runtime_checkable

import numpy as np

from treadle.compiler import ir, limits, structs
from treadle.compiler.frontend import rows
from treadle.compiler.frontend.arrays import dense
from treadle.compiler.frontend.compounds import Fields, Listed, complex_of, fields_class
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import numpy_scalar
from treadle.compiler.frontend.records import unit_of
from treadle.compiler.frontend.values import (
    NO_METHOD,
    Array,
    LoweringError,
    Object,
    Scalar,
    Value,
    require_within,
)
from treadle.compiler.prelude.mappings import Mapping
from treadle.compiler.prelude.vectors import Tensor, vec
from treadle.core.dim3 import ceil_div
from treadle.core.dtypes import array_dtype, dtype_name, is_composite
from treadle.core.errors import ArgumentError


@runtime_checkable
class _Launcher(Protocol):
    """Such as a tuned kernel."""

    def launch(self) -> object: ...


@runtime_checkable
class _Tensor(Protocol):
    def __dlpack__(self) -> object: ...


def can_be_constant(value: object) -> bool:
    """Whether a kernel can make use of this as a `td.Const` argument."""
    if isinstance(value, tuple | list):
        return all(map(can_be_constant, value))
    if isinstance(value, dict):
        return can_be_constant(tuple(value.items()))
    if isinstance(value, types.FunctionType):  # admitted, but no kernel can call it
        return value is ceil_div
    if _is_dtype(value) or (isinstance(value, np.generic) and not isinstance(value, str)):
        try:
            dtype_value(value.dtype if isinstance(value, np.generic) else value)
        except LoweringError:
            return False
        return True
    return value is None or isinstance(value, int | float | complex | Enum | Object)


def _is_dtype(found: object) -> bool:
    return isinstance(found, np.dtype) or (
        isinstance(found, type) and issubclass(found, np.generic)
    )


def admit(cx: Context, found: object, name: str) -> Value:
    """The value of a global, a closure variable or a Const argument."""
    if found is None or type(found) is int or type(found) is float or type(found) is bool:
        return found
    if (own := cx.dialect.admit(cx, found, name)) is not NO_METHOD:
        return own
    if _is_dtype(found):
        return dtype_value(found)
    if isinstance(found, Object):
        return found
    if isinstance(found, np.generic) and not structs.is_struct(found):
        dtype_value(found.dtype)
        return Scalar(numpy_scalar(found))
    if isinstance(found, int | float):  # a subclass, such as an IntEnum
        return int(found) if isinstance(found, int) else float(found)
    if id(found) not in cx.constants:
        cx.constants[id(found)] = found, _compound(cx, found, name)
    return cx.constants[id(found)][1]


def _compound(cx: Context, found: Any, name: str) -> Value:
    if isinstance(found, np.ndarray) and not found.flags.writeable:
        return constant_array(cx, found, name)
    if isinstance(found, Enum) and not isinstance(found, Flag):
        return fields_class(type(found), ("_index",))([list(type(found)).index(found)])
    if isinstance(found, list | dict):
        cx.guards.contents(found, name)
        cx.spend_on(found)
        pairs = found.items() if isinstance(found, dict) else enumerate(found)
        values = [admit(cx, item, f"{name}[{key!r}]") for key, item in pairs]
        if isinstance(found, list):
            return Listed(values)
        return mapping_of([admit(cx, key, f"a key of {name}") for key in found], values)
    is_dataclass = dataclasses.is_dataclass(found)
    if not structs.is_struct(found) or (is_dataclass and not structs.is_frozen(type(found))):
        raise LoweringError(_why_not(found, name))
    if isinstance(found, np.void) and found.base is not None and found.base.flags.writeable:
        raise LoweringError(f"{name} is a record of a writable array. Pass it as an argument.")
    try:
        names, fields = structs.fields_of(found)
    except ArgumentError as error:
        raise LoweringError(f"{name}: {error}") from None
    labels = (structs.field_label(name, names, at) for at in range(len(fields)))
    items = [admit(cx, *pair) for pair in zip(fields, labels, strict=True)]
    return struct_of(cx, type(found), names, items)


def struct_of(
    cx: Context, model: type, names: tuple[str, ...] | None, items: Sequence[Value]
) -> tuple[Value, ...]:
    """The value for one of Python's structs, given those of its fields."""
    if issubclass(model, complex | np.complexfloating):
        return complex_of(*items)
    if issubclass(model, Tensor):
        return (rows.vector if issubclass(model, vec) else rows.matrix)(cx, tuple(items))
    # The front end iterates over its values, which a named tuple's own `__iter__` would mislead.
    if issubclass(model, tuple) and (not names or model.__iter__ is tuple.__iter__):
        return tuple.__new__(model, items) if structs.has_methods(model) else tuple(items)
    return fields_class(model, names or ())(items)


def mapping_of(keys: Sequence[Value], values: Sequence[Value]) -> Fields:
    return fields_class(Mapping, ("_keys", "_values"))((tuple(keys), tuple(values)))


def constant_array(cx: Context, array: np.ndarray[Any, Any], name: str) -> Array:
    dtype = dtype_value(array.dtype)
    require_within(limits.CONSTANT_BYTES, array.nbytes)
    type = unit_of(dtype)
    data = array.tobytes() or bytes(type.size)  # no target can declare an empty table
    buffer = ir.Buffer(name, "constant", type, len(data) // type.size, data=data)
    return dense(cx, name, buffer, dtype, [cx.size(extent) for extent in array.shape])


def dtype_value(dtype: Any) -> ir.Type | np.dtype[Any]:
    """A composite dtype stays NumPy's."""
    try:
        found = array_dtype(dtype)
    except ArgumentError as error:
        raise LoweringError(str(error)) from None
    return found if is_composite(found) else ir.type_named(dtype_name(found))


def _why_not(found: object, name: str) -> str:
    kind = type(found).__name__
    if isinstance(found, np.ndarray):
        return (
            f"{name} is a writable array, which could change after the kernel is compiled. Pass it "
            f"as an argument, or make it a constant with {name}.setflags(write=False)."
        )
    if dataclasses.is_dataclass(found):
        return (
            f"{name} is a {kind}, which could change after the kernel is compiled. Pass it as an "
            "argument, or make it a dataclass with frozen=True."
        )
    if isinstance(found, Flag):
        return f"{name} is a Flag, which a kernel cannot use. Make it an IntFlag."
    if isinstance(found, _Launcher):
        return f"{name} cannot be launched from a kernel: only a plain @td.kernel can."
    if callable(found):
        return f"{name} cannot be called in a kernel. Write it as a function marked @td.func."
    if isinstance(found, _Tensor):
        return f"{name} is an array, which could change after compiling. Pass it as an argument."
    return (
        f"{name} is a {kind}, which a kernel cannot use. Pass each number or array in it as an "
        "argument. Constants may be numbers, dtypes, strings, tuples, lists, dicts, enums, frozen "
        "dataclasses, None and @td.func."
    )
