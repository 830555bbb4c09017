import argparse
import json
from pathlib import Path

import pytest

from treadle.core import TreadleError
from treadle.cudacpp.commands import check

SOURCE = """__constant__ float shift;
#define I threadIdx.x
__global__ void axpy(float a, const float* x, float* y) { y[I] += a * x[I] + shift; }
__global__ void bad() { asm("trap;"); }
template <class T, int N> __global__ void fill(T* x) { x[threadIdx.x] = N + EXTRA; }
template <class T, bool B> __global__ void unused(T* x) { *x ^= B; }
template <int N> void launch() { fill<short, N><<<1, 1>>>(nullptr); }
template __global__ void fill<double, 1>(double*);
int main() { launch<8>(); }
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.cu").write_text(SOURCE)

    def call(module, line):
        module.add_arguments(parser := argparse.ArgumentParser())
        return module.run(parser.parse_args(line.split())) or 0, capsys.readouterr().out

    return call


def test_check_reports_each_kernel(command):
    status, printed = command(check, "a.cu absent.cu -DEXTRA=1 --json")
    verdicts = [json.loads(line) for line in printed.splitlines()]
    assert status == 1
    assert [(v["instance"], v["line"], v["is_trial"], v["error"] is None) for v in verdicts] == [
        ("axpy", 3, False, True),
        ("bad", 4, False, False),
        ("fill<short, 8>", 5, False, True),
        ("fill<double, 1>", 5, False, True),
        ("unused<int, true>", 6, True, True),
        ("", 0, False, False),
    ]
    assert "a.cu:4:25: inline PTX" in verdicts[1]["error"]


def test_check_sums_up(command):
    status, printed = command(check, "a.cu --kernel axpy")
    assert (status, printed.splitlines()[-1]) == (0, "1 of 1 compile for cpu.")
    assert "undeclared identifier 'EXTRA'" in command(check, "a.cu --kernel fill<int,1>")[1]
    with pytest.raises(TreadleError, match="abacus"):
        command(check, "a.cu --target abacus")
