"""Groups of ranks, and their collectives."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from treadle.core import ArgumentError, Device, MeshError
from treadle.mesh import agreement, arrays, checks, collectives, work
from treadle.mesh.arrays import axis_of
from treadle.mesh.capture import CapturedStep
from treadle.mesh.direct import DirectReduction
from treadle.mesh.job import Job, Link
from treadle.mesh.local import alone
from treadle.mesh.steps import Step
from treadle.runtime.internal import current_tape, recording, tell_tape


class Group:
    """Some of a mesh's ranks. Every member must make the same calls, in the same order.

    A call returns when its result is complete. The result is `out` if one is given, and else an
    array of the operand's kind. `src` and `dst` are ranks within the group. With `async_op=True`
    it returns a `Work` at once, whose `wait()` gives that result.
    """

    name: str
    ranks: tuple[int, ...]
    size: int
    rank: int | None
    _backend: str
    _world_rank: int
    _device: Device
    _job: Job | None
    # The rest is made by the first call.
    _host: Link | None = None
    _label: str
    _inbox: list[tuple[int, bytearray]] | None  # for each other member's header, unless they relay
    _direct: dict[object, DirectReduction]

    def __init__(self) -> None:
        raise ArgumentError("A Group comes from mesh.group(name) or mesh.add_group(name, ranks).")

    @classmethod
    def _of(
        cls,
        name: str,
        ranks: Sequence[int],
        backend: str | None,
        world_rank: int,
        device: Device,
        job: Job | None,
    ) -> Group:
        group = cls.__new__(cls)
        group.name, group.ranks, group.size = name, tuple(ranks), len(ranks)
        group.rank = group.ranks.index(world_rank) if world_rank in group.ranks else None
        group._backend = backend or (job.backend_for(ranks) if job else "local")
        group._world_rank, group._device, group._job = world_rank, device, job
        return group

    @property
    def backend(self) -> str:
        return self._backend

    def __repr__(self) -> str:
        members = checks.name_ranks(self.ranks) if self.ranks else "no rank"
        return f"<Group {self.name!r} of {members}, {self.backend}>"

    def barrier(self, *, async_op: bool = False) -> Any:
        """Waits until every member has called it."""
        return self._run("barrier", collectives.barrier, async_op, None, None)

    def all_reduce(
        self, x: Any, op: str = "sum", out: Any = None, *, async_op: bool = False
    ) -> Any:
        """The sum, prod, min, max or mean of every member's `x`."""
        return self._run("all_reduce", collectives.all_reduce, async_op, x, out, op)

    def reduce_scatter(
        self, x: Any, op: str = "sum", axis: int = 0, out: Any = None, *, async_op: bool = False
    ) -> Any:
        """This member's shard of what `all_reduce` would give."""
        return self._run("reduce_scatter", collectives.reduce_scatter, async_op, x, out, op, axis)

    def all_gather(self, x: Any, axis: int = 0, out: Any = None, *, async_op: bool = False) -> Any:
        """Every member's `x`, joined along `axis`. A number counts as a vector of one."""
        return self._run("all_gather", collectives.gather, async_op, x, out, None, axis)

    def gather(
        self, x: Any, dst: int = 0, axis: int = 0, out: Any = None, *, async_op: bool = False
    ) -> Any:
        """As `all_gather` on `dst`. The other members get None."""
        return self._run("gather", collectives.gather, async_op, x, out, dst, axis)

    def broadcast(
        self, x: Any = None, src: int = 0, out: Any = None, *, async_op: bool = False
    ) -> Any:
        """The `x` of `src`. The others pass None, or an array of the same shape and dtype."""
        return self._run("broadcast", collectives.broadcast, async_op, x, out, src)

    def scatter(
        self, x: Any = None, src: int = 0, axis: int = 0, out: Any = None, *, async_op: bool = False
    ) -> Any:
        """This member's shard of the `x` of `src`. The others pass None, or an array like it."""
        return self._run("scatter", collectives.scatter, async_op, x, out, src, axis)

    def all_to_all(
        self,
        x: Any,
        axis: int = 0,
        concat_axis: int | None = None,
        out: Any = None,
        *,
        async_op: bool = False,
    ) -> Any:
        """Sends shard r of `x` to member r. What arrives joins along `concat_axis` or `axis`."""
        return self._run("all_to_all", collectives.all_to_all, async_op, x, out, axis, concat_axis)

    def send(self, x: Any, dst: int, *, async_op: bool = False) -> Any:
        """Waits for the `recv` of `dst`, and hands it `x`."""
        return self._run("send", collectives.pair, async_op, x, None, self._other(dst, "dst"), None)

    def recv(self, src: int, out: Any = None, *, async_op: bool = False) -> Any:
        """What `src` sends, as the same kind of array."""
        return self._run(
            "recv", collectives.pair, async_op, None, out, None, self._other(src, "src")
        )

    def send_recv(
        self, x: Any, dst: int, src: int, out: Any = None, *, async_op: bool = False
    ) -> Any:
        """Sends and receives at once, as a ring or a halo needs."""
        if (dst, src) != (self.rank, self.rank):
            dst, src = self._other(dst, "dst"), self._other(src, "src")
        return self._run("send_recv", collectives.pair, async_op, x, out, dst, src)

    def shard(self, x: Any, axis: int = 0, unit: int = 1) -> Any:
        """A view of this member's part of `x`, cut at multiples of `unit`. It sends nothing."""
        x, unit = arrays.as_array(x), checks.count(unit, "unit")
        axis = axis_of(x.shape, axis)
        if x.shape[axis] % unit:
            raise ArgumentError(f"Axis {axis} of shape {x.shape} is no multiple of unit {unit}.")
        part = arrays.shard_slice(x.shape[axis], self.size, self._member("shard"), unit)
        return arrays.along(x, axis, part)

    def unshard(self, x: Any, axis: int = 0, out: Any = None, *, async_op: bool = False) -> Any:
        """As `all_gather`, for shards of any lengths along `axis`."""
        return self._run("unshard", collectives.unshard, async_op, x, out, axis)

    def _run(
        self, name: str, body: Callable[..., Any], async_op: bool, x: Any, out: Any, *options: Any
    ) -> Any:
        if current_tape():
            run = partial(self._run, name, body, False, x, out, *options)
            result = tell_tape("collective", name, x, out, run)
            return work.completed(result) if async_op else result
        is_captured = recording.get() is not None
        if async_op and not is_captured:
            return work.start(self, name, body, x, out, options)
        with CapturedStep(self, name, body, options) if is_captured else Step(self, name) as step:
            result = body(step, x, out, *options)
        return work.completed(result) if async_op else result

    def _member(self, operation: str) -> int:
        if self.rank is None:
            raise MeshError(
                f"Rank {self._world_rank} called {operation} on {self!r}, but is no member. "
                f"Check mesh.in_group({self.name!r}) first."
            )
        return self.rank

    def _other(self, rank: Any, name: str) -> int:
        own = self._member("send or recv")
        if checks.rank_among(self.size, rank, name) == own:
            raise MeshError(f"{name} is {rank}, which is this rank. Name another member.")
        return int(rank)

    def _join(self, operation: str) -> Link:
        self._member(operation)
        if self._job is None and self.size > 1:
            raise MeshError(
                f"{operation} needs running ranks, but this mesh is only a plan. Get a mesh from "
                "td.mesh.init() or td.mesh.spawn()."
            )
        job = self._job or Job(alone(), checks.DEFAULT_TIMEOUT)
        digest = zlib.crc32(repr((self.name, self.ranks, self._backend)).encode())
        self._label = f"{re.sub(r'[^A-Za-z0-9_-]', '?', self.name)[:20]}#{digest:08x}"
        if self._job is None:
            job.rank = self._world_rank
        host = Link(job, self.ranks, job.communicator)
        self._inbox, self._direct, self._host = agreement.inbox(host), {}, host
        return host
