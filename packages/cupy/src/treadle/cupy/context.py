"""One device as CuPy sees it, and CuPy's errors as Treadle's."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import Any

from treadle.core import LaunchError, OutOfMemoryError, PluginError, TreadleError
from treadle.runtime.internal import gpu_arrays

# CUDA's runtime, CUDA's driver and HIP agree on these numbers.
_NO_MEMORY = 2
_OLD_DRIVER = 35
_NO_RESOURCES = 701
_FATAL = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})


def import_cupy(module: str, remedy: Callable[[], str]) -> Any:
    try:
        import_module("cupy")  # it loads the libraries that its low-level modules link to
        return import_module(module)
    except (ImportError, OSError) as error:
        cause = error.__cause__ or error  # CuPy's own message fills a screen
        raise PluginError(f"CuPy cannot be imported ({str(cause).strip()})", remedy()) from error


class Context:
    """Other libraries rely on the thread's current device, so every call puts theirs back."""

    def __init__(self, ordinal: int, is_hip: bool, remedy: Callable[[], str]) -> None:
        self.runtime = import_cupy("cupy_backends.cuda.api.runtime", remedy)
        self.api = import_cupy("cupy_backends.cuda.api.driver", remedy)
        if self.runtime.is_hip != is_hip:
            raise PluginError("the installed CuPy was built for another maker's GPUs", remedy())
        self.ordinal = ordinal
        self.is_hip = is_hip
        self.name = "ROCm" if is_hip else "CUDA"
        self.errors = (self.runtime.CUDARuntimeError, self.api.CUDADriverError)
        self.peers: set[Context] = set()  # those whose memory it has asked to reach
        self.spare_events: list[int] = []  # untimed; a wait on one outlasts its next record
        self._unreleased: deque[tuple[Callable[[int], object], int]] = deque()
        self._process = os.getpid()
        if is_hip:
            self.get, self.set, self.own = self.runtime.getDevice, self.runtime.setDevice, ordinal
            return
        # To go back with `setDevice` would start a context, and take memory, on an unused GPU.
        self.get, self.set = self.api.ctxGetCurrent, self.api.ctxSetCurrent
        try:
            with ThreadPoolExecutor(1) as thread:
                self.own = thread.submit(self._primary_context).result()
        except self.errors as error:
            raise self.translated(error, f"open device {ordinal}") from None

    def _primary_context(self) -> Any:
        self.runtime.setDevice(self.ordinal)  # since CUDA 12 this starts the context
        return self.api.ctxGetCurrent()

    def current(self, action: str) -> _Current:
        """Makes the device current in a `with` block. `action` completes "could not ..."."""
        return _Current(self, action)

    def call(self, action: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """One call within `current`, which is too slow for those of every launch and wait."""
        try:
            if self.get() == self.own:
                return function(*arguments)
        except self.errors as error:
            raise self.translated(error, action) from None
        with self.current(action):
            return function(*arguments)

    def release(self, destroy: Callable[[int], object], handle: int) -> None:
        """For finalisers, which also run in a forked child, after a fault and at exit."""
        self._unreleased.append((destroy, handle))
        self.finish_releases()

    def finish_releases(self) -> None:
        """A release would break a capture of PyTorch's, so it waits for a call after that.

        It takes no lock, since a finaliser may interrupt it. Each `popleft` gives one thread one.
        """
        with suppress(Exception):
            if os.getpid() != self._process:
                self._unreleased.clear()  # they are the parent's
            elif self._unreleased and not gpu_arrays.capturing_library():
                with self.current("release a handle"):
                    while self._unreleased:
                        with suppress(Exception):
                            destroy, handle = self._unreleased.popleft()
                            destroy(handle)

    def translated(self, error: Any, action: str) -> TreadleError:
        message = f"{self.name} could not {action}: {error}."
        if error.status == _NO_MEMORY:
            return OutOfMemoryError(f"{message} Free some arrays, or use smaller ones.")
        if error.status == _NO_RESOURCES:
            return LaunchError(f"{message} Use a smaller block, or less shared memory.")
        if error.status == _OLD_DRIVER:
            return PluginError(message, "Update the GPU's driver, or install an older CuPy build.")
        if error.status in _FATAL:
            message += (
                " A kernel crashed, and this process cannot use the device again. "
                "Run it with checks on, or on the cpu device, to find the line."
            )
        return TreadleError(message)


class _Current:
    __slots__ = ("action", "context", "previous")

    def __init__(self, context: Context, action: str) -> None:
        self.context = context
        self.action = action

    def __enter__(self) -> None:
        context = self.context
        try:
            self.previous = context.get()
            if self.previous != context.own:
                context.set(context.own)
                if not (self.previous or context.ordinal):  # device 0 is what a new thread gets
                    self.previous = context.own
        except context.errors as error:
            raise context.translated(error, self.action) from None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        context = self.context
        if self.previous != context.own:
            context.set(self.previous)
        if isinstance(error, context.errors):
            raise context.translated(error, self.action) from None
