"""Schedules work on a driver's queues, and learns of faults through `treadle.compiler.status`.

The status buffer is all zeros until a kernel faults. So a mark is cleared by giving the allocation
another word, and words are handed out again in each *epoch*, which starts whenever all work is
known to have ended well. After a fault, every queue is drained, and the host takes over the marks.
"""

from __future__ import annotations

import itertools
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.compiler import status
from treadle.compiler.reports import Fault
from treadle.runtime.driver import Driver, Launch, Marker, Queue, Region
from treadle.runtime.memory import Allocation, Page
from treadle.runtime.scheduler import Lane, Run, Scheduler, Trouble

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

    from treadle.runtime.array import Array

_RECORDS = 2048
_TAGS = 2**32 - 1
_CLEAN = 1  # the mark of whatever no fallible work has written
_FIRST_RECORD = 2
_FIRST_MARK = _FIRST_RECORD + _RECORDS * status.RECORD_WORDS
_WORDS = _FIRST_MARK + (1 << 15)


class QueueScheduler(Scheduler):
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.lanes: weakref.WeakSet[QueueLane] = weakref.WeakSet()
        self.found: list[Trouble] = []
        self._own_queue: Queue | None = None  # for reads that must not wait for a stream
        self._own_lock = threading.Lock()
        self._status: Page | None = None
        self._epoch = object()
        self._next_mark = _FIRST_MARK
        self._launches = itertools.count()
        self._records: list[tuple[QueueLane, int, int]] = []  # each one's lane, position and step

    def create_lane(self) -> Lane:
        lane = QueueLane(self)
        self.lanes.add(lane)
        return lane

    def read(self, source: Region, into: memoryview) -> None:
        with self._own_lock:
            self._queue().read(source, into)

    def seconds_between(self, earlier: Any, later: Any) -> float:
        if self.driver.has_clock:
            return float(later.seconds_since(earlier))
        return float(later.result() - earlier.result())

    def troubles(self) -> Sequence[Trouble]:
        if self._records:
            lanes = list(self.lanes)
            if any(lane.fallible and lane.fallible[0] <= lane.done for lane in lanes):
                self._verify(lanes)
        found, self.found = self.found, []
        return found

    def is_suspect(self, allocation: Allocation) -> bool:
        """Whether the device may yet learn that failed work wrote it."""
        return allocation.mark is not None and allocation.mark[0] is self._epoch

    def bind(self, run: Run, lane: QueueLane, position: int) -> Launch:
        """Adds the status buffer and its params. `make_room` comes first."""
        binary = run.binary
        arrays = run.buffers[: len(run.buffers) - binary.prints]
        allocations = [array._allocation for array in arrays]
        record = _FIRST_RECORD
        if binary.fallible:
            record += len(self._records) * status.RECORD_WORDS
            self._records.append((lane, position, 0))
        may_spoil = binary.fallible or any(self.is_suspect(allocations[n]) for n in binary.reads)
        for n in binary.writes:
            if run.overwrites:
                allocations[n].mark = None
            if may_spoil and not self.is_suspect(allocations[n]):
                allocations[n].mark = (self._epoch, self._next_mark)
                self._next_mark += 1
        marks = [a.mark[1] if self.is_suspect(a) else _CLEAN for a in allocations]
        regions = [array._region() for array in run.buffers]
        regions.insert(len(arrays), self._status_region())
        params = (*run.params, next(self._launches) % _TAGS + 1, record, *marks)
        return Launch(binary.loaded, run.grid, run.shared_bytes, regions, params)

    def make_room(self, records: int, marks: int) -> None:
        if len(self._records) + records > _RECORDS or self._next_mark + marks > _WORDS:
            lanes = list(self.lanes)
            for lane in lanes:
                lane.drain()
            self._verify(lanes)

    def _verify(self, lanes: list[QueueLane]) -> None:
        done = [(lane, lane.done) for lane in lanes]
        try:
            if self._read_status(1)[status.FAULT_COUNT]:
                for lane in lanes:
                    lane.drain()
                done = [(lane, lane.done) for lane in lanes]
                self._collect_faults()
        except Exception as error:  # nothing says that any of this work ended well
            for lane in lanes:
                lane.drain()
                lane.fail(error)
            done = [(lane, lane.done) for lane in lanes]
            self._status = None
        for lane, position in done:
            while lane.fallible and lane.fallible[0] <= position:
                lane.fallible.popleft()
        if not any(lane.fallible for lane in lanes):
            self._records.clear()
            self._epoch, self._next_mark = object(), _FIRST_MARK

    def _collect_faults(self) -> None:
        words = self._read_status(_FIRST_MARK)[_FIRST_RECORD:].reshape(_RECORDS, -1)
        for (lane, position, step), record in zip(self._records, words, strict=False):
            if record[status.CLAIM]:
                fields = record.tolist()
                block, thread = (tuple(fields[at : at + 3]) for at in (status.BLOCK, status.THREAD))
                values = record[status.VALUES :].copy().view(np.uint64).tolist()
                fault = Fault(fields[status.MESSAGE], block, thread, values)
                self.found.append(Trouble(lane, (position,), step, fault))
        self._status = None

    def _read_status(self, count: int) -> np.ndarray[Any, Any]:
        words = np.empty(count, np.uint32)
        self.read(self._status_region()._replace(size=words.nbytes), words.view(np.uint8).data)
        return words

    def _status_region(self) -> Region:
        if self._status is None:
            page = Page(self.driver, self.driver.allocate(4 * _WORDS), 4 * _WORDS)
            with self._own_lock:
                self._queue().write(Region(page.memory, 0, page.size), memoryview(bytes(page.size)))
                self._queue().mark(False).wait()
            self._status = page
        return Region(self._status.memory, 0, self._status.size)

    def _queue(self) -> Queue:
        if self._own_queue is None:
            self._own_queue = self.driver.create_queue()
        return self._own_queue


class QueueLane(Lane):
    """Counts a queue's work, and places markers only where something asks about it."""

    def __init__(self, scheduler: QueueScheduler) -> None:
        self.queue = scheduler.driver.create_queue()
        self.native_handle = self.queue.native_handle
        self.done = 0
        self.fallible: deque[int] = deque()  # positions that may have faulted unnoticed
        self._scheduler = scheduler
        self._submitted = self._retired = 0
        self._markers: deque[tuple[int, Marker]] = deque()
        self._errors: dict[int, Exception] = {}
        self._stamps: dict[int, Any] = {}
        self._timer: ThreadPoolExecutor | None = None

    def launch(self, run: Run) -> int:
        scheduler, position = self._scheduler, self._submitted + 1
        scheduler.make_room(1, len(run.buffers))
        marks = [(array._allocation, array._allocation.mark) for array in run.buffers]
        launch = scheduler.bind(run, self, position)
        if run.binary.fallible:
            self.fallible.append(position)
        try:
            self.queue.launch(launch)
        except Exception:
            for allocation, mark in marks:
                allocation.mark = mark
            self._submitted += run.binary.fallible  # its record is taken
            raise
        return self._count()

    def write(self, target: Array, data: memoryview) -> int:
        self.queue.write(target._region(), data)
        return self._count(target)

    def copy(self, target: Array, source: Array) -> int | None:
        into, origin = target._region(), source._region()
        if source.runtime.driver is not self._scheduler.driver:
            copied = self.queue.copy_from_peer(into, source.runtime.driver, origin)
        else:
            suspect = self._scheduler.is_suspect(source._allocation)
            copied = not suspect and self.queue.copy(into, origin)
        return self._count(target) if copied else None

    def record(self, timed: bool) -> int:
        if timed:
            has_clock = self._scheduler.driver.has_clock
            marker = self.queue.mark(has_clock)
            self._markers.append((self._submitted + 1, marker))
            self._stamps[self._submitted + 1] = marker if has_clock else self._time(marker)
        return self._count()

    def wait_for(self, other: Lane, position: int) -> int:
        assert isinstance(other, QueueLane)
        found = other.marker_after(position)
        if found:
            self.queue.wait_for(found[1])
        return self._count()

    def marker_after(self, position: int) -> tuple[int, Marker] | None:
        if position <= self.done:
            return None
        if not self._markers or self._markers[-1][0] < position:
            self._markers.append((self._submitted, self.queue.mark(False)))
        return next(entry for entry in self._markers if entry[0] >= position)

    def reached(self) -> int:
        if not self._markers:
            self.marker_after(self._submitted)
        while self._markers:
            position, marker = self._markers[0]
            try:
                if position not in self._errors and not marker.done():
                    break
            except Exception as error:
                self._errors[position] = error
            self._markers.popleft()
            earlier, self.done = self.done, position
            if position in self._errors:
                self.fail(self._errors.pop(position), earlier)
        return self.done

    def wait(self, position: int, lock: AbstractContextManager[Any]) -> None:
        with lock:
            found = self.marker_after(position)
        if found:
            position, marker = found
            try:
                marker.wait()
            except Exception as error:
                self._errors[position] = error

    def drain(self) -> None:
        while self.reached() < self._submitted:
            self.wait(self.done + 1, nullcontext())

    def fail(self, error: Exception, after: int | None = None) -> None:
        """Reports that the device failed in the finished work that is not yet retired."""
        first = (self._retired if after is None else after) + 1
        self._scheduler.found.append(Trouble(self, range(first, self.done + 1), None, error))

    def retire(self, position: int) -> Any:
        self._retired = position
        return self._stamps.pop(position, None)

    def close(self) -> None:
        self.queue.close()

    def _count(self, written: Array | None = None) -> int:
        if written is not None and written.layout.span == written._allocation.nbytes:
            written._allocation.mark = None
        self._submitted += 1
        return self._submitted

    def _time(self, marker: Marker) -> Any:
        """The future time on the host's clock at which a marker is done."""
        from concurrent.futures import ThreadPoolExecutor

        def watch() -> float:
            marker.wait()
            return time.perf_counter()

        self._timer = self._timer or ThreadPoolExecutor(1, "treadle-timer")
        return self._timer.submit(watch)
