"""A launch that has been checked and compiled, for a tape to look at before it is submitted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from treadle.compiler import ir
from treadle.compiler.source import StructArg
from treadle.runtime.arrays.array import Array
from treadle.runtime.arrays.memories import placed, whole_of
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.programs import Specialization
from treadle.runtime.launch.arguments import Arguments


class PendingLaunch:
    """Arguments go by their numbers, in which the fields of structs follow the parameters."""

    def __init__(
        self,
        arguments: Arguments,
        specialization: Specialization,
        configuration: Any,
        submit: Callable[[Arguments], Event],
        launch: Callable[[tuple[Any, ...]], Event],
        backward: Any,
    ) -> None:
        self._arguments, self._submit, self._launch = arguments, submit, launch
        self.program = program = specialization.program
        self.relaunches = specialization.relaunch is not None
        self.given, self.values, self.label = arguments.given, arguments.values, arguments.label
        self.grid, self.block = configuration.grid, configuration.block
        self.shared_bytes: int = configuration.shared_bytes
        self.backward = backward
        self.written: list[int] = program.written_arguments
        read = [program.buffer_arguments[n] for n in program.reads]
        read += specialization.relaunch.lent if specialization.relaunch else ()
        self.read = [number for number in dict.fromkeys(read) if isinstance(number, int)]

    @property
    def in_order(self) -> Iterator[int]:
        """The numbers, with a struct's fields in its place."""

        def within(number: int) -> Iterator[int]:
            kind = self._arguments.described[number]
            if not isinstance(kind, StructArg):
                yield number
            for field in kind.numbers if isinstance(kind, StructArg) else ():
                yield from within(field)

        return (each for number in range(self._arguments.count) for each in within(number))

    @property
    def relaunch_position(self) -> ir.Position | None:
        whole = self.program.whole
        syncs = [stmt for stmt in ir.walk(whole.body) if isinstance(stmt, ir.GridSync)]
        return next((stmt.pos for stmt in syncs or ir.walk(whole.body) if stmt.pos), None)

    def snapshot(self, number: int) -> Array:
        """The same view of a copy of its memory."""
        array = self.values[number]
        return placed(array, whole_of(array).copy())

    def replacing(self, arrays: Mapping[int, Any]) -> tuple[Any, ...]:
        return self._arguments.replacing(arrays)

    def submit(self, arrays: Mapping[int, Any] | None = None) -> Event:
        """With these arrays in the place of some of those given."""
        return self._launch(self.replacing(arrays)) if arrays else self._submit(self._arguments)
