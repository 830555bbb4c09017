"""Runs the tests on each device that works here, against NumPy."""

import os

import numpy as np
import pytest

from treadle import core
from treadle.runtime import Array, Runtime, asarray, current_stream
from treadle.xp.kernels import chunks

# TREADLE_XP_TEST_SEED draws other shapes, strides and values.
SEED = int(os.environ.get("TREADLE_XP_TEST_SEED", 0))
EXTENTS = [0, 1, 1, 2, 3, 3, 5, 8, 31, 33, 70]


def pytest_generate_tests(metafunc):
    """TREADLE_XP_TEST_DEVICES lists the devices. "cpu/warps" sorts and compacts as a GPU does."""
    if "on" in metafunc.fixturenames:
        slow = ["webgpu", "opencl"][: 1 + ("in_order" in metafunc.fixturenames)]
        targets = ["cpu", *(pytest.param(name, marks=pytest.mark.slow) for name in slow)]
        targets += ["cpu/warps"] * ("in_order" in metafunc.fixturenames)
        chosen = os.environ.get("TREADLE_XP_TEST_DEVICES")
        metafunc.parametrize("on", chosen.split(",") if chosen else targets, indirect=True)


class Target:
    """Draws arrays for the current device, each with its twin in NumPy."""

    def __init__(self):
        self.random = np.random.default_rng(SEED)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def shape(self, least_axes=0, most_axes=4, empty=True):
        extents = EXTENTS[not empty :]
        while True:
            ndim = self.random.integers(least_axes, most_axes + 1)
            shape = tuple(self.pick(extents) for _ in range(ndim))
            if np.prod(shape) < 50_000:
                return shape

    def values(self, shape, dtype="float32", special=False):
        dtype = np.dtype(core.as_dtype(dtype) if dtype == "bfloat16" else dtype)
        has = current_stream().runtime.capabilities
        if dtype.name in ("float64", "complex128", "int64", "uint64") and not (
            has.int64 if dtype.kind in "iu" else has.float64
        ):
            pytest.skip(f"the device lacks {dtype}")
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            low, high = (limits.min, limits.max) if special else (max(limits.min, -9), 9)
            return np.asarray(self.random.integers(low, high, shape, dtype, endpoint=True))
        values = np.array(self.random.standard_normal(shape) * 3)
        if dtype.kind == "c":
            values = values + 3j * self.random.standard_normal(shape)
        if special:
            odd = self.random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2], shape)
            values = np.where(self.random.random(shape) < 0.3, odd, values)
        return np.asarray(values).astype(dtype)

    def strided(self, values):
        """On the device, perhaps with gaps, reversals, and its axes in another order."""
        if self.random.random() < 0.3:
            return asarray(values)
        order = self.random.permutation(values.ndim)
        steps = [self.pick([1, 1, -1, 2]) for _ in order]
        turned = values.transpose(order)
        whole = np.zeros(
            [n * abs(s) for n, s in zip(turned.shape, steps, strict=True)], values.dtype
        )
        index = (*(slice(None, None, step) for step in steps), ...)
        whole[index] = turned
        return asarray(whole)[index].transpose(np.argsort(order).tolist())

    def pair(self, shape, dtype="float32", special=False):
        values = self.values(shape, dtype, special)
        return self.strided(values), values

    @staticmethod
    def check(result, expected, dtype=None, rtol=0.0, atol=0.0):
        expected = np.asarray(expected)
        assert type(result) is Array
        assert (result.shape, result.dtype) == (expected.shape, dtype or expected.dtype)
        got = result.numpy()
        if got.dtype.name == "bfloat16":
            got, expected = got.astype(np.float32), expected.astype(np.float32)
        if rtol or atol:
            np.testing.assert_allclose(got, expected, rtol, atol)
        else:
            np.testing.assert_array_equal(got, expected)


@pytest.fixture
def on(request, monkeypatch):
    selector, _, variant = request.param.partition("/")
    try:
        device = core.device(selector)
    except core.TreadleError as error:
        pytest.skip(str(error))
    if variant:
        monkeypatch.setattr(chunks, "SERIAL", chunks.WARPS)
    with core.use_device(device), Runtime(device), np.errstate(all="ignore"):
        yield Target()


@pytest.fixture
def in_order():
    """Marks a test of the kernels that differ between CPUs and GPUs."""


@pytest.fixture
def cpu():
    with core.use_device("cpu"), np.errstate(all="ignore"):
        yield Target()
