"""Writes a Python function that launches one specialisation, with no loop and no lookup.

It checks that the arguments are of the kinds that it was written for, and gives up if they
are not, or if anything else is unusual. `Kernel._launch` then does the same work the long way.
"""

from __future__ import annotations

import linecache
import struct
import sys
from collections.abc import Callable
from keyword import iskeyword
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend.guards import GuardCheck
from treadle.compiler.ir.folding import fits_float32
from treadle.compiler.source import ConstArg, ScalarArg, StructArg
from treadle.compiler.structs import can_change, constant_key
from treadle.core import ArgumentError, as_dtype
from treadle.runtime.arrays import exchange
from treadle.runtime.arrays.array import Array
from treadle.runtime.execution import context
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.memory import Allocation
from treadle.runtime.execution.packets import PARAM_FORMATS, Packet, Route
from treadle.runtime.execution.programs import (
    ALIGNMENT,
    BY_AXIS,
    LAYOUT_FIELDS,
    Specialization,
    convert,
    picker,
)
from treadle.runtime.execution.runtime import Runtime, current_stream
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.execution.streams import Stream
from treadle.runtime.formats import gpu_arrays, host, torch_interop
from treadle.runtime.formats.layout import ArrayClass, Layout, of_numpy, strided
from treadle.runtime.launch.arguments import Arguments
from treadle.runtime.launch.borrowing import hand_back


class Launcher(NamedTuple):
    """Each takes a `Configuration` and the arguments. They differ only when those do not fit."""

    launch: Callable[..., Event]  # goes on to the `search` that it was made with
    attempt: Callable[..., Event | None]  # gives None


_MISS = "return miss(configuration, args, named)"

_PACKED_CASTS = {
    (ir.F64, ir.F32),
    *((ir.I32, type) for type in (ir.F32, ir.F64, ir.I64)),
    *((ir.BOOL, type) for type in PARAM_FORMATS),
}

_HOST_LAYOUT = """\
global last{n}
dtype, shape, strides, writable, layout{n} = last{n}
if not (arg{n}.dtype is dtype and arg{n}.shape == shape and arg{n}.strides == strides
        and arg{n}.flags.writeable is writable):
    geometry = arg{n}.dtype, arg{n}.shape, arg{n}.strides, arg{n}.flags.writeable
    layout{n} = host_layout(geometry)
    if not (layout{n} and layout{n}.kind is {kind} and layout{n}.size): {miss}
    last{n} = *geometry, layout{n}
"""


_TENSOR_LAYOUT = """\
global last{n}
shape, strides, layout{n} = last{n}
try:
    if not (arg{n}.shape == shape and arg{n}.stride() == strides):
        layout{n} = tensor_layout({own}, arg{n}.shape, arg{n}.stride())
        if not (layout{n}.kind is {kind} and layout{n}.size): {miss}
        last{n} = arg{n}.shape, arg{n}.stride(), layout{n}
    first{n} = arg{n}.data_ptr()
except RuntimeError: {miss}
if not (arg{n}.dtype is {dtype} and {placed}) or arg{n}.is_neg(): {miss}
if arg{n}.requires_grad and grad_is_on(): {miss}
"""


_CUPY_LAYOUT = """\
global last{n}
shape, strides, layout{n} = last{n}
if not (arg{n}.dtype is {dtype} and arg{n}.data.device_id == {ordinal}): {miss}
if not (arg{n}.shape == shape and arg{n}.strides == strides):
    layout{n} = cupy_layout(arg{n})
    if not (layout{n} and layout{n}.kind is {kind} and layout{n}.size): {miss}
    last{n} = arg{n}.shape, arg{n}.strides, layout{n}
first{n} = arg{n}.data.ptr
"""


def _give_up(*given: object) -> None:
    return None


def launcher_for(
    specialization: Specialization,
    count: int,
    arguments: Arguments,
    runtime: Runtime,
    search: Callable[..., Event],
) -> Launcher | None:
    """A launcher for `count` arguments like these, if their kinds allow one."""
    given = arguments.given
    types = tuple(map(type, given))
    if types not in specialization.launchers:
        writer = _Writer(specialization, runtime)
        fits = not specialization.program.prints and all(
            writer.guard(number, value, described)
            for number, (value, described) in enumerate(
                zip(given, arguments.described, strict=True)
            )
        )
        specialization.launchers[types] = writer.finish(count, search) if fits else None
    launcher: Launcher | None = specialization.launchers[types]
    return launcher


def _same_constant(value: Any, key: object) -> bool:
    try:
        return constant_key(value) == key
    except ArgumentError:
        return False


def _host_layout(geometry: tuple[Any, ...]) -> Any:
    try:
        return of_numpy(*geometry)
    except ArgumentError:
        return None


def _tensor_layout(dtype: Any, shape: Any, strides: tuple[int, ...]) -> Layout:
    is_broadcast = any(n > 1 and not stride for n, stride in zip(shape, strides, strict=True))
    return strided(dtype, tuple(shape), strides, not is_broadcast)


def _cupy_layout(array: Any) -> Layout | None:
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        return None
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return _tensor_layout(array.dtype, array.shape, strides)


def _dtype_of(kind: ArrayClass) -> Any:
    return as_dtype(kind.arg.type.name) if kind.arg.composite is None else kind.arg.composite


class _Writer:
    def __init__(self, specialization: Specialization, runtime: Runtime) -> None:
        self.program = specialization.program
        self.changed = specialization.changed
        self.extents = specialization.extents
        self.scheduler = runtime._scheduler
        self.packet = self.scheduler.packet(self.program)
        self.foreign_streams: dict[type, str] = {}  # of the libraries whose GPU arrays it takes
        self.lines: list[str] = []
        self.arrays: list[int] = []
        self.written_tensors: list[int] = []
        self.addresses: dict[ir.Argument, str] = {}
        self.scalars: dict[ir.Argument, ScalarArg] = {}
        self.names: dict[str, Any] = {
            "__name__": __name__,  # so that a warning passes over its frame
            "Array": Array,
            "PackError": struct.error,
            "BoundLaunch": BoundLaunch,
            "ambient": context.stream.get,
            "changed": self.changed,
            "convert": convert,
            "current_stream": current_stream,
            "driver": runtime.driver,
            "fits_float32": fits_float32,
            "host_layout": _host_layout,
            "program": self.program,
            "same_constant": _same_constant,
            "submit_packet": Stream._submit_packet,
            "submit_run": Stream._run,
            "tools": context.tools_in_use,
            "word_at": host.word_at,
        }

    def name(self, value: object) -> str:
        self.names[name := f"known{len(self.names)}"] = value
        return name

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): {_MISS}")

    def guard(self, n: int, value: Any, described: object) -> bool:
        """Adds the tests of one argument, or returns False if it needs the long way."""
        if isinstance(described, ConstArg):
            same = f"same_constant(arg{n}, {self.name(constant_key(value))})"
            similar = f"type(arg{n}) is {self.name(type(value))} and {same}"
            is_fixed = not can_change(value)
            self.require(f"arg{n} is {self.name(value)} or {similar}" if is_fixed else similar)
            return True
        self.require(f"type(arg{n}) is {self.name(type(value))}")
        if isinstance(described, StructArg):
            return self.unpack(n, value, described)
        if isinstance(described, ScalarArg):
            self.scalars[n] = described
            if described.weak and described.type.is_integer:
                narrower = {ir.I64: ir.I32, ir.U64: ir.I64}.get(described.type)
                if not self.packs_exactly(n, described.type):
                    self.require(f"{described.type.min} <= arg{n} <= {described.type.max}")
                if narrower:
                    self.require(f"not {narrower.min} <= arg{n} <= {narrower.max}")
            elif described.beyond_float32:
                self.require(f"not fits_float32(arg{n})")
            elif described.weak and described.type.is_float:
                self.require(
                    f"1e-44 < arg{n} < 3e38 or -3e38 < arg{n} < -1e-44 or fits_float32(arg{n})"
                )
            return True
        assert isinstance(described, ArrayClass)
        if type(value) is Array:
            self.arrays.append(n)
            self.addresses[n] = f"arg{n}._address"
            self.lines.append(f"layout{n} = arg{n}._layout; memory{n} = arg{n}._allocation")
            self.require(f"layout{n}.kind is {self.name(described)}")
        elif type(value) is np.ndarray and self.shares_host():
            self.guard_host_array(n, described)
        elif torch_interop.is_plain_on_host(value) and self.shares_host():
            self.guard_tensor(n, value, described, f"arg{n}.is_cpu")
        elif self.scheduler.takes_regions and (getter := gpu_arrays.stream_getter(value)):
            self.guard_gpu_array(n, value, described, getter)
        else:
            return False
        for axis in (axis for number, axis in self.extents if number == n):
            self.require(f"layout{n}.shape[{axis}] == {value.shape[axis]}")
        if (largest := self.program.driver.limits.argument_bytes) is not None:
            self.require(f"layout{n}.span <= {largest}")
        return True

    def unpack(self, n: int, value: Any, struct: StructArg) -> bool:
        """Gives its fields the names of arguments, which are tested in their turn."""
        if struct.model is np.void:  # its type says nothing of its fields
            return False
        if not issubclass(struct.model, tuple):
            names = struct.names or ()
            values = "".join(f"arg{n}.{name}, " for name in names)
            if not all(name.isidentifier() and not iskeyword(name) for name in names):
                return False
        elif struct.model.__iter__ is tuple.__iter__:
            values = f"arg{n}"
        else:
            return False
        if hasattr(value, "__dict__"):  # a new attribute may hide one of the class
            self.require(
                f"arg{n}.__dict__.keys() == {self.name(dict.fromkeys(vars(value)).keys())}"
            )
        targets = "".join(f"arg{number}, " for number in struct.numbers)
        self.lines.append(f"try: ({targets}) = ({values})")
        self.lines.append(f"except (AttributeError, ValueError): {_MISS}")
        return True

    def guard_host_array(self, n: int, kind: ArrayClass) -> None:
        size = kind.arg.type.size
        itemsize = size if kind.arg.composite is None else kind.arg.composite.itemsize
        # Most calls repeat the last one's geometry, which is quicker to compare than to look up.
        self.lines += _HOST_LAYOUT.format(n=n, kind=self.name(kind), miss=_MISS).splitlines()
        self.names[f"last{n}"] = (None,) * 5
        self.lines.append(f"first{n} = word_at(id(arg{n}) + {host.DATA_FIELD}).value")
        self.require(f"not first{n} % {size}")
        backwards = f" - layout{n}.first * {itemsize}" if kind.arg.layout == "strided" else ""
        self.addresses[n] = f"(first{n}{backwards})"

    def guard_gpu_array(self, n: int, array: Any, kind: ArrayClass, getter: object) -> None:
        assert self.program.driver.dlpack_device
        ordinal = self.program.driver.dlpack_device[1]
        self.foreign_streams[type(array)] = f"{self.name(getter)}({ordinal})"
        if torch_interop.is_tensor(array):
            placed = f"arg{n}.is_cuda and arg{n}.get_device() == {ordinal}"
            return self.guard_tensor(n, array, kind, placed)
        self.names |= {"cupy_layout": _cupy_layout, f"last{n}": (None,) * 3}
        known = {"kind": self.name(kind), "dtype": self.name(array.dtype), "ordinal": ordinal}
        self.lines += _CUPY_LAYOUT.format(n=n, miss=_MISS, **known).splitlines()
        self.require(f"not first{n} % {kind.arg.type.size}")
        self.addresses[n] = f"first{n}"

    def guard_tensor(self, n: int, tensor: Any, kind: ArrayClass, placed: str) -> None:
        torch = sys.modules["torch"]
        self.names |= {"grad_is_on": torch.is_grad_enabled, "tensor_layout": _tensor_layout}
        self.names |= {
            f"last{n}": (None,) * 3,
            "note_write": torch.autograd.graph.increment_version,
        }
        names = {"kind": kind, "dtype": tensor.dtype, "own": _dtype_of(kind)}
        known = {key: self.name(value) for key, value in names.items()}
        self.lines += _TENSOR_LAYOUT.format(n=n, miss=_MISS, placed=placed, **known).splitlines()
        self.require(f"first{n} and not first{n} % {kind.arg.type.size}")
        if tensor.is_complex():
            self.require(f"not arg{n}.is_conj()")
        self.addresses[n] = f"first{n}"
        self.written_tensors += [n] if n in self.program.written_arguments else []

    def packs_exactly(self, n: int, type: ir.Type) -> bool:
        """Whether packing the argument refuses every value outside this type."""
        own = (p for p in self.program.params if p.arg == n and p.field == "value")
        return bool(self.packet) and any(param.type is type for param in own)

    def shares_host(self) -> bool:
        return self.packet is not None and self.program.driver.dlpack_device == exchange.HOST

    def finish(self, count: int, search: Callable[..., Event]) -> Launcher:
        unpack = "".join(f"arg{n}, " for n in range(count))
        self.lines[:0] = [
            f"if named or tools: {_MISS}",
            f"try: ({unpack}) = args",
            f"except ValueError: {_MISS}",
        ]
        if isinstance(self.changed, GuardCheck):
            same = " and ".join(self.changed.conditions(self.name)) or "True"
            self.lines += ["try:", f"    if not ({same}): {_MISS}"]
            self.lines.append(f"except (AttributeError, KeyError, ValueError): {_MISS}")
        elif self.changed:
            self.require("changed() is None")
        self.guard_device()
        if self.packet:
            self.submit_packet(self.packet)
        else:
            self.submit_run()
        text = "\n    ".join(["def launch(configuration, /, *args, **named):", *self.lines])
        file = f"<launch of {self.program.name} {hash(text) & 0xFFFFFFFF:08x}>"
        linecache.cache[file] = (len(text), None, text.splitlines(True), file)  # for tracebacks
        exec(compile(text, file, "exec"), self.names)
        code = self.names.pop("launch").__code__
        launch = torch_interop.graph_break(FunctionType(code, self.names | {"miss": search}))
        return Launcher(launch, FunctionType(code.replace(), self.names | {"miss": _give_up}))

    def guard_device(self) -> None:
        driver, arrays, buffers = self.program.driver, self.arrays, self.program.buffer_arguments
        default = f"ambient() or memory{arrays[0]}.runtime.default_stream" if arrays else ""
        self.lines.append(f"stream = configuration.stream or {default or 'current_stream()'}")
        self.lines.append("runtime = stream.runtime")
        self.require("runtime.driver is driver")
        has_short_way = self.packet or self.scheduler.takes_regions  # it tests its buffers' streams
        self.require_own([n for n in arrays if not has_short_way or n not in buffers])
        if driver.limits.grid or self.scheduler.takes_regions:
            self.lines.append("x, y, z = configuration.extents")
        if driver.limits.grid:
            x, y, z = driver.limits.grid
            self.require(f"x <= {x} and y <= {y} and z <= {z}")
        if driver.limits.shared_bytes is not None:
            room = driver.limits.shared_bytes - self.program.shared_bytes
            self.require(f"configuration.shared_bytes <= {room}")
        if driver.generator.specializes_on_aliases:
            for position, n in enumerate(arrays):
                for m in arrays[:position]:
                    same = self.program.aliases[n] == self.program.aliases[m]
                    self.require(f"(memory{n}.page is memory{m}.page) is {same}")

    def require_own(self, arrays: list[int]) -> None:
        for n in arrays:
            self.require(f"memory{n}.runtime is runtime")

    def submit_run(self) -> None:
        program, buffers = self.program, self.program.buffer_arguments
        params, packable = (
            "".join(f"{self.param(param, is_packed)}, " for param in program.params)
            for is_packed in (False, True)
        )
        shape = "configuration.grid, configuration.shared_bytes"
        views = "".join(f"arg{n}, " for n in buffers)
        long_way = f"submit_run(stream, BoundLaunch(program, {shape}, ({views}), ({params})))"
        if not self.scheduler.takes_regions:
            return self.lines.append(f"return {long_way}")
        foreign = [n not in self.arrays for n in buffers]
        self.names["submit"] = self.scheduler.submitter(program, foreign)
        self.names |= {"Allocation": Allocation, "hand_back": hand_back, "blank": object.__new__}
        regions = "".join(
            f"{f'memory{n}' if n in self.arrays else 'foreign'}, {self.addresses[n]}, "
            f"layout{n}.span or layout{n}.dtype.itemsize, "
            for n in buffers
        )
        short_way = f"submit(stream, x, y, z, configuration.shared_bytes, {regions}({packable})"
        if not self.foreign_streams:
            self.lines.append(f"if event := {short_way}): return event")
            self.require_own(self.arrays)
            return self.lines.append(f"return {long_way}")
        first, *others = self.foreign_streams.values()
        self.lines.append(f"foreign_stream = {first}")
        for other in others:
            self.require(f"{other} == foreign_stream")
        self.require("foreign_stream < 2 or not runtime._capturing_library()")  # 0, 1: never
        # Their library orders its arrays, and keeps them alive in the order of its stream.
        self.lines += ["foreign = blank(Allocation)", "foreign.stream = stream"]
        self.lines.append("foreign.poison_word = None")
        self.lines.append(f"event = {short_way}, foreign_stream)")
        self.end_with_event()
        may_fail = "True" if program.fallible else "foreign.poison_word"
        self.lines += [f"hand_back(event, foreign_stream, {may_fail})", "return event"]

    def end_with_event(self) -> None:
        self.require("event")
        self.lines += [f"arg{n}.is_inference() or note_write(arg{n})" for n in self.written_tensors]

    def submit_packet(self, packet: Packet) -> None:
        program, buffers = self.program, self.program.buffer_arguments
        self.names |= {"pack": packet.format.pack, "header": packet.header}
        fields = [self.addresses[n] for n in buffers]
        fields += [self.param(param, True) for param in program.params]

        ours = [n for n, argument in enumerate(buffers) if argument in self.arrays]
        reads, writes = (
            [ours.index(n) for n in each if n in ours] for each in (program.reads, program.writes)
        )
        self.names["route"] = Route(packet.submit, program, picker(reads), picker(writes))
        values = ", ".join(["stream._queue.handle", "header", "configuration.packed", *fields])
        used = "".join(f"memory{buffers[n]}, " for n in ours)
        self.lines += [
            f"try: packet = pack({values})",
            f"except (OverflowError, PackError): {_MISS}",
            f"event = submit_packet(stream, packet, route, ({used}))",
        ]
        self.end_with_event()
        if len(self.addresses) > len(self.arrays):
            self.lines += ["if not event._ended_well: event._keeps = args; event.wait()"]
        self.lines.append("return event")

    def param(self, param: ir.Param, is_packed: bool) -> str:
        n = param.arg
        if param.field != "value":
            text = f"{self.addresses[n]} % {ALIGNMENT}"
            if param.field != "alignment":
                axis = f"[{param.axis}]" if param.field in BY_AXIS else ""
                text = f"layout{n}.{LAYOUT_FIELDS[param.field]}{axis}"
            exact = param.type in (ir.I32, ir.I64)
        else:
            text, given = f"arg{n}", self.scalars[n]
            # Packing rounds a float as a cast does, and raises where the cast gives infinity.
            exact = given.type is param.type and (is_packed or given.weak)
            if is_packed and given.weak and not given.beyond_float32:
                exact |= (given.type, param.type) in _PACKED_CASTS
        return text if exact else f"convert({self.name(param.type)}, {text})"
