"""What the `treadle_backend` hook gives."""

from __future__ import annotations

from treadle.core import ArgumentError, Device, DeviceNotFoundError
from treadle.runtime.driver import Backend, CodeGenerator, Driver
from treadle_webgpu.generator import Generator
from treadle_webgpu.layout import Features

_ARCHITECTURES = {
    "core": Features(),
    "native": Features(
        int64=True,
        float64=True,
        atomics64=True,
        float_atomics=True,
        subgroup_size=32,
        strong_cas=True,
        fused_fma=True,
        immediate_bytes=128,
        storage_bindings=64,
    ),
}


class WebGpuBackend(Backend):
    def generator(self, architecture: str | None) -> CodeGenerator:
        features = _ARCHITECTURES.get(architecture or "native")
        if features is None:
            raise ArgumentError(
                f"The target is webgpu:{architecture}, but must be webgpu:native (wgpu's "
                "extensions; the default) or webgpu:core (standard WGSL)."
            )
        return Generator(features)

    def open(self, device: Device) -> Driver:
        from treadle_webgpu import devices, driver

        adapters = devices.usable_adapters()
        if not 0 <= device.id < len(adapters):
            raise DeviceNotFoundError(f"There is no {device}. `treadle devices` lists the devices.")
        return driver.Driver(adapters[device.id])
