"""Adapters and devices, through the C interface of the library that `wgpu` ships.

wgpu's Python classes cost several times as much for each dispatch, start a polling thread, and can
neither wait for one submission nor leave out the counter that wgpu adds to every loop.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle.core import LaunchError, OutOfMemoryError, TreadleError, UnsupportedError
from treadle_webgpu.c_types import TYPES, cast, ffi, lib, new
from treadle_webgpu.layout import round_up
from treadle_webgpu.mesa import isolate_llvm, no_wayland_search

Handle = Any  # a cffi pointer that releases its object when it is dropped

_FEATURES = {
    "float64": lib.WGPUNativeFeature_ShaderF64,
    "int64": lib.WGPUNativeFeature_ShaderInt64,
    "atomic64": lib.WGPUNativeFeature_ShaderInt64AtomicAllOps,
    "float_atomics": lib.WGPUNativeFeature_ShaderFloat32Atomic,
    "subgroups": lib.WGPUNativeFeature_Subgroup,
    "immediates": lib.WGPUNativeFeature_Immediates,
    "timestamps": lib.WGPUFeatureName_TimestampQuery,
}
_APIS = {
    lib.WGPUBackendType_Vulkan: "Vulkan",
    lib.WGPUBackendType_Metal: "Metal",
    lib.WGPUBackendType_D3D12: "Direct3D 12",
}
# Vulkan, Metal and Direct3D 12, as bits that cffi cannot read from the header. OpenGL is slow to
# start, and offers the same hardware with fewer features.
_PRIMARY_BACKENDS = 0b1101
_KINDS = {
    lib.WGPUAdapterType_DiscreteGPU: "discrete",
    lib.WGPUAdapterType_IntegratedGPU: "integrated",
    lib.WGPUAdapterType_CPU: "software",
}
_BINDING_TYPES = {
    "read": lib.WGPUBufferBindingType_ReadOnlyStorage,
    "read_write": lib.WGPUBufferBindingType_Storage,
    "uniform": lib.WGPUBufferBindingType_Uniform,
}

_COPY = lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst
STORAGE = lib.WGPUBufferUsage_Storage | _COPY
READBACK = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
UNIFORM = lib.WGPUBufferUsage_Uniform | lib.WGPUBufferUsage_CopyDst
QUERY_RESULTS = lib.WGPUBufferUsage_QueryResolve | _COPY

# The driver's threads do not survive a fork, so a child must not call it, even to release.
OWNER_PID = os.getpid()

_callbacks: list[Any] = []


class DriverError(TreadleError):
    """wgpu refused something that this back end asked of it."""


def owned(pointer: Any, release: Callable[[Any], None]) -> Handle:
    def drop(pointer: Any, getpid: Callable[[], int] = os.getpid, owner: int = OWNER_PID) -> None:
        if getpid() == owner:
            release(pointer)

    return ffi.gc(pointer, drop)


def _text(view: Any) -> str:
    return bytes(ffi.buffer(view.data, view.length)).decode(errors="replace") if view.length else ""


class Adapter(NamedTuple):
    handle: Handle
    name: str
    driver: str
    api: str
    kind: Any
    vendor_id: int
    features: frozenset[str]
    limits: Any  # WGPULimits


def refuse_forked() -> None:
    if os.getpid() != OWNER_PID:
        raise UnsupportedError(
            "WebGPU cannot be used in a process that was forked after it started. Use "
            "multiprocessing's 'spawn' start method, or the cpu device."
        )


@functools.cache
def _instance() -> Handle:
    refuse_forked()
    isolate_llvm()
    extras = new("WGPUInstanceExtras *", {"backends": _PRIMARY_BACKENDS})
    extras.chain.sType = lib.WGPUSType_InstanceExtras
    return lib.wgpuCreateInstance(new("WGPUInstanceDescriptor *", [ffi.addressof(extras.chain)]))


@functools.cache
def adapters() -> tuple[Adapter, ...]:
    instance = _instance()
    with no_wayland_search():
        count = lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, ffi.NULL)
        handles = new("WGPUAdapter[]", count)
        lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, handles)
    return tuple(_describe(handle) for handle in handles)


def _describe(handle: Handle) -> Adapter:
    info, limits = new("WGPUAdapterInfo *"), new("WGPULimits *")
    lib.wgpuAdapterGetInfo(handle, info)
    lib.wgpuAdapterGetLimits(handle, limits)
    adapter = Adapter(
        handle,
        _text(info.device),
        _text(info.description),
        _APIS.get(info.backendType, "other"),
        _KINDS.get(info.adapterType, "other"),
        info.vendorID,
        frozenset(name for name, f in _FEATURES.items() if lib.wgpuAdapterHasFeature(handle, f)),
        limits,
    )
    lib.wgpuAdapterInfoFreeMembers(info[0])
    return adapter


class Pipeline(NamedTuple):
    handle: Handle
    layout: Handle  # of its one bind group


class _Errors(threading.local):
    """wgpu reports an error in the thread whose call caused it."""

    first: BaseException | None = None

    def note(self, error: BaseException) -> None:
        self.first = self.first or error


class Gpu:
    """An open device. Any thread may create objects on it."""

    def __init__(self, adapter: Adapter) -> None:
        refuse_forked()
        self.adapter = adapter
        self._errors = _Errors()
        self._lost: str | None = None
        self._layouts: dict[tuple[str, ...], Handle] = {}
        self.device = self._request_device()
        self.queue = lib.wgpuDeviceGetQueue(self.device)
        self._on_map = self.callback("WGPUBufferMapCallback", _store_status)

    def callback(self, signature: str, function: Callable[..., None]) -> Any:
        """A C function that lives as long as the process. Ctrl-C inside it is raised by `check`."""

        def keep(kind: object, error: BaseException, traceback: object) -> None:
            self._errors.note(error)

        _callbacks.append(callback := ffi.callback(TYPES[signature], function, onerror=keep))
        return callback

    def _request_device(self) -> Handle:
        features = new("WGPUFeatureName[]", [_FEATURES[f] for f in self.adapter.features])
        descriptor = new("WGPUDeviceDescriptor *")
        descriptor.requiredFeatureCount, descriptor.requiredFeatures = len(features), features
        descriptor.requiredLimits = self.adapter.limits
        on_error, on_loss = (
            descriptor.uncapturedErrorCallbackInfo,
            descriptor.deviceLostCallbackInfo,
        )
        on_error.callback = self.callback("WGPUUncapturedErrorCallback", self._on_error)
        on_loss.callback = self.callback("WGPUDeviceLostCallback", self._on_loss)
        on_loss.mode = lib.WGPUCallbackMode_AllowSpontaneous
        answers = []

        def answer(status: int, device: Handle, message: Any, *_: Any) -> None:
            answers.append((device, _text(message)))

        info = new("WGPURequestDeviceCallbackInfo *")
        info.mode = lib.WGPUCallbackMode_AllowSpontaneous
        info.callback = self.callback("WGPURequestDeviceCallback", answer)
        lib.wgpuAdapterRequestDevice(self.adapter.handle, descriptor, info[0])
        self.check()
        device, message = answers[0]
        if not device:
            raise UnsupportedError(f"Cannot open {self.adapter.name}: {message}")
        return device

    def _on_error(self, device: Any, kind: int, message: Any, *_: Any) -> None:
        error = OutOfMemoryError if kind == lib.WGPUErrorType_OutOfMemory else DriverError
        self._errors.note(error(f"{self.adapter.name}: {_text(message)}"))

    def _on_loss(self, device: Any, reason: int, message: Any, *_: Any) -> None:
        self._lost = _text(message)

    def check(self) -> None:
        """Raise the first error since the last call. wgpu aborts on an invalid submission."""
        error, self._errors.first = self._errors.first, None
        if self._lost is not None:
            raise LaunchError(
                f"{self.adapter.name} was lost ({self._lost}). A kernel may have run for longer "
                "than the system allows: split it up, and restart the process."
            )
        if error is not None:
            raise error

    def _create(self, kind: str, **fields: Any) -> Handle:
        described = new(f"WGPU{kind}Descriptor *", fields)
        pointer = getattr(lib, f"wgpuDeviceCreate{kind}")(self.device, described)
        created = owned(pointer, getattr(lib, f"wgpu{kind}Release"))
        self.check()
        return created

    def buffer(self, nbytes: int, usage: int = STORAGE) -> Handle:
        return self._create("Buffer", size=nbytes, usage=usage)

    def timestamp_query(self) -> Handle:
        return self._create("QuerySet", type=lib.WGPUQueryType_Timestamp, count=1)

    def poll(self) -> None:
        """Run the callbacks of finished work, without blocking."""
        lib.wgpuDevicePoll(self.device, False, ffi.NULL)
        self.check()

    def fetch(self, buffer: Handle, start: int, into: memoryview) -> None:
        """Copy from a READBACK buffer that no unfinished work uses. No other thread may poll."""
        status, size = new("int *"), round_up(start + into.nbytes, 4)
        info = new("WGPUBufferMapCallbackInfo *")
        info.mode, info.callback = lib.WGPUCallbackMode_AllowProcessEvents, self._on_map
        info.userdata1 = status
        lib.wgpuBufferMapAsync(buffer, lib.WGPUMapMode_Read, 0, size, info[0])
        try:
            while not status[0]:
                self.poll()
            if status[0] != lib.WGPUMapAsyncStatus_Success:
                raise DriverError(f"{self.adapter.name}: cannot map a buffer (status {status[0]})")
            mapped = cast("char *", lib.wgpuBufferGetConstMappedRange(buffer, 0, size))
            ffi.memmove(into, mapped + start, into.nbytes)
        finally:
            lib.wgpuBufferUnmap(buffer)  # also ends a pending request, while `status` is alive

    def pipeline(self, source: str, bindings: Sequence[str], immediate_bytes: int) -> Pipeline:
        """Compile the entry point `main`. Each binding is "read", "read_write" or "uniform"."""
        code = new("char[]", source.encode())
        wgsl = new("WGPUShaderSourceWGSL *", {"code": [code, len(code) - 1]})
        wgsl.chain.sType = lib.WGPUSType_ShaderSourceWGSL
        descriptor = new("WGPUShaderModuleDescriptor *", [ffi.addressof(wgsl.chain)])
        checks = lib.WGPUShaderRuntimeChecks_BoundsChecks
        module = lib.wgpuDeviceCreateShaderModuleTrusted(self.device, descriptor, checks)
        module = owned(module, lib.wgpuShaderModuleRelease)
        self.check()
        group = self._layout(tuple(bindings))
        layout = self._create(
            "PipelineLayout",
            immediateSize=immediate_bytes,
            bindGroupLayoutCount=1,
            bindGroupLayouts=new("WGPUBindGroupLayout[]", [group]),
        )
        entry = new("char[]", b"main")
        stage = {"module": module, "entryPoint": [entry, 4]}
        return Pipeline(self._create("ComputePipeline", layout=layout, compute=stage), group)

    def _layout(self, bindings: tuple[str, ...]) -> Handle:
        if bindings not in self._layouts:
            entries = new("WGPUBindGroupLayoutEntry[]", len(bindings))
            for index, (entry, kind) in enumerate(zip(entries, bindings, strict=True)):
                entry.binding, entry.visibility = index, lib.WGPUShaderStage_Compute
                entry.buffer.type = _BINDING_TYPES[kind]
                entry.buffer.hasDynamicOffset = kind == "uniform"
            layout = self._create("BindGroupLayout", entryCount=len(entries), entries=entries)
            self._layouts.setdefault(bindings, layout)
        return self._layouts[bindings]

    def bind_group(self, layout: Handle, ranges: Sequence[tuple[Handle, int, int]]) -> Handle:
        """`ranges` are (buffer, offset, size)."""
        entries = new(
            "WGPUBindGroupEntry[]", [(ffi.NULL, index, *r) for index, r in enumerate(ranges)]
        )
        return self._create("BindGroup", layout=layout, entryCount=len(ranges), entries=entries)


def _store_status(status: int, message: Any, where: Any, _: Any) -> None:
    cast("int *", where)[0] = status
