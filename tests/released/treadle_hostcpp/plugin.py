"""The entry module. Treadle imports it to list devices, so it stays light."""

from __future__ import annotations

import shutil
from typing import TYPE_CHECKING

from treadle.core import Device, PluginError, hookimpl

if TYPE_CHECKING:
    from treadle.runtime.driver import Backend

TREADLE_PLUGIN_API = 1


def find_compiler() -> str:
    if found := shutil.which("g++") or shutil.which("clang++"):
        return found
    raise PluginError("no C++ compiler is on PATH", "Install g++ 11 or later, or clang++.")


@hookimpl
def treadle_devices() -> list[Device]:
    name = f"Coroutines built by {find_compiler()}"
    return [Device(id=0, name=name, backend="hostcpp", compute_units=1, kind="simulator")]


@hookimpl
def treadle_backend() -> Backend:
    from treadle_hostcpp.driver import HostBackend

    return HostBackend()
