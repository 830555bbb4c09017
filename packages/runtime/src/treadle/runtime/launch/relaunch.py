"""Runs a kernel that syncs its grid or launches children, as a series of ordinary launches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle.compiler import ir
from treadle.compiler.abi import relaunch
from treadle.compiler.abi.relaunch import Relaunch
from treadle.core import UnsupportedError, as_dtype
from treadle.runtime.arrays import transfers
from treadle.runtime.arrays.array import Array, temporary
from treadle.runtime.execution import context
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.programs import Program, Specialization
from treadle.runtime.execution.streams import Stream
from treadle.runtime.formats import layout, torch_interop
from treadle.runtime.launch import graphs, phases, printing
from treadle.runtime.launch.arguments import Arguments, StagedArguments

if TYPE_CHECKING:
    from treadle.runtime.launch.kernels import Configuration, Kernel


class _Pending(NamedTuple):
    """A recorded launch. `roots` has, by each array's id, the host's argument that it views."""

    kernel: Kernel
    shape: list[int]  # the grid, the block and the shared bytes
    args: tuple[Any, ...]
    roots: dict[int, int]
    depth: int


def launch(
    found: Specialization,
    configuration: Configuration,
    arguments: Arguments,
    stream: Stream,
) -> Event:
    """Launches a kernel from the host, and then all that it leads to."""
    assert found.relaunch
    series = _Series(stream, arguments)
    with stream:
        try:
            series.start(found, configuration, arguments, 0)
            while series.pending:
                series.start_child(series.pending.pop())
        finally:
            for number in series.written if arguments.borrowed else ():
                torch_interop.note_write(arguments.given[number])
        if not series.events:
            return transfers.nothing(stream)
        if context.recording.get() is not None:
            return series.events[-1]
        event = graphs.joined_event(stream, series.events)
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
        converted = kernel._converted(child.args, {})
        if isinstance(converted, StagedArguments):
            raise UnsupportedError(
                f"{kernel.name} keeps pointers in global memory, uses the heap or compares "
                "arguments that overlap, so it cannot be a child. Launch it from the host."
            )
        arguments = Arguments(kernel._definition, converted)
        found = kernel._prepare(configuration, arguments, self.stream)
        given = enumerate(map(id, arguments.given))
        self.roots = {n: child.roots[array] for n, array in given if array in child.roots}
        self.start(found, configuration, arguments, child.depth)

    def start(
        self, found: Specialization, configuration: Configuration, arguments: Arguments, depth: int
    ) -> None:
        program, plan, stream = found.program, found.relaunch, self.stream
        arguments.check_writable(program.own_writes)
        if not depth:
            self.roots = {n: n for n in range(len(arguments.values))}
        written = [self.roots[n] for n in program.own_writes if n in self.roots]
        self.arguments.check_writable(written)
        if not configuration.grid.size:
            return
        self.written.update(written)
        values: dict[ir.Argument, Any] = dict(enumerate(arguments.values))
        if plan:
            _check_supported(program.name, plan, stream)
        if plan and plan.sites:
            room = relaunch.MAX_PENDING - len(self.pending)
            words = 1 + relaunch.MAX_PENDING * plan.record_words
            values[relaunch.CHILDREN.arg] = records = temporary(stream.runtime, (words,), np.uint32)
            values |= {relaunch.DEPTH.arg: depth, relaunch.ROOM.arg: room}
            records[:1].fill(0)
        self.run(program, configuration, values)
        if plan and plan.sites and self.succeeded():
            self.pending += self.children(plan, values, depth + 1)[::-1]

    def run(
        self, program: Program, configuration: Configuration, values: dict[ir.Argument, Any]
    ) -> None:
        stream, shape = self.stream, (configuration.grid, configuration.shared_bytes)
        asks = bool(program.phases and not program.phases.is_straight)
        tool = context.active_tool()
        at_once = asks and not tool and phases.fit_one_launch(program, *shape)
        asks = asks and not at_once
        launches = phases.arguments_of_each(program, *shape, values, stream, at_once)
        if tool:
            self.events.append(tool(program.run(*shape, next(launches)), stream))
            return
        for number, each in enumerate(launches):
            if asks and number:
                self.events.pop()  # it has nothing to report, and there may be millions
            self.events.append(printing.submit(stream, program.run(*shape, each)))
            if asks and not self.succeeded():
                return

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
                    failure.poison(array._allocation)
        return False

    def children(
        self, plan: Relaunch, values: dict[ir.Argument, Any], depth: int
    ) -> list[_Pending]:
        buffer, size = values[relaunch.CHILDREN.arg], plan.record_words
        count = buffer[0].item()
        records = buffer[1 : 1 + count * size].numpy().reshape(count, size) if count else ()
        return [self.child(plan, record, values, depth) for record in records]

    def child(
        self,
        plan: Relaunch,
        record: np.ndarray[Any, Any],
        values: dict[ir.Argument, Any],
        depth: int,
    ) -> _Pending:
        position = relaunch.RECORD_HEADER_WORDS
        number, *shape = record[:position].tolist()
        site, roots = plan.sites[number], {}

        def read(arg: relaunch.Recorded) -> Any:
            nonlocal position
            if isinstance(arg, relaunch.Struct):
                return arg.build(list(map(read, arg.fields)))
            words = record[position : position + arg.words]
            position += arg.words
            if isinstance(arg, relaunch.Fixed):
                return arg.value
            if isinstance(arg, relaunch.Number):
                value = _as(arg.type, words)[0]
                return value.item() if arg.weak else value
            source, offset, *axes = _as(arg.index, words).tolist()
            if source == relaunch.NO_SOURCE:
                return None
            view = _view(values[source], arg, offset, tuple(axes))
            if source in self.roots:
                roots[id(view)] = self.roots[source]
            return view

        return _Pending(site.kernel, shape, tuple(map(read, site.args)), roots, depth)


def _as(type: ir.Type, words: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return words.copy().view(as_dtype(type.name))


def _view(array: Array, view: relaunch.View, offset: int, axes: tuple[int, ...]) -> Array:
    dtype = as_dtype(view.element.name) if view.composite is None else view.composite
    strides = tuple(stride * view.element.size for stride in axes[view.ndim :])
    wanted = layout.of_numpy(dtype, axes[: view.ndim], strides, True)
    if wanted is None:
        raise UnsupportedError(
            f"A child cannot take a field of {dtype} whose records are no multiple of its size. "
            "Pass the records."
        )
    return array._with_layout(
        wanted, offset * view.element.size - array._layout.first * array.itemsize
    )


def _check_supported(name: str, plan: Relaunch, stream: Stream) -> None:
    capabilities = stream.runtime.capabilities
    if plan.phases and not capabilities.grid_sync:
        raise UnsupportedError(
            f"{name} syncs its grid, but {stream.device} lacks the capability grid_sync. "
            "Split the kernel at each sync, or use another device."
        )
    if plan.sites and not capabilities.child_launches:
        raise UnsupportedError(
            f"{name} launches kernels, but {stream.device} lacks the capability child_launches. "
            "Launch them from the host, or use another device."
        )
    if context.recording.get() is None:
        return
    if plan.sites or (plan.phases and not plan.phases.is_straight):
        reason = "launches kernels" if plan.sites else "syncs its grid inside a branch or a loop"
        raise UnsupportedError(
            f"{name} cannot be captured: it {reason}, so its launches are known only once it has "
            "run. Launch it outside the `with td.capture()` block."
        )
