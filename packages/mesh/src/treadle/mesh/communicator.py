"""What a plugin implements to carry a mesh's messages.

treadle.mesh checks arguments and agreement, stages arrays, and builds every collective from
`Communicator.exchange`. A communicator may also offer its library's own `Collectives`, and one for
a device's own memory may reduce by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.core import Device
from treadle.core.registry import PluginRegistry, hookspec

if TYPE_CHECKING:
    import numpy as np

    from treadle.runtime import Array

__all__ = [
    "DATA",
    "HEADERS",
    "Collectives",
    "Communicator",
    "Members",
    "Messages",
    "PeerError",
]

HEADERS, DATA = 0, 1

Messages = Sequence[tuple[int, Any]]
"""Pairs of a peer's rank and a buffer."""


class PeerError(Exception):
    """These peers did not do their part. Without a `reason`, the time ran out."""

    def __init__(self, peers: Iterable[int], reason: str | None = None) -> None:
        self.peers, self.reason = tuple(peers), reason
        super().__init__(self.peers, reason)


class Collectives:
    """A library's own collectives within one group, whose members have agreed on the call.

    Buffers are NumPy vectors of bytes, which are not empty and do not overlap. Each method raises
    PeerError, with no peers if it cannot tell, when one is lost or `timeout` seconds pass.
    """

    def broadcast(self, buffer: Any, root: int, timeout: float) -> None:
        """Fills `buffer` from that of member `root`."""
        raise NotImplementedError

    def all_gather(self, source: Any, target: Any, timeout: float) -> None:
        """Fills the r-th of the equal parts of `target` with the `source` of member r."""
        raise NotImplementedError

    def all_to_all(self, source: Any, target: Any, timeout: float) -> None:
        """Sends member r the r-th of the equal parts of `source`, and fills that of `target`."""
        raise NotImplementedError

    def all_reduce(self, values: Any, op: str, timeout: float) -> None:
        """The wrapping "sum" or "prod", or the "min" or "max", of int32 or int64, in place."""
        raise NotImplementedError


class Communicator:
    """Carries messages between `size` ranks, for one thread at a time."""

    name: str
    rank: int
    size: int
    on_device = False
    """Whether buffers are contiguous Treadle arrays on the rank's device, not host bytes."""
    piece_bytes = 512 << 10
    """How much of a reduction to fetch from each peer at once. Small pieces stay in the cache."""
    message_bytes = 1 << 30
    """The largest host buffer that `exchange` is given."""
    has_collectives = False
    """Whether to ask for `collectives`."""

    def exchange(self, sends: Messages, receives: Messages, channel: int, timeout: float) -> None:
        """Does all of these at once, and returns when the buffers may be used again.

        Messages between two ranks on one channel, HEADERS or DATA, match in order and have equal,
        non-zero lengths. Raises PeerError if a peer is lost or `timeout` seconds pass.
        """
        raise NotImplementedError

    def collectives(self, ranks: Sequence[int], timeout: float) -> Collectives | None:
        """On the host: the library's own for these ranks, which all call this, or None on all."""
        raise NotImplementedError

    def abort(self, reason: str) -> None:
        """This rank can do no more. Release the peers that wait for it, if that is possible."""

    def reduces(self, dtype: np.dtype[Any], op: str) -> bool:
        """On a device: whether the two methods below take this. Otherwise the host reduces."""
        return False

    def all_reduce(self, source: Array, target: Array, op: str, timeout: float) -> None:
        """`target` may be `source`."""
        raise NotImplementedError

    def reduce_scatter(
        self, parts: Sequence[Array], target: Array, op: str, timeout: float
    ) -> None:
        """Reduces each `parts[r]` into the `target` of rank r. Parts may be empty."""
        raise NotImplementedError


class Members(NamedTuple):
    """A group that is making a communicator of its own. All of its ranks have arrived."""

    rank: int
    size: int
    device: Device
    timeout: float
    share: Callable[[bytes], bytes]
    """Returns what rank 0 passed. It goes over the job's communicator, and all must call it."""


class MeshHooks:
    """A plugin's entry point is named as its backend. Import its library inside the hooks."""

    @hookspec(firstresult=True)
    def treadle_mesh_join(self, timeout: float) -> Communicator | None:
        """A communicator for the whole job, or None if this plugin's launcher did not start it."""

    @hookspec(firstresult=True)
    def treadle_mesh_serves(self, device: Device) -> bool | None:
        """Whether groups on devices like this one should use this backend unasked."""

    @hookspec(firstresult=True)
    def treadle_mesh_connect(self, members: Members) -> Communicator | None:
        """A communicator for one group, in a job that another communicator has joined."""


plugins = PluginRegistry("treadle.mesh", MeshHooks)
