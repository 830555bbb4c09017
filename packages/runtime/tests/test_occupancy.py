"""td.occupancy agrees with NVIDIA's calculator, and with AMD's rule for waves."""

import itertools
import os
import shutil
import subprocess
from importlib import metadata

import pytest

from treadle.core import ArgumentError
from treadle.runtime import occupancy

# Resident threads, and KiB of shared memory, for a multiprocessor and for a block.
PROPERTIES = {
    75: (1024, 64, 64),
    80: (2048, 164, 163),
    86: (1536, 100, 99),
    87: (1536, 164, 163),
    89: (1536, 100, 99),
    90: (2048, 228, 227),
    100: (2048, 228, 227),
    103: (2048, 228, 227),
    120: (1536, 100, 99),
}
ORACLE = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    int sm, threads, total, each, block, registers, shared, grid, best;
    while (scanf("%d%d%d%d%d%d%d", &sm, &threads, &total, &each, &block, &registers, &shared) > 0) {
        cudaOccDeviceProp p; cudaOccFuncAttributes f; cudaOccDeviceState s; cudaOccResult r;
        p.computeMajor = sm / 10; p.computeMinor = sm % 10; p.numSms = 1; p.warpSize = 32;
        p.maxThreadsPerBlock = f.maxThreadsPerBlock = 1024; p.maxThreadsPerMultiprocessor = threads;
        p.regsPerBlock = p.regsPerMultiprocessor = 65536; p.sharedMemPerBlock = 49152;
        p.sharedMemPerMultiprocessor = total * 1024; p.sharedMemPerBlockOptin = each * 1024;
        p.reservedSharedMemPerBlock = (total - each) * 1024;
        f.numRegs = registers; f.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
        f.maxDynamicSharedSizeBytes = shared;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&r, &p, &f, &s, block, shared)) return 1;
        if (cudaOccMaxPotentialOccupancyBlockSize(&grid, &best, &p, &f, &s, shared)) return 2;
        printf("%d %u %d\\n", r.activeBlocksPerMultiprocessor, r.limitingFactors, best);
    }
}
"""
FLAGS = {"warps": 1, "registers": 2, "shared memory": 4, "blocks": 8}


def test_a_sweep_agrees_with_cuda_occupancy_h(tmp_path):
    try:
        files = metadata.files("nvidia-cuda-runtime-cu12")
    except metadata.PackageNotFoundError:
        pytest.skip("nvidia-cuda-runtime-cu12, which has the header, is not installed")
    if os.name == "nt" or not shutil.which("g++"):
        pytest.skip("needs g++, on Linux or macOS")
    (header,) = [file.locate() for file in files if file.name == "cuda_occupancy.h"]
    oracle = tmp_path / "oracle"
    build = ["g++", "-xc++", "-", "-I", header.parent, "-o", oracle]
    subprocess.run(build, input=ORACLE, text=True, check=True)
    blocks = [1, 32, 33, 96, 160, 256, 416, 700, 1024]
    registers = [0, 16, 32, 33, 41, 64, 65, 100, 129, 169, 255]
    shared = [0, 1, 2100, 6273, 20_000, 49_152, 65_536, 65_537, 101_376, 101_377, 232_448, 232_449]
    cases = list(itertools.product(PROPERTIES, blocks, registers, shared))
    text = "\n".join(" ".join(map(str, (sm, *PROPERTIES[sm], *rest))) for sm, *rest in cases)
    answers = subprocess.check_output(oracle, input=text, text=True).splitlines()
    for (sm, block, count, size), answer in zip(cases, answers, strict=True):
        ours = occupancy(f"sm_{sm}", block=block, registers=count, shared_bytes=size)
        flags = sum(FLAGS[name] for name in ours.limited_by)
        assert f"{ours.blocks} {flags} {ours.best_block}" == answer, (sm, block, count, size)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
def test_amd_waves(arch):
    waves = {64: 8, 65: 7, 72: 7, 80: 6, 96: 5, 128: 4, 168: 3, 169: 2, 256: 2, 512: 1}
    assert {n: occupancy(arch, block=256, registers=n).blocks for n in waves} == waves
    assert occupancy(arch, block=64, registers=8).occupancy == 1
    found = occupancy(arch, block=(16, 16), registers=32, shared_bytes=20_000)
    assert (found.blocks, found.occupancy, found.limited_by) == (3, 0.375, ("shared memory",))


@pytest.mark.parametrize(
    "bad", [{"arch": "sm_50"}, {"block": 2048}, {"registers": 256}, {"shared_bytes": 1.5}]
)
def test_bad_input(bad):
    with pytest.raises(ArgumentError, match="must be"):
        occupancy(**{"arch": "sm_90a", "block": 256, "registers": 32} | bad)
