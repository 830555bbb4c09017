"""The entry module. It imports PyObjC only when a hook is called on macOS."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from treadle.core import hookimpl

TREADLE_PLUGIN_API = 1


@hookimpl
def treadle_devices() -> Any:
    return import_module("treadle_metal.devices").list_devices()


@hookimpl
def treadle_backend() -> Any:
    return import_module("treadle_metal.backend").MetalBackend()
