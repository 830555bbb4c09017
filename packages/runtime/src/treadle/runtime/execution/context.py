"""What `with` blocks make current, for each thread and task."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, Protocol

from treadle.core import UnsupportedError
from treadle.core.selection import make_current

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
tools_in_use: list[Tool] = []  # in any thread: quicker for a launcher to test than `tool`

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


def refuse_in_capture(action: str) -> None:
    if recording.get() is not None:
        raise UnsupportedError(
            f"Cannot {action} during a capture, since captured work has not run. "
            "Do it before the `with td.capture()` block, or after graph.replay()."
        )
