"""Keeps runtimes right when the process forks or exits."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import time
from contextlib import ExitStack, suppress

from treadle.runtime.execution import failures, host_work, programs, streams
from treadle.runtime.execution.runtime import Runtime, lost_backends, opening, runtimes

FORK_PATIENCE = 10.0  # seconds
_POLL = 0.0005

_held: dict[int, ExitStack] = {}  # by the thread that forks


@functools.cache
def install_hooks() -> None:
    atexit.register(_finish)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_parent=_unlock, after_in_child=_in_child)


def _finish() -> None:
    """Ends all work, and reports the failures that nobody has seen."""
    is_crashing = hasattr(sys, "last_value")
    errors: list[BaseException] = []
    for finish in () if is_crashing else list(host_work.unfinished):
        try:
            finish()
        except Exception as error:
            errors.append(error)
    for runtime in {stream.runtime for stream in list(streams.busy)}:
        with suppress(KeyboardInterrupt, SystemExit):
            if is_crashing:
                runtime._cancel("The program ended before this work did.", threading.get_ident())
            else:
                runtime._drain()
    for lost in (*errors, *(failure.error for failure in failures.unseen)):
        print(f"treadle: nothing waited for this {type(lost).__name__}: {lost}", file=sys.stderr)


def _before_fork() -> None:
    """Takes every lock, so that the child inherits none from a thread that it lacks."""
    stack = _held[threading.get_ident()] = ExitStack()
    stack.enter_context(programs.compiling)
    stack.enter_context(opening)
    for runtime in list(runtimes):
        if runtime.driver.survives_fork:
            stack.enter_context(runtime._lock)
            _let_finish(runtime)
    stack.enter_context(failures._lock)


def _let_finish(runtime: Runtime) -> None:
    """The child may need the results, but the work may also be waiting for the parent."""
    deadline = time.monotonic() + FORK_PATIENCE
    runtime._poll()
    while runtime._busy_streams() and time.monotonic() < deadline:
        time.sleep(_POLL)
        runtime._poll()


def _unlock() -> None:
    _held.pop(threading.get_ident(), ExitStack()).close()


def _in_child() -> None:
    _unlock()
    _held.clear()
    host_work.unfinished.clear()  # its threads are the parent's
    for runtime in list(runtimes):
        runtime._scheduler.after_fork()
        if runtime.driver.survives_fork:
            runtime._cancel("This work was still running when the process forked.")
            continue
        lost_backends.add(runtime.device.backend)
        runtime._lock = threading.RLock()
        runtime._lost, runtime._open = True, False
        for stream in runtime._busy_streams():
            del streams.busy[stream]
