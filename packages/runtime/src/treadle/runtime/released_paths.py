"""Keeps the modules that the first release's pickles name, now that their contents have moved."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType

# Arrays name the first. The others hold results and errors, which users may have stored too.
_MOVED = {
    "exchange": "arrays.exchange",
    "layout": "formats.layout",
    "failures": "execution.failures",
    "memory": "execution.memory",
    "analysis": "tools.analysis",
    "multiprocessors": "tools.occupancy",
    "profiling": "tools.profiling",
    "timing": "tools.timing",
}


class _Moved(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # tools that look at every module must not import these
            raise AttributeError(name)
        package, _, old = self.__name__.rpartition(".")
        return getattr(import_module(f"{package}.{_MOVED[old]}"), name)


def register() -> None:
    for old in _MOVED:
        name = f"{__package__}.{old}"
        sys.modules[name] = _Moved(name)
