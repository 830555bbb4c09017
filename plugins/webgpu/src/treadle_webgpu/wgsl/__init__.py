"""Lowers a kernel to what WGSL has, and prints it."""

from treadle_webgpu.wgsl.module import generate

__all__ = ["generate"]
