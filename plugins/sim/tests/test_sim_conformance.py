import pytest

from treadle.testing import conformance_suite

pytestmark = pytest.mark.slow
TestConformance = conformance_suite("sim")
