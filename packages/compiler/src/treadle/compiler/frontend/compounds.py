"""Vectors, complex numbers and frozen structs are tuples of classes of their own.

So they split into scalars, and merge where paths meet, as any tuple does.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, TypeGuard

from treadle.compiler.frontend.values import (
    Instance,
    Value,
)
from treadle.compiler.prelude.complexes import Complex
from treadle.compiler.structs import by_class, has_methods


class Fields(tuple["Value", ...]):
    """A struct that is no sequence. Each `model` has a subclass, from `fields_class`."""

    __slots__ = ()
    model: ClassVar[type]
    _fields: ClassVar[tuple[str, ...]]

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Value:
        """For a debugger, as is `__repr__`."""
        if name not in self._fields:
            raise AttributeError(name)
        return self[self._fields.index(name)]

    def __repr__(self) -> str:
        if self.model is Complex:
            return f"complex({self[0]!r}, {self[1]!r})"
        shown = ", ".join(f"{n}={v!r}" for n, v in zip(self._fields, self, strict=True))
        return f"{self.model.__name__}({shown})"


_FIELDS_CLASSES: dict[tuple[type, tuple[str, ...]], type[Fields]] = {}


def fields_class(model: type, names: tuple[str, ...]) -> type[Fields]:
    if (model, names) not in _FIELDS_CLASSES:
        members = {"__slots__": (), "model": model, "_fields": names}
        _FIELDS_CLASSES.setdefault((model, names), type(model.__name__, (Fields,), members))
    return _FIELDS_CLASSES[model, names]


class Listed(tuple["Value", ...]):
    """A list, which cannot be changed either."""

    __slots__ = ()


# A method of a struct. As a tuple, it keeps its owner's variables safe and merges them.
BoundMethod = fields_class(types.MethodType, ("function", "owner"))
_COMPLEX = fields_class(Complex, ("real", "imag"))


def fields_of(model: type) -> tuple[str, ...] | None:
    """None unless it is a named tuple's class."""
    return getattr(model, "_fields", None) if issubclass(model, tuple) else None


def model_of(value: Value) -> type | None:
    """The class whose methods a struct or a vector has."""
    if isinstance(value, Fields | Instance):
        return value.model
    is_struct = isinstance(value, tuple) and (has_methods(type(value)) or fields_of(type(value)))
    return type(value) if is_struct else None


def is_sequence(value: Value) -> TypeGuard[tuple[Value, ...]]:
    return isinstance(value, tuple) and not isinstance(value, Fields)


def is_complex(value: Value) -> TypeGuard[Fields]:
    return type(value) is _COMPLEX


def complex_of(real: Value, imag: Value) -> Fields:
    return _COMPLEX((real, imag))


def tuple_like(model: Sequence[object], items: Iterable[Value]) -> tuple[Value, ...]:
    """A tuple that keeps the class of a struct, a vector or a list."""
    if type(model) is not tuple and isinstance(model, tuple):
        return tuple.__new__(type(model), items)
    return tuple(items)


@by_class
def has_operators(model: type) -> bool:
    own = (name for each in model.__mro__ if each not in tuple.__mro__ for name in vars(each))
    return not {"__add__", "__radd__", "__mul__", "__rmul__", "__eq__", "__getitem__"}.isdisjoint(
        own
    )


def are_alike_tuples(a: tuple[Value, ...], b: tuple[Value, ...]) -> bool:
    """Whether one tuple can stand for both, with no operator changing its meaning."""
    if len(a) != len(b) or type(a) is type(b):
        return len(a) == len(b)
    return not any(isinstance(each, Fields) or has_operators(type(each)) for each in (a, b))


@functools.cache
def _bare(names: tuple[str, ...]) -> type[tuple[Value, ...]]:
    return type("tuple", (tuple,), {"__slots__": (), "_fields": names})


def tuple_like_all(
    models: Sequence[tuple[Value, ...]], items: Iterable[Value]
) -> tuple[Value, ...]:
    """A tuple that stands for any of `models`. It has only the fields or methods that all have."""
    if len(set(map(type, models))) == 1:
        return tuple_like(models[0], items)
    names = {fields_of(type(model)) for model in models}
    return _bare(only)(items) if len(names) == 1 and (only := names.pop()) else tuple(items)


def numbers_in(value: Value) -> list[Value]:
    """What nested tuples hold, in order."""
    if not isinstance(value, tuple):
        return [value]
    return [number for item in value for number in numbers_in(item)]


def with_numbers(model: Value, numbers: Iterator[Value]) -> Value:
    """The reverse of `numbers_in`."""
    if not isinstance(model, tuple):
        return next(numbers)
    return tuple_like(model, [with_numbers(item, numbers) for item in model])
