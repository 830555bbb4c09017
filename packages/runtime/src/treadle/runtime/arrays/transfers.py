"""Fills and copies: within a runtime, from the host and to the host."""

from __future__ import annotations

from contextlib import suppress
from ctypes import c_bool, c_double, c_float, c_int32, c_int64, c_uint32, c_uint64
from typing import Any

import numpy as np

from treadle.core import ArgumentError
from treadle.core.dtypes import is_composite
from treadle.runtime.arrays.array import Array, allocate, check_array
from treadle.runtime.execution import context, failures, host_work, tracing
from treadle.runtime.execution.events import CAPTURED, Event, new_event
from treadle.runtime.execution.memory import Allocation
from treadle.runtime.execution.runtime import Runtime
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.execution.streams import Declined, Stream
from treadle.runtime.formats import host
from treadle.runtime.formats.host import HostArray
from treadle.runtime.formats.layout import broadcast, dense

_STAGED_BYTES = 4 << 20  # up to here, a second copy is better than waiting for the device
_SPARSE = 4  # a view with this many bytes of span for each of its own is packed on the device
_READERS: dict[Any, Any] = {
    np.dtype(number): number.from_address
    for number in (c_bool, c_int32, c_int64, c_uint32, c_uint64, c_float, c_double)
}
_recording = context.recording.get


def assign(target: Array, source: Any) -> Event:
    """`source` has been through `exchange.imported`."""
    if isinstance(source, int | float | complex | np.generic):
        return fill(target, source)
    if isinstance(source, Array):
        return copy(target, source)
    _check_writable(target)
    context.refuse_in_capture("copy from the host")
    values = host.converted(source, target.dtype)
    if values.shape != target.shape:
        while values.ndim > target.ndim and len(values) == 1:
            values = values[0, ...]
        try:
            np.broadcast_to(values, target.shape)
        except ValueError:
            raise ArgumentError(
                f"Cannot broadcast shape {values.shape} to {target.shape}."
            ) from None
    if target.runtime.capabilities.host_memory:
        direct = values.nbytes > _STAGED_BYTES or _is_idle(target)
    else:
        direct = target.is_contiguous and values.size == target.size
    return upload(target, values) if direct else copy(target, uploaded(values, target.runtime))


def fill(target: Array, value: Any) -> Event:
    if context.current_tape():
        return _taped(target, None, False, lambda: fill(target, value))
    _check_writable(target)
    element = host.converted(value, target.dtype)
    if element.ndim:
        raise ArgumentError(f"fill takes one number, not shape {element.shape}. Use copy_from.")
    runtime = target.runtime
    if not target.size:
        return nothing(runtime._stream())
    is_plain = _is_dense(target) and not is_composite(target.dtype)
    run = runtime._scheduler.fill(target, element.tobytes()) if is_plain else None
    if run is not None:
        return _submit(target, [run])
    from treadle.runtime.arrays import elementwise

    return _submit(target, elementwise.fill(target, element.tobytes()))


def copy(target: Array, source: Array) -> Event:
    if context.current_tape():
        return _taped(target, source, False, lambda: copy(target, source))
    runtime = target.runtime
    check_array(source, runtime, "copy")
    _check_writable(target)
    if source.shape != target.shape:
        layout = broadcast(source._layout, target.shape)
        source = (source.copy() if source._overlaps(target) else source).broadcast_to(layout.shape)
    stream = runtime._stream()
    if not target.size:
        return nothing(stream)
    if source._overlaps(target):
        source = source.copy()
    alike = source.dtype == target.dtype and source._layout.strides == target._layout.strides
    if alike and _is_dense(target):
        run = runtime._scheduler.copy(target, source)
        if run is not None:
            return _submit(target, [run])
        if context.recording.get() is None:
            step = (None, (source._allocation,), (target._allocation,), _is_whole(target))
            label = ("copy", "copy", {"bytes": target.nbytes})
            with suppress(Declined):
                return stream._submit_step(lambda: stream._queue.copy(target, source), step, label)
    from treadle.runtime.arrays import elementwise

    return _submit(target, elementwise.copy(target, source))


def _taped(target: Array, source: Array | None, is_from_host: bool, action: Any) -> Event:
    event: Event = context.tell_tape("write", target, source, is_from_host, action)
    return event


def _submit(target: Array, runs: list[BoundLaunch]) -> Event:
    """Submits launches that together write all of `target`."""
    stream = target.runtime._stream()
    event = stream._run(runs[0]._replace(overwrites=True) if _is_whole(target) else runs[0])
    for run in runs[1:]:
        event = stream._run(run)
    return event


def uploaded(values: HostArray, runtime: Runtime) -> Array:
    """A new array with these values."""
    shares = runtime.capabilities.host_memory
    array = allocate(runtime, dense(values.shape, values.dtype), idle=shares)
    upload(array, values)
    return array


def upload(target: Array, values: HostArray) -> Event:
    """`values` has the target's dtype. Without host memory, it also fills a contiguous target."""
    if context.current_tape():
        return _taped(target, None, True, lambda: upload(target, values))
    runtime, allocation = target.runtime, target._allocation
    stream = runtime._stream()
    runtime._check_open()
    if not target.size:
        return new_event(stream)
    if not runtime.capabilities.host_memory:
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        step = (None, (), (allocation,), _is_whole(target))
        label = ("copy", "upload", {"bytes": target.nbytes})
        return stream._submit_step(lambda: stream._queue.write(target, data), step, label)
    if host_work.unfinished:
        host_work.finish_writes([allocation])
    allocation.tell_watchers()
    for use in allocation.unfinished_uses():
        use._finish()
    with tracing.host_span("copy", "upload", bytes=target.nbytes):
        np.copyto(host_view(target), values)
    if _is_whole(target):
        failures.clear(allocation)
    return new_event(stream)


def download(array: Array) -> HostArray:
    settle(array, writes=False)
    runtime, layout = array.runtime, array._layout
    if not array.size:
        return np.empty(layout.shape, layout.dtype)
    shares = runtime.capabilities.host_memory
    if not shares and runtime._open and layout.span > _SPARSE * array.nbytes + _STAGED_BYTES:
        return download(array.copy())
    with tracing.host_span("copy", "download", bytes=array.nbytes):
        if shares:
            return host_view(array).copy()
        if layout.contiguous:
            values = np.empty(layout.shape, layout.dtype)
            runtime._scheduler.read(array._region(), values.reshape(-1).view(np.uint8).data)
            return values
        span = np.empty(layout.span, np.uint8)
        runtime._scheduler.read(array._region(), span.data)
        return host.view(span, layout).copy()


def read_item(array: Array) -> Any:
    """The only element. Loops test such numbers, so the usual case goes without NumPy."""
    if context.tools_in_use and context.tape.get():
        with context.taping(None):  # a number is a constant
            return read_item(array)
    allocation = array._allocation
    reader = _READERS.get(array._layout.dtype)
    if not (reader and allocation.runtime.driver.capabilities.host_memory) or tracing.observers:
        return download(array).item()
    may_wait = allocation.use or host_work.unfinished
    if may_wait or allocation.failures or allocation.runtime._lost or _recording():
        settle(array, writes=False)
    return reader(array._address).value


def settle(array: Array, writes: bool, but_for: int | None = None, for_others: bool = True) -> None:
    """Waits until the host may read an array, or write it too. Raises a failure that poisons it.

    With `for_others` it waits for the libraries that own or have borrowed it too, but for loans to
    the stream `but_for`.
    """
    context.refuse_in_capture("read an array on the host")
    allocation = array._allocation
    if allocation.runtime._lost:
        allocation.runtime._check_open()
    if host_work.unfinished:
        host_work.finish_writes([allocation])
    if context.current_tape():
        context.tell_tape("fetch", array, writes)
    if writes:
        allocation.tell_watchers()
    if (allocation.loans or allocation.owner_stream) and for_others:
        _wait_for_borrowers(allocation, but_for)
    for use in allocation.unfinished_uses() if writes else (allocation.write,):
        if use is not None:
            use._finish()
    failures.raise_first(failures.poisoning(allocation))


def _wait_for_borrowers(allocation: Allocation, but_for: int | None) -> None:
    others = but_for is None or any(loan.stream != but_for for loan in allocation.loans)
    if (others or allocation.owner_stream) and allocation.runtime._open:
        stream = allocation.runtime._stream()
        stream._submit(lambda: stream._queue.record(False), (), (allocation,), ())._finish()


def host_view(array: Array) -> HostArray:
    return host.view(host.bytes_at(array._address, array._layout.span, array), array._layout)


def nothing(stream: Stream) -> Event:
    """The event of work that has nothing to do."""
    if context.recording.get() is not None:
        return new_event(stream, CAPTURED)
    return stream._point(False)


def _check_writable(target: Array) -> None:
    if not target.writable:
        raise ArgumentError(f"{target!r} is read-only. Write to a copy of it.")


def _is_idle(array: Array) -> bool:
    return all(use.done for use in array._allocation.unfinished_uses())


def _is_dense(array: Array) -> bool:
    """Whether the elements fill their span, in any order."""
    layout, step = array._layout, 1
    if layout.contiguous:
        return True
    for stride, extent in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if extent > 1 and stride != step:
            return False
        step *= extent
    return True


def _is_whole(array: Array) -> bool:
    return array._layout.span == array._allocation.nbytes and _is_dense(array)
