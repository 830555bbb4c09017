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
    check_remedy(python, shell, tmp_path, "uv")

    # Every other part, without CuPy and PyTorch, which take gigabytes.
    run(uv, "pip", "install", "--python", python, *wheels.values(), cwd=tmp_path)
    run(python, "-c", WITH_EXTRAS, cwd=tmp_path)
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
