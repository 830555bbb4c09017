"""Lets a released NamedTuple gain fields without breaking the programs that unpack it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type[tuple[Any, ...]])


def released_with(count: int) -> Callable[[_Class], _Class]:
    """It is a sequence of its first `count` fields, while all later ones have their defaults."""

    def decorate(cls: Any) -> Any:
        defaults = tuple(cls._field_defaults[name] for name in cls._fields[count:])

        def items(self: Any) -> tuple[Any, ...]:
            every = tuple(tuple.__iter__(self))
            return every[:count] if every[count:] == defaults else every

        cls.__iter__ = lambda self: iter(items(self))
        cls.__len__ = lambda self: len(items(self))
        cls.__getitem__ = lambda self, index: items(self)[index]
        # NamedTuple's own versions of these expect to iterate over every field.
        cls._make = classmethod(lambda kind, values: kind(*values))
        cls._replace = lambda self, **changes: type(self)(**self._asdict() | changes)
        cls.__replace__ = cls._replace
        return cls

    return decorate
