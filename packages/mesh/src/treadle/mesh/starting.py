"""Makes running meshes: of processes with `init`, and of threads with `spawn`."""

from __future__ import annotations

import contextvars
import dataclasses
import json
import math
import os
import platform
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from treadle import core
from treadle.core import ArgumentError, Device, MeshError, PluginError
from treadle.core.extras import add_extra
from treadle.core.selection import make_current
from treadle.mesh import checks, placement, topologies
from treadle.mesh.communicator import Communicator, plugins
from treadle.mesh.device_mesh import DeviceMesh
from treadle.mesh.groups import Group
from treadle.mesh.job import Job
from treadle.mesh.local import Hub, LocalCommunicator, alone
from treadle.mesh.topologies import Topology
from treadle.runtime import Stream
from treadle.runtime.internal import stop_threads

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 1.0
# Without its plugin, each process of such a job would take itself for the whole world.
_LAUNCHERS = (
    ("gloo", ("RANK", "WORLD_SIZE", "MASTER_ADDR")),
    ("mpi", ("PMI_SIZE",)),
    ("mpi", ("OMPI_COMM_WORLD_SIZE",)),
    ("mpi", ("PMIX_RANK",)),
)
_UNPLACED = Device(id=0, name="unplaced", backend="none")

_joined: dict[int, Job] = {}  # by process id, since a forked child is no rank
_spawned: contextvars.ContextVar[DeviceMesh | None] = contextvars.ContextVar(
    "treadle.mesh.spawned", default=None
)


def init(
    topology: Topology | None = None,
    *,
    device: Device | str | None = None,
    timeout: float | None = None,
) -> DeviceMesh:
    """Joins the job that mpiexec or torchrun started, or makes a world of one.

    The ranks of a host share out its cores, and the devices like the one that `device` selects.
    This rank's device becomes the current one. Every rank must call it.
    """
    topology, seconds = topologies.checked(topology), checks.seconds(timeout)
    if (outer := _spawned.get()) is not None:
        return outer.reshape(topology)
    job = _joined.get(os.getpid())
    if job is None:
        job = _joined[os.getpid()] = Job(_join(seconds), seconds)
    elif timeout is not None:
        job.timeout = seconds
    job.offers = ()
    world = Group._of("world", range(job.communicator.size), None, job.rank, _UNPLACED, job)

    host, cores = platform.node(), placement.allowed_cores()
    ranks = _tell_all(world, {"host": host, "cores": cores, "topology": repr(topology)})
    _check_one_topology([rank["topology"] for rank in ranks])
    topology.validate(len(ranks))
    neighbours = [number for number, rank in enumerate(ranks) if rank["host"] == host]
    sharers = sum(not set(cores).isdisjoint(ranks[number]["cores"]) for number in neighbours)
    choices = placement.candidates(device)
    own = placement.with_share_of_cores(choices[neighbours.index(job.rank) % len(choices)], sharers)

    backend = placement.backend_serving(own) if len(ranks) > 1 else None
    offer = (backend, f"{host} {own.uuid or own.pci_id or own}")
    ranks = _tell_all(world, {"device": dataclasses.asdict(own), "offer": offer})
    job.offers = [(rank["offer"][0], rank["offer"][1]) for rank in ranks]
    mesh = DeviceMesh([_device_from(rank["device"]) for rank in ranks], topology)
    mesh._rank, mesh._job = job.rank, job
    make_current(own)
    if job.rank in mesh.idle_ranks[:1]:
        _warn_of_idle_ranks(mesh)
    return mesh


def spawn(
    fn: Callable[[DeviceMesh], Result],
    ranks: int | Sequence[Device | str],
    topology: Topology | None = None,
    *,
    timeout: float | None = None,
) -> list[Result]:
    """Calls `fn(mesh)` in a thread for each rank, and returns the results in rank order.

    `ranks` is a count, or each rank's device. A rank's exception is raised here.
    """
    if not callable(fn):
        raise ArgumentError(f"fn is {fn!r}, but must be a function that takes a mesh.")
    seconds = checks.seconds(timeout)
    if isinstance(ranks, list | tuple):
        devices = [core.device(selector) for selector in ranks]
    else:
        count, choices = checks.count(ranks, "ranks"), placement.candidates(None)
        devices = [choices[rank % len(choices)] for rank in range(count)]
    plan = DeviceMesh(devices, topology)
    if plan.idle_ranks:
        _warn_of_idle_ranks(plan)
    backends = {d: placement.backend_serving(d) if len(set(devices)) > 1 else None for d in devices}
    hub = Hub(len(devices))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    jobs = [Job(LocalCommunicator(hub, rank), seconds) for rank in range(hub.size)]
    ended = threading.Semaphore(0)
    threads: list[threading.Thread] = []
    streams: list[Stream] = []
    interrupts: list[BaseException] = []

    def run(job: Job) -> None:
        try:
            job.offers = [(backends[device], str(device)) for device in devices]
            mesh = plan.reshape(plan.topology)
            mesh._rank, mesh._job = job.rank, job
            _spawned.set(mesh)
            with Stream(mesh.device) as stream:
                streams.append(stream)
                if interrupts:
                    return
                results[job.rank] = fn(mesh)
                stream.synchronize()
            hub.end(job.rank)
        except BaseException as error:
            error.add_note(f"Raised by rank {job.rank} of {hub.size}.")
            is_cause = hub.failure is None or hub.failure[0] == job.rank
            errors.insert(0 if is_cause else len(errors), error)
            hub.end(job.rank, f"raised {error!r}")
        finally:
            ended.release()

    try:
        for job in jobs:
            # Daemons, since a rank that never returns must not keep the process alive.
            name, context = f"treadle-rank-{job.rank}", contextvars.copy_context()
            threads.append(threading.Thread(None, context.run, name, (run, job), daemon=True))
            threads[-1].start()
        for _ in jobs:
            if not _acquire(ended, max(job.timeout for job in jobs) if hub.failure else math.inf):
                break
    except BaseException as interrupt:
        interrupts.append(interrupt)
        hub.end(0, f"was stopped by {interrupt!r}")
        stop_threads({thread.ident for thread in threads}, streams, interrupt)
        deadline = time.monotonic() + _GRACE_SECONDS  # for each to see that its work was stopped
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(deadline - time.monotonic(), 0))
        raise
    if errors:  # a MeshError often only reports another rank's exception
        raise min(errors, key=lambda error: isinstance(error, MeshError))
    if missing := set(range(hub.size)) - set(results):
        raise MeshError(f"The mesh has failed, and {checks.name_ranks(missing)} did not return.")
    return [results[rank] for rank in range(hub.size)]


def _acquire(semaphore: threading.Semaphore, seconds: float) -> bool:
    """In short waits, since a signal that comes just before a wait is handled only after it."""
    deadline = time.monotonic() + seconds
    while not semaphore.acquire(timeout=_POLL_SECONDS):
        if time.monotonic() >= deadline:
            return False
    return True


def _join(timeout: float) -> Communicator:
    if _joined:
        raise MeshError("This process was forked from a rank, and is none. Use td.mesh.spawn.")
    expected = next((name for name, keys in _LAUNCHERS if all(map(os.environ.get, keys))), None)
    if expected and expected not in plugins.names():
        if "1" in map(os.environ.get, ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")):
            return alone()
        raise MeshError(
            f"A launcher started this process as a rank, but the {expected!r} communicator is "
            f"not installed. {add_extra(expected)}"
        )
    for name in [expected] if expected else plugins.names():
        try:
            communicator: Communicator | None = plugins.call(
                name, "treadle_mesh_join", timeout=timeout
            )
        except PluginError as error:
            raise MeshError(f"The {name!r} communicator cannot join the job: {error}") from error
        if communicator is not None:
            return communicator
    return alone()


def _tell_all(world: Group, facts: dict[str, Any]) -> list[Any]:
    line = np.frombuffer(json.dumps(facts).encode() + b"\n", np.uint8)
    return [json.loads(text) for text in world.unshard(line).tobytes().splitlines()]


def _device_from(fields: dict[str, Any]) -> Device:
    fields.update({name: tuple(value) for name, value in fields.items() if isinstance(value, list)})
    return Device(**fields)


def _check_one_topology(names: list[str]) -> None:
    if len(set(names)) > 1:
        parts = (
            f"{checks.name_ranks(r for r, other in enumerate(names) if other == name)} gave {name}"
            for name in dict.fromkeys(names)
        )
        raise MeshError(f"The ranks disagree on the topology: {'; '.join(parts)}.")


def _warn_of_idle_ranks(mesh: DeviceMesh) -> None:
    warnings.warn(
        f"{mesh.topology} repeats every {mesh.topology.expected_world_size} ranks, which leaves "
        f"{checks.name_ranks(mesh.idle_ranks)} of {mesh.world_size} in no tp, pp or dp group.",
        RuntimeWarning,
        stacklevel=3,
    )
