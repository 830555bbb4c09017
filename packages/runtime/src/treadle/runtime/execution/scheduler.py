"""What a `Runtime` submits to. Most drivers use `QueueScheduler`, and need nothing in here.

The runtime holds its lock during every call, except `Scheduler.read` and `StreamQueue.wait`,
which is given the lock.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.compiler import ir
from treadle.runtime.driver import Region
from treadle.runtime.execution.packets import Packet

if TYPE_CHECKING:
    from treadle.compiler.abi.reports import Fault
    from treadle.runtime.execution.events import Event
    from treadle.runtime.execution.memory import Allocation, BufferView
    from treadle.runtime.execution.programs import Binary

# The binary, the allocations that it reads, those that it writes, and whether it writes them whole.
Step = tuple["Binary | None", Sequence["Allocation"], Sequence["Allocation"], bool]


class BoundLaunch(NamedTuple):
    """A launch with its arguments bound. A kernel that prints has its output as the last buffer."""

    binary: Binary
    grid: tuple[int, int, int]
    shared_bytes: int
    buffers: Sequence[BufferView]
    params: Sequence[int | float]
    overwrites: bool = False
    arguments: Mapping[ir.Argument, Any] = MappingProxyType({})  # for a tool to bind anew

    def step(self) -> Step:
        binary, buffers = self.binary, self.buffers
        reads = [buffers[n]._allocation for n in binary.reads]
        return binary, reads, [buffers[n]._allocation for n in binary.writes], self.overwrites


class DeviceFailure(NamedTuple):
    """Work that failed on the device. `step` counts within a graph; None means every step.

    It is the first position's. Any later ones fail whole.
    """

    queue: StreamQueue
    positions: Sequence[int]
    step: int | None
    cause: Fault | BaseException


class StreamQueue(ABC):
    """The scheduler's side of a stream.

    Whatever submits returns the work's position, counted from 1. If the work is already done, it
    may instead return its stamp, a positive integer, negated.
    """

    handle: int = 0
    """What starts a packet. See `Scheduler.packet`."""

    native_handle: int | None = None

    @abstractmethod
    def launch(self, run: BoundLaunch) -> int: ...

    @abstractmethod
    def record(self, timed: bool) -> int:
        """Submits nothing but a position."""

    @abstractmethod
    def wait_for(self, other: StreamQueue, position: int) -> int:
        """Holds later work back until `other` reaches `position`."""

    @abstractmethod
    def reached(self) -> int:
        """The last position known to be done. It does not block."""

    @abstractmethod
    def wait(self, position: int, lock: AbstractContextManager[Any]) -> None:
        """Blocks until `position` is reached or work has failed. It may return early."""

    @property
    def has_stamps(self) -> bool:
        """Whether `retire` needs every position. Otherwise the last one stands for those before."""
        return True

    @abstractmethod
    def retire(self, position: int) -> Any:
        """Forgets a finished position, and returns its stamp for `seconds_between`, or None."""

    @abstractmethod
    def close(self) -> None:
        """Releases the idle queue. The garbage collector calls this, at any time."""

    def write(self, target: BufferView, data: memoryview) -> int:
        """Copies from the host, on a device without `host_memory`."""
        raise NotImplementedError

    def copy(self, target: BufferView, source: BufferView) -> int | None:
        """Copies one array's span to another's, or returns None to have a launch do it."""
        return None

    def replay(self, graph: Any) -> int | None:
        """Submits what `Scheduler.build_graph` made, or returns None to have it done by steps."""
        return None

    def follow_foreign(self, native_stream: int | None) -> None:  # noqa: B027
        """As `Queue.follow_foreign`. It takes no position."""

    def lead_foreign(self, native_stream: int) -> None:
        """As `Queue.lead_foreign`."""
        raise NotImplementedError

    def skip(self, position: int, steps: set[int]) -> None:  # noqa: B027
        """Drops steps that depend on a failure, unless the device does that by itself."""


class Scheduler(ABC):
    needs_reset = False
    """Set to have the runtime retire all work, and then call `reset`, before it submits more."""

    takes_regions = False
    """Whether it has `submitter`."""

    queues_replays = True
    """Whether a graph that can fault may be submitted again while its last replay is unfinished."""

    @abstractmethod
    def create_stream_queue(self) -> StreamQueue: ...

    @abstractmethod
    def poll_failures(self) -> Sequence[DeviceFailure]:
        """New failures, among them all those of work that `StreamQueue.reached` has reported."""

    @abstractmethod
    def seconds_between(self, earlier: Any, later: Any) -> float: ...

    def resume(self, device_failures: Sequence[DeviceFailure]) -> None:  # noqa: B027
        """Called once the work that depends on `device_failures` has been skipped."""

    def reset(self) -> None:  # noqa: B027
        """Called while no work is in flight. See `needs_reset`."""

    def cancel(self) -> bool:
        """Stops all work, and returns once the queues are idle, or returns False if it cannot."""
        return False

    def read(self, source: Region, into: memoryview) -> None:
        """Copies finished data to the host, on a device without `host_memory`."""
        raise NotImplementedError

    def fill(self, target: BufferView, element: bytes) -> BoundLaunch | None:
        """A launch that fills a contiguous array, if there is a better one than a kernel."""
        return None

    def copy(self, target: BufferView, source: BufferView) -> BoundLaunch | None:
        """A launch that copies one array's span to another's, likewise."""
        return None

    def build_graph(self, runs: Sequence[BoundLaunch]) -> Any:
        """What `StreamQueue.replay` takes, or None. Replays of one graph never overlap."""
        return None

    def packet(self, binary: Binary) -> Packet | None:
        """How to launch this binary given bytes, which a launcher can pack in one call."""
        return None

    def brief_packet(self, binary: Binary) -> Packet | None:
        """As `packet`, for launches that are known to take only microseconds."""
        return self.packet(binary)

    def submitter(self, binary: Binary, foreign: Sequence[bool]) -> Callable[..., Event | None]:
        """What `Stream._submit_packet` is to packets. `foreign` flags other libraries' buffers.

        It takes a stream of any runtime of the driver, the grid's three extents, the shared bytes,
        each buffer's allocation, address and size, the params, and optionally another library's
        stream to follow. A param may be any number in its type's range. The binary must not print.
        """
        raise NotImplementedError

    def after_fork(self) -> None:  # noqa: B027
        """Called in the child, before `cancel`."""
