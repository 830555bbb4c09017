"""Treadle's dtypes, devices, errors and plugin registry."""

from typing import TYPE_CHECKING

from treadle.core.device_record import Device
from treadle.core.dim3 import Dim3, ceil_div
from treadle.core.dtypes import DTYPE_NAMES, as_dtype, dtype_name, scalar_type
from treadle.core.errors import (
    ArgumentError,
    CompileError,
    DeviceNotFoundError,
    DomainError,
    KernelError,
    LaunchError,
    MeshError,
    OutOfMemoryError,
    PluginError,
    TreadleError,
    UnsupportedError,
)
from treadle.core.hookspecs import plugins
from treadle.core.paths import cache_dir
from treadle.core.registry import PLUGIN_API, PluginFailure, PluginRegistry, hookimpl, hookspec
from treadle.core.selection import device, devices, use_device

if TYPE_CHECKING:
    from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
    from numpy import (
        bool_,
        float16,
        float32,
        float64,
        int8,
        int16,
        int32,
        int64,
        uint8,
        uint16,
        uint32,
        uint64,
    )
else:

    def __getattr__(name: str) -> type:
        if name != "bool_" and name not in DTYPE_NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found = scalar_type(name)
        return found


__all__ = [
    "DTYPE_NAMES",
    "PLUGIN_API",
    "ArgumentError",
    "CompileError",
    "Device",
    "DeviceNotFoundError",
    "Dim3",
    "DomainError",
    "KernelError",
    "LaunchError",
    "MeshError",
    "OutOfMemoryError",
    "PluginError",
    "PluginFailure",
    "PluginRegistry",
    "TreadleError",
    "UnsupportedError",
    "as_dtype",
    "bfloat16",
    "bool_",
    "cache_dir",
    "ceil_div",
    "device",
    "devices",
    "dtype_name",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "hookimpl",
    "hookspec",
    "int8",
    "int16",
    "int32",
    "int64",
    "plugins",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "use_device",
]
