"""Gathers commands into submissions, and tracks which of those have finished.

WebGPU has one queue for a device, so all streams share one `Batches`. A submission costs several
times as much as a dispatch, so commands are held back until something needs their results.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from treadle_webgpu import native
from treadle_webgpu.c_types import cast, ffi, lib, new
from treadle_webgpu.layout import MAX_PARAM_BYTES, round_up
from treadle_webgpu.native import Gpu, Handle

_MAX_COMMANDS = 64
_MAX_UPLOAD_BYTES = 32 << 20
_PARAM_ALIGNMENT = 256
_SPIN_SECONDS = 300e-6
_MAX_SLEEP_SECONDS = 1e-3


class Memory:
    """A buffer on the device."""

    __slots__ = ("__weakref__", "batch", "handle", "size")

    def __init__(self, gpu: Gpu, nbytes: int, usage: int = native.STORAGE) -> None:
        self.size = round_up(nbytes, 16)
        self.handle = gpu.buffer(self.size, usage)
        self.batch = 0  # the last one with a command that uses it


class Dispatch(NamedTuple):
    pipeline: Handle
    group: Handle
    memories: Collection[Memory]
    params: bytes
    uniform: bool  # whether the params go through a buffer, not as immediates
    blocks: tuple[int, int, int]


class Batches:
    """Batches are numbered from 1. Every method may be called from any thread."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.lock = threading.RLock()
        self.param_buffer = Memory(gpu, _MAX_COMMANDS * MAX_PARAM_BYTES, native.UNIFORM)
        self.submitted = 0
        self._finished = 0
        # lavapipe takes a submission only once the one before has finished.
        self._submits_block = gpu.adapter.kind == "software"
        self._encoder: Handle = None
        self._pass: Handle = None
        self._commands = 0
        self._uploaded = 0
        self._params = bytearray()
        self._on_done = new("WGPUQueueWorkDoneCallbackInfo *")
        self._on_done.mode = lib.WGPUCallbackMode_AllowProcessEvents
        self._on_done.callback = gpu.callback("WGPUQueueWorkDoneCallback", self._note_done)

    def dispatch(self, dispatch: Dispatch) -> None:
        pipeline, group, memories, params, uniform, blocks = dispatch
        with self.lock:
            self._count(memories)
            if self._pass is None:
                self._pass = lib.wgpuCommandEncoderBeginComputePass(self._encoder, ffi.NULL)
            into = self._pass
            lib.wgpuComputePassEncoderSetPipeline(into, pipeline)
            if uniform:
                lib.wgpuComputePassEncoderSetBindGroup(into, 0, group, 1, [len(self._params)])
                self._params += params.ljust(round_up(len(params), _PARAM_ALIGNMENT), b"\0")
            else:
                lib.wgpuComputePassEncoderSetBindGroup(into, 0, group, 0, ffi.NULL)
                if params:
                    lib.wgpuComputePassEncoderSetImmediates(into, 0, params, len(params))
            lib.wgpuComputePassEncoderDispatchWorkgroups(into, *blocks)

    def copy(self, target: Memory, to: int, source: Memory, start: int, nbytes: int) -> None:
        """Copy whole words between two different buffers."""
        with self.lock:
            self._count((target, source))
            self._end_pass()
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                self._encoder, source.handle, start, target.handle, to, nbytes
            )

    def upload(self, target: Memory, to: int, data: memoryview) -> None:
        """Copy whole words from the host."""
        for start in range(0, data.nbytes, _MAX_UPLOAD_BYTES):
            part = data[start : start + _MAX_UPLOAD_BYTES]
            with self.lock:
                # wgpu runs uploads ahead of the commands that they are submitted with.
                if target.batch > self.submitted or self._uploaded >= _MAX_UPLOAD_BYTES:
                    self.submit()
                self._uploaded += part.nbytes
                self._write(target, to + start, part)

    def stamp(self, query: Handle, into: Memory) -> None:
        """Write the device's clock, once the earlier commands are done."""
        writes = new("WGPUPassTimestampWrites *", {"querySet": query})
        writes.beginningOfPassWriteIndex, writes.endOfPassWriteIndex = 0xFFFFFFFF, 0
        descriptor = new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        with self.lock:
            self._count((into,))
            self._end_pass()
            self._pass = lib.wgpuCommandEncoderBeginComputePass(self._encoder, descriptor)
            self._end_pass()
            lib.wgpuCommandEncoderResolveQuerySet(self._encoder, query, 0, 1, into.handle, 0)

    def start(self) -> int:
        """Submit, unless that would block. Gives the batch with the last of the work so far."""
        with self.lock:
            if not self._submits_block or self.is_done(self.submitted):
                self.submit()
            return self.submitted + bool(self._commands or self._uploaded)

    def submit(self) -> int:
        """Start the work that is held back, and give the number of the last batch."""
        with self.lock:
            if self._commands or self._uploaded:
                self._submit()
            return self.submitted

    def is_done(self, batch: int) -> bool:
        if batch > self._finished:
            with self.lock:
                try:
                    self.gpu.poll()
                except KeyboardInterrupt:  # it may have cut a callback short
                    self._watch()
                    raise
                if batch > self.submitted:
                    self.start()
        return batch <= self._finished

    def wait(self, batch: int) -> None:
        # A blocking wait inside wgpu would hold up other threads' submissions, and Ctrl-C.
        start = time.perf_counter()
        while not self.is_done(batch):
            waited = time.perf_counter() - start
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 32, _MAX_SLEEP_SECONDS))
            else:
                _yield_processor()

    def _count(self, memories: Collection[Memory]) -> None:
        """Make room for one more command."""
        if self._commands >= _MAX_COMMANDS:
            self._submit()
        if self._encoder is None:
            self._encoder = lib.wgpuDeviceCreateCommandEncoder(self.gpu.device, ffi.NULL)
        self._commands += 1
        for memory in memories:
            memory.batch = self.submitted + 1

    def _end_pass(self) -> None:
        if self._pass is not None:
            ended, self._pass = self._pass, None
            lib.wgpuComputePassEncoderEnd(ended)
            lib.wgpuComputePassEncoderRelease(ended)

    def _write(self, target: Memory, to: int, data: Any) -> None:
        source = ffi.from_buffer(data)
        lib.wgpuQueueWriteBuffer(self.gpu.queue, target.handle, to, source, len(source))
        self.gpu.check()

    def _submit(self) -> None:
        if self._params:
            self._write(self.param_buffer, 0, self._params)
        self._end_pass()
        encoder, self._encoder, self._params = self._encoder, None, bytearray()
        self._commands = self._uploaded = 0
        commands = []
        if encoder is not None:
            finished = lib.wgpuCommandEncoderFinish(encoder, ffi.NULL)
            commands.append(native.owned(finished, lib.wgpuCommandBufferRelease))
            lib.wgpuCommandEncoderRelease(encoder)
        try:
            self.gpu.check()
            lib.wgpuQueueSubmit(self.gpu.queue, len(commands), commands)
        finally:
            self.submitted += 1
            self._watch()
        self.gpu.check()

    def _watch(self) -> None:
        self._on_done.userdata1 = cast("void *", self.submitted)
        lib.wgpuQueueOnSubmittedWorkDone(self.gpu.queue, self._on_done[0])

    def _note_done(self, status: int, message: Any, batch: Any, _: Any) -> None:
        self._finished = max(self._finished, int(cast("uintptr_t", batch)))


_yield_processor = getattr(os, "sched_yield", lambda: time.sleep(0))
