"""Schedules work on a driver's queues, and learns of faults through `treadle.compiler.abi.status`.

The status buffer is all zeros until a kernel faults. So an allocation is cleaned by giving it
another poison word, and all such words are forgotten, in a new *epoch*, once all work that could
fault is known to have ended well. Words and records are used again only in a new *generation*,
which starts with nothing in flight. After a fault, every queue is drained, and the host takes over.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.compiler.abi import status
from treadle.compiler.abi.reports import Fault
from treadle.runtime.driver import Alarm, Driver, Launch, Queue, Region
from treadle.runtime.execution.driver_queues import DriverStreamQueue
from treadle.runtime.execution.memory import Allocation, Page
from treadle.runtime.execution.scheduler import BoundLaunch, DeviceFailure, Scheduler, StreamQueue
from treadle.runtime.execution.signals import raised_by_handler
from treadle.runtime.execution.submitters import write_submitter

if TYPE_CHECKING:
    from treadle.runtime.execution.events import Event
    from treadle.runtime.execution.programs import Binary

# Work that may have faulted unnoticed: its position, the first word of its record (for a replay,
# of each record, with its step), and a *witness* or 0. A replay that is queued behind another of
# its graph shares its records, so the count of faults is first copied to that word, to tell which
# of the replays came before any.
Unverified = tuple[int, int | Sequence[tuple[int, int]], int]

_RECORDS = 4096
_SPARE = 4  # one part in this many of the records and words is kept free for the next submission
_unverified_of = attrgetter("unverified")
_CLEAN = 1  # the word of whatever no fallible work has written
_FIRST_RECORD = status.ALARM + 2
_FIRST_POISON_WORD = _FIRST_RECORD + _RECORDS * status.RECORD_WORDS
_POISON_WORDS = 1 << 16
_WORDS = _FIRST_POISON_WORD + _POISON_WORDS
_LAST_RECORD = _FIRST_POISON_WORD - _RECORDS // _SPARE * status.RECORD_WORDS
_LAST_POISON_WORD = _WORDS - _POISON_WORDS // _SPARE


class BoundGraph:
    """Launches with status words of their own, which are bound again in each generation."""

    def __init__(self, runs: Sequence[BoundLaunch]) -> None:
        self.runs = runs
        self.allocations = list({array._allocation: 0 for run in runs for array in run.buffers})
        self.written = list({allocation: 0 for run in runs for allocation in run.step()[2]})
        self.read_only = list({*self.allocations} - {*self.written})
        self.generation: object = None
        self.last: tuple[object, DriverStreamQueue, int] | None = None  # with its epoch
        self.launches: list[Launch] = []
        self.native: Callable[[Queue], None] | None = None
        self.records: list[tuple[int, int]] = []  # with their steps
        self.poison_words: list[tuple[Allocation, int]] = []


class QueueScheduler(Scheduler):
    takes_regions = True

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.queues: dict[DriverStreamQueue, None] = {}
        self.found: list[DeviceFailure] = []
        self.has_progressed = self.is_forked = False
        self._own_queue: Queue | None = None  # for reads that must not wait for a stream
        self._own_lock = threading.Lock()
        self._page: Page | None = None
        self.status: Region | None = None
        self._alarm: Alarm | None = driver.create_alarm()
        self.queues_replays = self._alarm is not None
        self.tags = itertools.chain.from_iterable(itertools.repeat(range(1, 2**32)))
        self.reset()

    def reset(self) -> None:
        self.needs_reset = False
        self.epoch, self._generation = object(), object()
        self._next_poison_word = _FIRST_POISON_WORD
        self.records = iter(range(_FIRST_RECORD, _FIRST_POISON_WORD, status.RECORD_WORDS))

    @property
    def has_unverified(self) -> bool:
        return any(map(_unverified_of, list(self.queues)))

    def create_stream_queue(self) -> StreamQueue:
        return DriverStreamQueue(self)

    def after_fork(self) -> None:
        self.is_forked = not self.driver.survives_fork

    def build_graph(self, runs: Sequence[BoundLaunch]) -> BoundGraph | None:
        records = sum(run.binary.fallible for run in runs)
        poison_words = 2 * sum(len(run.binary.writes) for run in runs)
        return (
            BoundGraph(runs)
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
        if self.has_progressed and self.has_unverified:
            self._verify(list(self.queues))
        self.has_progressed = False
        found, self.found = self.found, []
        return found

    def may_be_poisoned(self, allocation: Allocation) -> bool:
        """Whether the device may yet learn that failed work wrote it."""
        return allocation.poison_word is not None and allocation.poison_word[0] is self.epoch

    def submitter(self, binary: Binary, foreign: Sequence[bool]) -> Callable[..., Event | None]:
        return write_submitter(binary, foreign, self.driver, _CLEAN, _FIRST_RECORD, _LAST_RECORD)

    def bind(self, run: BoundLaunch) -> tuple[Launch, int]:
        """Adds the status buffer and its params. Gives the start of the launch's record, or 0."""
        binary, regions = run.binary, [array._region() for array in run.buffers]
        used = [array._allocation for array in run.buffers[: len(regions) - binary.prints]]
        regions.insert(len(used), self.status or self.new_status())
        record = next(self.records) if binary.fallible else 0
        if record >= _LAST_RECORD:
            self.needs_reset = True
        may_poison = record or any(self.may_be_poisoned(used[n]) for n in binary.reads)
        for n in binary.writes:
            if run.overwrites:
                used[n].poison_word = None
            if may_poison:
                self.word_of(used[n])
        words = [each.poison_word[1] if self.may_be_poisoned(each) else _CLEAN for each in used]
        params = [*run.params, next(self.tags), record or _FIRST_RECORD, *words]
        return Launch(binary.loaded, run.grid, run.shared_bytes, regions, params), record

    def word_of(self, allocation: Allocation) -> int:
        """Its poison word, for work that writes it and may fail."""
        if not self.may_be_poisoned(allocation):
            allocation.poison_word = (self.epoch, self._new_word())
        word: int = allocation.poison_word[1]
        return word

    def bind_graph(self, graph: BoundGraph, queue: DriverStreamQueue) -> int | None:
        """Gives the replay's witness or 0, or None if other work in flight has words it needs."""
        if graph.records and graph.last and graph.last[0] is self.epoch:
            return self._follow_last(graph, queue)
        if any(map(self.may_be_poisoned, graph.allocations)) and self.has_unverified:
            return None
        if graph.generation is not self._generation:
            self._bind_afresh(graph)
        return 0

    def expect(
        self, queue: DriverStreamQueue, position: int, graph: BoundGraph, witness: int
    ) -> None:
        """Notes which steps of the replay at `position` may fault, and where they would say so."""
        if graph.records:
            queue.unverified.append((position, graph.records, witness))
            graph.last = self.epoch, queue, position
            for allocation, word in graph.poison_words:
                allocation.poison_word = (self.epoch, word)

    def _new_word(self) -> int:
        word = self._next_poison_word
        self._next_poison_word += 1
        if word >= _LAST_POISON_WORD:
            self.needs_reset = True
        return word

    def _bind_afresh(self, graph: BoundGraph) -> None:
        try:
            # Its first steps must see what the last ones of an earlier replay have poisoned.
            for allocation in graph.written if any(r.binary.fallible for r in graph.runs) else ():
                allocation.poison_word = (self.epoch, self._new_word())
            bound = [self.bind(run) for run in graph.runs]
            graph.poison_words = [
                (a, a.poison_word[1]) for a in graph.written if self.may_be_poisoned(a)
            ]
        finally:
            for allocation in graph.allocations:
                allocation.poison_word = None
        graph.launches = [launch for launch, _ in bound]
        graph.records = [(record, step) for step, (_, record) in enumerate(bound) if record]
        graph.native = self.driver.build_graph(graph.launches)
        graph.generation = self._generation

    def _follow_last(self, graph: BoundGraph, queue: DriverStreamQueue) -> int | None:
        """The graph's words may be in use, which is sound only if by its own replays alone."""
        assert graph.last and self.status
        _, last_queue, position = graph.last
        for allocation in graph.written:
            write = allocation.write
            if not write or write._position != position or write._stream._queue is not last_queue:
                return None
        if any(map(self.may_be_poisoned, graph.read_only)):
            return None
        if not last_queue.unverified or last_queue.unverified[0][0] > position:
            return 0
        if last_queue is not queue:
            return None
        witness, memory = self._new_word(), self.status.memory
        source = Region(memory, 4 * status.FAULT_COUNT, 4)
        return witness if queue.driver_queue.copy(Region(memory, 4 * witness, 4), source) else None

    def _verify(self, queues: list[DriverStreamQueue]) -> None:
        try:
            alarm = self._alarm
            if not (alarm.has_rung() if alarm else self._read_status(1)[status.FAULT_COUNT]):
                for queue in queues:
                    unverified, done = queue.unverified, queue.done
                    if unverified and unverified[-1][0] <= done:
                        unverified.clear()
                    while unverified and unverified[0][0] <= done:
                        unverified.popleft()
                if not self.has_unverified:
                    self.epoch = object()
                return
            for queue in queues:
                queue.drain()
            words = self._read_status(self._next_poison_word)
            for queue in queues:
                self._collect_faults(queue, words)
        except Exception as error:  # nothing says that any of this work ended well
            if raised_by_handler(error):
                raise
            for queue in queues:
                queue.drain()
                queue.fail(error)
        for queue in queues:
            queue.unverified.clear()
        self._page = self.status = None
        self.reset()

    def _collect_faults(self, queue: DriverStreamQueue, words: np.ndarray[Any, Any]) -> None:
        suspects: dict[int, tuple[list[int], Sequence[tuple[int, int]]]] = {}
        for position, own, witness in queue.unverified:
            records = [(own, 0)] if isinstance(own, int) else own
            first = records[0][0]
            if first not in suspects or not words[witness]:  # its earlier replays ended well
                suspects[first] = [], records
            suspects[first][0].append(position)
        for positions, records in suspects.values():
            for start, step in records:
                record = words[start : start + status.RECORD_WORDS]
                if record[status.CLAIM]:
                    self.found.append(DeviceFailure(queue, positions, step, _fault_in(record)))

    def _read_status(self, count: int) -> np.ndarray[Any, Any]:
        words, region = np.empty(count, np.uint32), self.status or self.new_status()
        self.read(region._replace(size=words.nbytes), words.view(np.uint8).data)
        return words

    def new_status(self) -> Region:
        page = Page(self.driver, self.driver.allocate(4 * _WORDS), 4 * _WORDS)
        region, words = Region(page.memory, 0, page.size), np.zeros(_WORDS, np.uint32)
        if self._alarm:
            self._alarm.reset()
            words[status.ALARM : status.ALARM + 2].view(np.uint64)[0] = self._alarm.address
        with self._own_lock:
            self._reading_queue().write(region, words.view(np.uint8).data)
            self._reading_queue().mark(False).wait()
        self._page, self.status = page, region
        return region

    def _reading_queue(self) -> Queue:
        if self._own_queue is None:
            self._own_queue = self.driver.create_queue()
        return self._own_queue


def _fault_in(record: np.ndarray[Any, Any]) -> Fault:
    fields = record.tolist()
    block, thread = (tuple(fields[at : at + 3]) for at in (status.BLOCK, status.THREAD))
    values = record[status.VALUES :].copy().view(np.uint64).tolist()
    return Fault(fields[status.MESSAGE], block, thread, values)
