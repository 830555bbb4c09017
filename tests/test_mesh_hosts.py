"""Jobs over TCP between hosts that are Linux namespaces, and links that are cut under them."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("mesh_hosts.py")
# All that starts inside ends with it, and can reach no real interface.
UNSHARE = ["unshare", "-Urnmpf", "--mount-proc", "--kill-child"]
PROBE = """
ip link add name switch type bridge; ip link add name one type veth peer name two
unshare -nuim mount -t sysfs sysfs /sys; command -v nsenter
"""
SETTINGS = {"TREADLE_DEVICE": "cpu", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "eth0"}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    if sys.platform != "linux" or not (shutil.which("ip") and shutil.which("unshare")):
        pytest.skip("needs Linux, with iproute2 and util-linux")
    probe = subprocess.run([*UNSHARE, "sh", "-ec", PROBE], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"cannot make hosts of namespaces: {probe.stderr.strip()}")


def run(launcher, hosts, scenario, folder):
    """The launchers' statuses, each host's bytes sent, stderr and the ranks' reports.

    A launcher or a rank that never exits fails the test.
    """
    if launcher == "mpi" and not Path(sys.executable).with_name("mpiexec").exists():
        pytest.skip("needs mpiexec: pip install mpich")
    if launcher != "mpi" and not find_spec("torch"):
        pytest.skip("needs PyTorch: hatch run install-torch")
    (reports := folder / "reports").mkdir()
    command = [*UNSHARE, sys.executable, SCRIPT, launcher, str(hosts), scenario, reports]
    options = {"env": os.environ | SETTINGS, "stdin": subprocess.DEVNULL, "timeout": 240}
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    statuses, sent = json.loads(done.stdout.splitlines()[-1])
    assert (folder / "cut").exists() == scenario.startswith("cut"), done.stderr
    return statuses, sent, done.stderr, [file.read_text() for file in sorted(reports.iterdir())]


@pytest.mark.parametrize(
    ("launcher", "hosts"), [("mpi", 2), ("mpi", 4), ("torchrun", 2), ("gloo", 4)]
)
def test_results_and_then_a_cut_in_mid_collective(launcher, hosts, tmp_path):
    statuses, sent, errors, reports = run(launcher, hosts, "cut_in_a_collective", tmp_path)
    assert len(reports) == hosts and all(r.startswith("MeshError") for r in reports), errors
    assert "did not answer within 3 s" in reports[-1] and all(statuses)
    assert min(sent) > 4 << 20  # so it went through no shared memory


def test_mpi_ends_when_a_link_is_cut_before_the_exit(tmp_path):
    statuses, _, errors, reports = run("mpi", 2, "cut_before_the_exit", tmp_path)
    assert all(statuses) and reports == ["ended"] * 2, errors
    assert "MeshError: rank 0 exits, but could not reach rank 1 for 3 s" in errors


def test_mpi_ends_when_a_link_is_cut_in_finalize(tmp_path):
    statuses, _, errors, reports = run("mpi", 2, "cut_in_finalize", tmp_path)
    assert all(statuses) and reports == ["ended"] * 2, errors


def test_mpi_waits_at_the_exit_for_a_rank_that_is_only_slow(tmp_path):
    statuses, _, errors, reports = run("mpi", 4, "ends_late", tmp_path)
    assert (statuses, errors, reports) == ([0], "", ["ended"] * 4)


def test_gloo_gives_up_when_a_link_is_cut_in_init(tmp_path):
    _, _, errors, reports = run("gloo", 2, "cut_in_init", tmp_path)
    assert all("The job cannot start" in report for report in reports), errors
