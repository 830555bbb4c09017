"""Collectives in graphs. collective_checks.py has the result of each one."""

import numpy as np
import pytest

from treadle.compiler import thread_idx
from treadle.core import ArgumentError, KernelError, MeshError, TreadleError, UnsupportedError
from treadle.mesh import ColumnParallelLinear, Mixed, RowParallelLinear, Split, pipeline, spawn
from treadle.runtime import Graph, asarray, capture, full, kernel, zeros


def error_of(call, *args):
    with pytest.raises(TreadleError) as caught:
        call(*args)
    return caught.value


@kernel
def store(x, index):
    x[index[0] + thread_idx.x] = 1


def test_a_captured_model_follows_its_input():
    random = np.random.default_rng(0)
    up, down, *inputs = random.standard_normal((5, 6, 6), np.float32)

    def run(mesh):
        first = ColumnParallelLinear(mesh.group("tp"), up)
        second = RowParallelLinear(mesh.group("tp"), down)
        x = zeros((6, 6))
        with capture() as graph:
            y = pipeline(mesh.group("pp"), lambda x: second(first(x, activation="relu")), x, 2)
        results = []
        for values in inputs:
            x.copy_from(values)
            graph.replay()
            results.append(None if y is None else y.numpy())
        return results

    expected = np.float64(inputs)
    for _ in range(2):
        expected = (expected @ up.T).clip(0) @ down.T
    np.testing.assert_allclose(spawn(run, 4, Mixed(tp=2, pp=2))[-1], expected, atol=1e-3)


@pytest.mark.parametrize("fault", ["kernel", "callback"])
def test_a_failed_replay_fails_on_every_rank_and_the_next_is_in_step(fault):
    def run(mesh):
        x, index, failing = zeros(4), asarray(np.int32([0])), []

        def reduce():
            for name in ("tp", "tp", "dp", "tp"):
                mesh.group(name).all_reduce(x, out=x)
            dp = mesh.group("dp")
            dp.send_recv(x, 1 - dp.rank, 1 - dp.rank, out=x)

        def callback():
            if failing:
                raise ArgumentError("from the callback")

        graph = Graph()
        graph.add(store[1, 1], zeros(1), index)
        graph.add_host(callback) if fault == "callback" else None
        graph.add(reduce)
        for _ in range(2):
            if mesh.rank == 3:
                failing.append(True) if fault == "callback" else index.fill(1)
            error = error_of(graph.replay)
            failing.clear()
            index.fill(0)
            x.fill(mesh.rank)
            graph.replay()
            assert x.tolist() == [24] * 4
        return error

    *others, own = spawn(run, 4, Mixed(tp=2, dp=2, pp=1), timeout=60)
    assert isinstance(own, KernelError if fault == "kernel" else ArgumentError)
    assert all(type(error) is MeshError for error in others)
    assert f"rank 3 raised {type(own).__name__}" in str(others[2])


def test_replays_compare_their_calls():
    def run(mesh):
        group, graphs = mesh.group(), []
        for length in (100, 101):
            with capture() as graph:
                group.all_reduce(group.all_reduce(full(length, 1.0)))
            graph.replay()
            graphs.append(graph)
        assert "rank 1 called all_reduce(float32 (101,)" in str(error_of(graphs[mesh.rank].replay))
        assert "barrier" in str(error_of(group.barrier if mesh.rank else graph.replay))
        if mesh.rank == 0:
            assert "rank 1 returned" in str(error_of(graph.replay))

    spawn(run, 2, timeout=60)


def test_what_a_capture_refuses():
    def run(mesh):
        group, x = mesh.group(), zeros(4)

        def captured(call, *args, **options):
            with capture():
                call(*args, **options)

        error = error_of(captured, group.all_reduce, np.ones(4) if mesh.rank else x)
        assert type(error) is (MeshError, UnsupportedError)[mesh.rank] and "host data" in str(error)
        assert "out is host data" in str(error_of(captured, group.broadcast, x, 0, x.numpy()))
        for call, args in ((group.all_reduce, [x]), (group.send_recv, [x, *[1 - mesh.rank] * 2])):
            error = error_of(captured, call, *args) if mesh.rank else error_of(call, *args)
            assert f"rank 1 captured {call.__name__}" in str(error)
        with pytest.raises(UnsupportedError, match="during a capture"):
            captured(mesh.launch, store, Split(x), x, block=1)
        return group.all_reduce(1)

    assert spawn(run, 2, timeout=60) == [2, 2]
