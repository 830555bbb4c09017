"""Runs CUDA C++ kernels, unchanged, on every Treadle backend."""

from treadle.cudacpp.module import CudaModule

CudaModule.__module__ = __name__  # so that pickles name the public path

__all__ = ["CudaModule"]
