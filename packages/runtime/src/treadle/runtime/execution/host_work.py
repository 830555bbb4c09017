"""Work of another host thread, such as a collective, which ends in whichever thread needs it.

What uses its array, or synchronizes, first calls its `finish`, which waits, stores the result and
may raise. That must happen outside the runtime's lock, since the other thread may need the lock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from threading import get_ident
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from treadle.runtime.execution.memory import Allocation, BufferView
    from treadle.runtime.execution.streams import Stream


class _Origin(NamedTuple):
    thread: int
    stream: Stream | None
    written: Allocation | None


unfinished: dict[Callable[[], object], _Origin] = {}


def add(finish: Callable[[], object], stream: Stream | None, out: BufferView | None) -> None:
    """`finish` is called until it has removed itself from `unfinished`.

    No other may be writing `out`: call `finish_writes` first.
    """
    written = None if out is None else out._allocation
    if written is not None:
        written.stream = None  # so that no launch takes the short way
    unfinished[finish] = _Origin(get_ident(), stream, written)


def finish_writes(allocations: Collection[object]) -> None:
    _finish(lambda origin: origin.written in allocations)


def finish_stream(stream: Stream) -> None:
    _finish(lambda origin: origin.stream is stream)


def finish_thread() -> None:
    """Not those of other threads, which as ranks may be waiting for this one's next call."""
    if unfinished:
        _finish(lambda origin: origin.thread == get_ident())


def _finish(concerns: Callable[[_Origin], bool]) -> None:
    for finish, origin in unfinished.copy().items():
        if concerns(origin):
            finish()
