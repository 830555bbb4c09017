"""Loaded kernels, and their launches."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from treadle.compiler import ir
from treadle.compiler.abi.relaunch import ALL_PHASES
from treadle.core import LaunchError, ceil_div
from treadle.cupy.context import Context
from treadle.cupy.device_code import without_assumptions
from treadle.cupy.rtc import Compiler
from treadle.runtime.driver import Interface, Launch, Region
from treadle.runtime.extend import cached, make_key

Shape = tuple[int, int, int]

# Each takes 8 bytes, the low ones first. Of all integers, `struct` packs these two the fastest.
_FORMATS = {ir.I32: "n", ir.U32: "N", ir.I64: "n", ir.U64: "N", ir.F32: "f4x", ir.F64: "d"}
_UNASKED_SHARED_BYTES = 48 << 10  # CUDA gives a block more only if its kernel opts in
_HIP_THREADS = 2**32 - 1  # along an axis

# `Program.enqueue` and `Function.launch` for the usual case: see `Driver.direct_launch`.
_DIRECT = """\
def launch(stream, x, y, z, shared_bytes, {regions}status, params, {words}):
    ({params}) = params
    dynamic = {moved} + shared_bytes
    try:
        if not ({tests}) or dynamic > function.dynamic_bytes or current() != own:
            return False
        values, address, _ = room = free.pop()  # as good as a lock, and far quicker
        try:
            pack_into(values, 0, {addresses}status, {params}{words}shared_bytes)
            launch_kernel(handle, x, y, z, {block}, dynamic, stream, address, 0)
        finally:
            free.append(room)
    except IndexError:  # another thread has it
        return False
    except context.errors as error:
        raise context.translated(error, action) from None
    return True
"""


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
        self._values, self._parameters, self._pointers = self.new_room()
        self.dynamic_bytes = 0
        self._lock = threading.Lock()  # runtimes in different threads share programs

    def new_room(self) -> tuple[ctypes.Array[ctypes.c_char], int, object]:
        """The parameters' bytes, the address of a table of pointers to them, and that table."""
        values = (ctypes.c_char * self.offsets[-1])()
        start = ctypes.addressof(values)
        pointers = (ctypes.c_void_p * len(self.offsets))(*(start + n for n in self.offsets))
        return values, ctypes.addressof(pointers), pointers

    def static_shared_bytes(self) -> int:
        api = self.context.api
        with self.context.current("read a kernel's attributes"):
            return int(api.funcGetAttribute(api.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, self._handle))

    def resident_blocks(self, threads: int, dynamic: int, declared: int) -> int:
        """How many blocks one multiprocessor holds at once."""
        ask = self.context.api.occupancyMaxActiveBlocksPerMultiprocessor
        with self.context.current("read a kernel's occupancy"), self._lock:
            self._allow(dynamic, declared)
            return int(ask(self._handle, threads, dynamic))

    def launch(
        self,
        stream: int,
        values: bytes,
        grid: Shape,
        block: Shape,
        dynamic: int,
        declared: int,
        cooperative: bool = False,
    ) -> None:
        """`dynamic` and `declared` are bytes of shared memory. The device must be current."""
        api, (x, y, z), (width, height, depth) = self.context.api, grid, block
        with self._lock:
            if dynamic > self.dynamic_bytes:
                self._allow(dynamic, declared)
            self._values.raw = values
            if cooperative:
                api.launchCooperativeKernel(
                    self._handle, *grid, *block, dynamic, stream, self._parameters
                )
            else:
                api.launchKernel(
                    self._handle,
                    x,
                    y,
                    z,
                    width,
                    height,
                    depth,
                    dynamic,
                    stream,
                    self._parameters,
                    0,
                )

    def _allow(self, dynamic: int, declared: int) -> None:
        if dynamic > self.dynamic_bytes:
            if dynamic + declared > _UNASKED_SHARED_BYTES and not self.context.is_hip:
                attribute = self.context.api.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self.context.api.funcSetAttribute(self._handle, attribute, dynamic)
            self.dynamic_bytes = dynamic

    def __del__(self) -> None:
        if self._module:
            self.context.release(self.context.api.moduleUnload, self._module)


class Program:
    """A generated kernel. Like all that a queue launches, it has `enqueue`, `capturable` and
    `prepare`, which loads what a launch needs, since nothing may be loaded during a capture.

    Its code may assume that some arrays are aligned, and that others overlap nothing written.
    The first launch for which that is false compiles the same text without the assumptions.
    """

    capturable = True

    def __init__(
        self, context: Context, compiler: Compiler, image: bytes, interface: Interface
    ) -> None:
        self.name, self.block, self._info = interface.name, interface.block, interface.info
        self._context, self._compiler = context, compiler
        formats = ["N"] * len(interface.written) + [_FORMATS[type] for type in interface.params]
        self._format = struct.Struct("".join(formats) + _FORMATS[ir.I32])
        self._sizes = [8] * (len(formats) + 1)
        self._function = Function(context, image, self._info["entry"], self._sizes)
        self._declared, self._moved = self._info["declared"], self._info["moved"]
        self._phase: int | None = self._info["phase"]
        self._counts = len(interface.written), len(interface.params)
        self._assumptions = [f"not a{n} % {size}" for n, size in self._info["aligned"]] + [
            f"(a{m} + size{m} <= a{n} or a{n} + size{n} <= a{m})" for m, n in self._info["apart"]
        ]
        self._read = _reader(len(interface.written), self._assumptions)

    @cached_property
    def _irregular(self) -> Function:
        compiler, text = self._compiler, without_assumptions(self._info["text"])
        options = self._info["options"]
        key = make_key(text, repr((compiler.version(), compiler.options, options)))
        image = cached(
            "variant", key, lambda: compiler.compile(text.encode(), options=options).image
        )
        return Function(self._context, image, self._info["entry"], self._sizes)

    def resident_blocks(self, shared_bytes: int) -> int:
        """In a cooperative launch, whichever arrays it is given."""
        if self._phase is None:
            return 0
        shape = math.prod(self.block), self._moved + shared_bytes, self._declared
        functions = (self._function, self._irregular) if self._info["text"] else (self._function,)
        return min(function.resident_blocks(*shape) for function in functions)

    def prepare(self, launch: Launch) -> None:
        if not self._read(launch.buffers)[0]:
            self._irregular  # noqa: B018

    def enqueue(self, stream: int, launch: Launch) -> None:
        _, grid, shared_bytes, buffers, params = launch
        if self._context.is_hip and max(map(int.__mul__, grid, self.block)) > _HIP_THREADS:
            raise LaunchError(
                f"Kernel {self.name} was launched on {tuple(grid)} blocks of {self.block}, but "
                f"ROCm allows {_HIP_THREADS} threads along an axis. Move the excess to "
                "another axis."
            )
        is_regular, addresses = self._read(buffers)
        (self._function if is_regular else self._irregular).launch(
            stream,
            self._format.pack(*addresses, *params, shared_bytes),
            grid,
            self.block,
            self._moved + shared_bytes,
            self._declared,
            self._phase is not None and params[self._phase] == ALL_PHASES,
        )

    def direct_launch(self) -> Callable[..., bool] | None:
        if self._phase is not None:
            return None
        arrays, context, function = range(self._counts[0] - 1), self._context, self._function
        words = range(2 + len(arrays))
        tests = [f"{axis} * {self.block[n]} <= {_HIP_THREADS}" for n, axis in enumerate("xyz")]
        text = _DIRECT.format(
            regions="".join(f"a{n}, size{n}, " for n in arrays),
            addresses="".join(f"a{n}, " for n in arrays),
            params="".join(f"p{n}, " for n in range(self._counts[1] - len(words))),
            words="".join(f"word{n}, " for n in words),
            tests=" and ".join(self._assumptions + tests * context.is_hip) or True,
            moved=self._moved,
            block=", ".join(map(str, self.block)),
        )
        names = {"context": context, "current": context.get, "own": context.own}
        names |= {"launch_kernel": context.api.launchKernel, "action": f"launch {self.name}"}
        names |= {"function": function, "handle": function._handle}
        names |= {"free": [function.new_room()], "pack_into": self._format.pack_into}
        exec(text, names)
        launch: Callable[..., bool] = names.pop("launch")
        return launch


def _reader(
    count: int, tests: Sequence[str]
) -> Callable[[Sequence[Region]], tuple[bool, Sequence[int]]]:
    """A function without loops that gives whether the assumptions hold, and the addresses."""
    numbers = range(count)
    lines = [
        "def read(regions):",
        "".join(f"(a{n}, offset{n}, size{n}), " for n in numbers) + "= regions",
        *(f"a{n} += offset{n}" for n in numbers),
        f"return {' and '.join(tests) or True}, ({''.join(f'a{n}, ' for n in numbers)})",
    ]
    names: dict[str, Any] = {}
    exec("\n    ".join(lines), names)
    return names["read"]  # type: ignore[no-any-return]
