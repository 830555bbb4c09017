import contextvars
import gc

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import runtime as td
from treadle.core import ArgumentError, KernelError, LaunchError, UnsupportedError
from treadle.runtime.extend import temporary


@td.kernel
def append_digit(x, digit):
    if tc.global_idx.x == 0:
        x[0] = x[0] * 10 + digit


@td.kernel
def look_up(table, index, out):
    out[0] = table[index[0]]


def test_a_capture_runs_nothing_and_replays_on_present_contents(runtime):
    x, out = td.zeros(3, np.int32), td.zeros(3, np.float32)
    side = td.Stream()
    with td.capture() as graph:
        scratch = x.copy()
        side.wait(append_digit[4000, 32](scratch, 1))
        append_digit[1, 1, side](scratch, 2)
        scratch[1:] = td.asarray([8, 9])
        out.copy_from(scratch)
    del scratch
    gc.collect()
    others = [td.zeros(3, np.int32) for _ in range(4)]
    assert len(graph) == 5 and out.tolist() == [0, 0, 0]
    for start in (3, 4):
        x.copy_from([start, 0, 0])
        graph.replay(side if start == 4 else None)
        assert out.tolist() == [100 * start + 12, 8, 9]
    assert not any(other.numpy().any() for other in others)


@pytest.mark.unsanitized("it expects a fault after the launch has returned")
def test_dropped_temporaries_serve_later_steps(runtime):
    x, index, other = td.zeros(1 << 18, np.int32), td.zeros(1, np.int32), td.full(1, 3, np.int32)
    with td.capture() as graph:
        result = x
        for digit in range(1, 10):
            result = result.copy()
            append_digit[1, 1](result, digit)
        look_up[1, 1](other, index, other.copy())
        unrelated = temporary(runtime, (1,), np.int32)
        look_up[1, 1](other, td.zeros(1, np.int32), unrelated)
    assert td.memory_stats().in_use < 4 * x.nbytes
    index.fill(1)
    graph.replay()
    assert (result[0].item(), unrelated.item()) == (123456789, 3)
    with pytest.raises(KernelError):
        td.synchronize()
    del graph, unrelated
    assert td.memory_stats().in_use < 3 * x.nbytes
    assert not td.zeros(1 << 18, np.int32)._overlaps(result)


@pytest.mark.unsanitized("it needs a graph to be replayed in one piece")
def test_a_replay_on_the_cpu_is_one_native_call(cpu, monkeypatch):
    x, calls, pool = td.zeros(1, np.int64), [], cpu._scheduler.pool
    with td.capture() as graph:
        x.fill(0)
        for digit in range(1, 10):
            append_digit[digit * 500, 32](x, digit)
    submit = pool.submit
    monkeypatch.setattr(pool, "submit", lambda packet: calls.append(packet) or submit(packet))
    graph.replay().wait()
    assert (len(calls), x.item()) == (1, 123456789)


def test_a_driver_that_builds_graphs_builds_each_once(stand_in):
    built = []

    def build_graph(launches):
        built.append(len(launches))
        return lambda queue: [queue.launch(launch) for launch in launches]

    with td.Runtime(stand_in(build_graph=build_graph)):
        x = td.zeros(1, np.int64)
        with td.capture() as graph:
            append_digit[1, 1](x, 1)
            append_digit[1, 1](x, 2)
        for _ in range(3):
            graph.replay()
        assert (x.item(), built) == (121212, [2])


def test_a_driver_error_halfway_through_a_replay_is_not_lost(queued, monkeypatch):
    x = td.zeros(1, np.int64)
    with td.capture() as graph:
        append_digit[1, 1](x, 1)
        append_digit[1, 1](x, 2)
    queue = queued.default_stream._queue.driver_queue
    launch = queue.launch
    monkeypatch.setattr(
        queue, "launch", lambda it: launch(it) or queued.driver.failing.update(launch=1)
    )
    graph.replay()
    with pytest.raises(LaunchError, match="injected"):
        x.item()


def test_nodes_follow_their_dependencies(runtime):
    x, seen, graph = td.zeros(1, np.int32), [], td.Graph()
    last = graph.add(append_digit[1, 1], x, 3)
    first = graph.add(x.fill, 1)
    middle = graph.add(append_digit[1, 1], x, 2, after=first)
    host = graph.add_host(lambda: seen.append(x.item()), after=[middle])
    graph.add_dependency(host, last)
    for then in (first, last):
        with pytest.raises(ArgumentError, match="cycle"):
            graph.add_dependency(last, then)
    with pytest.raises(ArgumentError, match="not a node"):
        td.Graph().add_host(print, after=first)
    for _ in range(2):
        graph.replay().wait()
    assert (seen, x.item()) == ([12, 12], 123)


def test_a_graph_is_captured_in_another_and_may_print(runtime, capsys):
    @td.kernel
    def show(x):
        print(x[0])

    x = td.zeros(1, np.int32)
    with td.capture() as inner:
        append_digit[1, 1](x, 7)
        show[1, 1](x)
    with td.capture() as outer:
        inner.replay()
        inner.replay()
    outer.replay().wait()
    assert capsys.readouterr().out == "7\n77\n"


@pytest.mark.unsanitized("it expects a fault after the launch has returned")
@pytest.mark.parametrize("grid", [1, 4000])
def test_a_fault_skips_only_what_depends_on_it(runtime, grid):
    table = td.asarray(np.array([5, 6], np.int32))
    index, found, dependent, unrelated = (td.zeros(1, np.int32) for _ in range(4))
    with td.capture() as graph:
        look_up[grid, 1](table, index, found)
        dependent.copy_from(found)
        append_digit[1, 1](unrelated, 1)
    events = []
    for value in (0, 2, 1, 3):
        index.fill(value)
        found.fill(0)
        events.append(graph.replay())
    assert unrelated.item() == 1111
    events[2].wait()
    for event, value in ((events[1], 2), (events[3], 3)):
        with pytest.raises(KernelError, match=f"index {value} "):
            event.wait()
    assert dependent.item() == 6


def test_a_callback_is_not_called_after_a_fault(runtime):
    x, graph, called = td.full(1, 5, np.int32), td.Graph(), []
    graph.add_host(lambda: called.append(1), after=graph.add(look_up[1, 1], x, x, x))
    with pytest.raises(KernelError):
        graph.replay()
    assert not called


@pytest.mark.parametrize(
    "action",
    [
        lambda x: x.numpy(),
        lambda x: x.item(),
        lambda x: np.from_dlpack(x),
        lambda x: x.copy_from(np.ones(1)),
        lambda x: append_digit[1, 1](np.ones(1, np.int32), 1),
        lambda x: append_digit[1, 1](x, 1).wait(),
        lambda x: td.current_stream().record().done,
        lambda x: td.synchronize(),
        lambda x: td.capture().__enter__(),
    ],
)
def test_the_host_cannot_take_part_in_a_capture(cpu, action):
    x = td.zeros(1, np.int32)
    for _ in range(2):
        append_digit[1, 1](np.ones(1, np.int32), 1)
    with pytest.raises(UnsupportedError, match="capture"), td.capture():
        action(x)
    append_digit[1, 1](x, 4)
    assert x.item() == 4


def test_a_task_that_outlives_its_capture_does_not_add_to_the_graph(cpu):
    x = td.zeros(1, np.int32)
    with td.capture() as graph:
        append_digit[1, 1](x, 1)
        task = contextvars.copy_context()  # as asyncio.create_task takes it
    with pytest.raises(UnsupportedError, match="capture that has ended"):
        task.run(append_digit[1, 1], x, 2)
    graph.replay()
    assert x.item() == 1
