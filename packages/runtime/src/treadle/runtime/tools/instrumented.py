"""Runs an instrumented kernel in place of the one that was launched."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.abi import relaunch
from treadle.compiler.limits import room_to_recurse
from treadle.compiler.passes.pipeline import with_relaunch
from treadle.core import LaunchError, OutOfMemoryError, UnsupportedError, use_device
from treadle.runtime.arrays import exchange, transfers
from treadle.runtime.execution import context, programs
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.programs import Program
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.execution.streams import Stream
from treadle.runtime.launch import phases, printing

Words = np.ndarray[Any, np.dtype[np.uint64]]
Launch = Callable[[Sequence[Words | int]], Event]  # takes the added arguments, and waits


@contextmanager
def intercept(name: str, tool: Callable[[Program, BoundLaunch, Stream], Event]) -> Iterator[None]:
    """Makes the CPU current, and hands `tool` each launch of this thread or task."""

    def launch(run: BoundLaunch, stream: Stream) -> Event:
        driver = stream.runtime.driver
        if not (driver.capabilities.host_memory and driver.generator.reports_natively):
            raise UnsupportedError(
                f"td.{name} runs kernels on the CPU, but {run.binary.name} was launched on "
                f'{stream.device}. Pass NumPy arrays, or move the arguments with .to("cpu").'
            )
        if run.arguments.get(relaunch.PHASE.arg):  # of a graph: the tool ran it with the first
            return transfers.nothing(stream)
        assert isinstance(run.binary, Program)
        return tool(run.binary, run, stream)

    with use_device("cpu"):
        token = context.tool.set(launch)
        context.tools_in_use.append(launch)
        try:
            yield
        finally:
            context.tools_in_use.remove(launch)
            context.tool.reset(token)


@contextmanager
def compiling() -> Iterator[None]:
    """Held while a tool rewrites a kernel and loads it."""
    with programs.compiling, room_to_recurse():
        yield


def count_arguments(run: BoundLaunch) -> int:
    """Those that a tool adds are numbered from here on."""
    return sum(isinstance(number, int) for number in run.arguments)


def load(kernel: ir.Kernel, stream: Stream) -> Program:
    driver = stream.runtime.driver
    limits = replace(driver.limits, shared_bytes=None)  # the user's own share has been checked
    with programs.compiling:
        lowered = with_relaunch(kernel)
        key = programs.program_key(lowered, driver, ())
        return programs.load_program(lowered, key, driver, stream.device, (), limits)


def zero_words(count: int) -> Words:
    """The system supplies their pages only as they are touched."""
    try:
        return np.zeros(max(count, 1), np.uint64)
    except MemoryError:
        raise OutOfMemoryError(
            f"There is no room for {8 * count} bytes of records. Use smaller arrays."
        ) from None


def launches(program: Program, run: BoundLaunch, stream: Stream) -> Iterator[Launch]:
    """What runs `program` in the place of `run`: one launch, and another after each grid sync."""

    def launch(values: dict[ir.Argument, Any], added: Sequence[Words | int]) -> Event:
        for number, value in enumerate(added, count_arguments(run)):
            values[number] = (
                value if isinstance(value, int) else exchange.share(value, stream.runtime)
            )
        event = printing.submit(stream, program.run(run.grid, run.shared_bytes, values))
        event.wait()
        return event

    try:
        for values in phases.arguments_of_each(
            program, run.grid, run.shared_bytes, run.arguments, stream
        ):
            yield partial(launch, values)
    except LaunchError as error:
        error.add_note("That counts the records of td.sanitize or td.analyze.")
        raise
