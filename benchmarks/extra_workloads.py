"""More workloads, twins of extra_kernels.cl, to show whether the gains on the seven are general."""

from collections.abc import Callable

import numpy as np
from workloads import Workload, assert_close, uniform, zeros

import treadle as td


def stencil5(u, out, w, h):
    x, y = td.global_idx.x, td.global_idx.y
    if 0 < x < w - 1 and 0 < y < h - 1:
        out[y, x] = 0.2 * (u[y, x] + u[y, x - 1] + u[y, x + 1] + u[y - 1, x] + u[y + 1, x])


def check_stencil5(u, out, w, h):
    total = u[1:-1, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, 1:-1] + u[2:, 1:-1]
    assert_close(out, np.pad(0.2 * total, 1), 1e-6)


def clamped3x3(u, out, w, h):
    x, y = td.global_idx.x, td.global_idx.y
    if x < w and y < h:
        total = 0.0
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                total += u[min(max(y + dy, 0), h - 1), min(max(x + dx, 0), w - 1)]
        out[y, x] = total * (1.0 / 9.0)


def check_clamped3x3(u, out, w, h):
    padded = np.pad(u, 1, "edge")
    assert_close(out, sum(padded[y : y + h, x : x + w] for y, x in np.ndindex(3, 3)) / 9, 1e-6)


def transpose_naive(u, out, w, h):
    x, y = td.global_idx.x, td.global_idx.y
    if x < w and y < h:
        out[x, y] = u[y, x]


def transpose_tiled(u, out, w, h):
    tile = td.shared((16, 17), td.float32)
    tx, ty = td.thread_idx.x, td.thread_idx.y
    x0, y0 = td.block_idx.x * 16, td.block_idx.y * 16
    if x0 + tx < w and y0 + ty < h:
        tile[ty, tx] = u[y0 + ty, x0 + tx]
    td.sync_threads()
    if y0 + tx < h and x0 + ty < w:
        out[x0 + ty, y0 + tx] = tile[tx, ty]


def check_transpose(u, out, w, h):
    np.testing.assert_array_equal(out, u.T)


def image_workload(function, check):
    def make(quick):
        n = 40 if quick else 2040  # no multiple of the block, as in most real images
        blocks = td.ceil_div(n, 16)
        args = (uniform((n, n)), zeros((n, n)), n, n)
        return Workload(function, (blocks, blocks), (16, 16), args, check)

    return make


def scan(x, out, n):
    s = td.shared(256, td.float32)
    t, i = td.thread_idx.x, td.global_idx.x
    s[t] = x[i] if i < n else 0.0
    td.sync_threads()
    d = 1
    while d < 256:
        before = s[t - d] if t >= d else 0.0
        td.sync_threads()
        s[t] += before
        td.sync_threads()
        d <<= 1
    if i < n:
        out[i] = s[t]


def make_scan(quick):
    def check(x, out, n):
        assert_close(out, x.reshape(-1, 256).cumsum(1, np.float64).ravel(), 1e-5)

    n = 2**10 if quick else 2**22
    return Workload(scan, (n // 256,), (256,), (uniform(n), zeros(n), n), check)


def nbody(bodies, pull, n):
    tile = td.shared((256, 4), td.float32)
    t, i = td.thread_idx.x, td.global_idx.x
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax, ay, az = 0.0, 0.0, 0.0
    for start in range(0, n, 256):
        for c in range(4):
            tile[t, c] = bodies[start + t, c]
        td.sync_threads()
        for j in range(256):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            inv = td.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
            f = tile[j, 3] * inv * inv * inv
            ax += dx * f
            ay += dy * f
            az += dz * f
        td.sync_threads()
    pull[i, 0] = ax
    pull[i, 1] = ay
    pull[i, 2] = az


def make_nbody(quick):
    def check(bodies, pull, n):
        position, mass = bodies[:, :3].astype(np.float64), bodies[:, 3]
        for i in range(n):
            d = position - position[i]
            assert_close(pull[i] / n, (mass * ((d * d).sum(1) + 0.01) ** -1.5) @ d / n, 1e-4)

    n = 512 if quick else 4096
    return Workload(nbody, (n // 256,), (256,), (uniform((n, 4)), zeros((n, 3)), n), check)


def matvec(matrix, x, out, cols):
    row, lane = td.global_idx.x // 32, td.warp.lane()
    acc = 0.0
    for j in range(lane, cols, 32):
        acc += matrix[row, j] * x[j]
    total = td.warp.sum(acc)
    if lane == 0:
        out[row] = total


def make_matvec(quick):
    def check(matrix, x, out, cols):
        assert_close(out, matrix @ x.astype(np.float64), 1e-4)

    rows, cols = (16, 100) if quick else (4096, 1024)
    args = (uniform((rows, cols)), uniform(cols, seed=1), zeros(rows), cols)
    return Workload(matvec, (rows // 8,), (256,), args, check)


EXTRA_WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    "stencil5": image_workload(stencil5, check_stencil5),
    "clamped3x3": image_workload(clamped3x3, check_clamped3x3),
    "scan": make_scan,
    "transpose_naive": image_workload(transpose_naive, check_transpose),
    "transpose_tiled": image_workload(transpose_tiled, check_transpose),
    "nbody": make_nbody,
    "matvec": make_matvec,
}
