"""The runtime's scheduler on the native queue.

A job that fails halts its stream. All work that depends on it is then still queued, so the runtime
can name the steps to skip before the stream goes on, and kernels need no status words.
"""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from treadle.compiler import ir
from treadle.compiler.abi.reports import Fault
from treadle.core import OutOfMemoryError, ceil_div
from treadle.runtime.extend import address_of
from treadle.runtime.internal import (
    CTRL_C,
    SHAPE,
    Binary,
    BoundLaunch,
    BufferView,
    DeviceFailure,
    Interrupted,
    Packet,
    Scheduler,
    StreamQueue,
    ctrl_c_interrupts,
    layout_of,
    packet_format,
    signal_may_need_python,
)
from treadle_cpu import abi
from treadle_cpu.queue import records as r
from treadle_cpu.queue.threads import ThreadPool, words_at

_HEADER = struct.Struct("=6q")
_COMMAND = struct.Struct("=7q")
_SLICE_NS = 50_000_000  # how long Python's signal handlers may have to wait
_CANCEL_SLICE_NS = 1_000_000
_BYTES_PER_COST = 16

_TAIL, _HALTS, _TIMES = r.TAIL // 8, r.HALTS // 8, r.TIMES // 8


class Entry:
    """A function that follows `abi`, and how to pack its launches."""

    def __init__(
        self,
        address: int,
        scratch_bytes: int,
        cost: int,
        buffers: int,
        params: Sequence[ir.Type],
        keeps: object = None,
    ) -> None:
        self.format = packet_format(_HEADER.size, buffers, params)
        self.header = _HEADER.pack(r.KIND_LAUNCH, self.format.size, cost, 0, address, scratch_bytes)
        self.cost = cost
        self.keeps = keeps


def _pack(stream: int, run: BoundLaunch) -> bytes:
    entry: Entry = run.binary.loaded
    addresses = [address_of(array) for array in run.buffers]
    output = addresses.pop() if run.binary.prints else 0
    shape = SHAPE.pack(*run.grid, run.shared_bytes, output)
    return entry.format.pack(stream, entry.header, shape, *addresses, *run.params)


class _Jobs:
    """A graph: its launches, packed once."""

    def __init__(self, runs: Sequence[BoundLaunch]) -> None:
        self.binaries = [run.binary for run in runs]
        self.jobs = [ctypes.create_string_buffer(_pack(0, run)) for run in runs]
        self.table = (ctypes.c_int64 * len(runs))(*map(ctypes.addressof, self.jobs))
        costs = [run.binary.loaded.cost * math.prod(run.grid) for run in runs]
        cost = min(sum(costs), r.FOREVER) if all(costs) else 0
        self.fields = (
            r.KIND_GRAPH,
            _COMMAND.size,
            cost,
            0,
            ctypes.addressof(self.table),
            len(runs),
        )


class NativeStreamQueue(StreamQueue):
    def __init__(self, scheduler: NativeScheduler) -> None:
        self._pool = scheduler.pool
        self._queues = scheduler.queues
        self.handle = self._pool.take_stream()
        self.words = words_at(self.handle, r.STREAM_BYTES)
        self._head = self._pool.loader(self.handle + r.HEAD)
        self.halted = self._pool.loader(self.handle + r.HALTED)
        self._skips: dict[int, Any] = {}
        self._queues[self] = None

    def launch(self, run: BoundLaunch) -> int:
        return self._submit(_pack(self.handle, run))

    def record(self, timed: bool) -> int:
        return self._submit(_COMMAND.pack(self.handle, r.KIND_GRAPH, _COMMAND.size, 1, 0, 0, 0))

    def wait_for(self, other: StreamQueue, position: int) -> int:
        fields = (r.KIND_WAIT, _COMMAND.size, 0, 0, other.handle, position)
        return self._submit(_COMMAND.pack(self.handle, *fields))

    def replay(self, graph: _Jobs) -> int:
        return self._submit(_COMMAND.pack(self.handle, *graph.fields))

    def reached(self) -> int:
        return self._head()

    def wait(self, position: int, lock: AbstractContextManager[Any]) -> None:
        if self._head() >= position:
            return
        if signal_may_need_python():
            mode = r.PASSIVELY  # a block may take any time
        else:
            mode = r.HELPING_UNTIL_CTRL_C if ctrl_c_interrupts() else r.HELPING
        self._pool.wait(self.handle, position, mode, _SLICE_NS)

    def retire(self, position: int) -> int:
        if self._skips:
            self._skips.pop(position, None)
        return self.words[_TIMES + (position - 1) % r.RING]

    def skip(self, position: int, steps: set[int]) -> None:
        if position <= self._head():
            return
        address = self.words[r.COMMANDS // 8 + (position - 1) % r.RING]
        command = words_at(address, _COMMAND.size)
        if position not in self._skips:
            count = command[r.JOB_COUNT // 8] if command[r.KIND // 8] == r.KIND_GRAPH else 1
            self._skips[position] = (ctypes.c_int64 * max(count, 1))()
            self._pool.store(address + r.SKIPS, ctypes.addressof(self._skips[position]))
        for step in steps:
            if step < len(self._skips[position]):
                self._skips[position][step] = 1

    def close(self) -> None:
        del self._queues[self]
        if self._head() == self.words[_TAIL]:
            self._pool.spare_streams.append(self.handle)

    def device_failure(self) -> DeviceFailure:
        launch = self.words[r.JOB // 8] + r.LAUNCH
        cause: Fault | BaseException
        if ctypes.c_int32.from_address(launch + abi.FAULTED).value:
            words = words_at(self.handle + r.FAULT, 8 * abi.FAULT_WORDS).cast("B").cast("Q")
            message, bx, by, bz, x, y, z, *values = words.tolist()
            cause = Fault(message, (bx, by, bz), (x, y, z), values)
        elif ctypes.c_int32.from_address(launch + abi.STOP).value == r.NO_SCRATCH:
            cause = OutOfMemoryError("A thread got no memory for its shared and local arrays.")
        else:
            cause = Interrupted(CTRL_C)
        return DeviceFailure(self, (self._head() + 1,), self.words[r.CURSOR // 8], cause)

    def _submit(self, packet: bytes) -> int:
        position: int = self._pool.submit(packet)
        if not position:
            raise OutOfMemoryError("There is no memory left to queue this work.")
        return position


class NativeScheduler(Scheduler):
    def __init__(self, pool: ThreadPool) -> None:
        self.pool = pool
        self.queues: dict[NativeStreamQueue, None] = {}
        self._binaries: dict[tuple[str, int], Binary] = {}

    def create_stream_queue(self) -> StreamQueue:
        return NativeStreamQueue(self)

    def poll_failures(self) -> Sequence[DeviceFailure]:
        if not self.pool.words[_HALTS]:
            return ()
        return [queue.device_failure() for queue in list(self.queues) if queue.halted()]

    def resume(self, device_failures: Sequence[DeviceFailure]) -> None:
        for device_failure in device_failures:
            self.pool.resume(device_failure.queue.handle)

    def cancel(self) -> bool:
        queues = list(self.queues)
        for queue in queues:
            self.pool.store(queue.handle + r.CANCELLED, 1)
        while busy := self._busy_queues():
            for queue in busy:
                self.pool.stop(queue.handle)
            self.pool.wait(busy[0].handle, busy[0].words[_TAIL], r.HELPING, _CANCEL_SLICE_NS)
        for queue in queues:
            self.pool.store(queue.handle + r.CANCELLED, 0)
        return True

    def seconds_between(self, earlier: int, later: int) -> float:
        return (later - earlier) / 1e9

    def fill(self, target: BufferView, element: bytes) -> BoundLaunch:
        pattern = int.from_bytes(element * (8 // len(element)), "little")
        return self._over_bytes("fill", (target,), pattern)

    def copy(self, target: BufferView, source: BufferView) -> BoundLaunch:
        return self._over_bytes("copy", (target, source))

    def build_graph(self, runs: Sequence[BoundLaunch]) -> _Jobs:
        return _Jobs(runs)

    def packet(self, binary: Binary) -> Packet:
        return Packet(self.pool.submit, binary.loaded.format, binary.loaded.header)

    def brief_packet(self, binary: Binary) -> Packet:
        kind, size, _, *rest = _HEADER.unpack(binary.loaded.header)
        return self.packet(binary)._replace(header=_HEADER.pack(kind, size, 1, *rest))

    def after_fork(self) -> None:
        self.pool.forget_threads()

    def _busy_queues(self) -> list[NativeStreamQueue]:
        return [queue for queue in list(self.queues) if queue.reached() < queue.words[_TAIL]]

    def _over_bytes(self, name: str, arrays: tuple[BufferView, ...], *more: int) -> BoundLaunch:
        nbytes = layout_of(arrays[0]).span
        scale = min(nbytes, r.FILL_BLOCK - 1).bit_length()
        binary = self._binaries.get((name, scale))
        if binary is None:
            cost = ceil_div(1 << scale, _BYTES_PER_COST)
            params = [ir.U64] * (1 + len(more))
            entry = Entry(self.pool.addresses[name], 0, cost, len(arrays), params)
            binary = self._binaries[name, scale] = Binary(name, entry, range(1, len(arrays)), (0,))
            binary.kind = name
        return BoundLaunch(
            binary, (ceil_div(nbytes, r.FILL_BLOCK), 1, 1), 0, arrays, (nbytes, *more)
        )
