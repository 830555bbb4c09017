import gc
from itertools import pairwise

import numpy as np
import pytest

from treadle import runtime as td
from treadle.core import OutOfMemoryError
from treadle.runtime.execution.memory import PAGE_BYTES

MIB = 2**20


def of_bytes(count, device=None):
    return td.empty(count, np.uint8, device)


def test_small_arrays_share_a_page_and_large_ones_have_their_own(stand_in):
    with td.Runtime(stand_in()) as runtime:
        small = [of_bytes(size) for size in range(1, 3000, 30)]
        assert runtime.driver.calls["allocate"] == 1
        assert not any(a._overlaps(b) for a in small for b in small if a is not b)
        spans = sorted((a._offset, a.nbytes) for a in small)
        assert all(start + size <= after for (start, size), (after, _) in pairwise(spans))
        assert all(start % runtime.driver.alignment == 0 for start, _ in spans)
        large = of_bytes(8 * MIB)
        assert td.memory_stats().reserved == runtime.driver.live == PAGE_BYTES + large.nbytes


def test_exclusive_pages(stand_in):
    with td.Runtime(stand_in(exclusive_pages=True)) as runtime:
        arrays = [of_bytes(10) for _ in range(5)]
        del arrays[1:]
        arrays += [of_bytes(10) for _ in range(4)]
        assert runtime.driver.calls["allocate"] == 5 and {a._offset for a in arrays} == {0}


def test_statistics_reuse_and_release(runtime):
    array = of_bytes(4 * MIB)
    view = array[5:]
    del array
    assert td.memory_stats() == (4 * MIB, 4 * MIB, 4 * MIB)
    del view
    assert td.memory_stats() == (0, 4 * MIB, 4 * MIB)
    kept = [of_bytes(4 * MIB - 100), of_bytes(100), of_bytes(1000)][1]
    assert td.memory_stats().reserved == 4 * MIB + PAGE_BYTES
    kept.fill(3)
    td.release_memory()
    assert td.memory_stats().reserved == PAGE_BYTES and kept.numpy().min() == 3
    del kept
    td.release_memory()
    assert td.memory_stats()[:2] == (0, 0)


def test_persistent_arrays_take_what_they_need_and_give_it_back(runtime):
    with td.persistent():
        weights = of_bytes(3 * MIB + 256)
    assert td.memory_stats().reserved == weights.nbytes
    del weights
    assert td.memory_stats().reserved == 0


def test_the_cache_does_not_grow_with_ever_larger_arrays(cpu):
    for size in range(10, 400, 5):
        of_bytes(size * MIB)
    stats = td.memory_stats()
    assert stats.reserved <= 3 * stats.peak


def test_a_limit_reclaims_the_cache_before_it_refuses(runtime):
    runtime.memory_limit = 10 * MIB
    of_bytes(6 * MIB)
    cycle = [of_bytes(3 * MIB)]
    cycle.append(cycle)
    del cycle
    kept = of_bytes(10 * MIB - 1000)
    with pytest.raises(OutOfMemoryError, match=r"1\.0 MiB .* limit is 10\.0 MiB.* hold 10\.0 MiB"):
        of_bytes(MIB)
    del kept
    assert of_bytes(MIB).size == MIB and td.memory_stats().peak <= 10 * MIB


def test_a_failed_allocation_is_tried_once_more(queued):
    queued.driver.failing["allocate"] = 1
    assert of_bytes(5 * MIB).size == 5 * MIB
    queued.driver.failing["allocate"] = 3
    with pytest.raises(OutOfMemoryError, match="injected"):
        of_bytes(7 * MIB)
    assert queued.driver.failing["allocate"] == 1


def test_an_absurd_size_is_refused(cpu):
    for shape in (2**50, (2**40, 2**40)):
        with pytest.raises(OutOfMemoryError, match="at most"):
            td.zeros(shape)


def test_an_array_in_a_cycle_leaves_its_page_to_the_pool(stand_in):
    with td.Runtime(stand_in(exclusive_pages=True)):
        cycle = [td.asarray([1, 2])]
        cycle.append(cycle)
        del cycle
        gc.collect()
        assert td.asarray([3, 4]).tolist() == [3, 4]


def test_a_dropped_runtime_frees_its_memory(stand_in):
    runtime = td.Runtime(stand_in())
    driver = runtime.driver
    assert td.full(100, 1, device=runtime).numpy().sum() == 100
    del runtime
    gc.collect()
    assert driver.live == 0


def test_mixed_allocations_leave_memory_flat(cpu):
    random, live = np.random.default_rng(0), [None] * 8

    def churn():
        for size in random.choice([10, 1000, 50_000, 300_000], 3000).tolist():
            live[size % 7 + random.integers(2)] = td.zeros(size)
        td.synchronize()
        gc.collect()
        return td.memory_stats().reserved, len(gc.get_objects())

    (reserved, objects), (later_reserved, later_objects) = churn(), churn()
    assert later_reserved <= reserved + PAGE_BYTES and later_objects < objects + 100
