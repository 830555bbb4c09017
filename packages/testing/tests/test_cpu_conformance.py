import pytest

from treadle import core
from treadle.testing import conformance_suite
from treadle.testing.backend import Backend
from treadle.testing.generated.checking import check
from treadle.testing.generated.generator import generate

TestConformance = conformance_suite("cpu")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 200))
def test_more_generated_kernels(seed):
    """The CPU's code generator has many paths that only rare index arithmetic takes."""
    with core.use_device("cpu"):
        check(Backend(core.device("cpu")), generate(seed))
