"""complex64 and complex128."""

import cmath

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.runtime import asarray, full, kernel

TOLERANCES = {"complex64": 4e-6, "complex128": 1e-14}


def samples(dtype, seed=0):
    parts = np.random.default_rng(seed).uniform(-3, 3, (2, 24))
    return np.array([*(parts[0] + 1j * parts[1]), 2, -2, 0.5, 2j, -0.5j, 1e-3 + 1.001j], dtype)


@tc.func
def operators(z, w, x, n):
    total = 0
    for _ in range(n % 3):
        total += z
    return (
        (z + w - x) * 2j,
        z * w.conjugate() + 1,
        z / w,
        x / z - z / x,
        -(z**2) + z**-3 + w**n,
        z**w,
        x**z + z**0.5,
        complex(abs(z), z.real - w.imag),
        total if z != w else 1j,
    )


@tc.func
def functions(z, w, x, n):
    return (
        *(f(z) for f in (cmath.exp, cmath.log, cmath.log10, cmath.sqrt)),
        *(f(z) for f in (cmath.sin, cmath.cos, cmath.tan, cmath.sinh, cmath.cosh, cmath.tanh)),
        cmath.rect(*cmath.polar(z)),
        cmath.sqrt(-x) + np.exp(w) + np.conj(w) * np.angle(w),
        cmath.isfinite(z) + cmath.isnan(z) + cmath.isclose(z, w, abs_tol=2),
    )


@tc.func
def inverses(z, w, x, n):
    each = cmath.asin, cmath.acos, cmath.atan, cmath.asinh, cmath.acosh, cmath.atanh
    return [f(z) for f in each]


@kernel
def tabulate(function: tc.Const, zs, ws, x, out):
    i = tc.global_idx.x
    for k, result in enumerate(function(zs[i], ws[i], x, i % 5)):
        out[i, k] = result


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("function", [operators, functions, inverses])
def test_results_are_pythons(backend, function, dtype):
    backend.require_dtype(dtype)
    zs, ws = samples(dtype), samples(dtype, 1)
    pairs = enumerate(zip(zs.tolist(), ws.tolist(), strict=True))
    expected = np.array([function(z, w, 1.5, i % 5) for i, (z, w) in pairs])
    out = np.zeros(expected.shape, dtype)
    backend.launch(tabulate, 1, len(zs), function, zs, ws, 1.5, out)
    np.testing.assert_allclose(out, expected, TOLERANCES[dtype], TOLERANCES[dtype])


@kernel
def extremes(zs, out):
    z = zs[tc.global_idx.x]
    out[tc.global_idx.x] = z / (2 * z), cmath.sqrt(z), abs(z)


def test_large_and_small_numbers_do_not_overflow(backend):
    zs = np.complex64([1e30 + 2e30j, -3e-30 + 1e-30j, complex(-4, -0.0), 1e38j])
    out = np.zeros((4, 3), np.complex64)
    backend.launch(extremes, 1, 4, zs, out)
    np.testing.assert_allclose(out, [(0.5, cmath.sqrt(z), abs(z)) for z in zs.tolist()], 1e-6)


@kernel
def accumulate(zs, scale, turn, total):
    t = tc.thread_idx.x
    staged = tc.shared(32, zs.dtype)
    staged[t] = zs[t] * scale
    tc.sync_threads()
    zs[t] *= turn
    zs.imag[t] += zs.dtype(staged[31 - t]).real
    tc.atomic.add(total, 0, staged[t])
    total_of_warp = tc.warp.sum(staged[t])
    if t == 0:
        total[1] = total_of_warp


def test_arrays_arguments_and_atomics(backend):
    data = (np.arange(64) * (1 + 2j)).astype(np.complex64)
    zs, total = asarray(data, backend.device), full(2, 1j, device=backend.device)
    backend.launch(accumulate, 1, 32, zs[::2], 2 - 1j, np.complex64(1j), total)
    scaled = data[::2] * (2 - 1j)
    data[::2] = data[::2] * 1j + 1j * scaled[::-1].real
    assert zs.tolist() == data.tolist()
    assert total.tolist() == [1j + scaled.sum(), scaled.sum()]


def test_arrays_convert(backend):
    a = asarray(np.int32([1, 2, 3]), backend.device).astype(np.complex64)
    a[1] = 2 - 5j
    assert a[::-1].copy().tolist() == [3, 2 - 5j, 1]
    if backend.has_dtype(np.complex128):
        assert a.astype("complex128").tolist() == [1, 2 - 5j, 3]
