"""The runtime's queue, on top of the device's batches. WebGPU moves only whole aligned words."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from treadle.runtime import driver
from treadle.runtime.driver import Launch, Region
from treadle_webgpu import native
from treadle_webgpu.batches import Batches, Dispatch, Memory
from treadle_webgpu.c_types import lib
from treadle_webgpu.layout import Info, round_up
from treadle_webgpu.programs import Binder, Program

_STAGING_BYTES = (4 << 10, 256 << 10, 16 << 20)

_PATCH = """
struct Params { start: u32, keep: u32, bits: u32 }
@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@group(0) @binding(1) var<uniform> params: Params;

@compute @workgroup_size(1)
fn main() {
    words[params.start] = (words[params.start] & params.keep) | params.bits;
}
"""


def word_program(binder: Binder, name: str, text: str, params: int) -> Program:
    """A hand-written shader of one array and a uniform of its start and `params` more words."""
    info = Info(
        groups=[[0]],
        bindings=["read_write", "uniform"],
        constants="",
        fields=[("start", 0, 4), *(("param", n, 1) for n in range(params))],
        format=f"<{1 + params}I",
        dynamic_shared=False,
        shared_bytes=0,
    )
    return Program(binder, name, text, info)


class Marker(driver.Marker):
    def __init__(self, batches: Batches, batch: int, stamp: Memory | None) -> None:
        self._batches, self._batch, self._stamp = batches, batch, stamp

    def done(self) -> bool:
        return self._batches.is_done(self._batch)

    def wait(self) -> None:
        self._batches.wait(self._batch)

    def seconds_since(self, earlier: driver.Marker) -> float:
        assert isinstance(earlier, Marker)
        nanoseconds: float = lib.wgpuQueueGetTimestampPeriod(self._batches.gpu.queue)
        return (self._ticks() - earlier._ticks()) * nanoseconds * 1e-9

    def _ticks(self) -> int:
        assert self._stamp
        ticks = bytearray(8)
        with self._batches.lock:
            self._batches.gpu.fetch(self._stamp.handle, 0, memoryview(ticks))
        return int.from_bytes(ticks, "little")


class Queue(driver.Queue):
    """The device's only queue, which all streams share."""

    def __init__(self, binder: Binder) -> None:
        self._binder, self._batches, self._gpu = binder, binder.batches, binder.batches.gpu
        self._staging: dict[int, Memory] = {}

    def launch(self, launch: Launch) -> None:
        self.run(launch.program.dispatches(launch))

    def run(self, dispatches: Sequence[Dispatch]) -> None:
        for dispatch in dispatches:
            self._batches.dispatch(dispatch)

    def write(self, target: Region, data: memoryview) -> None:
        memory, offset, size = target
        data = data.cast("B")
        head = min(-offset % 4, size)
        tail = head + (size - head) // 4 * 4
        ends = ((offset, data[:head]), (offset + tail, data[tail:]))
        patches = [self._patch(memory, at, part) for at, part in ends if part]
        self._batches.upload(memory, offset + head, data[head:tail])
        for patch in patches:
            self.launch(patch)

    def read(self, source: Region, into: memoryview) -> None:
        memory, offset, size = source
        into, skipped = into.cast("B"), offset % 4
        room = next((n for n in _STAGING_BYTES if n >= skipped + size), _STAGING_BYTES[-1])
        staging = self._staging.pop(room, None) or Memory(self._gpu, room, native.READBACK)
        while into:
            part = into[: room - skipped]
            words = round_up(skipped + len(part), 4)
            self._batches.copy(staging, 0, memory, offset - skipped, words)
            self._batches.wait(self._batches.start())
            with self._batches.lock:
                self._gpu.fetch(staging.handle, skipped, part)
            into, offset, skipped = into[len(part) :], offset + len(part), 0
        self._staging[room] = staging

    def copy(self, target: Region, source: Region) -> bool:
        if (target.offset | source.offset | source.size) % 4:
            return False
        if target.memory is source.memory:  # which WebGPU refuses
            between = Memory(self._gpu, source.size)
            self._batches.copy(between, 0, *source)
            source = Region(between, 0, source.size)
        self._batches.copy(target.memory, target.offset, *source)
        return True

    def mark(self, timed: bool) -> Marker:
        stamp = None
        if timed and "timestamps" in self._gpu.adapter.features:
            query, resolved = self._clock
            stamp = Memory(self._gpu, 8, native.READBACK)
            with self._batches.lock:
                self._batches.stamp(query, resolved)
                self._batches.copy(stamp, 0, resolved, 0, 8)
        return Marker(self._batches, self._batches.start(), stamp)

    def wait_for(self, marker: driver.Marker) -> None:
        """All streams' work already runs in the order in which it was queued."""

    def flush(self) -> None:
        self._batches.start()

    def _patch(self, memory: Memory, offset: int, data: memoryview) -> Launch:
        """What writes up to three bytes of one word."""
        shift = 8 * (offset % 4)
        keep = 0xFFFFFFFF ^ (((1 << 8 * len(data)) - 1) << shift)
        bits = int.from_bytes(data, "little") << shift
        word = Region(memory, offset // 4 * 4, 4)
        return Launch(self._patcher, (1, 1, 1), 0, [word], [keep, bits])

    @functools.cached_property
    def _patcher(self) -> Program:
        return word_program(self._binder, "patch", _PATCH, 2)

    @functools.cached_property
    def _clock(self) -> tuple[native.Handle, Memory]:
        return self._gpu.timestamp_query(), Memory(self._gpu, 8, native.QUERY_RESULTS)
