"""A function's parameters."""

from __future__ import annotations

import inspect
import types
from typing import Any

from treadle.compiler.source import Parameter
from treadle.compiler.structs import const_names
from treadle.core.errors import CompileError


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
    given, fixed = defaults(fn), const_names(fn, fn.__globals__)
    return tuple(Parameter(n, n in fixed, (given[n],) if n in given else ()) for n in names)


def defaults(fn: types.FunctionType) -> dict[str, Any]:
    positional = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    paired = zip(reversed(positional), reversed(fn.__defaults__ or ()), strict=False)
    return dict(paired) | (fn.__kwdefaults__ or {})
