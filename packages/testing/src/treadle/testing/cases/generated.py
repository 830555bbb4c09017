"""Random kernels against a per-thread reference. All backends draw the same seeds."""

import pytest

from treadle.testing.generated.checking import check
from treadle.testing.generated.generator import generate


@pytest.mark.parametrize("seed", range(20))
def test_kernel_matches_the_reference(backend, seed):
    """To shrink a failure, run `python -m treadle.testing.generated DEVICE SEED 1`."""
    check(backend, generate(seed, backend.capabilities.int64))
