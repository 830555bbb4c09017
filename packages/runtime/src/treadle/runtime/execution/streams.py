"""Streams: queues of work in order, and the ordering of arrays between them."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any, NoReturn

from treadle.core import ArgumentError, Device
from treadle.runtime.execution import context, failures, host_work, tracing
from treadle.runtime.execution.events import CAPTURED, Event, check_event, new_event
from treadle.runtime.execution.packets import Route
from treadle.runtime.execution.tracing import observers

if TYPE_CHECKING:
    from treadle.runtime.execution.memory import Allocation
    from treadle.runtime.execution.runtime import Runtime
    from treadle.runtime.execution.scheduler import BoundLaunch, Step

MAX_PENDING = 1024  # then the host waits, so that a loop of launches takes bounded memory
_RETIRE_EVERY = 32

# Streams with unretired work. This keeps them, their runtimes and all that the work uses alive.
busy: dict[Stream, None] = {}

_recording, _new = context.recording.get, object.__new__
_ids = itertools.count(1)
_orders = itertools.count(1)


class Stream:
    """A queue of work that runs in order, beside the caller and other streams."""

    def __init__(self, device: Device | Runtime | str | None = None) -> None:
        from treadle.runtime.execution.runtime import runtime_for

        self.runtime = runtime_for(device)
        self.device = self.runtime.device
        self.id = next(_ids)
        self._pending: deque[Event] = deque()
        self._configurations: dict[Any, Any] = {}  # see `Kernel.__getitem__`
        self._retired = self._unseen_count = 0
        self._stopped_by: str | None = None
        self._next_check = _RETIRE_EVERY  # the length of `_pending` at which to `_keep_up`
        with self.runtime._lock:
            self.runtime._check_open()
            self._queue = self.runtime._scheduler.create_stream_queue()

    def record(self) -> Event:
        """A timed event after all that has been submitted. It answers for all of that work."""
        if context.recording.get() is not None:
            return new_event(self, CAPTURED)
        event = self._point(True)
        event._covers_stream = True
        return event

    def wait(self, event: Event) -> None:
        """Holds this stream's later work back until `event` is done. The host does not wait."""
        check_event(event, self.runtime, "stream.wait")
        if context.recording.get() is None:
            event._refuse_captured()
            if len(self._pending) >= self._next_check:
                self._keep_up()
            with self.runtime._lock:
                self.runtime._check_open()
                self._follow(event)
        elif event._position != CAPTURED:  # a graph keeps the order in which it was captured
            event._finish()

    def synchronize(self) -> None:
        """Waits for all submitted work, and raises its first failure that nobody has seen."""
        context.refuse_in_capture("synchronize")
        if host_work.unfinished:
            host_work.finish_stream(self)
        self._drain()
        if self._unseen_count:
            failures.raise_unseen(lambda failure: self in failure.streams)

    def __enter__(self) -> Stream:
        context.enter(self)
        return self

    def __exit__(self, *exception: object) -> None:
        context.leave()

    def __repr__(self) -> str:
        return f"<Stream {self.id} on {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("A Stream cannot be copied or pickled. Make another with td.Stream().")

    def __del__(self) -> None:
        if hasattr(self, "_queue") and not self._pending:
            self._queue.close()

    def _point(self, timed: bool) -> Event:
        if len(self._pending) >= self._next_check:
            self._keep_up()
        return self._submit(lambda: self._queue.record(timed), (), (), ())

    def _run(self, run: BoundLaunch) -> Event:
        """Submits a launch, or adds it to the graph that is being captured. Nothing prints."""
        recording = context.recording.get()
        if recording is not None:
            return recording.add(self, run)
        return self._launch(run)

    def _launch(self, run: BoundLaunch) -> Event:
        binary = run.binary
        details = {"grid": run.grid, "block": binary.block} if observers else {}
        label = (binary.kind, binary.name, details)
        return self._submit_step(lambda: self._queue.launch(run), run.step(), label)

    def _submit_step(
        self, action: Callable[[], int | None], step: Step, label: tuple[str, str, Any]
    ) -> Event:
        """Submits one step, or a stand-in that inherits the failures of what it reads."""
        _, reads, writes, overwrites = step
        if host_work.unfinished:
            host_work.finish_writes([*reads, *writes])
        if len(self._pending) >= self._next_check:
            self._keep_up()
        with self.runtime._lock:
            if self.runtime._scheduler.needs_reset:
                self.runtime._reset()
            inherited = [f for read in reads if read.failures for f in failures.poisoning(read)]
            if inherited:
                event = self._submit(lambda: self._queue.record(False), (step,), reads, writes)
                event._skipped = frozenset([0])
                for failure in inherited:
                    failure.touch(event)
                    for allocation in writes:
                        failure.poison(allocation)
                return event
            event = self._submit(action, (step,), reads, writes, label)
            if overwrites and writes[0].failures:
                failures.note_cleared(event, 0, failures.clear(writes[0]))
            return event

    def _submit(
        self,
        action: Callable[[], int | None],
        steps: Sequence[Step],
        reads: Iterable[Allocation],
        writes: Iterable[Allocation],
        label: tuple[str, str, Any] | None = None,
    ) -> Event:
        """Does `action` after the other streams' work on these allocations.

        Raises Declined if the action returns None, to say that it submitted nothing.
        """
        runtime = self.runtime
        if context.tools_in_use and writes and context.current_tape():
            context.tell_tape("other_work", label[1] if label else "other work", reads, writes)
        with runtime._lock:
            runtime._check_open()
            if self._stopped_by:
                raise failures.Interrupted(self._stopped_by)
            try:
                has_owner = False
                for allocation in writes:
                    if allocation.stream is not self:
                        self._order_write(allocation)
                        has_owner |= allocation.owner_stream is not None
                for allocation in reads:
                    if allocation.stream is not self:
                        self._order_read(allocation)
                        has_owner |= allocation.owner_stream is not None
                owners = self._follow_owners((*reads, *writes)) if has_owner else ()
                if label and observers:
                    event = self._observed(action, steps, reads, writes, label)
                else:
                    position = action()
                    event = self._admit(position, steps, reads, writes) if position else None
                for native_stream in owners:
                    self._queue.lead_foreign(native_stream)
            except BaseException as error:
                runtime._abort(error)
                raise
        if event is None:
            raise Declined
        return event

    def _submit_packet(
        self, packet: bytes, route: Route, used: Sequence[Allocation]
    ) -> Event | None:
        """A launcher's short way, for when nothing must be ordered or observed. Else gives None."""
        if observers or _recording() is not None:
            return None
        if len(self._pending) >= self._next_check:
            self._keep_up()
        runtime = self.runtime
        with runtime._lock:
            for allocation in used:
                if allocation.stream is not self:
                    return None
            if not runtime._open or self._stopped_by:
                return None
            try:
                submit, binary, pick_reads, pick_writes, done = route
                position = submit(packet)
                if position >= 0:
                    reads, writes = pick_reads(used), pick_writes(used)
                    return self._admit(position, ((binary, reads, writes, False),), reads, writes)
            except BaseException as error:
                runtime._abort(error)
                raise
        if done:
            if self._pending:
                self._progress()  # all of that is done too, which frees its memory for `pass_on`
            return done
        event = new_event(self)  # the work is done already, and needs no tracking
        event._stamp = -position
        event._ended_well = True
        return event

    def _observed(
        self,
        action: Callable[[], int | None],
        steps: Sequence[Step],
        reads: Iterable[Allocation],
        writes: Iterable[Allocation],
        label: tuple[str, str, Any],
    ) -> Event | None:
        kind, name, details = label
        with tracing.spans(kind, name):
            start = self._admit(self._queue.record(True), (), (), ())
            position = action()
            if position is None:
                return None
            event = self._admit(position, steps, reads, writes)
            end = self._admit(self._queue.record(True), (), (), ())
        for observer in tuple(observers):
            observer.work(kind, name, self, start, end, details)
        return event

    def _admit(
        self,
        position: int,
        steps: Sequence[Step],
        reads: Iterable[Allocation],
        writes: Iterable[Allocation],
    ) -> Event:
        """Keeps track of what the queue has just accepted."""
        if position < 0:
            event = new_event(self)
            event._order, event._stamp = next(_orders), -position
            return event
        event = _new(Event)
        event._stream = self
        event._position = position
        event._order = next(_orders)
        event._thread = get_ident()
        event._stamp = None
        event._steps = steps
        for allocation in reads:
            allocation.use = event
        for allocation in writes:
            allocation.use = allocation.write = event
        busy[self] = None
        self._pending.append(event)
        return event

    def _keep_up(self) -> None:
        """Retires finished work, and waits if the host is too far ahead. Call it unlocked."""
        self._progress()
        if len(self._pending) >= MAX_PENDING:
            self._wait_until(self._retired + _RETIRE_EVERY)
        self._next_check = len(self._pending) + _RETIRE_EVERY

    def _order_write(self, allocation: Allocation) -> None:
        if allocation.watchers:
            allocation.tell_watchers()
        for use in allocation.unfinished_uses():
            self._follow(use)
        allocation.readers = None
        is_unusual = self._follow_loans(allocation) or failures.poisoning(allocation)
        allocation.stream = None if is_unusual else self

    def _order_read(self, allocation: Allocation) -> None:
        if allocation.write is not None:
            self._follow(allocation.write)
        uses = allocation.unfinished_uses()
        others = {e._stream: e for e in reversed(uses) if e._stream is not self}
        allocation.readers = others or None
        is_unusual = self._follow_loans(allocation) or others or failures.poisoning(allocation)
        allocation.stream = None if is_unusual or allocation.is_watched() else self

    def _follow_loans(self, allocation: Allocation) -> bool:
        """Orders later work after that of the borrowers. Gives whether it is still shared."""
        if allocation.loans:
            self.runtime._refuse_foreign_capture()
            lasting = tuple(loan for loan in allocation.loans if loan.holder() is not None)
            for native_stream in {loan.stream for loan in allocation.loans}:
                self._queue.follow_foreign(native_stream)
            if len(lasting) < len(allocation.loans):  # other streams follow this point instead
                allocation.use = allocation.write = self._admit(
                    self._queue.record(False), (), (), ()
                )
            allocation.loans = lasting
        return bool(allocation.loans or allocation.owner_stream)

    def _follow_owners(self, allocations: Iterable[Allocation]) -> set[int]:
        """Orders later work after that of the libraries that own these. Gives their streams."""
        owners = {each.owner_stream() for each in allocations if each.owner_stream}
        for native_stream in owners:
            self.runtime._refuse_foreign_capture()
            self._queue.follow_foreign(native_stream)
        return owners

    def _follow(self, event: Event) -> None:
        other = event._stream
        if other is not self and event._position > other._retired:
            position = self._queue.wait_for(other._queue, event._position)
            self._admit(position, (), (), ())._keeps = other

    def _progress(self) -> None:
        """Deals with new failures, and retires the work that has finished."""
        with self.runtime._lock:
            runtime, queue, pending = self.runtime, self._queue, self._pending
            if runtime._lost:
                runtime._check_open()
            reached = queue.reached()
            device_failures = runtime._scheduler.poll_failures()
            if device_failures:
                runtime._recover(device_failures)
            if not (has_stamps := queue.has_stamps):
                queue.retire(reached)
            while pending and pending[0]._position <= reached:
                event = pending.popleft()
                if has_stamps:
                    event._stamp = queue.retire(event._position)
                event._steps = ()
                if event._keeps is not None:
                    event._keeps = None
            self._retired = max(reached, self._retired)
            if not pending:
                self._next_check = _RETIRE_EVERY
                busy.pop(self, None)

    def _wait_until(self, position: int) -> None:
        try:
            while self._retired < position:
                if self.runtime._lost:
                    self.runtime._check_open()
                self._queue.wait(position, self.runtime._lock)
                self._progress()
        except BaseException as error:  # from a signal's handler
            self.runtime._interrupt(error)
            raise

    def _refuse_work(self, reason: str) -> None:
        """For good. Submissions test this under the lock, so none slips in after a cancel."""
        with self.runtime._lock:
            self._stopped_by = reason

    def _drain(self) -> None:
        with self.runtime._lock:
            position = self._pending[-1]._position if self._pending else 0
        self._wait_until(position)

    def _unseen(self, order: int) -> list[failures.Failure]:
        left = tuple(failures.unseen) if self._unseen_count else ()
        return [f for f in left if f.streams.get(self, order + 1) <= order]


class Declined(Exception):
    """The queue has no way of its own to do what was asked."""
