"""PyObjC's Metal over an imitated Apple GPU and an imitated AMD one.

A command buffer runs only when something waits for it. Calls check what Metal's validation does.
"""

import contextlib
import ctypes
import platform
import re
import time
from types import SimpleNamespace

import host
import msl_rules
import numpy as np

COMMITTED, COMPLETED, ERROR = 2, 4, 5
failures = []  # the descriptions with which the next command buffers that have work fail


def error(text):
    return SimpleNamespace(localizedDescription=lambda: text)


class Options:
    version, fast = None, True

    @classmethod
    def new(cls):
        return cls()

    def setLanguageVersion_(self, version):
        assert version in (196608, 196610)
        self.version = version

    def setFastMathEnabled_(self, enabled):
        self.fast = enabled

    def setMathMode_(self, mode):
        self.fast = mode != 0

    def setMathFloatingPointFunctions_(self, functions):
        assert functions == 1


class Buffer:
    def __init__(self, length):
        raw = np.full(length + 256, 0xCD, np.uint8)
        self.bytes = raw[-raw.ctypes.data % 256 :][:length]

    def contents(self):
        return SimpleNamespace(as_buffer=lambda count: self.bytes[:count].data)


class Pipeline:
    """Its entry passes each argument what the argument's attribute asks for."""

    def __init__(self, text):
        signature = re.search(r"kernel void (\w+)\((.*?)\)\n\{", text, re.S)
        self.name, values = signature[1], []
        self.threads = int(re.search(r"max_total_threads_per_threadgroup\((\d+)\)", text)[1])
        self.slots = [int(slot) for slot in re.findall(r"\[\[buffer\((\d+)\)", text)]
        self.takes_threadgroup = "[[threadgroup(0)]]" in text
        for attribute in re.findall(r"\[\[(.*?)\]\]", signature[2]):
            built_in = {
                "buffer(0)": "*(Arguments *)values[0]",
                "threadgroup(0)": "(uint4 *)dynamic_shared",
                "thread_index_in_threadgroup": "stand_in_thread",
                "threadgroup_position_in_grid": "blockIdx",
                "threadgroups_per_grid": "gridDim",
            }
            values.append(built_in.get(attribute) or f"(uchar *)values[{attribute[7:-1]}]")
        text = text.replace("[[threadgroup(0)]]", "")  # the word is a macro here
        text = re.sub(r"^(\s+)threadgroup (\w+ \w+\[)", r"\1static \2", text, flags=re.M)
        text += f"""extern "C" {{
            int stand_in_size = sizeof(Arguments);
            void stand_in_entry(void **values) {{ {self.name}({", ".join(values)}); }}
        }}"""
        self.library = host.load(host.build(text))

    def newFunctionWithName_(self, name):
        return self if name == self.name else None

    def maxTotalThreadsPerThreadgroup(self):
        return self.threads

    def threadExecutionWidth(self):
        return 32


class Encoder:
    def __init__(self, commands):
        self.commands, self.bound, self.length = commands, {}, 0

    def add(self, work):
        assert self.commands.encoder is self
        self.commands.work.append(work)
        self.commands.has_work = True

    def endEncoding(self):
        assert self.commands.encoder is self
        self.commands.encoder = None


class ComputeEncoder(Encoder):
    def setComputePipelineState_(self, pipeline):
        self.pipeline = pipeline

    def setBytes_length_atIndex_(self, data, length, index):
        assert length == len(data) <= 4096
        self.bound[index] = np.frombuffer(data, np.uint8).copy()

    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        assert 0 <= index < 31
        self.bound[index] = buffer.bytes[offset:]

    def setThreadgroupMemoryLength_atIndex_(self, length, index):
        assert index == length % 16 == 0
        self.length = length

    def dispatchThreadgroups_threadsPerThreadgroup_(self, grid, block):
        pipeline, length = self.pipeline, self.length
        bound = [self.bound[slot] for slot in pipeline.slots]
        assert type(grid) is type(block) is tuple and np.prod(block) <= pipeline.threads
        assert bound[0].size == ctypes.c_int.in_dll(pipeline.library, "stand_in_size").value
        assert len({array.ctypes.data for array in bound}) == len(bound), "buffers may not alias"
        assert length or not pipeline.takes_threadgroup
        self.add(
            lambda: host.run(pipeline.library, [a.ctypes.data for a in bound], grid, block, length)
        )


class BlitEncoder(Encoder):
    def copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size_(self, a, start, b, at, size):
        assert not (start | at | size) % 4
        self.add(lambda: np.copyto(b.bytes[at : at + size], a.bytes[start : start + size]))

    def fillBuffer_range_value_(self, buffer, range, value):
        self.add(lambda: buffer.bytes[range[0] : sum(range)].fill(value))


class CommandBuffer:
    def __init__(self, queue):
        self.queue = queue
        self.work, self.encoder, self.state, self.failure = [], None, 0, None
        self.has_work, self.asked, self.end = False, False, 0.0

    def begin(self, kind):
        assert self.encoder is None and not self.state
        self.encoder = kind and kind(self)
        return self.encoder

    def computeCommandEncoder(self):
        return self.begin(ComputeEncoder)

    def blitCommandEncoder(self):
        return self.begin(BlitEncoder)

    def encodeSignalEvent_value_(self, event, value):
        self.begin(None)
        assert value > max(event, default=0)
        event[value] = self

    def encodeWaitForEvent_value_(self, event, value):
        self.begin(None)
        self.work.append(event[value].waitUntilCompleted)

    def commit(self):
        self.begin(None)
        self.state = COMMITTED
        self.queue.committed.append(self)

    def waitUntilCompleted(self):
        with host.lock:
            assert self.state, "this would wait for ever"
            while self.state == COMMITTED:
                self.queue.committed.pop(0).run()

    def run(self):
        self.failure = failures.pop() if failures and self.has_work else None
        while self.work and not self.failure:
            self.work.pop(0)()
        self.state = ERROR if self.failure else COMPLETED
        self.end = time.perf_counter() * self.has_work

    def status(self):
        if self.asked:
            self.waitUntilCompleted()
        self.asked = True
        return self.state

    def error(self):
        return self.failure and error(self.failure)

    def GPUEndTime(self):
        assert self.state >= COMPLETED
        return self.end


class CommandQueue:
    def __init__(self):
        self.committed = []

    def commandBuffer(self):
        return CommandBuffer(self)


class Device:
    def __init__(self, apple):
        self.apple = apple

    def name(self):
        return "Stand-in M2" if self.apple else "Stand-in Radeon"

    def hasUnifiedMemory(self):
        return True  # so that the first is the default

    def supportsFamily_(self, family):
        return self.apple and family == 1007

    def recommendedMaxWorkingSetSize(self):
        return 8 << 30

    def maxBufferLength(self):
        return 4 << 30

    def maxThreadgroupMemoryLength(self):
        return 32 << 10

    def maxThreadsPerThreadgroup(self):
        return SimpleNamespace(width=1024, height=1024, depth=1024)

    def newBufferWithLength_options_(self, length, options):
        return Buffer(length) if length < 1 << 30 else None

    def newCommandQueue(self):
        return CommandQueue()

    def newEvent(self):
        return {}  # the command buffer that signals each value

    def newLibraryWithSource_options_error_(self, source, options, out):
        assert out is None and options.version and not options.fast
        host.keep(source, ".metal")
        if faults := msl_rules.faults(source, self.apple):
            return None, error("\n".join(faults))
        try:
            return Pipeline(source), error("warning: unused variable")
        except host.BuildError as failure:
            return None, error(str(failure))

    def newComputePipelineStateWithFunction_error_(self, function, out):
        return function, None


CONSTANTS = {
    "MTLCommandBufferStatusCompleted": COMPLETED,
    "MTLCommandBufferStatusError": ERROR,
    "MTLGPUFamilyApple7": 1007,
    "MTLMathFloatingPointFunctionsPrecise": 1,
    "MTLMathModeSafe": 0,
    "MTLResourceStorageModePrivate": 32,
    "MTLResourceStorageModeShared": 0,
}


def install(backend):
    platform.mac_ver = lambda: ("15.1", ("", "", ""), "arm64")
    devices = [Device(True), Device(False)]
    host.module("objc", {"autorelease_pool": contextlib.nullcontext})
    host.module(
        "Metal", {"MTLCompileOptions": Options, "MTLCopyAllDevices": lambda: devices, **CONSTANTS}
    )
