"""Messages over Gloo. Its process group is private, so the program may make PyTorch's own too."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from treadle.core import MeshError
from treadle.mesh.checks import name_ranks
from treadle.mesh.communicator import Collectives, Communicator, Members, Messages, PeerError
from treadle.mesh.native import call_with_timeout
from treadle.runtime.internal import host

_SHORTEST_WAIT = 0.002  # Gloo reads 0 ms as its default timeout
_GRACE = 1.0  # for PyTorch's own error, which says more


class GlooCommunicator(Communicator):
    name = "gloo"
    has_collectives = True
    piece_bytes = 4 << 20  # a round trip through sockets costs more than a cache miss

    def __init__(self, store: Any, rank: int, size: int, timeout: float) -> None:
        self.rank, self.size, self._store = rank, size, store
        if late := _starting(timeout, lambda: _late_ranks(store, rank, size, timeout)):
            raise _absent(name_ranks(late), timeout)
        limit = timedelta(seconds=timeout)
        self._group: Any = _starting(
            timeout, lambda: dist.ProcessGroupGloo(store, rank, size, limit)
        )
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
            raise _lost([peer], error) from error

    def collectives(self, ranks: Sequence[int], timeout: float) -> Collectives | None:
        if list(ranks) == list(range(self.size)):
            return GlooCollectives(self._group, self.size)
        if 0 not in ranks and "TORCHELASTIC_RUN_ID" not in os.environ:
            return None  # rank 0 holds the store, and may have exited
        store = dist.PrefixStore(",".join(map(str, ranks)), self._store)
        place = store, ranks.index(self.rank), len(ranks), timedelta(seconds=timeout)
        try:
            group = call_with_timeout(timeout, lambda: dist.ProcessGroupGloo(*place))
        except RuntimeError as error:
            raise _lost((), error) from error
        return GlooCollectives(group, len(ranks))


class GlooCollectives(Collectives):
    def __init__(self, group: Any, size: int) -> None:
        self._group, self._size = group, size

    def broadcast(self, buffer: Any, root: int, timeout: float) -> None:
        options = dist.BroadcastOptions()
        options.rootRank = root
        _run(self._group.broadcast, [[_tensor(buffer)]], options, timeout)

    def all_gather(self, source: Any, target: Any, timeout: float) -> None:
        parts = list(_tensor(target).chunk(self._size))
        options = dist.distributed_c10d.AllgatherOptions()
        _run(self._group.allgather, [[parts], [_tensor(source)]], options, timeout)

    def all_to_all(self, source: Any, target: Any, timeout: float) -> None:
        arguments: list[Any] = [_tensor(target), _tensor(source), [], []]
        _run(self._group.alltoall_base, arguments, dist.AllToAllOptions(), timeout)

    def all_reduce(self, values: Any, op: str, timeout: float) -> None:
        options = dist.AllreduceOptions()
        options.reduceOp = getattr(dist.ReduceOp, "PRODUCT" if op == "prod" else op.upper())
        _run(self._group.allreduce, [[torch.from_numpy(values)]], options, timeout)


def _run(start: Any, arguments: list[Any], options: Any, timeout: float) -> None:
    options.timeout = timedelta(seconds=max(timeout, _SHORTEST_WAIT))
    try:
        start(*arguments, options).wait()
    except RuntimeError as error:
        raise _lost((), error) from error


def _lost(peers: Sequence[int], error: RuntimeError) -> PeerError:
    is_late = "Timed out" in str(error)
    return PeerError(peers, None if is_late else "has exited, died or given up waiting")


def join(timeout: float) -> GlooCommunicator:
    """Meets the other ranks at the store that the launcher's variables name."""
    meeting = dist.rendezvous("env://", timeout=timedelta(seconds=timeout))
    store, rank, size = _starting(timeout, lambda: next(meeting))
    # torchrun's store outlives a restart, and holds the last attempt's addresses.
    prefix = f"treadle/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    return GlooCommunicator(dist.PrefixStore(prefix, store), rank, size, timeout)


def connect(members: Members) -> GlooCommunicator:
    """Meets a group's other members at a store that its first one opens."""
    limit, name = timedelta(seconds=members.timeout), socket.gethostname()
    if members.rank == 0:
        store = dist.TCPStore(name, 0, is_master=True, timeout=limit, wait_for_workers=False)
        members.share(json.dumps([name, store.port]).encode())
    else:
        name, port = json.loads(members.share(b""))
        store = _starting(members.timeout, lambda: dist.TCPStore(name, port, timeout=limit))
    return GlooCommunicator(store, members.rank, members.size, members.timeout)


def _late_ranks(store: Any, rank: int, size: int, timeout: float) -> list[int]:
    keys = [f"arrived/{peer}" for peer in range(size)]
    store.set(keys[rank], "")
    try:
        store.wait(keys, timedelta(seconds=timeout))
    except RuntimeError:
        return [peer for peer, key in enumerate(keys) if not store.check([key])]
    return []


def _starting(timeout: float, step: Callable[[], Any]) -> Any:
    """When a store's wait times out, it tells the server, and waits for the answer for ever."""
    try:
        return call_with_timeout(timeout + _GRACE, step)
    except PeerError:
        raise _absent("some ranks", timeout, " (their host cannot be reached)") from None
    except RuntimeError as error:
        raise _absent("some ranks", timeout, f" ({str(error).splitlines()[0]})") from error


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
