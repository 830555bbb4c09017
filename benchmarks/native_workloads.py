"""Everyday kernels as a GPU programmer writes them, with their inputs and NumPy's answers.

Each takes only arrays, and its result is the last. `native_peers/` has the jobs as plain loops.
"""

import math
from functools import partial

import numpy as np
from workloads import Workload, assert_close, check_mandelbrot, uniform, zeros

import treadle as td


def launch(function, threads, block, args, expected, tolerance=1e-5):
    """`threads` is x first. `expected` takes every argument but the result."""

    def check(*arrays):
        assert_close(arrays[-1], expected(*arrays[:-1]), tolerance)

    grid = tuple(map(td.ceil_div, threads, block))
    return Workload(function, grid, block, args, check)


def stencil2d(u, out):
    x, y = td.global_idx.x, td.global_idx.y
    if 0 < x < u.shape[1] - 1 and 0 < y < u.shape[0] - 1:
        out[y, x] = u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1] - 4 * u[y, x]


def stencil3d(u, out):
    x, y, z = td.global_idx.x, td.global_idx.y, td.global_idx.z
    if 0 < x < u.shape[2] - 1 and 0 < y < u.shape[1] - 1 and 0 < z < u.shape[0] - 1:
        around = u[z - 1, y, x] + u[z + 1, y, x] + u[z, y - 1, x] + u[z, y + 1, x]
        out[z, y, x] = around + u[z, y, x - 1] + u[z, y, x + 1] - 6 * u[z, y, x]


def laplacian(u):
    total = sum(np.roll(u, step, axis) - u for axis in range(u.ndim) for step in (-1, 1))
    return np.pad(total[(slice(1, -1),) * u.ndim], 1)


def make_stencil(dtype, block, side, quick):
    shape = (21 if quick else side,) * len(block)
    args = uniform(shape).astype(dtype), zeros(shape, dtype)
    return launch(stencil2d if len(block) == 2 else stencil3d, shape, block, args, laplacian)


def matvec(a, x, out):
    i = td.global_idx.x
    if i < out.size:
        total = 0.0
        for j in range(x.size):
            total += a[i, j] * x[j]
        out[i] = total


def make_matvec(quick):
    rows, columns = (40, 50) if quick else (2048, 1024)
    args = uniform((rows, columns)), uniform(columns, seed=1), zeros(rows)
    return launch(matvec, (rows,), (128,), args, np.matmul, 1e-4)


def standardise(x, out):
    i, n = td.global_idx.x, x.shape[1]
    if i < x.shape[0]:
        total = squares = 0.0
        for j in range(n):
            total += x[i, j]
        mean = total / n
        for j in range(n):
            squares += (x[i, j] - mean) ** 2
        scale = 1 / math.sqrt(squares / n)
        for j in range(n):
            out[i, j] = (x[i, j] - mean) * scale


def make_standardise(quick):
    def expected(x):
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)

    shape = (40, 50) if quick else (4096, 300)
    return launch(standardise, shape[:1], (128,), (uniform(shape), zeros(shape)), expected, 1e-4)


def nearest3d(queries, points, out):
    i = td.global_idx.x
    if i < out.size:
        x, y, z = queries[i, 0], queries[i, 1], queries[i, 2]
        best, found = math.inf, 0
        for j in range(points.shape[0]):
            d = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
            if d < best:
                best, found = d, j
        out[i] = found


def nearest(queries, points, out):
    i = td.global_idx.x
    if i < out.size:
        best, found = math.inf, 0
        for j in range(points.shape[0]):
            d = 0.0
            for k in range(points.shape[1]):
                d += (points[j, k] - queries[i, k]) ** 2
            if d < best:
                best, found = d, j
        out[i] = found


def make_nearest(function, count, candidates, dimensions, quick):
    def expected(queries, points):
        points = points.astype(np.float64)
        return ((points**2).sum(1) - 2 * queries @ points.T).argmin(1)

    count = 100 if quick else count
    # Whole coordinates make every distance exact, so that all sides break ties alike.
    shapes = enumerate([(count, dimensions), (candidates, dimensions)])
    args = *(uniform(s, 0, 256, seed=n) // 1 for n, s in shapes), zeros(count, np.int32)
    return launch(function, (count,), (128,), args, expected, 0)


def spmv(starts, columns, values, x, out):
    i = td.global_idx.x
    if i < out.size:
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


def spmv_by_warps(starts, columns, values, x, out):
    i = td.global_idx.x // 32
    if i < out.size:
        total = 0.0
        for k in range(starts[i] + td.warp.lane(), starts[i + 1], 32):
            total += values[k] * x[columns[k]]
        total = td.warp.sum(total)
        if td.warp.lane() == 0:
            out[i] = total


def make_spmv(function, even, quick):
    """Even rows are those of a 27-point stencil. The lengths of uneven ones follow a power law."""
    from scipy import sparse

    side, random = 5 if quick else 40, np.random.default_rng(0)
    n = side**3
    if even:
        line = sparse.diags([1.0, 2.0, 1.0], [-1, 0, 1], (side, side))
        a = sparse.kron(sparse.kron(line, line, "csr"), line, "csr")
    else:
        starts = np.r_[0, np.minimum(random.pareto(1.3, n) * 3 + 1, 3000).astype(int).cumsum()]
        entries = random.random(starts[-1]), random.integers(0, n, starts[-1]), starts
        a = sparse.csr_matrix(entries, (n, n))
    indices = (each.astype(np.int32) for each in (a.indptr, a.indices))
    args = *indices, a.data, random.random(n), np.zeros(n)
    threads = n * (32 if function is spmv_by_warps else 1)
    return launch(function, (threads,), (256,), args, lambda *args: a @ args[3])


def deposit(particles, grid):
    i = td.global_idx.x
    if i < particles.shape[0]:
        x, y, z = particles[i, 0], particles[i, 1], particles[i, 2]
        a, b, c = int(x), int(y), int(z)
        x, y, z = x - a, y - b, z - c
        for u in range(2):
            for v in range(2):
                for w in range(2):
                    weight = (x if u else 1 - x) * (y if v else 1 - y) * (z if w else 1 - z)
                    td.atomic.add(grid, (a + u, b + v, c + w), weight)


def make_deposit(quick):
    def expected(particles):
        grid, (parts, cells) = np.zeros((33,) * 3), np.modf(particles)
        for corner in np.ndindex(2, 2, 2):
            weights = np.where(corner, parts, 1 - parts).prod(1)
            np.add.at(grid, tuple((cells.astype(int) + corner).T), weights)
        return grid

    n = 300 if quick else 2**18
    return launch(deposit, (n,), (256,), (uniform((n, 3), 0, 31), zeros((33,) * 3)), expected, 1e-4)


def count(keys, bins):
    i = td.global_idx.x
    if i < keys.size:
        td.atomic.add(bins, keys[i], 1)


def make_count(quick):
    keys = np.random.default_rng(0).integers(0, 4096, 300 if quick else 2**22, np.int32)
    args = keys, zeros(4096, np.int32)
    return launch(count, keys.shape, (256,), args, partial(np.bincount, minlength=4096), 0)


def escape(out):
    px, py = td.global_idx.x, td.global_idx.y
    if px < out.shape[1] and py < out.shape[0]:
        cx, cy = -2.0 + 3.0 * px / out.shape[1], -1.5 + 3.0 * py / out.shape[0]
        x, y, k = 0.0, 0.0, 0
        while k < 256 and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
            k += 1
        out[py, px] = k


def make_escape(quick):
    n = 64 if quick else 768
    check = partial(check_mandelbrot, w=n, h=n, iters=256)
    return Workload(escape, (n // 16, n // 16), (16, 16), (zeros((n, n), np.int32),), check)


def search(table, keys, out):
    i = td.global_idx.x
    if i < keys.size:
        key, low, high = keys[i], 0, table.size
        while low < high:
            middle = (low + high) >> 1
            if table[middle] < key:
                low = middle + 1
            else:
                high = middle
        out[i] = low


def make_search(quick):
    n = 300 if quick else 2**17
    args = np.sort(uniform(50_000)), uniform(n, seed=1), zeros(n, np.int32)
    return launch(search, (n,), (256,), args, np.searchsorted, 0)


def walk(low, high, queries, out):
    i = td.global_idx.x
    if i < queries.size:
        stack = td.local(32, td.int32)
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


def make_walk(quick):
    """Counts the intervals that hold each query, in a binary tree of their bounds."""

    def expected(low, high, queries):
        begun = np.searchsorted(low[leaves:], queries, "right")
        return begun - np.searchsorted(np.sort(high[leaves:]), queries)

    leaves, n = 4096, 300 if quick else 2**15
    low, high = zeros((2, 2 * leaves))
    low[leaves:] = np.sort(uniform(leaves))
    high[leaves:] = low[leaves:] + uniform(leaves, 0, 1e-3, seed=1)
    for node in range(leaves - 1, 0, -1):
        low[node], high[node] = low[2 * node], high[2 * node : 2 * node + 2].max()
    args = low, high, uniform(n, seed=2), zeros(n, np.int32)
    return launch(walk, (n,), (128,), args, expected, 0)


def grey(image, out):
    x, y = td.global_idx.x, td.global_idx.y
    if x < out.shape[1] and y < out.shape[0]:
        r, g, b = int(image[y, x, 0]), int(image[y, x, 1]), int(image[y, x, 2])
        out[y, x] = (77 * r + 150 * g + 29 * b) >> 8


def brighten(image, out):
    x, y = td.global_idx.x, td.global_idx.y
    if x < out.shape[1] and y < out.shape[0]:
        for c in range(3):
            out[y, x, c] = min(int(image[y, x, c]) * 3 >> 1, 255)


def sobel(image, out):
    x, y = td.global_idx.x, td.global_idx.y
    if 0 < x < out.shape[1] - 1 and 0 < y < out.shape[0] - 1:
        across = down = 0
        for d in range(-1, 2):
            across += (2 - abs(d)) * (int(image[y + d, x + 1]) - int(image[y + d, x - 1]))
            down += (2 - abs(d)) * (int(image[y + 1, x + d]) - int(image[y - 1, x + d]))
        out[y, x] = min(abs(across) + abs(down), 255)


def edges(image):
    from scipy import ndimage

    total = sum(abs(ndimage.sobel(image.astype(int), axis)) for axis in (0, 1))
    return np.pad(np.minimum(total, 255)[1:-1, 1:-1], 1)


def make_image(function, quick):
    channels, result, expected = {
        grey: ((3,), (), lambda image: image @ np.array([77, 150, 29]) >> 8),
        brighten: ((3,), (3,), lambda image: np.minimum(image.astype(int) * 3 >> 1, 255)),
        sobel: ((), (), edges),
    }[function]
    shape = (20, 50) if quick else (1080, 1920)
    image = np.random.default_rng(0).integers(0, 256, shape + channels, np.uint8)
    args = image, zeros(shape + result, np.uint8)
    return launch(function, shape[::-1], (16, 16), args, expected, 0)


def nbody(bodies, pull):
    i = td.global_idx.x
    if i < bodies.shape[0]:
        x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
        ax = ay = az = 0.0
        for j in range(bodies.shape[0]):
            dx, dy, dz = bodies[j, 0] - x, bodies[j, 1] - y, bodies[j, 2] - z
            inverse = td.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
            force = bodies[j, 3] * inverse * inverse * inverse
            ax, ay, az = ax + dx * force, ay + dy * force, az + dz * force
        pull[i, 0], pull[i, 1], pull[i, 2] = ax, ay, az


def make_nbody(quick):
    def expected(bodies):
        places, masses = bodies[:, :3].astype(np.float64), bodies[:, 3]
        gaps = (places - place for place in places)
        return [(masses * ((d * d).sum(1) + 0.01) ** -1.5) @ d for d in gaps]

    n = 100 if quick else 2048
    bodies = uniform((n, 4)) * np.float32([1, 1, 1, 1 / n])
    return launch(nbody, (n,), (128,), (bodies, zeros((n, 3))), expected, 1e-4)


def _stencils():
    for dtype, block, side in (
        ("float32", (16, 16), 500),
        ("float64", (32, 8), 500),
        ("float32", (32, 8), 4096),
        ("float64", (16, 16), 3000),
        ("float32", (8, 8, 8), 100),
        ("float64", (8, 8, 8), 64),
        ("float32", (8, 8, 8), 256),
        ("float64", (32, 8, 1), 200),
    ):
        name = f"stencil {side}^{len(block)} {dtype} {'x'.join(map(str, block))}"
        yield name, partial(make_stencil, dtype, block, side)


# Each takes `quick`, for tiny sizes.
NATIVE_WORKLOADS = {
    **dict(_stencils()),
    "matvec by rows": make_matvec,
    "standardise rows": make_standardise,
    "nearest in 3-D": partial(make_nearest, nearest3d, 4096, 2048, 3),
    "nearest in 32-D": partial(make_nearest, nearest, 8192, 64, 32),
    "spmv even": partial(make_spmv, spmv, True),
    "spmv uneven": partial(make_spmv, spmv, False),
    "spmv even by warps": partial(make_spmv, spmv_by_warps, True),
    "spmv uneven by warps": partial(make_spmv, spmv_by_warps, False),
    "deposit particles": make_deposit,
    "count keys": make_count,
    "escape time": make_escape,
    "binary search": make_search,
    "tree walk": make_walk,
    "RGB to grey": partial(make_image, grey),
    "brighten RGB": partial(make_image, brighten),
    "Sobel bytes": partial(make_image, sobel),
    "n-body": make_nbody,
}
