"""The C types that this plugin makes values of.

cffi reads through all the header's typedefs for each type that it is given by name, which for
these would be most of the start-up time. So they are parsed together, once.
"""

from __future__ import annotations

from typing import Any

from wgpu.backends import wgpu_native  # type: ignore[import-untyped]

ffi: Any = wgpu_native.ffi
lib: Any = wgpu_native.lib

_STRUCTS = """AdapterInfo BindGroupDescriptor BindGroupLayoutDescriptor BufferDescriptor
    BufferMapCallbackInfo ComputePassDescriptor ComputePipelineDescriptor DeviceDescriptor
    InstanceDescriptor InstanceExtras Limits PassTimestampWrites PipelineLayoutDescriptor
    QuerySetDescriptor QueueWorkDoneCallbackInfo RequestDeviceCallbackInfo ShaderModuleDescriptor
    ShaderSourceWGSL"""
_ARRAYS = "Adapter BindGroupEntry BindGroupLayout BindGroupLayoutEntry FeatureName"
_CALLBACKS = "BufferMap DeviceLost QueueWorkDone RequestDevice UncapturedError"
_NAMES = [
    *(f"WGPU{name} *" for name in _STRUCTS.split()),
    *(f"WGPU{name}[]" for name in _ARRAYS.split()),
    *(f"WGPU{name}Callback" for name in _CALLBACKS.split()),
    *("char *", "char[]", "int *", "uintptr_t", "void *"),
]
_POINTERS = (name.replace("[]", "(*)[]") if "[]" in name else f"{name} *" for name in _NAMES)
_PARSED = ffi.typeof(f"void(*)({', '.join(_POINTERS)})").args

TYPES = {name: pointer.item for name, pointer in zip(_NAMES, _PARSED, strict=True)}


def new(name: str, initial: Any = None) -> Any:
    return ffi.new(TYPES[name], initial)


def cast(name: str, value: Any) -> Any:
    return ffi.cast(TYPES[name], value)
