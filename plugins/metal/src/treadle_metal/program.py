"""Compiled pipelines, and their dispatches."""

from __future__ import annotations

import math
import struct
from typing import Any

from treadle.compiler import ir
from treadle.core import CompileError, LaunchError, UnsupportedError, ceil_div
from treadle.runtime.driver import Interface, Launch
from treadle_metal.devices import framework

_FORMATS = {ir.I32: "i4x", ir.U32: "I4x", ir.I64: "q", ir.U64: "Q", ir.F32: "f4x"}
_THREADS_AN_AXIS = 2**32 - 1


def _library(device: Any, text: str, language: tuple[int, int]) -> Any:
    metal = framework()
    options = metal.MTLCompileOptions.new()
    options.setLanguageVersion_(language[0] << 16 | language[1])
    options.setFastMathEnabled_(False)
    if language >= (3, 2):  # macOS 15 splits that switch in two
        options.setMathMode_(metal.MTLMathModeSafe)
        options.setMathFloatingPointFunctions_(metal.MTLMathFloatingPointFunctionsPrecise)
    library, error = device.newLibraryWithSource_options_error_(text, options, None)
    if library is None:  # with a library, the error holds only warnings
        raise CompileError(f"Metal's compiler refused the kernel:\n{error.localizedDescription()}")
    return library


class Program:
    def __init__(
        self, device: Any, text: str, interface: Interface, language: tuple[int, int]
    ) -> None:
        self.name, self.threads, info = interface.name, math.prod(interface.block), interface.info
        function = _library(device, text, language).newFunctionWithName_(info["entry"])
        self.pipeline, error = device.newComputePipelineStateWithFunction_error_(function, None)
        if self.pipeline is None:
            raise CompileError(f"Metal could not build {self.name}: {error.localizedDescription()}")
        if self.threads > (most := self.pipeline.maxTotalThreadsPerThreadgroup()):
            raise LaunchError(
                f"The block has {self.threads} threads, but this GPU runs at most {most} of "
                f"{self.name}. Use smaller blocks."
            )
        if info["uses_warps"] and (width := self.pipeline.threadExecutionWidth()) != ir.WARP_SIZE:
            raise UnsupportedError(
                f"{self.name} needs SIMD groups of {ir.WARP_SIZE}, but has {width} on this GPU. "
                "Use another device."
            )
        formats = ["Q"] * len(interface.written) + [_FORMATS[type] for type in interface.params]
        self._pack = struct.Struct("<" + "".join(formats) + _FORMATS[ir.I32]).pack
        self._bound = list(dict.fromkeys(interface.aliases))
        self._takes_dynamic_shared = info["takes_dynamic_shared"]

    def encode(self, encoder: Any, launch: Launch) -> None:
        grid = tuple(launch.grid)
        if grid[0] * self.threads > _THREADS_AN_AXIS:
            raise LaunchError(
                f"Kernel {self.name} was launched on {grid} blocks of {self.threads} threads, but "
                f"Metal allows {_THREADS_AN_AXIS} threads along x. Move the excess to another axis."
            )
        offsets = [region.offset for region in launch.buffers]
        arguments = self._pack(*offsets, *launch.params, launch.shared_bytes)
        encoder.setComputePipelineState_(self.pipeline)
        encoder.setBytes_length_atIndex_(arguments, len(arguments), 0)
        for slot, number in enumerate(self._bound, 1):
            encoder.setBuffer_offset_atIndex_(launch.buffers[number].memory.buffer, 0, slot)
        # A length stays set for later dispatches, and must be a multiple of 16.
        length = 16 * max(ceil_div(launch.shared_bytes, 16), 1) * self._takes_dynamic_shared
        encoder.setThreadgroupMemoryLength_atIndex_(length, 0)
        encoder.dispatchThreadgroups_threadsPerThreadgroup_(grid, (self.threads, 1, 1))
