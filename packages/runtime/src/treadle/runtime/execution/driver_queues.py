"""A stream's side of `QueueScheduler`: the positions of its work in one of the driver's queues."""

from __future__ import annotations

import time
from collections import deque
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from treadle.runtime.driver import Marker
from treadle.runtime.execution.memory import BufferView
from treadle.runtime.execution.scheduler import BoundLaunch, DeviceFailure, StreamQueue
from treadle.runtime.execution.signals import raised_by_handler, signal_may_need_python

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from treadle.runtime.execution.queue_scheduler import BoundGraph, QueueScheduler, Unverified

_POLL_PRECISION = 32  # a wait that polls ends at most one part in this many late
_LONGEST_POLL = 0.005


class DriverStreamQueue(StreamQueue):
    """Counts a queue's work, and places markers only where something asks about it."""

    def __init__(self, scheduler: QueueScheduler) -> None:
        self.driver_queue = scheduler.driver.create_queue()
        self.native_handle = self.driver_queue.native_handle
        self.done = 0
        self.unverified: deque[Unverified] = deque()
        self._scheduler = scheduler
        scheduler.queues[self] = None
        self.submitted = self._retired = 0
        self._markers: deque[tuple[int, Marker]] = deque()
        self._errors: dict[int, Exception] = {}  # of the work at a position
        self._broken: dict[int, Exception] = {}  # of the marker at a position
        self._stamps: dict[int, Any] = {}
        self._timer: ThreadPoolExecutor | None = None

    def launch(self, run: BoundLaunch) -> int:
        used = [array._allocation for array in run.buffers]
        poison_words = [allocation.poison_word for allocation in used]
        try:
            launch, record = self._scheduler.bind(run)
            self.driver_queue.launch(launch)
        except Exception:
            for allocation, word in zip(used, poison_words, strict=True):
                allocation.poison_word = word
            raise
        self.start()
        position = self._count()
        if record:
            self.unverified.append((position, record, 0))
        return position

    def replay(self, graph: BoundGraph) -> int | None:
        position = self.submitted + 1
        witness = self._scheduler.bind_graph(graph, self)
        if witness is None:
            return None
        if graph.native:
            graph.native(self.driver_queue)
        else:
            self.driver_queue.launch(graph.launches[0])
            try:
                for launch in graph.launches[1:]:
                    self.driver_queue.launch(launch)
            except Exception as error:  # a part has been queued, so this can no longer be refused
                self._errors[position] = error
        self._scheduler.expect(self, position, graph, witness)
        self._flush()
        return self._count()

    def write(self, target: BufferView, data: memoryview) -> int:
        self.driver_queue.write(target._region(), data)
        return self._count(target)

    def copy(self, target: BufferView, source: BufferView) -> int | None:
        into, origin = target._region(), source._region()
        if source._allocation.runtime.driver is not self._scheduler.driver:
            copied = self.driver_queue.copy_from_peer(
                into, source._allocation.runtime.driver, origin
            )
        else:
            is_poisoned = self._scheduler.may_be_poisoned(source._allocation)
            copied = not is_poisoned and self.driver_queue.copy(into, origin)
        return self._count(target) if copied else None

    def record(self, timed: bool) -> int:
        if timed:
            has_clock = self._scheduler.driver.has_clock
            marker = self.driver_queue.mark(has_clock)
            self._markers.append((self.submitted + 1, marker))
            self._stamps[self.submitted + 1] = marker if has_clock else self._time(marker)
        return self._count()

    def wait_for(self, other: StreamQueue, position: int) -> int:
        assert isinstance(other, DriverStreamQueue)
        found = other.marker_after(position)
        if found:
            self.driver_queue.wait_for(found[1])
        return self._count()

    def follow_foreign(self, native_stream: int | None) -> None:
        self.driver_queue.follow_foreign(native_stream)

    def lead_foreign(self, native_stream: int) -> None:
        self.driver_queue.lead_foreign(native_stream)

    def marker_after(self, position: int) -> tuple[int, Marker] | None:
        if position <= self.done:
            return None
        if not self._markers or self._markers[-1][0] < position:
            self._markers.append((self.submitted, self.driver_queue.mark(False)))
        return next(entry for entry in self._markers if entry[0] >= position)

    def reached(self) -> int:
        if not self._markers:
            self.marker_after(self.submitted)
        while self._markers:
            position, marker = self._markers[0]
            try:
                if position not in self._broken and not marker.done():
                    break
            except Exception as error:
                if raised_by_handler(error):
                    raise
                self._broken[position] = error
            self._markers.popleft()
            earlier, self.done = self.done, position
            self._scheduler.has_progressed = True
            if position in self._broken:
                self.fail(self._broken.pop(position), earlier)
            for failed in [failed for failed in self._errors if failed <= position]:
                device_failure = DeviceFailure(self, (failed,), None, self._errors.pop(failed))
                self._scheduler.found.append(device_failure)
        return self.done

    def wait(self, position: int, lock: AbstractContextManager[Any]) -> None:
        with lock:
            found = self.marker_after(position)
        if found:
            position, marker = found
            if signal_may_need_python():
                return self._poll(position, marker)
            try:
                marker.wait()
            except Exception as error:
                self._broken[position] = error

    def _poll(self, position: int, marker: Marker) -> None:
        """A driver's own wait may keep signals' handlers from running."""
        start = time.perf_counter()
        while True:
            try:
                if marker.done():
                    return
            except Exception as error:
                if raised_by_handler(error):
                    raise
                self._broken[position] = error
                return
            time.sleep(min((time.perf_counter() - start) / _POLL_PRECISION, _LONGEST_POLL))

    def drain(self) -> None:
        while self.reached() < self.submitted:
            self.wait(self.done + 1, nullcontext())

    def fail(self, error: Exception, after: int | None = None) -> None:
        """Reports that the device failed in the finished work that is not yet retired."""
        first = (self._retired if after is None else after) + 1
        self._scheduler.found.append(DeviceFailure(self, range(first, self.done + 1), None, error))

    @property
    def has_stamps(self) -> bool:
        return bool(self._stamps)

    def retire(self, position: int) -> Any:
        self._retired = position
        return self._stamps.pop(position, None)

    def close(self) -> None:
        del self._scheduler.queues[self]
        if not self._scheduler.is_forked:
            with suppress(Exception):  # the driver, or Python itself, may be shutting down
                self.driver_queue.close()

    def start(self) -> None:
        """Keeps an idle device from waiting for a batch to fill. Call it before the count."""
        if self.done == self.submitted:
            self._flush()

    def _flush(self) -> None:
        """The next marker reports errors."""
        try:
            self.driver_queue.flush()
        except Exception as error:
            self._errors[self.submitted + 1] = error

    def _count(self, written: BufferView | None = None) -> int:
        if written is not None and written._layout.span == written._allocation.nbytes:
            written._allocation.poison_word = None
        self.submitted += 1
        return self.submitted

    def _time(self, marker: Marker) -> Any:
        """The future time on the host's clock at which a marker is done."""
        from concurrent.futures import ThreadPoolExecutor

        def watch() -> float:
            marker.wait()
            return time.perf_counter()

        self._timer = self._timer or ThreadPoolExecutor(1, "treadle-timer")
        return self._timer.submit(watch)
