"""A provider that queues another library's call, from stable names alone. NumPy is the vendor."""

import ctypes

import numpy as np
import pytest

from treadle import blas
from treadle.blas.provider import Encoding, Provider, plan_finish, plugins
from treadle.compiler import thread_idx
from treadle.core import KernelError, hookimpl
from treadle.runtime import Stream, asarray, capture, kernel, synchronize, zeros
from treadle.runtime.extend import submit_external, temporary


def matrix_at(address, shape):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), shape)


class Vendor(Provider):
    TREADLE_PLUGIN_API = 1
    name, priority, vendor = "numpy", 20, True

    def __init__(self):
        self.calls, self.error = 0, None

    @hookimpl
    def treadle_blas_providers(self, runtime):
        return [self]

    def matmul(self, problem):
        m, n, k = problem.m, problem.n, problem.k
        if (problem.a.strides, problem.b.strides, problem.encoding) != ((k, 1), (n, 1), Encoding()):
            return None
        finish = plan_finish(problem)

        def multiply(stream, addresses):
            assert stream is None
            if self.error:
                raise self.error
            self.calls += 1
            a, b, sums = map(matrix_at, addresses, [(m, k), (k, n), (m, n)])
            np.matmul(a, b, out=sums)

        def run(a, b, group_scales, zero_points, *rest):
            sums = temporary(a.runtime, (m, n), np.float32)
            submit_external("numpy", multiply, [a, b], [sums])
            finish(sums, *rest)

        return run


@pytest.fixture
def vendor(cpu):
    plugins.register("test", vendor := Vendor())
    yield vendor
    plugins.unregister("test")


@kernel
def fill_slowly(x, value, rounds):
    total = np.float32(0)
    for _ in range(rounds):
        total = total / 2 + value / 2
    x[thread_idx.x // x.shape[1], thread_idx.x % x.shape[1]] = total


def test_the_portable_kernel_finishes_the_vendors_product(cpu, vendor):
    a, b, bias, c = cpu.normal(3, 5), cpu.normal(5, 4), cpu.normal(4), cpu.normal(3, 4)
    result = blas.matmul(a, b, bias=bias, c=c, alpha=2, beta=3, activation="relu")
    cpu.check(result, np.maximum(2 * a @ b + 3 * c + bias, 0))
    assert (blas.last_provider(), vendor.calls) == ("numpy", 1)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_it_waits_for_earlier_work_on_any_stream(vendor, elsewhere):
    a = zeros((2, 2), np.float32)
    for value in (1.0, 2.0):  # the second time, nothing is compiled in between
        fill_slowly[1, 4, Stream() if elsewhere else None](a, value, 5_000_000)
        result = blas.matmul(a, a)
        a.fill(0)
        assert result.tolist() == [[2 * value**2] * 2] * 2


def test_a_graph_calls_it_at_each_replay(cpu, vendor):
    a, b = asarray(cpu.normal(4, 4)), cpu.normal(4, 4)
    on_device = asarray(b)
    with capture() as graph:
        result = blas.matmul(blas.matmul(a, on_device), on_device)
    assert vendor.calls == 0
    for stream in (None, Stream()):
        a.copy_from(values := cpu.normal(4, 4))
        graph.replay(stream)
        cpu.check(result, values @ b @ b)
    assert vendor.calls == 4


@pytest.mark.unsanitized("its kernel faults on purpose")
@pytest.mark.parametrize("in_graph", [False, True])
def test_a_failure_passes_through_it(vendor, in_graph):
    a = zeros((2, 2), np.float32)

    def work():
        fill_slowly[1, 5](a, 1.0, 100)
        return blas.matmul(a, a)

    with capture() as graph:
        result = work()
    with pytest.raises(KernelError, match="out of bounds"):
        if in_graph:
            graph.replay()
        else:
            result = work()
        result.numpy()
    assert vendor.calls == 0


def test_the_vendors_error_reaches_the_caller_and_work_goes_on(vendor):
    a = asarray(np.ones((2, 2), np.float32))
    vendor.error = OSError("no licence")
    with pytest.raises(OSError, match="no licence"):
        blas.matmul(a, a)
    vendor.error = None
    assert blas.matmul(a, a).tolist() == [[2, 2], [2, 2]]
    synchronize()
