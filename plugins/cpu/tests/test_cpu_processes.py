"""Signals, forks, exits and the cache, each in a process of its own."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """\
import os, signal, sys, threading, time
import numpy as np
from treadle import compiler as tc, runtime as td
from treadle.core import KernelError

@td.kernel
def spin(flags):
    tc.atomic.exchange(flags, 1, 1)
    while tc.atomic.add(flags, 0, 0) == 0:
        pass

@td.kernel
def increment(x):
    x[tc.global_idx.x] += 1

def works():
    x = td.zeros(1 << 18, np.int32)
    for _ in range(3):
        increment[1 << 10, 256](x)
    return bool((x.numpy() == 3).all())

flags = np.zeros(2, np.int32)

if os.name == "nt":
    import ctypes
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # a parent may have turned it off

def press_ctrl_c():
    if os.name == "nt":
        os.kill(0, signal.CTRL_C_EVENT)  # to this console, which has no other process
    else:
        os.kill(os.getpid(), signal.SIGINT)

def interrupt_once_running():
    def watch():
        while not flags[1]:
            time.sleep(0.01)
        time.sleep(0.1)
        press_ctrl_c()
    flags[:] = 0
    threading.Thread(target=watch, daemon=True).start()

signal.signal(signal.SIGINT, signal.default_int_handler)
"""

needs_posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no fork and no timer signals")


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(body, **environment):
        script = tmp_path / f"script{len(processes)}.py"
        script.write_text(PRELUDE + textwrap.dedent(body))
        process = subprocess.Popen(
            [sys.executable, "-Wignore::DeprecationWarning", script],
            env=os.environ | {"TREADLE_DEVICE": "cpu"} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # a console of its own
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def words(process):
    output, errors = process.communicate(timeout=200)
    assert (process.returncode, errors) == (0, "")
    return output.split()


@pytest.mark.parametrize("threads", ["1", "3"])
def test_ctrl_c_stops_a_launch_and_the_next_one_works(start, threads):
    body = """
        def stop(*arguments):
            raise KeyboardInterrupt

        @td.kernel
        def no_loop(flags):
            tc.atomic.exchange(flags, 1, 1)

        shared = td.asarray(flags, copy=False)
        with td.capture() as graph:
            spin[9, 32](shared)
            spin[1, 1](shared)
        for handler in (signal.default_int_handler, stop):
            signal.signal(signal.SIGINT, handler)
            for action in (
                lambda: spin[1, 1](flags),
                lambda: no_loop[(2**30, 2**12), 32](flags),
                lambda: ([spin[64, 64](shared) for _ in range(50)], td.synchronize()),
                lambda: graph.replay().wait(),
            ):
                interrupt_once_running()
                try:
                    action()
                except KeyboardInterrupt:
                    td.synchronize()
                    print(works())
    """
    assert words(start(body, TREADLE_NUM_THREADS=threads)) == ["True"] * 8


def test_another_thread_learns_that_ctrl_c_stopped_its_work(start):
    body = """
        x, shared = td.zeros(32, np.int32), td.asarray(flags, copy=False)
        interrupt_once_running()
        increment[1, 32](x)
        event = spin[1, 1](shared)
        thread = threading.Thread(target=increment[1, 32], args=(x,))
        thread.start()
        thread.join()
        for action in (event.wait, event.wait, x.numpy, td.synchronize):
            try:
                action()
            except (KeyboardInterrupt, KernelError) as error:
                print(type(error).__name__)
    """
    assert words(start(body)) == ["KeyboardInterrupt", "Interrupted", "Interrupted"]


def test_an_interrupt_at_any_moment_leaves_the_runtime_in_order(start):
    body = """
        import _thread, random

        def churn():
            while True:
                x = td.zeros(random.choice([256, 1 << 17]), np.int32)
                event = increment[x.size // 256, 256, random.choice(streams)](x)
                if random.random() < 0.2:
                    event.wait()
                x.copy()

        streams = [td.Stream(), td.Stream()]
        if os.name == "nt":
            def interrupt_in(seconds):
                _thread.start_new_thread(lambda: (time.sleep(seconds), press_ctrl_c()), ())
        else:
            def interrupt_in(seconds):
                signal.setitimer(signal.ITIMER_REAL, seconds)
            signal.signal(signal.SIGALRM, signal.default_int_handler)
        results = {works()}
        for _ in range(300):
            try:
                interrupt_in(random.uniform(1e-4, 2e-3))
                churn()
            except KeyboardInterrupt:
                td.synchronize()
                results.add(works())
        print(*results)
    """
    assert words(start(body)) == ["True"]


def test_an_interrupt_without_a_signal_stops_a_launch_in_a_notebook_on_windows(start):
    body = """
        from _thread import interrupt_main as press_ctrl_c

        interrupt_once_running()
        try:
            spin[1, 1](flags)
        except KeyboardInterrupt:
            print(works())
    """
    assert words(start(body, JPY_INTERRUPT_EVENT="1")) == ["True"]


def test_a_handler_that_does_not_raise_stops_nothing(start):
    body = """
        signal.signal(signal.SIGINT, lambda *arguments: flags.fill(1))
        interrupt_once_running()
        spin[8, 32](flags)
        print(works())
    """
    assert words(start(body)) == ["True"]


@pytest.mark.parametrize("ending", ["time.sleep(100)", "pass"])
def test_ctrl_c_ends_a_program_whose_kernel_never_does(start, ending):
    body = f"""
        spin[4, 32](td.asarray(flags, copy=False))
        print("launched", flush=True)
        timer = threading.Timer(0.5, press_ctrl_c)
        timer.daemon = True
        timer.start()
        {ending}
    """
    process = start(body)
    assert process.stdout.readline() == "launched\n"
    assert process.wait(60) in (0, 0xC000013A if os.name == "nt" else -signal.SIGINT)


def test_work_is_finished_at_exit_and_its_failure_reported(start):
    output, errors = start("increment[1 << 16, 256](td.zeros(1 << 20))").communicate(timeout=200)
    assert not output and "nothing waited for this KernelError" in errors


@needs_posix
def test_a_forked_child_has_the_results_and_threads_of_its_own(start):
    body = """
        from treadle.runtime.execution import process

        def in_child(action):
            sys.stdout.flush()
            if os.fork() == 0:
                signal.alarm(100)
                action()
                sys.stdout.flush()
                os._exit(0)
            assert os.wait()[1] == 0

        def use():
            event = increment[1 << 12, 256](x)
            while not event.done:
                time.sleep(0.001)
            print(x.numpy().min(), works())

        def find_stopped():
            try:
                shared.numpy()
            except KernelError as error:
                print("forked" in str(error), works())

        x, shared = td.zeros(1 << 20, np.int32), td.asarray(flags, copy=False)
        for _ in range(30):
            increment[1 << 12, 256](x)
        in_child(use)
        print(x.numpy().max())
        process.FORK_PATIENCE = 0.1
        spin[4, 32](shared)
        in_child(find_stopped)
        flags[0] = 1
        td.synchronize()
    """
    assert words(start(body)) == ["31", "True", "30", "True", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("threads", [1, 5])
def test_the_pool_has_the_threads_asked_for_and_sleeps_when_idle(start, threads):
    body = """
        def states():
            tasks = set(os.listdir("/proc/self/task")) - before
            return [open(f"/proc/self/task/{task}/stat").read().split()[2] for task in tasks]

        before = set(os.listdir("/proc/self/task"))
        print(works(), len(states()))
        for _ in range(500):
            if set(states()) == {"S"}:
                print("asleep")
                break
            time.sleep(0.02)
    """
    process = start(body, TREADLE_NUM_THREADS=str(threads))
    assert words(process) == ["True", str(threads), "asleep"]


IMPORTS = """
    print(works(), any(name.startswith(("treadle.compiler.passes.pipeline", "treadle_cpu.codegen",
        "treadle_cpu.queue.translate", "ml_dtypes")) for name in sys.modules))
"""


@pytest.mark.parametrize("count", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_processes_fill_one_cache_and_the_next_compiles_nothing(start, tmp_path, count):
    cache = {"TREADLE_CACHE_DIR": str(tmp_path / "cache")}
    processes = [start(IMPORTS, PYTHONHASHSEED=str(seed), **cache) for seed in range(count)]
    assert [words(process)[0] for process in processes] == ["True"] * count
    assert words(start(IMPORTS, PYTHONHASHSEED="99", **cache)) == ["True", "False"]


def test_a_cache_that_cannot_be_written_costs_only_time(start, tmp_path):
    (tmp_path / "file").touch()
    process = start(IMPORTS, TREADLE_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert words(process) == ["True", "True"]


@pytest.mark.slow
@needs_posix
def test_an_exit_from_a_handler_of_sigterm_ends_the_process(start):
    body = """
        signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGTERM))
        signal.signal(signal.SIGTERM, lambda *_: print("left") or sys.exit())
        spin[1, 1](np.ones(2, np.int32))
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        spin[64, 32](flags)
    """
    assert words(start(body)) == ["left"]
