"""Tells a rank that is still at work from one that cannot be reached, for those that have ended."""

from __future__ import annotations

import math
import signal
import threading
import time

from mpi4py import MPI

_PERIOD = 0.1


class Heartbeat:
    """A thread takes pings. They are synchronous sends, so each ends when it has been taken."""

    def __init__(self, world: MPI.Intracomm, tag: int) -> None:
        self._world, self._tag = world, tag
        rank, size = world.Get_rank(), world.Get_size()
        # However the network is split, each part has a rank that pings across the split.
        self._peers = {0, (rank + 1) % size} - {rank}
        self._pings: dict[int, tuple[MPI.Request, float]] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._answer, name="treadle-heartbeat", daemon=True)
        self._thread.start()
        # MPI_Finalize deletes this attribute first, and the program may call that itself.
        key = MPI.Comm.Create_keyval(delete_fn=lambda *_: self.stop())
        MPI.COMM_SELF.Set_attr(key, True)

    def silent_peers(self, timeout: float) -> list[int]:
        """Pings again where it is time to, and gives those that have not answered for so long."""
        silent, now = [], time.monotonic()
        for peer in self._peers:
            request, sent = self._pings.get(peer, (MPI.REQUEST_NULL, -math.inf))
            if not request.Test():
                silent += [peer] * (now - sent > timeout + _PERIOD)
            elif now - sent >= _PERIOD:
                self._pings[peer] = self._world.Issend(b"", peer, self._tag), now
        return silent

    def is_answered(self) -> bool:
        return all(request.Test() for request, _ in self._pings.values())

    def take_pings(self) -> None:
        while message := self._world.Improbe(MPI.ANY_SOURCE, self._tag):
            message.Recv(bytearray())

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _answer(self) -> None:
        while not self._stopped.wait(_PERIOD):
            for _ in range(2):  # a probe may only make the progress that the next one sees
                self.take_pings()


class FinalizeAlarm:
    """Ends the process if MPI_Finalize takes too long. mpi4py calls that once objects are gone."""

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._alarm = getattr(signal, "alarm", None)  # Windows has none

    def __del__(self) -> None:
        if self._alarm:
            self._alarm(self._seconds)
