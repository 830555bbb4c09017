"""Finds Metal's devices."""

from __future__ import annotations

import functools
import platform
from importlib import import_module
from typing import Any

from treadle.core import Device, PluginError

_OLDEST_MACOS = 13  # for version 3.0 of the language


def macos_version() -> int:
    """The major version, or 0 on another system."""
    version = platform.mac_ver()[0]
    if version == "10.16":  # what any later one tells a Python that was built for an older one
        return int(platform.release().partition(".")[0]) - 9
    return int(version.partition(".")[0] or 0)


@functools.cache
def framework() -> Any:
    if not macos_version():
        raise PluginError("Metal exists only on macOS", "Use another back end on this system.")
    if macos_version() < _OLDEST_MACOS:
        raise PluginError(f"this back end needs macOS {_OLDEST_MACOS} or later", "Update macOS.")
    try:
        return import_module("Metal")
    except ImportError as error:
        remedy = "Install pyobjc-framework-Metal."
        raise PluginError(f"PyObjC's Metal cannot be imported ({error})", remedy) from None


def autorelease_pool() -> Any:
    """Command buffers and encoders are autoreleased, and no run loop is there to free them."""
    return import_module("objc").autorelease_pool()


@functools.cache
def native_devices() -> tuple[Any, ...]:
    # MTLCreateSystemDefaultDevice finds none in a process that has not loaded CoreGraphics.
    found = tuple(framework().MTLCopyAllDevices() or ())
    if not found:
        raise PluginError("Metal found no GPU", "A virtual machine may have none.")
    return found


def list_devices() -> list[Device]:
    return [
        Device(
            id=number,
            name=str(native.name()),
            backend="metal",
            memory_mb=native.recommendedMaxWorkingSetSize() >> 20,
            kind="integrated" if native.hasUnifiedMemory() else "discrete",
            priority=10,  # above the same GPU through WebGPU or OpenCL
            supports_fp16=True,
            supports_int8=True,
            driver_version=f"macOS {platform.mac_ver()[0]}",
        )
        for number, native in enumerate(native_devices())
    ]
