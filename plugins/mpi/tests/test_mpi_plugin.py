"""The workspace's tests/test_mesh_processes.py has the collectives and the faults."""

import subprocess
import sys
from pathlib import Path

import pytest

MPIEXEC = Path(sys.executable).with_name("mpiexec")
PROGRAM = """
from mpi4py import MPI
from treadle.mesh import init

mesh = init(timeout=120)
own = MPI.COMM_WORLD.isend(mesh.rank, 1 - mesh.rank, tag=0)
assert mesh.group().backend == "mpi" and mesh.group().all_reduce(mesh.rank + 1) == 3
assert MPI.COMM_WORLD.recv(tag=0) == 1 - mesh.rank
own.wait()
MPI.Finalize()
"""


def test_a_process_alone_does_not_start_mpi():
    program = "import sys, treadle.mesh as m; m.init(); assert 'mpi4py' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(not MPIEXEC.exists(), reason="needs mpiexec: pip install mpich")
def test_a_program_may_use_mpi_itself():
    subprocess.run([MPIEXEC, "-n", "2", sys.executable, "-c", PROGRAM], check=True, timeout=150)
