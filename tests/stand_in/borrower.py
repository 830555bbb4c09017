"""A little of CuPy's and PyTorch's int32 vectors, whose work is queued in the stand-in's streams.

As the real ones do, they let go of memory when they die, with their work still queued, and give
their own to the next vector of the same stream. No code of either library runs here.
"""

import ctypes
import sys
from collections import defaultdict
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import FunctionType, SimpleNamespace

import cupy_double
import host
import numpy as np

from treadle.runtime.formats import dlpack

runtime = sys.modules["cupy_backends.cuda.api.runtime"]
_cache = defaultdict(list)  # addresses, by stream and size


def view(address, size):
    return np.ctypeslib.as_array((ctypes.c_int32 * size).from_address(address))


class CurrentStream:
    def __init__(self, api, capture_mode):
        self.ptr, self._api, self._capture_mode = 0, api, capture_mode

    @contextmanager
    def use(self, handle):
        previous, self.ptr = self.ptr, handle
        try:
            yield
        finally:
            self.ptr = previous

    def is_capturing(self):
        return self._api.streamIsCapturing(self.ptr)

    @contextmanager
    def capture(self):
        """Gives a function that replays it. PyTorch begins by synchronising the device."""
        runtime.deviceSynchronize()
        with self.use(runtime.streamCreateWithFlags(1)):
            self._api.streamBeginCapture(self.ptr, self._capture_mode)
            try:
                yield lambda: runtime.graphLaunch(graph, self.ptr)
            finally:
                graph = self._api.streamEndCapture(self.ptr)


class _Block:
    def __init__(self, stream, size):
        self.spare = _cache[stream, size]
        self.address = self.spare.pop() if self.spare else runtime.malloc(4 * size)

    def __del__(self):
        if hasattr(self, "address"):
            self.spare.append(self.address)


class _Vector:
    def __init__(self, address, size, owner=None):
        self._address, self.shape, self.nbytes, self._owner = address, (size,), 4 * size, owner

    def _add(self, number, out):
        source, target = view(self._address, *self.shape), view(out._address, *self.shape)
        with host.lock:
            cupy_double.stream_at(self.current.ptr).add(lambda: np.add(source, number, out=target))
        return out

    def __add__(self, number):
        block = _Block(self.current.ptr, *self.shape)
        return self._add(number, type(self)(block.address, *self.shape, block))

    def __iadd__(self, number):
        return self._add(number, self)

    def tolist(self):
        runtime.streamSynchronize(self.current.ptr)
        return view(self._address, *self.shape).tolist()

    def __dlpack_device__(self):
        return dlpack.ROCM if runtime.is_hip else dlpack.CUDA, 0

    def __dlpack__(self, stream, max_version, copy):
        event = runtime.eventCreateWithFlags(2)
        runtime.eventRecord(event, self.current.ptr)
        runtime.streamWaitEvent(stream, event)
        device = self.__dlpack_device__()
        tensor = dlpack.DLTensor(self._address, self.shape, (1,), "int32", device, False)
        return dlpack.export(tensor, self, max_version)

    @classmethod
    def _from_dlpack(cls, array):
        # Treadle tells PyTorch by the name of the module that calls it.
        ask = FunctionType(_ask.__code__, {"__name__": cls._importer})
        capsule = ask(array, cls.current.ptr or (0 if runtime.is_hip else 1))
        tensor, owner = dlpack.consume(SimpleNamespace(__dlpack__=lambda **options: capsule))
        return cls(tensor.pointer, *tensor.shape, owner)


def _ask(array, stream):
    return array.__dlpack__(stream=stream, max_version=(1, 0))


class ndarray(_Vector):
    current, _importer = CurrentStream(runtime, runtime.streamCaptureModeRelaxed), "__main__"
    dtype, itemsize, strides = np.dtype("int32"), 4, (4,)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._address, device_id=0)


class Tensor(_Vector):
    current = CurrentStream(cupy_double.Runtime, runtime.streamCaptureModeGlobal)  # not by CuPy
    _importer = "torch.utils.dlpack"
    dtype, is_cuda, is_cpu, requires_grad, _is_neg, _version = "int32", True, False, False, False, 0

    def stride(self):
        return (1,)

    def data_ptr(self):
        return self._address

    def get_device(self):
        return 0

    def is_neg(self):
        return self._is_neg

    def _neg_view(self):
        negated = Tensor(self._address, *self.shape, self)
        negated._is_neg = True
        return negated

    def is_contiguous(self):
        return True

    def is_complex(self):
        return False

    def is_inference(self):
        return False


def _increment_version(tensor):
    tensor._version += 1


def _cupy():
    current = ndarray.current
    cuda = SimpleNamespace(
        Stream=lambda non_blocking: current.use(runtime.streamCreateWithFlags(1)),
        get_current_stream=lambda device_id=-1: current,
    )
    return SimpleNamespace(ndarray=ndarray, from_dlpack=ndarray._from_dlpack, cuda=cuda)


def _torch():
    current = Tensor.current
    return SimpleNamespace(
        Tensor=Tensor,
        from_dlpack=Tensor._from_dlpack,
        is_grad_enabled=lambda: True,
        autograd=SimpleNamespace(graph=SimpleNamespace(increment_version=_increment_version)),
        nn=SimpleNamespace(Parameter=type("Parameter", (Tensor,), {})),
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda device: current.ptr),
        cuda=SimpleNamespace(
            Stream=lambda: runtime.streamCreateWithFlags(1),
            stream=current.use,
            is_initialized=lambda: True,
            is_current_stream_capturing=current.is_capturing,
        ),
    )


def install(name, monkeypatch):
    """Takes the library's place until the test ends. Gives the module and its current stream."""
    runtime.setDevice(0)
    module, kind = (_cupy(), ndarray) if name == "cupy" else (_torch(), Tensor)
    module.__spec__ = ModuleSpec(name, None)
    monkeypatch.setitem(sys.modules, name, module)
    return module, kind.current
