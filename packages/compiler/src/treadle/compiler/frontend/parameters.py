"""A function's parameters, and the values that `Const` ones may take."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from typing import Any

import numpy as np

from treadle.compiler import language
from treadle.compiler.source import Parameter
from treadle.core.errors import ArgumentError, CompileError


def declared_parameters(fn: types.FunctionType) -> tuple[Parameter, ...]:
    """The parameters of a kernel."""
    code = fn.__code__
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise CompileError(
            "a kernel cannot take *args or **kwargs. Name each parameter.",
            code.co_filename,
            code.co_firstlineno,
        )
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given, fixed = defaults(fn), const_names(fn)
    return tuple(Parameter(n, n in fixed, (given[n],) if n in given else ()) for n in names)


def defaults(fn: types.FunctionType) -> dict[str, Any]:
    positional = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    paired = zip(reversed(positional), reversed(fn.__defaults__ or ()), strict=False)
    return dict(paired) | (fn.__kwdefaults__ or {})


def const_names(fn: types.FunctionType) -> frozenset[str]:
    """The parameters that are annotated as `Const`."""
    if sys.version_info >= (3, 14):
        import annotationlib

        notes = annotationlib.get_annotations(fn, format=annotationlib.Format.FORWARDREF)
    else:
        notes = fn.__annotations__
    return frozenset(name for name, note in notes.items() if _is_const(note, fn.__globals__))


def _is_const(annotation: Any, scope: dict[str, Any]) -> bool:
    if not isinstance(annotation, str):
        return annotation is language.Const
    first, *rest = parts = annotation.strip("'\"").partition("[")[0].split(".")
    if first not in scope:  # imported inside a function, where a postponed annotation cannot see
        return parts[-1] == "Const"
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), rest, scope[first])
    return found is language.Const


def constant_key(value: Any) -> object:
    """A dict key, equal for values that compile alike: 1, 1.0 and True differ, as do ±0.0."""
    kind = type(value)
    if kind is int or value is None:
        return value
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if isinstance(value, float):
        return float, value.hex()
    if isinstance(value, tuple):
        return kind, *map(constant_key, value)
    if isinstance(value, _BY_EQUALITY):
        return kind, value
    raise ArgumentError(
        f"a Const argument must be a number, dtype, string, tuple, None or @td.func, not "
        f"{kind.__name__}. Use a tuple for a list, or remove the Const annotation for an array."
    )


_BY_EQUALITY = (
    int,
    str,
    type,
    np.dtype,
    language.Func,
    language.Intrinsic,
    types.BuiltinFunctionType,
)
