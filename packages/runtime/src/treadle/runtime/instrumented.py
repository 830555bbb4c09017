"""Runs an instrumented kernel in place of the one that was launched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.source import Lowered
from treadle.core import OutOfMemoryError, UnsupportedError, use_device
from treadle.runtime import context, exchange, programs
from treadle.runtime.events import Event
from treadle.runtime.programs import Program
from treadle.runtime.scheduler import Run
from treadle.runtime.streams import Stream

Words = np.ndarray[Any, np.dtype[np.uint64]]


@contextmanager
def intercept(tool: context.Tool) -> Iterator[None]:
    """Makes the CPU current, and hands `tool` each launch of this thread or task."""
    with use_device("cpu"):
        token = context.tool.set(tool)
        context.tools_in_use.append(tool)
        try:
            yield
        finally:
            context.tools_in_use.remove(tool)
            context.tool.reset(token)


def original(run: Run, stream: Stream, name: str) -> Program:
    """The program that was launched, if its device can run the instrumented one."""
    driver = stream.runtime.driver
    if not (driver.capabilities.host_memory and driver.generator.reports_natively):
        raise UnsupportedError(
            f"td.{name} runs kernels on the CPU, but {run.binary.name} was launched on "
            f'{stream.device}. Pass NumPy arrays, or move the arguments with .to("cpu").'
        )
    assert isinstance(run.binary, Program)
    return run.binary


def load(kernel: ir.Kernel, stream: Stream) -> Program:
    driver = stream.runtime.driver
    with programs.compiling:
        key = programs.program_key(Lowered(kernel), driver, ())
        return programs.load_program(kernel, key, driver, stream.device, ())


def zero_words(count: int) -> Words:
    """The system supplies their pages only as they are touched."""
    try:
        return np.zeros(max(count, 1), np.uint64)
    except MemoryError:
        raise OutOfMemoryError(
            f"There is no room for {8 * count} bytes of records. Use smaller arrays."
        ) from None


def run_instead(
    program: Program, run: Run, values: Sequence[Any], added: Sequence[Words | int], stream: Stream
) -> Event:
    """Launches with the added arguments, and waits."""
    shared = [a if isinstance(a, int) else exchange.share(a, stream.runtime) for a in added]
    event = stream._run(Run(program, run.grid, run.shared_bytes, *program.bind([*values, *shared])))
    event.wait()
    return event
