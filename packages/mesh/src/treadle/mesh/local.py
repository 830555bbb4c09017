"""The communicator of ranks that are threads of one process."""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.mesh.communicator import Communicator, Messages, PeerError


@dataclass
class Parcel:
    """The sender's own buffer, so it waits until that is copied. Bytes cannot change."""

    buffer: Any
    is_free: bool


class Hub:
    """What the threads share."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.changed = threading.Condition()
        self.queues: dict[tuple[int, int, int], deque[Parcel]] = defaultdict(deque)
        self.returned: set[int] = set()
        self.failure: tuple[int, str] | None = None

    def end(self, rank: int, failure: str | None = None) -> None:
        with self.changed:
            self.returned.add(rank)
            if failure is not None and self.failure is None:
                self.failure = (rank, failure)
            self.changed.notify_all()


class LocalCommunicator(Communicator):
    name = "local"
    piece_bytes = 2 << 20

    def __init__(self, hub: Hub, rank: int) -> None:
        self.hub, self.rank, self.size = hub, rank, hub.size

    def exchange(self, sends: Messages, receives: Messages, channel: int, timeout: float) -> None:
        hub, deadline = self.hub, time.monotonic() + timeout
        parcels = [(peer, Parcel(buffer, type(buffer) is bytes)) for peer, buffer in sends]
        with hub.changed:
            for peer, parcel in parcels:
                hub.queues[self.rank, peer, channel].append(parcel)
            hub.changed.notify_all()
        for number, (peer, buffer) in enumerate(receives):
            with hub.changed:
                while not hub.queues[peer, self.rank, channel]:
                    awaited = (rank for rank, _ in receives[number:])
                    self._wait(
                        [r for r in awaited if not hub.queues[r, self.rank, channel]], deadline
                    )
                parcel = hub.queues[peer, self.rank, channel].popleft()
            np.frombuffer(buffer, np.uint8)[:] = np.frombuffer(parcel.buffer, np.uint8)
            if not parcel.is_free:
                with hub.changed:
                    self._check([peer])  # a sender that gave up may have changed its buffer
                    parcel.is_free = True
                    hub.changed.notify_all()
        with hub.changed:
            while waiting := [peer for peer, parcel in parcels if not parcel.is_free]:
                self._wait(waiting, deadline)

    def abort(self, reason: str) -> None:
        self.hub.end(self.rank, f"failed. {reason}")

    def _wait(self, peers: list[int], deadline: float) -> None:
        self._check(peers)
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise PeerError(peers)
        self.hub.changed.wait(remaining)

    def _check(self, peers: list[int]) -> None:
        if self.hub.failure:
            rank, failure = self.hub.failure
            raise PeerError([rank], failure)
        if gone := self.hub.returned.intersection(peers):
            raise PeerError(gone, "returned without making this call")


def alone() -> Communicator:
    return LocalCommunicator(Hub(1), 0)
