"""The seven workloads in CUDA C++ beside their Python versions, on the CPU, bounds checks on."""

from functools import partial
from pathlib import Path

import harness
from harness import Row
from workloads import WORKLOADS, treadle_case

import treadle as td

SLOWEST = 1.15  # the most time that CUDA C++ should take, as a multiple of Python's


def cuda_case(name, quick):
    module = td.CudaModule.from_file(Path(__file__).with_name("kernels.cu"))
    return treadle_case(WORKLOADS[name](quick), kernel=module.kernel(name))


def python_case(name, quick):
    return treadle_case(WORKLOADS[name](quick))


def rows(options):
    for name in WORKLOADS:
        sides = {"CUDA C++": cuda_case, "Python": python_case}
        sides = {label: partial(case, name, options.quick) for label, case in sides.items()}
        yield Row(name, sides, at_least=round(1 / SLOWEST, 2))


if __name__ == "__main__":
    harness.main(rows)
