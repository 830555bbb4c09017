"""The order of work: streams, events, graphs, memory reuse and Python threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from treadle import compiler as tc
from treadle.runtime import Stream, asarray, capture, full, kernel, synchronize, zeros
from treadle.testing.backend import assert_same

SIZE = 256
SLOW = 20_000


@kernel
def advance(x, delay, step, out):
    """out = 3 x + step, with x read only after a delay that no compiler can drop."""
    i = tc.global_idx.x
    state = np.uint32(i + 1)
    for _ in range(delay):
        state ^= state << 13
        state ^= state >> 17
    out[i] = 3 * x[i if state else 0] + step


def run(backend, x, step, out, delay=0, **options):
    if backend.device.kind == "simulator":  # it is slow enough already
        delay //= 1000
    return backend.launch(advance, SIZE // 64, 64, x, delay, step, out, **options)


def test_a_stream_runs_in_order(backend):
    x, expected = zeros(SIZE, np.int32), np.zeros(SIZE, np.int32)
    for step in range(300):
        run(backend, x, step, x)
        expected = 3 * expected + step
    assert_same(x, expected)


def test_events_order_streams(backend):
    first, second, third = (Stream(backend.device) for _ in range(3))
    x = full(SIZE, 1, np.int32)
    synchronize()
    run(backend, x, 1, x, SLOW, stream=first)
    second.wait(first.record())
    middle = run(backend, x, 2, x, SLOW, stream=second)
    last = run(backend, x, 3, x, stream=third, after=[middle])
    last.wait()
    assert middle.done and last.done
    assert_same(x, [45] * SIZE)


def test_events_measure_time(backend):
    stream, x = Stream(backend.device), zeros(SIZE, np.int32)
    start = stream.record()
    run(backend, x, 0, x, SLOW, stream=stream)
    stop = stream.record()
    stop.wait()
    assert stop.elapsed_since(start) > 0


def test_a_dropped_array_is_not_reused_while_it_is_read(backend):
    x, out = full(SIZE, 5, np.int32), zeros(SIZE, np.int32)
    synchronize()
    reading = run(backend, x, 0, out, SLOW, stream=Stream(backend.device))
    del x
    others = [full(SIZE, -1, np.int32) for _ in range(4)]
    reading.wait()
    assert_same(out, [15] * SIZE)
    assert_same(others[0], [-1] * SIZE)


def test_host_data_may_change_once_a_copy_returns(backend):
    x, source = zeros(SIZE, np.int32), np.full(SIZE, 8, np.int32)
    run(backend, x, 1, x, SLOW)
    x.copy_from(source)
    source[:] = 0
    assert_same(x, [8] * SIZE)


def test_a_graph_replays_on_present_contents(backend):
    x, y = zeros(SIZE, np.int32), zeros(SIZE, np.int32)
    with capture(backend.device) as graph:
        run(backend, x, 1, y)
        run(backend, y, 2, x)
    x.copy_from(np.ones(SIZE, np.int32))
    graph.replay()
    graph.replay()
    assert_same(x, [9 * 14 + 5] * SIZE)


def test_python_threads_launch_at_once(backend):
    def work(start):
        x = asarray(np.full(SIZE, start, np.int32), device=backend.device)
        for _ in range(10):
            run(backend, x, 0, x)
        return x.numpy()

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(work, range(8))), [[n * 3**10] * SIZE for n in range(8)])
