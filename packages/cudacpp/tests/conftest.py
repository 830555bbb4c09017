"""These tests run on the default device. Set TREADLE_DEVICE to try another."""

import ctypes
import os
import shutil
import subprocess

import numpy as np
import pytest

from treadle.cudacpp import CudaModule

THREADS, OUTPUTS = 32, 48

HARNESS = f"""
#ifdef __CUDACC__
#define ENTRY(name) __global__ void name(const int* in, long long* out) {{ \\
    int t = threadIdx.x; name##_body(t, in, Sink{{out + t * {OUTPUTS}}}); }}
#else
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#define __device__
#define __constant__
#define ENTRY(name) extern "C" void name(const int* in, long long* out) {{ \\
    for (int t = 0; t < {THREADS}; ++t) name##_body(t, in, Sink{{out + t * {OUTPUTS}}}); }}
#endif
struct Sink {{
    long long* next;
    __device__ void operator()(long long value) {{ *next++ = value; }}
}};
#define CASE(name) __device__ void name##_body(int t, const int* in, Sink out); ENTRY(name) \\
    __device__ void name##_body(int t, const int* in, Sink out)
"""


class Twins:
    """One text, compiled by Treadle and by g++. Each `CASE(name)` reports through `out(...)`."""

    def __init__(self, text, folder):
        source = folder / "cases.cu"
        source.write_text(HARNESS + text)
        options = ["-std=c++17", "-w", "-fwrapv", "-fsigned-char", "-ffp-contract=off", "-fPIC"]
        command = ["g++", *options, "-shared", "-x", "c++", source, "-o", folder / "cases.so"]
        subprocess.run(command, check=True)
        self.reference = ctypes.CDLL(str(folder / "cases.so"))
        self.module = CudaModule.from_file(source, strict=True)

    def assert_agree(self, name, seed=0):
        rng = np.random.default_rng(seed)
        given = rng.integers(-(2**31), 2**31, 256).astype(np.int32) >> rng.integers(0, 32, 256)
        given = given.astype(np.int32)
        expected, actual = np.full((2, THREADS, OUTPUTS), 0x5EED, np.int64)
        getattr(self.reference, name)(*(ctypes.c_void_p(a.ctypes.data) for a in (given, expected)))
        assert (expected != 0x5EED).any()
        self.module.kernel(name)[1, THREADS](given, actual)
        np.testing.assert_array_equal(actual, expected)


@pytest.fixture(scope="session")
def twins(tmp_path_factory):
    if os.name == "nt" or not shutil.which("g++"):  # there, its `long` has 32 bits
        pytest.skip("needs g++, on Linux or macOS")
    return lambda text: Twins(text, tmp_path_factory.mktemp("twins"))


@pytest.fixture
def launch():
    """Runs the kernel `k` of a text in one block."""

    def run(text, *args, block=1, grid=1, shared_bytes=0, name="k"):
        CudaModule(text).kernel(name)[grid, block, None, shared_bytes](*args).wait()

    return run
