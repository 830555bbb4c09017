"""The entry module. It starts MPI only in a process that an MPI launcher started."""

from __future__ import annotations

import faulthandler
import os
import sys
from typing import TYPE_CHECKING

from treadle.core import MeshError, PluginError, hookimpl

if TYPE_CHECKING:
    from treadle.mesh.communicator import Communicator

TREADLE_PLUGIN_API = 1

_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


@hookimpl
def treadle_mesh_join(timeout: float) -> Communicator | None:
    if not any(map(os.environ.get, (*_SIZES, "PMIX_RANK"))):
        return None
    # MPI_Init waits for every rank, for ever. Only this watchdog works without the GIL.
    faulthandler.dump_traceback_later(timeout, exit=True, file=sys.__stderr__ or 2)
    try:
        communicator = _wait_for_every_rank_to_call_init(timeout)
    finally:
        faulthandler.cancel_dump_traceback_later()
    for name in _SIZES:
        if os.environ.get(name, "") not in ("", str(communicator.size)):
            raise MeshError(
                f"The launcher started {os.environ[name]} ranks, but MPI sees {communicator.size}. "
                "Use the mpiexec of the MPI library that mpi4py loads."
            )
    return communicator


def _wait_for_every_rank_to_call_init(timeout: float) -> Communicator:
    try:
        from treadle_mpi.communicator import MpiCommunicator
    except (ImportError, RuntimeError) as error:
        remedy = "Install an MPI library, for example with `pip install mpich`."
        raise PluginError(f"mpi4py cannot start: {error}", remedy) from error
    return MpiCommunicator(timeout)
