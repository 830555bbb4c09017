"""The workspace's tests/test_mesh_processes.py has the collectives and the faults."""

import socket
import subprocess
import sys

import numpy as np
import pytest

from treadle.mesh import spawn


def test_a_process_alone_does_not_import_torch():
    program = "import sys, treadle.mesh as m; m.init(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_gloo_group_within_another_job(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(socket, "gethostname", lambda: "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")

    def run(mesh):
        group = mesh.add_group("ends", [2, 0], backend="gloo")
        if mesh.in_group("ends"):
            x = torch.full((1000,), mesh.rank + 1.0)
            version = x._version
            assert group.all_reduce(x, out=x) is x and x._version > version
            assert mesh._job.links["gloo", (2, 0)].communicator.name == "gloo"
            return x[-1].item(), group.all_gather(np.int16(mesh.rank)).tolist()

    assert spawn(run, 3, timeout=120) == [(4, [2, 0]), None, (4, [2, 0])]
