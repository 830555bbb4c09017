"""The entry module. It imports nothing heavy until a hook is called."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.core import Device, hookimpl

if TYPE_CHECKING:
    from treadle.runtime.driver import Backend

TREADLE_PLUGIN_API = 1


@hookimpl
def treadle_devices() -> list[Device]:
    from treadle_opencl.devices import describe, native_devices

    return [describe(number, native) for number, native in enumerate(native_devices())]


@hookimpl
def treadle_backend() -> Backend:
    from treadle_opencl.backend import OpenCLBackend

    return OpenCLBackend()
