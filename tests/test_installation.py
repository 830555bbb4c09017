"""Installs Treadle as a user would, into clean environments outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]
MEMBERS = sorted(file.parent for file in ROOT.glob("p*/*/pyproject.toml"))
BASE = [
    f"packages/{name}" for name in ("core", "compiler", "runtime", "blas", "xp", "grad", "mesh")
]
BASE += ["packages/treadle"]
BASE += ["plugins/cpu"]

FIRST_USE = """
import os, sys
from functools import partial
from unittest import mock
import numpy as np
import treadle as td

@td.kernel
def double(x):
    x[td.global_idx.x] *= 2

x = np.arange(64, dtype=np.float32)
double[2, 32](x)
assert (x == 2 * np.arange(64)).all()

a = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
y = td.blas.matmul(a, a.T, bias=np.ones(3, np.float32), activation="relu")
assert (y.numpy() == np.maximum(a @ a.T + 1, 0)).all()
assert td.__file__.startswith(sys.prefix) and td.blas.__file__.startswith(sys.prefix)

def init_under(**variables):
    with mock.patch.dict(os.environ, variables):
        td.mesh.init()

uses = [
    ("cudacpp", lambda: td.CudaModule),
    ("mpi", lambda: init_under(PMI_RANK="0", PMI_SIZE="2")),
    ("gloo", lambda: init_under(RANK="0", WORLD_SIZE="2", MASTER_ADDR="unused", MASTER_PORT="0")),
]
for extra in ("cuda12", "cuda13", "rocm", "metal", "webgpu", "opencl", "sim"):
    backend = extra.rstrip("123")
    uses.append((extra, partial(td.device, backend)))
    uses.append((extra, partial(double.source, x, target=backend)))
for extra, use in uses:
    try:
        use()
    except td.TreadleError as error:
        assert f"treadle[{extra}]" in str(error) and "not on PyPI" in str(error), error
    else:
        raise AssertionError(f"{extra} is installed")
"""

WITH_EXTRAS = """
import numpy as np
import treadle as td

x = np.ones(4, np.float32)
module = td.CudaModule("__global__ void twice(float* x) { x[threadIdx.x] *= 2; }")
module.kernel("twice")[1, 4](x)
assert (x == 2).all()
assert td.blas.softmax(td.zeros(4, device="sim")).tolist() == [0.25] * 4
for target in ("cuda", "rocm", "metal", "webgpu", "opencl"):
    assert "twice" in module.kernel("twice").source(x, target=target)
"""

BASE_PARTS = """
from typing import NamedTuple
import numpy as np
import treadle as td
from treadle import blas, xp

class Body(NamedTuple):
    place: object
    draws: object

@td.kernel
def move(body, seed):
    i = td.global_idx.x
    body.place[i] = td.vec(1.0, 0.0, 0.0).cross(td.vec(0.0, 2.0, 0.0))
    body.draws[i] = td.random.generator(seed, i).uniform()

@td.kernel
def cube(x, y):
    y[td.global_idx.x] = x[td.global_idx.x] ** 3

def add_ranks(mesh):
    return mesh.group("tp").all_reduce(td.full(2, mesh.rank + 1.0)).tolist()

if __name__ == "__main__":
    body = Body(np.zeros((1024, 3), np.float32), np.zeros(1024, np.float32))
    move[4, 256](body, 7)
    assert (body.place == (0, 0, 2)).all() and abs(body.draws.mean() - 0.5) < 0.05
    assert abs(td.random.normal(4096, seed=1).numpy().std() - 1) < 0.05

    x, y = xp.asarray([3.0, 1.0, 2.0]), xp.zeros(3)
    assert xp.sort(x * 2).tolist() == [2, 4, 6]
    with td.Tape() as tape:
        cube[1, 3](x, y)
    assert tape.grad(y, x)[0].tolist() == [27, 3, 12]

    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 4, 32), np.float32)
    turned = blas.rope(np.float32([[1, 0]]), np.int32([1])).numpy()
    assert np.allclose(turned, [np.cos(1), np.sin(1)])
    weights = np.exp(q @ k.swapaxes(2, 3) / 32**0.5)
    mixed = weights / weights.sum(-1, keepdims=True) @ v
    assert np.allclose(blas.attention(q, k, v).numpy(), mixed, atol=1e-4)
    assert blas.sample(np.float32([[0, 9, 1]]), top_p=0.5).tolist() == [1]
    weight = np.resize(np.arange(-7, 8, dtype=np.float32), (8, 32))
    packed = blas.pack(blas.quantize(weight, "int4"))
    assert np.allclose(blas.linear(q[0, 0], packed).numpy(), q[0, 0] @ weight.T, atol=1e-3)

    assert td.mesh.spawn(add_ranks, 2, td.mesh.TensorParallel(2)) == [[3, 3]] * 2
"""

TRITON = """
import numpy as np
import triton
import triton.language as tl

@triton.jit
def total(x, out):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, 8))))

total[(1,)](np.arange(8, dtype=np.int32), out := np.zeros(1, np.int32))
print(out[0])
"""

NUMBA = """
import numpy as np
from numba import cuda

@cuda.jit
def total(x, out):
    cuda.atomic.add(out, 0, x[cuda.grid(1)])

total[2, 4](np.arange(8), out := np.zeros(1, np.int64))
print(out[0])
"""

PROGRAM = """
#include <cstdio>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

__global__ void total(int* out) { atomicAdd(out, __half2int_rn(__int2half_rn(threadIdx.x))); }

int main() {
    int* out;
    cudaMallocManaged(&out, sizeof(int));
    *out = 0;
    total<<<1, 8>>>(out);
    cudaDeviceSynchronize();
    printf("%d", *out);
}
"""

TORCH = """
import sys
import torch
import treadle as td

@td.kernel
def square_each(x, y):
    y[td.global_idx.x] = x[td.global_idx.x] ** 2

@td.torch.op
def square(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    square_each[1, len(x)](x, y)
    return y

x = torch.tensor([1.0, 3.0], requires_grad=True)
square(x).sum().backward()
assert x.grad.tolist() == [2, 6] and td.torch.__file__.startswith(sys.prefix)
"""

USE_SIM = "import treadle; treadle.device('sim')"
DEPENDENT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "dependent"
version = "1"
dependencies = ["treadle"]
"""


def run(*command, cwd, status=0):
    unwanted = ("PYTHONPATH", "VIRTUAL_ENV", "TREADLE_DEVICE")
    environment = {k: v for k, v in os.environ.items() if k not in unwanted}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def uv():
    return shutil.which("uv") or pytest.skip("needs uv")


@pytest.fixture
def python(uv, tmp_path):
    run(uv, "venv", "--python", sys.executable, tmp_path / "venv", cwd=tmp_path)
    return tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree, with a space in its path."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    folder = tmp_path / "a clone"
    for name in ("packages", "plugins", "scripts"):
        unwanted = shutil.ignore_patterns("tests", "__pycache__")
        shutil.copytree(ROOT / name, folder / name, ignore=unwanted)
    shutil.copy(ROOT / "pyproject.toml", folder)
    run("git", "init", cwd=folder)
    commit(folder)
    return folder


def commit(folder):
    run("git", "add", ".", cwd=folder)
    author = "-c", "user.name=test", "-c", "user.email=test@invalid"
    run("git", *author, "commit", "--no-gpg-sign", "--no-verify", "-m", "test", cwd=folder)


@pytest.fixture
def shell(uv, python, tmp_path):
    """Runs a `pip` or `uv pip` command line on the environment.

    Unless `online`, pip has no index, so it fails if it looks anything up by name.
    """

    def shell(line, cwd=tmp_path, online=False, pip="pip"):
        words = shlex.split(line)
        if words[0] == "uv":
            return run(uv, *words[1:], "--python", python, cwd=cwd)
        if words[1] == "install":
            others = "cloudpickle editables hatchling llvmlite ml_dtypes numpy pluggy"
            run(uv, "pip", "install", "--python", python, *others.split(), pip, cwd=cwd)
            words += ["--no-compile"] + ([] if online else ["--no-index", "--no-build-isolation"])
        return run(python, "-m", *words, cwd=cwd)

    return shell


def installed(python):
    """Where each part came from."""
    records = python.parents[1].glob("**/site-packages/treadle*.dist-info/direct_url.json")
    return {r.parent.name.partition("-")[0]: json.loads(r.read_text()) for r in records}


def check_remedy(python, shell, folder, installer):
    refusal = run(python, "-c", USE_SIM, cwd=folder, status=1)
    (remedy,) = re.findall(r"`(.*? install .*?)`", refusal)
    assert remedy.split()[0] == installer
    shell(remedy)
    run(python, "-c", USE_SIM, cwd=folder)


def check_first_use(python, folder):
    (folder / "first_use.py").write_text(FIRST_USE)
    run(python, "first_use.py", cwd=folder)
    report = json.loads(run(python.with_name("treadle"), "devices", "--json", cwd=folder))
    assert [device["selector"] for device in report["devices"]] == ["cpu:0"]
    assert report["unusable"] == []


def check_missing_parts(python, folder):
    for extra, words in [
        ("triton", ["-m", "treadle.triton", "script.py"]),
        ("triton", ["-c", "import treadle.triton.language as tl"]),
        ("numba", ["-m", "treadle.numba", "script.py"]),
        ("numba", ["-c", "from treadle.numba import cuda"]),
        ("torch", ["-c", "import treadle as td; td.torch.op"]),
        ("cudacpp", ["-m", "treadle", "cc", "program.cu"]),
    ]:
        assert f"treadle[{extra}]" in run(python, *words, cwd=folder, status=1)
    names = run(python, "-c", "import treadle; print(*dir(treadle))", cwd=folder).split()
    assert {"numba", "torch", "triton", "xp"}.intersection(names) == {"xp"}


def run_text(python, folder, text, *words):
    (folder / "script.py").write_text(text)
    return run(python, *words, "script.py", cwd=folder)


def check_other_peoples_code(python, folder):
    assert run_text(python, folder, TRITON, "-m", "treadle.triton") == "28\n"
    assert run_text(python, folder, NUMBA, "-m", "treadle.numba") == "28\n"
    if os.name != "nt" and shutil.which("c++"):
        (folder / "program.cu").write_text(PROGRAM)
        run(python.with_name("treadle"), "cc", "program.cu", "-o", "program", cwd=folder)
        assert run(folder / "program", cwd=folder) == "28"
    if torch := find_spec("torch"):  # it is borrowed, from a folder that is searched last
        borrow = f"import sys; sys.path.append({str(Path(torch.origin).parents[1])!r})"
        run_text(python, folder, borrow + TORCH)


def test_from_wheels(uv, python, shell, tmp_path):
    dist = tmp_path / "dist"
    run(uv, "build", "--all-packages", "--out-dir", dist, cwd=ROOT)  # each wheel from its sdist
    wheels = {}
    for member in MEMBERS:
        name = tomllib.loads((member / "pyproject.toml").read_text())["project"]["name"]
        (wheel,) = dist.glob(f"{name.replace('-', '_')}-*.whl")
        wheels[member.relative_to(ROOT).as_posix()] = wheel
        source = member / "src"
        files = {f.relative_to(source).as_posix() for f in source.rglob("*") if f.is_file()}
        with zipfile.ZipFile(wheel) as archive:
            assert {f for f in files if "__pycache__" not in f} <= set(archive.namelist())
            (licence,) = (n for n in archive.namelist() if n.endswith("/licenses/LICENSE"))
            assert archive.read(licence) == (ROOT / "LICENSE").read_bytes()
    run(uv, "pip", "install", "--python", python, *(wheels[m] for m in BASE), cwd=tmp_path)
    check_first_use(python, tmp_path)
    run_text(python, tmp_path, BASE_PARTS)
    check_missing_parts(python, tmp_path)
    check_remedy(python, shell, tmp_path, "uv")

    # Every other part, without CuPy and PyTorch, which take gigabytes.
    run(uv, "pip", "install", "--python", python, *wheels.values(), cwd=tmp_path)
    run(python, "-c", WITH_EXTRAS, cwd=tmp_path)
    check_other_peoples_code(python, tmp_path)
    report = json.loads(run(python.with_name("treadle"), "devices", "--json", cwd=tmp_path))
    answered = {device["backend"] for device in report["devices"]}
    answered |= {f["plugin"] for f in report["unusable"] if " raised " not in f["reason"]}
    assert answered == {"cpu", "cuda", "rocm", "metal", "webgpu", "opencl", "sim"}


def test_the_root_from_git_with_pip(python, shell, clone, tmp_path):
    shell(f"pip install git+{clone.as_uri()}", online=True)
    check_first_use(python, tmp_path)
    first = run("git", "rev-parse", "HEAD", cwd=clone).strip()

    # pip's own clone is gone by now, and the repository moves on.
    (clone / "packages/core/src/treadle/core/newer.py").touch()
    commit(clone)
    check_remedy(python, shell, tmp_path, "pip")
    (tmp_path / "dependent").mkdir()
    (tmp_path / "dependent/pyproject.toml").write_text(DEPENDENT)
    (tmp_path / "dependent/dependent.py").touch()
    shell("pip install ./dependent")
    frozen = [line for line in shell("pip freeze").splitlines() if line.startswith("treadle")]
    assert len(frozen) == len(BASE) + 1
    assert all(f"{clone}@{first}" in unquote(line) for line in frozen), frozen

    shell(
        f'pip install "treadle[sim] @ git+{clone.as_uri()}" --force-reinstall --no-build-isolation',
        online=True,
    )
    assert first not in shell("pip freeze")
    run(python, "-c", f"import treadle.core.newer; {USE_SIM}", cwd=tmp_path)


@pytest.mark.parametrize("install", ["pip install", "uv pip install --no-sources"])
def test_the_root_from_a_folder(python, shell, clone, tmp_path, install):
    shell(f'{install} ".[metal]"', cwd=clone)
    assert "treadle_metal" in installed(python)
    check_remedy(python, shell, tmp_path, install.split()[0])
    clone.rename(tmp_path / "moved")
    run(python, "-c", USE_SIM, cwd=tmp_path)

    uninstall = "pip uninstall -y" if install == "pip install" else "uv pip uninstall"
    shell(f"{uninstall} {' '.join(installed(python))}")
    assert not list(python.parents[1].glob("**/site-packages/treadle*/*"))
    assert not python.with_name("treadle").exists()


@pytest.mark.parametrize("install", ["pip install", "uv pip install"])
def test_the_root_as_an_editable(python, shell, clone, tmp_path, install):
    shell(f"{install} -e .", cwd=clone)
    check_remedy(python, shell, tmp_path, install.split()[0])
    assert installed(python)["treadle"]["dir_info"]["editable"]


@pytest.mark.parametrize("place", ["", "#subdirectory=packages/treadle"])
def test_from_git_with_uv(python, shell, clone, tmp_path, place):
    shell(f'uv pip install "treadle[metal] @ git+{clone.as_uri()}{place}"')
    check_remedy(python, shell, tmp_path, "uv")
    origins = installed(python).values()
    assert [origin["url"] for origin in origins] == [clone.as_uri()] * (len(BASE) + 2)


def test_part_by_part_from_git_with_pip(python, shell, clone, tmp_path):
    url = f"git+{clone.as_uri()}#subdirectory="
    # The pip that Debian 12 has is stricter about URLs, and stays for the later commands.
    shell(f"pip install {' '.join(url + member for member in BASE)}", pip="pip==23.0.1")
    shell(f"pip install {url}plugins/metal")
    check_remedy(python, shell, tmp_path, "pip")


@pytest.mark.parametrize(
    ("origin", "is_named"),
    [("ssh://git@host.invalid/treadle", True), ("https://me:secret@host.invalid/treadle", False)],
)
def test_the_parts_urls_name_the_origin_but_never_a_password(uv, clone, tmp_path, origin, is_named):
    run("git", "remote", "add", "origin", origin, cwd=clone)
    folder = clone.rename(tmp_path / "pip-req-build-abc")
    run(uv, "build", "--wheel", "--out-dir", tmp_path, cwd=folder)
    (wheel,) = tmp_path.glob("treadle-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        url = re.search(r"treadle-core @ (\S+)", archive.read(name).decode())[1]
    head = run("git", "rev-parse", "HEAD", cwd=folder).strip()
    place = f"git+{origin}@{head}#subdirectory=" if is_named else f"{folder.as_uri()}/"
    assert url == f"{place}packages/core"
