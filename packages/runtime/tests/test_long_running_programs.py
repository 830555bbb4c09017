"""What piles up, or keeps a person waiting, in a program that runs for long."""

import gc
import io
import runpy
import signal
import sys
import threading
import weakref

import numpy as np
import pytest

from treadle.compiler import atomic
from treadle.core import KernelError
from treadle.runtime import Runtime, Stream, asarray, kernel, synchronize, zeros
from treadle.runtime.execution import failures, progress
from treadle.runtime.execution.failures import MOST_KEPT

pytestmark = pytest.mark.unsanitized("it expects faults to be raised late")


@kernel
def overrun(x):
    x[x.size] = 1


@kernel
def underrun(x):
    x[-x.size - 1] = 1


@kernel
def add(x, total):
    total[0] += x[0] + 1


def test_a_kernel_keeps_no_runtime_alive():
    runtime = Runtime("cpu")
    x = zeros(1, device=runtime)
    for stream in (None, runtime.default_stream, runtime.create_stream()):
        for _ in range(2):
            add[1, 1, stream](x, x).wait()
    alive = weakref.ref(runtime)
    del runtime, stream, x
    gc.collect()
    assert alive() is None


def test_repeats_of_a_fault_are_counted_and_not_kept(cpu):
    x, total = zeros(1), zeros(1)
    events = [(overrun[1, 1](x), add[1, 1](x, total))[0] for _ in range(200)]
    underrun[1, 1](x)
    cpu._drain()
    assert len(failures.unseen) == MOST_KEPT + 1
    assert all(event._failures for event in events)
    with pytest.raises(KernelError, match="index 1 is") as error:
        total.numpy()
    assert error.value.__notes__ == ["199 later launches failed in the same way."]
    assert total.item() == 0  # every addition was skipped
    with pytest.raises(KernelError, match="index -2 is"):
        x.numpy()


def test_an_array_keeps_few_failures_yet_each_is_raised(cpu):
    total = zeros(1)
    for _ in range(100):
        overrun[1, 1](x := zeros(1))
        add[1, 1](x, total)
    cpu._drain()
    assert len(total._allocation.failures) == MOST_KEPT
    Stream().synchronize()
    for _ in range(100):
        with pytest.raises(KernelError):
            synchronize()
    assert total.item() == 0


@pytest.mark.parametrize("clear", [lambda x: x.fill(0), lambda x: x.copy_from([0])])
def test_a_repeat_poisons_an_array_that_was_overwritten_meanwhile(cpu, clear):
    x, total = zeros(1), zeros(1)
    for _ in range(2 * MOST_KEPT):
        overrun[1, 1](x)
    cpu._drain()
    clear(x)
    overrun[1, 1](x)
    add[1, 1](x, total)
    with pytest.raises(KernelError):
        total.numpy()
    assert total.item() == 0
    with pytest.raises(KernelError):
        synchronize()


@kernel
def spin(flags):
    atomic.exchange(flags, 1, 1)
    while atomic.add(flags, 0, 0) == 0:
        pass


@pytest.fixture
def signalled():
    """Calls a handler of SIGTERM once `flags` say that `spin` runs."""
    flags, before = np.zeros(2, np.int32), signal.getsignal(signal.SIGTERM)

    def watch():
        while not flags[1]:
            threading.Event().wait(0.01)
        threading.Event().wait(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    def install(handler):
        signal.signal(signal.SIGTERM, lambda *_: handler())
        threading.Thread(target=watch, daemon=True).start()
        return flags

    if threading.current_thread() is not threading.main_thread() or sys.platform == "win32":
        pytest.skip("needs POSIX signals in the main thread")
    yield install
    flags[0] = 1
    signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize("blocks", [1, 64])
def test_a_signal_s_handler_runs_during_a_launch(cpu, signalled, blocks):
    flags = signalled(lambda: flags.fill(1))
    spin[blocks, 32](flags)
    assert flags[0] == 1


@pytest.mark.parametrize("kind", [TimeoutError, SystemExit])
def test_what_a_handler_raises_stops_the_work(cpu, signalled, kind):
    def handler():
        raise kind

    event = spin[64, 32](asarray(signalled(handler), copy=False))
    with pytest.raises(kind):
        event.wait()
    synchronize()
    with pytest.raises(KernelError, match=f"{kind.__name__} stopped this work"):
        event.wait()


def test_what_a_handler_raises_is_no_failure_of_a_driver(queued, signalled, monkeypatch):
    def handler():
        raise TimeoutError

    x = zeros(1)
    marker = type(queued.default_stream._queue.driver_queue.mark(False))
    flags = signalled(handler)
    with monkeypatch.context() as patch:
        patch.setattr(marker, "done", lambda self: flags.fill(1) or False)
        event = x.fill(3)
        with pytest.raises(TimeoutError):
            event.wait()
    assert x.item() == 3


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_slow_compile_says_so_on_a_terminal(cpu, monkeypatch, is_terminal):
    said = threading.Event()

    class Stderr(io.StringIO):
        def isatty(self):
            return is_terminal

        def write(self, text):
            said.set()
            return super().write(text)

    @kernel
    def large(x):
        x[0] = 1

    lower = large._definition.lower
    large._definition.lower = lambda s: (said.wait(30 if is_terminal else 0.05), lower(s))[1]
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Stderr())
    large[1, 1](zeros(1))
    assert sys.stderr.getvalue() == "treadle: compiling large for cpu:0 ...\n" * is_terminal


@pytest.mark.slow
def test_a_kernel_deeper_than_python_s_recursion_limit_allows_compiles(cpu, tmp_path):
    chain = " ".join(f"{2 * n} if n == {n} else" for n in range(400))
    (path := tmp_path / "deep.py").write_text(f"def deep(out, n):\n    out[0] = {chain} -1\n")
    out = np.zeros(1, np.int32)
    kernel(runpy.run_path(str(path))["deep"])[1, 1](out, 399)
    assert out[0] == 798
