"""Dicts, whose keys are constants."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Mapping:
    """What a dict is in a kernel. A key that is known only at run time is compared with each."""

    _keys: tuple[Any, ...]
    _values: tuple[Any, ...]

    def keys(self) -> Any:
        return self._keys

    def values(self) -> Any:
        return self._values

    def items(self) -> Any:
        return zip(self._keys, self._values, strict=True)

    def get(self, key: Any, default: Any = None) -> Any:
        for each, value in self.items():
            if each == key:
                return value
        return default

    def __getitem__(self, key: Any) -> Any:
        for each, value in self.items():
            if each == key:
                return value
        assert False, f"the key {key!r} is not in the dict"  # noqa: B011

    def __len__(self) -> int:
        return len(self._keys)
