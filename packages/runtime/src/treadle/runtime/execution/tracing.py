"""Tells profilers what the runtime does. It costs nothing while there are none."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from treadle.runtime.execution.events import Event
    from treadle.runtime.execution.memory import MemoryStats
    from treadle.runtime.execution.runtime import Runtime
    from treadle.runtime.execution.streams import Stream


class Observer(Protocol):
    """Called in the thread that acts, which may hold a runtime's lock: note things, and return."""

    def work(
        self,
        kind: str,
        name: str,
        stream: Stream,
        start: Event,
        end: Event,
        details: Mapping[str, Any],
    ) -> None:
        """A kernel, copy, fill or graph was submitted between two timed events."""

    def host(
        self, kind: str, name: str, start: float, end: float, details: Mapping[str, Any]
    ) -> None:
        """The host did a compile, load or copy between two readings of `time.perf_counter`."""

    def span(self, kind: str, name: str) -> AbstractContextManager[object]:
        """Is entered around each submission, compile, load and host copy."""

    def memory(self, runtime: Runtime, stats: MemoryStats) -> None:
        """A pool has handed out or released memory."""


observers: list[Observer] = []
_UNOBSERVED = nullcontext()


def spans(kind: str, name: str) -> ExitStack:
    with ExitStack() as stack:
        for observer in tuple(observers):
            stack.enter_context(observer.span(kind, name))
        return stack.pop_all()


def host_span(kind: str, name: str, **details: Any) -> AbstractContextManager[None]:
    return _timed(kind, name, details) if observers else _UNOBSERVED


@contextmanager
def _timed(kind: str, name: str, details: Mapping[str, Any]) -> Iterator[None]:
    start = time.perf_counter()
    with spans(kind, name):
        yield
    for observer in tuple(observers):
        observer.host(kind, name, start, time.perf_counter(), details)
