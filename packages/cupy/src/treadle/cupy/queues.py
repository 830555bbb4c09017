"""Streams, events, and copies through pinned memory."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from treadle.core import UnsupportedError
from treadle.cupy.context import Context
from treadle.runtime.driver import Alarm, Driver, Launch, Marker, Queue, Region

_NOT_READY = 600
_SMALL_CHUNK, _LARGE_CHUNK = 64 << 10, 4 << 20
_MOST_CHUNKS = {_SMALL_CHUNK: 256, _LARGE_CHUNK: 8}  # then a copy waits for the oldest


class Event(Marker):
    handle, _is_done = 0, False

    def __init__(self, context: Context, stream: int, timed: bool, keeps: object = None) -> None:
        self.context, runtime = context, context.runtime
        self._keeps, self._is_timed = keeps, timed
        try:
            handle = 0 if timed else context.spare_events.pop()
        except IndexError:
            handle = 0
        flags = runtime.eventDefault if timed else runtime.eventDisableTiming
        self.handle = handle or context.call("record an event", runtime.eventCreateWithFlags, flags)
        context.call("record an event", runtime.eventRecord, self.handle, stream)

    def done(self) -> bool:
        if not self._is_done:
            context, runtime = self.context, self.context.runtime
            status = context.call("finish its work", runtime.eventQuery, self.handle)
            if status not in (0, _NOT_READY):  # it returns errors too
                context.call("finish its work", runtime.check_status, status)
            self._is_done = not status
        return self._is_done

    def wait(self) -> None:
        self.context.call("finish its work", self.context.runtime.eventSynchronize, self.handle)
        self._is_done = True

    def seconds_since(self, earlier: Marker) -> float:
        assert isinstance(earlier, Event)
        with self.context.current("time its work"):
            return 1e-3 * float(self.context.runtime.eventElapsedTime(earlier.handle, self.handle))

    def __del__(self) -> None:
        if self.handle and self._is_timed:
            self.context.release(self.context.runtime.eventDestroy, self.handle)
        elif self.handle:
            self.context.spare_events.append(self.handle)


class MappedAlarm(Alarm):
    address = 0

    def __init__(self, context: Context) -> None:
        self._context = context
        with context.current("map a word of host memory"):
            self.address = context.runtime.hostAlloc(4, context.runtime.hostAllocMapped)
        self._word = ctypes.c_uint32.from_address(self.address)

    def has_rung(self) -> bool:
        return bool(self._word.value)

    def reset(self) -> None:
        self._word.value = 0

    def __del__(self) -> None:
        if self.address:
            self._context.release(self._context.runtime.freeHost, self.address)


class Chunk:
    """Pinned host memory, and the event after which no copy uses it."""

    def __init__(self, context: Context, size: int) -> None:
        with context.current(f"pin {size} bytes of host memory"):
            self.address = context.runtime.hostAlloc(size, context.runtime.hostAllocDefault)
        self.bytes = memoryview((ctypes.c_char * size).from_address(self.address)).cast("B")
        self.busy: Event | None = None


class Staging:
    """A device's chunks, which last as long as the process."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._spare: dict[int, deque[Chunk]] = {size: deque() for size in _MOST_CHUNKS}
        self._lock = threading.RLock()  # a finaliser may copy

    def take(self, wanted: int) -> Chunk:
        size = _SMALL_CHUNK if wanted <= _SMALL_CHUNK else _LARGE_CHUNK
        with self._lock:
            spare = self._spare[size]
            idle = spare and (spare[0].busy is None or spare[0].busy.done())
            chunk = spare.popleft() if idle or len(spare) >= _MOST_CHUNKS[size] else None
        if chunk and chunk.busy:
            chunk.busy.wait()
        return chunk or Chunk(self._context, size)

    def give(self, chunk: Chunk) -> None:
        with self._lock:
            self._spare[len(chunk.bytes)].append(chunk)


class Stream(Queue):
    """It does not wait for the default stream, which other libraries keep busy."""

    native_handle: int

    def __init__(self, context: Context, staging: Staging) -> None:
        self.context, self._runtime, self._staging = context, context.runtime, staging
        self.running: set[object] = set()  # what must outlive the work since the last marker
        with context.current("create a stream"):
            flags = self._runtime.streamNonBlocking
            self.native_handle = self._runtime.streamCreateWithFlags(flags)
        self._sync_event = Event(context, self.native_handle, False)  # orders foreign streams

    def launch(self, launch: Launch) -> None:
        program = launch.program
        self.context.call(f"launch {program.name}", program.enqueue, self.native_handle, launch)

    def follow_foreign(self, native_stream: int | None) -> None:
        if native_stream is not None:
            return self._order(native_stream, self.native_handle)
        with self.context.current("wait for another library"):
            self._runtime.deviceSynchronize()

    def lead_foreign(self, native_stream: int) -> None:
        self._order(self.native_handle, native_stream)

    def _order(self, first: int, then: int) -> None:
        action, event = "order its work with another library's", self._sync_event.handle
        self.context.call(action, self._runtime.eventRecord, event, first)
        self.context.call(action, self._runtime.streamWaitEvent, then, event)

    def write(self, target: Region, data: memoryview) -> None:
        data, address = data.cast("B"), target.memory + target.offset
        for start in range(0, target.size, _LARGE_CHUNK):
            size = min(target.size - start, _LARGE_CHUNK)
            chunk = self._staging.take(size)
            chunk.bytes[:size] = data[start : start + size]
            self._copy(address + start, chunk.address, size, self._runtime.memcpyHostToDevice)
            chunk.busy = Event(self.context, self.native_handle, False)
            self._staging.give(chunk)

    def read(self, source: Region, into: memoryview) -> None:
        into, address = into.cast("B"), source.memory + source.offset
        arriving: deque[tuple[Chunk, Event, memoryview]] = deque()
        for start in range(0, source.size, _LARGE_CHUNK):
            size = min(source.size - start, _LARGE_CHUNK)
            chunk = self._staging.take(size)
            self._copy(chunk.address, address + start, size, self._runtime.memcpyDeviceToHost)
            event = Event(self.context, self.native_handle, False)
            arriving.append((chunk, event, into[start : start + size]))
            # The host empties one chunk while the device fills the next.
            while len(arriving) > (start + size < source.size):
                chunk, event, part = arriving.popleft()
                event.wait()
                part[:] = chunk.bytes[: len(part)]
                chunk.busy = None
                self._staging.give(chunk)

    def copy(self, target: Region, source: Region) -> bool:
        into, origin = target.memory + target.offset, source.memory + source.offset
        self._copy(into, origin, source.size, self._runtime.memcpyDeviceToDevice)
        return True

    def copy_from_peer(self, target: Region, peer: Driver, source: Region) -> bool:
        other, own, runtime = getattr(peer, "context", None), self.context, self._runtime
        if not isinstance(other, Context):
            return False
        into, origin = target.memory + target.offset, source.memory + source.offset
        with own.current(f"copy {source.size} bytes from device {other.ordinal}"):
            if other not in own.peers:  # without access the driver goes through the host
                own.peers.add(other)
                if runtime.deviceCanAccessPeer(own.ordinal, other.ordinal):
                    with suppress(*own.errors):  # it may be on already, or have too many peers
                        runtime.deviceEnablePeerAccess(other.ordinal)
            stream = self.native_handle
            runtime.memcpyPeerAsync(into, own.ordinal, origin, other.ordinal, source.size, stream)
        return True

    def mark(self, timed: bool) -> Marker:
        event = Event(self.context, self.native_handle, timed, self.running)
        self.running = set()
        return event

    def wait_for(self, marker: Marker) -> None:
        assert isinstance(marker, Event)
        with self.context.current("wait for another stream"):
            self._runtime.streamWaitEvent(self.native_handle, marker.handle)

    def close(self) -> None:
        self.context.release(self._runtime.streamDestroy, self.native_handle)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        with self.context.current(f"copy {size} bytes"):
            self._runtime.memcpyAsync(target, source, size, kind, self.native_handle)


class Graph:
    """Launches that were captured on `recorder`, and that a call queues as one."""

    def __init__(self, recorder: Stream, launches: Sequence[Launch]) -> None:
        self.context, runtime = recorder.context, recorder.context.runtime
        self._handle = 0
        if self.context.is_hip:  # where CuPy's `streamBeginCapture` raises a bare RuntimeError
            raise UnsupportedError("CuPy cannot capture a graph on ROCm.")
        self._launches = launches  # their modules must stay loaded
        for launch in launches:
            launch.program.prepare(launch)
        with self.context.current("build a graph"):
            # In the other modes, any allocation during the capture would fail.
            runtime.streamBeginCapture(recorder.native_handle, runtime.streamCaptureModeRelaxed)
            graph = 0
            try:
                try:
                    for launch in launches:
                        recorder.launch(launch)
                finally:
                    graph = runtime.streamEndCapture(recorder.native_handle)
                self._handle = runtime.graphInstantiate(graph)
            finally:
                if graph:
                    runtime.graphDestroy(graph)

    def __call__(self, queue: Queue) -> None:
        assert isinstance(queue, Stream)
        launch = self.context.runtime.graphLaunch
        self.context.call("launch a graph", launch, self._handle, queue.native_handle)
        queue.running.add(self)

    def __del__(self) -> None:
        if self._handle:
            self.context.release(self.context.runtime.graphExecDestroy, self._handle)
