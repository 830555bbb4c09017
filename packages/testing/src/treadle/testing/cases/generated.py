"""Random kernels against a per-thread reference. All backends draw the same seeds."""

import pytest

from treadle.testing.generated import values
from treadle.testing.generated.checking import check
from treadle.testing.generated.generator import generate


@pytest.mark.parametrize("seed", range(20))
def test_kernel_matches_the_reference(backend, seed):
    """To shrink a failure, run `python -m treadle.testing.generated DEVICE SEED 1`."""
    check(backend, generate(seed, backend.capabilities.int64))


@pytest.mark.parametrize("seed", [1, 8, 101])
def test_values_match_python(backend, seed):
    assert values.check(backend, values.generate(seed)), "it was refused"
