"""The names that libraries, PyTorch among them, import from Triton's compiler and its backends."""

import sys

from treadle.triton.errors import CompilationError, CompileTimeAssertionFailure
from treadle.triton.runtime.driver import GPUTarget
from treadle.triton.runtime.jit import CompiledKernel

__all__ = ["CompilationError", "CompileTimeAssertionFailure", "CompiledKernel", "GPUTarget"]

compiler = errors = sys.modules[__name__]
backends: dict[str, object] = {}  # with none, torch.compile keeps to C++ on the CPU


def triton_key() -> str:
    return "treadle"
