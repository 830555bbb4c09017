"""Runs a kernel that syncs its grid or launches children, as a series of ordinary launches."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle.compiler import ir, sequels
from treadle.compiler.sequels import Phases, Sequel
from treadle.core import LaunchError, UnsupportedError, as_dtype
from treadle.runtime import autograd, context, graphs, layout, transfers
from treadle.runtime.arguments import Arguments
from treadle.runtime.array import Array
from treadle.runtime.events import Event
from treadle.runtime.programs import Specialization
from treadle.runtime.scheduler import Run
from treadle.runtime.streams import Stream

if TYPE_CHECKING:
    from treadle.runtime.kernels import Configuration, Kernel


class _Pending(NamedTuple):
    """A recorded launch. `roots` has, for each array, the argument of the host's that it views."""

    kernel: Kernel
    shape: list[int]  # the grid, the block and the shared bytes
    args: tuple[Any, ...]
    roots: dict[int, int]
    depth: int


def launch(
    found: Specialization,
    configuration: Configuration,
    arguments: Arguments,
    given: tuple[Any, ...],
    stream: Stream,
) -> Event:
    """Launches a kernel from the host, and then all that it leads to."""
    assert found.sequel
    series = _Series(stream, arguments)
    with stream:
        try:
            series.start(found, configuration, arguments, 0)
            while series.pending:
                series.start_child(series.pending.pop())
        finally:
            for number in series.written if arguments.borrowed else ():
                autograd.note_write(given[number])
        if not series.events:
            return transfers.nothing(stream)
        if context.recording.get() is not None:
            return series.events[-1]
        event = graphs._joined(stream, series.events)
    if arguments.borrowed:
        event.wait()
        arguments.copy_back(sorted(series.written))
    return event


class _Series:
    def __init__(self, stream: Stream, arguments: Arguments) -> None:
        self.stream = stream
        self.arguments = arguments
        self.events: list[Event] = []
        self.pending: list[_Pending] = []  # the next is last: a child ends with its own children
        self.written: set[int] = set()  # of the host's arguments
        self.roots: dict[int, int] = {}

    def start_child(self, child: _Pending) -> None:
        kernel, shape = child.kernel, child.shape
        configuration = kernel[tuple(shape[:3]), tuple(shape[3:6]), None, shape[6]]
        arguments = Arguments(kernel.definition, kernel._converted(child.args, {}))
        found = kernel._prepare(configuration, arguments, self.stream)
        self.roots = child.roots
        self.start(found, configuration, arguments, child.depth)

    def start(
        self, found: Specialization, configuration: Configuration, arguments: Arguments, depth: int
    ) -> None:
        program, sequel, stream = found.program, found.sequel, self.stream
        arguments.check_writable(program.own_writes)
        if not depth:
            self.roots = {n: n for n in range(len(arguments.values))}
        written = [self.roots[n] for n in program.own_writes if n in self.roots]
        self.arguments.check_writable(written)
        if not configuration.grid.size:
            return
        self.written.update(written)
        values: dict[int, Any] = dict(enumerate(arguments.values))

        def run() -> Run:
            return Run(
                program, configuration.grid, configuration.shared_bytes, *program.bind(values)
            )

        tool = context.tool.get()
        if sequel is None:
            self.events.append(
                tool(run(), arguments.values, stream) if tool else stream._run(run())
            )
            return
        _check_supported(program.name, sequel, stream)
        if tool:
            warnings.warn(
                f"{program.name} syncs its grid or launches kernels, so it runs uninstrumented.",
                RuntimeWarning,
                stacklevel=2,
            )
        if sequel.phases:
            words = _state_words(program.name, sequel.phases, configuration, stream)
            values[sequels.STATE.arg] = stream.runtime.empty((words,), np.uint32)
        if sequel.sites:
            room = sequels.MAX_PENDING - len(self.pending)
            words = 1 + sequels.MAX_PENDING * sequel.record_words
            values[sequels.CHILDREN.arg] = records = stream.runtime.empty((words,), np.uint32)
            values |= {sequels.DEPTH.arg: depth, sequels.ROOM.arg: room}
            records[:1].fill(0)
        for _ in self.phases(sequel.phases, values) if sequel.phases else range(1):
            self.events.append(stream._run(run()))
        if sequel.sites and self.succeeded():
            self.pending += self.children(sequel, values, depth + 1)[::-1]

    def phases(self, phases: Phases, values: dict[int, Any]) -> Iterator[None]:
        """Sets the values for each launch in turn."""
        if phases.is_straight:
            for values[sequels.PHASE.arg] in range(phases.syncs + 1):
                yield
            return
        header = values[sequels.STATE.arg][: 1 + phases.carried_words]
        phase, carried = 0, [0] * phases.carried_words
        while True:
            values[sequels.PHASE.arg] = phase
            values.update(zip(itertools.count(sequels.FIRST_CARRIED_ARG, -1), carried))
            header.fill(0)
            yield
            if not self.succeeded():
                return
            phase, *carried = header.tolist()
            if not 1 <= phase <= phases.syncs:
                return
            self.events.pop()  # it has nothing to report, and there may be millions

    def succeeded(self) -> bool:
        """Waits for the last launch. If it failed, the rest of the series is dropped."""
        event = self.events[-1]
        event._finish()
        if not event._failures:
            return True
        self.pending.clear()
        with self.stream.runtime._lock:
            for array in self.arguments.arrays():  # what was dropped may have written any of them
                for failure in event._failures if array.writable else ():
                    failure.mark(array._allocation)
        return False

    def children(self, sequel: Sequel, values: dict[int, Any], depth: int) -> list[_Pending]:
        buffer, size = values[sequels.CHILDREN.arg], sequel.record_words
        count = buffer[0].item()
        records = buffer[1 : 1 + count * size].numpy().reshape(count, size) if count else ()
        return [self.child(sequel, record, values, depth) for record in records]

    def child(
        self, sequel: Sequel, record: np.ndarray[Any, Any], values: dict[int, Any], depth: int
    ) -> _Pending:
        position = sequels.RECORD_HEADER_WORDS
        number, *shape = record[:position].tolist()
        site, args, roots = sequel.sites[number], list[Any](), {}
        for place, arg in enumerate(site.args):
            words = record[position : position + arg.words]
            position += arg.words
            if isinstance(arg, sequels.Fixed):
                args.append(arg.value)
            elif isinstance(arg, sequels.Number):
                value = _as(arg.type, words)[0]
                args.append(value.item() if arg.weak else value)
            else:
                source, offset, *axes = _as(arg.index, words).tolist()
                is_null = source == sequels.NO_SOURCE
                args.append(None if is_null else _view(values[source], arg, offset, tuple(axes)))
                if source in self.roots:
                    roots[place] = self.roots[source]
        return _Pending(site.kernel, shape, tuple(args), roots, depth)


def _as(type: ir.Type, words: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return words.copy().view(as_dtype(type.name))


def _view(array: Array, view: sequels.View, offset: int, axes: tuple[int, ...]) -> Array:
    wanted = layout.strided(as_dtype(view.element.name), axes[: view.ndim], axes[view.ndim :])
    return array.with_layout(
        wanted, offset * view.element.size - array.layout.first * array.itemsize
    )


def _check_supported(name: str, sequel: Sequel, stream: Stream) -> None:
    capabilities = stream.runtime.capabilities
    if sequel.phases and not capabilities.grid_sync:
        raise UnsupportedError(f"{name} syncs its grid, which {stream.device} cannot do.")
    if sequel.sites and not capabilities.child_launches:
        raise UnsupportedError(f"{name} launches kernels, which {stream.device} cannot do.")
    if context.recording.get() is None:
        return
    if sequel.sites or (sequel.phases and not sequel.phases.is_straight):
        reason = "launches kernels" if sequel.sites else "syncs its grid inside a branch or a loop"
        raise UnsupportedError(
            f"{name} cannot be captured: it {reason}, so its launches are known only once it has "
            "run. Launch it outside the `with td.capture()` block."
        )


def _state_words(name: str, phases: Phases, configuration: Configuration, stream: Stream) -> int:
    dynamic = configuration.shared_bytes // 4 + 3 if phases.keeps_dynamic_shared else 0
    each = configuration.block.size * phases.thread_words + phases.block_words + dynamic
    limit = stream.runtime.driver.limits.argument_bytes or sequels.MAX_STATE_BYTES
    limit = min(limit, sequels.MAX_STATE_BYTES)
    most = (limit // 4 - phases.header_words) // each
    if configuration.grid.size > most:
        raise LaunchError(
            f"The grid has {configuration.grid.size} blocks, but {name} can sync at most {most}: "
            f"each keeps {4 * each} bytes across a grid sync, of {limit} in all. "
            "Give each thread several elements."
        )
    return phases.header_words + configuration.grid.size * each
