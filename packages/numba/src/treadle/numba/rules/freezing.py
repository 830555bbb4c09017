"""Copies a function with the globals that it has now, which is what Numba compiles in."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from treadle.compiler.frontend.dialects import Foreign
from treadle.compiler.language import Func
from treadle.compiler.structs import made
from treadle.numba.rules.closures import lift
from treadle.numba.types import Type

_ABOUT_MODULE = "__name__", "__file__", "__builtins__"


class Frozen(Func):
    """`result` is the type that its signature gives what it returns."""

    def __init__(self, func: Func, result: Type | None = None) -> None:
        fn = func.fn
        names, seen = {*_names_in(fn.__code__), *_ABOUT_MODULE}, dict[int, Any]()
        scope = {n: _frozen(fn.__globals__[n], names, seen) for n in names if n in fn.__globals__}
        cells = tuple(CellType() for _ in fn.__closure__ or ())
        for new, old in zip(cells, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                new.cell_contents = _frozen(old.cell_contents, names, seen)
        copy = FunctionType(fn.__code__, scope, fn.__name__, fn.__defaults__, cells)
        copy.__kwdefaults__ = fn.__kwdefaults__
        super().__init__(copy)
        self.texts = func.texts + self.texts
        self.result = result
        lift(self)


class Module(Foreign):
    """A module, with those of its attributes that a function names."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.members: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"the module {self.module.__name__}"


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _frozen(value: Any, names: set[str], seen: dict[int, Any]) -> Any:
    if isinstance(value, ModuleType):
        if id(value) not in seen:
            module = seen[id(value)] = Module(value)
            members = vars(value)
            module.members = {n: _frozen(members[n], names, seen) for n in names if n in members}
        return seen[id(value)]
    if isinstance(value, np.ndarray | np.void) and not hasattr(value, "copy_to_host"):
        return read_only(value)
    if isinstance(value, tuple):
        fields = tuple(tuple.__iter__(value))
        items = [_frozen(item, names, seen) for item in fields]
        return made(type(value), items) if any(map(operator.is_not, items, fields)) else value
    return value


def read_only(values: Any) -> Any:
    """A copy. That of a record has no axes."""
    copy = np.array(values, order="C")
    copy.flags.writeable = False
    return copy
