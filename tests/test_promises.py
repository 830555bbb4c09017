"""Programs written against a release keep working, and what it stored still opens."""

import importlib
import os
import pickle
import pickletools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle as td

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests/released"
EXPECTED = dict(np.load(RELEASED / "pickles/expected.npz"))
PUBLIC_MODULES = {
    "treadle.blas",
    "treadle.blas.provider",
    "treadle.core",
    "treadle.mesh",
    "treadle.runtime",
}


def entries(lines):
    """The parameters, and the words after them, by name. A name without parameters has None."""
    found = {}
    for line in lines:
        name, bracket, rest = line.partition("(")
        inside, _, after = rest.rpartition(")")
        parameters = re.split(r", (?![^(\[]*[)\]])", inside) if inside else []
        found[name] = (parameters if bracket else None, after)
    return found


def takes_every_call_of(new, old):
    """What is added must have a default, and must not move what is passed by position."""
    new = [p.partition("=")[0] if p.partition("=")[0] in old else p for p in new]  # now optional
    added = [parameter for parameter in new if parameter not in old]
    by_position = old[: next((n for n, p in enumerate(old) if p.startswith("*")), len(old))]
    return (
        [parameter for parameter in new if parameter in old] == old
        and new[: len(by_position)] == by_position
        and all("=" in parameter or parameter.startswith("*") for parameter in added)
    )


def breaks(old_lines, new_lines):
    old, new = entries(old_lines), entries(new_lines)
    for name, (parameters, after) in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif parameters is not None and not takes_every_call_of(new[name][0] or [], parameters):
            yield f"{name} takes other arguments"
        elif new[name][1] and not after:
            yield f"{name} has become abstract"
    for name, (_, after) in new.items():
        if after and name not in old and f"class {name.rpartition('.')[0]}" in old:
            yield f"{name} must now be implemented"


def test_the_public_api_contains_the_released_one():
    """test_public_api.py keeps the present snapshot true."""
    old, new = ((f / "public_api.txt").read_text("utf-8") for f in (RELEASED, RELEASED.parent))
    assert list(breaks(old.splitlines(), new.splitlines())) == []


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        (["A.f(x, y=(1, 2), *, z=1)"], True),
        (["A.f(x, y=(1, 2), w=0, *, z=1, v=2)", "A.g()"], True),
        ([], False),
        (["A.f(x, y=(1, 3), *, z=1)"], False),
        (["A.f(x, w=0, y=(1, 2), *, z=1)"], False),
        (["A.f(x, y=(1, 2), *, z=1, w)"], False),
        (["A.f(x, y=(1, 2), *, z=1) is abstract"], False),
        (["A.f(x, y=(1, 2), *, z=1)", "A.g() is abstract"], False),
    ],
)
def test_the_comparison_itself(new, is_kept):
    assert any(breaks(["class A", "A.f(x, y=(1, 2), *, z=1)"], ["class A", *new])) != is_kept


def test_the_modules_that_the_released_manual_names_still_import():
    offered = {
        "ir": "Kernel dump",
        "cfamily": "Dialect Entry print_kernel",
        "passes.pipeline": "prepare",
        "passes.portability": "Target lower",
        "status": "STATUS STATUS_ARG TAG attach marks",
        "verbatim": "Verbatim VerbatimKernel",
    }
    for module, names in offered.items():
        found = importlib.import_module(f"treadle.compiler.{module}")
        assert [name for name in names.split() if not hasattr(found, name)] == []


def stored(name):
    return pickle.loads((RELEASED / f"pickles/{name}.pickle").read_bytes())


def values_of(thing):
    if isinstance(thing, td.Array):
        return thing.numpy().astype(np.float32)
    return td.blas.linear(td.asarray(np.eye(64, dtype=np.float32), thing.device), thing).numpy().T


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_arrays_and_weights_have_their_values(name):
    thing = stored(name)
    for each in (thing, pickle.loads(pickle.dumps(thing))):
        np.testing.assert_allclose(values_of(each), EXPECTED[name], rtol=1e-6, atol=0)


def test_stored_devices_topologies_and_results_are_whole():
    device = stored("device")
    assert (type(device), str(device), device.name) == (td.Device, "cuda:1", "card")
    assert stored("topology") == td.mesh.Mixed(tp=2, pp=1, dp=2)
    results = stored("results")
    assert results["stats"] == (256, 2**21, 256)
    assert results["occupancy"] == td.occupancy("sm_90", block=256, registers=32)
    assert "36398 calls" in repr(results["timing"])
    assert isinstance(results["error"], IndexError)


@pytest.mark.parametrize("name", [*EXPECTED, "device", "topology"])
def test_new_pickles_name_public_paths(name):
    data = pickle.dumps(stored(name), protocol=2)  # which spells out each global in one piece
    named = [arg.split() for op, arg, _ in pickletools.genops(data) if op.name == "GLOBAL"]
    ours = [(module, name) for module, name in named if module.startswith("treadle")]
    assert ours
    for module, name in ours:
        assert module in PUBLIC_MODULES and name in sys.modules[module].__all__


def run(*arguments, folder, **variables):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(RELEASED.glob("examples/*.py")), ids=lambda p: p.name)
def test_a_released_example_runs(example, tmp_path):
    text = example.read_text("utf-8")
    if "import torch" in text:
        pytest.importorskip("torch", reason="needs PyTorch: hatch run install-torch")
    for model in re.findall(r'^MODEL = "(.+)"', text, re.MULTILINE):
        try:
            pytest.importorskip("huggingface_hub").hf_hub_download(model, "model.safetensors")
        except OSError as error:
            pytest.skip(f"the model cannot be downloaded: {error}")
    assert run(example, folder=tmp_path).strip()


@pytest.mark.slow
def test_the_released_example_backend_runs(tmp_path):
    if not (shutil.which("g++") or shutil.which("clang++")) or os.name == "nt":
        pytest.skip("needs g++ or clang++ on a Unix")
    shutil.copytree(RELEASED / "treadle_hostcpp", tmp_path / "treadle_hostcpp")
    (record := tmp_path / "treadle_hostcpp-0.1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: treadle-hostcpp\nVersion: 0.1.0\n")
    (record / "entry_points.txt").write_text("[treadle]\nhostcpp = treadle_hostcpp.plugin\n")
    # The present example runs the whole suite. These reach each hook and each hidden argument.
    cases = "barriers or children or grid_sync or printing or streams or 0-load-64"
    command = "-m", "treadle.testing", "hostcpp", "-q", "-k", cases
    assert " passed" in run(*command, folder=tmp_path, PYTHONPATH=str(tmp_path))
