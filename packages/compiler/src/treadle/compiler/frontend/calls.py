"""Finds what lowers a call."""

from __future__ import annotations

import inspect
import types
from enum import IntEnum, IntFlag

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import (
    complex_functions,
    intrinsics,
    math_functions,
    python_builtins,
    rows,
    structs,
)
from treadle.compiler.frontend.attributes import has_attribute
from treadle.compiler.frontend.compounds import tuple_like
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe, name_of
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.values import (
    NO_METHOD,
    Callee,
    Lowering,
    LoweringError,
    Method,
    Scalar,
    Value,
)
from treadle.compiler.language import Intrinsic
from treadle.compiler.prelude.vectors import Tensor, mat, vec
from treadle.compiler.source import Launchable, source_of
from treadle.compiler.structs import field_names


def _hasattr(cx: Context, owner: Value, name: Value) -> bool:
    if not isinstance(name, str):
        raise LoweringError(f"hasattr takes a constant string, not {describe(name)}.")
    return has_attribute(cx, owner, name)


_FUNCTIONS: dict[object, Lowering] = {
    **python_builtins.FUNCTIONS,
    **math_functions.FUNCTIONS,
    **complex_functions.FUNCTIONS,
    hasattr: _hasattr,
    vec: rows.vector,
    mat: rows.matrix,
}


def _lowering_of(function: object) -> Lowering | None:
    if function in _FUNCTIONS:
        return _FUNCTIONS[function]
    from treadle.compiler.frontend import numpy_functions  # which most kernels never need

    return numpy_functions.FUNCTIONS.get(function)


def takes_index(callee: Value) -> bool:
    """Whether the second argument is an index, in which `-N` counts from the end."""
    return isinstance(callee, Intrinsic) and callee.name.startswith(("atomic.", "prefetch"))


def call(cx: Context, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
    """A call of anything but a `@td.func`."""
    if (result := cx.dialect.call(cx, callee, args, keywords)) is not NO_METHOD:
        return result
    return usual_call(cx, callee, args, keywords)


def usual_call(cx: Context, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
    """As `call`, whatever the dialect."""
    lower: Lowering
    owner: tuple[Value, ...] = ()
    if isinstance(callee, ir.Type):
        name, lower, owner = callee.name, _cast, (callee,)
    elif isinstance(callee, np.dtype) and callee.kind == "c":
        name, lower, owner = callee.name, complex_functions.cast, (callee,)
    elif isinstance(callee, Method):
        name, lower, owner = callee.name, callee.lower, (callee.owner,)
    elif isinstance(callee, Intrinsic):
        name, lower = repr(callee), intrinsics.lowering_of(callee.name)
    elif isinstance(callee, Callee) and (found := _lowering_of(callee)):
        name, lower = name_of(callee), found
        if (folded := math_functions.folded(cx, callee, args, keywords)) is not None:
            return folded
    elif isinstance(callee, type) and field_names(callee) is not None:
        return structs.construct(cx, callee, *args, **keywords)
    elif isinstance(callee, type) and issubclass(callee, IntEnum | IntFlag) and len(args) == 1:
        return _FUNCTIONS[int](cx, *args)
    else:
        raise LoweringError(_why_not(callee))
    return checked_call(cx, name, lower, owner, args, keywords)


def checked_call(
    cx: Context,
    name: str,
    lower: Lowering,
    owner: tuple[Value, ...],
    args: list[Value],
    keywords: dict[str, Value],
) -> Value:
    try:
        return lower(cx, *owner, *args, **keywords)
    except TypeError:
        signature = inspect.signature(lower)
        try:
            signature.bind(cx, *owner, *args, **keywords)
        except TypeError as error:
            shown = ", ".join(list(signature.parameters)[1 + len(owner) :])
            raise LoweringError(f"{name}({shown}): {error}.") from None
        raise


def _cast(cx: Context, type: ir.Type, value: Value = 0) -> Value:
    if isinstance(value, Tensor):
        return tuple_like(value, [_cast(cx, type, item) for item in value])
    return Scalar(convert(cx, value, type))


def _why_not(callee: Value) -> str:
    if isinstance(callee, Launchable):
        name = source_of(callee).name
        return f"{name} is a kernel. Launch it as {name}[grid, block](...), or make it a @td.func."
    if not isinstance(callee, Callee):
        return f"{describe(callee)} cannot be called."
    name, module = (
        name_of(callee),
        "numpy" if isinstance(callee, np.ufunc) else callee.__module__ or "",
    )
    if module.startswith("numpy"):
        instead = "td.random.generator" if "random" in module else "math, or a loop over td.local"
        return f"NumPy's {name} cannot be called in a kernel. Use {instead}."
    if isinstance(callee, types.FunctionType) and not module.startswith("treadle."):
        return f"{name} is a plain Python function. Mark it with @td.func to call it in a kernel."
    return (
        f"{name} cannot be called in a kernel. Call it outside, and pass in the numbers or "
        "arrays that it gives."
    )
