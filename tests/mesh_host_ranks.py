"""What each rank does in test_mesh_hosts.py: `mesh_host_ranks.py SCENARIO FOLDER`."""

import atexit
import os
import socket
import sys
import time
from pathlib import Path

import numpy as np
from mesh_ranks import CHECKS, library_collectives

import treadle as td

SCENARIO, FOLDER = sys.argv[1], Path(sys.argv[2])
RANK = int(os.environ.get("RANK") or os.environ["PMI_RANK"])
TIMEOUT = 3


def join():
    return td.mesh.init(td.mesh.TensorParallel(2), timeout=120)


def check_hosts(mesh):
    name = np.frombuffer(socket.gethostname().encode(), np.uint8)
    names = "".join(f"host{rank}" for rank in range(mesh.world_size))
    assert mesh.group().all_gather(name).tobytes().decode() == names
    mesh.timeout = TIMEOUT
    mesh.group().barrier()


def cut(after_bytes=0):
    """Has mesh_hosts.py cut the last host's link, once that has sent so many more bytes."""
    asking = FOLDER.with_name(f"asking{RANK}")
    asking.write_text(str(after_bytes))
    asking.rename(FOLDER.with_name("asked"))
    wait_until(lambda: after_bytes or FOLDER.with_name("cut").exists())


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def report(text, ranks=0):
    """Then waits for so many ranks to do so, since the first exit would end the others."""
    (FOLDER / str(RANK)).write_text(text)
    wait_until(lambda: sum(bool(file.read_text()) for file in FOLDER.iterdir()) >= ranks)


def cut_in_a_collective():
    """With four ranks it is a replay of the library's own, and with two a queued exchange."""
    library_collectives(mesh := join())
    CHECKS["check_shapes"](mesh.group(), shapes=[(5, 37)])
    CHECKS["check_disagreements"](mesh.group())
    world, x = mesh.group(), td.full(4 << 20, 1.0)
    with td.capture() as graph:
        y = world.all_gather(x)
    check_hosts(mesh)
    cut(x.nbytes // 4)
    try:
        while True:
            if world.size > 2:
                graph.replay()
            else:
                y = world.all_reduce(x, async_op=True).wait()
            assert y.numpy(copy=False).sum(dtype=float) == x.size * world.size
    except td.MeshError as error:
        report(f"MeshError: {error}", world.size)
        raise


def cut_before_the_exit():
    check_hosts(join())
    report("ended", 2)
    cut()


def cut_in_finalize():
    atexit.register(cut)  # so that it comes after Treadle's own handler
    check_hosts(join())
    report("ended")


def ends_late():
    """The others wait at the exit for longer than the timeout, and rightly."""
    check_hosts(join())
    time.sleep(0 if RANK else 1.5 * TIMEOUT)
    report("ended")


def cut_in_init():
    """Rank 1 loses the store of rank 0, just as it begins to wait there."""
    import torch.distributed as dist

    def cut_and_wait(*arguments, wait=dist.PrefixStore.wait):
        cut()
        return wait(*arguments)

    if RANK:
        dist.PrefixStore.wait = cut_and_wait
    report("imported", 2)
    try:
        td.mesh.init(timeout=TIMEOUT)
    except td.MeshError as error:
        report(f"MeshError: {error}")


globals()[SCENARIO]()
