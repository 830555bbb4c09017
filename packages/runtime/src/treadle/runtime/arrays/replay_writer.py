"""Writes the function that repeats a dry run's launches on real arrays."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from treadle.runtime.arrays.array import Array, allocate_on
from treadle.runtime.arrays.dry_runs import DryRun, NotReplayable, Variable
from treadle.runtime.arrays.replay_keys import PLAIN, Composite, key_of
from treadle.runtime.execution import context
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.memory import Allocation, BufferView
from treadle.runtime.execution.packets import PARAM_FORMATS, SHAPE, Route
from treadle.runtime.execution.programs import Program
from treadle.runtime.execution.runtime import Runtime
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.execution.streams import Stream

_BRIEF_BYTES = 64 << 10  # work on no more than this is over before another thread could start it
_WORD = 8
_UNREAD = object.__new__(Event)


def write_replay(
    recorder: DryRun, given: Sequence[Any], keywords: Sequence[str], result: Any, bounded: bool
) -> Callable[..., Any]:
    """It takes a call's tuple and dict of arguments. The last of `given` have these `keywords`.

    It gives None for a call that differs or needs the long way, and NotImplemented if all later
    ones do.
    """
    count = len(given)
    given = [*given, *(part for a in given if isinstance(a, Composite) for part in a._parts)]
    layouts = [a._layout for a in given if type(a) is Array] + [*recorder.temporaries.values()]
    nbytes = sum(max(layout.span, layout.size * layout.dtype.itemsize) for layout in layouts)
    writer = _Writer(recorder, given, bounded and nbytes <= _BRIEF_BYTES)
    writer.bind(given, count, keywords)
    writer.guard()
    results = result if isinstance(result, tuple) else (result,)
    if not all(type(each) is Array for each in results):
        raise NotReplayable
    last_use = {b._allocation: run for run in recorder.runs for b in run.buffers}
    for allocation in (each._allocation for each in results):
        last_use.pop(allocation, None)
    for run in recorder.runs:
        writer.submit(run)
        for allocation in recorder.temporaries:
            if last_use.get(allocation) is run:
                writer.lines.append(f"del {writer.arrays[allocation]}")
    if writer.unused:
        raise NotReplayable  # the function has worked on the number itself
    writer.lines += [f"{writer.name(effect)}()" for effect in recorder.effects]
    returned = ", ".join(map(writer.view, results))
    if isinstance(result, tuple):
        make = getattr(type(result), "_make", tuple)
        returned = f"{writer.name(make)}([{returned}])"
    lines = ["def replay(args, named):", *writer.lines, f"return {returned}"]
    exec(_compiled("\n    ".join(lines)), writer.names)
    replay: Callable[..., Any] = writer.names.pop("replay")
    return replay


@functools.lru_cache(256)
def _compiled(text: str) -> CodeType:
    return compile(text, "<replay>", "exec")


class _Writer:
    def __init__(self, recorder: DryRun, given: Sequence[Any], is_brief: bool) -> None:
        self.recorder, self.is_brief = recorder, is_brief
        self.arrays = {a._allocation: f"arg{n}" for n, a in enumerate(given) if type(a) is Array}
        self.given = {self.arrays[a._allocation]: a for a in given if type(a) is Array}
        self.numbers = {id(c.result): f"number{n}" for n, c in enumerate(recorder.conversions)}
        self.unused = set(self.numbers.values())
        self.lines: list[str] = []
        self.names: dict[str, Any] = {
            "Array": Array,
            "BoundLaunch": BoundLaunch,
            "allocate": allocate_on,
            "ambient": context.stream.get,
            "key_of": key_of,
            "over": Array._over,
            "recording": context.recording.get,
            "runtime": recorder.runtime,
            "submit_packet": Stream._submit_packet,
        }

    def name(self, value: object) -> str:
        self.names[name := f"known{len(self.names)}"] = value
        return name

    def bind(self, given: Sequence[Any], count: int, keywords: Sequence[str]) -> None:
        """Names the `count` arguments, and then their parts. Leaves if any is not as `given`."""
        names = [f"arg{n}" for n in range(len(given))]
        positional = count - len(keywords)
        self.leave_if([f"len(args) != {positional}", f"len(named) != {len(keywords)}"])
        self.lines.append(f"[{', '.join(names[:positional])}] = args")
        if keywords:
            pairs = zip(names[positional:], keywords, strict=False)
            self.lines.append(f"try: {'; '.join(f'{n} = named[{self.name(k)}]' for n, k in pairs)}")
            self.lines.append("except KeyError: return None")
        self.leave_if([self.differs(names[n], given[n]) for n in range(count)])
        start = count
        for name, value in zip(names, given[:count], strict=False):
            if isinstance(value, Composite):
                parts = range(start, start := start + len(value._parts))
                self.lines.append(f"[{', '.join(names[n] for n in parts)}] = {name}._parts")
                self.leave_if([self.differs(names[n], given[n], True) for n in parts])

    def differs(self, name: str, value: Any, is_part: bool = False) -> str:
        kind = type(value)
        if kind is Array:
            if (same := self.arrays[value._allocation]) != name:
                return f"{name} is not {same}"
            return f"type({name}) is not Array or {name}._layout is not {self.name(value._layout)}"
        if kind is Variable or isinstance(value, Composite):
            return f"type({name}) is not {self.name(value.type if kind is Variable else kind)}"
        known = self.name(value)
        if value is None or kind in (bool, Runtime):
            return f"{name} is not {known}"
        if is_part or kind in PLAIN or (kind is float and value):
            return f"type({name}) is not {self.name(kind)} or {name} != {known}"
        if kind is tuple and all(type(each) is int for each in value):  # a shape, or axes
            tests = [f"type({name}) is not tuple", f"len({name}) != {len(value)}"]
            tests += (f"type({name}[{n}]) is not int" for n in range(len(value)))
            return " or ".join([*tests, f"{name} != {known}"])
        return f"({name} is not {known} and key_of({name}) != {self.name(key_of(value))})"

    def leave_if(self, conditions: Sequence[str]) -> None:
        self.lines.append(f"if {' or '.join(conditions)}: return None")

    def guard(self) -> None:
        for reader, value in self.recorder.conditions:
            self.lines.append(
                f"if {self.name(reader)}() != {self.name(value)}: return NotImplemented"
            )
        self.lines.append("stream = ambient() or runtime.default_stream")
        unusual = ["stream.runtime is not runtime", "recording()"]
        unusual += [f"{name}._allocation.runtime is not runtime" for name in self.given]
        written = {allocation for run in self.recorder.runs for allocation in run.step()[2]}
        for name, array in self.given.items():
            if array._allocation in written:
                unusual += [
                    f"{-array._layout.span} < {name}._address - {key}._address"
                    f" < {other._layout.span} and {name}._overlaps({key})"
                    for key, other in self.given.items()
                    if key != name
                ]
        self.leave_if(unusual)
        for n, (position, convert, _) in enumerate(self.recorder.conversions):
            self.lines.append(f"try: number{n} = {self.name(convert)}(arg{position})")
            self.lines.append("except OverflowError: return None")

    def array(self, allocation: Allocation) -> str:
        """The name of the array that has this memory. A temporary is allocated at its first use."""
        if allocation not in self.arrays:
            if allocation not in self.recorder.temporaries:
                raise NotReplayable
            name = self.arrays[allocation] = f"new{len(self.arrays)}"
            layout = self.name(self.recorder.temporaries[allocation])
            self.lines.append(f"{name} = allocate(stream, {layout})")
        return self.arrays[allocation]

    def view(self, view: BufferView) -> str:
        name, offset = self.array(view._allocation), view._offset
        whole = self.recorder.temporaries.get(view._allocation)
        if view is self.given.get(name) or (view._layout is whole and not offset):
            return name
        layout = self.name(view._layout)
        return f"over({layout}, {name}._allocation, {name}._lease, {name}._offset + {offset})"

    def variables(self, run: BoundLaunch) -> dict[int, tuple[str, str]]:
        """The name and the format of each param that differs from call to call."""
        found = {}
        for at, param in enumerate(run.binary.params if isinstance(run.binary, Program) else ()):
            if param.field == "alignment":
                raise NotReplayable
            if name := self.numbers.get(id(run.arguments[param.arg])):
                found[at] = name, PARAM_FORMATS[param.type]
        self.unused -= {self.numbers.get(id(value)) for value in run.arguments.values()}
        return found

    def submit(self, run: BoundLaunch) -> None:
        if run.binary.prints:
            raise NotReplayable
        variables = self.variables(run)
        views = "".join(f"{self.view(buffer)}, " for buffer in run.buffers)
        params = self.name(tuple(run.params))
        if variables:
            each = (
                f"{variables[at][0]}.item()" if at in variables else f"{params}[{at}]"
                for at in range(len(run.params))
            )
            params = f"[{', '.join(each)}]"
        launch = f"*{self.name(run[:3])}, ({views}), {params}"
        if self.recorder.runtime._scheduler.takes_regions:
            short_way = self.by_regions(run, params)
        else:
            short_way = self.by_packet(run, variables)
        self.lines.append(f"{short_way}stream._run(BoundLaunch({launch}))")

    def by_regions(self, run: BoundLaunch, params: str) -> str:
        scheduler = self.recorder.runtime._scheduler
        submit = self.name(scheduler.submitter(run.binary, [False] * len(run.buffers)))
        names = [self.array(buffer._allocation) for buffer in run.buffers]
        regions = "".join(
            f"{name}._allocation, {name}._address + {buffer._offset}, "
            f"{buffer._layout.span or buffer._layout.dtype.itemsize}, "
            for name, buffer in zip(names, run.buffers, strict=True)
        )
        shape = ", ".join(map(str, (*run.grid, run.shared_bytes)))
        return f"{submit}(stream, {shape}, {regions}{params}) or "

    def by_packet(self, run: BoundLaunch, variables: dict[int, tuple[str, str]]) -> str:
        """Submits a packet, of which all that never changes is packed now."""
        binary, scheduler = run.binary, self.recorder.runtime._scheduler
        packet = scheduler.brief_packet(binary) if self.is_brief else scheduler.packet(binary)
        if packet is None:
            return ""
        head = packet.header + SHAPE.pack(*run.grid, run.shared_bytes, 0)
        blank = packet.format.pack(0, b"", b"", *(0 for _ in run.buffers), *run.params)
        params = blank[len(blank) - _WORD * len(run.params) :]
        fields = [("stream._queue.handle", "Q"), (self.name(head), f"{len(head)}s")]
        for buffer in run.buffers:
            shift = f" + {buffer._offset}" if buffer._offset else ""
            fields.append((f"{self.array(buffer._allocation)}._address{shift}", "Q"))
        start = 0
        for at in (*variables, len(run.params)):
            if fixed := params[_WORD * start : _WORD * at]:
                fields.append((self.name(fixed), f"{len(fixed)}s"))
            fields += [variables[at]] if at in variables else []
            start = at + 1
        pack = self.name(struct.Struct("=" + "".join(format for _, format in fields)).pack)
        route = self.name(
            Route(packet.submit, binary, binary.pick_reads, binary.pick_writes, _UNREAD)
        )
        used = "".join(f"{self.array(b._allocation)}._allocation, " for b in run.buffers)
        packed = f"{pack}({', '.join(value for value, _ in fields)})"
        return f"submit_packet(stream, {packed}, {route}, ({used})) or "
