"""Schedules work on a driver's queues, and learns of faults through `treadle.compiler.abi.status`.

The status buffer is all zeros until a kernel faults. So an allocation is cleaned by giving it
another poison word, and all such words are forgotten, in a new *epoch*, once all work that could
fault is known to have ended well. Words and records are used again only in a new *generation*,
which starts with nothing in flight. After a fault, every queue is drained, and the host takes over.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.compiler.abi import status
from treadle.compiler.abi.reports import Fault
from treadle.runtime.driver import Driver, Launch, Marker, Queue, Region
from treadle.runtime.execution.memory import Allocation, BufferView, Page
from treadle.runtime.execution.scheduler import BoundLaunch, DeviceFailure, Scheduler, StreamQueue
from treadle.runtime.execution.signals import raised_by_handler, signal_may_need_python

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor


_POLL_PRECISION = 32  # a wait that polls ends at most one part in this many late
_LONGEST_POLL = 0.005
_RECORDS = 4096
_SPARE = 4  # one part in this many of the records and words is kept free for the next submission
_TAGS = 2**32 - 1
_CLEAN = 1  # the word of whatever no fallible work has written
_FIRST_RECORD = 2
_FIRST_POISON_WORD = _FIRST_RECORD + _RECORDS * status.RECORD_WORDS
_POISON_WORDS = 1 << 16
_WORDS = _FIRST_POISON_WORD + _POISON_WORDS


class _Graph:
    """Launches with status words of their own, which are bound again in each generation."""

    def __init__(self, runs: Sequence[BoundLaunch]) -> None:
        self.runs = runs
        self.allocations = list({array._allocation: 0 for run in runs for array in run.buffers})
        self.generation: object = None
        self.launches: list[Launch] = []
        self.native: Callable[[Queue], None] | None = None
        self.records: list[tuple[int, int]] = []  # with their steps
        self.poison_words: list[tuple[Allocation, int]] = []


class QueueScheduler(Scheduler):
    queues_replays = False

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.queues: dict[DriverStreamQueue, None] = {}
        self.found: list[DeviceFailure] = []
        self.has_progressed = self.is_forked = False
        self._own_queue: Queue | None = None  # for reads that must not wait for a stream
        self._own_lock = threading.Lock()
        self._status: Page | None = None
        self._launches = itertools.count()
        self.reset()

    def reset(self) -> None:
        self.needs_reset = False
        self._epoch, self._generation = object(), object()
        self._next_poison_word, self._next_record = _FIRST_POISON_WORD, 0
        self._records: dict[
            int, tuple[DriverStreamQueue, int, int]
        ] = {}  # queue, position and step

    def create_stream_queue(self) -> StreamQueue:
        return DriverStreamQueue(self)

    def after_fork(self) -> None:
        self.is_forked = not self.driver.survives_fork

    def build_graph(self, runs: Sequence[BoundLaunch]) -> _Graph | None:
        records = sum(run.binary.fallible for run in runs)
        poison_words = sum(len(run.binary.writes) for run in runs)
        return (
            _Graph(runs)
            if records <= _RECORDS // _SPARE and poison_words <= _POISON_WORDS // _SPARE
            else None
        )

    def __del__(self) -> None:
        if self._own_queue is not None and not self.is_forked:
            with suppress(Exception):  # the driver, or Python itself, may be shutting down
                self._own_queue.close()

    def read(self, source: Region, into: memoryview) -> None:
        with self._own_lock:
            self._reading_queue().read(source, into)

    def seconds_between(self, earlier: Any, later: Any) -> float:
        if self.driver.has_clock:
            return float(later.seconds_since(earlier))
        return float(later.result() - earlier.result())

    def poll_failures(self) -> Sequence[DeviceFailure]:
        # Work on any queue may have been skipped for a fault on another, which is not yet polled.
        if self.has_progressed and self._records:
            self._verify(list(self.queues))
        self.has_progressed = False
        found, self.found = self.found, []
        return found

    def may_be_poisoned(self, allocation: Allocation) -> bool:
        """Whether the device may yet learn that failed work wrote it."""
        return allocation.poison_word is not None and allocation.poison_word[0] is self._epoch

    def bind(self, run: BoundLaunch) -> tuple[Launch, int | None]:
        """Adds the status buffer and its params. Returns the launch's record too, if it has one."""
        binary, record = run.binary, None
        arrays = run.buffers[: len(run.buffers) - binary.prints]
        allocations = [array._allocation for array in arrays]
        regions = [array._region() for array in run.buffers]
        regions.insert(len(arrays), self._status_region())
        if binary.fallible:
            record = self._next_record
            self._next_record += 1
        may_poison = binary.fallible or any(
            self.may_be_poisoned(allocations[n]) for n in binary.reads
        )
        for n in binary.writes:
            if run.overwrites:
                allocations[n].poison_word = None
            if may_poison and not self.may_be_poisoned(allocations[n]):
                allocations[n].poison_word = (self._epoch, self._next_poison_word)
                self._next_poison_word += 1
        if may_poison:
            left = min(
                1 - self._next_record / _RECORDS, (_WORDS - self._next_poison_word) / _POISON_WORDS
            )
            self.needs_reset = left * _SPARE <= 1
        poison_words = [
            a.poison_word[1] if self.may_be_poisoned(a) else _CLEAN for a in allocations
        ]
        start = _FIRST_RECORD + (record or 0) * status.RECORD_WORDS
        params = (*run.params, next(self._launches) % _TAGS + 1, start, *poison_words)
        return Launch(binary.loaded, run.grid, run.shared_bytes, regions, params), record

    def bind_graph(self, graph: _Graph) -> bool:
        """Returns False if the graph needs poison words that other work in flight has."""
        if self._records and any(map(self.may_be_poisoned, graph.allocations)):
            return False
        if graph.generation is not self._generation:
            try:
                bound = [self.bind(run) for run in graph.runs]
                graph.poison_words = [
                    (a, a.poison_word[1]) for a in graph.allocations if self.may_be_poisoned(a)
                ]
            finally:
                for allocation in graph.allocations:
                    allocation.poison_word = None
            graph.launches = [launch for launch, _ in bound]
            graph.records = [(n, step) for step, (_, n) in enumerate(bound) if n is not None]
            graph.native = self.driver.build_graph(graph.launches)
            graph.generation = self._generation
        return not any(record in self._records for record, _ in graph.records[:1])

    def expect(
        self,
        queue: DriverStreamQueue,
        position: int,
        records: Sequence[tuple[int, int]],
        poison_words: Sequence[tuple[Allocation, int]] = (),
    ) -> None:
        """Notes which steps of the work at `position` may fault, and where they would say so."""
        if records:
            queue.fallible.append((position, records))
        for record, step in records:
            self._records[record] = (queue, position, step)
        for allocation, word in poison_words:
            allocation.poison_word = (self._epoch, word)

    def _verify(self, queues: list[DriverStreamQueue]) -> None:
        try:
            if not self._read_status(1)[status.FAULT_COUNT]:
                for queue in queues:
                    while queue.fallible and queue.fallible[0][0] <= queue.done:
                        for record, _ in queue.fallible.popleft()[1]:
                            del self._records[record]
                if not self._records:
                    self._epoch = object()
                return
            for queue in queues:
                queue.drain()
            self._collect_faults()
        except Exception as error:  # nothing says that any of this work ended well
            if raised_by_handler(error):
                raise
            for queue in queues:
                queue.drain()
                queue.fail(error)
        for queue in queues:
            queue.fallible.clear()
        self._status = None
        self.reset()

    def _collect_faults(self) -> None:
        words = self._read_status(_FIRST_POISON_WORD)[_FIRST_RECORD:].reshape(_RECORDS, -1)
        for number, (queue, position, step) in self._records.items():
            record = words[number]
            if record[status.CLAIM]:
                fields = record.tolist()
                block, thread = (tuple(fields[at : at + 3]) for at in (status.BLOCK, status.THREAD))
                values = record[status.VALUES :].copy().view(np.uint64).tolist()
                fault = Fault(fields[status.MESSAGE], block, thread, values)
                self.found.append(DeviceFailure(queue, (position,), step, fault))

    def _read_status(self, count: int) -> np.ndarray[Any, Any]:
        words = np.empty(count, np.uint32)
        self.read(self._status_region()._replace(size=words.nbytes), words.view(np.uint8).data)
        return words

    def _status_region(self) -> Region:
        if self._status is None:
            page = Page(self.driver, self.driver.allocate(4 * _WORDS), 4 * _WORDS)
            with self._own_lock:
                self._reading_queue().write(
                    Region(page.memory, 0, page.size), memoryview(bytes(page.size))
                )
                self._reading_queue().mark(False).wait()
            self._status = page
        return Region(self._status.memory, 0, self._status.size)

    def _reading_queue(self) -> Queue:
        if self._own_queue is None:
            self._own_queue = self.driver.create_queue()
        return self._own_queue


class DriverStreamQueue(StreamQueue):
    """Counts a queue's work, and places markers only where something asks about it."""

    def __init__(self, scheduler: QueueScheduler) -> None:
        self.driver_queue = scheduler.driver.create_queue()
        self.native_handle = self.driver_queue.native_handle
        self.done = 0
        # Positions that may have faulted unnoticed, with their records.
        self.fallible: deque[tuple[int, Sequence[tuple[int, int]]]] = deque()
        self._scheduler = scheduler
        scheduler.queues[self] = None
        self._submitted = self._retired = 0
        self._markers: deque[tuple[int, Marker]] = deque()
        self._errors: dict[int, Exception] = {}  # of the work at a position
        self._broken: dict[int, Exception] = {}  # of the marker at a position
        self._stamps: dict[int, Any] = {}
        self._timer: ThreadPoolExecutor | None = None

    def launch(self, run: BoundLaunch) -> int:
        poison_words = [(array._allocation, array._allocation.poison_word) for array in run.buffers]
        try:
            launch, record = self._scheduler.bind(run)
            self.driver_queue.launch(launch)
        except Exception:
            for allocation, word in poison_words:
                allocation.poison_word = word
            raise
        if record is not None:
            self._scheduler.expect(self, self._submitted + 1, [(record, 0)])
        if self.done == self._submitted:
            self._start()
        return self._count()

    def replay(self, graph: _Graph) -> int | None:
        if not self._scheduler.bind_graph(graph):
            return None
        position = self._submitted + 1
        if graph.native:
            graph.native(self.driver_queue)
        else:
            self.driver_queue.launch(graph.launches[0])
            try:
                for launch in graph.launches[1:]:
                    self.driver_queue.launch(launch)
            except Exception as error:  # a part has been queued, so this can no longer be refused
                self._errors[position] = error
        self._scheduler.expect(self, position, graph.records, graph.poison_words)
        self._start()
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
            self._markers.append((self._submitted + 1, marker))
            self._stamps[self._submitted + 1] = marker if has_clock else self._time(marker)
        return self._count()

    def wait_for(self, other: StreamQueue, position: int) -> int:
        assert isinstance(other, DriverStreamQueue)
        found = other.marker_after(position)
        if found:
            self.driver_queue.wait_for(found[1])
        return self._count()

    def marker_after(self, position: int) -> tuple[int, Marker] | None:
        if position <= self.done:
            return None
        if not self._markers or self._markers[-1][0] < position:
            self._markers.append((self._submitted, self.driver_queue.mark(False)))
        return next(entry for entry in self._markers if entry[0] >= position)

    def reached(self) -> int:
        if not self._markers:
            self.marker_after(self._submitted)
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
        while self.reached() < self._submitted:
            self.wait(self.done + 1, nullcontext())

    def fail(self, error: Exception, after: int | None = None) -> None:
        """Reports that the device failed in the finished work that is not yet retired."""
        first = (self._retired if after is None else after) + 1
        self._scheduler.found.append(DeviceFailure(self, range(first, self.done + 1), None, error))

    def retire(self, position: int) -> Any:
        self._retired = position
        return self._stamps.pop(position, None)

    def close(self) -> None:
        del self._scheduler.queues[self]
        if not self._scheduler.is_forked:
            with suppress(Exception):  # the driver, or Python itself, may be shutting down
                self.driver_queue.close()

    def _start(self) -> None:
        """Keeps an idle device from waiting for a batch to fill. The next marker reports errors."""
        try:
            self.driver_queue.flush()
        except Exception as error:
            self._errors[self._submitted + 1] = error

    def _count(self, written: BufferView | None = None) -> int:
        if written is not None and written._layout.span == written._allocation.nbytes:
            written._allocation.poison_word = None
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
