"""The entry point through which treadle.blas finds hipBLAS."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from treadle.core import hookimpl

TREADLE_PLUGIN_API = 1


@hookimpl
def treadle_blas_providers(runtime: Any) -> list[Any]:
    if runtime.device.backend != "rocm":
        return []
    return [import_module("treadle_rocm.provider").HipBlasProvider(runtime)]
