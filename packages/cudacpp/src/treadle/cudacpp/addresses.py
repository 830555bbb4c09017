"""The allocations that pointers in memory may name, each at a 64-bit address."""

from __future__ import annotations

import random
import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from treadle.core import ArgumentError
from treadle.cudacpp.address_table import AddressTable
from treadle.runtime import Array
from treadle.runtime.extend import address_of
from treadle.runtime.internal import (
    HostArray,
    host,
    imported,
    is_foreign,
    lifetime_of,
    memory_of,
    start_of,
    weak_whole_of,
    whole_of,
)

ALIGNMENT = 256
_END = 2**47  # kernels number their own arrays above this
_MADE_UP = range(2**44, 2**45, 2**32)  # no system puts the host's memory here


class Pointer:
    """An argument that points `byte_offset` bytes into an array, and may reach all of it.

    The array has the parameter's type, or is uint8.
    """

    __slots__ = ("array", "byte_offset")

    def __init__(self, array: Any, byte_offset: int) -> None:
        self.array = array
        self.byte_offset = byte_offset


def array_in(value: Any) -> Any:
    return value.array if value.__class__ is Pointer else value


@dataclass(eq=False)
class Region:
    """One allocation. Unless it is `kept`, it is known only while its owner lives."""

    address: int
    nbytes: int
    writable: bool
    key: Hashable = None  # of Treadle's own memory. Other memory is at its real address
    kept: Array | None = None
    get: Any = None  # gives the bytes as an Array or a NumPy array, or None if they are gone

    def bytes(self) -> Array | HostArray | None:
        return self.kept if self.kept is not None else self.get()


class AddressSpace:
    """Gives allocations the addresses that kernels store in memory and load from it.

    It learns of the arguments and variables of each launch that does so, and keeps none of those
    alive. To share one between modules, assign it to their `address_space` before they launch.
    """

    heap_bytes: int = 16 << 20
    """The room for `new` and `malloc` in device code. Set it before they are first used."""

    def __init__(self) -> None:
        self._regions_lock = threading.RLock()
        self._is_used = False
        self._launch_state: Any = None  # `indirect_launch`'s, with the heap
        self._regions = AddressTable[Region]()
        self._by_key: dict[Hashable, Region] = {}
        self._dead: list[Region] = []
        # By chance, so that another space's pointers are unknown here.
        self._next = random.SystemRandom().choice(_MADE_UP)

    def add(self, address: int, array: Array) -> None:
        """Makes a whole allocation known at this address, and keeps it until `remove`.

        Leave a gap after each, or a pointer to its end counts as one to the next.
        """
        if not (
            isinstance(array, Array)
            and array.is_contiguous
            and array.nbytes == whole_of(array).size
        ):
            raise ArgumentError(f"add takes a td.Array that is a whole allocation, not {array!r}.")
        if address % ALIGNMENT or not 0 < address <= _END - array.nbytes:
            raise ArgumentError(
                f"The address is {address:#x}, but must be a positive multiple of {ALIGNMENT}, "
                f"and the array must end below {_END:#x}."
            )
        with self._regions_lock:
            self._forget_dead()
            key = memory_of(array)
            for other in (self._by_key.get(key), *self._regions.overlapping(address, array.nbytes)):
                if other:
                    raise ArgumentError(
                        f"This array, or part of its place at {address:#x}, already belongs to the "
                        f"allocation at {other.address:#x}. Remove that first."
                    )
            self._insert(Region(address, array.nbytes, array.writable, key, whole_of(array)))

    def remove(self, address: int) -> None:
        """Forgets the allocation that starts there. A kernel that then reaches it fails."""
        with self._regions_lock:
            if (region := self._regions.starting_at(address)) is None:
                raise ArgumentError(f"No allocation starts at {address:#x}.")
            self._remove(region)

    def address_of(self, array: Any) -> int:
        """The pointer to an array's first element. The array is known from now on."""
        with self._regions_lock:
            region, offset = self._locate(array_in(array))
        return region.address + offset + (array.byte_offset if isinstance(array, Pointer) else 0)

    def _locate(self, array: Any) -> tuple[Region, int]:
        """The allocation that an array is in, and the byte at which it starts. Hold the lock."""
        self._forget_dead()
        value = imported(array)
        if not isinstance(value, Array | np.ndarray):
            raise ArgumentError(f"A {type(array).__qualname__} is no array, so it has no address.")
        if not (value.is_contiguous if isinstance(value, Array) else value.flags.c_contiguous):
            raise ArgumentError("Only an array that is contiguous in C order has an address.")
        if isinstance(value, Array) and (region := self._by_key.get(memory_of(value))):
            return region, start_of(value)
        if isinstance(value, Array) and not is_foreign(value):
            whole = whole_of(value)
            region = Region(self._make_up(whole.size), whole.size, True, memory_of(value))
            region.get = weak_whole_of(value)
            self._learn(region, lifetime_of(value))
            return region, start_of(value)
        first = address_of(value) if isinstance(value, Array) else host.address_of(value)
        region = self._foreign(array, value, first)
        return region, first - region.address

    def _known(self) -> list[Region]:
        """In the order of their addresses. Hold the lock."""
        self._forget_dead()
        return self._regions.all()

    def _foreign(self, given: Any, value: Array | HostArray, first: int) -> Region:
        """Memory of another library's, of which any two views may overlap."""
        region, owner = _describe(given, value)
        met = self._regions.overlapping(region.address, region.nbytes)
        for other in met:
            covers = other.address <= first and first + value.nbytes <= other.address + other.nbytes
            if covers and other.key is None:
                return other
        end = region.address + region.nbytes
        if any(o.key or o.address < region.address or o.address + o.nbytes > end for o in met):
            raise ArgumentError(
                "This array overlaps another that the address space knows, and neither holds the "
                "other. Give address_of the array that holds them both first."
            )
        for other in met:
            self._remove(other)
        self._learn(region, owner)
        return region

    def _make_up(self, nbytes: int) -> int:
        """An address that has never been used, so that a stale pointer stays unknown."""
        while True:
            address, self._next = self._next, self._next + (nbytes // ALIGNMENT + 2) * ALIGNMENT
            if not self._regions.overlapping(address, nbytes):
                return address

    def _learn(self, region: Region, owner: object) -> None:
        weakref.finalize(owner, self._dead.append, region).atexit = False
        self._insert(region)

    def _insert(self, region: Region) -> None:
        self._is_used = True
        self._regions.add(region)
        if region.key:
            self._by_key[region.key] = region

    def _remove(self, region: Region) -> None:
        self._regions.remove(region)
        self._by_key.pop(region.key, None)

    def _forget_dead(self) -> None:
        while self._dead:
            region = self._dead.pop()
            if self._regions.starting_at(region.address) is region:
                self._remove(region)


def _describe(given: Any, value: Array | HostArray) -> tuple[Region, object]:
    """All that is known of the memory behind another library's array, and what keeps it alive."""
    if isinstance(value, Array):
        whole = whole_of(value)
        region = Region(address_of(whole), whole.size, value.writable)
        if given is value:
            region.get = weak_whole_of(value)
            return region, lifetime_of(value)
        region.get = _while_alive(given, lambda array: whole_of(imported(array)))
        return region, given
    while isinstance(value.base, np.ndarray) and value.base.flags.forc:
        value = value.base
    owner = value if isinstance(given, np.ndarray) else given
    region = Region(host.address_of(value), value.nbytes, value.flags.writeable)
    region.get = _while_alive(owner, partial(host.bytes_at, region.address, region.nbytes))
    return region, owner


def _while_alive(owner: object, function: Callable[[Any], Any]) -> Callable[[], Any]:
    held = weakref.ref(owner)
    return lambda: None if (alive := held()) is None else function(alive)
