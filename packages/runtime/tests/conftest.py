"""Devices to test on: the CPU, and a stand-in for a GPU that exercises `QueueScheduler`.

The stand-in runs kernels with the CPU's code generator, keeps its memory from the host, follows
the status protocol in Python, and runs queued work as late as it may, in a seeded order.
"""

import collections
import ctypes
import itertools
import math
import random
import struct
import threading
import time

import numpy as np
import pytest

from treadle import core
from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.core.hookspecs import plugins as registry
from treadle.runtime import Runtime, driver
from treadle_cpu import abi, codegen, jit
from treadle_cpu.target import host_target


class InjectedError(RuntimeError):
    pass


class Generator(driver.CodeGenerator):
    key = host_target().key

    def generate(self, kernel, aliases):
        generated = codegen.generate(kernel, host_target())
        marks = [[kernel.params.index(p) for p in group] for group in status.poison_words(kernel)]
        info = {
            "scratch": generated.scratch_bytes,
            "marks": marks,
            "tag": kernel.params.index(status.TAG),
            "status": kernel.buffers.index(status.STATUS),
        }
        return driver.Code(generated.text, info)


def bytes_of(region):
    assert region.size > 0 and region.offset + region.size <= len(region.memory["bytes"])
    return region.memory["bytes"][region.offset : region.offset + region.size]


def execute(launch):
    library, interface = launch.program
    info, params = interface.info, launch.params
    words = bytes_of(launch.buffers[info["status"]]).view(np.uint32)
    tag, record = params[info["tag"]], params[info["tag"] + 1]
    read, written = ([params[n] for n in group] for group in info["marks"])
    poisoned = any(words[mark] not in (0, tag) for mark in read)
    if not poisoned:
        fault = np.zeros(abi.FAULT_WORDS, np.uint64)
        addresses = [bytes_of(region).ctypes.data for region in launch.buffers]
        fields = [fault.ctypes.data, addresses[-1], *addresses]
        fields += map(ir.to_bits, interface.params, params)
        packed = struct.pack(f"6i{len(fields)}Q", *launch.grid, launch.shared_bytes, 0, 0, *fields)
        shared = ctypes.create_string_buffer(packed)
        scratch = np.empty(info["scratch"] + launch.shared_bytes + 64, np.uint8)
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)
        start = -(-scratch.ctypes.data // 64) * 64
        function(library.addresses[abi.ENTRY])(shared, start, 0, math.prod(launch.grid))
        if any(shared.raw[abi.FAULTED : abi.FAULTED + 4]) and not words[record + status.CLAIM]:
            poisoned = True
            words[status.FAULT_COUNT] += 1
            words[record : record + 9] = [1, tag, *fault[:7]]
            words[record + status.VALUES : record + status.RECORD_WORDS] = fault[7:].view(np.uint32)
    for mark in written if poisoned else ():
        words[mark] = words[mark] or tag


class Marker(driver.Marker):
    def __init__(self, queue):
        self.queue, self.time = queue, None

    def done(self):
        with self.queue.owner.lock:
            if self.queue.owner.random.random() < 0.3:
                self.wait()
            return self.time is not None

    def wait(self):
        with self.queue.owner.lock:
            while self.time is None:
                self.queue.step()
            self.queue.owner.maybe_fail("wait")


class Queue(driver.Queue):
    def __init__(self, owner):
        self.owner, self.work = owner, collections.deque()
        owner.queues.append(self)

    def step(self):
        self.work[0]()  # it may be a wait, which must stay at the front until it is over
        self.work.popleft()

    def add(self, name, action):
        with self.owner.lock:
            self.owner.maybe_fail(name)
            self.work.append(action)
            eager = self.owner.random.choice(self.owner.queues)
            if eager.work and self.owner.random.random() < 0.4:
                eager.step()

    def launch(self, launch):
        self.add("launch", lambda: execute(launch))

    def write(self, target, data):
        values = np.array(data)
        self.add("write", lambda: np.copyto(bytes_of(target), values))

    def copy(self, target, source):
        self.add("copy", lambda: np.copyto(bytes_of(target), bytes_of(source)))
        return True

    def read(self, source, into):
        with self.owner.lock:
            while self.work:
                self.step()
            into[:] = bytes_of(source).data

    def mark(self, timed):
        marker = Marker(self)
        self.add("mark", lambda: setattr(marker, "time", time.perf_counter()))
        return marker

    def wait_for(self, marker):
        def follow():
            while marker.time is None:
                marker.queue.step()

        self.add("wait_for", follow)

    def close(self):
        assert not self.work


class StandIn(driver.Driver):
    generator = Generator()
    capabilities = driver.Capabilities(int64=True)

    def __init__(self):
        self.lock = threading.RLock()
        self.random = random.Random(0)
        self.queues = []
        self.calls = collections.Counter()
        self.failing = collections.Counter()
        self.live = 0

    def maybe_fail(self, name, error=InjectedError):
        self.calls[name] += 1
        if self.failing[name]:
            self.failing[name] -= 1
            raise error(f"injected failure of {name}")

    def allocate(self, nbytes):
        self.maybe_fail("allocate", MemoryError)
        self.live += nbytes
        return {"bytes": np.full(nbytes, 0xA5, np.uint8)}

    def free(self, memory):
        self.live -= len(memory.pop("bytes"))

    def compile(self, code):
        return jit.compile_object(code.text, host_target())

    def load(self, binary, interface):
        return jit.load_object(binary, [abi.ENTRY]), interface

    def create_queue(self):
        return Queue(self)


class Plugin(driver.Backend):
    TREADLE_PLUGIN_API = 1
    names = (f"standin{number}" for number in itertools.count())

    def __init__(self, attributes):
        self.name = next(self.names)
        self.attributes = attributes

    @core.hookimpl
    def treadle_devices(self):
        return [core.Device(n, "stand-in", self.name, kind="simulator") for n in range(2)]

    @core.hookimpl
    def treadle_backend(self):
        return self

    def generator(self, architecture):
        return Generator()

    def open(self, device):
        opened = StandIn()
        vars(opened).update(self.attributes)
        return opened


@pytest.fixture
def stand_in():
    """Makes a stand-in device whose driver has these attributes."""
    plugins = []

    def make(**attributes):
        plugins.append(Plugin(attributes))
        registry.register(plugins[-1].name, plugins[-1])
        return core.device(plugins[-1].name)

    yield make
    for plugin in plugins:
        registry.unregister(plugin.name)


@pytest.fixture(scope="session")
def shared_plugin():
    """One driver for many tests, so that its kernels are loaded once."""
    return Plugin({})


@pytest.fixture
def shared_stand_in(shared_plugin):
    registry.register(shared_plugin.name, shared_plugin)
    yield core.device(shared_plugin.name)
    registry.unregister(shared_plugin.name)


@pytest.fixture
def cpu():
    with Runtime("cpu") as runtime:
        yield runtime


@pytest.fixture
def queued(shared_stand_in):
    with Runtime(shared_stand_in) as runtime:
        runtime.driver.failing.clear()
        yield runtime


@pytest.fixture(params=["cpu", "queued"])
def runtime(request):
    """A fresh runtime that is current. Leaving it raises any failure that the test overlooked."""
    return request.getfixturevalue(request.param)
