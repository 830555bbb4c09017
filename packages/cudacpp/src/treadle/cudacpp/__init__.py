"""Runs CUDA C++ kernels, unchanged, on every Treadle backend."""

from treadle.cudacpp.module import CudaModule

__all__ = ["CudaModule"]
