import itertools
import threading

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import ArgumentError, KernelError, use_device
from treadle.runtime import (
    Array,
    Runtime,
    current_stream,
    kernel,
    memory_stats,
    pipeline,
    synchronize,
    zeros,
)

SIZE = 1 << 14


@kernel
def times(x, factor, out):
    out[tc.global_idx.x] = x[tc.global_idx.x] * factor


def doubled(x):
    times[SIZE // 256, 256](x, 2, x)
    return x


def batches(count=None):
    return (np.full(SIZE, n, np.int32) for n in itertools.islice(itertools.count(), count))


@pytest.fixture(autouse=True)
def on_cpu():
    with use_device("cpu"):
        yield


@pytest.mark.parametrize("depth", [1, 3, 50])
def test_results_are_in_order_though_buffers_are_reused(depth):
    buffer, out = np.zeros(SIZE, np.int32), zeros(SIZE, np.int32)

    def source():
        for n in range(20):
            buffer[:] = n
            yield buffer, n + 1

    def step(x, factor):
        times[SIZE // 256, 256](x, factor, out)
        return out, x

    results = np.array(list(pipeline(step, source(), depth=depth)))
    expected = np.array([[[n * (n + 1)], [n]] for n in range(20)])
    np.testing.assert_array_equal(results, np.broadcast_to(expected, (20, 2, SIZE)))


def test_an_endless_source_takes_bounded_memory():
    taken = []
    with Runtime("cpu") as runtime:
        results = pipeline(doubled, (taken.append(1) or batch for batch in batches()))
        for n, result in zip(range(200), results, strict=False):
            assert result[-1] == 2 * n
            assert len(taken) <= n + 3
            assert current_stream() is runtime.default_stream
        results.close()
        assert memory_stats().peak <= 10 * result.nbytes


def test_later_batches_start_while_a_download_is_under_way(monkeypatch):
    third_started, numpy, started = threading.Event(), Array.numpy, []

    def held_up(array):
        assert third_started.wait(60)
        return numpy(array)

    def step(x):
        started.append(current_stream())
        if len(started) == 3:
            third_started.set()
        return doubled(x)

    monkeypatch.setattr(Array, "numpy", held_up)
    assert [result[0] for result in pipeline(step, batches(4))] == [0, 2, 4, 6]
    assert current_stream() not in started


def broken_source():
    yield from batches(2)
    raise OSError("the disk has gone")


@pytest.mark.parametrize(
    ("source", "error"),
    [
        (broken_source, OSError),
        (lambda: [*batches(2), np.zeros(5, np.int32), *batches(2)], KernelError),
        (lambda: [*batches(2), np.zeros(5, np.int32), np.zeros(6, np.int32)], KernelError),
        (lambda: [*batches(2), np.zeros(SIZE, "S4")], ArgumentError),
    ],
)
def test_an_error_comes_in_its_batchs_place(source, error):
    results = pipeline(doubled, source())
    assert [next(results)[0] for _ in range(2)] == [0, 2]
    with pytest.raises(error):
        next(results)
    synchronize()


def test_the_failure_of_an_unread_batch_is_logged(caplog):
    results = pipeline(doubled, [*batches(1), np.zeros(5, np.int32)])
    next(results)
    results.close()
    assert "an unread batch failed" in caplog.text


def test_edges_and_bad_arguments():
    assert list(pipeline(doubled, [])) == []
    with pytest.raises(ArgumentError, match="depth"):
        pipeline(doubled, [], depth=0)
    with pytest.raises(ArgumentError, match="function and an iterable"):
        pipeline([], doubled)
    with pytest.raises(ArgumentError, match="returned Event"):
        list(pipeline(lambda x: times[1, 1](x, 2, x), batches(1)))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(pipeline(lambda x: next(iter(())), batches(1)))
