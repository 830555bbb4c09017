"""Events: points in a stream that the host and other streams can wait for."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from treadle.core import ArgumentError, Device, DomainError, UnsupportedError
from treadle.runtime.execution import failures

if TYPE_CHECKING:
    from treadle.runtime.execution.runtime import Runtime
    from treadle.runtime.execution.scheduler import Step
    from treadle.runtime.execution.streams import Stream

CAPTURED = 2**63  # a position that no stream reaches
_FIRST_POLL, _LONGEST_POLL = 50e-6, 5e-3


class Event:
    """The end of a launch, a copy or a replay, or a point that `Stream.record` marked."""

    # Python is slow to set an attribute that has a default in the class.
    _stream: Stream
    _position: int
    _order: int
    _thread: int
    _stamp: Any
    _steps: Sequence[Step]
    # Most events keep these defaults, which makes them cheap to create.
    _keeps: object = None
    _failures: tuple[failures.Failure, ...] = ()
    _skipped: frozenset[int] = frozenset()  # of the steps
    _cleared: Sequence[tuple[int, failures.Failure]] = ()
    _covers_stream = False
    _ended_well = False  # known when it was made
    _parts: Sequence[Event] = ()  # earlier events that it answers for

    def __init__(self) -> None:
        raise ArgumentError("An Event comes from a launch or from stream.record().")

    @property
    def stream(self) -> Stream:
        return self._stream

    @property
    def runtime(self) -> Runtime:
        return self._stream.runtime

    @property
    def device(self) -> Device:
        return self._stream.device

    @property
    def done(self) -> bool:
        """Whether the work has ended, well or badly. It neither blocks nor raises a failure."""
        if self._position > self._stream._retired:
            self._refuse_captured()
            self._stream._progress()
        return self._position <= self._stream._retired

    def wait(self) -> None:
        """Blocks until the work has ended, and raises its failure, each time that it is called."""
        if self._ended_well:
            return
        if self._position:
            self._finish()
        if self._parts:
            self._failures = tuple({f: 0 for part in self._parts for f in part._failures})
        elif self._covers_stream and not self._failures:
            self._failures = tuple(self._stream._unseen(self._order))
        if self._failures:
            failures.raise_first(self._failures)

    def elapsed_since(self, earlier: Event) -> float:
        """The seconds from `earlier` to this event. It waits for both, and raises no failure."""
        check_event(earlier, self.runtime, "elapsed_since")
        earlier._finish()
        self._finish()
        if earlier._stamp is None or self._stamp is None:
            raise UnsupportedError(
                f"{self.device} keeps times only for events from stream.record(). "
                "Record one before the work and one after it."
            )
        return self.runtime._scheduler.seconds_between(earlier._stamp, self._stamp)

    def __await__(self) -> Generator[Any, None, None]:
        import asyncio

        # Polling, unlike a thread that waits, can be cancelled.
        pause = _FIRST_POLL
        while not self.done:
            yield from asyncio.sleep(pause).__await__()
            pause = min(pause * 2, _LONGEST_POLL)
        self.wait()

    def __repr__(self) -> str:
        return f"<Event on {self._stream!r}>"

    def _finish(self) -> None:
        if self._position > self._stream._retired:
            self._refuse_captured()
            self._stream._wait_until(self._position)

    def _refuse_captured(self) -> None:
        if self._position == CAPTURED:
            raise UnsupportedError(
                "This event was captured, so it stands for no work that runs. "
                "Wait for the event that graph.replay() returns."
            )


def new_event(stream: Stream, position: int = 0) -> Event:
    event = object.__new__(Event)
    event._stream = stream
    event._position = position
    event._order = event._thread = 0
    event._stamp = None
    event._steps = ()
    return event


def check_event(event: object, runtime: Runtime, operation: str) -> None:
    expected = f"an Event of event domain {runtime.event_domain} ({runtime.device})"
    if type(event) is not Event or not hasattr(event, "_stream"):
        remedy = "Pass what a launch or stream.record() returned."
        raise DomainError(operation, expected, f"a {type(event).__qualname__}", remedy)
    if event.runtime is not runtime:
        actual = f"one of event domain {event.runtime.event_domain} ({event.device})"
        raise DomainError(operation, expected, actual, "Call event.wait() on the host instead.")
