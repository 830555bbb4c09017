"""The entry point. wgpu is imported only when devices are listed or opened."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.core import Device, hookimpl

if TYPE_CHECKING:
    from treadle.runtime.driver import Backend

TREADLE_PLUGIN_API = 1


@hookimpl
def treadle_devices() -> list[Device]:
    from treadle_webgpu.devices import list_devices

    return list_devices()


@hookimpl
def treadle_backend() -> Backend:
    from treadle_webgpu.backend import WebGpuBackend

    return WebGpuBackend()
