"""Notices when a global, a closure's value or an attribute that was compiled in has changed."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

MISSING: Any = object()
_Guard = tuple[Any, str, Any, str]  # a scope or an owner, a name in it, its value, and a label


class Guards:
    """The Python objects that were compiled in, and where each was found. Each is read once."""

    def __init__(self) -> None:
        self._items: dict[tuple[int, str], _Guard] = {}
        self._attributes: dict[tuple[int, str], _Guard] = {}

    def item(self, scope: dict[str, Any], key: str, label: str) -> Any:
        guard = scope, key, scope.get(key, MISSING), label
        return self._items.setdefault((id(scope), key), guard)[2]

    def attribute(self, owner: Any, name: str, label: str) -> Any:
        if (id(owner), name) not in self._attributes:
            self._attributes[id(owner), name] = owner, name, getattr(owner, name, MISSING), label
        return self._attributes[id(owner), name][2]

    def cell(self, cell: types.CellType, label: str) -> Any:
        try:
            return self.attribute(cell, "cell_contents", label)
        except ValueError:
            return MISSING

    def checker(self) -> GuardCheck:
        return GuardCheck(self._items.values(), self._attributes.values())


class GuardCheck:
    def __init__(self, items: Iterable[_Guard], attributes: Iterable[_Guard]) -> None:
        self.items, self.attributes = tuple(items), tuple(attributes)

    def __call__(self) -> str | None:
        """The label of something that has changed."""
        for scope, key, value, label in self.items:
            if scope.get(key, MISSING) is not value:
                return label
        try:
            for owner, name, value, label in self.attributes:
                if getattr(owner, name) is not value:
                    return label
        except (AttributeError, ValueError):  # it was deleted
            return label
        return None

    def conditions(self, known_as: Callable[[object], str]) -> Iterator[str]:
        """Python expressions that all hold while nothing has changed. Else one may also raise."""
        for scope, key, value, _ in self.items:
            if value is MISSING:
                yield f"{key!r} not in {known_as(scope)}"
            else:
                yield f"{known_as(scope)}[{key!r}] is {known_as(value)}"
        for owner, name, value, _ in self.attributes:
            yield f"{known_as(owner)}.{name} is {known_as(value)}"
