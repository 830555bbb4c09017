"""Arguments, tuning, and `install`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle.triton.language as tl
from treadle import triton
from treadle.core import ArgumentError
from treadle.runtime import asarray, capture


@triton.jit
def add(x, y, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) + y, at < n)


def blocks(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def test_each_kind_of_argument_gets_its_own_kernel(cpu):
    @triton.jit
    def f(out, x, C: tl.constexpr):
        value = 7 if x is None else tl.load(x) if x.dtype.is_ptr() else x
        tl.store(out, value.to(tl.float64) if x is not None else value)
        tl.store(out + 1, tl.to_tensor(C).dtype.primitive_bitwidth + tl.to_tensor(C).dtype.is_int())
        tl.store(out + 2, 1 / tl.cast(C, tl.float32))

    out = np.zeros(3)
    for _ in range(2):
        for x in (2, np.int32([5]), 1, True, 2**40, 2**63, 0.5, np.float32(3), None):
            f[(1,)](out, x, 1)
            assert out[0] == (7 if x is None else np.ravel(x)[0])
        for constant, bits in ((1, 33), (1.0, 32), (True, 2), (0.0, 32), (-0.0, 32)):
            f[(1,)](out, 0, constant)
            assert out[1:].tolist() == [bits, 1 / np.float64(constant)]


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((1,), {}, "none was given for n"),
        ((1, 4), {"warps": 2}, "unexpected or repeated argument warps"),
        ((1, 4), {"n": 2}, "unexpected or repeated argument n"),
        (({}, 4), {}, "Argument y of add: a dict is not a tensor"),
        ((1, 4), {"BLOCK": np.ones(2)}, "cannot be a tl.constexpr"),
    ],
)
def test_bad_arguments(cpu, args, named, message):
    with pytest.raises(ArgumentError, match=message):
        add[(1,)](np.zeros(4), *args, **named)


def test_tuning_changes_no_argument_and_is_done_once_for_a_key(on):
    seen = []
    configs = [
        triton.Config(
            {"BLOCK": size}, num_warps=warps, pre_hook=lambda given: seen.append(given["BLOCK"])
        )
        for size, warps in ((64, 2), (64, 4), (256, 4), (48, 4))
    ]
    counted = triton.heuristics({"n": lambda given: len(given["x"])})(
        triton.autotune(configs, ["n"])(add)
    )
    x = np.zeros(1000, "f4")
    for _ in range(3):
        counted[blocks](x, 1.0)
    assert_array_equal(x, 3)
    assert (
        seen[:4] == [64, 64, 256, 48] and seen[4:] == [counted.fn.best_config.kwargs["BLOCK"]] * 3
    )


def test_pruning_and_clashes(cpu):
    configs = [triton.Config({"BLOCK": size}) for size in (16, 32, 64)]
    pruning = {"early_config_prune": lambda configs, given, **named: configs[1:], "top_k": 1}
    pruning["perf_model"] = lambda BLOCK, **others: BLOCK
    tuned = triton.autotune(configs, ["n"], pruning)(add)
    tuned[blocks](np.zeros(99), 1, 99)
    assert tuned.best_config is configs[1]
    with pytest.raises(ArgumentError, match="The configs set BLOCK"):
        tuned[blocks](np.zeros(99), 1, 99, BLOCK=8)


def test_a_graph_replays_a_launch_and_warmup_runs_nothing(on):
    x = asarray(np.zeros(100, "f4"))
    warm = add.warmup(x[10:], 2, 90, grid=(1,))
    with capture() as graph:
        warm[(2,)](x[10:], 2, 90)
    for _ in range(3):
        graph.replay()
    assert_array_equal(x, [0] * 10 + [6] * 90)


def test_kernels_pickle(cpu):
    @triton.jit
    def inner(x):
        add(x, 5, 3)

    pickle.loads(pickle.dumps(inner))[(1,)](x := np.zeros(4))
    assert x.tolist() == [5, 5, 5, 0]


def test_do_bench_and_the_helpers(cpu):
    calls = []
    low, high = triton.testing.do_bench(lambda: calls.append(0), 0, 0, quantiles=(0.1, 0.9))
    assert len(calls) == 3 and 0 < low == high
    assert [triton.next_power_of_2(n) for n in (1, 2, 3, 1025)] == [1, 2, 4, 2048]


@pytest.mark.parametrize("kind", ["list", "array", "tensor"])
def test_assert_close(cpu, kind):
    x = [1.0, 256.0, np.nan]
    if kind == "array":
        x = asarray(x, dtype="bfloat16")
    elif kind == "tensor":
        torch = pytest.importorskip("torch")
        x = torch.tensor(x, dtype=torch.bfloat16, requires_grad=True)
    triton.testing.assert_close(x, [1.009, 256, np.nan])
    triton.testing.assert_close(x, [1, 256.5, np.nan], rtol=0.002)
    triton.testing.assert_close(x[0], 1.4, 0.5)
    for y, atol in [([1, 256.011, np.nan], None), ([1.009, 256, np.nan], 0), ([1, 256, 0], 1)]:
        with pytest.raises(AssertionError, match="my words"):
            triton.testing.assert_close(x, y, atol, err_msg="my words")


SCRIPT = """
import sys, numpy as np, triton, triton.language as tl
from triton.language.extra.cuda.libdevice import tanh
from triton.runtime.autotuner import Autotuner

@triton.jit
def f(x):
    tl.store(x, tanh(tl.load(x)))

f[(1,)](x := np.float32([float(sys.argv[1])]))
print(x[0], triton.runtime.driver.active.get_current_target().backend)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_a_script_runs_unchanged(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_DEVICE", "cpu")
    (tmp_path / "script.py").write_text(SCRIPT)
    done = python("-m", "treadle.triton", tmp_path / "script.py", "99")
    assert done.stdout == "1.0 cpu\n", done.stderr
    text = "import sys, treadle.triton as t; sys.modules['triton'] = sys; t.install()"
    assert "Triton itself has been imported" in python("-c", text).stderr


@pytest.mark.slow
def test_a_script_that_asks_pytorch_for_a_gpu_is_told_what_to_do(tmp_path, monkeypatch):
    pytest.importorskip("torch", reason="needs PyTorch")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "script.py").write_text("import torch; torch.ones(1, device='cuda')")
    assert 'device="cpu"' in python("-m", "treadle.triton", tmp_path / "script.py").stderr


@pytest.mark.slow
def test_pytorchs_compiler_still_imports_and_compiles_around_a_launch(tmp_path, monkeypatch):
    pytest.importorskip("torch", reason="needs PyTorch")
    monkeypatch.setenv("TREADLE_DEVICE", "cpu")
    more = """
import torch, torch._inductor.compile_fx

@torch.compile(backend="aot_eager")
def g(x):
    f[(1,)](y := x * 50)
    return y + 1

print(g(torch.ones(1)).item())
"""
    (tmp_path / "script.py").write_text(SCRIPT + more)
    done = python("-m", "treadle.triton", tmp_path / "script.py", "99")
    assert done.stdout.split()[-1:] == ["2.0"], done.stderr


def test_edited_code_is_noticed(cpu, made):
    old, new = (made(f"@jit\ndef f(x):\n    tl.store(x, {n})\n") for n in (1, 2))
    old[(1,)](x := np.zeros(1))
    old.fn.__code__ = new.fn.__code__  # as a notebook's autoreload does
    old[(1,)](x)
    assert x[0] == 2
