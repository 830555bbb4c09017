"""CuPy's low-level modules over two imitated GPUs.

A stream does its work only when something waits for it, so a missing wait gives wrong results.
That goes for the default stream too, which no other waits for unless it is told to.
Calls also check the rules of the real ones: the current device, pinned memory, limits, captures.
"""

import ctypes
import functools
import itertools
import os
import re
import threading
import time
from collections import deque
from types import SimpleNamespace

import host

DEVICES = 2
SHARED_BYTES = {False: 227 << 10, True: 64 << 10}
_CONTEXTS = 0xC000
_handles = itertools.count(0x1000, 16)
_libc = ctypes.CDLL(None)
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.aligned_alloc.argtypes = ctypes.c_size_t, ctypes.c_size_t
_libc.free.argtypes = (ctypes.c_void_p,)

objects = {}  # streams, events, modules and graphs, by handle
memory = {}  # by address: the size, and the device or "pinned"
log = deque(maxlen=10000)  # the names of the latest calls
faults = {}  # by a call's name, the status with which it fails next
captures = {}  # by the stream that began each

# These break a capture in the global mode, which is PyTorch's. CUDA publishes no full list.
_UNSAFE_IN_CAPTURE = {
    *("malloc", "hostAlloc", "free", "freeHost", "moduleUnload", "graphExecDestroy"),
    *("eventQuery", "eventSynchronize", "streamSynchronize", "deviceSynchronize"),
}
_NOT_ON_HIP = {"streamBeginCapture", "streamEndCapture", "streamIsCapturing"}  # CuPy refuses them


class _Thread(threading.local):
    device = 0  # as `setDevice` left it
    context = 0
    stream = 0  # CuPy's current one


thread = _Thread()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"driver status {status}")
        self.status = status


def current():
    if Runtime.is_hip:
        return thread.device
    assert thread.context, "this call would start a context on the thread's default device"
    return thread.context - _CONTEXTS


def add(thing):
    handle = next(_handles)
    objects[handle] = thing
    return handle


def on_device(handle):
    assert objects[handle].device == current(), "the handle is of another device"
    return objects[handle]


def place_of(address, size=1):
    for start, (length, place) in list(memory.items()):
        if start <= address and address + size <= start + length:
            return place
    return None


class Stream:
    def __init__(self):
        self.device, self.work, self.queued, self.captured = current(), deque(), 0, None

    def add(self, work):
        if self.captured is not None:
            self.captured.work.append(work)
        else:
            self.work.append(work)
            self.queued += 1

    def run(self, until=None):
        while self.queued - len(self.work) < (self.queued if until is None else until):
            self.work.popleft()()


@functools.cache
def default_stream(device, thread_id):
    return add(Stream())


def resolved(handle):
    """0 and 1 name the device's default stream, and 2 the thread's."""
    if handle > 2:
        return handle
    return default_stream(current(), threading.get_ident() if handle == 2 else None)


def stream_at(handle):
    return on_device(resolved(handle))


def _break(capture, status):
    capture.is_broken = True
    raise CUDARuntimeError(status)


def _outside_capture(event):
    if objects[event].captured:
        _break(objects[event].captured, 907)
    return objects[event]


def _allocate(size, place):
    if size > 1 << 32:
        raise CUDARuntimeError(2)
    address = _libc.aligned_alloc(256, -(-size // 256) * 256)
    ctypes.memset(address, 0xCD, min(size, 4 << 20))
    memory[address] = size, place
    return address


class Runtime:
    """cupy_backends.cuda.api.runtime"""

    is_hip = False
    CUDARuntimeError = CUDARuntimeError
    eventDefault, eventDisableTiming, hostAllocDefault, streamNonBlocking = 0, 2, 0, 1
    hostAllocMapped = 2
    memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3
    streamCaptureModeGlobal, streamCaptureModeRelaxed = 0, 2

    def check_status(status):
        if status:
            raise CUDARuntimeError(status)

    def runtimeGetVersion():
        return 70000000

    def getDeviceCount():
        return DEVICES

    def getDevice():
        return thread.context - _CONTEXTS if thread.context else thread.device

    def setDevice(device):
        thread.device, thread.context = device, _CONTEXTS + device

    def deviceGetPCIBusId(device):
        return f"0000:C{device}:00.0"

    def getDeviceProperties(device):
        properties = {
            "name": b"Stand-in",
            "totalGlobalMem": 8 << 30,
            "sharedMemPerBlock": 48 << 10,
            "maxThreadsPerBlock": 1024,
            "maxThreadsDim": (1024, 1024, 64),
            "maxGridSize": (2**31 - 1, 65535, 65535),
            "multiProcessorCount": 4 if Runtime.is_hip else 1,
            "cooperativeLaunch": 1,
            "integrated": 0,
            "major": 9,
            "minor": 4,
        }
        if not Runtime.is_hip:
            return properties | {"sharedMemPerBlockOptin": SHARED_BYTES[False]}
        architecture = (b"gfx942:sramecc+:xnack-", b"gfx1100")[device]
        return properties | {"sharedMemPerBlock": SHARED_BYTES[True], "gcnArchName": architecture}

    def deviceCanAccessPeer(device, peerDevice):
        return 1

    def deviceEnablePeerAccess(peerDevice):
        assert peerDevice != current()

    def malloc(size):
        return _allocate(size, current())

    def hostAlloc(size, flags):
        return _allocate(size, "pinned")

    def deviceSynchronize():
        for stream in [each for each in list(objects.values()) if isinstance(each, Stream)]:
            stream.run()

    def free(ptr):
        Runtime.deviceSynchronize()
        del memory[ptr]
        _libc.free(ptr)

    def freeHost(ptr):
        Runtime.free(ptr)

    def pointerGetAttributes(ptr):
        place = place_of(ptr)
        if place is None and Runtime.is_hip:
            raise CUDARuntimeError(1)
        found = isinstance(place, int)
        return SimpleNamespace(device=place if found else -2, devicePointer=ptr * found)

    def memcpyAsync(dst, src, size, kind, stream):
        here = current()
        expected = {1: (here, "pinned"), 2: ("pinned", here), 3: (here, here)}[kind]
        assert (place_of(dst, size), place_of(src, size)) == expected
        stream_at(stream).add(lambda: ctypes.memmove(dst, src, size))

    def memcpyPeerAsync(dst, dstDevice, src, srcDevice, size, stream):
        assert (place_of(dst, size), place_of(src, size)) == (dstDevice, srcDevice)
        stream_at(stream).add(lambda: ctypes.memmove(dst, src, size))

    def streamCreateWithFlags(flags):
        return add(Stream())

    def streamDestroy(stream):
        objects.pop(stream).run()

    def streamSynchronize(stream):
        objects[resolved(stream)].run()

    def streamWaitEvent(stream, event, flags=0):
        if objects[event].captured:  # the stream joins that capture
            stream_at(stream).captured = objects[event].captured
        else:
            stream_at(stream).add(objects[event].finish)

    def streamBeginCapture(stream, mode=streamCaptureModeRelaxed):
        capture = SimpleNamespace(device=current(), work=[], mode=mode, is_broken=False)
        captures[stream] = on_device(stream).captured = capture

    def streamIsCapturing(stream):
        return stream_at(stream).captured is not None

    def streamEndCapture(stream):
        capture = captures.pop(stream)
        for each in list(objects.values()):
            if isinstance(each, Stream) and each.captured is capture:
                each.captured = None
        if capture.is_broken:
            raise CUDARuntimeError(901)
        return add(capture)

    def graphInstantiate(graph):
        return add(on_device(graph))

    def graphLaunch(graphExec, stream):
        for work in on_device(graphExec).work:
            stream_at(stream).add(work)

    def graphDestroy(graph):
        del objects[graph]

    def graphExecDestroy(graphExec):
        del objects[graphExec]

    def eventCreateWithFlags(flags):
        return add(SimpleNamespace(device=current(), timed=not flags))

    def eventDestroy(event):
        del objects[event]

    def eventRecord(event, stream):
        event, stream = on_device(event), stream_at(stream)
        event.captured = stream.captured
        event.times, event.asked = (times := []), False  # an earlier record may still be queued
        stream.add(lambda: times.append(time.perf_counter()))
        event.finish = functools.partial(stream.run, stream.queued)

    def eventQuery(event):
        event = _outside_capture(event)
        if event.asked:
            event.finish()
        event.asked = True
        return 0 if event.times else 600

    def eventSynchronize(event):
        _outside_capture(event).finish()

    def eventElapsedTime(start, end):
        assert objects[start].timed and objects[end].timed
        return 1e3 * (objects[end].times[0] - objects[start].times[0])


class Driver:
    """cupy_backends.cuda.api.driver. CuPy's HIP build leaves out contexts and attributes."""

    CUDADriverError = CUDADriverError
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8

    def ctxGetCurrent():
        assert not Runtime.is_hip
        return thread.context

    def ctxSetCurrent(ctx):
        assert not Runtime.is_hip
        thread.context = ctx

    def moduleLoadData(image):
        return add(SimpleNamespace(device=current(), library=host.load(image), allowed=None))

    def moduleUnload(module):
        del objects[module]

    def moduleGetFunction(module, funcname):
        if not hasattr(on_device(module).library, funcname):
            raise CUDADriverError(500)
        return module

    def funcGetAttribute(attribute, f):
        assert attribute == Driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        return ctypes.c_int.in_dll(objects[f].library, "stand_in_shared_bytes").value

    def funcSetAttribute(f, attribute, value):
        assert not Runtime.is_hip and attribute == 8
        if Driver.funcGetAttribute(1, f) + value > SHARED_BYTES[False]:
            raise CUDADriverError(1)
        on_device(f).allowed = value

    def occupancyMaxActiveBlocksPerMultiprocessor(func, blockSize, dynamicSMemSize):
        return 1

    def launchCooperativeKernel(
        f,
        grid_dim_x,
        grid_dim_y,
        grid_dim_z,
        block_dim_x,
        block_dim_y,
        block_dim_z,
        shared_mem_bytes,
        stream,
        kernel_params,
    ):
        """Blocks run one after another here, so only a grid of one can wait for itself."""
        grid, block = (grid_dim_x, grid_dim_y, grid_dim_z), (block_dim_x, block_dim_y, block_dim_z)
        assert grid == (1, 1, 1)
        Driver.launchKernel(f, *grid, *block, shared_mem_bytes, stream, kernel_params, 0)

    def launchKernel(
        f,
        grid_dim_x,
        grid_dim_y,
        grid_dim_z,
        block_dim_x,
        block_dim_y,
        block_dim_z,
        shared_mem_bytes,
        stream,
        kernel_params,
        extra,
    ):
        function, sizes = on_device(f), (ctypes.c_size_t * 1024)()
        unasked = Runtime.getDeviceProperties(0)["sharedMemPerBlock"]
        if shared_mem_bytes > (function.allowed or unasked - Driver.funcGetAttribute(1, f)):
            raise CUDADriverError(1)
        function.library.stand_in_sizes(sizes)
        pointers = ctypes.cast(kernel_params, ctypes.POINTER(ctypes.c_void_p))
        values = [
            ctypes.create_string_buffer(ctypes.string_at(pointers[n], size), size + 16)
            for n, size in enumerate(itertools.takewhile(bool, sizes))
        ]
        shapes = (grid_dim_x, grid_dim_y, grid_dim_z), (block_dim_x, block_dim_y, block_dim_z)

        def run():
            addresses = list(map(ctypes.addressof, values))
            host.run(function.library, addresses, *shapes, shared_mem_bytes)

        stream_at(stream).add(run)


class Compiler:
    """In place of `treadle.cupy.rtc.Compiler`, which other tests run on the real libraries."""

    def __init__(self, path, prefix, product, options):
        self.options = tuple(options)

    def version(self):
        return 0, 0

    def architectures(self):
        return [75, 80, 89, 90]

    def compile(self, text, file="kernel.cu", options=(), expression=""):
        from treadle.core import CompileError
        from treadle.cupy.rtc import Compiled

        text = text.decode()
        if not expression:
            host.keep(text, "." + re.search(r"sm_\d+|gfx\w+", self.options[0])[0])
        sizes = {"char": 1, "short": 2, "long": 8, "double": 8}
        arrays = re.findall(r"^\s*__shared__ [\w ]*?(\w+) \w+\[(\d+)\]", text, re.M)
        shared = sum(sizes.get(type, 4) * int(count) for type, count in arrays)
        if shared > Runtime.getDeviceProperties(0)["sharedMemPerBlock"]:
            raise CompileError("the kernel declares too much shared memory")
        name = expression or re.search(r"td_\w+_entry", text)[0]
        text = f"""#include "cuda_like.h"
            {text.replace("extern __shared__", "extern")}
            extern "C" {{
            int stand_in_shared_bytes = {shared};
            void stand_in_entry(void **values) {{ stand_in_launch({name}, values); }}
            void stand_in_sizes(size_t *sizes) {{ stand_in_measure({name}, sizes); }}
            }}"""
        flags = [option for option in options if option.startswith(("-D", "-I"))]
        if Runtime.is_hip:
            flags.append(f"-DWAVEFRONT={64 if 'gfx9' in self.options[0] else 32}")
        try:
            return Compiled(host.build(text, *flags), "", "stand_in_entry")
        except host.BuildError as error:
            raise CompileError(str(error)) from None


def members(double, error=CUDARuntimeError):
    """Its public members. Each function takes the lock, is logged, and fails when told to."""

    def guarded(name, function):
        @functools.wraps(function)
        def call(*arguments):
            assert os.getpid() == process, "a forked child called the driver"
            if Runtime.is_hip and name in _NOT_ON_HIP:
                raise RuntimeError(f"CuPy has no {name} on ROCm")
            with host.lock:
                log.append(name)
                if name in faults:
                    raise error(faults.pop(name))
                for capture in captures.values() if name in _UNSAFE_IN_CAPTURE else ():
                    if capture.mode == Runtime.streamCaptureModeGlobal:
                        _break(capture, 900)
                return function(*arguments)

        return call

    process = os.getpid()
    found = {name: value for name, value in vars(double).items() if not name.startswith("_")}
    functions = {name: value for name, value in found.items() if hasattr(value, "__code__")}
    return found | {name: guarded(name, function) for name, function in functions.items()}


def install(backend):
    import blas_doubles

    from treadle.cupy import rtc

    Runtime.is_hip = backend == "rocm"
    rtc.Compiler = Compiler
    host.module("cupy", {})
    host.module("cupy_backends.cuda.api.runtime", members(Runtime))
    host.module("cupy_backends.cuda.api.driver", members(Driver, CUDADriverError))
    blas_doubles.install(backend)
    if Runtime.is_hip:
        from treadle_rocm import devices

        devices.ROOT = host.folder() / "root"
        (devices.ROOT / "dev/kfd").mkdir(parents=True, exist_ok=True)
    else:
        import nvidia_doubles

        nvidia_doubles.install()
