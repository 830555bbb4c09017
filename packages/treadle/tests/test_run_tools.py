"""The sanitizer and the analyser, through `treadle run`."""

import argparse
import json
from pathlib import Path

import numpy as np
import pytest

from treadle.cli import run
from treadle.core import ArgumentError, KernelError

SOURCE = """__global__ void wide(float* x) {
    __shared__ float4 tile[32];
    tile[threadIdx.x] = ((float4*)x)[threadIdx.x];
    if (threadIdx.x > 7) return;
    SYNC;
    x[4 * threadIdx.x] = tile[7 - threadIdx.x].w;
}
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.arange(128, dtype=np.float32))

    def call(sync, flags, kernel="a.cu wide"):
        Path("a.cu").write_text(SOURCE.replace("SYNC", sync))
        run.add_arguments(parser := argparse.ArgumentParser())
        run.run(parser.parse_args(f"{kernel} x.npy --grid 1 --block 32 {flags}".split()))

    return call


def test_sanitize(command):
    with pytest.raises(KernelError, match=r"(?s)data race.* of tile.*a\.cu:6.*a\.cu:3"):
        command("", "--sanitize")
    assert not Path("x.out.npy").exists()
    command("__syncthreads()", "--sanitize")
    assert np.load("x.out.npy")[0] == 31


PYTHON = """from treadle import compiler as tc
from treadle.runtime import kernel

@kernel
def spread(x):
    x[2 * tc.thread_idx.x] = x[0] + 1
"""


def test_the_flags_take_a_python_kernel_too(command, capsys):
    Path("a.py").write_text(PYTHON)
    with pytest.raises(KernelError, match=r"a\.py:6: data race on element 0 of x"):
        command("", "--sanitize", "a.py spread")
    command("", "--analyze", "a.py spread")
    assert "global write of x: strided by 8 bytes" in capsys.readouterr().out


def test_analyze_counts_a_float4_as_one_access(command, capsys):
    command("__syncthreads()", "--analyze --report found.json")
    assert "global read of x: coalesced, 16 sectors a request" in capsys.readouterr().out
    lines = {line["line"]: line for line in json.loads(Path("found.json").read_text())["lines"]}
    assert [access["worst_ways"] for access in lines[3]["shared_accesses"]] == [1]
    assert (lines[4]["divergent_branches"], lines[6]["global_accesses"][0]["stride_bytes"]) == (
        1,
        16,
    )
    with pytest.raises(ArgumentError, match="needs --analyze"):
        command("", "--report found.json")
