"""The simulator's driver. Work is done as it is queued, in the caller's thread, where pdb is."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.core import Device
from treadle.runtime import driver
from treadle_sim.places import SourceRunner
from treadle_sim.plugin import MEMORY_MB
from treadle_sim.program import Program, bytes_of, code_of
from treadle_sim.translation import translate


class SimGenerator(driver.CodeGenerator):
    key = "sim"
    debugs = True

    def generate(self, kernel: ir.Kernel, aliases: tuple[int, ...]) -> driver.Code:
        return code_of(kernel, translate(kernel, {}))

    def generate_script(
        self, kernel: ir.Kernel, aliases: tuple[int, ...], script: Any
    ) -> driver.Code:
        return code_of(kernel, SourceRunner(script).text())


class SimQueue(driver.Queue, driver.Marker):
    """It is never behind, so it is its own marker."""

    def launch(self, launch: driver.Launch) -> None:
        launch.program.launch(launch)

    def read(self, source: driver.Region, into: memoryview) -> None:
        into[:] = bytes_of(source)

    def write(self, target: driver.Region, data: memoryview) -> None:
        bytes_of(target)[:] = data

    def copy(self, target: driver.Region, source: driver.Region) -> bool:
        self.write(target, bytes_of(source))
        return True

    def mark(self, timed: bool) -> driver.Marker:
        return self

    def done(self) -> bool:
        return True

    def wait(self) -> None:
        pass


class SimDriver(driver.Driver):
    generator = SimGenerator()
    capabilities = driver.Capabilities(
        float64=True,
        int64=True,
        atomics64=True,
        native_warps=True,
        grid_sync=True,
        child_launches=True,
    )
    limits = driver.Limits(shared_bytes=1 << 20, allocation_bytes=MEMORY_MB << 20)
    survives_fork = True

    def allocate(self, nbytes: int) -> Any:
        return np.zeros(nbytes, np.uint8)

    def free(self, memory: Any) -> None:
        pass

    def load(self, binary: bytes, interface: driver.Interface) -> Program:
        return Program(binary.decode(), interface)

    def create_queue(self) -> driver.Queue:
        return SimQueue()


class SimBackend(driver.Backend):
    def generator(self, architecture: str | None) -> driver.CodeGenerator:
        return SimDriver.generator

    def open(self, device: Device) -> driver.Driver:
        return SimDriver()
