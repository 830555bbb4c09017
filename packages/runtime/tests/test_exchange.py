import gc
import weakref

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import core
from treadle import runtime as td
from treadle.core import ArgumentError, KernelError, TreadleError, as_dtype
from treadle.runtime.arrays import exchange
from treadle.runtime.formats import dlpack
from treadle.runtime.formats.host import bytes_at


@td.kernel
def double(x):
    i = tc.global_idx.x
    if i < x.size:
        x[i] *= 2


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_host_data_is_copied_in_and_out(runtime):
    host = np.ones(3, np.float32)
    array = td.asarray(host)
    host[:] = array.numpy()[:] = np.asarray(array)[:] = 5
    assert array.tolist() == [1, 1, 1]
    assert td.asarray(array) is array and not td.asarray(array, copy=True)._overlaps(array)
    assert np.asarray(array, np.int8).dtype == np.int8


@pytest.mark.unsanitized("it needs a launch that does not wait")
@pytest.mark.parametrize("share", [td.from_dlpack, lambda x: td.asarray(x, copy=False)])
def test_numpy_memory_is_shared_on_request_and_kept_until_work_retires(cpu, share):
    host = np.ones(1 << 21, np.float32)
    array, owner = share(host[::-2]), weakref.ref(host)
    double[1 << 12, 256](array).wait()
    assert host[:2].tolist() == [1, 2]
    event = double[1 << 12, 256](array)
    del host, array
    gc.collect()
    assert owner() is not None
    event.wait()
    assert owner() is None


@pytest.mark.parametrize(
    "share", [np.from_dlpack, lambda a: a.numpy(copy=False), lambda a: np.asarray(a, copy=False)]
)
def test_numpy_sees_finished_work_and_keeps_the_memory(cpu, share):
    array = td.full(1 << 21, 1.0)
    double[1 << 13, 256](array)
    host = share(array[::-1])
    assert (host == 2).all()
    array[0] = 7
    td.synchronize()
    del array
    other = td.zeros(1 << 21)
    assert (other[0].item(), host[-1]) == (0, 7)


@pytest.mark.unsanitized("it expects a fault after the launch has returned")
def test_a_failure_is_raised_rather_than_exported(cpu):
    @td.kernel
    def overrun(x):
        x[x.size] = 0

    array = td.zeros(1)
    overrun[1, 1](array)
    with pytest.raises(KernelError):
        np.from_dlpack(array)


def test_read_only_memory_stays_so(cpu):
    host = np.ones(3, np.float32)
    host.flags.writeable = False
    array = td.from_dlpack(host)
    assert not array.writable and not np.from_dlpack(array).flags.writeable
    with pytest.raises(ArgumentError, match="read-only"):
        double[1, 3](array[1:])


def test_sharing_that_would_need_a_copy_is_refused(cpu, shared_stand_in):
    host, remote = np.ones(3, np.float32), td.full(3, 2.0, device=shared_stand_in)
    for action in [
        lambda: td.asarray([1.0], copy=False),
        lambda: td.asarray(host, dtype=np.int32, copy=False),
        lambda: td.asarray(td.zeros(1), dtype=np.int32, copy=False),
        lambda: td.asarray(np.zeros(9, np.uint8)[1:].view(np.float32), copy=False),
        lambda: td.asarray(host, shared_stand_in, copy=False),
        lambda: td.asarray(remote, "cpu", copy=False),
        lambda: td.from_dlpack([1.0]),
        lambda: remote.numpy(copy=False),
        lambda: np.from_dlpack(remote),
    ]:
        with pytest.raises(TreadleError):
            action()
    assert np.from_dlpack(remote, device="cpu").tolist() == [2, 2, 2]


class DeviceTensor:
    """Another library's array on a device whose memory happens to be the host's."""

    def __init__(self, values):
        self.values, self.streams = values, []

    def __dlpack_device__(self):
        return dlpack.CUDA, 7

    def __dlpack__(self, stream=None, max_version=None, copy=None):
        self.streams.append(stream)
        place = self.values.ctypes.data, self.values.shape, (1,), "float32", (dlpack.CUDA, 7)
        return dlpack.export(dlpack.DLTensor(*place), self.values, max_version)


def test_device_tensors_choose_their_device_and_are_told_its_stream(stand_in, monkeypatch):
    tensor = DeviceTensor(np.ones(3, np.float32))
    with pytest.raises(TreadleError, match="No installed plugin"):
        monkeypatch.setattr(core, "devices", list)
        double[1, 3](tensor)
    device = stand_in(
        dlpack_device=(dlpack.CUDA, 7),
        address=lambda memory: memory["bytes"].ctypes.data,
        adopt=lambda address, nbytes: {"bytes": bytes_at(address, nbytes, None)},
    )
    monkeypatch.setattr(core, "devices", lambda: [device])
    td.current_stream(device)._queue.native_handle = 42
    assert double[1, 3](tensor).device == device
    assert (tensor.values.tolist(), tensor.streams) == ([2, 2, 2], [42])
    array = td.from_dlpack(tensor)
    double[1, 3](array)
    assert dlpack.consume(array)[0].pointer == tensor.values.ctypes.data and tensor.values[0] == 4


def test_operands_meet_on_one_runtime(runtime):
    own, host = td.zeros(2), np.ones(2, np.float32)
    first, nothing, second = exchange.operands(host, None, own)
    assert (first.runtime, nothing, first.tolist()) == (runtime, None, [1, 1]) and second is own


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "int64"])
def test_torch_tensors_are_arguments(runtime, torch, name):
    whole = torch.arange(6.0).to(getattr(torch, name))
    for _ in range(2):
        double[1, 32](whole[1::2])
    assert whole.float().tolist() == [0, 4, 2, 12, 4, 20]
    assert td.asarray(whole).dtype == as_dtype(name)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "bool"])
def test_torch_shares_memory_both_ways(cpu, torch, name):
    tensor = torch.zeros((2, 3), dtype=getattr(torch, name))
    array = td.from_dlpack(tensor.T)
    array[2] = 1
    back = torch.from_dlpack(array)
    assert back.data_ptr() == tensor.data_ptr() and back.stride() == (1, 3)
    assert tensor.float().tolist() == [[0, 0, 1]] * 2


def test_torch_is_spared_the_negative_strides_that_abort_it(cpu, torch):
    with pytest.raises(BufferError, match="negative stride"):
        torch.from_dlpack(td.zeros(3)[::-1])


def test_a_tensor_that_needs_gradients_is_refused(cpu, torch):
    with pytest.raises(ArgumentError, match="detach"):
        double[1, 1](torch.ones(1, requires_grad=True))


def test_a_parameter_is_taken_where_no_gradient_is_recorded(runtime, torch):
    weight = torch.nn.Parameter(torch.ones(2))
    with torch.no_grad():
        double[1, 2](weight)
    assert weight.tolist() == [2, 2]


def test_a_backward_pass_refuses_values_that_a_kernel_overwrote(runtime, torch):
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    for _ in range(2):  # the second launch is a cached one
        loss = (weight * x).sum()
        double[1, 1](x[1:])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_tensor_made_for_inference_can_be_written(runtime, torch):
    with torch.inference_mode():
        x = torch.ones(2)
    double[1, 2](x)
    assert x.tolist() == [2, 2]


def test_an_expanded_tensor_is_read_only(runtime, torch):
    gradient = torch.ones(1).expand(3)  # what sum() hands to a backward function
    with pytest.raises(ArgumentError, match="broadcast"):
        double[1, 3](gradient)
    assert td.asarray(gradient).tolist() == [1, 1, 1]
    double[1, 1](gradient[:1])
    assert gradient.tolist() == [2, 2, 2]


def test_floats_of_any_container_saturate_integers_or_are_refused(cpu):
    floats = np.array([1e20, np.nan, -2.5])

    class Series:
        def __array__(self, dtype=None, copy=None):
            return floats

    for source in (floats, memoryview(floats), Series()):
        assert td.asarray(source, dtype=np.int32).tolist() == [2**31 - 1, 0, -2]
    for source in ([floats], floats.tolist(), [np.array([2**40])]):
        with pytest.raises(ArgumentError, match="Cannot convert this list to int32"):
            td.asarray(source, dtype=np.int32)
    assert td.asarray([2**64 - 1, 2.5], dtype=np.uint64).tolist() == [2**64 - 1, 2]
    assert td.asarray([floats[2:]], dtype=np.int32).tolist() == [[-2]]
