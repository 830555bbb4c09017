"""Command queues. Work gathers in a command buffer until something needs it to start."""

from __future__ import annotations

from typing import Any

from treadle.core import TreadleError
from treadle.runtime.driver import Launch, Marker, Queue, Region
from treadle_metal.devices import autorelease_pool, framework

_BATCH = 64  # launches
_COPY_ALIGNMENT = 4  # of a blit on macOS


class MetalMarker(Marker):
    """Command buffers may end out of order, so it has all that were unfinished when it was made."""

    def __init__(self, buffers: list[Any], event: Any, value: int) -> None:
        self.buffers, self.event, self.value = buffers, event, value

    def done(self) -> bool:
        metal = framework()
        statuses = [buffer.status() for buffer in self.buffers]
        if any(status < metal.MTLCommandBufferStatusCompleted for status in statuses):
            return False
        if metal.MTLCommandBufferStatusError in statuses:
            failed = self.buffers[statuses.index(metal.MTLCommandBufferStatusError)]
            raise TreadleError(
                f"Metal abandoned its work: {failed.error().localizedDescription()}. macOS stops "
                "a kernel that keeps the GPU from the display, so split long ones."
            )
        return True

    def wait(self) -> None:
        for buffer in self.buffers:
            buffer.waitUntilCompleted()
        self.done()

    def seconds_since(self, earlier: Marker) -> float:
        assert isinstance(earlier, MetalMarker)
        return self._end() - earlier._end()

    def _end(self) -> float:
        return float(max(buffer.GPUEndTime() for buffer in self.buffers))


class MetalQueue(Queue):
    """Metal orders a queue's work by the buffers that it uses. Events order it across queues."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._queue, self._event = device.newCommandQueue(), device.newEvent()
        if self._queue is None or self._event is None:
            raise TreadleError("Metal could not create a stream. Use fewer streams.")
        self._value = self._launches = 0
        self._buffer: Any = None
        self._marked: list[Any] = []  # before the last marker, and unfinished then
        self._encoder: Any = None
        self._stamp: Any = None
        self._committed: list[Any] = []  # since the last marker

    def launch(self, launch: Launch) -> None:
        with autorelease_pool():
            if self._encoder is None:  # it runs its dispatches one after another
                self._encoder = self._open().computeCommandEncoder()
            launch.program.encode(self._encoder, launch)
        self._launches += 1
        if self._launches >= _BATCH:
            self.flush()

    def write(self, target: Region, data: memoryview) -> None:
        self._finish()
        target.memory.bytes.data[target.offset : target.offset + target.size] = data.cast("B")

    def read(self, source: Region, into: memoryview) -> None:
        self._finish()
        into.cast("B")[:] = source.memory.bytes.data[source.offset : source.offset + source.size]

    def copy(self, target: Region, source: Region) -> bool:
        if (target.offset | source.offset | source.size) % _COPY_ALIGNMENT:
            return False
        with autorelease_pool():
            blit = self._between_encoders().blitCommandEncoder()
            blit.copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size_(
                source.memory.buffer,
                source.offset,
                target.memory.buffer,
                target.offset,
                source.size,
            )
            blit.endEncoding()
        return True

    def mark(self, timed: bool) -> Marker:
        with autorelease_pool():
            if timed and self._encoder is None:  # a command buffer with no work has no times
                private = framework().MTLResourceStorageModePrivate
                self._stamp = self._stamp or self._device.newBufferWithLength_options_(4, private)
                blit = self._open().blitCommandEncoder()
                blit.fillBuffer_range_value_(self._stamp, (0, 4), 0)
                blit.endEncoding()
            elif not self._committed:
                self._open()
        self.flush()
        completed = framework().MTLCommandBufferStatusCompleted
        earlier = [buffer for buffer in self._marked if buffer.status() < completed]
        self._marked, self._committed = earlier + self._committed, []
        return MetalMarker(self._marked, self._event, self._value)

    def wait_for(self, marker: Marker) -> None:
        assert isinstance(marker, MetalMarker)
        with autorelease_pool():
            self._between_encoders().encodeWaitForEvent_value_(marker.event, marker.value)

    def flush(self) -> None:
        if self._buffer is not None:
            self._value += 1
            with autorelease_pool():
                self._between_encoders().encodeSignalEvent_value_(self._event, self._value)
                self._buffer.commit()
            self._committed.append(self._buffer)
            self._buffer, self._launches = None, 0

    def close(self) -> None:
        self.flush()  # Metal ends the process if an open encoder is released

    def _finish(self) -> None:
        self.flush()
        for buffer in (*self._marked, *self._committed):
            buffer.waitUntilCompleted()

    def _open(self) -> Any:
        if self._buffer is None:
            self._buffer = self._queue.commandBuffer()
        return self._buffer

    def _between_encoders(self) -> Any:
        if self._encoder is not None:
            self._encoder.endEncoding()
            self._encoder = None
        return self._open()
