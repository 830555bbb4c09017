"""A mesh of the CPU and a device whose memory the host cannot address."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import treadle as td

CHECKS = runpy.run_path(str(Path(__file__).parents[1] / "packages/mesh/tests/collective_checks.py"))


@pytest.fixture(params=["opencl", "webgpu"])
def devices(request):
    try:
        return [td.device("cpu"), td.device(request.param)]
    except td.DeviceNotFoundError as error:
        pytest.skip(str(error))


@td.kernel
def shift(x, start):
    if td.global_idx.x < x.size:
        x[td.global_idx.x] += start


def test_one_launch_spans_both(devices):
    x = td.asarray(np.arange(101, dtype=np.int32), devices[1])
    td.mesh.DeviceMesh(devices).launch(shift, td.mesh.Split(x), td.mesh.SHARD_START, block=32)
    assert x.tolist() == [*range(51), *range(102, 152)]


def test_collectives_between_them(devices):
    def run(mesh):
        CHECKS["check_shapes"](mesh.group(), td.asarray)
        CHECKS["check_outputs"](mesh.group(), td.asarray, lengths=[1000])
        return mesh.group().all_reduce(td.zeros(4)).device

    assert td.mesh.spawn(run, devices) == devices
