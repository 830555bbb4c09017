import threading

import numpy as np
import pytest

from treadle.compiler import thread_idx
from treadle.core import ArgumentError, KernelError, MeshError, TreadleError
from treadle.mesh import TensorParallel, init, spawn, starting
from treadle.mesh.communicator import plugins
from treadle.runtime import kernel, zeros

X = np.ones(4, np.float32)


def outcomes(fn, ranks, **options):
    """Each rank's error, and then what an all-reduce gives it."""

    def attempt(call, *args):
        try:
            return call(*args)
        except TreadleError as error:
            return error

    def run(mesh):
        return attempt(fn, mesh), attempt(mesh.group().all_reduce, 1)

    return list(zip(*spawn(run, ranks, **{"timeout": 60} | options), strict=True))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"op": "median"}, "op is 'median'"),
        ({"x": None}, "x is None"),
        ({"x": ["text"]}, "must be an array of numbers"),
        ({"x": X > 0}, "does not take bool"),
        ({"out": np.ones(4)}, "out is float64 (4,)"),
        ({"out": np.broadcast_to(X, 4)}, "writable"),
        ({"out": [0] * 4}, "writable"),
    ],
)
def test_one_ranks_bad_argument_is_told_to_all(options, text):
    def run(mesh):
        return mesh.group().all_reduce(**{"x": X} | (options if mesh.rank == 1 else {}))

    errors, after = outcomes(run, 3)
    assert [type(error) for error in errors] == [MeshError, ArgumentError, MeshError]
    assert all(text in str(error) for error in errors) and "rank 1 raised" in str(errors[0])
    assert after == (3, 3, 3)


@kernel
def overrun(x):
    x[thread_idx.x] = 1


@pytest.mark.unsanitized("it expects a fault after the launch has returned")
def test_a_failed_kernels_array_is_never_sent():
    def run(mesh):
        x = zeros(4)
        overrun[1, 4 + mesh.rank](x)
        return mesh.group().all_reduce(x)

    errors, after = outcomes(run, 2)
    assert isinstance(errors[1], KernelError) and "rank 1 raised KernelError" in str(errors[0])
    assert after == (2, 2)


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [
        (lambda g: g.send(X, 1), lambda g: g.send(X, 0), "send_recv"),
        (lambda g: g.recv(1), lambda g: g.recv(0), "ranks 0, 1 called recv"),
        (lambda g: g.send(X, 1), lambda g: g.recv(0, X[:2].copy()), "recv(float32 (2,))"),
        (lambda g: g.unshard(np.ones((1, 2))), lambda g: g.unshard(np.ones((2, 3))), "(any, 3)"),
        (lambda g: g.broadcast(None), lambda g: g.broadcast(None), "x is None"),
        (lambda g: g.send(None, 1), lambda g: g.recv(0), "x is None"),
        (lambda g: g.gather(X, 2), lambda g: g.gather(X, 2), "the ranks are 0 to 1"),
    ],
)
def test_mistakes_that_leave_the_mesh_usable(first, second, text):
    errors, after = outcomes(lambda mesh: (first, second)[mesh.rank](mesh.group()), 2)
    assert all(isinstance(error, TreadleError) and text in str(error) for error in errors), errors
    assert after == (2, 2)


def test_an_out_that_turns_out_wrong_fails_its_rank_alone():
    out = np.zeros(3, np.float32)
    results, after = outcomes(lambda m: m.group().scatter(X, out=out if m.rank else None), 2)
    assert results[0].tolist() == [1, 1] and isinstance(results[1], ArgumentError)
    assert after == (2, 2) and not out.any()


def test_ranks_in_different_groups_break_the_mesh():
    def run(mesh):
        return mesh.group("tp" if mesh.rank else "world").all_reduce(X)

    errors, after = outcomes(run, 2, topology=TensorParallel(2))
    assert all("on tp" in str(error) and "on world" in str(error) for error in errors)
    assert all("The mesh has failed" in str(error) for error in after)


def test_a_rank_that_raises_ends_the_others():
    seen = []

    def run(mesh):
        if mesh.rank == 2:
            raise KeyError("lost")
        try:
            mesh.group().barrier()
        except MeshError as error:
            seen.append(str(error))
            raise

    with pytest.raises(KeyError) as caught:
        spawn(run, 4)
    assert caught.value.__notes__ == ["Raised by rank 2 of 4."]
    assert len(seen) == 3 and all("rank 2 raised KeyError('lost')" in text for text in seen)


def test_a_rank_that_returns_early_is_named():
    with pytest.raises(MeshError, match="rank 1 returned without making this call"):
        spawn(lambda mesh: mesh.rank or mesh.group().barrier(), 2)


def test_a_rank_that_never_arrives_is_named(monkeypatch):
    monkeypatch.setenv("TREADLE_MESH_TIMEOUT", "0.2")
    never = threading.Event()
    with pytest.raises(MeshError, match=r"ranks 1, 2 did not answer within 0\.2 s"):
        spawn(lambda mesh: never.wait() if mesh.rank else mesh.group().barrier(), 3)

    def catch(mesh):
        with pytest.raises(MeshError):
            never.wait() if mesh.rank else mesh.group().barrier()

    with pytest.raises(MeshError, match="rank 1 did not return"):
        spawn(catch, 2)
    never.set()


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "5"])
def test_bad_timeouts(timeout):
    with pytest.raises(ArgumentError, match="positive number of seconds"):
        spawn(print, 1, timeout=timeout)


def test_a_launched_rank_without_its_plugin_is_no_world_of_one(monkeypatch):
    monkeypatch.setattr(starting, "_joined", {})
    monkeypatch.setattr(plugins, "names", list)
    monkeypatch.setenv("PMI_SIZE", "2")
    with pytest.raises(MeshError, match=r"the extra treadle\[mpi\]"):
        init()
