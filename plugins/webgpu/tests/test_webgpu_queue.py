"""The driver by itself, below the runtime."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from treadle.runtime.driver import Region
from treadle_webgpu import programs


def whole(driver, data):
    region = Region(driver.allocate(data.nbytes), 0, data.nbytes)
    driver.create_queue().write(region, data.data)
    return region


def fetch(driver, region):
    result = np.zeros(region.size, np.uint8)
    driver.create_queue().read(region, result.data)
    return result


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def test_writes_and_reads_at_every_alignment(driver):
    expected = noise(32)
    region, queue = whole(driver, expected), driver.create_queue()
    for offset, size in itertools.product(range(5), range(1, 11)):
        part, data = Region(region.memory, offset, size), noise(size, 16 * offset + size)
        queue.write(part, data.data)
        expected[offset : offset + size] = data
        np.testing.assert_array_equal(fetch(driver, part), data)
        np.testing.assert_array_equal(fetch(driver, region), expected)


def test_transfers_larger_than_the_staging_buffers(driver):
    data = noise((33 << 20) + 6)
    region = Region(driver.allocate(data.size + 1), 1, data.size)
    driver.create_queue().write(region, data.data)
    assert np.array_equal(fetch(driver, region), data)


def test_a_write_does_not_overtake_a_held_back_copy(driver):
    queue, first, second = driver.create_queue(), noise(64), noise(64, 1)
    source, target = whole(driver, first), whole(driver, second)
    assert queue.copy(target, source)
    queue.write(source, second.data)
    np.testing.assert_array_equal(fetch(driver, target), first)
    np.testing.assert_array_equal(fetch(driver, source), second)


def test_copies_within_one_buffer(driver):
    data = noise(64)
    memory, queue = whole(driver, data).memory, driver.create_queue()
    assert queue.copy(Region(memory, 32, 32), Region(memory, 0, 32))
    assert not queue.copy(Region(memory, 33, 8), Region(memory, 0, 8))
    np.testing.assert_array_equal(fetch(driver, Region(memory, 0, 64)), np.tile(data[:32], 2))


def test_threads_read_side_by_side(driver):
    regions = [whole(driver, noise(1000, seed)) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda region: fetch(driver, region), regions * 20))
    for number, result in enumerate(results):
        np.testing.assert_array_equal(result, noise(1000, number % 4))


def test_timed_markers_are_in_order(driver):
    if not driver.has_clock:
        pytest.skip("the adapter has no timestamps")
    queue = driver.create_queue()
    start = queue.mark(True)
    queue.copy(whole(driver, noise(1 << 20)), whole(driver, noise(1 << 20)))
    end = queue.mark(True)
    end.wait()
    assert start.done()
    assert end.seconds_since(start) == -start.seconds_since(end) > 0


@pytest.mark.parametrize("grid", [(7, 1, 1), (3, 3, 3), (4, 1, 10), (9, 8, 7)])
def test_dispatches_cover_a_grid_once(grid, monkeypatch):
    monkeypatch.setattr(programs, "_MAX_DISPATCH_BLOCKS", 20)
    visits = np.zeros(grid, int)
    for first, extent in programs._split(grid, 3):
        assert max(extent) <= 3 and np.prod(extent) <= 20
        assert all(np.add(first, extent) <= grid)
        visits[tuple(map(slice, first, np.add(first, extent)))] += 1
    assert (visits == 1).all()
