"""The CPU's code generator and driver."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.core import Device, UnsupportedError
from treadle.runtime.driver import (
    Backend,
    Capabilities,
    Code,
    CodeGenerator,
    Driver,
    Interface,
    Limits,
)
from treadle.runtime.internal import Scheduler, dlpack
from treadle_cpu import abi, jit
from treadle_cpu.pages import Pages
from treadle_cpu.queue.scheduler import Entry, NativeScheduler
from treadle_cpu.queue.threads import ThreadPool
from treadle_cpu.target import TARGETS, Target, host_target

_HUGE_PAGE = 2 << 20
# Arrays that start at the same offset in a page compete for the same cache sets.
_COLOUR_STEP, _COLOURS = 4096 + 256, 15


class Memory(NamedTuple):
    address: int
    mapping: Pages | None  # unmapped when the last reference goes


class CpuGenerator(CodeGenerator):
    reports_natively = True

    def __init__(self, target: Target) -> None:
        self.target = target
        self.key = target.key

    def generate(self, kernel: ir.Kernel, aliases: tuple[int, ...]) -> Code:
        from treadle_cpu import codegen
        from treadle_cpu.queue.cost import block_cost

        generated = codegen.generate(kernel, self.target)
        info = {"scratch": generated.scratch_bytes, "cost": block_cost(kernel)}
        return Code(generated.text, info, spans=generated.spans, notes=generated.choices)


class CpuDriver(Driver):
    generator: CpuGenerator
    capabilities = Capabilities(
        float64=True,
        int64=True,
        atomics64=True,
        native_warps=True,
        grid_sync=True,
        child_launches=True,
        host_memory=True,
    )
    has_clock = True
    survives_fork = True
    dlpack_device = (dlpack.CPU, 0)

    def __init__(self, device: Device) -> None:
        self.generator = CpuGenerator(target := host_target())
        registers = target.vector_registers * target.vector_bytes
        self.capabilities = replace(self.capabilities, register_bytes=registers)
        self.limits = Limits(shared_bytes=1 << 20, allocation_bytes=device.memory_mb << 20 or None)
        self._pool = ThreadPool(device.compute_units)
        self._colours = itertools.count()

    def allocate(self, nbytes: int) -> Memory:
        is_huge = nbytes >= _HUGE_PAGE
        colour = next(self._colours) % _COLOURS * _COLOUR_STEP if nbytes > _HUGE_PAGE else 0
        try:
            mapping = Pages(nbytes + colour + is_huge * _HUGE_PAGE)
        except (OSError, OverflowError) as error:
            raise MemoryError(f"the system refused ({error})") from None
        address = mapping.address
        if is_huge:
            address += -address % _HUGE_PAGE
            mapping.prefer_huge()
        return Memory(address + colour, mapping)

    def free(self, memory: Memory) -> None:
        if memory.mapping is not None:
            memory.mapping.close()

    def address(self, memory: Memory) -> int:
        return memory.address

    def adopt(self, address: int, nbytes: int) -> Memory:
        return Memory(address, None)

    def compile(self, code: Code) -> bytes:
        return jit.compile_object(code.text, self.generator.target)

    def load(self, binary: bytes, interface: Interface) -> Entry:
        library = jit.load_object(binary, [abi.ENTRY])
        info, buffers = interface.info, len(interface.written)
        address = library.addresses[abi.ENTRY]
        return Entry(address, info["scratch"], info["cost"], buffers, interface.params, library)

    def create_scheduler(self) -> Scheduler:
        return NativeScheduler(self._pool)


class CpuBackend(Backend):
    def generator(self, architecture: str | None) -> CodeGenerator:
        if architecture in (None, "0", "native"):
            return CpuGenerator(host_target())
        if architecture not in TARGETS:
            raise UnsupportedError(
                f"There is no CPU target {architecture!r}. Choose from {', '.join(TARGETS)}."
            )
        return CpuGenerator(TARGETS[architecture])

    def open(self, device: Device) -> Driver:
        return CpuDriver(device)
