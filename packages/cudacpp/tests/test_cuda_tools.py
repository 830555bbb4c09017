"""The sanitizer and the analyser on CUDA C++."""

import numpy as np
import pytest

from treadle.core import KernelError
from treadle.cudacpp import CudaModule
from treadle.runtime import analyze, sanitize

SERIES = """#include <cooperative_groups.h>
__global__ void child(float* x, int step) { x[threadIdx.x * step] = threadIdx.x; }
__global__ void k(float* x, int synced, int step) {
    __shared__ float kept[32];
    int i = blockIdx.x * 32 + threadIdx.x;
    if (i != SKIPPED) kept[threadIdx.x] = i, x[i] = i;
    if (synced) cooperative_groups::this_grid().sync();
    x[64 + i] = x[63 - i] + kept[threadIdx.x];
    if (i == 0) child<<<1, 32>>>(x, step);
}"""


def test_grid_syncs_and_children_are_sanitized_and_analyzed():
    sound, forgetful = (CudaModule(SERIES, defines={"SKIPPED": n}).kernel("k") for n in (-1, 40))
    x = np.zeros(128, np.float32)
    with sanitize():
        sound[2, 32](x, 1, 2)
        assert (x[64:] == 63).all() and x[62] == 31
        for kernel, synced, step, finding in (
            (sound, 0, 2, "data race.* of x.*No barrier orders two blocks"),
            (sound, 1, 0, "data race on element 0 of x.*in kernel child"),
            (forgetful, 1, 2, "unwritten element 8 of kept"),
        ):
            with pytest.raises(KernelError, match=f"(?s){finding}"):
                kernel[2, 32](x, synced, step)
    lines = analyze(sound, x, 1, 2, grid=2, block=32).lines
    sectors = {line.line: [access.sectors for access in line.global_accesses] for line in lines}
    assert (sectors[2], sectors[6], sectors[8]) == ([8], [8], [8, 8])
