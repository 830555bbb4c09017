"""Lists the devices that HIP shows this process, with what the amdgpu driver adds in sysfs.

HIP applies HIP_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES itself.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from treadle.core import Device, PluginError
from treadle.core.extras import add_extra

ROOT = Path("/")


def how_to_install() -> str:
    return f"Install ROCm 7, and remove any other build of CuPy. {add_extra('rocm')}"


def list_devices() -> list[Device]:
    # WSL has /dev/dxg in its place, for any maker's GPU.
    in_wsl = (ROOT / "dev/dxg").exists() and (ROOT / "opt/rocm").exists()
    if not ((ROOT / "dev/kfd").exists() or in_wsl):
        remedy = "Install ROCm on Linux with an AMD GPU; give a container /dev/kfd and /dev/dri."
        raise PluginError("AMD's compute driver was not found (there is no /dev/kfd)", remedy)
    from treadle.cupy.context import import_cupy

    runtime = import_cupy("cupy_backends.cuda.api.runtime", how_to_install)
    if not runtime.is_hip:
        raise PluginError("the installed CuPy was built for CUDA", how_to_install())
    try:
        return [_describe(runtime, ordinal) for ordinal in range(runtime.getDeviceCount())]
    except runtime.CUDARuntimeError as error:
        remedy = "See what rocminfo says, and check HIP_VISIBLE_DEVICES and the group render."
        raise PluginError(f"HIP found no usable GPU ({error})", remedy) from None


def _describe(runtime: Any, ordinal: int) -> Device:
    properties = runtime.getDeviceProperties(ordinal)
    pci_id = runtime.deviceGetPCIBusId(ordinal).lower()
    folder = ROOT / "sys/bus/pci/devices" / pci_id
    sensors = sorted(folder.glob("hwmon/hwmon*/temp?_input"))
    serial, busy = _read(folder / "unique_id"), _read(folder / "gpu_busy_percent")
    millidegrees = next(filter(None, map(_read, sensors)), None)
    return Device(
        id=ordinal,
        name=(properties["name"] or properties["gcnArchName"]).decode(errors="replace"),
        backend="rocm",
        memory_mb=properties["totalGlobalMem"] >> 20,
        compute_units=properties["multiProcessorCount"],
        kind="integrated" if properties["integrated"] else "discrete",
        priority=10,  # above the same GPU through WebGPU or OpenCL
        supports_fp16=True,
        supports_int8=True,
        pci_id=pci_id,
        uuid=f"GPU-{serial}" if serial else None,
        driver_version=_read(ROOT / "sys/module/amdgpu/version"),
        compute_capability=(properties["major"], properties["minor"]),
        utilization=float(busy) if busy else None,
        temperature=float(millidegrees) / 1000 if millidegrees else None,
    )


def _read(file: Path) -> str | None:
    try:
        return file.read_text().strip()
    except OSError:  # a card lacks some files, and a sleeping one refuses others
        return None
