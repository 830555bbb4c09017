"""Collectives that return at once. collective_checks.py has the result of each one."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from treadle.compiler import thread_idx
from treadle.core import ArgumentError, KernelError, MeshError, UnsupportedError
from treadle.mesh import spawn
from treadle.runtime import capture, current_stream, full, kernel, synchronize, zeros
from treadle.runtime.internal import host_work


@kernel
def double(x):
    x[thread_idx.x] *= 2


def test_every_use_of_out_comes_after_the_collective():
    """Rank 1 makes each call only once rank 0's has returned, so that one cannot have blocked."""
    returned = threading.Semaphore(0)

    def run(mesh):
        x, y, seen = zeros(4), zeros(4), []
        with capture() as graph:
            double[1, 4](x)
        uses = [
            lambda: None,
            lambda: double[1, 4](x),
            graph.replay,
            lambda: y.copy_from(x),
            lambda: x[:2].fill(7),
            lambda: x.copy_from(np.float32([5, 5, 5, 3])),
            lambda: y.fill(x[0].item() + 1),
            lambda: mesh.group().all_reduce(x, out=x),
            lambda: mesh.group().all_reduce(full(4, 4.0), out=x, async_op=True),
        ]
        for use in uses:
            x.fill(mesh.rank + 1)
            double[1, 4](x)  # so that it has a launcher
            x.fill(mesh.rank + 1)
            if mesh.rank:
                assert returned.acquire(timeout=60)
            work = mesh.group().all_reduce(x, out=x, async_op=True)
            if not mesh.rank:
                assert not work.is_completed()
                returned.release()
            use()
            assert work.wait() is x
            seen.append((x[0].item(), x[3].item(), y[0].item()))
        return seen

    expected = [(3, 3, 0), (6, 6, 0), (6, 6, 0), (3, 3, 3), (7, 3, 3), (5, 3, 3), (3, 3, 4)]
    assert spawn(run, 2, timeout=60) == [[*expected, (6, 6, 4), (8, 8, 4)]] * 2
    assert not host_work.unfinished


@pytest.mark.parametrize("wait", ["work", "device", "stream", "read", "launch", "operand"])
def test_an_error_surfaces_at_the_next_wait(wait):
    def run(mesh):
        group, x = mesh.group(), zeros(4 + mesh.rank)
        work = group.all_reduce(x, out=x, async_op=True)
        waits = {
            "work": work.wait,
            "device": synchronize,
            "stream": current_stream().synchronize,
            "read": x.numpy,
            "launch": lambda: double[1, 4](x),
            "operand": lambda: group.all_reduce(x[:4], async_op=True).wait(),
        }
        for call in (waits[wait], work.wait):
            with pytest.raises(MeshError, match=r"rank 1 called all_reduce\(float32 \(5,\)"):
                call()
        return group.all_reduce(1)

    assert spawn(run, 2, timeout=60) == [2, 2]


def test_a_host_array_that_was_not_reduced_is_never_sent_on():
    def run(mesh):
        group, x = mesh.group(), np.ones(4 + mesh.rank)
        group.all_reduce(x, out=x, async_op=True)
        with pytest.raises(MeshError, match=r"rank 1 called all_reduce\(float64 \(5,\)"):
            group.all_reduce(x[:4])
        return group.all_reduce(x[:4]).tolist()

    assert spawn(run, 2, timeout=60) == [[2] * 4] * 2


@pytest.mark.unsanitized("it expects a fault after the launch has returned")
def test_one_ranks_error_is_told_to_all():
    def run(mesh):
        group, x, bad = mesh.group(), zeros(4), zeros(4)
        double[1, 4 + mesh.rank](bad)
        works = {
            "KernelError": group.all_reduce(bad, async_op=True),
            "array of numbers": group.all_reduce(["text"] if mesh.rank else x, async_op=True),
            "out is float32": group.all_reduce(x, out=zeros(4 + mesh.rank), async_op=True),
            "writable": group.recv(0, [0], async_op=True)
            if mesh.rank
            else group.send(x, 1, async_op=True),
        }
        for text, work in works.items():
            with pytest.raises((ArgumentError, KernelError) if mesh.rank else MeshError) as caught:
                work.wait()
            assert text in f"{caught.typename} {caught.value}"
        return group.all_reduce(1)

    assert spawn(run, 2, timeout=60) == [2, 2]


def test_spawn_raises_the_error_that_nothing_waited_for():
    with pytest.raises(MeshError, match="rank 1 returned without making this call"):
        spawn(lambda mesh: mesh.rank or mesh.group().barrier(async_op=True), 2)


def test_a_process_prints_the_error_that_nothing_waited_for():
    program = "import treadle.mesh as m; m.init().group().all_reduce(1, 'median', async_op=True)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "nothing waited for this ArgumentError: op is 'median'" in done.stderr


def test_in_a_capture_it_is_a_step_like_any_other():
    def run(mesh):
        x = full(4, 1.0)
        earlier = mesh.group().all_reduce(x, out=x, async_op=True)
        with capture() as graph:
            y = mesh.group().all_reduce(x, async_op=True).wait()
            with pytest.raises(UnsupportedError, match="from before the capture"):
                earlier.wait()
        graph.replay()
        return y.tolist()

    assert spawn(run, 2, timeout=60) == [[4] * 4] * 2
