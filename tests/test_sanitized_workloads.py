"""The sanitizer passes the kernels that we ship, and catches the loss of any barrier."""

import importlib
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import treadle as td

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
EXAMPLES = BENCHMARKS.with_name("examples")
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


@pytest.mark.slow
@pytest.mark.parametrize("name", BARRIERS)
def test_cuda_without_its_barriers_is_caught(make, tmp_path, name):
    file = tmp_path / "broken.cu"
    file.write_text((BENCHMARKS / "kernels.cu").read_text().replace("__syncthreads()", ""))
    with pytest.raises(td.KernelError, match=r"(?s)data race.*broken\.cu:\d+.*broken\.cu:\d+"):
        launch(td.CudaModule.from_file(file).kernel(name), make(name))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def attention(queries, keys, **options):
    q, k, v = normal(1, 2, queries, 20), normal(1, 1, keys, 20), normal(1, 1, keys, 11)
    return td.blas.attention(q, k, v, **options)


def quantized():
    return td.blas.quantize(normal(37, 64), "int8")


# A call for each of the library's kernels, at sizes that leave ragged edges.
EITHER = {
    "matmul": lambda: td.blas.matmul(normal(70, 45), normal(45, 83), bias=normal(83)),
    "attention": lambda: attention(35, 150, causal=True, mask=normal(35, 150) > -1),
    "softmax": lambda: td.blas.softmax(normal(3, 2100)),
    "layer_norm": lambda: td.blas.layer_norm(normal(3, 2100), normal(2100), normal(2100)),
    "transpose": lambda: td.blas.transpose(normal(37, 70)),
}
CALLS = {
    **{f"{provider} {name}": EITHER[name] for provider in ("cpu", "portable") for name in EITHER},
    "cpu dots": lambda: td.blas.linear(normal(2, 45), normal(13, 45)),
    "cpu sweeps": lambda: td.blas.matmul(normal(2, 45), normal(45, 150)),
    "cpu turned": lambda: td.blas.linear(normal(45, 70).T, normal(83, 45)),
    "cpu packed": lambda: td.blas.linear(normal(9, 64), td.blas.pack(quantized())),
    "cpu decoding": lambda: attention(1, 21),
    "cpu no keys": lambda: attention(35, 0),
    "portable dequantize": lambda: td.blas.dequantize(quantized()),
    "portable rows": lambda: td.blas.sum(normal(3, 5000), 1),
    "portable columns": lambda: td.blas.max(normal(700, 45), 0),
    "portable gather": lambda: td.blas.gather(normal(9, 45), np.int32([3, 3, 8])),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_nothing_is_reported_of_the_library(name):
    provider = name.split()[0]
    with td.use_device("cpu"), td.blas.use_provider(provider):
        expected = CALLS[name]().numpy()
        with td.sanitize():
            np.testing.assert_allclose(CALLS[name]().numpy(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["quicksort", "radix_sort"])
def test_nothing_is_reported_of_the_sorting_examples(name, capsys):
    with td.sanitize():
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert "orted" in capsys.readouterr().out
