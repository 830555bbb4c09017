"""What a library or a blas provider needs of the runtime, beyond what users do. It is stable.

`make_key`, `source_stamp` and `cached` keep a plugin's own results in Treadle's disk cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from treadle.core import ArgumentError, UnsupportedError
from treadle.runtime.arrays.array import Array, choose_stream, temporary
from treadle.runtime.cache import cached, make_key, source_stamp
from treadle.runtime.driver import ExternalCall
from treadle.runtime.execution import context, failures, host_work
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.memory import BufferView
from treadle.runtime.execution.programs import Binary
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.formats import layout

__all__ = [
    "address_of",
    "cached",
    "make_key",
    "overlaps",
    "source_stamp",
    "submit_external",
    "temporary",
    "view",
]


def address_of(array: BufferView) -> int:
    """The lowest address of an array. On a device that has none, an offset in a memory object."""
    return array._address


def overlaps(first: Array, second: Array) -> bool:
    """Whether two arrays may share memory: whether the spans of their elements meet."""
    return first._overlaps(second)


def view(array: Array, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Array:
    """A view that starts `offset` elements after the array's first. Strides count elements.

    Raises ArgumentError if it leaves the array's allocation.
    """
    extents, steps = layout.as_shape(shape), layout.as_integers(strides, "strides")
    if len(extents) != len(steps):
        raise ArgumentError(f"The shape {extents} needs one stride for each axis, not {steps}.")
    return array._with_layout(layout.strided(array.dtype, extents, steps), offset * array.itemsize)


def submit_external(
    name: str,
    call: Callable[[Any, list[int]], object],
    reads: Sequence[Array],
    writes: Sequence[Array],
    scratch: Sequence[Array] = (),
    capturable: bool = True,
) -> Event:
    """Has `call(stream, addresses)` do another library's work, in order on the current stream.

    `addresses` has the lowest address of each array, in the order given. The runtime orders the
    work against other streams, keeps the arrays alive, and passes failures on. An array that is
    both read and written belongs in both lists.

    On a GPU the device is current, and `call` queues its work on `stream`, the driver's handle.
    A graph calls it once, under the driver's capture, or unless `capturable`, at each replay.
    On the CPU `stream` is None, and `call` does the work before it returns, at each replay too.
    What it raises then reaches the caller at once.
    Devices that have no addresses raise UnsupportedError.
    """
    arrays = [*reads, *writes, *scratch]
    if not all(isinstance(array, Array) for array in arrays):
        raise ArgumentError(f"{name} takes only td.Array. Convert the others with td.asarray.")
    if not all(array.writable for array in arrays[len(reads) :]):
        raise ArgumentError(f"{name} writes to an array that is read-only. Pass a copy.")
    stream = choose_stream(name, arrays)
    read, written = range(len(reads)), range(len(reads), len(arrays))
    external = ExternalCall(name, call, read, written[: len(writes)], capturable)
    program = stream.runtime.driver.load_external(external)
    run = BoundLaunch(Binary(name, program, read, written), (1, 1, 1), 0, arrays, ())
    if program is not None:
        return stream._run(run)
    if not stream.runtime.capabilities.host_memory:
        raise UnsupportedError(
            f"{name} calls another library, which cannot address {stream.device}. "
            "Use a kernel, or another device."
        )
    if (recording := context.recording.get()) is not None:
        return recording.add(stream, partial(_call_on_host, external, run))
    with stream:
        return _call_on_host(external, run)


def _call_on_host(call: ExternalCall, run: BoundLaunch) -> Event:
    stream, step = context.stream.get(), run.step()
    assert stream is not None
    _, reads, writes, _ = step
    host_work.finish_writes([*reads, *writes])
    stream._drain()
    if context.current_tape():  # now, since the work is done before it is submitted
        context.tell_tape("other_work", call.name, reads, writes)
    for allocation in writes:
        allocation.tell_watchers()
    for allocation in (*reads, *writes):
        for use in allocation.unfinished_uses():
            use._finish()
    if not any(map(failures.poisoning, reads)):
        call.function(None, [array._address for array in run.buffers])
    return stream._submit_step(lambda: stream._queue.record(False), step, ("kernel", call.name, {}))
