"""Copies and fills of boxes of bytes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treadle.cudacpp.cc.api.calls import Code, call, require
from treadle.cudacpp.cc.api.device import Device
from treadle.cudacpp.cc.api.memory import Kind, Memory, span_of
from treadle.cudacpp.cc.api.streams import BLOCKING, Streams
from treadle.runtime import Array
from treadle.runtime.internal import HostArray, host

_TO_DEVICE, _FROM_DEVICE, _DEFAULT = 1, 2, 4  # cudaMemcpyKind's bits


class Box(NamedTuple):
    """`rows` is the height of a whole slice."""

    address: int
    pitch: int
    rows: int
    width: int
    height: int
    depth: int


class Copies:
    def __init__(self, device: Device, streams: Streams, memory: Memory) -> None:
        self.device, self.streams, self.memory = device, streams, memory

    @call
    def copy(self, *words: int) -> None:
        *extent, kind, stream = words[6:]
        require(0 <= kind <= _DEFAULT, Code.INVALID_MEMCPY_DIRECTION)
        if not all(extent):
            return

        def work() -> None:
            target = self.view(Box(*words[:3], *extent), bool(kind & _TO_DEVICE))
            source = self.view(Box(*words[3:6], *extent), bool(kind & _FROM_DEVICE))
            if isinstance(target, Array) and isinstance(source, Array):
                target.copy_from(source)
                return
            self.device.wait()
            if isinstance(target, Array):
                target.copy_from(source).wait()  # the program may now reuse its buffer
            elif isinstance(source, Array):
                target[...] = source.numpy(copy=not source.runtime.capabilities.host_memory)
            else:
                target[...] = source
            if stream == BLOCKING:
                self.device.flush()

        self.streams.submit(stream, work)

    @call
    def fill(self, address: int, pitch: int, rows: int, byte: int, *words: int) -> None:
        *extent, stream = words

        def work() -> None:
            target = self.view(Box(address, pitch, rows, *extent), True)
            if not isinstance(target, Array):
                self.device.wait()
            target.fill(byte)

        if all(extent):
            self.streams.submit(stream, work)

    def view(self, box: Box, needs_allocation: bool) -> Array | HostArray:
        """An Array only for the device's own memory."""
        require(box.address and min(box) >= 0 and (box.depth == 1 or box.rows >= box.height))
        require(box.pitch >= box.width, Code.INVALID_PITCH_VALUE)
        shape = [box.depth, box.height, box.width]
        strides = [box.pitch * box.rows, box.pitch, 1]
        span = span_of(shape, strides)
        while len(shape) > 1 and shape[0] == 1:
            del shape[0], strides[0]
        found = self.memory.find(box.address)
        if found and found.is_lent and found.kind is Kind.HOST and not needs_allocation:
            found = None  # a copy may run on into memory that is not pinned
        if found:
            require(box.address + span <= found.address + found.nbytes)
        else:
            require(not needs_allocation and not self.memory.is_device_address(box.address))
        if found and found.on_host is None:
            return found.strided(box.address, np.dtype(np.uint8), shape, strides)  # type: ignore[no-any-return]
        return np.ndarray(shape, np.uint8, host.bytes_at(box.address, span, None), 0, strides)
