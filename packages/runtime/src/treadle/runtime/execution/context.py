"""What `with` blocks make current, for each thread and task."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from treadle.core import UnsupportedError
from treadle.core.selection import make_current
from treadle.runtime.execution import host_work

if TYPE_CHECKING:
    from treadle.runtime.execution.events import Event
    from treadle.runtime.execution.memory import Allocation, Lease
    from treadle.runtime.execution.runtime import Runtime
    from treadle.runtime.execution.scheduler import BoundLaunch
    from treadle.runtime.execution.streams import Stream
    from treadle.runtime.formats.layout import Layout


class Recorder(Protocol):
    """What takes the work of a capture, in place of the streams."""

    runtime: Runtime

    def lease(self, layout: Layout) -> tuple[Allocation, Lease]:
        """Memory for a temporary, which is free for later steps once the lease is dropped."""

    def add(self, stream: Stream, *actions: BoundLaunch | Callable[[], object]) -> Event:
        """Appends launches and host callbacks."""


stream: ContextVar[Stream | None] = ContextVar("treadle_stream", default=None)
recording: ContextVar[Recorder | None] = ContextVar("treadle_recording", default=None)

# Runs a checked launch in its own way, with all that follows its grid syncs.
Tool = Callable[["BoundLaunch", "Stream"], "Event"]
tool: ContextVar[Tool | None] = ContextVar("treadle_tool", default=None)
tools_in_use: list[object] = []  # in any thread: quicker for a launcher to test than `tool`

# What is told of each launch, copy and library call. `treadle.grad.recorder` has its methods.
tape: ContextVar[Any] = ContextVar("treadle_tape", default=None)
# Set while a function runs only for the shapes of its results.
skipping_launches: ContextVar[bool] = ContextVar("treadle_skipping", default=False)

# For each open block, the tokens of its stream and its device.
_entered: ContextVar[tuple[Token[Any], ...]] = ContextVar("treadle_entered", default=())


def enter(chosen: Stream) -> None:
    """Makes a stream current, and with it its runtime and device, until `leave`."""
    _entered.set((*_entered.get(), stream.set(chosen), make_current(chosen.device)))


def leave() -> None:
    tokens = _entered.get()
    _entered.set(tokens[:-2])
    for token in tokens[-2:]:
        token.var.reset(token)


def active_tool() -> Tool | None:
    """Captured work meets the tool when it is replayed."""
    return None if recording.get() is not None else tool.get()


@contextmanager
def _set(variable: ContextVar[Any], value: object) -> Iterator[None]:
    if value and recording.get() is None:
        host_work.finish_thread()  # a tape must not take an earlier result for a write of its own
    token = variable.set(value)
    tools_in_use.extend([variable] if value else [])
    try:
        yield
    finally:
        if value:
            tools_in_use.remove(variable)
        variable.reset(token)


taping = partial(_set, tape)
skip_launches = partial(_set, skipping_launches, True)


def current_tape() -> Any:
    """Captured work has not run, so no tape sees it."""
    return tape.get() if tools_in_use and recording.get() is None else None


def tell_tape(method: str, *arguments: Any) -> Any:
    """Pauses the tape, so that it does not see its own work."""
    recorder, token = tape.get(), tape.set(None)
    try:
        return getattr(recorder, method)(*arguments)
    finally:
        tape.reset(token)


def refuse_in_capture(action: str) -> None:
    if recording.get() is not None:
        raise UnsupportedError(
            f"Cannot {action} during a capture, since captured work has not run. "
            "Do it before the `with td.capture()` block, or after graph.replay()."
        )
