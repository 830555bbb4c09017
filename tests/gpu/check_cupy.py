"""The driver that cuda and rocm share."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td


@td.kernel
def increment(x):
    x[td.global_idx.x] += 1


def foreign(array, **changes):
    """Another library's array, which has only the CUDA array interface."""
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | changes)


class Tensor:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.stream = options["stream"]
        return self.array.__dlpack__(**options)


def test_the_cuda_array_interface_shares_memory():
    x = td.asarray(np.arange(8, dtype=np.int32))
    increment[1, 4](foreign(x[::-2]))
    assert_array_equal(x.numpy(), [0, 2, 2, 4, 4, 6, 6, 8])
    assert td.asarray(foreign(x[:0])).shape == (0,)
    assert not hasattr(td.zeros(1, td.bfloat16), "__cuda_array_interface__")
    assert not hasattr(x.to("cpu"), "__cuda_array_interface__")
    with pytest.raises(td.ArgumentError, match="read-only"):
        increment[1, 2](foreign(x.broadcast_to((2, 8))[:, 0]))
    for fault in ({"stream": 0}, {"mask": x}, {"strides": (3,)}, {"typestr": "|S4"}, {"data": 1}):
        with pytest.raises(td.ArgumentError):
            td.asarray(foreign(x, **fault))
    with pytest.raises(td.UnsupportedError, match="No installed plugin"):
        td.asarray(foreign(x, data=(np.zeros(8).ctypes.data, False)))


def test_a_foreign_array_is_found_on_its_device_after_its_stream(second):
    x = td.zeros(4, td.int32, second)
    stream = td.Stream(second)
    shared = foreign(x, stream=stream._queue.native_handle)
    increment[1, 4, stream](x)
    adopted = td.asarray(shared)
    assert adopted.device == second
    assert_array_equal(adopted.numpy(), 1)


def test_a_dlpack_producer_is_told_the_stream():
    tensor = Tensor(td.zeros(4, td.int32))
    with td.Stream() as stream:
        increment[1, 4](tensor)
    assert tensor.stream == stream._queue.native_handle
    assert_array_equal(tensor.array.numpy(), 1)


@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_real_libraries_share_arrays(name):
    library = pytest.importorskip(name) if "Stand-in" not in td.device().name else None
    if library is None or not library.cuda.is_available():
        pytest.skip(f"it needs {name} on a real GPU")
    x = td.zeros(1 << 20, td.int32)
    theirs = library.from_dlpack(x)
    theirs += 1
    increment[1 << 12, 256](theirs)
    assert int(theirs.sum()) == 2 << 20
    assert int(library.asarray(foreign(x)).sum()) == 2 << 20


def test_the_callers_device_stays_current(double, second):
    gpu, seen = double("cupy_double"), []

    def work():
        x = td.zeros(4, td.int32, second)
        increment[1, 4](x)
        seen.extend((x.numpy()[0], gpu.Runtime.getDevice(), gpu.thread.device))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert seen == [1, 0, 0]


def test_a_thread_without_a_context_switches_to_the_first_device_only_once(double):
    if td.device().backend != "cuda":
        pytest.skip("HIP has no contexts")
    gpu, x = double("cupy_double"), td.zeros(4, td.int32)
    increment[1, 4](x).wait()
    gpu.log.clear()
    thread = threading.Thread(target=lambda: [increment[1, 4](x).wait() for _ in range(10)])
    thread.start()
    thread.join()
    assert (gpu.log.count("launchKernel"), gpu.log.count("ctxSetCurrent")) == (10, 1)


def test_host_copies_are_staged_through_pinned_memory_that_is_reused(double, monkeypatch):
    gpu, runtime = double("cupy_double"), td.empty(0, td.uint8).runtime.driver.context.runtime
    data, copy, places = np.arange(9 << 18, dtype=np.int32), runtime.memcpyAsync, set()

    def seen(target, source, size, *rest):
        places.add((gpu.place_of(source, size), gpu.place_of(target, size)))
        copy(target, source, size, *rest)

    monkeypatch.setattr(runtime, "memcpyAsync", seen)
    gpu.log.clear()
    for _ in range(4):
        x = td.asarray(host := data.copy())
        host[:] = -1  # the stand-in has not yet run the copy
        assert_array_equal(x.numpy(), data)
    assert places == {("pinned", td.device().id), (td.device().id, "pinned")}
    assert gpu.log.count("memcpyAsync") >= 24 and gpu.log.count("hostAlloc") <= 8


def test_graphs_and_peer_copies_are_native(double, second):
    gpu, x = double("cupy_double"), td.zeros(4, td.int32)
    with td.capture() as graph:
        increment[1, 4](x)
        increment[1, 4](x)
    graph.replay().wait()
    gpu.log.clear()
    graph.replay()
    assert_array_equal(x.to(second).numpy(), 4)
    launch = "graphLaunch" if td.device().backend == "cuda" else "launchKernel"
    made = {"graphLaunch", "launchKernel", "memcpyPeerAsync"} & set(gpu.log)
    assert made == {launch, "memcpyPeerAsync"}


def test_a_graph_that_the_driver_refuses_runs_launch_by_launch(double, monkeypatch):
    x = td.zeros(4, td.int32)
    with td.capture() as graph:
        increment[1, 4](x)
        increment[1, 4](x)
    monkeypatch.setitem(double("cupy_double").faults, "graphInstantiate", 801)
    graph.replay()
    assert_array_equal(x.numpy(), 2)


def test_the_drivers_errors_become_treadles(double):
    faults, x = double("cupy_double").faults, td.zeros(4, td.int32)
    increment[1, 4](x).wait()
    faults["launchKernel"] = 701
    with pytest.raises(td.LaunchError, match="smaller block"):
        increment[1, 4](x)
    assert_array_equal(x.numpy(), 1)
    with pytest.raises(td.OutOfMemoryError):
        td.empty(5 << 30, td.uint8)
    event = increment[1, 4](x)
    faults.update(eventSynchronize=700, eventQuery=700)  # a wait polls if a signal has a handler
    with pytest.raises(td.TreadleError, match="A kernel crashed"):
        event.wait()
    faults.clear()


def test_a_grid_beyond_the_devices_is_refused():
    grid = (1, 65536) if td.device().backend == "cuda" else 2**25
    x = td.zeros(256, td.int32)
    for _ in range(4):  # a repeated launch takes another way
        with pytest.raises(td.LaunchError, match="another axis"):
            increment[grid, 256](x)
        increment[1, 256](x)
    assert x.numpy().tolist() == [4] * 256
