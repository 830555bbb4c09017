"""What each rank does in test_mesh_processes.py: `mesh_ranks.py SCENARIO FOLDER [RANKS]`.

With RANKS, it is its own launcher, which neither ends ranks nor imports PyTorch for each.
"""

import ctypes
import mmap
import os
import runpy
import signal
import socket
import sys
import time
import traceback
from pathlib import Path

import numpy as np

import treadle as td
from treadle.mesh import native

CHECKS = runpy.run_path(str(Path(__file__).parents[1] / "packages/mesh/tests/collective_checks.py"))
FOREVER = 1000
FAULTS = {
    "raises": lambda: {}["lost"],
    "dies": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exits": lambda: sys.exit(0),
    "sleeps": lambda: time.sleep(FOREVER),
}


def collectives(mesh):
    world = mesh.group("world")
    CHECKS["check_dtypes"](world, dtypes=["uint16", "int64", "float16", "bfloat16", "float64"])
    CHECKS["check_shapes"](world, td.asarray)
    CHECKS["check_outputs"](world)
    CHECKS["check_capture"](world, [(5, 37)])
    CHECKS["check_async"](world, td.asarray, [(5, 37)])
    if world.backend == "mpi":  # test_mesh_hosts.py has Gloo's, which take longer
        library_collectives(mesh)
    CHECKS["check_disagreements"](world)
    assert mesh.group("tp").all_gather(mesh.rank).tolist() == [mesh.rank & ~1, mesh.rank | 1]
    assert td.current_stream().device.compute_units == mesh.device.compute_units
    return f"{world.backend} {mesh.device.compute_units}"


def library_collectives(mesh):
    """On the world and on a part of it. With three members or more, they are the library's own."""
    part = mesh.add_group("part", [0, *range(mesh.world_size - 1, 1, -1)])
    for group in (mesh.group(), part):
        if group.rank is not None and group.size > 1:
            CHECKS["check_bits"](group)
            used = mesh._job.collectives.get((group.backend, group.ranks))
            assert (used is not None) == (group.size > 2)


def many_groups(mesh):
    """All but rank 3 run out of room for the library's collectives."""
    native._MOST_GROUPS = 1
    for number, ranks in enumerate([[0, 1, 2], [3, 1, 0], [3, 2, 0]]):
        group = mesh.add_group(str(number), ranks)
        if group.rank is not None:
            assert group.all_gather(mesh.rank).tolist() == ranks
    return str(sum(map(bool, mesh._job.collectives.values())))


def huge(mesh):
    """Over 2 GiB. To save memory, the receiver's first 2 GiB are one window, mapped many times."""
    window, start = 8 << 20, 1 << 31
    memory = np.frombuffer(mmap.mmap(-1, start + window, mmap.MAP_PRIVATE), np.uint8)
    tail = (np.arange(window) % 251).astype(np.uint8)
    if mesh.rank == 0:
        memory[start - window :] = np.tile(tail, 2)
        mesh.group().send(memory, 1)
        return "sent"
    file, map_fixed = os.memfd_create("window"), 0x10
    os.ftruncate(file, window)
    for offset in range(0, start, window):
        address, flags = ctypes.c_void_p(memory.ctypes.data + offset), mmap.MAP_SHARED | map_fixed
        ctypes.CDLL(None).mmap(address, ctypes.c_size_t(window), 3, flags, file, ctypes.c_long(0))
    mesh.group().recv(0, out=memory)
    assert np.array_equal(memory[start:], tail)
    return "received"


def play(scenario, folder):
    rank = int(os.environ.get("RANK") or os.environ["PMI_RANK"])
    try:
        if scenario == "absent" and rank == 1:
            time.sleep(FOREVER)
        mesh = td.mesh.init(td.mesh.TensorParallel(2), timeout=3 if scenario == "absent" else 120)
        if scenario in FAULTS:
            mesh.group().barrier()
            mesh.timeout = 1 if scenario == "sleeps" else FOREVER
            if rank == 1:
                FAULTS[scenario]()
        if scenario == "disagrees":
            mesh.group().all_reduce(np.ones(2 if rank == 1 else 4))
        mesh.group().barrier()
        text = globals()[scenario](mesh)
    except td.MeshError as error:
        Path(folder, str(rank)).write_text(f"MeshError: {error}")
        raise
    Path(folder, str(rank)).write_text(text)


def launch(scenario, folder, ranks):
    import torch.distributed  # noqa: F401

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.update(WORLD_SIZE=str(ranks), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    children = []
    for rank in range(ranks):
        children.append(os.fork())
        if not children[-1]:
            os.environ["RANK"] = str(rank)
            try:
                return play(scenario, folder)
            except Exception:
                traceback.print_exc()
                sys.exit(1)
    sleeper = children.pop(1) if scenario in ("sleeps", "absent") else None
    failed = [os.waitpid(child, 0)[1] for child in children]
    if sleeper:
        os.kill(sleeper, signal.SIGKILL)
    sys.exit(any(failed))


if __name__ == "__main__":
    if len(sys.argv) > 3:
        launch(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        play(*sys.argv[1:])
