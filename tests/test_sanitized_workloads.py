"""The sanitizer passes the benchmarks' kernels, and catches the loss of any barrier."""

import importlib
import inspect
import re
import runpy
from pathlib import Path

import pytest

import treadle as td

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
BARRIERS = {"reduce": 2, "matmul": 2, "softmax": 5, "histogram": 2}
NAMES = ["saxpy", "blackscholes", "mandelbrot", *BARRIERS]


@pytest.fixture
def make(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: importlib.import_module("workloads").WORKLOADS[name](True)


def launch(kernel, workload):
    with td.sanitize():
        kernel[workload.grid, workload.block](*workload.args)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("language", ["python", "cuda"])
def test_nothing_is_reported_and_the_result_is_right(make, name, language):
    workload = make(name)
    kernel = td.kernel(workload.function)
    if language == "cuda":
        kernel = td.CudaModule.from_file(BENCHMARKS / "kernels.cu").kernel(name)
    launch(kernel, workload)
    if name != "blackscholes":  # its check needs SciPy
        workload.check(*workload.args)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "number"), [(name, n) for name, count in BARRIERS.items() for n in range(count)]
)
def test_a_removed_barrier_is_caught(make, tmp_path, name, number):
    workload = make(name)
    text = "import math\nimport treadle as td\n" + inspect.getsource(workload.function)
    barriers = list(re.finditer(r"td\.sync_threads\(\)", text))
    assert len(barriers) == BARRIERS[name]
    file = tmp_path / "broken.py"
    file.write_text(text[: barriers[number].start()] + "pass" + text[barriers[number].end() :])
    with pytest.raises(td.KernelError, match=r"data race on element .* in shared memory"):
        launch(td.kernel(runpy.run_path(str(file))[name]), workload)


@pytest.mark.parametrize("name", BARRIERS)
def test_cuda_without_its_barriers_is_caught(make, tmp_path, name):
    file = tmp_path / "broken.cu"
    file.write_text((BENCHMARKS / "kernels.cu").read_text().replace("__syncthreads()", ""))
    with pytest.raises(td.KernelError, match=r"(?s)data race.*broken\.cu:\d+.*broken\.cu:\d+"):
        launch(td.CudaModule.from_file(file).kernel(name), make(name))
