"""The hook that lists devices. treadle.runtime adds the hooks that drive them."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.core.device_record import Device
from treadle.core.registry import PluginRegistry, hookspec


class DeviceHooks:
    @hookspec
    def treadle_devices(self) -> Sequence[Device]:
        """The plugin's devices, whose `backend` is the name of its entry point.

        Import the driver in here. Raise PluginError(reason, remedy) if it is unusable.
        """
        raise NotImplementedError


plugins = PluginRegistry("treadle", DeviceHooks, complete=False)
