"""Follows a failure through the data, from the work that failed to whoever looks first."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from treadle.core import KernelError, LaunchError, TreadleError

if TYPE_CHECKING:
    from treadle.runtime.execution.events import Event
    from treadle.runtime.execution.memory import Allocation
    from treadle.runtime.execution.scheduler import DeviceFailure
    from treadle.runtime.execution.streams import Stream

CTRL_C = "Ctrl-C stopped this work before it finished."

_Place = tuple["Event", int]  # a step

unseen: list[Failure] = []


class Interrupted(KernelError):
    """Work was stopped from outside."""


class Failure:
    """A first cause. `streams` has the order of the first work that it touched on each."""

    def __init__(self, error: BaseException, event: Event, site: object = None) -> None:
        self.error = error
        self.runtime = event._stream.runtime
        self.order = event._order
        self.thread = event._thread
        self.site = site  # equal for the same fault on the same arrays
        self.streams: dict[Stream, int] = {}
        self.seen = False
        unseen.append(self)

    def touch(self, event: Event) -> None:
        if self not in event._failures:
            event._failures = (*event._failures, self)
        self.streams.setdefault(event._stream, event._order)

    def poison(self, allocation: Allocation) -> None:
        allocation.stream = None
        if self not in allocation.failures:
            allocation.failures = (*allocation.failures, self)

    def exception(self) -> BaseException:
        """A copy to raise. The traceback of the original would keep the caller's arrays alive."""
        error = copy.copy(self.error)
        error.__cause__ = self.error.__cause__
        return error

    def see(self) -> None:
        self.seen = True
        self.streams = {}
        with suppress(ValueError):
            unseen.remove(self)


def poisoning(allocation: Allocation) -> tuple[Failure, ...]:
    """The failures that still poison an allocation."""
    if allocation.failures:
        allocation.failures = tuple(f for f in allocation.failures if not f.seen)
    return allocation.failures


def raise_first(failures: Sequence[Failure]) -> None:
    """Raises the earliest, if there is any. It stands for its exact repeats as well."""
    if not failures:
        return
    first = min(failures, key=lambda failure: (failure.seen, failure.order))
    fresh = [f for f in failures if f is not first and not f.seen]
    repeats = [f for f in fresh if f.site is not None and f.site == first.site]
    if repeats:
        first.error.add_note(f"{len(repeats)} later launches failed in the same way.")
    for failure in (first, *repeats):
        failure.see()
    raise first.exception()


def record(device_failure: DeviceFailure, pending: Sequence[Event]) -> None:
    """Fails the work that `device_failure` names, and skips what depends on it.

    `pending` is all unretired work of the runtime, in the order of submission.
    """
    positions = set(device_failure.positions)
    roots = [
        e for e in pending if e._stream._queue is device_failure.queue and e._position in positions
    ]
    if roots:
        failed = {
            (event, number)
            for event in roots
            for number in range(len(event._steps))
            if device_failure.step in (None, number)
        }
        _spread(_failure_of(device_failure, roots[0]), failed, set(), pending)


def abandon(pending: Iterable[Event], error: BaseException) -> None:
    """Fails work that will never finish."""
    events = [event for event in pending if event._steps]
    if not events:
        return
    failure = Failure(error, events[0])
    for event in events:
        failure.touch(event)
        for _, _, writes, _ in event._steps:
            for allocation in writes:
                failure.poison(allocation)


def note_cleared(event: Event, step: int, cleared: Iterable[Failure]) -> None:
    """Remembers the poison that a step overwrites: it comes back if it is skipped after all."""
    event._cleared = [*event._cleared, *((step, failure) for failure in cleared)]


def _spread(
    failure: Failure, failed: set[_Place], uncleared: set[_Place], pending: Sequence[Event]
) -> None:
    """Starts from the steps that `failed`, and from what the `uncleared` steps write."""
    poisoned: set[Allocation] = set()
    returning: list[tuple[Failure, _Place]] = []
    for event in pending:
        skipped = set()
        for number, (_, reads, writes, overwrites) in enumerate(event._steps):
            if (event, number) in failed or not poisoned.isdisjoint(reads):
                skipped.add(number)
                poisoned.update(writes)
            elif (event, number) in uncleared:
                poisoned.update(writes)
            elif overwrites and writes[0] in poisoned and number not in event._skipped:
                poisoned.remove(writes[0])
                note_cleared(event, number, [failure])
        if skipped:
            failure.touch(event)
            event._stream._queue.skip(event._position, skipped)
            fresh = skipped - event._skipped
            returning += [(old, (event, n)) for n, old in event._cleared if n in fresh]
            event._skipped |= fresh
    for allocation in poisoned:
        failure.poison(allocation)
    for old, place in returning:
        if not old.seen:
            _spread(old, set(), {place}, pending)


def _failure_of(device_failure: DeviceFailure, event: Event) -> Failure:
    cause = device_failure.cause
    if isinstance(cause, TreadleError):
        return Failure(cause, event)
    if isinstance(cause, BaseException):
        error = LaunchError(f"{event._stream.device} failed while it ran queued work: {cause!r}")
        error.__cause__ = cause
        return Failure(error, event)
    from treadle.compiler.abi.reports import describe_fault

    binary, _, writes, _ = event._steps[device_failure.step or 0]
    assert binary is not None and binary.kernel is not None
    position = binary.kernel.messages[cause.message].pos
    file, line = position[:2] if position else (None, None)
    text = describe_fault(binary.kernel, cause)
    site = (binary, cause.message, [allocation.id for allocation in writes])
    return Failure(KernelError(text, file, line, cause.block, cause.thread), event, site)
