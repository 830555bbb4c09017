"""One NVIDIA device."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from treadle.core import Device
from treadle.cupy.context import Context
from treadle.cupy.driver import CupyDriver
from treadle.runtime.driver import Code, Interface
from treadle.runtime.extend import source_stamp
from treadle_cuda import nvrtc
from treadle_cuda.backend import CudaGenerator
from treadle_cuda.devices import how_to_install
from treadle_cuda.verbatim import VerbatimProgram

_TENSOR_CORES = {"float16": 75, "int8": 75, "uint8": 75, "bfloat16": 80}  # from this capability on


class CudaDriver(CupyDriver):
    def __init__(self, device: Device) -> None:
        assert device.compute_capability
        major, minor = device.compute_capability
        self.capability = 10 * major + minor
        context = Context(device.id, False, how_to_install)
        compiler, target = nvrtc.compiler_for(self.capability)
        key = f"{compiler.version()} {compiler.options} {source_stamp('treadle.cupy')}"
        super().__init__(context, CudaGenerator(target, key), compiler)
        native = tuple(name for name, oldest in _TENSOR_CORES.items() if target >= oldest)
        self.capabilities = replace(self.capabilities, native_matrices=native)

    def compile(self, code: Code) -> bytes:
        # A file's headers may change behind the cache's back, so `load` compiles it each time.
        if "verbatim" in code.info:
            return code.text.encode(errors="surrogateescape")
        return super().compile(code)

    def load(self, binary: bytes, interface: Interface) -> Any:
        if "verbatim" in interface.info:
            return VerbatimProgram(self, binary, interface)
        return super().load(binary, interface)
