"""A stranger's plugin is found through its entry point, and a broken one harms no other."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "treadle-hostcpp"
NEEDED = [
    ROOT / "packages" / n
    for n in ("core", "compiler", "runtime", "blas", "xp", "grad", "mesh", "testing")
]
NEEDED += [ROOT / "packages" / "treadle", ROOT / "plugins" / "cpu"]

GOOD = """
from treadle.core import Device, hookimpl
TREADLE_PLUGIN_API = 1
@hookimpl
def treadle_devices():
    return [Device(0, "A stranger's device", "{name}", kind="simulator")]
"""
BROKEN = {
    "crashes": ("import a_missing_driver", "a_missing_driver"),
    "misspelt": (GOOD.replace("treadle_devices", "treadle_device"), "Did you mean treadle_devices"),
    "newer": (GOOD.replace("API = 1", "API = 2"), "targets plugin API 2"),
}


def output_of(*command, folder, **variables):
    unwanted = ("PYTHONPATH", "VIRTUAL_ENV", "TREADLE_DEVICE")
    environment = {k: v for k, v in os.environ.items() if k not in unwanted} | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    return done.stdout


def test_broken_plugins_are_reported_and_harm_no_other(tmp_path):
    sources = {"sound": GOOD} | {name: source for name, (source, _) in BROKEN.items()}
    for name, source in sources.items():
        (tmp_path / f"{name}_plugin.py").write_text(source.format(name=name))
        (record := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text(f"[treadle]\n{name} = {name}_plugin\n")
    command = sys.executable, "-m", "treadle", "devices", "--json"
    report = json.loads(output_of(*command, folder=tmp_path, PYTHONPATH=str(tmp_path)))
    backends = {device["selector"].partition(":")[0] for device in report["devices"]}
    assert backends & {"cpu", *sources} == {"cpu", "sound"}
    said = {f["plugin"]: f"{f['reason']} {f['remedy']}" for f in report["unusable"]}
    for name, (_, expected) in BROKEN.items():
        assert expected in said[name]


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_example_plugin_passes_the_suite_in_a_clean_environment(tmp_path):
    uv = shutil.which("uv") or pytest.skip("needs uv")
    if not (shutil.which("g++") or shutil.which("clang++")) or os.name == "nt":
        pytest.skip("needs g++ or clang++ on a Unix")
    python = tmp_path / "venv" / "bin" / "python"
    output_of(uv, "venv", "--python", sys.executable, "venv", folder=tmp_path)
    install = uv, "pip", "install", "--python", python, "--no-sources"
    output_of(*install, *NEEDED, EXAMPLE, folder=tmp_path)
    listed = output_of(python.with_name("treadle"), "devices", "--json", folder=tmp_path)
    assert [d["selector"] for d in json.loads(listed)["devices"]] == ["cpu:0", "hostcpp:0"]
    command = python, "-m", "treadle.testing", "hostcpp", "-q"
    assert " passed" in output_of(*command, folder=tmp_path, TREADLE_CACHE_DIR=str(tmp_path))
