from collections import Counter

import pytest

from treadle import core
from treadle.testing import conformance_suite
from treadle.testing.backend import Backend
from treadle.testing.generated import array_programs, row_loops, stencils, values
from treadle.testing.generated.checking import check
from treadle.testing.generated.choices import counting_choices
from treadle.testing.generated.generator import generate

TestConformance = conformance_suite("cpu")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 200))
def test_more_generated_kernels(seed):
    """The CPU's code generator has many paths that only rare index arithmetic takes."""
    with core.use_device("cpu"):
        check(Backend(core.device("cpu")), generate(seed))


# Each way in which the CPU may run a kernel, and the programs that should lead to it.
CHOICES = {
    stencils: {
        "exchanged axes",
        "flattened records",
        "long rows",
        "merged stores",
        "overlapping vectors",
        "private copies",
        "single blocks",
        "whole records",
    },
    row_loops: {
        "gathers",
        "one range for the warp",
        "one thread at a time",
        "private copies",
        "transposed tiles",
        "vectors along a thread's run",
    },
}


def choices_for(family, seeds):
    counts = Counter()
    with core.use_device("cpu"):
        for seed in seeds:
            with counting_choices(counts):
                array_programs.check(Backend(core.device("cpu")), family.generate(seed))
    return counts


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", CHOICES, ids=["stencils", "row_loops"])
def test_generated_array_programs(family, seed):
    """To see a failure's text: `python -m treadle.testing.generated cpu SEED 1 --family NAME`."""
    assert choices_for(family, [seed])


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("family", CHOICES, ids=["stencils", "row_loops"])
def test_generated_array_programs_reach_every_choice(family):
    counts = choices_for(family, range(12, 160))
    assert {choice for choice in CHOICES[family] if counts[choice] < 3} == set(), counts


def test_a_store_by_the_first_lane_alone_compiles():
    """As a shuffle to one element, this program's made LLVM abort the process."""
    with core.use_device("cpu"):
        check(Backend(core.device("cpu")), generate(10337))


@pytest.mark.slow
def test_more_generated_values():
    backend = Backend(core.device("cpu"))
    with core.use_device(backend.device):
        accepted = [values.check(backend, values.generate(seed)) for seed in range(200, 230)]
    assert sum(accepted) > 20
