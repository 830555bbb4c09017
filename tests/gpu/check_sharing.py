"""Ordering against another library's streams, and how seldom the host waits.

On a GPU the other library is PyTorch or CuPy. Under the stand-in it is `borrower`'s imitation.
"""

import os
from contextlib import contextmanager, nullcontext
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td


def add(x, y, at):
    y[td.thread_idx.x + at] += x[td.thread_idx.x]


checked, unchecked = td.kernel(add), td.kernel(checked=False)(add)
ADD = "__global__ void add(const int *x, int *y) { y[threadIdx.x] += x[threadIdx.x]; }"


class Library:
    """What the tests ask of it, in a stream that is far behind the host."""

    def __init__(self, name, monkeypatch):
        self.name = name
        if os.environ.get("TREADLE_STAND_IN"):
            self.module, self.current = import_module("borrower").install(name, monkeypatch)
            self.stall = lambda: None  # its streams run only when something waits
            return
        self.module = module = pytest.importorskip(name)
        if not module.cuda.is_available():
            pytest.skip(f"this build of {name} cannot use the GPU")
        large = module.from_dlpack(td.zeros(1 << 28, td.float32))

        def stall():
            for _ in range(50):
                large.__iadd__(1)

        self.stall = stall

    def full(self, value):
        return self.module.from_dlpack(td.full(32, value, td.int32)) + 0

    def side_stream(self):
        cuda = self.module.cuda
        if self.name == "torch":
            return cuda.stream(cuda.Stream())
        return cuda.Stream(non_blocking=True)

    @contextmanager
    def capture(self):
        """Gives a function that replays the graph."""
        if (self.name, td.device().backend) == ("cupy", "rocm"):
            pytest.skip("CuPy cannot capture on ROCm")
        if os.environ.get("TREADLE_STAND_IN"):
            with self.current.capture() as replay:
                yield replay
            return
        cuda = self.module.cuda
        if self.name == "torch":
            with cuda.graph(graph := cuda.CUDAGraph()):
                yield graph.replay
            return
        cuda.runtime.deviceSynchronize()
        with self.side_stream() as stream:
            stream.begin_capture()
            try:
                yield lambda: graph.launch()
            finally:
                graph = stream.end_capture()


@pytest.fixture(params=["cupy", "torch"])
def library(request, monkeypatch):
    return Library(request.param, monkeypatch)


@pytest.fixture(params=["default stream", "side stream"])
def theirs(request, library):
    if request.param == "default stream":
        yield library
        return
    with library.side_stream():
        yield library


@pytest.mark.parametrize("keeps", [False, True])
def test_lent_memory_is_not_overwritten_before_the_borrower_has_read_it(theirs, keeps):
    with td.Runtime():
        for _ in range(2):  # at first, the compilers take longer than the stall
            x = td.full(32, 1, td.int32)
            address, lent = x._address, theirs.module.from_dlpack(x)
            theirs.stall()
            result = lent + 1
            del lent
            if not keeps:
                del x
                x = td.empty(32, td.int32)
                assert x._address == address
            x.fill(7).wait()
            assert result.tolist() == [2] * 32
            del x


def test_a_read_waits_for_the_borrowers_writes(theirs):
    x = td.zeros(32, td.int32)
    lent = theirs.module.from_dlpack(x)
    for total in (1, 2):
        theirs.stall()
        lent += 1
        assert_array_equal(x.numpy(), total)


@pytest.mark.parametrize("kernel", [checked, unchecked], ids=["checked", "unchecked"])
def test_a_launch_is_ordered_with_their_stream_both_ways(theirs, kernel):
    x, y = theirs.full(0), theirs.full(0)
    with td.deferred_faults():
        for turn in range(1, 5):  # the later ones go through a launcher
            theirs.stall()
            x += 1
            event = kernel[1, 32](x, y, 0)
            assert turn < 3 or not event.done
            assert (y + 0).tolist() == [turn * (turn + 1) // 2] * 32


def test_their_allocator_does_not_reuse_an_argument_before_the_kernel_has_read_it(theirs):
    seven, total = theirs.full(7), td.zeros(32, td.int32)
    for _ in range(4):
        x = theirs.full(1)
        theirs.stall()
        unchecked[1, 32](x, total, 0)
        del x
        assert (seven + 0).tolist() == [7] * 32
    assert_array_equal(total.numpy(), 4)


@pytest.mark.parametrize(
    "read", [lambda x: td.asarray(x, copy=True), lambda x: td.xp.abs(x)], ids=["copy", "xp"]
)
def test_they_do_not_overwrite_an_operand_before_it_is_read(theirs, read):
    x, results = theirs.full(0), []
    for _ in range(4):
        theirs.stall()
        results.append(read(x))
        x += 1
    assert x.tolist() == [4] * 32
    assert [result.tolist() for result in results] == [[turn] * 32 for turn in range(4)]


def test_an_imported_array_is_ordered_with_their_stream_both_ways(theirs):
    y, ones = theirs.full(0), td.full(32, 1, td.int32)
    ours = td.from_dlpack(y)
    for turn in range(0, 63, 21):
        theirs.stall()
        y += 10
        assert_array_equal(ours.numpy(), turn + 10)
        theirs.stall()
        y += 10
        unchecked[1, 32](ones, ours, 0)
        assert y.tolist() == [turn + 21] * 32


def test_repeated_calls_on_an_imported_array_stay_ordered(theirs):
    x, results = theirs.full(0), []
    ours = td.from_dlpack(x)
    for _ in range(6):  # the later ones are replayed, and could take the short way
        theirs.stall()
        x += 1
        results.append(td.xp.abs(ours))
    assert x.tolist() == [6] * 32
    assert [result.tolist() for result in results] == [[turn] * 32 for turn in range(1, 7)]


def test_a_replay_on_their_arrays_is_ordered_with_their_stream_both_ways(theirs):
    x, y = theirs.full(0), theirs.full(0)
    with td.capture() as graph:
        unchecked[1, 32](x, y, 0)
        unchecked[1, 32](x, y, 0)
    for turn in range(1, 4):
        theirs.stall()
        x += 1
        graph.replay()
        assert y.tolist() == [turn * (turn + 1)] * 32


def test_a_cpp_kernel_on_their_arrays_is_ordered_with_their_stream(library):
    pytest.importorskip("clang.cindex")
    kernel, x, y = td.CudaModule(ADD).kernel("add"), library.full(1), library.full(0)
    for turn in (1, 2, 3):
        kernel[1, 32](x, y)
        assert y.tolist() == [turn] * 32


def test_the_stream_of_a_thread_is_not_taken_for_the_default_one(double, monkeypatch):
    library = Library("cupy", monkeypatch)
    with library.current.use(2):
        test_a_launch_is_ordered_with_their_stream_both_ways(library, unchecked)
        test_lent_memory_is_not_overwritten_before_the_borrower_has_read_it(library, False)


def test_a_launcher_treats_a_gpu_tensor_as_the_first_launch_did(monkeypatch):
    library = Library("torch", monkeypatch)
    x, y = library.full(1), library.full(0)
    for _ in range(3):
        before = x._version, y._version
        unchecked[1, 32](x, y, 0)
        assert (x._version, y._version) == (before[0], before[1] + 1)
        with pytest.raises(td.ArgumentError, match="negated"):
            unchecked[1, 32](x._neg_view(), y, 0)


@pytest.mark.parametrize(
    "work",
    [
        lambda x, imported, lent, ours: unchecked[1, 32](x, x, 0),
        lambda x, imported, lent, ours: checked[1, 32](x, x, 0),
        lambda x, imported, lent, ours: ours.copy_from(x),
        lambda x, imported, lent, ours: unchecked[1, 32](ours, imported, 0),
        lambda x, imported, lent, ours: unchecked[1, 32](ours, lent, 0),
        lambda x, imported, lent, ours: td.xp.abs(imported),
    ],
    ids=["unchecked", "checked", "copy", "imported", "lent", "xp"],
)
def test_work_for_their_capture_is_refused_and_harms_neither_side(library, work):
    x, (lent, ours) = library.full(0), (td.zeros(32, td.int32) for _ in range(2))
    imported, borrowed = td.from_dlpack(x), library.module.from_dlpack(lent)
    for _ in range(3):
        work(x, imported, lent, ours)
    unretired = ours.fill(5)
    with library.capture() as replay:
        borrowed += 1
        with pytest.raises(td.UnsupportedError, match="capturing a CUDA graph"):
            work(x, imported, lent, ours)
    unretired.wait()
    replay()
    assert borrowed.tolist() == [1] * 32


def test_their_capture_may_borrow_an_array_that_a_warm_up_has_borrowed(library):
    ours, total = td.zeros(32, td.int32), td.zeros(32, td.int32)
    with library.side_stream():
        library.module.from_dlpack(ours).tolist()
    with library.capture() as replay:
        borrowed = library.module.from_dlpack(ours)
        borrowed += 1
    library.stall()
    replay()
    unchecked[1, 32](ours, total, 0)
    assert_array_equal(total.numpy(), 1)


def test_only_pytorchs_capture_cannot_wait_for_an_export(library):
    x, ours = library.full(0), td.full(32, 5, td.int32)
    refusal = pytest.raises(td.UnsupportedError, match="PyTorch is capturing")
    with library.capture() as replay:
        x += 1
        with refusal if library.name == "torch" else nullcontext():
            x = library.module.from_dlpack(ours)
    replay()
    assert x.tolist() == [1 if library.name == "torch" else 5] * 32


def test_a_finaliser_does_not_break_their_capture(library):
    x, graphs, ours = library.full(0), [td.Graph()], td.zeros(32, td.int32)
    graphs[0].add(lambda: [unchecked[1, 32](ours, ours, 0) for _ in range(2)])
    graphs[0].replay().wait()
    with library.capture() as replay:
        x += 1
        graphs.clear()
    replay()
    assert x.tolist() == [1] * 32


def test_what_a_capture_kept_from_being_freed_is_freed_later(double, library):
    memory, driver = double("cupy_double").memory, td.zeros(1).runtime.driver
    address = driver.allocate(12345)
    with library.capture():
        driver.free(address)
        assert address in memory
    other = driver.allocate(1)
    assert memory.get(address) != (12345, td.device().id)
    driver.free(other)


def test_late_releases_keep_their_order_and_outlast_one_that_fails(library):
    x, context, released = library.full(0), td.zeros(1).runtime.driver.context, []
    with library.capture():
        x += 1
        context.release(released.append, 1)
        context.release(lambda handle: 1 / handle, 0)
        context.release(released.append, 2)
        assert not released
    context.release(released.append, 3)
    assert released == [1, 2, 3]


def test_a_forked_child_releases_nothing_of_its_parents(double, monkeypatch):
    library, context, released = (
        Library("torch", monkeypatch),
        td.zeros(1).runtime.driver.context,
        [],
    )
    with library.capture():
        context.release(released.append, 1)
    monkeypatch.setattr(context, "_process", -1)
    context.release(released.append, 2)
    assert not released


def test_a_checked_launch_on_their_arrays_raises_its_own_fault(library):
    x, y = library.full(1), library.full(0)
    for _ in range(3):
        with pytest.raises(td.KernelError, match="out of bounds"):
            checked[1, 32](x, y, 32)
        checked[1, 32](x, y, 0)
    with pytest.raises(td.KernelError, match="out of bounds"), td.deferred_faults():
        checked[1, 32](x, y, 32)
        checked[1, 32](x, y, 0)
    assert y.tolist() == [4] * 32


def test_an_unchecked_launch_that_a_failure_skips_raises_it(library):
    ours, y = td.zeros(32, td.int32), library.full(0)
    for _ in range(3):
        unchecked[1, 32](ours, y, 0)
        checked[1, 32](ours, ours, 32)
        with pytest.raises(td.KernelError, match="out of bounds"):
            unchecked[1, 32](ours, y, 0)


def test_the_producers_device_is_current_while_it_exports(double, second):
    gpu, x, seen = double("cupy_double"), td.zeros(4, td.int32, second), []

    class Tensor:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **options):
            seen.append(gpu.Runtime.getDevice())
            return x.__dlpack__(**options)

    td.from_dlpack(Tensor())
    assert (seen, gpu.Runtime.getDevice()) == ([second.id], 0)


@pytest.fixture
def calls(double):
    """The driver's calls that a function makes, once it has been called a few times."""
    log = double("cupy_double").log

    def of(function):
        for _ in range(3):
            function()
        td.synchronize()
        log.clear()
        function()
        return [name for name in log if name not in ("ctxGetCurrent", "getDevice")]

    return of


def test_a_launch_is_one_call_and_its_wait_copies_nothing(calls):
    x, y = td.zeros(32, td.int32), td.zeros(32, td.int32)
    assert calls(lambda: checked[1, 32](x, y, 0)) == ["launchKernel"]
    assert "memcpyAsync" not in calls(lambda: checked[1, 32](x, y, 0).wait())


def test_a_launch_on_their_arrays_only_passes_events(calls, library):
    x, y, order = library.full(1), library.full(0), ["eventRecord", "streamWaitEvent"]
    assert calls(lambda: unchecked[1, 32](x, y, 0)) == [*order, "launchKernel", *order]
    with td.deferred_faults():
        assert calls(lambda: checked[1, 32](x, y, 0)) == [*order, "launchKernel", *order]


def test_replays_queue_behind_each_other(calls):
    x, y = td.full(32, 1, td.int32), td.zeros(32, td.int32)
    with td.capture() as graph:
        checked[1, 32](x, y, 0)
        checked[1, 32](x, y, 0)
    made = calls(lambda: [graph.replay() for _ in range(10)])
    replay = ["graphLaunch"] if td.device().backend == "cuda" else ["launchKernel"] * 2
    assert made == [*replay, *["memcpyAsync", *replay] * 9]
    assert_array_equal(y.numpy(), 80)


@td.kernel
def count(counter):
    counter[0] += 1


@td.kernel
def mark(counter, marks):
    marks[counter[0]] = 1


@pytest.mark.parametrize("room", [1, 2, 4, 7])
def test_of_queued_replays_those_before_the_fault_succeed(room):
    counter, marks, other = (td.zeros(size, td.int32) for size in (1, room, 1))
    with td.capture() as graph:
        count[1, 1](counter)
        mark[1, 1](counter, marks)
    events = [graph.replay() for _ in range(6)]
    count[1, 1](other)
    for turn, event in enumerate(events, 1):
        if turn < room:
            event.wait()
        else:
            with pytest.raises(td.KernelError, match=f"index {room} "):
                event.wait()
    assert other.item() == 1
    assert marks.tolist() == [0] + [1] * (room - 1)
    td.synchronize()


def test_pytorchs_operators_take_gpu_tensors(real, monkeypatch):
    torch = Library("torch", monkeypatch).module

    @td.kernel
    def square(x, y):
        y[td.thread_idx.x] = x[td.thread_idx.x] ** 2

    def squared(x):
        y = torch.empty_like(x)
        square[1, 32](x, y)
        return y

    squared.__annotations__ = {"x": torch.Tensor, "return": torch.Tensor}
    operator, x = td.torch.op(squared), torch.arange(32.0, device="cuda", requires_grad=True)
    for turn in (1, 2, 3):
        operator(x).sum().backward()
        assert_array_equal(x.grad.cpu(), 2 * turn * np.arange(32))
