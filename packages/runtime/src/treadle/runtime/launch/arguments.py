"""Checks a launch's arguments, and brings those of other libraries onto the device."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import MISSING
from enum import Enum
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np

from treadle.compiler import ir, structs
from treadle.compiler.ir.folding import fits_float32
from treadle.compiler.limits import ARGUMENTS
from treadle.compiler.source import Arg, ConstArg, KernelSource, ScalarArg, Signature, StructArg
from treadle.core import ArgumentError, Dim3, DomainError, dtype_name
from treadle.core.dtypes import is_composite, unit_name
from treadle.core.protocols import is_dlpack_array, own_array
from treadle.runtime.arrays import exchange, transfers
from treadle.runtime.arrays.array import Array, choose_stream, temporary
from treadle.runtime.execution import context
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.runtime import Runtime
from treadle.runtime.execution.streams import Stream
from treadle.runtime.formats import gpu_arrays, host
from treadle.runtime.formats.host import HostArray
from treadle.runtime.formats.layout import ArrayClass, dense, of_numpy, strided

_WEAK_INTEGERS = (ir.I32, ir.I64, ir.U64)
_WIDEST_ELEMENT = 8
_LONGEST_PATH = 500  # of a field's label


def bind(source: KernelSource, args: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
    """One value for each parameter, in order."""
    parameters, left = source.parameters, dict(named)
    values, problem = list(args), None
    for parameter in parameters[len(args) :]:
        if parameter.name in left:
            values.append(left.pop(parameter.name))
        elif parameter.default:
            values.append(parameter.default[0])
        else:
            problem = problem or f"none was given for {parameter.name}"
    if left:
        problem = f"got an unexpected or repeated argument {next(iter(left))}"
    if len(args) > len(parameters):
        problem = f"got {len(args)}"
    if problem:
        names = ", ".join(parameter.name for parameter in parameters)
        if names.partition(",")[0] == "self":
            problem += ". Only a dataclass or a NamedTuple can have a kernel as a method"
        raise ArgumentError(
            f"{source.name} takes {len(parameters)} arguments ({names}), but {problem}."
        )
    return tuple(values)


def scalar_arg(value: Any) -> ScalarArg | None:
    if isinstance(value, np.generic):
        return ScalarArg(ir.TYPES[dtype_name(value.dtype)])
    if isinstance(value, bool):
        return ScalarArg(ir.BOOL, weak=True)
    if isinstance(value, float):
        return ScalarArg(ir.F64, weak=True, beyond_float32=not fits_float32(value))
    if not isinstance(value, int):
        return None
    for type in _WEAK_INTEGERS:
        if type.min <= value <= type.max:
            return ScalarArg(type, weak=True)
    raise ArgumentError(f"{value} does not fit in 64 bits. Pass it as a float.")


class StagedArguments(tuple[Any, ...]):
    """What a source's `convert` gives if it has work to do before and after each launch.

    Its items only stand for the arguments, and serve to compile the kernel.
    """

    def launch(self, stream: Stream | None, submit: Callable[[tuple[Any, ...]], Event]) -> Event:
        """Calls `submit` with the real arguments."""
        raise NotImplementedError


class Arguments:
    """The values of one launch, with arrays as `Array` or, until `stage`, as NumPy's.

    The fields of structs follow the arguments themselves, in `given` too.
    """

    def __init__(self, source: KernelSource, given: tuple[Any, ...]) -> None:
        self._source = source
        self._takes_structs = getattr(source, "takes_structs", False)
        self.given = list(given)
        self.values: list[Any] = []
        self.described: list[Arg | ArrayClass | None] = []
        self.keys: list[Hashable] = []
        self.borrowed: list[int] = []  # the arrays that another library owns
        self._staged: dict[int, HostArray] = {}
        self._tangled: set[int] = set()
        self.count = len(given)
        if source.convert:
            self._places = [(str(number + 1), False) for number in range(len(given))]
        else:
            self._places = [(each.name, each.is_const) for each in source.parameters]
        for number, value in enumerate(self.given):  # which grows
            self.given[number] = value = own_array(value)
            self.values.append(value)
            try:
                self._describe(number, value)
            except ArgumentError as error:
                raise ArgumentError(f"{self.label(number)}: {error}") from error.__cause__

    def label(self, number: int) -> str:
        return f"Argument {self._places[number][0]} of {self._source.name}"

    def replacing(self, arrays: Mapping[int, Array]) -> tuple[Any, ...]:
        """The arguments as they were given, but with other arrays at these numbers."""

        def rebuilt(number: int) -> Any:
            kind, value = self.described[number], self.given[number]
            if isinstance(kind, StructArg) and not isinstance(value, complex | np.generic):
                return structs.made(type(value), list(map(rebuilt, kind.numbers)))
            return arrays.get(number, value)

        return tuple(map(rebuilt, range(self.count)))

    def arrays(self) -> list[Array]:
        return [value for value in self.values if isinstance(value, Array)]

    def signature(self, block: Dim3, wide: bool) -> Signature:
        """What a kernel is compiled for. `wide` says whether the grid needs 64-bit indices."""
        wide = wide or any(kind.wide for kind in self.described if isinstance(kind, ArrayClass))
        args = (k.arg if isinstance(k, ArrayClass) else k for k in self.described if k)
        shapes = (v.shape if isinstance(v, Array | np.ndarray) else () for v in self.values)
        return Signature(tuple(args), (block.x, block.y, block.z), wide, shapes=tuple(shapes))

    def stream(self, chosen: Stream | None) -> Stream:
        return choose_stream(f"launch of {self._source.name}", self.arrays(), chosen)

    def assume_staged(self) -> None:
        """Describes host arrays as a launch would, for when there is no device."""
        for number, values in self._host_arrays():
            layout = of_numpy(values.dtype, values.shape, values.strides, True)
            self._set_kind(number, (layout or dense(values.shape, values.dtype)).kind)

    def stage(self, stream: Stream) -> None:
        """Shares host arrays with the device, or else copies them, overlapping ones as one."""
        for group in _overlapping(self._host_arrays()):
            context.refuse_in_capture("use a host array")
            shared = [exchange.share(values, stream.runtime) for _, values in group]
            if any(array is None for array in shared):
                self._staged.update(group)
                with stream:
                    shared = list(self._upload(group, stream.runtime))
            for (number, _), array in zip(group, shared, strict=True):
                assert array is not None
                self.values[number] = array
                self._set_kind(number, array._layout.kind)

    def check_writable(self, written: Sequence[int]) -> None:
        for number in written:
            if not self.values[number]._layout.kind.writable:
                raise ArgumentError(
                    f"{self.label(number)} is read-only or broadcast, but the kernel writes to it. "
                    "Pass a copy from td.asarray(x, copy=True), and read the result from that."
                )
            if number in self._tangled:
                raise ArgumentError(
                    f"{self.label(number)} is written, and overlaps another argument that is "
                    "aligned differently. Pass aligned arrays, or a copy of one of them."
                )

    def foreign_stream(self, stream: Stream) -> int | None:
        """The one stream in which the borrowed arrays' libraries work, if that is known."""
        place = stream.runtime.driver.dlpack_device
        if place is None or place == exchange.HOST:
            return None
        getters = {gpu_arrays.stream_getter(self.given[number]) for number in self.borrowed}
        found = {getter and getter(place[1]) for getter in getters}
        return found.pop() if len(found) == 1 else None

    def copy_back(self, written: Sequence[int]) -> None:
        for number in self._staged.keys() & written:
            np.copyto(self._staged[number], self.values[number].numpy())

    def _describe(self, number: int, value: Any) -> None:
        described: Arg | ArrayClass | None
        is_member = self._takes_structs and isinstance(value, Enum) and not isinstance(value, Real)
        if self._places[number][1] or value is None or is_member:
            self.described.append(ConstArg(value))
            self.keys.append(structs.constant_key(value))
            return
        if isinstance(value, Array):
            described = value._layout.kind
            if isinstance(described.arg.composite, np.dtype):
                self._check_dtype(value.dtype)
        elif self._takes_structs and structs.is_struct(value) and not _is_tensor(value):
            described = self._add_fields(number, value)
        elif (described := scalar_arg(value)) is None:
            self.borrowed.append(number)
            self.values[number] = array = exchange.imported(value)
            if not isinstance(array, Array | np.ndarray):
                raise self._refusal(value, is_field=number >= self.count)
            self._check_dtype(array.dtype)
            if isinstance(array, Array):
                described = array._layout.kind
        self.described.append(described)
        self.keys.append(described)

    def _check_dtype(self, dtype: np.dtype[Any]) -> None:
        (unit_name if self._takes_structs and is_composite(dtype) else dtype_name)(dtype)

    def _add_fields(self, number: int, struct: Any) -> StructArg:
        names, values = structs.fields_of(struct)
        first, owner, fixed = (
            len(self.given),
            self._places[number][0],
            structs.const_fields(type(struct)),
        )
        if first + len(values) > ARGUMENTS.most or len(owner) > _LONGEST_PATH:
            raise ArgumentError(
                f"it holds itself, or more than {ARGUMENTS.most:,} numbers and arrays. "
                "Pass long sequences as arrays."
            )
        self.given += values
        self._places += [
            (structs.field_label(owner, names, at), names is not None and names[at] in fixed)
            for at in range(len(values))
        ]
        return StructArg(type(struct), names, range(first, len(self.given)))

    def _refusal(self, value: Any, is_field: bool) -> Exception:
        if value is MISSING:
            return ArgumentError("it has no value. Give the field one, or a default.")
        name = type(value).__qualname__
        is_like_ours = hasattr(value, "device") or not hasattr(value, "__array__")
        if hasattr(value, "shape") and hasattr(value, "dtype") and is_like_ours:
            return DomainError(
                f"launch of {self._source.name}",
                "a td.Array, a NumPy array or a DLPack tensor",
                f"a {name}",
                "Convert it with td.asarray.",
            )
        from treadle.compiler.frontend.constants import can_be_constant

        remedy = "Pass its numbers and arrays one by one"
        remedy += ", or in a dataclass" * self._takes_structs
        place = "field" if is_field else "parameter"
        if isinstance(value, list) or hasattr(value, "__array__"):
            remedy = "Convert it with td.asarray"
        elif can_be_constant(value):
            remedy = f"Annotate the {place} with td.Const to fix it at compile time"
        elif isinstance(value, FunctionType):
            remedy = f"Mark it with @td.func, and annotate the {place} with td.Const"
        elif isinstance(value, Real):
            remedy = "Convert it with float()"
        return ArgumentError(f"a {name} is not an array or a real number. {remedy}.")

    def _host_arrays(self) -> list[tuple[int, HostArray]]:
        return [(n, self.values[n]) for n, kind in enumerate(self.described) if kind is None]

    def _set_kind(self, number: int, kind: ArrayClass) -> None:
        self.described[number] = self.keys[number] = kind

    def _upload(self, group: list[tuple[int, HostArray]], runtime: Runtime) -> list[Array]:
        arrays = [values for _, values in group]
        if len(group) > 1:
            together = _upload_span(arrays, runtime)
            if together is not None:
                return together
            for (first, a), (second, b) in itertools.combinations(group, 2):
                if np.shares_memory(a, b) and not _same_view(a, b):
                    self._tangled |= {first, second}
        copies: list[Array] = []
        for number, values in enumerate(arrays):
            twins = [n for n in range(number) if _same_view(values, arrays[n])]
            copy = copies[twins[0]] if twins else _upload_packed(values, runtime)
            layout = strided(copy.dtype, copy.shape, copy._layout.strides, values.flags.writeable)
            copies.append(copy._view(layout))
        return copies


def _is_tensor(value: object) -> bool:
    """Some libraries' arrays are dataclasses."""
    return is_dlpack_array(value) or hasattr(value, "__cuda_array_interface__")


def _upload_packed(values: HostArray, runtime: Runtime) -> Array:
    """A copy without gaps, in which a broadcast axis stays one."""
    once = values[*(slice(None if stride else 1) for stride in values.strides), ...]
    copy = transfers.uploaded(once, runtime)
    return copy if once.shape == values.shape else copy.broadcast_to(values.shape)


def _bounds(values: HostArray) -> tuple[int, int]:
    first = host.address_of(values)
    reaches = [(n - 1) * stride for n, stride in zip(values.shape, values.strides, strict=True)]
    low = first + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + values.itemsize


def _same_view(a: HostArray, b: HostArray) -> bool:
    return (host.address_of(a), a.shape, a.strides, a.dtype) == (
        host.address_of(b),
        b.shape,
        b.strides,
        b.dtype,
    )


def _overlapping(arrays: list[tuple[int, HostArray]]) -> list[list[tuple[int, HostArray]]]:
    """Groups arrays whose spans meet."""
    groups, end = [[entry] for entry in arrays if not entry[1].size], 0
    spans = [(*_bounds(values), n, values) for n, values in arrays if values.size]
    for low, high, number, values in sorted(spans, key=lambda span: span[0]):
        if low >= end:
            groups.append([])
        groups[-1].append((number, values))
        end = max(end, high)
    return groups


def _upload_span(arrays: list[HostArray], runtime: Runtime) -> list[Array] | None:
    """Views of one copy of all the bytes, if some padding before it aligns them all."""
    layouts = [of_numpy(a.dtype, a.shape, a.strides, a.flags.writeable) for a in arrays]
    lows, highs = zip(*map(_bounds, arrays), strict=True)
    start, nbytes = min(lows), max(highs) - min(lows)
    for padding in range(_WIDEST_ELEMENT if all(layouts) else 0):
        offsets = [low - start + padding for low in lows]
        if not any(a and offset % a.alignment for offset, a in zip(offsets, layouts, strict=True)):
            span = temporary(runtime, (padding + nbytes,), np.uint8)
            transfers.upload(span[padding:], host.bytes_at(start, nbytes, arrays))
            return [
                Array._over(layout, span._allocation, span._lease, span._offset + offset)
                for layout, offset in zip(layouts, offsets, strict=True)
                if layout
            ]
    return None
