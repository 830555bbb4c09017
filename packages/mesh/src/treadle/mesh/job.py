"""One rank's connections."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from treadle.core import Device, MeshError
from treadle.mesh.checks import name_ranks
from treadle.mesh.communicator import (
    DATA,
    Collectives,
    Communicator,
    Members,
    Messages,
    PeerError,
    plugins,
)
from treadle.runtime.extend import temporary


class Job:
    """A rank of a running job. Once it is `broken`, its messages may be out of step."""

    def __init__(self, communicator: Communicator, timeout: float) -> None:
        self.communicator = communicator
        self.rank = communicator.rank
        self.timeout = timeout
        self.lock = threading.RLock()
        self.broken: str | None = None
        # For each rank: the backend that serves its device, and what tells that device apart.
        self.offers: Sequence[tuple[str | None, str]] = ()
        self.links: dict[tuple[str, Sequence[int]], Link] = {}
        self.collectives: dict[tuple[str, Sequence[int]], Collectives | None] = {}
        # For collectives that return at once: their stream, and those that write host arrays.
        self.stream: Any = None
        self.works: list[Any] = []
        self.last_queued: Future[Any] | None = None
        self._thread: ThreadPoolExecutor | None = None

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        """Runs it in the background, after those before it."""
        self._thread = self._thread or ThreadPoolExecutor(1, f"treadle-mesh-{self.rank}")
        self.last_queued = future = self._thread.submit(task)
        return future

    def finish_writes(self, array: np.ndarray[Any, Any]) -> None:
        """Waits for the background collectives that write this array, and raises their errors."""
        for work in self.works:
            if (out := work._out) is not None and np.may_share_memory(array, out):
                work.wait()

    def fail(self, reason: str) -> None:
        if self.broken is None:
            self.broken = reason
            for communicator in (self.communicator, *(k.communicator for k in self.links.values())):
                communicator.abort(reason)

    def backend_for(self, ranks: Sequence[int]) -> str:
        """The devices' own backend if the ranks share one and no device, else the job's."""
        offers = {self.offers[rank] for rank in ranks} if self.offers else set()
        names = {name for name, _ in offers}
        shared = names.pop() if len(names) == 1 and len(offers) == len(ranks) > 1 else None
        return shared or self.communicator.name

    def connect(self, backend: str, host: Link, device: Device) -> Link:
        """The link of `backend` between the ranks of `host`. Each of them must call this."""

        def share(data: bytes) -> bytes:
            length = np.array(len(data), np.int64)
            host.broadcast(length, 0)
            text = np.frombuffer(data, np.uint8) if host.rank == 0 else np.empty(length, np.uint8)
            host.broadcast(text, 0)
            return text.tobytes()

        members = Members(host.rank, host.size, device, self.timeout, share)
        communicator = plugins.call(backend, "treadle_mesh_connect", members=members)
        if communicator is None:
            raise MeshError(
                f"The backend {backend!r} cannot join {name_ranks(host.ranks)} on {device} in a "
                f"job of {self.communicator.name!r}. Leave the group's backend out."
            )
        link = self.links[backend, host.ranks] = Link(self, host.ranks, communicator)
        return link


class Link:
    """Moves arrays between the members of a group, which it numbers from 0."""

    def __init__(self, job: Job, ranks: Sequence[int], communicator: Communicator) -> None:
        self.job, self.ranks, self.communicator = job, ranks, communicator
        self.rank, self.size = ranks.index(job.rank), len(ranks)
        self.on_device = communicator.on_device
        self.addresses = ranks if communicator is job.communicator else range(self.size)
        # Each rank begins with its neighbour, so that they do not all turn to rank 0 at once.
        self.others = [(self.rank + step) % self.size for step in range(1, self.size)]
        self._scratch = np.empty(0, np.uint8)

    def move(self, sends: Messages, receives: Messages) -> None:
        """Sends and receives arrays of any strides."""
        landings = [(peer, self.landing(array)) for peer, array in receives]
        packed = {id(array): array for _, array in sends}
        packed = {key: self.packed(array) for key, array in packed.items()}
        outgoing = self._buffers([(peer, packed[id(array)]) for peer, array in sends])
        incoming = self._buffers(landings)
        if outgoing or incoming:
            try:
                self.communicator.exchange(outgoing, incoming, DATA, self.job.timeout)
            except PeerError as error:
                if self.addresses is self.ranks:
                    raise
                raise PeerError((self.ranks[peer] for peer in error.peers), error.reason) from None
        for (_, array), (_, landing) in zip(receives, landings, strict=True):
            if landing is not array:
                array[...] = landing

    def trade(self, parts: Sequence[Any], slots: Sequence[Any], sends: bool = True) -> None:
        """Sends `parts[r]` to each member r, and fills `slots[r]` from it."""
        self.move(
            [(peer, parts[peer]) for peer in self.others if sends],
            [(peer, slots[peer]) for peer in self.others],
        )
        slots[self.rank][...] = parts[self.rank]

    def broadcast(self, array: Any, root: int) -> None:
        """Down a binomial tree."""
        place = (self.rank - root) % self.size
        reached = place.bit_length()
        if place:
            self.move((), [((self.rank - (1 << reached - 1)) % self.size, array)])
        steps = range(reached, (self.size - 1 - place).bit_length())
        self.move([((self.rank + (1 << step)) % self.size, array) for step in steps], ())

    def packed(self, array: Any) -> Any:
        """The values in C order."""
        return array.contiguous() if self.on_device else np.asarray(array, order="C")

    def landing(self, array: Any) -> Any:
        """`array` if it is in C order, and else a new one like it."""
        if self.on_device:
            return (
                array if array.is_contiguous else temporary(array.runtime, array.shape, array.dtype)
            )
        return array if array.flags.c_contiguous else np.empty(array.shape, array.dtype)

    def scratch(self, length: int, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        """A row of host memory for each rank. It is kept, since fresh pages are slow."""
        nbytes = self.size * length * dtype.itemsize
        if self._scratch.size < nbytes:
            self._scratch = np.empty(max(nbytes, 2 * self._scratch.size), np.uint8)
        return self._scratch[:nbytes].view(dtype).reshape(self.size, length)

    def _buffers(self, messages: Messages) -> Messages:
        addresses, limit = self.addresses, self.communicator.message_bytes
        if self.on_device:
            return [(addresses[peer], array) for peer, array in messages if array.size]
        return [
            (addresses[peer], array.reshape(-1).view(np.uint8)[start : start + limit])
            for peer, array in messages
            for start in range(0, array.nbytes, limit)
        ]
