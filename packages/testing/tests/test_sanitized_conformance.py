"""Under the sanitizer, the conformance suite's kernels give the same results and no report."""

import pytest

from treadle.core import KernelError
from treadle.runtime import sanitize
from treadle.testing import conformance_suite

pytestmark = pytest.mark.slow

# The first two run uninstrumented. The rest would add little but compile time.
UNRELATED = (
    "children",
    "grid_sync",
    "streams",
    "processes",
    "maths",
    "arithmetic",
    "dtypes",
    "generated",
    "statements",
)
# These use the value of an absent lane on purpose, to show that it is the caller's own.
REPORTED = (
    "test_warps_operations_cover_the_lanes_present",
    "test_tiles_collectives_cover_the_lanes_present",
)


@pytest.fixture(autouse=True)
def sanitized():
    with sanitize():
        yield


def reported(test):
    mark = pytest.mark.xfail(raises=KernelError, strict=True, reason="it reads absent lanes")
    copy = type(test)(test.__code__, test.__globals__, closure=test.__closure__)
    copy.pytestmark = list(getattr(test, "pytestmark", []))  # other suites share the function
    return staticmethod(mark(copy))


TestSanitized = conformance_suite("cpu")
for name in list(vars(TestSanitized)):
    if name.startswith(tuple(f"test_{topic}_" for topic in UNRELATED)):
        delattr(TestSanitized, name)
    elif name in REPORTED:
        setattr(TestSanitized, name, reported(getattr(TestSanitized, name)))
