"""Scalars beyond float32, and weights near the ends of its range."""

from dataclasses import replace

import numpy as np
import pytest

from treadle import blas
from treadle.core import ArgumentError, UnsupportedError
from treadle.runtime import Runtime, asarray

FLOAT32 = np.finfo(np.float32)


def full(value, *shape):
    return np.full(shape, value, np.float32)


def close(result, expected):
    assert result.dtype == np.float32
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["alpha", "scale_a", "scale_out"])
def test_factors_of_a_product(on, name):
    on.require("float64")
    for value, factor in ((1, 3.0), (1e-15, 1e50), (1e18, 1e-60), (1e18, 1e-42), (1, 3.0)):
        x = full(value, 2, 3)
        close(blas.linear(x, x, **{name: factor}), 3 * value**2 * factor)


@pytest.mark.slow
def test_beta_and_packed_weights(cpu):
    x, weight = full(1e-20, 2, 3), blas.pack(blas.quantize(full(1e-10, 2, 3), "fp8"))
    close(blas.linear(x, weight, c=full(1e-30, 2), alpha=1e45, beta=1e46), 3e15 + 1e16)


def test_eps(cpu):
    close(blas.rms_norm(full(1e20, 4), eps=1e60), 1e-10)
    close(blas.rms_norm(full(1e-25, 4), eps=1e-50), 0.5**0.5)
    close(blas.layer_norm(full(3, 4), eps=1e-50), 0)


def test_the_scale_of_attention(cpu):
    q, k = full(1e-25, 1, 1, 1, 1), np.float32([0, 1e-25]).reshape(1, 1, 2, 1)
    close(blas.attention(q, k, k * 1e25, scale=1e50), np.e / (1 + np.e))


def test_a_fused_functions_argument_widens_as_a_literal_does(cpu):
    times = blas.fuse(lambda x, factor: x * factor)
    x = np.float32([2.0**-100])
    results = [times(x, factor) for factor in (2.0, 2.0**200, 2.0**-200, 2.0)]
    assert [result.item() for result in results] == [2.0**-99, 2.0**100, 2.0**-300, 2.0**-99]
    assert [result.dtype for result in results] == ["f4", "f8", "f8", "f4"]


@pytest.mark.parametrize("options", [{"alpha": 10**400}, {"alpha": 1e200, "scale_b": 1e200}])
def test_factors_beyond_float64_are_refused(cpu, options):
    with pytest.raises(ArgumentError, match="finite"):
        blas.matmul(full(0, 2), full(0, 2), **options)


def test_a_device_without_float64_refuses_what_it_cannot_hold(cpu, monkeypatch):
    x = asarray(full(1e-15, 2))
    capabilities = replace(x.runtime.capabilities, float64=False)
    with monkeypatch.context() as patch, Runtime("cpu") as runtime:
        patch.setattr(runtime.driver, "capabilities", capabilities)
        x = x.to(runtime)
        close(blas.matmul(x, x, alpha=1e38), 2e8)
        close(blas.layer_norm(x, eps=1e-50), 0)
        with pytest.raises(UnsupportedError, match=r"a\.to\('cpu'\)"):
            blas.matmul(x, x, alpha=1e50)
    close(blas.matmul(x.to("cpu"), x.to("cpu"), alpha=1e50), 2e20)


ROWS = np.array([np.linspace(-1, 1, 64), np.linspace(0.2, 1, 64), np.linspace(-1, 0.1, 64)])
ROWS = np.vstack([ROWS, np.ones(64), -np.ones(64), np.zeros(64)])
# As a share of a row's largest value. At float32's limit, a whole zero point may cost a step.
ERRORS = {"int8": 1 / 127, "int4": 1 / 7, "float8_e4m3fn": 1 / 16, "float8_e5m2": 1 / 8}


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("format", ERRORS)
def test_rows_of_any_size_quantise_equally_well(on, format, symmetric):
    times = blas.fuse(lambda x, y: x * y)
    floor = FLOAT32.smallest_subnormal if times(full(1e-30, 1), 1e-10).item() else FLOAT32.tiny
    for size in (1e-44, 1e-40, 1e-37, 1e-34, 1, 1e38, FLOAT32.max):
        weight = (ROWS * size).astype(np.float32)
        for options in ({}, {"per": "tensor"}, {"group_size": 24}):
            q = blas.quantize(weight, format, symmetric=symmetric, **options)
            error = np.abs(blas.dequantize(q).numpy().astype(np.float64) - weight)
            assert error.max() <= ERRORS[format] * float(size) + float(floor), (size, options)
            assert q.error.max_abs == pytest.approx(error.max(), rel=1e-4, abs=float(floor))
            assert not error[-1].any() or "per" in options
