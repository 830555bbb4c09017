"""The entry module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.core import Device, hookimpl

if TYPE_CHECKING:
    from treadle.runtime.driver import Backend

TREADLE_PLUGIN_API = 1
MEMORY_MB = 1024


@hookimpl
def treadle_devices() -> list[Device]:
    name = "Python simulator"
    return [Device(0, name, "sim", memory_mb=MEMORY_MB, compute_units=1, kind="simulator")]


@hookimpl
def treadle_backend() -> Backend:
    from treadle_sim.driver import SimBackend

    return SimBackend()
