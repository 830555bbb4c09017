"""What a machine with no GPU can check of benchmarks/gpu.py."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BENCHMARKS = HERE.parents[1] / "benchmarks"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is written for Linux"),
]

# PyTorch's tensors stay on the host, and Treadle copies them to the stand-in.
SIDES = """
import argparse, sys
sys.path.insert(0, sys.argv[1])
import gpu_timing, torch, treadle as td
gpu_timing.torch_on = lambda device: (torch, torch.device("cpu"), td.synchronize)
import gpu
options = argparse.Namespace(quick=True, device="cuda")
rows = {row.name: row for row in gpu.rows(options)}
for name in sys.argv[2:]:
    for label, set_up in rows[name].sides.items():
        if label not in ("CuPy", "Triton"):
            case = set_up()
            case.run()
            assert case.check() is not False, name
            print(label, "ran", name)
"""
# One for each function that sets up a side. test_bundle.py runs the Python kernels' rows.
ROWS = (
    *("saxpy_float4, checks off", "launch and wait", "launch on tensors, checks deferred"),
    *("replay of 20", "1000 grid syncs", "linear + gelu, float16"),
    *("attention decoding 32x8192x128", "Triton's softmax 4x40"),
)


@pytest.fixture
def backends(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.syspath_prepend(BENCHMARKS)
    return import_module("test_gpu_backends")


def test_treadles_sides_and_pytorchs_are_right(backends, tmp_path):
    if not find_spec("torch"):
        backends.lacks("PyTorch is not installed")
    printed = backends.under_stand_in("cuda", tmp_path, "-c", SIDES, BENCHMARKS, *ROWS)
    assert (printed.count(" ran "), printed.count("PyTorch ran")) == (len(ROWS) + 2, 2)


def test_nvrtc_takes_the_peers_kernels_and_keeps_subnormal_floats(backends):
    backends.require_compiler("cuda")
    gpu = import_module("gpu")
    for makers in (gpu.WORKLOADS, gpu.TUNED):
        compiled = gpu.compile_as_written(next(iter(makers.values()))(True), 90)
        assert compiled.symbol.encode() in compiled.image
        assert all(f".entry _Z{len(name)}{name}" in compiled.assembly for name in makers)
        assert "fma.rn.f32" in compiled.assembly and "fma.rn.ftz.f32" not in compiled.assembly


def test_nvrtc_takes_the_peers_launches(backends):
    backends.require_compiler("cuda")
    text, nvrtc = import_module("gpu_launches").SOURCE, backends.nvrtc
    options = [*nvrtc.include_options(), "--std=c++17", "-default-device"]  # as CuPy's
    compiled = nvrtc.compiler_for(90)[0].compile(text.encode(), "k.cu", options, "rotate")
    assert compiled.symbol == "rotate" and ".entry add(" in compiled.assembly
