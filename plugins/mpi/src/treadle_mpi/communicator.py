"""Messages over MPI. Waits poll, since a blocking call could never time out."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mpi4py import MPI

from treadle.mesh.communicator import HEADERS, Communicator, Messages, PeerError

_POLLS = range(64)  # between looks at the clock
# How long to poll without sleeping. Data moves only while both sides poll.
_BUSY_SECONDS = {True: 0.01, False: 0.5}
_LONGEST_SLEEP = 0.002
_OUTPUT_SECONDS = 0.2  # an abort discards what the launcher has not yet forwarded

_test_all = MPI.Request.Testall
_yield: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))


class MpiCommunicator(Communicator):
    name = "mpi"

    def __init__(self) -> None:
        self._world = MPI.COMM_WORLD.Dup()  # apart from the program's own messages
        self.rank, self.size = self._world.Get_rank(), self._world.Get_size()
        self._failure: str | None = None
        self._unfinished: list[MPI.Request] = []  # MPI may still write to their buffers
        self._process = os.getpid()
        self._report_exception = sys.excepthook
        sys.excepthook = self._end_job_on_exception
        atexit.register(self._leave)

    def exchange(self, sends: Messages, receives: Messages, channel: int, timeout: float) -> None:
        world, byte = self._world, MPI.BYTE
        requests = []
        try:
            for peer, buffer in receives:
                requests.append(world.Irecv((buffer, byte), peer, channel))
            for peer, buffer in sends:
                requests.append(world.Isend((buffer, byte), peer, channel))
            start = None
            while True:
                for _ in _POLLS:
                    if _test_all(requests):
                        return
                start = start or time.monotonic()
                waited = time.monotonic() - start
                if waited > timeout:
                    pairs = zip((*receives, *sends), requests, strict=True)
                    if late := [peer for (peer, _), request in pairs if not request.Test()]:
                        raise PeerError(late)
                elif waited > _BUSY_SECONDS[channel == HEADERS]:
                    time.sleep(min(waited / 50, _LONGEST_SLEEP))
                else:
                    _yield()
        except BaseException as error:
            self._unfinished += requests
            if isinstance(error, MPI.Exception):
                peers = (peer for peer, _ in (*receives, *sends))
                raise PeerError(peers, f"could not be reached: {error}") from error
            raise

    def abort(self, reason: str) -> None:
        """MPI can only end the whole job, so that waits until this process exits."""
        self._failure = reason

    def _end_job_on_exception(self, *exception: Any) -> None:
        self._report_exception(*exception)
        if not hasattr(sys, "ps1") and self._is_active():
            self._end_job()

    def _leave(self) -> None:
        """MPI_Finalize would wait for ranks that are themselves waiting for this one."""
        if not self._is_active():
            return
        if self._failure:
            self._end_job(f"rank {self.rank} exits after a failure. {self._failure}")
        everyone_left, status = self._world.Ibarrier(), MPI.Status()
        while not everyone_left.Test():
            if self._world.Iprobe(MPI.ANY_SOURCE, HEADERS, status):
                self._end_job(f"rank {self.rank} exited, but rank {status.source} waits for it.")
            time.sleep(_LONGEST_SLEEP)

    def _is_active(self) -> bool:
        return self.size > 1 and os.getpid() == self._process and not MPI.Is_finalized()

    def _end_job(self, reason: str | None = None) -> None:
        with suppress(OSError, ValueError):
            if reason:
                sys.stderr.write(f"MeshError: {reason}\n")
            sys.stdout.flush()
            sys.stderr.flush()
        time.sleep(_OUTPUT_SECONDS)
        MPI.COMM_WORLD.Abort(1)
