"""Checks a launch's arguments, and brings those of other libraries onto the device."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.ir.folding import fits_float32
from treadle.compiler.source import Arg, ConstArg, KernelSource, ScalarArg
from treadle.core import ArgumentError, DomainError, dtype_name
from treadle.runtime.arrays import exchange, transfers
from treadle.runtime.arrays.array import Array, choose_stream, temporary
from treadle.runtime.execution import context
from treadle.runtime.execution.runtime import Runtime
from treadle.runtime.execution.streams import Stream
from treadle.runtime.formats import host
from treadle.runtime.formats.host import HostArray
from treadle.runtime.formats.layout import ArrayClass, dense, of_numpy, strided

_WEAK_INTEGERS = (ir.I32, ir.I64, ir.U64)
_WIDEST_ELEMENT = 8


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
            problem += ". A kernel is no method: drop self, and pass the attributes that it needs"
        raise ArgumentError(
            f"{source.name} takes {len(parameters)} arguments ({names}), but {problem}."
        )
    return tuple(values)


def constant_key(value: Any) -> tuple[Any, ...]:
    """Tells apart values that Python calls equal, such as 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(constant_key, value)
    if isinstance(value, np.generic):
        return type(value), value.tobytes()
    if isinstance(value, float):
        return float, value.hex()
    if isinstance(value, Array) or not isinstance(value, Hashable):
        remedy = "Pass a number, a dtype, a tuple, None or a @td.func"
        if hasattr(value, "__dlpack__"):
            remedy = "Drop the annotation"
        raise ArgumentError(f"a {type(value).__name__} cannot be a Const. {remedy}.")
    return type(value), value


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


class Arguments:
    """The values of one launch, with arrays as `Array` or, until `stage`, as NumPy's."""

    def __init__(self, source: KernelSource, given: tuple[Any, ...]) -> None:
        self._source = source
        self.values = list(given)
        self.described: list[Arg | ArrayClass | None] = []
        self.keys: list[Hashable] = []
        self.borrowed = False  # whether another library owns some array
        self._staged: dict[int, HostArray] = {}
        self._tangled: set[int] = set()
        is_const = () if source.convert else [p.is_const for p in source.parameters]
        for number, (value, const) in enumerate(itertools.zip_longest(given, is_const)):
            try:
                self._describe(number, value, bool(const))
            except ArgumentError as error:
                raise ArgumentError(f"{self.label(number)}: {error}") from error.__cause__

    def label(self, number: int) -> str:
        source = self._source
        name = number + 1 if source.convert else source.parameters[number].name
        return f"Argument {name} of {source.name}"

    def arrays(self) -> list[Array]:
        return [value for value in self.values if isinstance(value, Array)]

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

    def copy_back(self, written: Sequence[int]) -> None:
        for number in self._staged.keys() & written:
            np.copyto(self._staged[number], self.values[number].numpy())

    def _describe(self, number: int, value: Any, is_const: bool) -> None:
        described: Arg | ArrayClass | None
        if is_const or value is None:
            self.described.append(ConstArg(value))
            self.keys.append(constant_key(value))
            return
        if isinstance(value, Array):
            described = value._layout.kind
        elif (described := scalar_arg(value)) is None:
            self.borrowed = True
            self.values[number] = array = exchange.imported(value)
            if isinstance(array, Array):
                described = array._layout.kind
            elif isinstance(array, np.ndarray):
                dtype_name(array.dtype)
            else:
                raise self._refusal(value)
        self.described.append(described)
        self.keys.append(described)

    def _refusal(self, value: Any) -> Exception:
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
        if isinstance(value, list) or hasattr(value, "__array__"):
            remedy = "Convert it with td.asarray"
        elif can_be_constant(value):
            remedy = "Annotate the parameter with td.Const to fix it at compile time"
        elif isinstance(value, FunctionType):
            remedy = "Mark it with @td.func, and annotate the parameter with td.Const"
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
        if not any(offset % a.itemsize for offset, a in zip(offsets, arrays, strict=True)):
            span = temporary(runtime, (padding + nbytes,), np.uint8)
            transfers.upload(span[padding:], host.bytes_at(start, nbytes, arrays))
            return [
                Array._over(layout, span._allocation, span._lease, span._offset + offset)
                for layout, offset in zip(layouts, offsets, strict=True)
                if layout
            ]
    return None
