"""Checks of plain arguments, and the wording of ranks."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterable
from numbers import Real
from typing import Any

from treadle.core import ArgumentError, MeshError

DEFAULT_TIMEOUT = 300.0
_LONGEST_TIMEOUT = 1e6  # what every library's clock can hold
_LISTED_RANKS = 16


def integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentError(f"{name} is {value!r}, but must be an integer.")
    return operator.index(value)


def count(value: Any, name: str) -> int:
    number = integer(value, name)
    if number < 1:
        raise ArgumentError(f"{name} is {number}, but must be at least 1.")
    return number


def rank_among(size: int, value: Any, name: str) -> int:
    rank = integer(value, name)
    if not 0 <= rank < size:
        raise MeshError(f"{name} is {rank}, but the ranks are 0 to {size - 1}.")
    return rank


def seconds(timeout: Any) -> float:
    """The timeout that was given, else TREADLE_MESH_TIMEOUT, else the default."""
    name, value = "timeout", timeout
    if timeout is None:
        name = "TREADLE_MESH_TIMEOUT"
        timeout = os.environ.get(name, "").strip() or DEFAULT_TIMEOUT
        try:
            value = float(timeout)
        except ValueError:
            value = math.nan
    if not isinstance(value, Real) or not float(value) > 0:
        raise ArgumentError(f"{name} is {timeout!r}, but must be a positive number of seconds.")
    return min(float(value), _LONGEST_TIMEOUT)


def name_ranks(ranks: Iterable[int]) -> str:
    """As in "rank 1" or "ranks 0, 2"."""
    ordered = sorted(set(ranks))
    text = ", ".join(map(str, ordered[:_LISTED_RANKS]))
    if len(ordered) > _LISTED_RANKS:
        text += f" and {len(ordered) - _LISTED_RANKS} more"
    return f"rank {text}" if len(ordered) == 1 else f"ranks {text}"
