"""The native queue, seen through kernels that wait at a gate until the host opens it."""

import time

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import runtime as td
from treadle.core import KernelError


@td.kernel
def copy_after(gate, source, target):
    while tc.atomic.add(gate, 0, 0) == 0:
        pass
    target[0] = source[0]


@td.kernel
def count(visits):
    x, y, z = tc.block_idx.x, tc.block_idx.y, tc.block_idx.z
    tc.atomic.add(visits, (z, y, x), 1)


@td.kernel
def running_total(ready):
    """Each block waits for the one before it, which ends only if blocks start in order."""
    block, before = tc.block_idx.x, 0
    while block > 0 and before == 0:
        before = tc.atomic.add(ready, block - 1, 0)
    tc.atomic.add(ready, block, before + 1)


@pytest.fixture(autouse=True)
def runtime():
    with td.Runtime("cpu") as runtime:
        yield runtime


@pytest.fixture
def gate(runtime):
    """The host's view of a flag, and the device's."""
    flag = np.zeros(1, np.int32)
    yield flag, td.asarray(flag, copy=False)
    flag[0] = 1


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


@pytest.mark.unsanitized("its kernel waits for the host")
def test_a_stream_runs_beside_the_caller_and_without_it(gate):
    flag, shared = gate
    result = np.zeros(1, np.float32)
    event = copy_after[1, 1](shared, td.full(1, 5.0), td.asarray(result, copy=False))
    assert not event.done
    flag[0] = 1
    assert eventually(lambda: result[0] == 5)


@pytest.mark.unsanitized("its kernel waits for the host")
def test_a_held_stream_holds_only_what_depends_on_it(gate):
    flag, shared = gate
    held, dependent, free = td.Stream(), td.Stream(), td.Stream()
    source, first = td.full(1, 5.0), td.zeros(1)
    event = copy_after[1, 1, held](shared, source, first)
    with dependent:
        second = first.copy()
        later = dependent.record()
    with free:
        assert source.copy().item() == 5
        assert td.full(1 << 20, 2.0).copy().numpy().min() == 2
    ordered = count.launch(td.zeros((1, 1, 1), "i4"), grid=1, block=1, stream=free, after=event)
    assert not (event.done or later.done or ordered.done)
    flag[0] = 1
    assert second.item() == 5 and later.elapsed_since(event) >= 0


@pytest.mark.unsanitized("its kernel waits for the host")
def test_memory_that_another_stream_reads_is_not_handed_out(gate):
    flag, shared = gate
    source, target, stream = td.full(1, 5.0), td.zeros(1), td.Stream()
    copy_after[1, 1, stream](shared, source, target)
    del source
    others = [td.full(1, 6.0), td.asarray(np.full(1, 7, np.float32))]
    assert [other.item() for other in others] == [6, 7]
    flag[0] = 1
    assert target.item() == 5


@pytest.mark.unsanitized("its kernel waits for the host")
def test_memory_reused_on_its_stream_still_holds_other_streams_back(gate):
    flag, shared = gate
    source, target = td.full(1, 5.0), td.zeros(1)
    copy_after[1, 1](shared, source, target)
    address = source._address
    del source
    successor = td.empty(1)
    with td.Stream():
        filled = successor.fill(6)
    assert successor._address == address and not filled.done
    flag[0] = 1
    assert (target.item(), successor.item()) == (5, 6)


@pytest.mark.unsanitized("its kernel waits for the host")
def test_a_copy_from_the_host_takes_its_turn_without_holding_the_host(gate):
    flag, shared = gate
    source, target = td.full(1, 5.0), td.zeros(1)
    copy_after[1, 1](shared, source, target)
    source.copy_from(np.array([6.0]))
    flag[0] = 1
    assert (target.item(), source.item()) == (5, 6)


def test_a_fault_that_nobody_has_looked_at_holds_no_other_runtime():
    with pytest.raises(KernelError), td.Runtime("cpu"):
        count[2, 1](td.zeros((1, 1, 1), np.int32))
        with td.Runtime("cpu"):
            assert td.full(1 << 20, 1.0).numpy().all()


@pytest.mark.parametrize("grid", [(1, 1, 1), (47, 1, 1), (5, 3, 2), (1, 1, 70_001), (1021, 33, 7)])
def test_every_block_runs_exactly_once(grid):
    visits = td.zeros(grid[::-1], np.int32)
    for _ in range(20):
        count[grid, 1](visits)
    assert (visits.numpy() == 20).all()


def test_blocks_start_in_order():
    ready = td.zeros(500, np.int32)
    running_total[500, 1](ready)
    assert ready.tolist() == list(range(1, 501))


def test_streams_are_recycled(runtime):
    handles, total = set(), td.zeros((1, 1, 999), np.int32)
    for _ in range(50):
        with td.Stream() as stream:
            total.copy_from(total[:, :, ::-1])
            total.fill(3).wait()
            handles.add(stream._queue.handle)
    assert len(handles) < 10 and (total.numpy() == 3).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
def test_native_fills_and_copies_stop_at_their_ends(dtype):
    for length in (1, 3, 9, 65_535, 65_537, 300_001):
        padded = td.zeros(length + 2, dtype)
        padded[1:-1] = td.full(length, 77, dtype)
        assert padded.tolist() == [0, *[77] * length, 0]
