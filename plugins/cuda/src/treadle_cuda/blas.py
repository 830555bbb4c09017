"""The entry point through which treadle.blas finds cuBLASLt."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from treadle.core import hookimpl

TREADLE_PLUGIN_API = 1


@hookimpl
def treadle_blas_providers(runtime: Any) -> list[Any]:
    if runtime.device.backend != "cuda":
        return []
    return [import_module("treadle_cuda.provider").CublasLtProvider(runtime)]
