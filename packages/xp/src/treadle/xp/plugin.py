"""Gives `Array` its operators and methods."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from treadle import xp
from treadle.core import ArgumentError, hookimpl
from treadle.xp import elementwise, indexing, products

TREADLE_PLUGIN_API = 1

_VERSIONS = ("2021.12", "2022.12", "2023.12", xp.__array_api_version__)


def _namespace(api_version: str | None) -> ModuleType:
    if api_version is not None and api_version not in _VERSIONS:
        raise ArgumentError(f"api_version is {api_version!r}, but must be one of {_VERSIONS}.")
    return xp


@hookimpl
def treadle_array_functions() -> dict[str, Callable[..., Any]]:
    in_place = elementwise.IN_PLACE | {"matmul": products.matmul_in_place}
    return {
        **{name: value for name, value in vars(xp).items() if callable(value)},
        **{f"{name} in place": function for name, function in in_place.items()},
        "getitem": indexing.getitem,
        "setitem": indexing.setitem,
        "namespace": _namespace,
    }
