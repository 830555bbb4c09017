"""Notices a change to a global, a closure's value, an attribute or a list that was compiled in."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

MISSING: Any = object()
_Guard = tuple[Any, str, Any, str]  # a scope or an owner, a name in it, its value, and a label
_Contents = tuple[Any, list[Any], str]  # a list or a dict, what it held, and a label


class Guards:
    """The Python objects that were compiled in, and where each was found. Each is read once."""

    def __init__(self) -> None:
        self._items: dict[tuple[int, str], _Guard] = {}
        self._attributes: dict[tuple[int, str], _Guard] = {}
        self._containers: list[_Contents] = []

    def item(self, scope: Mapping[str, Any], key: str, label: str) -> Any:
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

    def contents(self, container: list[Any] | dict[Any, Any], label: str) -> None:
        self._containers.append((container, list(_held(container)), label))

    def checker(self) -> GuardCheck:
        return GuardCheck(self._items.values(), self._attributes.values(), self._containers)


def _held(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else container


def _still_holds(container: Any, held: list[Any]) -> bool:
    now = _held(container)
    return len(now) == len(held) and all(map(operator.is_, now, held))


class GuardCheck:
    def __init__(
        self, items: Iterable[_Guard], attributes: Iterable[_Guard], containers: Iterable[_Contents]
    ) -> None:
        self.containers = tuple(containers)
        self.items, self.attributes = tuple(items), tuple(attributes)

    def __call__(self) -> str | None:
        """The label of something that has changed."""
        for scope, key, value, label in self.items:
            if scope.get(key, MISSING) is not value:
                return label
        try:
            for owner, name, value, label in self.attributes:
                if getattr(owner, name, MISSING) is not value:
                    return label
        except ValueError:  # a closure's variable was deleted
            return label
        for container, held, label in self.containers:
            if not _still_holds(container, held):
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
            if value is MISSING:
                yield f"not {known_as(hasattr)}({known_as(owner)}, {name!r})"
            else:
                yield f"{known_as(owner)}.{name} is {known_as(value)}"
        for container, held, _ in self.containers:
            yield f"{known_as(_still_holds)}({known_as(container)}, {known_as(held)})"
