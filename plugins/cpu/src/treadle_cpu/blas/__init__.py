"""The entry point through which treadle.blas finds the CPU's provider."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.core import hookimpl

if TYPE_CHECKING:
    from treadle.blas.provider import Provider
    from treadle.runtime import Runtime

TREADLE_PLUGIN_API = 1


@hookimpl
def treadle_blas_providers(runtime: Runtime) -> list[Provider]:
    if runtime.device.backend != "cpu":
        return []
    from treadle_cpu.blas.provider import CpuProvider

    return [CpuProvider(runtime.device.compute_units)]
