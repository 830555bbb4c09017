"""Runtimes: a device's streams, pool and failures, within one allocation and event domain."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NoReturn

from treadle import core
from treadle.core import ArgumentError, Device, UnsupportedError
from treadle.core.collector import collector_paused
from treadle.runtime.driver import Capabilities, Driver
from treadle.runtime.execution import context, failures, host_work, streams
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.memory import MemoryStats, Pool
from treadle.runtime.execution.scheduler import DeviceFailure, Scheduler
from treadle.runtime.execution.streams import Stream
from treadle.runtime.formats import dlpack, gpu_arrays
from treadle.runtime.hookspecs import backend_named

opening = threading.RLock()
runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()
lost_backends: set[str] = set()  # those that a fork left behind

_drivers: dict[Device, Driver] = {}
defaults: dict[Device, Runtime] = {}
_domains = itertools.count(1)


class Runtime:
    """Streams and memory on one device, apart from those of every other runtime.

    `engine_id` is the caller's own label. `memory_limit` caps the bytes that the pool reserves.
    """

    def __init__(
        self,
        device: Device | str | None = None,
        engine_id: Any = None,
        *,
        memory_limit: int | None = None,
    ) -> None:
        from treadle.runtime.execution import process

        process.install_hooks()
        self.device = _listed(core.device(device))
        self.engine_id = engine_id
        self.allocation_domain = next(_domains)
        self.event_domain = next(_domains)
        self.driver = driver_for(self.device)
        self._lock = threading.RLock()
        self._open = True
        self._closed = self._lost = False
        self._depth = 0
        self._scheduler: Scheduler = self.driver.create_scheduler() or _queue_scheduler(self.driver)
        self._pool = Pool(self)
        self._replays: dict[Hashable, Any] = {}  # see `arrays.replays`
        self._compiled_ahead: set[object] = set()
        self.memory_limit = memory_limit
        self.default_stream = Stream(self)
        with opening:
            runtimes.add(self)

    @property
    def hardware_class(self) -> str:
        """The device's kind: "cpu", "discrete", "integrated", "software" and so on."""
        return self.device.kind

    @property
    def capabilities(self) -> Capabilities:
        return self.driver.capabilities

    @property
    def memory_limit(self) -> int | None:
        return self._pool.limit

    @memory_limit.setter
    def memory_limit(self, limit: int | None) -> None:
        if limit is not None and (type(limit) is not int or limit < 0):
            raise ArgumentError(f"memory_limit is {limit!r}, but must be None or a count of bytes.")
        self._pool.limit = limit

    def create_stream(self) -> Stream:
        return Stream(self)

    def synchronize(self) -> None:
        """Waits for every stream, and raises the first failure that nobody has seen."""
        context.refuse_in_capture("synchronize")
        host_work.finish_thread()
        self._drain()
        failures.raise_unseen(lambda failure: failure.runtime is self)

    def close(self) -> None:
        """Synchronizes, releases cached memory and refuses further work. Arrays stay readable."""
        if defaults.get(self.device) is self:
            raise UnsupportedError(f"The default runtime of {self.device} cannot be closed.")
        self._closed = True
        self._shut(None)

    def __enter__(self) -> Runtime:
        with self._lock:
            self._open = not (self._closed or self._lost)
            self._check_open()
            self._depth += 1
        context.enter(self.default_stream)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        context.leave()
        with self._lock:
            self._depth -= 1
            is_last = not self._depth
        if is_last:
            self._shut(error)

    def __repr__(self) -> str:
        label = "" if self.engine_id is None else f" {self.engine_id!r}"
        return f"<Runtime{label} on {self.device}, allocation domain {self.allocation_domain}>"

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("A Runtime cannot be copied or pickled. Make another on its device.")

    def _shut(self, error: BaseException | None) -> None:
        with self._lock:
            is_entered = self._depth > 0 and not self._closed  # by another thread, just now
            self._open = self._open and (is_entered or defaults.get(self.device) is self)
        if isinstance(error, KeyboardInterrupt):
            self._interrupt(error)
        else:
            self._drain()
        with self._lock:
            self._pool.release()
        left = self._unseen()
        if error is None and not left:
            return
        # Nobody will come back for the rest, so they go with the error that leaves.
        leaving = left[0].exception() if error is None else error
        for failure in left:
            failure.see()
            if error is not None or failure is not left[0]:
                leaving.add_note(f"Work on this runtime also failed: {failure.error}")
        if error is None:
            raise leaving

    def _check_open(self) -> None:
        if self._lost:
            raise _forked(self.device)
        if not self._open:
            raise UnsupportedError(
                f"{self!r} is closed. Move its arrays with a.to(...), or submit inside its "
                "`with` block."
            )

    def _stream(self) -> Stream:
        """The current stream if it is one of this runtime's, else the default one."""
        stream = context.stream.get()
        return stream if stream is not None and stream.runtime is self else self.default_stream

    def _busy_streams(self) -> list[Stream]:
        return [stream for stream in list(streams.busy) if stream.runtime is self]

    def _pending(self) -> list[Event]:
        queued = [stream._pending for stream in self._busy_streams()]
        if len(queued) == 1:
            return list(queued[0])
        return sorted(itertools.chain(*queued), key=attrgetter("_order"))

    def _unseen(self) -> list[failures.Failure]:
        return [failure for failure in tuple(failures.unseen) if failure.runtime is self]

    def _poll(self) -> None:
        for stream in self._busy_streams():
            stream._progress()

    def _drain(self) -> None:
        for stream in self._busy_streams():
            stream._drain()

    def _drain_after_error(self) -> None:
        """Not in another library's capture, where a wait would fail and break that capture."""
        if self._busy_streams() and not self._capturing_library():
            self._drain()

    def _capturing_library(self) -> str | None:
        place = self.driver.dlpack_device
        if place is None or place[0] not in (dlpack.CUDA, dlpack.ROCM) or self._lost:
            return None
        with self.driver.made_current():
            return gpu_arrays.capturing_library()

    def _refuse_foreign_capture(self) -> None:
        """Their graph would outlive the pool's memory and the status words, and miss all faults."""
        if library := self._capturing_library():
            raise UnsupportedError(
                f"{library} is capturing a CUDA graph, and Treadle's work cannot be part of it. "
                "Do this work, and wait for it, outside that capture, or record it with "
                "td.capture()."
            )

    def _reset(self) -> None:
        self._drain()
        self._scheduler.reset()

    def _recover(self, device_failures: Sequence[DeviceFailure]) -> None:
        pending = self._pending()
        for device_failure in device_failures:
            failures.record(device_failure, pending)
        self._scheduler.resume(device_failures)

    def _abort(self, error: BaseException) -> None:
        """Retires all work before an exception leaves a submission."""
        if isinstance(error, Exception):
            self._drain_after_error()
        else:
            self._interrupt(error)

    def _interrupt(self, error: BaseException) -> None:
        """Stops the work, which might never end, for Ctrl-C or what another signal has raised."""
        self._cancel(failures.stopped_by(error), threading.get_ident())

    def _cancel(self, reason: str, informed_thread: int | None = None) -> None:
        """Stops all work, where the device can. One thread needs no telling: it has an error."""
        with self._lock:
            if self._lost:
                return
            self._poll()
            stopped = self._pending()
            if not self._scheduler.cancel():
                return
            for thread in {event._thread for event in stopped}:
                own = [event for event in stopped if event._thread == thread]
                failures.abandon(own, failures.Interrupted(reason))
            for failure in self._unseen():
                is_stop = isinstance(failure.error, failures.Interrupted)
                if is_stop and failure.thread == informed_thread:
                    failure.see()
            self._poll()


def driver_for(device: Device) -> Driver:
    with opening:
        if device.backend in lost_backends:
            raise _forked(device)
        if device not in _drivers:
            with collector_paused():
                _drivers[device] = backend_named(device.backend).open(_listed(device))
        return _drivers[device]


def runtime_for(place: Runtime | Device | str | None) -> Runtime:
    """The current runtime if it is on this device, else the device's default one."""
    if isinstance(place, Runtime):
        return place
    device = core.device(place)
    stream = context.stream.get()
    if stream is not None and stream.device == device:
        return stream.runtime
    runtime = defaults.get(device)
    if runtime is None:
        with opening:
            runtime = defaults[device] = defaults.get(device) or Runtime(device)
    return runtime


def current_stream(device: Runtime | Device | str | None = None) -> Stream:
    """The stream that work on `device` goes to: that of `with stream:`, else the default one."""
    runtime = runtime_for(device)
    return runtime.default_stream if context.stream.get() is None else runtime._stream()


def synchronize(device: Runtime | Device | str | None = None) -> None:
    """Waits for every stream, and raises the first failure that nobody has seen.

    It covers all runtimes, or those of `device`; inside `with Runtime(...)`, only that one.
    """
    context.refuse_in_capture("synchronize")
    host_work.finish_thread()
    stream = context.stream.get()
    if device is not None or stream is not None:
        runtime = runtime_for(device)
        if isinstance(device, Runtime) or defaults.get(runtime.device) is not runtime:
            runtime.synchronize()
            return
    wanted = None if device is None else core.device(device)
    for stream in list(streams.busy):
        if wanted in (None, stream.device):
            stream._drain()
    if failures.unseen:
        failures.raise_unseen(lambda failure: wanted in (None, failure.runtime.device))


def stop_threads(
    threads: Collection[int | None], own: Sequence[Stream], error: BaseException
) -> None:
    """Passes an interrupt on to other threads: stops their work, and closes their `own` streams."""
    reason = failures.stopped_by(error)
    for stream in own:
        stream._refuse_work(reason)
    for runtime in {stream.runtime for stream in list(streams.busy)}:
        with runtime._lock:
            if any(event._thread in threads for event in runtime._pending()):
                runtime._cancel(reason, threading.get_ident())


def memory_stats(device: Runtime | Device | str | None = None) -> MemoryStats:
    """The bytes in use, reserved and at their peak, in the current runtime of `device`."""
    runtime = runtime_for(device)
    with runtime._lock:
        return runtime._pool.stats()


def release_memory(device: Runtime | Device | str | None = None) -> None:
    """Waits for submitted work, and gives the pool's unused pages back to the driver."""
    runtime = runtime_for(device)
    runtime._drain()
    with runtime._lock:
        runtime._pool.release()


def _queue_scheduler(driver: Driver) -> Scheduler:
    from treadle.runtime.execution.queue_scheduler import QueueScheduler  # the CPU never needs it

    return QueueScheduler(driver)


def _listed(device: Device) -> Device:
    """The plugin's own record. One made by hand, for planning, may name no device at all."""
    listed = core.device(str(device))
    if device.name == listed.name and 0 < device.compute_units < listed.compute_units:
        return replace(listed, compute_units=device.compute_units)  # a rank's share of the cores
    return listed


def _forked(device: Device) -> UnsupportedError:
    return UnsupportedError(
        f"{device} was in use when this process was forked, and its driver does not survive that. "
        "Start processes with multiprocessing's 'spawn' method, or fork before using the device."
    )
