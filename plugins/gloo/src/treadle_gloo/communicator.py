"""Messages over Gloo. Its process group is private, so the program may make PyTorch's own too."""

from __future__ import annotations

import json
import os
import socket
import time
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from treadle.core import MeshError
from treadle.mesh.checks import name_ranks
from treadle.mesh.communicator import Communicator, Members, Messages, PeerError
from treadle.runtime.internal import host

_SHORTEST_WAIT = 0.002  # Gloo reads 0 ms as its default timeout


class GlooCommunicator(Communicator):
    name = "gloo"
    piece_bytes = 4 << 20  # a round trip through sockets costs more than a cache miss

    def __init__(self, store: Any, rank: int, size: int, timeout: float) -> None:
        self.rank, self.size, self._store = rank, size, store
        keys = [f"arrived/{peer}" for peer in range(size)]
        store.set(keys[rank], "")
        try:
            store.wait(keys, timedelta(seconds=timeout))
        except RuntimeError:
            late = [peer for peer, key in enumerate(keys) if not store.check([key])]
            if late:
                raise _absent(name_ranks(late), timeout) from None
        self._group: Any = dist.ProcessGroupGloo(store, rank, size, timedelta(seconds=timeout))
        self._unfinished: list[Any] = []  # Gloo may still write to their buffers

    def exchange(self, sends: Messages, receives: Messages, channel: int, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        works, peer = [], self.rank
        try:
            for post, messages in ((self._group.recv, receives), (self._group.send, sends)):
                for peer, buffer in messages:
                    works.append((peer, post([_tensor(buffer)], peer, channel)))
            for peer, work in works:  # noqa: B007 (the handler names it)
                work.wait(timedelta(seconds=max(deadline - time.monotonic(), _SHORTEST_WAIT)))
        except BaseException as error:
            self._unfinished += works
            if not isinstance(error, RuntimeError):
                raise
            if "Timed out" in str(error):
                raise PeerError([peer]) from error
            raise PeerError([peer], "has exited, died or given up waiting") from error


def join(timeout: float) -> GlooCommunicator:
    """Meets the other ranks at the store that the launcher's variables name."""
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(seconds=timeout)))
        # torchrun's store outlives a restart, and holds the last attempt's addresses.
        prefix = f"treadle/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        return GlooCommunicator(dist.PrefixStore(prefix, store), rank, size, timeout)
    except RuntimeError as error:
        raise _absent("some ranks", timeout, f" ({str(error).splitlines()[0]})") from error


def connect(members: Members) -> GlooCommunicator:
    """Meets a group's other members at a store that its first one opens."""
    limit, name = timedelta(seconds=members.timeout), socket.gethostname()
    if members.rank == 0:
        store = dist.TCPStore(name, 0, is_master=True, timeout=limit, wait_for_workers=False)
        members.share(json.dumps([name, store.port]).encode())
    else:
        name, port = json.loads(members.share(b""))
        store = dist.TCPStore(name, port, timeout=limit)
    return GlooCommunicator(store, members.rank, members.size, members.timeout)


def _absent(who: str, timeout: float, detail: str = "") -> MeshError:
    return MeshError(
        f"The job cannot start: {who} did not join within {timeout:g} s{detail}. Every rank must "
        "call td.mesh.init. If one is only slow, raise TREADLE_MESH_TIMEOUT."
    )


def _tensor(buffer: Any) -> Any:
    values = np.frombuffer(buffer, np.uint8)
    if not values.flags.writeable:  # PyTorch would warn, though a send only reads
        values = host.bytes_at(host.address_of(values), values.size, values)
    return torch.from_numpy(values)
