"""Real jobs of 2 and 4 processes on loopback, over MPI and Gloo, and their faults."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import treadle as td

SCRIPT = Path(__file__).with_name("mesh_ranks.py")
MPIEXEC = Path(sys.executable).with_name("mpiexec")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "TREADLE_DEVICE": "cpu", "OMP_NUM_THREADS": "1"}
SLOW = pytest.mark.slow

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its launchers are Linux's")


def run(launcher, ranks, scenario, folder):
    """The exit status, stderr and each rank's report. A job that hangs fails the test."""
    if launcher == "mpi" and not MPIEXEC.exists():
        pytest.skip("needs mpiexec: pip install mpich")
    if launcher != "mpi" and not find_spec("torch"):
        pytest.skip("needs PyTorch: hatch run install-torch")
    script = [SCRIPT, scenario, folder]
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = {
        "mpi": [MPIEXEC, "-n", str(ranks), sys.executable, *script],
        "gloo": [sys.executable, *script, str(ranks)],
        "torchrun": [sys.executable, *torchrun, *script],
    }[launcher]
    options = {"env": os.environ | LOOPBACK, "start_new_session": True, "text": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as job:
        try:
            errors = job.communicate(timeout=150)[1]
        except BaseException:
            os.killpg(job.pid, signal.SIGTERM)
            raise
    return job.returncode, errors, {int(f.name): f.read_text() for f in folder.iterdir()}


@pytest.mark.parametrize(
    ("launcher", "ranks"),
    [
        ("mpi", 2),
        ("mpi", 4),
        pytest.param("gloo", 4, marks=SLOW),
        pytest.param("torchrun", 2, marks=SLOW),
    ],
)
def test_collectives(launcher, ranks, tmp_path):
    cores = td.device("cpu").compute_units
    if not os.environ.get("TREADLE_NUM_THREADS"):
        cores = max(1, cores // ranks)
    status, errors, reports = run(launcher, ranks, "collectives", tmp_path)
    assert status == 0, errors
    assert reports == dict.fromkeys(
        range(ranks), f"{'mpi' if launcher == 'mpi' else 'gloo'} {cores}"
    )


@SLOW
def test_members_agree_on_which_groups_use_the_librarys_collectives(tmp_path):
    status, errors, reports = run("mpi", 4, "many_groups", tmp_path)
    assert (status, reports) == (0, {0: "1", 1: "1", 2: "1", 3: "0"}), errors


@SLOW
@pytest.mark.parametrize("launcher", ["mpi", "gloo"])
def test_a_message_over_2_gib(launcher, tmp_path):
    status, errors, reports = run(launcher, 2, "huge", tmp_path)
    assert (status, reports) == (0, {0: "sent", 1: "received"}), errors


@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=SLOW)])
@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("disagrees", "rank 1 called all_reduce(float64 (2,), sum)"),
        ("raises", "KeyError: 'lost'"),
        ("dies", ""),
        ("exits", "rank 1 exited, but rank"),
        ("sleeps", "rank 1 did not answer within 1 s"),
        ("absent", "wait_for_every_rank_to_call_init"),
    ],
)
def test_mpi_faults(fault, text, ranks, tmp_path):
    status, errors, _ = run("mpi", ranks, fault, tmp_path)
    assert status != 0 and text in errors, errors


@SLOW
@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("disagrees", "rank 1 called all_reduce(float64 (2,), sum)"),
        ("raises", "rank 1 has exited"),
        ("dies", "rank 1 has exited"),
        ("exits", "rank 1 has exited"),
        ("sleeps", "rank 1 did not answer within 1 s"),
        ("absent", "did not join within 3 s"),
    ],
)
def test_gloo_faults(fault, text, ranks, tmp_path):
    status, errors, reports = run("gloo", ranks, fault, tmp_path)
    assert status != 0 and any(text in report for report in reports.values()), errors
    assert all(reports[rank].startswith("MeshError") for rank in range(ranks) if rank != 1), errors
