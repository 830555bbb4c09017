"""The entry module. It imports LLVM only once a kernel is to run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.core import Device, hookimpl

if TYPE_CHECKING:
    from treadle.runtime.driver import Backend

TREADLE_PLUGIN_API = 1


@hookimpl
def treadle_devices() -> list[Device]:
    from treadle_cpu import machine

    return [
        Device(
            id=0,
            name=machine.processor_name(),
            backend="cpu",
            memory_mb=machine.memory_bytes() >> 20,
            compute_units=machine.thread_count(),
            kind="cpu",
            supports_fp16=True,
            supports_int8=True,
        )
    ]


@hookimpl
def treadle_backend() -> Backend:
    from treadle_cpu.driver import CpuBackend

    return CpuBackend()
