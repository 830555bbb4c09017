"""Collectives that return at once. A thread of each rank runs them, in the order of the calls."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.core import ArgumentError
from treadle.mesh import arrays
from treadle.mesh.job import Job
from treadle.mesh.steps import Step
from treadle.runtime import Array, Stream, current_stream
from treadle.runtime.extend import temporary
from treadle.runtime.internal import (
    entered_stream,
    host_work,
    install_hooks,
    memory_of,
    note_write,
    refuse_in_capture,
    settle,
)

if TYPE_CHECKING:
    from treadle.mesh.groups import Group


class Work:
    """A collective that was called with `async_op=True`."""

    _future: Future[Any] | None = None  # until its result is in place
    _outcome: Any = None
    _out: Any = None
    _given_out: Any = None
    _is_storing = False
    _storing: threading.RLock

    def __init__(self) -> None:
        raise ArgumentError("A Work comes from a collective that is called with async_op=True.")

    def is_completed(self) -> bool:
        """Whether it has ended, well or badly. It neither blocks nor raises."""
        future = self._future
        return future is None or future.done()

    def wait(self) -> Any:
        """Blocks until it has ended. Returns what the plain call would, or raises its error."""
        if self._future is not None:
            refuse_in_capture("wait for a collective from before the capture")
            self._deliver()
        return self._outcome

    def _deliver(self) -> None:
        future = self._future
        if future is None:
            return
        if (error := future.exception()) is not None:
            self._out = None
            host_work.unfinished.pop(self._deliver, None)
            raise error
        with self._storing:
            if self._is_storing or self._future is None:  # storing it is a use of `out` too
                return
            self._is_storing = True
            try:
                self._outcome = self._store(future.result())
                self._future = self._out = None
                host_work.unfinished.pop(self._deliver, None)
            finally:
                self._is_storing = False

    def _store(self, result: Any) -> Any:
        if result is None or self._out is None:
            return result
        if result is not self._out:
            arrays.assign(self._out, result)
        if self._given_out is not self._out:  # it is another library's
            note_write(self._given_out)
        return self._given_out

    def _forget(self, future: Future[Any]) -> None:
        """So that calls for which nothing waits take no memory."""
        if future.exception() is None:
            host_work.unfinished.pop(self._deliver, None)


class _QueuedStep(Step):
    """A step of the rank's thread for them. It announces an error of the call's own thread."""

    is_queued = True
    error: Exception | None = None

    def take(self, x: Any, name: str = "x") -> Any:
        if self.error:
            raise self.error
        return super().take(x, name)

    def take_out(self, out: Any, shape: arrays.Shape | None = None, dtype: Any = None) -> Any:
        if self.error:
            raise self.error
        return super().take_out(out, shape, dtype)


def completed(result: Any) -> Work:
    work = Work.__new__(Work)
    work._outcome = result
    return work


def start(
    group: Group, operation: str, body: Callable[..., Any], x: Any, out: Any, options: Any
) -> Work:
    """The thread gets a copy of `x`, and no Treadle array that the caller can reach."""
    step, work = _QueuedStep(group, operation), Work.__new__(Work)
    job, stream, target = step.job, entered_stream(), None
    work._storing = threading.RLock()
    try:
        if out is not None:
            work._out, work._given_out = arrays.as_output(out), out
        if x is not None:
            x = _copy_of(x, job)
        target = work._out
        if isinstance(target, Array):
            host_work.finish_writes([memory_of(target)])
            is_alike = isinstance(x, Array) and _kind(x) == _kind(target)
            target = x if is_alike else temporary(*_kind(target))
    except Exception as error:
        step.error, x, target, work._out = error, None, None, None
    if runtimes := [array.runtime for array in (x, target) if isinstance(array, Array)]:
        stream = current_stream(runtimes[0])
    if stream is not None and (job.stream is None or job.stream.runtime is not stream.runtime):
        job.stream = Stream(stream.runtime)
    own = nullcontext() if stream is None else job.stream

    def run() -> Any:
        with own, step:
            return body(step, x, target, *options)

    future = work._future = job.submit(run)
    if isinstance(work._out, np.ndarray):
        job.works = [*(w for w in job.works if w._deliver in host_work.unfinished), work]
    install_hooks()  # for the exit, even if no device is in use
    host_work.add(work._deliver, stream, work._out if isinstance(work._out, Array) else None)
    if work._out is None or type(out) is np.ndarray:
        future.add_done_callback(work._forget)
    return work


def _copy_of(x: Any, job: Job) -> Any:
    array = arrays.as_array(x)
    if not isinstance(array, Array):  # the runtime does this for its own arrays
        job.finish_writes(array)
    copy = array.copy()
    if isinstance(copy, Array) and array is not x:
        settle(copy, writes=False)  # another library's stream would not wait for the copy
    return copy


def _kind(array: Array) -> tuple[Any, arrays.Shape, Any]:
    return array.runtime, array.shape, array.dtype
