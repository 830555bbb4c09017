"""Follows a failure through the data, from the work that failed to whoever looks first."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from treadle.core import KernelError, LaunchError, TreadleError

if TYPE_CHECKING:
    from treadle.runtime.events import Event
    from treadle.runtime.memory import Allocation
    from treadle.runtime.scheduler import Trouble
    from treadle.runtime.streams import Stream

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

    def mark(self, allocation: Allocation) -> None:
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


def marking(allocation: Allocation) -> tuple[Failure, ...]:
    """The failures that still mark an allocation."""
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


def record(trouble: Trouble, pending: Sequence[Event]) -> None:
    """Fails the work that `trouble` names, and skips what depends on it.

    `pending` is all unretired work of the runtime, in the order of submission.
    """
    positions = set(trouble.positions)
    roots = [e for e in pending if e._stream._lane is trouble.lane and e._position in positions]
    if roots:
        failed = {
            (event, number)
            for event in roots
            for number in range(len(event._steps))
            if trouble.step in (None, number)
        }
        _spread(_failure_of(trouble, roots[0]), failed, set(), pending)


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
                failure.mark(allocation)


def note_cleared(event: Event, step: int, cleared: Iterable[Failure]) -> None:
    """Remembers the marks that a step overwrites: they come back if it is skipped after all."""
    event._cleared = [*event._cleared, *((step, failure) for failure in cleared)]


def _spread(
    failure: Failure, failed: set[_Place], uncleared: set[_Place], pending: Sequence[Event]
) -> None:
    """Starts from the steps that `failed`, and from what the `uncleared` steps write."""
    spoiled: set[Allocation] = set()
    returning: list[tuple[Failure, _Place]] = []
    for event in pending:
        skipped = set()
        for number, (_, reads, writes, overwrites) in enumerate(event._steps):
            if (event, number) in failed or not spoiled.isdisjoint(reads):
                skipped.add(number)
                spoiled.update(writes)
            elif (event, number) in uncleared:
                spoiled.update(writes)
            elif overwrites and writes[0] in spoiled and number not in event._skipped:
                spoiled.remove(writes[0])
                note_cleared(event, number, [failure])
        if skipped:
            failure.touch(event)
            event._stream._lane.skip(event._position, skipped)
            fresh = skipped - event._skipped
            returning += [(old, (event, n)) for n, old in event._cleared if n in fresh]
            event._skipped |= fresh
    for allocation in spoiled:
        failure.mark(allocation)
    for old, place in returning:
        if not old.seen:
            _spread(old, set(), {place}, pending)


def _failure_of(trouble: Trouble, event: Event) -> Failure:
    cause = trouble.cause
    if isinstance(cause, TreadleError):
        return Failure(cause, event)
    if isinstance(cause, BaseException):
        error = LaunchError(f"{event._stream.device} failed while it ran queued work: {cause!r}")
        error.__cause__ = cause
        return Failure(error, event)
    from treadle.compiler.reports import describe_fault

    binary, _, writes, _ = event._steps[trouble.step or 0]
    assert binary is not None and binary.kernel is not None
    position = binary.kernel.messages[cause.message].pos
    file, line = position[:2] if position else (None, None)
    text = describe_fault(binary.kernel, cause)
    site = (binary, cause.message, [allocation.id for allocation in writes])
    return Failure(KernelError(text, file, line, cause.block, cause.thread), event, site)
