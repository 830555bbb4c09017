"""Turns the Python objects that a kernel names into values."""

from __future__ import annotations

import math
import types
from typing import Any, Protocol, runtime_checkable

import numpy as np

from treadle.compiler import ir, limits
from treadle.compiler.frontend.arrays import dense
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import numpy_scalar
from treadle.compiler.frontend.values import (
    Array,
    LoweringError,
    Object,
    Scalar,
    Value,
    require_within,
    tuple_like,
)
from treadle.core.dim3 import ceil_div
from treadle.core.dtypes import as_dtype, dtype_name
from treadle.core.errors import ArgumentError

_UNLIKE_MATH = ("nextafter", "prod")  # math's take only constants or tuples
_INSTEAD_OF_NUMPY = {
    "absolute": "abs",
    "clip": "min(max(x, low), high)",
    "maximum": "max",
    "minimum": "min",
    "power": "**",
    "remainder": "%",  # math.remainder is another function
    "rint": "round",
    "round": "round",
    "where": "`a if condition else b`",
}


@runtime_checkable
class _Launcher(Protocol):
    """Such as a tuned kernel."""

    def launch(self) -> object: ...


@runtime_checkable
class _Tensor(Protocol):
    def __dlpack__(self) -> object: ...


def can_be_constant(value: object) -> bool:
    """Whether a kernel can make use of this as a `td.Const` argument."""
    if isinstance(value, tuple):
        return all(map(can_be_constant, value))
    if isinstance(value, types.FunctionType | np.ufunc):  # admitted, but no kernel can call it
        return value is ceil_div
    if _is_dtype(value) or (isinstance(value, np.generic) and not isinstance(value, str)):
        try:
            _element_type(value.dtype if isinstance(value, np.generic) else value)
        except LoweringError:
            return False
        return True
    return value is None or isinstance(value, int | float | Object)


def _is_dtype(found: object) -> bool:
    return isinstance(found, np.dtype) or (
        isinstance(found, type) and issubclass(found, np.generic)
    )


def admit(cx: Context, found: object, name: str) -> Value:
    """The value of a global, a closure variable or a Const argument."""
    if found is None or type(found) is int or type(found) is float or type(found) is bool:
        return found
    if _is_dtype(found):
        return _element_type(found)
    if isinstance(found, Object):
        return found
    if isinstance(found, np.generic):
        _element_type(found.dtype)
        return Scalar(numpy_scalar(found))
    if isinstance(found, int | float):  # a subclass, such as an IntEnum
        return int(found) if isinstance(found, int) else float(found)
    if id(found) not in cx.constants:
        if isinstance(found, tuple):
            items = [admit(cx, item, f"{name}[{at}]") for at, item in enumerate(found)]
            value: Value = tuple_like(found, items)
        elif isinstance(found, np.ndarray) and not found.flags.writeable:
            value = constant_array(cx, found, name)
        else:
            raise LoweringError(_why_not(found, name))
        cx.constants[id(found)] = found, value
    return cx.constants[id(found)][1]


def constant_array(cx: Context, array: np.ndarray[Any, Any], name: str) -> Array:
    type = _element_type(array.dtype)
    require_within(limits.CONSTANT_BYTES, array.nbytes)
    data = array.tobytes() or bytes(type.size)  # no target can declare an empty table
    buffer = ir.Buffer(name, "constant", type, len(data) // type.size, data=data)
    return dense(cx, name, buffer, type, [cx.size(extent) for extent in array.shape])


def _element_type(dtype: Any) -> ir.Type:
    try:
        return ir.type_named(dtype_name(as_dtype(dtype)))
    except ArgumentError as error:
        raise LoweringError(str(error)) from None


def _why_not(found: object, name: str) -> str:
    kind = type(found).__name__
    if isinstance(found, np.ndarray):
        return (
            f"{name} is a writable array, which could change after the kernel is compiled. Pass it "
            f"as an argument, or make it a constant with {name}.setflags(write=False)."
        )
    if isinstance(found, list):
        return (
            f"{name} is a list, which could change after the kernel is compiled. Pass it as an "
            "array argument, or make it a tuple."
        )
    if isinstance(found, _Launcher):
        return f"{name} cannot be launched from a kernel: only a plain @td.kernel can."
    if isinstance(found, type(np.where)):
        return instead_of_numpy(name.rpartition(".")[2])
    if callable(found):
        return f"{name} cannot be called in a kernel. Write it as a function marked @td.func."
    if isinstance(found, _Tensor):
        return f"{name} is an array, which could change after compiling. Pass it as an argument."
    return (
        f"{name} is a {kind}, which a kernel cannot use. Pass each number or array in it as an "
        "argument. Constants may be real numbers, dtypes, strings, tuples, None and @td.func."
    )


def instead_of_numpy(name: str) -> str:
    plain = name.replace("arc", "a", 1)
    instead = f"math.{plain}" if plain in vars(math) and plain not in _UNLIKE_MATH else None
    instead = _INSTEAD_OF_NUMPY.get(name, instead)
    general = "a loop over the elements, and td.local for a new array"
    return f"kernels cannot call NumPy. Use {instead or general}."
