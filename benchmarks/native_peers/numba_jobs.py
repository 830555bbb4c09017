"""The jobs of native_workloads.py as loops for Numba. `prange` is `range` on one thread."""

import math

import numpy as np
from numba import get_num_threads, njit, prange

OPTIONS = {"fastmath": True, "error_model": "numpy"}


def compiled(name, parallel):
    jobs = globals()
    job = jobs.get(f"{name}_in_parallel", jobs[name]) if parallel else jobs[name]
    return njit(getattr(job, "py_func", job), parallel=parallel, **OPTIONS)


def stencil2d(u, out):
    four = u.dtype.type(4)
    for y in prange(1, u.shape[0] - 1):
        for x in range(1, u.shape[1] - 1):
            out[y, x] = u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1] - four * u[y, x]


def stencil3d(u, out):
    six = u.dtype.type(6)
    for z in prange(1, u.shape[0] - 1):
        for y in range(1, u.shape[1] - 1):
            for x in range(1, u.shape[2] - 1):
                around = u[z - 1, y, x] + u[z + 1, y, x] + u[z, y - 1, x] + u[z, y + 1, x]
                out[z, y, x] = around + u[z, y, x - 1] + u[z, y, x + 1] - six * u[z, y, x]


def matvec(a, x, out):
    for i in prange(out.size):
        total = np.float32(0)
        for j in range(x.size):
            total += a[i, j] * x[j]
        out[i] = total


def standardise(x, out):
    n = x.shape[1]
    for i in prange(x.shape[0]):
        total, squares = np.float32(0), np.float32(0)
        for j in range(n):
            total += x[i, j]
        mean = total / np.float32(n)
        for j in range(n):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = np.float32(1 / math.sqrt(squares / n))
        for j in range(n):
            out[i, j] = (x[i, j] - mean) * scale


def nearest3d(queries, points, out):
    for i in prange(out.size):
        x, y, z = queries[i, 0], queries[i, 1], queries[i, 2]
        best, found = np.float32(1e38), 0
        for j in range(points.shape[0]):
            dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
            d = dx * dx + dy * dy + dz * dz
            if d < best:
                best, found = d, j
        out[i] = found


def nearest(queries, points, out):
    for i in prange(out.size):
        best, found = np.float32(1e38), 0
        for j in range(points.shape[0]):
            d = np.float32(0)
            for k in range(points.shape[1]):
                gap = points[j, k] - queries[i, k]
                d += gap * gap
            if d < best:
                best, found = d, j
        out[i] = found


def spmv(starts, columns, values, x, out):
    for i in prange(out.size):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


@njit(**OPTIONS)
def deposit(particles, grid):
    one = np.float32(1)
    for i in range(particles.shape[0]):
        x, y, z = particles[i, 0], particles[i, 1], particles[i, 2]
        a, b, c = int(x), int(y), int(z)
        x, y, z = x - np.float32(a), y - np.float32(b), z - np.float32(c)
        for u in range(2):
            for v in range(2):
                for w in range(2):
                    weight = (x if u else one - x) * (y if v else one - y) * (z if w else one - z)
                    grid[a + u, b + v, c + w] += weight


@njit(**OPTIONS)
def count(keys, bins):
    for key in keys:
        bins[key] += 1


def with_copies(job):
    def in_parallel(items, out):
        parts, n = get_num_threads(), len(items)
        copies = np.zeros((parts, out.size), out.dtype)
        for part in prange(parts):
            job(items[n * part // parts : n * (part + 1) // parts], copies[part].reshape(out.shape))
        for part in range(parts):
            out += copies[part].reshape(out.shape)

    return in_parallel


deposit_in_parallel, count_in_parallel = with_copies(deposit), with_copies(count)


def escape(out):
    h, w = out.shape
    for py in prange(h):
        for px in range(w):
            cx, cy = np.float32(-2 + 3 * px / w), np.float32(-1.5 + 3 * py / h)
            x, y, k = np.float32(0), np.float32(0), 0
            while k < 256 and x * x + y * y <= 4:
                x, y = x * x - y * y + cx, (x + x) * y + cy
                k += 1
            out[py, px] = k


def search(table, keys, out):
    for i in prange(keys.size):
        key, low, high = keys[i], 0, table.size
        while low < high:
            middle = (low + high) >> 1
            if table[middle] < key:
                low = middle + 1
            else:
                high = middle
        out[i] = low


def walk(low, high, queries, out):
    for part in prange(-(-queries.size // 256)):
        stack = np.empty(32, np.int32)
        for i in range(part * 256, min(part * 256 + 256, queries.size)):
            stack[0], depth, hits, q = 1, 1, 0, queries[i]
            while depth > 0:
                depth -= 1
                node = stack[depth]
                if low[node] <= q <= high[node]:
                    if node >= low.size // 2:
                        hits += 1
                    else:
                        stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                        depth += 2
            out[i] = hits


def grey(image, out):
    for y in prange(out.shape[0]):
        row = image[y].ravel()
        for x in range(out.shape[1]):
            out[y, x] = (77 * row[3 * x] + 150 * row[3 * x + 1] + 29 * row[3 * x + 2]) >> 8


def brighten(image, out):
    source, target = image.reshape(-1), out.reshape(-1)
    for i in prange(source.size):
        target[i] = min(np.int16(source[i] * 3 >> 1), np.int16(255))


@njit(inline="always", **OPTIONS)
def weighted(a, b, c):
    return np.int16(np.int16(a) + 2 * np.int16(b) + np.int16(c))


def sobel(image, out):
    for y in prange(1, out.shape[0] - 1):
        a, b, c, row = image[y - 1], image[y], image[y + 1], out[y, 1:-1]
        for x in range(row.size):
            right = np.int16(weighted(a[x + 2], b[x + 2], c[x + 2]) - weighted(a[x], b[x], c[x]))
            down = np.int16(weighted(c[x], c[x + 1], c[x + 2]) - weighted(a[x], a[x + 1], a[x + 2]))
            total = np.int16(max(right, np.int16(-right)) + max(down, np.int16(-down)))
            row[x] = min(total, np.int16(255))


def nbody(bodies, pull):
    xs, ys, zs, masses = np.ascontiguousarray(bodies.T)
    for i in prange(xs.size):
        ax, ay, az = np.float32(0), np.float32(0), np.float32(0)
        for j in range(xs.size):
            dx, dy, dz = xs[j] - xs[i], ys[j] - ys[i], zs[j] - zs[i]
            inverse = np.float32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + np.float32(0.01))
            force = masses[j] * inverse * inverse * inverse
            ax, ay, az = ax + dx * force, ay + dy * force, az + dz * force
        pull[i, 0], pull[i, 1], pull[i, 2] = ax, ay, az
