"""Collectives from a library's own. It only moves floats, which must combine in rank order."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from treadle.mesh.communicator import Collectives, PeerError
from treadle.runtime.internal import HostArray

if TYPE_CHECKING:
    from treadle.mesh.job import Link

Result = TypeVar("Result")

_FEWEST_RANKS = 3  # between two, every collective is one exchange
_MOST_GROUPS = 64  # of each rank, since they take the library's threads, sockets or contexts


def collectives_of(link: Link, nbytes: int) -> Collectives | None:
    """The library's own, if they suit buffers of this size. Every member must ask."""
    communicator, known = link.communicator, link.job.collectives
    # A communicator need not derive from the base class.
    if link.size < _FEWEST_RANKS or not getattr(communicator, "has_collectives", False):
        return None
    if link.on_device or not 0 < nbytes <= communicator.message_bytes:
        return None
    key = communicator.name, link.ranks
    if key not in known:
        has_room = np.full((link.size, 1), sum(map(bool, known.values())) < _MOST_GROUPS)
        link.trade([has_room[link.rank]] * link.size, list(has_room))
        known[key] = None
        if has_room.all():
            known[key] = communicator.collectives(link.addresses, link.job.timeout)
    return known[key]


def call_with_timeout(timeout: float, connect: Callable[[], Result]) -> Result:
    """For a library's call that would wait for ever if a link were cut."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(connect())
        except Exception as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, name="treadle-connect", daemon=True)
    thread.start()
    thread.join(timeout)
    if not future.done():
        raise PeerError(())
    return future.result()


def as_bytes(array: HostArray) -> HostArray:
    return array.reshape(-1).view(np.uint8)


def broadcast(link: Link, array: Any, root: int) -> None:
    if (own := collectives_of(link, array.nbytes)) is None:
        link.broadcast(array, root)
    else:
        own.broadcast(as_bytes(link.packed(array)), root, link.job.timeout)


def all_gather(link: Link, x: Any, slots: Sequence[Any], target: Any, axis: int) -> None:
    """`slots` are the equal parts of the contiguous `target` along `axis`."""
    if (own := collectives_of(link, target.nbytes)) is None:
        link.trade([x] * link.size, slots)
    else:
        _fill(link, own.all_gather, link.packed(x), slots, target, axis)


def all_to_all(
    link: Link, x: Any, axis: int, slots: Sequence[Any], target: Any, joined: int
) -> bool:
    """Gives whether it has done it, which takes equal shards."""
    if x.shape[axis] % link.size or (own := collectives_of(link, x.nbytes)) is None:
        return False
    shards = x.reshape(*x.shape[:axis], link.size, -1, *x.shape[axis + 1 :])
    _fill(link, own.all_to_all, link.packed(np.moveaxis(shards, axis, 0)), slots, target, joined)
    return True


def _fill(
    link: Link, move: Any, source: HostArray, slots: Sequence[Any], target: HostArray, axis: int
) -> None:
    if math.prod(target.shape[:axis]) == 1:
        move(as_bytes(source), as_bytes(target), link.job.timeout)
        return
    arrived = np.empty((link.size, *slots[0].shape), target.dtype)
    move(as_bytes(source), as_bytes(arrived), link.job.timeout)
    for slot, part in zip(slots, arrived, strict=True):
        slot[...] = part
