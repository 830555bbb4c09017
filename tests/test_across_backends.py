"""What holds between backends: arrays move from any to any, and the demo's picture is the same."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import treadle as td

BACKENDS = ("cpu", "opencl", "webgpu")
DEMO = Path(__file__).parents[1] / "examples/demo.py"


def find(backend):
    try:
        return td.device(backend)
    except td.DeviceNotFoundError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(params=list(itertools.permutations(BACKENDS, 2)), ids="-to-".join)
def pair(request):
    return tuple(map(find, request.param))


@td.kernel
def count(out, step):
    out[td.global_idx.x] = td.global_idx.x * step


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float32", "int64"])
def test_arrays_keep_their_bytes(pair, dtype):
    dtype = np.dtype(getattr(td, "bool_" if dtype == "bool" else dtype))
    values = np.random.default_rng(0).integers(0, 100, (7, 11)).astype(dtype)
    for index in (np.s_[:], np.s_[1:4], np.s_[3, 5], np.s_[:0]):
        moved = td.asarray(values, pair[0])[index].to(pair[1])
        assert (moved.device, moved.dtype) == (pair[1], dtype)
        assert moved.shape == values[index].shape
        assert moved.numpy().tobytes() == values[index].tobytes()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_view_is_copied_into_a_view(pair, dtype):
    values = np.arange(77, dtype=dtype).reshape(7, 11)
    expected = np.full((12, 9), 200, dtype)
    target = td.asarray(expected, pair[1])
    target[1:, ::2][:, 1:].copy_from(td.asarray(values, pair[0])[::-2].T.to(pair[1]))
    expected[1:, 2::2] = values[::-2].T
    np.testing.assert_array_equal(target.numpy(), expected)


def test_a_copy_sees_earlier_work_and_not_later(pair):
    source = td.empty(4096, td.int32, pair[0])
    count[64, 64](source, 3)
    moved = source.to(pair[1])
    count[64, 64](source, 5)
    np.testing.assert_array_equal(moved.numpy(), 3 * np.arange(4096))


def test_a_failed_result_is_not_copied(pair):
    source = td.empty(10, td.int32, pair[0])
    with pytest.raises(td.KernelError, match="out of"):
        count[64, 64](source, 3)
        source.to(pair[1]).numpy()


def test_one_launch_cannot_span_two_devices(pair):
    @td.kernel
    def move(source, target):
        target[0] = source[0]

    with pytest.raises(td.DomainError):
        move[1, 1](*(td.zeros(1, td.int32, device) for device in pair))


@pytest.mark.slow
@pytest.mark.parametrize("order", [BACKENDS, BACKENDS[::-1]], ids="-".join)
def test_the_drivers_compile_in_one_process(order, tmp_path):
    """cpu, lavapipe and PoCL each bring an LLVM, and cached shaders would hide a clash."""
    for backend in order:
        find(backend)
    text = "import treadle as td\n" + "".join(
        f"assert td.full(3, 7, td.int32, {backend!r}).numpy().sum() == 21\n" for backend in order
    )
    cold = {"MESA_SHADER_CACHE_DISABLE": "1", "POCL_CACHE_DIR": str(tmp_path)}
    cold["TREADLE_CACHE_DIR"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", text], env=os.environ | cold, check=True)


def demo_picture(backend, folder):
    done = subprocess.run(
        [sys.executable, DEMO, "-o", folder / f"{backend}.png"],
        env=os.environ | {"TREADLE_DEVICE": backend},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert f"on {backend}:" in done.stdout
    with Image.open(folder / f"{backend}.png") as picture:
        return np.asarray(picture).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_the_demo_gives_the_same_picture(backend, tmp_path):
    find(backend)
    expected, actual = demo_picture("cpu", tmp_path), demo_picture(backend, tmp_path)
    assert expected.std() > 10
    assert np.abs(actual - expected).max() <= 1
    assert np.mean(actual != expected) < 1e-3


@pytest.fixture(scope="module")
def heat(tmp_path_factory):
    """A CUDA program with a plain Makefile."""
    if os.name == "nt" or not (shutil.which("make") and shutil.which("c++")):
        pytest.skip("needs make and a C++ compiler, on Linux or macOS")
    folder = tmp_path_factory.mktemp("example") / "heat"
    shutil.copytree(DEMO.with_name("heat"), folder, ignore=shutil.ignore_patterns("heat", "*.o"))
    subprocess.run(["make", f"NVCC='{sys.executable}' -m treadle cc"], cwd=folder, check=True)
    return folder / "heat"


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_plate_cools_as_the_exact_answer_does(heat, backend):
    name = find(backend).name
    environment = os.environ | {"TREADLE_DEVICE": backend}
    done = subprocess.run([heat, "50"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert name in done.stdout and " 0 cells are wrong" in done.stdout


@pytest.mark.slow
@pytest.mark.skipif(
    os.name == "nt" or not shutil.which("c++"), reason="needs a C++ compiler, on Linux or macOS"
)
@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_the_runtime_api_on_devices_with_their_own_memory(backend, tmp_path):
    find(backend)
    source = DEMO.parents[1] / "packages/cudacpp/tests/programs/runtime_api.cu"
    command = [sys.executable, "-m", "treadle", "cc", "-run", source]
    environment = os.environ | {"TREADLE_DEVICE": backend}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("passed\n", 0), done.stderr
