"""`__cuda_array_interface__`, version 3, for libraries that lack DLPack."""

from __future__ import annotations

from typing import Any

from treadle import core
from treadle.core import ArgumentError, TreadleError
from treadle.core.dtypes import array_dtype
from treadle.runtime.arrays import exchange
from treadle.runtime.arrays.array import Array
from treadle.runtime.driver import Driver
from treadle.runtime.execution.runtime import driver_for, runtime_for
from treadle.runtime.formats import dlpack
from treadle.runtime.formats.layout import dense_strides, strided

_DEVICE_TYPES = (dlpack.CUDA, dlpack.ROCM)


def _speaks_it(driver: Driver) -> bool:
    place = driver.dlpack_device
    return place is not None and place[0] in _DEVICE_TYPES


def describe(array: Array) -> dict[str, Any]:
    """It waits for the array, so the consumer has no stream to wait for."""
    # Consumers test for the attribute, and turn to DLPack without it.
    is_foreign = array.dtype.isbuiltin == 2 or array.dtype.names  # bfloat16, FP8 or records
    if not _speaks_it(array.runtime.driver) or is_foreign:
        raise AttributeError(f"{array!r} has no __cuda_array_interface__. Use DLPack.")
    exchange.lend(array, None, array._lease or array)  # nothing says which stream, or for how long
    first = array._address + array._layout.first * array.itemsize
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": array.dtype.str,
        "data": (first if array.size else 0, not array.writable),
        "strides": None if array.is_contiguous else array.strides,
        "stream": None,
    }


def adopt(x: Any, interface: dict[str, Any]) -> Array:
    """An array over the memory of `x`, once the stream that it names is idle."""
    name = type(x).__name__
    try:
        shape, dtype = tuple(map(int, interface["shape"])), array_dtype(interface["typestr"])
        first, readonly = interface["data"]
        steps, stream = interface.get("strides"), interface.get("stream")
    except (KeyError, TypeError, ValueError) as error:
        raise ArgumentError(f"Cannot read this {name}'s CUDA array interface: {error}.") from error
    if interface.get("mask") is not None or stream == 0:
        raise ArgumentError(f"This {name} has a mask, or names the ambiguous stream 0. Copy it.")
    if any(n % dtype.itemsize for n in (first, *(steps or ()))):
        raise ArgumentError(f"This {name} is not aligned for {dtype}. Copy it.")
    strides = tuple(n // dtype.itemsize for n in steps) if steps else dense_strides(shape)
    layout = strided(dtype, shape, strides, not readonly)
    for device in (core.device(), *core.devices()):
        try:
            driver = driver_for(device)
        except TreadleError:
            continue
        if _speaks_it(driver) and (not layout.size or driver.claim(first, stream)):
            (runtime := runtime_for(device))._refuse_foreign_capture()
            return exchange._adopt(runtime, layout, first, x)
    raise exchange.undriven(f"the device that holds this {name}", dlpack.CUDA)
