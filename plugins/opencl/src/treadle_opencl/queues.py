"""Command queues and the markers in them."""

from __future__ import annotations

from collections import deque

import pyopencl as cl

from treadle.core import TreadleError
from treadle.runtime.driver import Launch, Marker, Queue, Region
from treadle_opencl.errors import translated

_COMPLETE = cl.command_execution_status.COMPLETE
# A smaller write is copied aside and queued. For a larger one, to wait costs less than to copy.
_STAGED_BYTES = 2**20


class OpenCLMarker(Marker):
    def __init__(self, event: cl.Event) -> None:
        self.event = event

    def done(self) -> bool:
        status = self.event.command_execution_status
        if status < _COMPLETE:
            raise TreadleError(f"The OpenCL device abandoned its work, with status {status}.")
        return status == _COMPLETE

    def wait(self) -> None:
        try:
            self.event.wait()
        except cl.Error as error:
            raise translated(error, "finish its work") from None

    def seconds_since(self, earlier: Marker) -> float:
        assert isinstance(earlier, OpenCLMarker)
        return (self.event.profile.end - earlier.event.profile.end) * 1e-9


class OpenCLQueue(Queue):
    def __init__(self, context: cl.Context) -> None:
        self.context = context
        self.queue = cl.CommandQueue(
            context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )
        # pyopencl waits for a copy from the host when its event is dropped.
        self.writes: deque[cl.Event] = deque()
        self.scratch: cl.Buffer | None = None

    def launch(self, launch: Launch) -> None:
        launch.program.enqueue(self.queue, launch)
        self.queue.flush()

    def write(self, target: Region, data: memoryview) -> None:
        while self.writes and self.writes[0].command_execution_status <= _COMPLETE:
            self.writes.popleft()
        waits = target.size > _STAGED_BYTES
        try:
            event = cl.enqueue_copy(
                self.queue,
                target.memory,
                data if waits else bytes(data),
                dst_offset=target.offset,
                is_blocking=waits,
            )
        except cl.Error as error:
            raise translated(error, f"copy {target.size} bytes to the device") from None
        if not waits:
            self.writes.append(event)

    def read(self, source: Region, into: memoryview) -> None:
        try:
            cl.enqueue_copy(self.queue, into, source.memory, src_offset=source.offset)
        except cl.Error as error:
            raise translated(error, f"copy {source.size} bytes from the device") from None

    def copy(self, target: Region, source: Region) -> bool:
        try:
            cl.enqueue_copy(
                self.queue,
                target.memory,
                source.memory,
                byte_count=source.size,
                src_offset=source.offset,
                dst_offset=target.offset,
            )
        except cl.Error as error:
            raise translated(error, f"copy {source.size} bytes") from None
        return True

    def mark(self, timed: bool) -> Marker:
        try:
            if timed:  # some drivers give a bare marker no time, or the time when it was queued
                self.scratch = self.scratch or cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 4)
                event = cl.enqueue_fill_buffer(self.queue, self.scratch, bytes(4), 0, 4)
            else:
                event = cl.enqueue_marker(self.queue)
            self.queue.flush()
        except cl.Error as error:
            raise translated(error, "record an event") from None
        return OpenCLMarker(event)

    def wait_for(self, marker: Marker) -> None:
        assert isinstance(marker, OpenCLMarker)
        cl.enqueue_barrier(self.queue, wait_for=[marker.event])

    def flush(self) -> None:
        self.queue.flush()

    def close(self) -> None:
        self.writes.clear()
        self.scratch = None
