"""The adapters that can be trusted with kernels, as Treadle's devices."""

from __future__ import annotations

import re

from treadle.core import Device, PluginError
from treadle_webgpu import native

_INSTALL = (
    "Install the GPU's Vulkan driver, or lavapipe from Mesa 25 or later to run without a GPU "
    "(scripts/install-software-drivers in Treadle's repository does that)."
)


def usable_adapters() -> list[native.Adapter]:
    """In the order of their devices' ids."""
    found = native.adapters()
    if not found:
        raise PluginError("wgpu found no Vulkan, Metal or Direct3D 12 adapter", _INSTALL)
    usable = [adapter for adapter in found if not _is_faulty(adapter)]
    if not usable:
        raise PluginError(
            f"its only adapter, {found[0].name} from {found[0].driver}, silently ends loops "
            "after 65,535 iterations",
            _INSTALL,
        )
    return usable


def list_devices() -> list[Device]:
    return [
        Device(
            id=number,
            name=f"{adapter.name} ({adapter.api})",
            backend="webgpu",
            kind=adapter.kind,
            # A GPU's own backend comes first, and on Windows Vulkan has more features.
            priority=-2 if adapter.api == "Direct3D 12" else -1,
            driver_version=adapter.driver or None,
        )
        for number, adapter in enumerate(usable_adapters())
    ]


def _is_faulty(adapter: native.Adapter) -> bool:
    """Old versions of lavapipe are. Trying one takes time, so recent ones are trusted."""
    mesa = re.search(r"Mesa (\d+)\.", adapter.driver)
    if "llvmpipe" not in adapter.name or (mesa and int(mesa[1]) >= 25):
        return False
    from treadle_webgpu.probes import cuts_loops_short

    return cuts_loops_short(adapter)
