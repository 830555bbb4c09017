"""Treadle's dtypes, devices, errors and plugin registry."""

from typing import TYPE_CHECKING

from treadle.core import dtypes
from treadle.core.device_record import Device
from treadle.core.dim3 import Dim3, ceil_div
from treadle.core.dtypes import as_dtype as as_dtype
from treadle.core.dtypes import dtype_name as dtype_name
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
from treadle.core.paths import cache_dir as cache_dir
from treadle.core.registry import hookimpl
from treadle.core.selection import device, devices, use_device

if TYPE_CHECKING:
    from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
    from numpy import (
        bool_,
        complex64,
        complex128,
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
        if name not in ("bool_", *dtypes.DTYPE_NAMES, *dtypes.COMPLEX_NAMES):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found = dtypes.scalar_type(name)
        return found


__all__ = [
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
    "TreadleError",
    "UnsupportedError",
    "bfloat16",
    "bool_",
    "ceil_div",
    "complex64",
    "complex128",
    "device",
    "devices",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "hookimpl",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "use_device",
]
