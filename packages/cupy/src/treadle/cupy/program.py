"""Loaded kernels, and their launches."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Sequence

from treadle.compiler import ir
from treadle.core import LaunchError, ceil_div
from treadle.cupy.context import Context
from treadle.runtime.driver import Interface, Launch

Shape = tuple[int, int, int]

_FORMATS = {ir.I32: "i4x", ir.U32: "I4x", ir.I64: "q", ir.U64: "Q", ir.F32: "f4x", ir.F64: "d"}
_UNASKED_SHARED_BYTES = 48 << 10  # CUDA gives a block more only if its kernel opts in
_HIP_THREADS = 2**32 - 1  # along an axis


class Function:
    """A kernel in a module of its own, with room for parameters of these sizes."""

    def __init__(self, context: Context, image: bytes, symbol: str, sizes: Sequence[int]) -> None:
        self.context = context
        self._image = image  # HIP may read it again, at the first launch
        self._module = 0
        with context.current(f"load {symbol}"):
            self._module = context.api.moduleLoadData(image)
            self._handle = context.api.moduleGetFunction(self._module, symbol)
        self.offsets = [0]
        for size in sizes:
            self.offsets.append(self.offsets[-1] + 8 * ceil_div(size, 8))
        self._values = (ctypes.c_char * self.offsets[-1])()
        start = ctypes.addressof(self._values)
        self._pointers = (ctypes.c_void_p * len(self.offsets))(*(start + n for n in self.offsets))
        self._dynamic_bytes = 0
        self._lock = threading.Lock()  # runtimes in different threads share programs

    def static_shared_bytes(self) -> int:
        api = self.context.api
        with self.context.current("read a kernel's attributes"):
            return int(api.funcGetAttribute(api.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, self._handle))

    def launch(
        self, stream: int, values: bytes, grid: Shape, block: Shape, dynamic: int, declared: int
    ) -> None:
        """`dynamic` and `declared` are bytes of shared memory. The device must be current."""
        api = self.context.api
        with self._lock:
            if dynamic > self._dynamic_bytes:
                if dynamic + declared > _UNASKED_SHARED_BYTES and not self.context.is_hip:
                    attribute = api.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    api.funcSetAttribute(self._handle, attribute, dynamic)
                self._dynamic_bytes = dynamic
            self._values.raw = values
            pointers = ctypes.addressof(self._pointers)
            api.launchKernel(self._handle, *grid, *block, dynamic, stream, pointers, 0)

    def __del__(self) -> None:
        if self._module:
            self.context.release(self.context.api.moduleUnload, self._module)


class Program:
    """A generated kernel. Like all that a queue launches, it has `enqueue` and `capturable`."""

    capturable = True

    def __init__(self, context: Context, image: bytes, interface: Interface) -> None:
        self.name, self.block, info = interface.name, interface.block, interface.info
        formats = ["Q"] * len(interface.written) + [_FORMATS[type] for type in interface.params]
        self._pack = struct.Struct("<" + "".join(formats) + _FORMATS[ir.I32]).pack
        self._function = Function(context, image, info["entry"], [8] * (len(formats) + 1))
        self._declared, self._moved = info["declared"], info["moved"]
        self._is_hip = context.is_hip

    def enqueue(self, stream: int, launch: Launch) -> None:
        grid, block, shared_bytes = launch.grid, self.block, launch.shared_bytes
        if self._is_hip and max(map(int.__mul__, grid, block)) > _HIP_THREADS:
            raise LaunchError(
                f"Kernel {self.name} was launched on {tuple(grid)} blocks of {block}, but ROCm "
                f"allows {_HIP_THREADS} threads along an axis. Move the excess to another axis."
            )
        addresses = [memory + offset for memory, offset, _ in launch.buffers]
        values = self._pack(*addresses, *launch.params, shared_bytes)
        dynamic = self._moved + shared_bytes
        self._function.launch(stream, values, grid, block, dynamic, self._declared)
