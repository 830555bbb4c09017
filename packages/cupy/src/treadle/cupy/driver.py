"""One CUDA or ROCm device. A memory object is its address."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from treadle.core import TreadleError
from treadle.cupy.context import Context
from treadle.cupy.program import Function, Program
from treadle.cupy.queues import Graph, MappedAlarm, Staging, Stream
from treadle.cupy.rtc import Compiler
from treadle.runtime.driver import (
    Capabilities,
    Code,
    CodeGenerator,
    Driver,
    ExternalCall,
    Interface,
    Launch,
    Limits,
    Queue,
)

_DLPACK_CUDA, _DLPACK_ROCM = 2, 10

POISON = b"""
extern "C" __global__ void td_poison_entry(unsigned *status, unsigned tag, int read, int written)
{
    if (status[read] != 0 && status[read] != tag && status[written] == 0) status[written] = tag;
}
"""
_pack_poison = struct.Struct("<QI4xi4xi4x").pack


def properties_of(context: Context) -> dict[str, Any]:
    with context.current("read the device's properties"):
        return dict(context.runtime.getDeviceProperties(context.ordinal))


class CupyDriver(Driver):
    has_clock = True
    capabilities = Capabilities(
        float64=True,
        int64=True,
        atomics64=True,
        native_float16=True,
        native_warps=True,
        grid_sync=True,
        child_launches=True,
    )

    def __init__(self, context: Context, generator: CodeGenerator, compiler: Compiler) -> None:
        self.context = context
        self.generator = generator
        self.compiler = compiler
        self.dlpack_device = (_DLPACK_ROCM if context.is_hip else _DLPACK_CUDA, context.ordinal)
        properties = properties_of(context)
        opt_in = 0 if context.is_hip else properties["sharedMemPerBlockOptin"]
        self.limits = Limits(
            threads_per_block=properties["maxThreadsPerBlock"],
            block=properties["maxThreadsDim"],
            grid=properties["maxGridSize"],
            shared_bytes=max(properties["sharedMemPerBlock"], opt_in),
            allocation_bytes=properties["totalGlobalMem"],
        )
        self._staging = Staging(context)
        cooperates = not context.is_hip and properties["cooperativeLaunch"]
        self._cooperating_units: int = properties["multiProcessorCount"] if cooperates else 0

    def allocate(self, nbytes: int) -> int:
        self.context.finish_releases()
        with self.context.current(f"allocate {nbytes} bytes"):
            return int(self.context.runtime.malloc(nbytes))

    def free(self, memory: int) -> None:
        self.context.release(self.context.runtime.free, memory)

    def address(self, memory: int) -> int:
        return memory

    def adopt(self, address: int, nbytes: int) -> int:
        return address

    def claim(self, address: int, stream: int | None) -> bool:
        context, runtime = self.context, self.context.runtime
        with context.current("find another library's array"):
            try:
                found = runtime.pointerGetAttributes(address)
            except context.errors:  # HIP's answer to an address that it does not know
                return False
            if not found.devicePointer or found.device != context.ordinal:
                return False
            if stream is not None:
                runtime.streamSynchronize(stream)
        return True

    def compile(self, code: Code) -> bytes:
        return self.compiler.compile(code.text.encode(), options=code.info["options"]).image

    def load(self, binary: bytes, interface: Interface) -> Any:
        return Program(self.context, self.compiler, binary, interface)

    def create_queue(self) -> Stream:
        return Stream(self.context, self._staging)

    def create_alarm(self) -> MappedAlarm:
        return MappedAlarm(self.context)

    def made_current(self) -> AbstractContextManager[None]:
        return self.context.current("share an array")

    def runs_all_phases(self, program: Any, grid: tuple[int, int, int], shared_bytes: int) -> bool:
        units = self._cooperating_units
        return bool(units and math.prod(grid) <= units * program.resident_blocks(shared_bytes))

    def direct_launch(self, program: Any) -> Callable[..., bool] | None:
        return program.direct_launch() if isinstance(program, Program) else None

    def build_graph(self, launches: Sequence[Launch]) -> Callable[[Queue], None] | None:
        if len(launches) < 2 or not all(launch.program.capturable for launch in launches):
            return None
        recorder = self.create_queue()
        try:
            return Graph(recorder, launches)
        except TreadleError:  # one by one, the launch that is at fault says so
            return None
        finally:
            recorder.close()

    def load_external(self, call: ExternalCall) -> Any:
        return _LibraryCall(self, call)

    @cached_property
    def poisoner(self) -> Function:
        """Ask for it before a capture, in which no module may be loaded."""
        return Function(
            self.context, self.compiler.compile(POISON).image, "td_poison_entry", [8] * 4
        )

    def pass_on_failures(
        self, stream: int, launch: Launch, reads: Iterable[int], writes: Sequence[int]
    ) -> None:
        """Poisons what a kernel would, for work that knows nothing of `abi.status`."""
        status = launch.buffers[-1]
        tag, _, *words = launch.params[-len(launch.buffers) - 1 :]
        if len(set(words)) < 2:  # as always, unless work that may fail is in flight
            return
        for read, written in {(words[m], words[n]) for m in reads for n in writes}:
            if read != written:
                values = _pack_poison(status.memory + status.offset, tag, read, written)
                self.poisoner.launch(stream, values, (1, 1, 1), (1, 1, 1), 0, 0)


class _LibraryCall:
    """A call into a vendor's library, which is queued as if it were a kernel."""

    def __init__(self, driver: CupyDriver, call: ExternalCall) -> None:
        self.name, self.capturable = call.name, call.capturable
        self._driver, self._call = driver, call
        self._poisoner = driver.poisoner

    def prepare(self, launch: Launch) -> None:
        pass

    def enqueue(self, stream: int, launch: Launch) -> None:
        call = self._call
        call.function(stream, [memory + offset for memory, offset, _ in launch.buffers[:-1]])
        self._driver.pass_on_failures(stream, launch, call.reads, call.writes)
