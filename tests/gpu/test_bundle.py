"""The bundle, rehearsed on the stand-in, in an environment that has none of Treadle."""

import json
import os
import re
import subprocess
import sys
import zipfile
from importlib import import_module, metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import treadle as td

ROOT = Path(__file__).parents[2]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is written for Linux"),
]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]


def unmet_requirements(wheels):
    found = [
        metadata.PathDistribution(folder)
        for wheel in wheels
        for folder in zipfile.Path(wheel).iterdir()
        if folder.name.endswith(".dist-info")
    ]
    needs = [Requirement(text) for each in found for text in each.requires or ()]
    names = {need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})}
    return set(map(canonicalize_name, names)) - {canonicalize_name(each.name) for each in found}


@pytest.mark.timeout(900)
def test_it_runs_chosen_steps_and_names_the_devices_and_the_provider(tmp_path, monkeypatch):
    webgpu = next((each for each in td.devices() if each.backend == "webgpu"), None)
    if webgpu is None:
        monkeypatch.syspath_prepend(Path(__file__).parent)
        import_module("test_gpu_backends").lacks("WebGPU lists no device")
    bundle, bare, report = tmp_path / "bundle", tmp_path / "bare", tmp_path / "report"
    version = "{}.{}".format(*sys.version_info)
    run(sys.executable, ROOT / "scripts/gpu_bundle.py", bundle, f"--python={version}")
    # pytest brings pluggy, and no step uses MPI.
    left = {"numpy", "llvmlite", "pytest", "pluggy", "mpi4py"}
    assert unmet_requirements(bundle.glob("wheels/*.whl")) == left
    uv, python = (sys.executable, "-m", "uv"), bare / "bin/python"
    run(*uv, "venv", "--python", sys.executable, bare)
    run(*uv, "pip", "install", "--python", python, "numpy", "llvmlite", "pytest")

    def run_bundle(*arguments, **more):
        # The stand-in takes the place of CuPy, before the bundle has unpacked what it imports.
        settings = {"PYTHONPATH": str(ROOT / "tests/stand_in"), "TREADLE_STAND_IN": "cuda"}
        settings |= {"TREADLE_STAND_IN_DIR": str(tmp_path), **more}
        run(python, bundle, *arguments, "--report", report, env=os.environ | settings, cwd=bare)
        return (report / "report.md").read_text()

    steps = "conformance", "driver", "blas", "webgpu", "benchmarks", "portable-benchmarks"
    words = "come_from_the_bits", "saxpy_float4-True", "float64_gelu", "blackscholes"
    text = run_bundle("--steps", *steps, "--only", *words, "--quick", f"--webgpu={webgpu.id}")
    assert "provider cublaslt" in text and f"{webgpu}: {webgpu.name}, {webgpu.kind}" in text
    assert len(re.findall(r"\| passed: \d+ passed", text)) == 4, text
    assert f"| webgpu | {webgpu} | passed" in text and "passed: 2 of 2 rows were compared" in text
    rows = json.loads((report / "benchmarks.json").read_text())["rows"]
    assert [list(row["seconds"]) for row in rows] == [["treadle"]] * 2

    text = run_bundle("--steps", "xp", "grad", "numba", "triton", PYTEST_ADDOPTS="--collect-only")
    assert len(re.findall(r"\| passed: \d+ tests collected", text)) == 4, text
