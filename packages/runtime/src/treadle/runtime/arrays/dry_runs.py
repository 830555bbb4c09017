"""Runs a library function on arrays that have no memory, to learn what it would launch."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from treadle.runtime.arrays.array import Array
from treadle.runtime.execution import context
from treadle.runtime.execution.events import CAPTURED, Event, new_event
from treadle.runtime.execution.memory import Allocation, Lease, Page
from treadle.runtime.execution.runtime import Runtime
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.execution.streams import Stream
from treadle.runtime.formats.layout import Layout


class NotReplayable(Exception):
    """The call does something that only its own Python code can repeat."""


class Variable:
    """Stands for a number that differs from call to call. Only `as_scalar` can read it."""

    def __init__(self, position: int, value: float) -> None:
        self.type = type(value)
        self.position = position
        self._value = value


class Conversion(NamedTuple):
    position: int
    convert: Callable[[Any], np.generic]
    result: np.generic  # a launch that is given this very object takes the variable


class DryRun:
    """Takes the place of the streams, as a capture does."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.runs: list[BoundLaunch] = []
        self.temporaries: dict[Allocation, Layout] = {}
        self.conversions: list[Conversion] = []
        self.conditions: list[tuple[Callable[[], object], object]] = []
        self.effects: list[Callable[[], object]] = []

    def stand_in(self, layout: Layout) -> Array:
        """It overlaps no other."""
        page = cast(Page, SimpleNamespace(address=0))
        allocation = Allocation(self.runtime, page, 0, layout.span, None)
        allocation.nbytes = layout.span
        return Array._over(layout, allocation, None, 0)

    def lease(self, layout: Layout) -> tuple[Allocation, Lease]:
        allocation = self.stand_in(layout)._allocation
        self.temporaries[allocation] = layout
        return allocation, Lease()

    def add(self, stream: Stream, *actions: BoundLaunch | Callable[[], object]) -> Event:
        for action in actions:
            if not isinstance(action, BoundLaunch) or stream.runtime is not self.runtime:
                raise NotReplayable
            self.runs.append(action)
        return new_event(stream, CAPTURED)

    def depend_on(self, *readers: Callable[[], object]) -> None:
        """The launches hold for as long as each reader gives what it gives now."""
        self.conditions += [(reader, reader()) for reader in readers]

    def run(self, work: Callable[[], Any]) -> Any:
        """Kernels are compiled, but nothing runs, and temporaries take no memory."""
        inside = copy_context()  # so that no moment of a Ctrl-C leaves the caller recording
        inside.run(context.recording.set, self)
        try:
            # Launchers then step aside for the long way, which keeps each launch's arguments.
            context.tools_in_use.append(self)
            return inside.run(work)
        finally:
            context.tools_in_use.remove(self)


def current_dry_run() -> DryRun | None:
    recorder = context.recording.get()
    return recorder if isinstance(recorder, DryRun) else None


def refuse_replay() -> None:
    """Says that this call must always run its Python code."""
    if current_dry_run():
        raise NotReplayable


def as_scalar(number: Any, convert: Callable[[Any], Any]) -> Any:
    """`convert(number)`, a NumPy scalar to pass to a kernel. It may raise OverflowError."""
    if type(number) is not Variable:
        return convert(number)
    recorder = current_dry_run()
    assert recorder is not None
    recorder.conversions.append(Conversion(number.position, convert, convert(number._value)))
    return recorder.conversions[-1].result


def compile_ahead(runtime: Runtime, key: object, work: Callable[[], object]) -> None:
    """Compiles the kernels of `work`, the first time that a runtime meets this key."""
    if key not in runtime._compiled_ahead and not runtime.driver.generator.specializes_on_aliases:
        runtime._compiled_ahead.add(key)
        DryRun(runtime).run(work)
