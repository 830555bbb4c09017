"""Arrays to and from NumPy, DLPack and other runtimes."""

from __future__ import annotations

import weakref
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from treadle import core
from treadle.core import ArgumentError, Device, TreadleError, UnsupportedError
from treadle.core.dtypes import array_dtype
from treadle.core.protocols import is_dlpack_array, own_array
from treadle.runtime.arrays import transfers
from treadle.runtime.arrays.array import Array, allocate, choose_stream, temporary
from treadle.runtime.execution import context
from treadle.runtime.execution.memory import Allocation, Lease, Loan, Page
from treadle.runtime.execution.runtime import Runtime, driver_for, runtime_for
from treadle.runtime.execution.streams import Declined
from treadle.runtime.formats import dlpack, gpu_arrays, host, torch_interop
from treadle.runtime.formats.host import HostArray
from treadle.runtime.formats.layout import Layout, dense_strides, of_numpy, strided

HOST = (dlpack.CPU, 0)
_HOST_TYPES = (dlpack.CPU, dlpack.CUDA_HOST, dlpack.ROCM_HOST)
_EXTRAS = {dlpack.CUDA: ("cuda13", "cuda12"), dlpack.ROCM: ("rocm",)}

_OURS = (Array, int, float, complex, np.generic)  # which need no importing

_owners: dict[tuple[int, int], Device] = {}


class CannotShareError(UnsupportedError, BufferError, ValueError):
    """Sharing was asked for where only a copy is possible. DLPack and NumPy each name a base."""


def asarray(
    x: Any,
    device: Runtime | Device | str | None = None,
    *,
    dtype: Any = None,
    copy: bool | None = None,
) -> Array:
    """`x` as an array on `device`. Host data is copied, unless `copy=False` asks to share it."""
    wanted = None if dtype is None else array_dtype(dtype)
    source = imported(x)
    if isinstance(source, Array):
        array = source if device is None else move(source, device)
        if array is not source and copy is not False:
            copy = None
        array = array.astype(array.dtype if wanted is None else wanted, copy=bool(copy))
        if copy is False and array is not source:
            raise CannotShareError(f"{source!r} has another dtype or runtime. Drop copy=False.")
        return array
    runtime = runtime_for(device)
    if copy is not False:
        return transfers.uploaded(host.converted(source, wanted), runtime)
    if not isinstance(source, np.ndarray) or not (wanted is None or wanted == source.dtype):
        raise CannotShareError(
            f"This {type(x).__name__} must be converted, so it cannot be shared. Drop copy=False."
        )
    return _share_or_raise(source, runtime)


def from_dlpack(x: Any, device: Runtime | Device | str | None = None) -> Array:
    """An array over the memory of `x`, which it keeps alive. It never copies."""
    if not is_dlpack_array(x):
        raise ArgumentError(f"A {type(x).__name__} has no __dlpack__. Copy it with td.asarray.")
    source = imported(x)
    if isinstance(source, Array):
        return asarray(source, device, copy=False)
    return _share_or_raise(source, _runtime_at(HOST) if device is None else device)


def imported(x: Any) -> Any:
    """Another library's array as a NumPy array or an Array, without a copy; anything else as is."""
    if type(x) is np.ndarray or isinstance(x, _OURS):
        return x
    if isinstance(x, np.ndarray):
        return host.plain(x)
    if type(x := own_array(x)) is Array:
        return x
    if not is_dlpack_array(x):
        if interface := getattr(x, "__cuda_array_interface__", None):
            from treadle.runtime.arrays import cuda_interface

            return cuda_interface.adopt(x, interface)
        return x
    x = torch_interop.detached_if_safe(x)
    try:
        kind, ordinal = map(int, x.__dlpack_device__())
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"This {type(x).__name__} names no DLPack device: {error}.") from error
    if kind in _HOST_TYPES:
        return dlpack.as_numpy(*_consume(x, None))
    runtime = _runtime_at((dlpack.CUDA if kind == dlpack.CUDA_MANAGED else kind, ordinal))
    runtime._refuse_foreign_capture()
    with runtime.driver.made_current():  # PyTorch refuses otherwise, and CuPy orders another stream
        tensor, owner = _consume(x, runtime._stream()._queue.native_handle)
    layout = strided(array_dtype(tensor.dtype), tensor.shape, tensor.strides, not tensor.readonly)
    if tensor.pointer % layout.alignment:
        raise ArgumentError(f"This {type(x).__name__} is not aligned for {layout.dtype}. Copy it.")
    array = _adopt(runtime, layout, tensor.pointer, owner)
    if layout.size and (getter := gpu_arrays.owner_stream_getter(x)):
        array._allocation.owner_stream, array._allocation.stream = partial(getter, ordinal), None
    if context.recording.get() is None:
        # The producer has ordered only this stream after its work; the rest wait for this point.
        array._allocation.use = array._allocation.write = runtime._stream()._point(False)
    return array


def operands(*values: Any) -> list[Any]:
    """Arrays of any library as Arrays of the runtime that a launch on them would use.

    Host memory is shared where the device can use it. None stays None.
    """
    sources = [imported(value) for value in values]
    arrays = [source for source in sources if isinstance(source, Array)]
    runtime = choose_stream("operands", arrays).runtime
    for number, source in enumerate(sources):
        if source is not None and not isinstance(source, Array):
            context.refuse_in_capture("use a host array")
            data = host.converted(source, None)
            shared = share(data, runtime)
            sources[number] = transfers.uploaded(data, runtime) if shared is None else shared
    return sources


def share(values: HostArray, runtime: Runtime) -> Array | None:
    """An array over a NumPy array's memory, if the device can use that as it is."""
    layout = of_numpy(values.dtype, values.shape, values.strides, values.flags.writeable)
    address = host.address_of(values)
    if runtime.driver.dlpack_device != HOST or layout is None or address % layout.alignment:
        return None
    return _adopt(runtime, layout, address, values)


def share_with_numpy(array: Array) -> HostArray:
    if not array.runtime.capabilities.host_memory:
        raise CannotShareError(f"The host cannot address {array.device}. Drop copy=False.")
    transfers.settle(array, writes=True)
    return transfers.host_view(array)


def move(array: Array, place: Runtime | Device | str | None) -> Array:
    runtime = runtime_for(place)
    if runtime is array.runtime:
        return array
    transfers.settle(array, writes=False)
    if array.runtime.capabilities.host_memory:
        return transfers.uploaded(transfers.host_view(array), runtime)
    if array.device.backend == runtime.device.backend and array.is_contiguous and array.size:
        result, stream = temporary(runtime, array.shape, array.dtype), runtime._stream()
        step = (None, (), (result._allocation,), True)
        label = ("copy", "peer copy", {"bytes": array.nbytes})
        with suppress(Declined):
            stream._submit_step(lambda: stream._queue.copy(result, array), step, label).wait()
            return result
    return transfers.uploaded(array.numpy(), runtime)


def dlpack_device(array: Array) -> tuple[int, int]:
    device = array.runtime.driver.dlpack_device
    if device is None:
        raise CannotShareError(f"{array.device} cannot share memory. Pass a.numpy() instead.")
    return device


def export(
    array: Array,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
    consumer_stream: int | None,
) -> Any:
    """A DLPack capsule. It waits for the array, so that every stream of the consumer may use it.

    `consumer_stream` is as in `Loan`.
    """
    if array.dtype.names:
        raise CannotShareError("DLPack has no records. Share one field, as in a['x'].")
    own = array.runtime.driver.dlpack_device
    device = dlpack_device(array) if dl_device is None else tuple(map(int, dl_device))
    owner: Any
    if device == own:
        array = array.copy() if copy else array
        owner = array, lend(array, consumer_stream, Lease())
        pointer = array._address + array._layout.first * array.itemsize
        strides, readonly = array._layout.strides, not array.writable
    elif device == HOST and copy is not False:
        owner, copy = array.numpy(), True
        pointer, readonly = host.address_of(owner), False
        strides = dense_strides(array.shape)
    else:
        raise CannotShareError(f"{array!r} cannot be shared with DLPack device {device}.")
    name = array.dtype.name
    tensor = dlpack.DLTensor(pointer, array.shape, strides, name, (device[0], device[1]), readonly)
    return dlpack.export(tensor, owner, max_version, bool(copy))


def lend(array: Array, native_stream: int | None, holder: object) -> object:
    """Readies an array for another library, which may use it while `holder` lives."""
    allocation, runtime = array._allocation, array.runtime
    if runtime.driver.dlpack_device == HOST:
        transfers.settle(array, writes=True)
        return holder
    capturing = runtime._capturing_library()
    if capturing == "PyTorch" and allocation.unfinished_uses():  # a wait would break its capture
        runtime._refuse_foreign_capture()
    transfers.settle(array, writes=True, but_for=native_stream, for_others=not capturing)
    if capturing:
        native_stream = None  # their graph may be replayed in any stream
    with runtime._lock:
        loan = Loan(native_stream, weakref.ref(holder))
        kept = (old for old in allocation.loans if old.stream != native_stream or old.holder())
        allocation.loans, allocation.stream = tuple({*kept, loan}), None
    return holder


def undriven(what: str, kind: int) -> CannotShareError:
    from treadle.core.extras import add_extra

    plugin = f", or add its plugin. {add_extra(*_EXTRAS[kind])}" if kind in _EXTRAS else "."
    return CannotShareError(
        f"No installed plugin drives {what}; `treadle devices` says if one is unusable. "
        f"Copy the array to the host{plugin}"
    )


def _consume(x: Any, stream: int | None) -> tuple[dlpack.DLTensor, object]:
    """Broadcast views are read-only, as NumPy's are. PyTorch's look like any other tensor."""
    tensor, owner = dlpack.consume(x, stream)
    if 0 in tensor.strides and all(tensor.shape):
        axes = zip(tensor.shape, tensor.strides, strict=True)
        if any(extent > 1 and not stride for extent, stride in axes):
            tensor = tensor._replace(readonly=True)
    return tensor, owner


def _share_or_raise(values: HostArray, place: Runtime | Device | str) -> Array:
    runtime = runtime_for(place)
    array = share(values, runtime)
    if array is not None:
        return array
    shares = runtime.driver.dlpack_device == HOST
    reason = f"it is not aligned for {values.dtype}" if shares else "it is host memory"
    raise CannotShareError(
        f"{runtime.device} cannot share this array: {reason}. Copy it with td.asarray(x)."
    )


def _adopt(runtime: Runtime, layout: Layout, first: int, owner: object) -> Array:
    if not layout.size:  # its pointer may be null
        return allocate(runtime, layout)
    lowest = first - layout.first * layout.dtype.itemsize
    page = Page(runtime.driver, runtime.driver.adopt(lowest, layout.span), layout.span, owner)
    allocation = Allocation(runtime, page, 0, layout.span, runtime._stream())
    allocation.nbytes = layout.span
    return Array._over(layout, allocation, None, 0)


def _runtime_at(place: tuple[int, int]) -> Runtime:
    """The current runtime of the device that DLPack calls `place`."""
    if driver_for(core.device()).dlpack_device == place:
        return runtime_for(None)
    if place not in _owners:
        for device in sorted(core.devices(), key=lambda d: (d.kind == "cpu") != (place == HOST)):
            with suppress(TreadleError):
                if driver_for(device).dlpack_device == place:
                    _owners[place] = device
                    break
        else:
            raise undriven(f"DLPack device {place}", place[0])
    return runtime_for(_owners[place])
