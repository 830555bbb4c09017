"""Refuses what is beyond Treadle's limits or a device's, before a driver sees it."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.limits import check as check_sizes
from treadle.core import Device, Dim3, LaunchError, UnsupportedError
from treadle.runtime.driver import Limits

MAX_THREADS = 1024
MAX_EXTENT = 2**31 - 1
MAX_BLOCKS = 2**47


def check_shape(grid: Dim3, block: Dim3, shared_bytes: object) -> None:
    if not 1 <= block.size <= MAX_THREADS:
        raise LaunchError(
            f"The block {tuple(block)} has {block.size} threads, but must have 1 to {MAX_THREADS}. "
            "A launch is written kernel[grid, block]."
        )
    if max(grid) > MAX_EXTENT or grid.size > MAX_BLOCKS:
        raise LaunchError(
            f"The grid is {tuple(grid)}, but holds at most {MAX_EXTENT} blocks along an axis, and "
            "2**47 in all. Give each thread several elements."
        )
    if type(shared_bytes) is not int or not 0 <= shared_bytes <= MAX_EXTENT:
        raise LaunchError(f"shared_bytes is {shared_bytes!r}, but must be from 0 to {MAX_EXTENT}.")


def check_launch(grid: Dim3, block: Dim3, limits: Limits, device: Device) -> None:
    if block.size > (limits.threads_per_block or MAX_THREADS):
        raise LaunchError(
            f"The block {tuple(block)} has {block.size} threads, but {device} runs at most "
            f"{limits.threads_per_block}. Use smaller blocks."
        )
    for what, shape, largest in (("block", block, limits.block), ("grid", grid, limits.grid)):
        if largest and any(n > limit for n, limit in zip(shape, largest, strict=True)):
            raise LaunchError(
                f"The {what} is {tuple(shape)}, but {device} allows at most {largest}. "
                "Move the excess to another axis."
            )


def check_shared(name: str, nbytes: int, limits: Limits, device: Device) -> None:
    if limits.shared_bytes is not None and nbytes > limits.shared_bytes:
        raise LaunchError(
            f"{name} needs {nbytes} bytes of shared memory for each block, but {device} has "
            f"{limits.shared_bytes}. Use smaller tiles."
        )


def check_kernel(kernel: ir.Kernel, shared_bytes: int, limits: Limits, device: Device) -> None:
    check_shared(kernel.name, shared_bytes, limits, device)
    check_sizes(kernel)
    if limits.array_arguments is not None and len(kernel.buffers) > limits.array_arguments:
        raise UnsupportedError(
            f"{kernel.name} uses {len(kernel.buffers)} arrays, but {device} binds at most "
            f"{limits.array_arguments}. Pack several into one."
        )


def check_span(label: str, nbytes: int, limits: Limits, device: Device) -> None:
    if limits.argument_bytes is not None and nbytes > limits.argument_bytes:
        raise LaunchError(
            f"{label} spans {nbytes} bytes, but {device} binds at most {limits.argument_bytes}. "
            "Work on slices of it."
        )
