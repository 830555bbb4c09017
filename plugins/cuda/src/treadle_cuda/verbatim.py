"""CUDA C++ kernels that Treadle cannot lower, which NVRTC compiles as they were written."""

from __future__ import annotations

import os
import re

import numpy as np

from treadle.compiler.abi.verbatim import Piece, Verbatim
from treadle.core import CompileError, LaunchError, as_dtype
from treadle.cupy.driver import CupyDriver
from treadle.cupy.program import Function
from treadle.cupy.rtc import Compiled, Compiler
from treadle.runtime.driver import Interface, Launch
from treadle_cuda import nvrtc

# The compiler's own tables and strings start with two underscores or a dollar.
_VARIABLE = re.compile(
    r"^(?:\.\w+ )?\.(?:global|const) [^=;]*? (?!__)(\w+)(?:\[\d*\])? *[=;]", re.M
)
_ENTRY = re.compile(r"^(?:\.\w+ )?\.entry ([\w$]+)\(.*?^\}", re.M | re.S)


def compile_verbatim(compiler: Compiler, verbatim: Verbatim) -> Compiled:
    folder = [f"-I{os.path.dirname(verbatim.path)}"] if os.path.isabs(verbatim.path) else []
    options = [*folder, *verbatim.options, *nvrtc.include_options(), "-default-device"]
    try:
        compiled = compiler.compile(verbatim.text, verbatim.path, options, verbatim.expression)
    except CompileError as error:
        raise CompileError(f"{verbatim.refusal}\nAs written, {error}") from None
    own = _ENTRY.sub(lambda entry: entry[0] * (entry[1] == compiled.symbol), compiled.assembly)
    for name in _VARIABLE.findall(own):
        if len(re.findall(rf"\b{name}\b", own)) > 1:
            raise CompileError(
                f"{verbatim.refusal}\nNor can it run as written: it uses the variable {name}, "
                "which would not share its value with the module. Pass it as an argument."
            )
    return compiled


class VerbatimProgram:
    capturable = True

    def __init__(self, driver: CupyDriver, text: bytes, interface: Interface) -> None:
        verbatim = Verbatim(text, *interface.info["verbatim"])
        compiled = compile_verbatim(driver.compiler, verbatim)
        self.name, self._block, self._driver = interface.name, interface.block, driver
        self._function = Function(driver.context, compiled.image, compiled.symbol, verbatim.sizes)
        self._declared = self._function.static_shared_bytes()
        self._pieces = [Piece(*piece) for piece in verbatim.pieces]
        self._poisoner = driver.poisoner

    def enqueue(self, stream: int, launch: Launch) -> None:
        needed, allowed = self._declared + launch.shared_bytes, self._driver.limits.shared_bytes
        if allowed and needed > allowed:
            raise LaunchError(
                f"{self.name} needs {needed} bytes of shared memory for each block, but the "
                f"device has {allowed}. Use smaller tiles."
            )
        offsets = self._function.offsets
        values = bytearray(offsets[-1])
        for parameter, offset, type, number in self._pieces:
            if type == "pointer":
                memory, start, _ = launch.buffers[number]
                raw = np.uint64(memory + start).tobytes()
            else:
                raw = as_dtype(type).type(launch.params[number]).tobytes()
            place = offsets[parameter] + offset
            values[place : place + len(raw)] = raw
        self._function.launch(
            stream, bytes(values), launch.grid, self._block, launch.shared_bytes, self._declared
        )
        arrays = range(len(launch.buffers) - 1)
        self._driver.pass_on_failures(stream, launch, arrays, arrays)
