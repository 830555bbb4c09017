"""The driver and its queue, which does all work at once."""

from __future__ import annotations

import ctypes
import platform
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from treadle.core import CompileError, Device
from treadle.runtime import driver
from treadle.runtime.cfamily import CFamilyGenerator, to_bits
from treadle_hostcpp.dialect import HostCpp
from treadle_hostcpp.plugin import find_compiler

_FLAGS = ("-std=c++20", "-shared", "-fPIC", "-w", "-x", "c++")


class _Arguments(ctypes.Structure):
    """`struct Launch` of the generated code."""

    _fields_ = (
        ("grid", ctypes.c_int * 3),
        ("shared_bytes", ctypes.c_int),
        ("shared", ctypes.c_void_p),
        ("buffers", ctypes.c_void_p),
        ("params", ctypes.c_void_p),
    )


class _Finished(driver.Marker):
    def done(self) -> bool:
        return True

    def wait(self) -> None:
        pass


def _bytes_of(region: driver.Region) -> memoryview:
    return memoryview(region.memory)[region.offset : region.offset + region.size]


class HostQueue(driver.Queue):
    def launch(self, launch: driver.Launch) -> None:
        run, types = launch.program
        shared = np.empty(launch.shared_bytes, np.uint8)
        buffers = np.array([r.memory.ctypes.data + r.offset for r in launch.buffers], np.uintp)
        params = np.array([*map(to_bits, types, launch.params)], np.uint64)
        addresses = (array.ctypes.data for array in (shared, buffers, params))
        run(ctypes.byref(_Arguments(launch.grid, launch.shared_bytes, *addresses)))

    def write(self, target: driver.Region, data: memoryview) -> None:
        _bytes_of(target)[:] = data

    def read(self, source: driver.Region, into: memoryview) -> None:
        into[:] = _bytes_of(source)

    def mark(self, timed: bool) -> driver.Marker:
        return _Finished()


class HostDriver(driver.Driver):
    generator = CFamilyGenerator(HostCpp(), key=f"{platform.machine()} {_FLAGS}")
    capabilities = driver.Capabilities(
        float64=True, int64=True, atomics64=True, grid_sync=True, child_launches=True
    )
    limits = driver.Limits(shared_bytes=2**16, allocation_bytes=2**30)
    survives_fork = True

    def allocate(self, nbytes: int) -> NDArray[np.uint8]:
        return np.empty(nbytes, np.uint8)

    def free(self, memory: NDArray[np.uint8]) -> None:
        pass  # it goes with its last reference

    def compile(self, code: driver.Code) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            command = [find_compiler(), *_FLAGS, "-", "-o", str(library)]
            built = subprocess.run(command, input=code.text, capture_output=True, text=True)
            if built.returncode:
                raise CompileError(f"The C++ compiler refused the kernel:\n{built.stderr}")
            return library.read_bytes()

    def load(self, binary: bytes, interface: driver.Interface) -> object:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            library.write_bytes(binary)
            return ctypes.CDLL(str(library)).run, interface.params

    def create_queue(self) -> driver.Queue:
        return HostQueue()


class HostBackend(driver.Backend):
    def generator(self, architecture: str | None) -> driver.CodeGenerator:
        return HostDriver.generator

    def open(self, device: Device) -> driver.Driver:
        return HostDriver()
