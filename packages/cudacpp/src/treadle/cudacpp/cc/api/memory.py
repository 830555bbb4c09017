"""The program's allocations, by address."""

from __future__ import annotations

import ctypes
import mmap
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from treadle.core import ArgumentError
from treadle.cudacpp.address_table import AddressTable
from treadle.cudacpp.addresses import ALIGNMENT, AddressSpace
from treadle.cudacpp.cc.api.calls import Code, CudaError, answer, call, require
from treadle.cudacpp.cc.api.device import Device
from treadle.cudacpp.cc.api.streams import Streams, Work
from treadle.runtime import Array, asarray, extend, zeros
from treadle.runtime.internal import HostArray, host, share

# Where an address space puts arrays. Nothing is mapped there, so host code that follows a device
# pointer faults, as it would on a GPU.
_DEVICE_ADDRESSES = range(1 << 44, 5 << 44)
_GAP = ALIGNMENT  # the least that it leaves between two of them
_REMEMBERED_FREES = 4096


class Kind(IntEnum):
    """cudaMemoryType."""

    UNREGISTERED = 0
    HOST = 1
    DEVICE = 2
    MANAGED = 3


@dataclass(eq=False)
class Allocation:
    """`on_host` has the bytes of pinned or managed memory. `is_lent`: no call allocated it."""

    address: int
    nbytes: int
    kind: Kind
    on_device: Array | None = None
    on_host: HostArray | None = None
    is_lent: bool = False
    views: dict[np.dtype[Any], Any] = field(default_factory=dict)  # of all of it

    def elements(self, address: int, count: int, dtype: np.dtype[Any]) -> Any:
        """As a launch takes them. It copies a NumPy array to the device, and back."""
        whole = self.on_host if self.on_device is None else self.on_device
        assert whole is not None
        start = address - self.address
        return whole[start : start + count * dtype.itemsize].view(dtype)

    def strided(self, address: int, dtype: Any, shape: Sequence[int], steps: Sequence[int]) -> Any:
        """Steps count elements. Refuses a view that leaves the allocation."""
        count = span_of(shape, steps)
        require(address + count * dtype.itemsize <= self.address + self.nbytes)
        require(min(steps) >= 0 and address % dtype.itemsize == 0)
        flat = self.elements(address, count, dtype)
        if isinstance(flat, Array):
            return extend.view(flat, shape, steps)
        return np.lib.stride_tricks.as_strided(flat, shape, [n * dtype.itemsize for n in steps])


def span_of(shape: Sequence[int], steps: Sequence[int]) -> int:
    return 1 + sum((count - 1) * step for count, step in zip(shape, steps, strict=True))


class Memory:
    def __init__(self, device: Device, streams: Streams) -> None:
        self._device, self._streams = device, streams
        self.space = AddressSpace()
        self.mirrored: list[Allocation] = []  # host memory of which the device has a copy
        self._freed: deque[range] = deque(maxlen=_REMEMBERED_FREES)
        # The space knows more, such as variables and arguments that no call gave an address.
        self._live = AddressTable[Allocation]()
        self._used = 0

    def clear(self) -> None:
        for allocation in self._live.all():
            self.remove(allocation)
        self.space, self.mirrored = AddressSpace(), []

    def find(self, address: int) -> Allocation | None:
        """The allocation that holds this address, or ends at it."""
        return self._live.starting_at(address) or self._live.holding(address)

    def find_next(self, address: int) -> Allocation | None:
        """One just after an address that `find` does not know. Code that counts from 1 has such."""
        near = self._live.overlapping(address, _GAP)
        return near[0] if near and self.is_device_address(near[0].address) else None

    def is_device_address(self, address: int) -> bool:
        return address in _DEVICE_ADDRESSES

    def explain(self, address: int) -> str:
        """What an address is that no allocation holds."""
        if any(address in each for each in self._freed):
            return "memory that has been freed"
        if self.is_device_address(address):
            return "no allocation"
        return "the host's memory. Copy the data to memory from cudaMalloc"

    def mirror(self, allocation: Allocation) -> Array:
        """Host memory as an array on the device: a copy, unless the device can address it."""
        if allocation.on_device is None:
            allocation.on_device = asarray(allocation.on_host, self._device.runtime)
            allocation.views.clear()
            self.mirrored.append(allocation)
        return allocation.on_device

    @cached_property
    def empty_array(self) -> Array:
        return zeros(0, np.uint8, self._device.runtime)

    def add_array(self, array: Array, is_lent: bool = False) -> Allocation:
        """No address is used twice, so a use after free is noticed."""
        address = self.space.address_of(array)
        require(address + array.nbytes in _DEVICE_ADDRESSES, Code.MEMORY_ALLOCATION)
        return self._add(Allocation(address, array.nbytes, Kind.DEVICE, array, None, is_lent))

    def add_host(self, address: int, size: int, kind: Kind, owner: object = None) -> Allocation:
        on_host = host.bytes_at(address, size, owner)
        self.space.address_of(on_host)
        on_device = share(on_host, self._device.runtime)
        return self._add(Allocation(address, size, kind, on_device, on_host, owner is None))

    def _add(self, allocation: Allocation) -> Allocation:
        self._live.add(allocation)
        self._used += allocation.nbytes * (allocation.kind is not Kind.HOST)
        return allocation

    def remove(self, allocation: Allocation) -> None:
        self._live.remove(allocation)
        with suppress(ArgumentError):  # it may know pinned memory as part of a larger whole
            self.space.remove(allocation.address)
        self._used -= allocation.nbytes * (allocation.kind is not Kind.HOST)
        if not allocation.is_lent:
            self._freed.append(range(allocation.address, allocation.address + allocation.nbytes))

    @call
    def allocate(self, pointer: int, size: int, kind: int) -> None:
        """Zeros, so that a program that reads what it never wrote does the same on each run."""
        answer(pointer, 0)
        require(0 <= size <= self._device.total_bytes - self._used, Code.MEMORY_ALLOCATION)
        if not size:
            return
        if kind == Kind.DEVICE:
            made = self.add_array(zeros(size, np.uint8, self._device.runtime))
        else:
            try:  # the extra byte keeps its end from being the start of another
                pages = mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE)
            except OSError:
                raise CudaError(Code.MEMORY_ALLOCATION) from None
            start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
            made = self.add_host(start, size, Kind(kind), pages)
        answer(pointer, made.address)

    @call
    def allocate_in_stream(self, pointer: int, size: int, stream: int) -> None:
        self._streams.refuse_capture(stream)
        self.allocate(pointer, size, Kind.DEVICE)

    @call
    def free(self, address: int, is_host: int) -> None:
        self._device.wait()
        self._release(address, bool(is_host))

    @call
    def free_in_stream(self, address: int, stream: int) -> None:
        self._streams.refuse_capture(stream)
        self._release(address, False)

    def _release(self, address: int, is_host: bool) -> None:
        if address:
            found = self._live.starting_at(address)
            if found is None or found.is_lent or (found.kind is Kind.HOST) != is_host:
                raise CudaError(Code.INVALID_VALUE)
            self.remove(found)

    @call
    def pin(self, address: int, size: int) -> None:
        require(address and size > 0 and not self.is_device_address(address))
        require(not self._live.overlapping(address, size), Code.HOST_MEMORY_ALREADY_REGISTERED)
        self.add_host(address, size, Kind.HOST)

    @call
    def unpin(self, address: int) -> None:
        found = self._live.starting_at(address)
        if found is None or not found.is_lent or found.kind is not Kind.HOST:
            raise CudaError(Code.HOST_MEMORY_NOT_REGISTERED)
        self._device.wait()
        self.remove(found)

    @call
    def memory_info(self, free: int, total: int) -> None:
        answer(free, self._device.total_bytes - self._used)
        answer(total, self._device.total_bytes)

    @call
    def memory_type(self, kind: int, address: int) -> None:
        found = self.find(address)
        is_inside = found and address < found.address + found.nbytes
        answer(kind, found.kind if found and is_inside else Kind.UNREGISTERED, type=ctypes.c_int)

    def run_mirrored(self, work: Work) -> None:
        """Brings the device's copies of host memory up to date before work, and the host after."""
        for each in self.mirrored:
            self.mirror(each).copy_from(each.on_host)
        work()
        if self.mirrored and self._device.settle():
            for each in self.mirrored:
                assert each.on_host is not None
                each.on_host[:] = self.mirror(each).numpy()
