"""The seven workloads of kernels.cl as Treadle kernels, with their inputs and NumPy checks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from harness import Case

import treadle as td


class Workload(NamedTuple):
    """A launch. `args` are NumPy arrays and Python numbers, in the order of the OpenCL twin.

    `check` takes the arguments, as NumPy arrays, after exactly one launch.
    """

    function: Callable[..., None]
    grid: tuple[int, ...]
    block: tuple[int, ...]
    args: tuple[Any, ...]
    check: Callable[..., None]

    @property
    def name(self) -> str:
        return self.function.__name__


def treadle_case(workload: Workload, device="cpu", *, checked=True, kernel=None) -> Case:
    """Runs the workload on resident arrays. `kernel` stands in for the Python one."""
    kernel = kernel or td.kernel(checked=checked)(workload.function)
    args = [td.asarray(a, device) if isinstance(a, np.ndarray) else a for a in workload.args]
    grid, block = workload.grid, workload.block
    return Case(
        lambda: kernel[grid, block](*args).wait(),
        lambda: workload.check(*(a.numpy() if isinstance(a, td.Array) else a for a in args)),
    )


def uniform(shape, low=0.0, high=1.0, *, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32) * (high - low) + low


def zeros(shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)


def saxpy(a, x, y, out, n):
    i = td.global_idx.x
    if i < n:
        out[i] = a * x[i] + y[i]


def make_saxpy(quick):
    def check(a, x, y, out, n):
        assert_close(out, a * x + y, 1e-6)

    n = 2**12 if quick else 2**24
    args = (2.5, uniform(n), uniform(n, seed=1), zeros(n), n)
    return Workload(saxpy, (n // 256,), (256,), args, check)


@td.func
def cnd(d):
    return 0.5 * (1.0 + math.erf(d * 0.70710678))


def blackscholes(spot, strike, years, call, put, r, v, n):
    i = td.global_idx.x
    if i < n:
        s, k, t = spot[i], strike[i], years[i]
        vs = v * math.sqrt(t)
        d1 = (math.log(s / k) + (r + 0.5 * v * v) * t) / vs
        c1, c2, kd = cnd(d1), cnd(d1 - vs), k * math.exp(-r * t)
        call[i] = s * c1 - kd * c2
        put[i] = kd * (1.0 - c2) - s * (1.0 - c1)


def normal_cdf(x):
    """Without SciPy, which a machine that runs the GPU bundle may lack."""
    return np.fromiter(map(math.erfc, (x / -math.sqrt(2)).data), np.float64, x.size) / 2


def make_blackscholes(quick):
    def check(spot, strike, years, call, put, r, v, n):
        s, k, t = (a.astype(np.float64) for a in (spot, strike, years))
        vs, kd = v * np.sqrt(t), k * np.exp(-r * t)
        d1 = (np.log(s / k) + (r + 0.5 * v * v) * t) / vs
        c1, c2 = normal_cdf(d1), normal_cdf(d1 - vs)
        assert_close(call, s * c1 - kd * c2, 2e-4)
        assert_close(put, kd * (1 - c2) - s * (1 - c1), 2e-4)

    n = 2**12 if quick else 2**22
    inputs = uniform(n, 5, 30), uniform(n, 1, 100, seed=1), uniform(n, 0.25, 10, seed=2)
    args = (*inputs, zeros(n), zeros(n), 0.02, 0.3, n)
    return Workload(blackscholes, (n // 256,), (256,), args, check)


def mandelbrot(out, w, h, iters):
    px, py = td.global_idx.x, td.global_idx.y
    if px < w and py < h:
        cx, cy = -2.0 + 3.0 * px / w, -1.5 + 3.0 * py / h
        x, y, k = 0.0, 0.0, 0
        while k < iters and x * x + y * y <= 4.0:
            t = x * x - y * y + cx
            y = 2.0 * x * y + cy
            x = t
            k += 1
        out[py, px] = k


def check_mandelbrot(out, w, h, iters):
    c = (-2 + 3 * np.arange(w) / w + 1j * (-1.5 + 3 * np.arange(h) / h)[:, None]).ravel()
    expected, alive, z = np.zeros(c.size, np.int32), np.arange(c.size), np.zeros_like(c)
    for _ in range(iters):
        inside = z.real**2 + z.imag**2 <= 4
        alive, z, c = alive[inside], z[inside], c[inside]
        z = z * z + c
        expected[alive] += 1
    # Orbits on the set's edge are chaotic, so any change of rounding moves a few counts.
    wrong = np.mean(out.ravel() != expected)
    assert wrong < 0.005, f"{wrong:.1%} of the pixels differ"


def make_mandelbrot(quick):
    n = 64 if quick else 1024
    args = (zeros((n, n), np.int32), n, n, 256)
    return Workload(mandelbrot, (n // 16, n // 16), (16, 16), args, check_mandelbrot)


def reduce(x, partial, n):
    s = td.shared(256, td.float32)
    t, i = td.thread_idx.x, td.global_idx.x
    s[t] = x[i] if i < n else 0.0
    td.sync_threads()
    d = 128
    while d > 0:
        if t < d:
            s[t] += s[t + d]
        td.sync_threads()
        d >>= 1
    if t == 0:
        partial[td.block_idx.x] = s[0]


def make_reduce(quick):
    def check(x, partial, n):
        assert_close(partial, x.reshape(-1, 256).sum(1, np.float64), 1e-5)

    n = 2**12 if quick else 2**24
    return Workload(reduce, (n // 256,), (256,), (uniform(n), zeros(n // 256), n), check)


def matmul(left, right, out, n):
    a, b = td.shared((16, 16), td.float32), td.shared((16, 16), td.float32)
    tx, ty = td.thread_idx.x, td.thread_idx.y
    col, row = td.global_idx.x, td.global_idx.y
    acc = 0.0
    for k0 in range(0, n, 16):
        a[ty, tx] = left[row, k0 + tx]
        b[ty, tx] = right[k0 + ty, col]
        td.sync_threads()
        for k in range(16):
            acc += a[ty, k] * b[k, tx]
        td.sync_threads()
    out[row, col] = acc


def make_matmul(quick):
    def check(left, right, out, n):
        assert_close(out, left.astype(np.float64) @ right, 1e-4)

    n = 48 if quick else 512
    args = (uniform((n, n), -1, 1), uniform((n, n), -1, 1, seed=1), zeros((n, n)), n)
    return Workload(matmul, (n // 16, n // 16), (16, 16), args, check)


def softmax(inputs, outputs, cols):
    s = td.shared(256, td.float32)
    t = td.thread_idx.x
    x, y = inputs[td.block_idx.x], outputs[td.block_idx.x]
    m = -math.inf
    for j in range(t, cols, 256):
        m = max(m, x[j])
    s[t] = m
    td.sync_threads()
    d = 128
    while d > 0:
        if t < d:
            s[t] = max(s[t], s[t + d])
        td.sync_threads()
        d >>= 1
    m = s[0]
    td.sync_threads()
    total = 0.0
    for j in range(t, cols, 256):
        e = math.exp(x[j] - m)
        y[j] = e
        total += e
    s[t] = total
    td.sync_threads()
    d = 128
    while d > 0:
        if t < d:
            s[t] += s[t + d]
        td.sync_threads()
        d >>= 1
    inv = 1.0 / s[0]
    for j in range(t, cols, 256):
        y[j] *= inv


def make_softmax(quick):
    def check(x, y, cols):
        e = np.exp(x.astype(np.float64))
        np.testing.assert_allclose(y, e / e.sum(1, keepdims=True), rtol=1e-4)

    shape = (8 if quick else 4096, 1024)
    args = (uniform(shape, -4, 4), zeros(shape), shape[1])
    return Workload(softmax, (shape[0],), (256,), args, check)


def histogram(x, bins, n):
    s = td.shared(256, td.int32)
    t = td.thread_idx.x
    s[t] = 0
    td.sync_threads()
    for i in range(td.global_idx.x, n, td.global_size.x):
        td.atomic.add(s, int(x[i] * 256.0), 1)
    td.sync_threads()
    td.atomic.add(bins, t, s[t])


def make_histogram(quick):
    def check(x, bins, n):
        np.testing.assert_array_equal(bins, np.bincount((x * 256).astype(int), minlength=256))

    n = 2**15 if quick else 2**24
    args = (uniform(n), zeros(256, np.int32), n)
    return Workload(histogram, (n // (256 * 64),), (256,), args, check)


# Each takes `quick`, for tiny sizes.
WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    "saxpy": make_saxpy,
    "blackscholes": make_blackscholes,
    "mandelbrot": make_mandelbrot,
    "reduce": make_reduce,
    "matmul": make_matmul,
    "softmax": make_softmax,
    "histogram": make_histogram,
}
