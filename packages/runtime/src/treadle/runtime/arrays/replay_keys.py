"""What tells one call of a replayed function from another."""

from __future__ import annotations

from typing import Any

import numpy as np

PLAIN = frozenset({int, bool, str, type(None), type, *(type(np.dtype(c)) for c in "?ilqfd")})


class Composite:
    """An argument that is made of arrays, such as a quantised weight.

    `_parts` is a NamedTuple of arrays and of immutable values that `==` tells apart. A function
    that reads any other attribute of the instance is not replayed.
    """

    _parts: Any


def key_of(value: Any) -> tuple[Any, ...] | None:
    """Tells apart what Python calls equal. None is for a value that may change unseen."""
    kind = type(value)
    if kind in PLAIN or isinstance(value, np.dtype):
        return kind, value
    if isinstance(value, tuple):
        parts = tuple(map(key_of, value))
        return None if None in parts else (kind, parts)
    if isinstance(value, float | complex | np.number | np.bool_):
        return kind, value if value and isinstance(value, float) else repr(value)
    return None
