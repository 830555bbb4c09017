"""The entry module. Listing devices imports CuPy only where AMD's kernel driver is loaded."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from treadle.core import hookimpl

TREADLE_PLUGIN_API = 1


@hookimpl
def treadle_devices() -> Any:
    return import_module("treadle_rocm.devices").list_devices()


@hookimpl
def treadle_backend() -> Any:
    return import_module("treadle_rocm.backend").RocmBackend()
