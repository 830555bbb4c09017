"""Turns a launch into dispatches: a pipeline, its bindings and its packed params."""

from __future__ import annotations

import base64
import functools
import struct
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from treadle.core import CompileError, LaunchError
from treadle.runtime.driver import Launch, Region
from treadle_webgpu.batches import Batches, Dispatch, Memory
from treadle_webgpu.layout import DYNAMIC_SHARED, MAX_PARAM_BYTES, Info, round_up
from treadle_webgpu.native import DriverError, Handle, Pipeline

_MAX_BIND_GROUPS = 1024
_MAX_DISPATCH_BLOCKS = 2**24  # drivers count a dispatch's blocks in 32 bits

Window = tuple[Memory, int, int]  # the offset and size of a binding
Index3 = tuple[int, int, int]


class Binder:
    """Finds the bindings that cover regions, and keeps the bind groups of recent launches."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches
        limits = batches.gpu.adapter.limits
        # Generated code counts bytes in int32.
        self.max_bytes: int = min(limits.maxStorageBufferBindingSize, 2**31 - 256) // 16 * 16
        self._alignment: int = max(16, limits.minStorageBufferOffsetAlignment)
        self._groups: dict[tuple[object, ...], Handle] = {}

    def window(self, regions: Sequence[Region]) -> Window:
        """One binding for regions of the same memory."""
        memory = regions[0].memory
        if memory.size <= self.max_bytes:
            return memory, 0, memory.size
        start = min(region.offset for region in regions) // self._alignment * self._alignment
        size = round_up(max(region.offset + region.size for region in regions) - start, 16)
        if size > self.max_bytes:
            what = "An array argument spans" if len(regions) == 1 else "Views of one array span"
            raise LaunchError(
                f"{what} {size:,} bytes with alignment, but {self.batches.gpu.adapter.name} lets "
                f"a kernel reach {self.max_bytes:,} bytes of one array. Launch on smaller slices, "
                "or copy one of the views first."
            )
        return memory, start, size

    def group(self, layout: Handle, windows: Sequence[Window]) -> Handle:
        key = (layout, *windows)
        group = self._groups.get(key)
        if group is None:
            if len(self._groups) >= _MAX_BIND_GROUPS:
                self._groups.clear()
            ranges = [(memory.handle, offset, size) for memory, offset, size in windows]
            group = self._groups[key] = self.batches.gpu.bind_group(layout, ranges)
        return group

    def forget(self, memory: Memory) -> None:
        """Drop the bind groups that would keep `memory` alive."""
        for key in self._groups.copy():
            if any(window[0] is memory for window in key[1:] if isinstance(window, tuple)):
                self._groups.pop(key, None)


class _Field(NamedTuple):
    place: int  # among the values that `Program.dispatches` lines up
    unit: int


class Program:
    """A shader, and a pipeline for each size of dynamic shared memory that it has met."""

    def __init__(self, binder: Binder, name: str, text: str, info: Info) -> None:
        self._binder, self._name, self._text, self._info = binder, name, text, info
        self._gpu = binder.batches.gpu
        self._groups = info["groups"]
        self._struct = struct.Struct(info["format"])
        self._uniform = "uniform" in info["bindings"]
        self._max_blocks: int = self._gpu.adapter.limits.maxComputeWorkgroupsPerDimension
        self._buffers = 1 + max((max(group) for group in self._groups), default=-1)
        first = {"first_block": 0, "grid_dim": 3, "shared_bytes": 6, "zero": 7, "start": 8}
        first["param"] = 8 + self._buffers
        self._fields = [_Field(first[kind] + which, unit) for kind, which, unit in info["fields"]]

        self._fixed: list[Window] = []
        if data := base64.b64decode(info["constants"]):
            constants = Memory(self._gpu, len(data))
            binder.batches.upload(constants, 0, memoryview(data.ljust(constants.size, b"\0")))
            self._fixed.append((constants, 0, constants.size))
        if self._uniform:
            self._fixed.append((binder.batches.param_buffer, 0, MAX_PARAM_BYTES))
        self._pipeline = functools.cache(self._compile)
        if not info["dynamic_shared"]:
            self._pipeline(0)

    def dispatches(self, launch: Launch) -> list[Dispatch]:
        _, grid, shared_bytes, regions, params = launch
        pipeline = self._pipeline(self._room(shared_bytes) if self._info["dynamic_shared"] else 0)
        windows, starts = [], [0] * self._buffers
        for group in self._groups:
            window = self._binder.window([regions[n] for n in group])
            windows.append(window)
            for n in group:
                starts[n] = regions[n].offset - window[1]
        bound = self._binder.group(pipeline.layout, windows + self._fixed)
        memories = [window[0] for window in windows]
        dispatches = []
        for first, blocks in _split(grid, self._max_blocks):
            values = (*first, *grid, shared_bytes, 0, *starts, *params)
            packed = self._struct.pack(
                *[values[at] if unit == 1 else values[at] // unit for at, unit in self._fields]
            )
            dispatches.append(
                Dispatch(pipeline.handle, bound, memories, packed, self._uniform, blocks)
            )
        return dispatches

    def _room(self, shared_bytes: int) -> int:
        """A size to compile for: a power of two if that fits, so that few pipelines are needed."""
        limit: int = self._gpu.adapter.limits.maxComputeWorkgroupStorageSize
        wanted = max(1024, 1 << (shared_bytes - 1).bit_length())
        return max(16, min(wanted, limit - self._info["shared_bytes"]))

    def _compile(self, dynamic_bytes: int) -> Pipeline:
        text = self._text.replace(DYNAMIC_SHARED.format(16), DYNAMIC_SHARED.format(dynamic_bytes))
        immediate_bytes = 0 if self._uniform else self._struct.size
        try:
            return self._gpu.pipeline(text, self._info["bindings"], immediate_bytes)
        except DriverError as error:
            raise CompileError(
                f"The WebGPU driver refused the code for kernel {self._name}, which "
                f"kernel.source(..., target='webgpu') shows. {error}"
            ) from None


def _split(grid: Index3, limit: int) -> Iterator[tuple[Index3, Index3]]:
    """The first block and the extent of each dispatch that the grid needs."""
    x, y, z = grid
    if max(grid) <= limit and x * y * z <= _MAX_DISPATCH_BLOCKS:
        yield (0, 0, 0), grid
        return
    width = min(x, limit, _MAX_DISPATCH_BLOCKS)
    height = min(y, limit, _MAX_DISPATCH_BLOCKS // width)
    depth = min(z, limit, _MAX_DISPATCH_BLOCKS // (width * height))
    for k, j, i in product(range(0, z, depth), range(0, y, height), range(0, x, width)):
        yield (i, j, k), (min(width, x - i), min(height, y - j), min(depth, z - k))
