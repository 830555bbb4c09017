"""Finds what lowers a call."""

from __future__ import annotations

import inspect
import math
import types

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import intrinsics, math_functions, python_builtins
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.values import (
    Lowering,
    LoweringError,
    Method,
    Scalar,
    Value,
    describe,
    is_kernel,
)
from treadle.compiler.language import Intrinsic

_FUNCTIONS = python_builtins.FUNCTIONS | math_functions.FUNCTIONS


def takes_index(callee: Value) -> bool:
    """Whether the second argument is an index, in which `-N` counts from the end."""
    return isinstance(callee, Intrinsic) and callee.name.startswith(("atomic.", "prefetch"))


def call(cx: Context, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
    """A call of anything but a `@td.func`."""
    lower: Lowering
    owner: tuple[Value, ...] = ()
    if isinstance(callee, ir.Type):
        name, lower, owner = callee.name, _cast, (callee,)
    elif isinstance(callee, Method):
        name, lower, owner = callee.name, callee.lower, (callee.owner,)
    elif isinstance(callee, Intrinsic):
        name, lower = repr(callee), intrinsics.lowering_of(callee.name)
    elif callable(callee) and callee in _FUNCTIONS:
        name, lower = callee.__name__, _FUNCTIONS[callee]
        if (folded := math_functions.folded(cx, callee, args, keywords)) is not None:
            return folded
    elif isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
        return _named_tuple(callee, args, keywords)
    else:
        raise LoweringError(_why_not(callee))
    try:
        return lower(cx, *owner, *args, **keywords)
    except TypeError:
        _explain_mismatch(name, lower, [cx, *owner], args, keywords)
        raise


def _explain_mismatch(
    name: str,
    lower: Lowering,
    hidden: list[Value],
    args: list[Value],
    keywords: dict[str, Value],
) -> None:
    signature = inspect.signature(lower)
    try:
        signature.bind(*hidden, *args, **keywords)
    except TypeError as error:
        shown = ", ".join(list(signature.parameters)[len(hidden) :])
        raise LoweringError(f"{name}({shown}): {error}.") from None


def _cast(cx: Context, type: ir.Type, value: Value = 0) -> Scalar:
    return Scalar(convert(cx, value, type))


def _named_tuple(kind: type, args: list[Value], keywords: dict[str, Value]) -> Value:
    try:
        return kind(*args, **keywords)
    except TypeError as error:
        raise LoweringError(f"{error}.") from None


def _why_not(callee: Value) -> str:
    if is_kernel(callee):
        name = callee.name
        return f"{name} is a kernel. Launch it as {name}[grid, block](...), or make it a @td.func."
    if not callable(callee):
        return f"{describe(callee)} cannot be called."
    name, module = callee.__name__, getattr(callee, "__module__", None) or ""
    if isinstance(callee, np.ufunc) or module.startswith("numpy"):
        plain = name.replace("arc", "a", 1)
        if hasattr(math, plain):
            return f"kernels cannot call NumPy. Use math.{plain}."
        return (
            "kernels cannot call NumPy. Use math's functions on elements, and td.local for arrays."
        )
    if isinstance(callee, types.FunctionType) and not module.startswith("treadle."):
        return f"{name} is a plain Python function. Mark it with @td.func to call it in a kernel."
    return f"{name} cannot be called in a kernel. Call it outside, and pass the result in."
