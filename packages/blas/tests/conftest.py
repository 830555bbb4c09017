"""Runs the tests on each device that works here, against float64 references."""

import contextlib
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, is_hypothesis_test, settings

from treadle import blas, core
from treadle.runtime import asarray

settings.register_profile(
    "blas",
    max_examples=int(os.environ.get("TREADLE_BLAS_TEST_EXAMPLES", 15)),
    deadline=None,
    derandomize="TREADLE_BLAS_TEST_EXAMPLES" not in os.environ,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a compile error takes minutes
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("blas")

# The largest error of a result, as a share of the largest expected value.
TOLERANCES = {
    "float64": 1e-13,
    "float32": 4e-6,
    "float16": 1e-3,
    "bfloat16": 8e-3,
    "float8_e4m3fn": 7e-2,
    "float8_e5m2": 0.13,
}


def pytest_generate_tests(metafunc):
    """TREADLE_BLAS_TEST_DEVICES lists devices to run every test on, each perhaps with /PROVIDER.

    By default the portable kernels meet every test on WebGPU, and the property tests everywhere.
    """
    if "on" not in metafunc.fixturenames:
        return
    count = 2 if getattr(metafunc.module, "ON_OPENCL_TOO", False) else 1
    others = ["webgpu", "opencl", "cpu/portable"][
        : 3 if is_hypothesis_test(metafunc.function) else count
    ]
    targets = ["cpu", *(pytest.param(name, marks=pytest.mark.slow) for name in others)]
    chosen = os.environ.get("TREADLE_BLAS_TEST_DEVICES")
    metafunc.parametrize("on", chosen.split(",") if chosen else targets, indirect=True)


class Target:
    """Makes data for the current device, and compares results with float64 references."""

    def __init__(self):
        self.random = np.random.default_rng(0)

    def require(self, capability):
        if not getattr(asarray(np.zeros(1, np.float32)).runtime.capabilities, capability):
            pytest.skip(f"the device lacks {capability}")

    def normal(self, *shape, dtype="float32", scale=1.0):
        if dtype == "float64":
            self.require("float64")
        return (self.random.standard_normal(shape) * scale).astype(core.as_dtype(dtype))

    @staticmethod
    def check(result, expected, dtype=None, slack=1.0, floor=0.0):
        """A NaN passes only where the reference has one."""
        got, expected = np.asarray(result), np.asarray(expected, np.float64)
        assert got.shape == expected.shape
        assert dtype is None or got.dtype.name == dtype
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=floor)
        bound = TOLERANCES[got.dtype.name] * slack * largest
        np.testing.assert_allclose(got.astype(np.float64), expected, rtol=0, atol=bound)


@pytest.fixture
def on(request):
    selector, _, provider = request.param.partition("/")
    try:
        device = core.device(selector)
    except core.TreadleError as error:
        pytest.skip(str(error))
    forced = blas.use_provider(provider) if provider else contextlib.nullcontext()
    with core.use_device(device), forced:
        yield Target()


@pytest.fixture
def cpu():
    with core.use_device("cpu"):
        yield Target()
