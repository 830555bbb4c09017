"""Runs the tests on each device that works here, against finite differences in float64."""

import contextlib
import os

import numpy as np
import pytest

from treadle import core
from treadle.grad import Tape
from treadle.runtime import asarray, current_stream, sanitize

STEP = 1e-6


def pytest_generate_tests(metafunc):
    """TREADLE_GRAD_TEST_DEVICES lists the devices. "cpu/sanitize" checks the backward kernels."""
    if "on" in metafunc.fixturenames:
        others = ["webgpu", "opencl", "sim", "cpu/sanitize"]
        targets = ["cpu", *(pytest.param(name, marks=pytest.mark.slow) for name in others)]
        chosen = os.environ.get("TREADLE_GRAD_TEST_DEVICES")
        metafunc.parametrize("on", chosen.split(",") if chosen else targets, indirect=True)


class Target:
    def __init__(self, around_grad=contextlib.nullcontext):
        self.random, self.around_grad = np.random.default_rng(0), around_grad

    def values(self, *shape):
        return self.random.uniform(0.2, 0.9, shape)

    def gradients(self, function, *inputs):
        """Of `function`, which may overwrite its arrays, with random weights for its result."""
        arrays = [asarray(each) for each in inputs]
        with Tape() as tape:
            result = function(*arrays)
        weights, left = (
            self.random.standard_normal(result.shape),
            [a.numpy() for a in (*arrays, result)],
        )
        with self.around_grad():
            found = tape.grad(result, arrays, weights, allow_unused=True)
        for array, contents in zip((*arrays, result), left, strict=True):
            np.testing.assert_array_equal(array, contents)
        return weights, [each.numpy() for each in found]

    def check(self, function, *inputs, tolerance=2e-6):
        """Along two random directions in each input."""
        weights, gradients = self.gradients(function, *inputs)

        def moved(at, step):
            arrays = [asarray(each + step if n == at else each) for n, each in enumerate(inputs)]
            return (function(*arrays).numpy() * weights).sum()

        for at, gradient in enumerate(gradients):
            assert gradient.shape == inputs[at].shape
            for direction in self.random.standard_normal((2, *gradient.shape)):
                slope = (moved(at, STEP * direction) - moved(at, -STEP * direction)) / (2 * STEP)
                bound = tolerance * (1 + np.linalg.norm(gradient))
                assert abs((gradient * direction).sum() - slope) <= bound, f"input {at}"


@pytest.fixture
def on(request):
    selector, _, tool = request.param.partition("/")
    try:
        device = core.device(selector)
    except core.TreadleError as error:
        pytest.skip(str(error))
    with core.use_device(device):
        if not current_stream().runtime.capabilities.float64:
            pytest.skip("the device lacks float64")
        yield Target(sanitize) if tool else Target()


@pytest.fixture
def cpu():
    with core.use_device("cpu"):
        yield Target()
