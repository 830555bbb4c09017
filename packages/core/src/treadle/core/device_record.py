"""What is known about a device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from treadle.core.errors import ArgumentError

# In the order of preference for the default device.
DeviceKind = Literal["discrete", "integrated", "cpu", "other", "software", "simulator"]
DEVICE_KINDS: tuple[DeviceKind, ...] = get_args(DeviceKind)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Device:
    """A device that a plugin offers. Devices are equal when their `backend` and `id` are.

    `kind` ranks devices when none is asked for, and the higher `priority` wins within a kind.
    What the plugin does not know is None. `utilization` (percent) and `temperature` (Celsius)
    are readings from when the device was listed.
    """

    id: int
    name: str
    backend: str
    memory_mb: int = 0
    compute_units: int = 0
    kind: DeviceKind = "other"
    priority: int = 0
    supports_fp16: bool = False
    supports_int8: bool = False
    pci_id: str | None = None
    uuid: str | None = None
    partition_id: str | None = None
    driver_version: str | None = None
    cuda_version: str | None = None
    compute_capability: tuple[int, int] | None = None
    utilization: float | None = None
    temperature: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in DEVICE_KINDS:
            raise ArgumentError(f"kind is {self.kind!r}, but must be one of {DEVICE_KINDS}.")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Device):
            return NotImplemented
        return self.id == other.id and self.backend == other.backend

    def __hash__(self) -> int:
        return hash((self.backend, self.id))

    def __str__(self) -> str:
        return f"{self.backend}:{self.id}"

    def __repr__(self) -> str:
        return f"<Device {self} {self.name!r}>"


Device.__module__ = "treadle.core"  # pickles name it, so it is the public one
