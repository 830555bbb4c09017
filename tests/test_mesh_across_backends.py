"""Meshes of unlike devices, and of kernels in CUDA C++."""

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
        CHECKS["check_async"](mesh.group(), td.asarray, [(5, 37)])
        CHECKS["check_capture"](mesh.group(), [(5, 37)])
        return mesh.group().all_reduce(td.zeros(4)).device

    assert td.mesh.spawn(run, devices) == devices


def test_a_split_launch_finds_the_output_behind_a_struct():
    module = td.CudaModule("""__device__ int calls;
    __global__ void line(float2 ab, float* y, const float* x) {
        y[threadIdx.x] = ab.x * x[threadIdx.x] + ab.y;
    }
    __global__ void count(float*) { atomicAdd(&calls, 1); }""")
    mesh, (x, y) = td.mesh.DeviceMesh([td.device("cpu")] * 2), np.float32([range(4), [0] * 4])
    mesh.launch(module.kernel("line"), (2, 1), td.mesh.Split(y), td.mesh.Split(x), block=2)
    assert y.tolist() == [1, 3, 5, 7]
    with pytest.raises(td.ArgumentError, match="writes a variable"):
        mesh.launch(module.kernel("count"), td.mesh.Split(y), block=2)


@pytest.mark.slow
def test_a_tape_begins_after_the_collectives_that_are_under_way():
    def run(mesh):
        w = td.full(4, mesh.rank + 1.0)
        mesh.group().all_reduce(w, out=w, async_op=True)
        with td.Tape() as tape:
            loss = (w * w).sum()
        return tape.grad(loss, [w])[0].tolist()

    assert td.mesh.spawn(run, ["cpu", "cpu"]) == [[6] * 4] * 2
