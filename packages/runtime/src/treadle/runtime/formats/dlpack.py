"""Reads and makes DLPack capsules, with the dtypes and devices that NumPy's bridge refuses.

No deleter is written in Python: a ctypes callback would swallow a pending exception, and crash
when a consumer lets go after the interpreter has shut down. Instead, a capsule that we read is
kept unconsumed, so that its producer's destructor frees it, and a capsule that we make is one of
NumPy's, with the tensor's description overwritten and NumPy's deleter left in place.
"""

from __future__ import annotations

import ctypes
import struct
from typing import Any, NamedTuple

import numpy as np

from treadle.core import ArgumentError
from treadle.core.dtypes import array_dtype
from treadle.runtime.formats.layout import dense_strides

# Device types
CPU = 1
CUDA = 2
CUDA_HOST = 3
ROCM = 10
ROCM_HOST = 11
CUDA_MANAGED = 13

_VERSION = (1, 1)  # 1.1 added the 8-bit floats
_READ_ONLY, _COPIED = 1, 2

_CODES = {  # (type code, bits)
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "complex64": (5, 64),
    "complex128": (5, 128),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
}
_NAMES = {code: name for name, code in _CODES.items()}

# data, device type and id, ndim, type code, bits, lanes, shape, strides, byte offset
_TENSOR = struct.Struct("PiiiBBHPPQ")
# major and minor version, context, deleter, flags: what precedes the tensor in a versioned capsule
_HEADER = struct.Struct("IIPPQ")

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


# Their arrays never change, and may share memory, but they export them without saying so.
_IMMUTABLE = ("jax", "jaxlib", "pyarrow", "tensorflow")


class DLTensor(NamedTuple):
    """A tensor in someone's memory. `pointer` is its first element; `strides` count elements."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    device: tuple[int, int] = (CPU, 0)
    readonly: bool = False


class _Carrier(np.ndarray[Any, Any]):
    """The array that NumPy's deleter releases, and with it all that the capsule points to."""

    keeps: object


def consume(source: Any, stream: int | None = None) -> tuple[DLTensor, object]:
    """Describes `source`'s memory, which stays valid for as long as the second result is kept.

    `stream` is the consumer's stream handle, which the producer orders after its own work.
    """
    capsule = _request(source, stream)
    name = _capsule_name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise _refusal(source, "its __dlpack__ returned no unused DLPack capsule")
    address = _capsule_pointer(capsule, name)
    flags = 0
    if name == b"dltensor_versioned":
        major = ctypes.c_uint32.from_address(address).value
        if major != _VERSION[0]:
            raise _refusal(source, f"it uses DLPack {major}, and Treadle reads DLPack 1")
        flags = _HEADER.unpack(_memory(address, _HEADER.size))[-1]
        address += _HEADER.size
    if flags & _COPIED:
        raise _refusal(source, "it exported a copy, which a kernel would write to in vain")
    data, device_type, device_id, ndim, code, bits, lanes, shape_at, strides_at, offset = (
        _TENSOR.unpack(_memory(address, _TENSOR.size))
    )
    dtype = _NAMES.get((code, bits))
    if dtype is None or lanes != 1:
        what = f"DLPack code {code}, {lanes}x{bits} bits"
        raise _refusal(source, f"its dtype ({what}) is none of {', '.join(_CODES)}")
    shape = _integers(shape_at, ndim)
    strides = _integers(strides_at, ndim) if strides_at else dense_strides(shape)
    if not data and all(shape) and device_type == CPU:
        raise _refusal(source, "it has no memory behind it")
    device = (device_type, device_id)
    readonly = bool(flags & _READ_ONLY) or type(source).__module__.partition(".")[0] in _IMMUTABLE
    return DLTensor(data + offset, shape, strides, dtype, device, readonly), capsule


def export(
    tensor: DLTensor,
    owner: object,
    max_version: tuple[int, int] | None = None,
    copied: bool = False,
) -> Any:
    """A capsule for `__dlpack__` to return. It keeps `owner` until its consumer lets go."""
    versioned = max_version is not None and max_version[0] >= _VERSION[0]
    if tensor.readonly and not versioned:
        raise BufferError(
            "A read-only array can be shared only through DLPack 1.0 or later. "
            "Pass a copy of it, or upgrade the library that receives it."
        )
    ndim = len(tensor.shape)
    extents = (ctypes.c_int64 * (2 * ndim))(*tensor.shape, *tensor.strides)
    carrier = _Carrier((), np.uint8)
    carrier.keeps = (owner, extents)
    capsule = carrier.__dlpack__(max_version=_VERSION) if versioned else carrier.__dlpack__()
    address = _capsule_pointer(capsule, _capsule_name(capsule))
    if versioned:
        header = _memory(address, _HEADER.size)
        _, _, context, deleter, _ = _HEADER.unpack(header)
        flags = _READ_ONLY * tensor.readonly | _COPIED * copied
        _HEADER.pack_into(header, 0, *_VERSION, context, deleter, flags)
        address += _HEADER.size
    shape_at = ctypes.addressof(extents)
    dtype = (*_CODES[tensor.dtype], 1)
    fields = (tensor.pointer, *tensor.device, ndim, *dtype, shape_at, shape_at + 8 * ndim, 0)
    _TENSOR.pack_into(_memory(address, _TENSOR.size), 0, *fields)
    return capsule


def as_numpy(tensor: DLTensor, owner: object) -> np.ndarray[Any, Any]:
    """A view of a tensor in host memory, which keeps `owner` alive."""
    if tensor.device[0] not in (CPU, CUDA_HOST, ROCM_HOST):
        raise ArgumentError(f"DLPack device {tensor.device} is not host memory. Copy it first.")
    dtype = array_dtype(tensor.dtype)
    if not all(tensor.shape):  # the pointer may be null
        empty = np.empty(tensor.shape, dtype)
        empty.flags.writeable = not tensor.readonly
        return empty
    return np.asarray(_HostMemory(tensor, dtype.itemsize, owner)).view(dtype)


class _HostMemory:
    def __init__(self, tensor: DLTensor, itemsize: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.pointer, tensor.readonly),
            "shape": tensor.shape,
            "strides": tuple(stride * itemsize for stride in tensor.strides),
            "typestr": f"=u{itemsize}",
        }


def _request(source: Any, stream: int | None) -> Any:
    method = getattr(source, "__dlpack__", None)
    if method is None:
        raise _refusal(source, "it has no __dlpack__ method")
    # PyTorch negates some views lazily, and exports their memory with the wrong sign.
    if hasattr(source, "is_neg") and source.is_neg():
        raise _refusal(source, "it is a lazily negated view; pass tensor.resolve_neg()")
    options = {} if stream is None else {"stream": stream}
    try:
        try:
            return method(max_version=_VERSION, copy=False, **options)
        except TypeError:  # a producer from before DLPack 1.0
            return method(**options)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise _refusal(source, str(error)) from error


def _refusal(source: object, reason: str) -> ArgumentError:
    kind = f"{type(source).__module__}.{type(source).__qualname__}".removeprefix("builtins.")
    return ArgumentError(f"Cannot share the memory of this {kind}: {reason.rstrip('.')}.")


def _memory(address: int, size: int) -> ctypes.Array[ctypes.c_char]:
    return (ctypes.c_char * size).from_address(address)


def _integers(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", _memory(address, 8 * count)) if count else ()
