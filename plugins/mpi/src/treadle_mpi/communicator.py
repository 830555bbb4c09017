"""Messages and collectives over MPI. Waits poll, since a blocking call could never time out."""

from __future__ import annotations

import atexit
import faulthandler
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from mpi4py import MPI

from treadle.mesh.checks import name_ranks
from treadle.mesh.communicator import HEADERS, Collectives, Communicator, Messages, PeerError
from treadle.mesh.native import call_with_timeout
from treadle_mpi.heartbeat import FinalizeAlarm, Heartbeat

_FAILURES, _PINGS = 2, 3  # the tags beside the two channels
_POLLS = range(64)  # between looks at the clock
# How long to poll without sleeping. Data moves only while both sides poll.
_BUSY_SECONDS = {True: 0.01, False: 0.5}
_LONGEST_SLEEP = 0.002
_OUTPUT_SECONDS = 0.2  # an abort discards what the launcher has not yet forwarded
_ABORT_SECONDS = 2.0
_SHORTEST_FINALIZE = 5
_OPS = {"sum": MPI.SUM, "prod": MPI.PROD, "min": MPI.MIN, "max": MPI.MAX}

_test_all = MPI.Request.Testall
_yield: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))
_alarms: list[FinalizeAlarm] = []


class MpiCommunicator(Communicator):
    name = "mpi"
    has_collectives = True

    def __init__(self, timeout: float) -> None:
        self._world = world = MPI.COMM_WORLD.Dup()  # apart from the program's own messages
        self.rank, self.size = world.Get_rank(), world.Get_size()
        self._timeout = timeout  # that of the last call, for the exit
        self._failure: str | None = None
        self._was_told = False  # of a failure, as all the others then were
        self._unfinished: list[Any] = []  # MPI may still write to their buffers
        self._process = os.getpid()
        hosts, levels = zip(
            *world.allgather((MPI.Get_processor_name(), MPI.Query_thread())), strict=True
        )
        has_heartbeat = len(set(hosts)) > 1 and min(levels) == MPI.THREAD_MULTIPLE
        self._heartbeat = Heartbeat(world, _PINGS) if has_heartbeat else None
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
            if not self.wait(requests, timeout, _BUSY_SECONDS[channel == HEADERS]):
                pairs = zip((*receives, *sends), requests, strict=True)
                if late := [peer for (peer, _), request in pairs if not request.Test()]:
                    raise PeerError(late)
        except BaseException as error:
            self._unfinished += requests
            if isinstance(error, MPI.Exception):
                peers = (peer for peer, _ in (*receives, *sends))
                raise PeerError(peers, f"could not be reached: {error}") from error
            raise

    def collectives(self, ranks: Sequence[int], timeout: float) -> Collectives:
        members = self._world.Get_group().Incl(ranks)
        return MpiCollectives(
            self, call_with_timeout(timeout, lambda: self._world.Create_group(members))
        )

    def run(self, start: Callable[..., MPI.Request], arguments: Any, timeout: float) -> None:
        """Does one of MPI's collectives that do not block."""
        try:
            request = start(*arguments)
            self._unfinished.append((request, arguments))
            if not self.wait([request], timeout, _BUSY_SECONDS[False]):
                raise PeerError(())
            self._unfinished.pop()
        except MPI.Exception as error:
            raise PeerError((), f"could not be reached: {error}") from error

    def wait(self, requests: list[MPI.Request], timeout: float, busy_seconds: float) -> bool:
        """Gives whether they ended in time. Raises PeerError if another rank has failed."""
        start, self._timeout = None, timeout
        while True:
            for _ in _POLLS:
                if _test_all(requests):
                    return True
            start = start or time.monotonic()
            waited = time.monotonic() - start
            if waited > timeout:
                return False
            if waited > busy_seconds:
                self._check_others()
                time.sleep(min(waited / 50, _LONGEST_SLEEP))
            else:
                _yield()

    def abort(self, reason: str) -> None:
        """MPI can only end the whole job, so that waits until this process exits."""
        self._failure = reason
        with suppress(MPI.Exception):
            for peer in () if self._was_told else {*range(self.size)} - {self.rank}:
                self._unfinished.append(self._world.isend(reason, peer, _FAILURES))

    def _check_others(self) -> None:
        status = MPI.Status()
        if message := self._world.improbe(MPI.ANY_SOURCE, _FAILURES, status):
            self._was_told = True
            raise PeerError([status.source], f"failed. {message.recv()}")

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
        heartbeat, everyone_left, status = self._heartbeat, self._world.Ibarrier(), MPI.Status()
        while not everyone_left.Test():
            if self._world.Iprobe(MPI.ANY_SOURCE, HEADERS, status):
                self._end_job(f"rank {self.rank} exited, but rank {status.source} waits for it.")
            if heartbeat and (silent := heartbeat.silent_peers(self._timeout)):
                self._end_job_without(name_ranks(silent))
            time.sleep(_LONGEST_SLEEP)
        if heartbeat:
            heartbeat.stop()
            self._take_last_pings(heartbeat)
            _alarms.append(FinalizeAlarm(max(math.ceil(self._timeout), _SHORTEST_FINALIZE)))

    def _take_last_pings(self, heartbeat: Heartbeat) -> None:
        """MPI_Finalize must find no message under way."""
        all_answered, deadline = None, time.monotonic() + self._timeout
        while all_answered is None or not all_answered.Test():
            heartbeat.take_pings()
            if all_answered is None and heartbeat.is_answered():
                all_answered = self._world.Ibarrier()
            if time.monotonic() > deadline:
                self._end_job_without("the others")
            time.sleep(_LONGEST_SLEEP)

    def _is_active(self) -> bool:
        return self.size > 1 and os.getpid() == self._process and not MPI.Is_finalized()

    def _end_job_without(self, who: str) -> NoReturn:
        self._end_job(f"rank {self.rank} exits, but could not reach {who} for {self._timeout:g} s.")

    def _end_job(self, reason: str | None = None) -> NoReturn:
        with suppress(OSError, ValueError):
            if reason:
                sys.stderr.write(f"MeshError: {reason}\n")
            sys.stdout.flush()
            sys.stderr.flush()
        time.sleep(_OUTPUT_SECONDS)
        # An abort only asks the launcher, which may be out of reach. It then returns, or waits.
        faulthandler.dump_traceback_later(_ABORT_SECONDS, exit=True, file=2)
        MPI.COMM_WORLD.Abort(1)
        os._exit(1)


class MpiCollectives(Collectives):
    def __init__(self, job: MpiCommunicator, group: MPI.Intracomm) -> None:
        self._run, self._group = job.run, group

    def broadcast(self, buffer: Any, root: int, timeout: float) -> None:
        self._run(self._group.Ibcast, ((buffer, MPI.BYTE), root), timeout)

    def all_gather(self, source: Any, target: Any, timeout: float) -> None:
        self._run(self._group.Iallgather, ((source, MPI.BYTE), (target, MPI.BYTE)), timeout)

    def all_to_all(self, source: Any, target: Any, timeout: float) -> None:
        self._run(self._group.Ialltoall, ((source, MPI.BYTE), (target, MPI.BYTE)), timeout)

    def all_reduce(self, values: Any, op: str, timeout: float) -> None:
        if op in ("sum", "prod"):  # in C, only unsigned integers wrap
            values = values.view(f"u{values.itemsize}")
        self._run(self._group.Iallreduce, (MPI.IN_PLACE, values, _OPS[op]), timeout)
