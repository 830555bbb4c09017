"""A stencil's gradient is gathered where that is safe, and is NumPy's either way."""

import math

import numpy as np
import pytest

from treadle import compiler as td
from treadle.grad import Tape
from treadle.runtime import asarray, kernel, profile, sanitize, zeros


def gathers(function, *inputs):
    arrays = [asarray(each) for each in inputs]
    with Tape() as tape:
        result = function(*arrays)
    with profile() as recorded:
        tape.grad(result, arrays)
    return "_backward_gather" in recorded.table()


@kernel
def weighted(x, y, offsets: td.Const):
    i, j = td.global_idx.y, td.global_idx.x
    if i < y.shape[0] and j < y.shape[1]:
        total = 0.0
        for a, b, weight in offsets:
            if 0 <= i + a < x.shape[0] and 0 <= j + b < x.shape[1]:
                total += weight * x[i + a, j + b] ** 2
        y[i, j] = total


VIEWS = [lambda a: a, lambda a: a.T, lambda a: a[::-1, 1:], lambda a: a[:, ::-2]]


@pytest.mark.parametrize("seed", range(4))
def test_random_stencils_on_views_and_on_grids_that_fall_short(on, seed):
    random = np.random.default_rng(seed)
    offsets = tuple((*map(int, random.integers(-2, 3, 2)), n + 1) for n in range(3))
    block, view = [(8, 4), (1, 3), (5, 1)][seed % 3], VIEWS[seed % 4]
    for _ in range(5):
        x, grid = on.values(*random.integers(2, 24, 2)), tuple(map(int, random.integers(1, 5, 2)))
        seen = view(x)

        def run(x, grid=grid):
            y = zeros(view(x).shape, np.float64)
            weighted[grid, block](view(x), y, offsets)
            return y

        weights, (found,) = on.gradients(run, x)
        wanted = np.zeros_like(x)
        for i, j in np.ndindex(*np.minimum(seen.shape, (grid[1] * block[1], grid[0] * block[0]))):
            for a, b, weight in offsets:
                if 0 <= i + a < seen.shape[0] and 0 <= j + b < seen.shape[1]:
                    view(wanted)[i + a, j + b] += 2 * weight * seen[i + a, j + b] * weights[i, j]
        np.testing.assert_allclose(found, wanted, atol=1e-12)


CASES = {}


def case(is_gathered):
    """Each kernel takes x and gives y, both (40, 3)."""

    def add(function):
        CASES[function.__name__] = kernel(function)[2, 20], is_gathered

    return add


@case(True)
def fields_of_records(x, y):
    i = td.global_idx.x
    if 0 < i < td.global_size.x - 1:
        y[i, 0] = x[i - 1, 0] * x[i + 1, 2]
        y[i, 1] = math.sin(x[i, 1] - x[i + 1, 0]) / td.grid_dim.x


@case(True)
def sum_of_differences(x, y):
    i = td.global_idx.x
    if i + 1 < len(x):
        td.atomic.add(y, (0, 0), (x[i + 1, 0] - x[i, 0]) ** 2)


@case(True)
def update_in_place(x, y):
    i = td.global_idx.x
    if i > 1:
        y[i, 0] = y[i, 0] * x[i - 2, 1] + (x[i, 1] if x[i - 1, 1] > 0.5 else 0.0)


@case(True)
def edges_copied(x, y):
    i = td.global_idx.x
    if 0 < i < len(x) - 1:
        y[i, 0] = x[i - 1, 0] * x[i + 1, 0]
    else:
        y[i, 0] = x[i, 0]


@case(False)
def result_stored_twice(x, y):
    i = td.global_idx.x
    if i > 0:
        y[i, 0] = x[i - 1, 0]
        if i % 2:
            y[i, 0] = x[i, 0]


@case(False)
def result_stored_and_added_to(x, y):
    i = td.global_idx.x
    if i > 0:
        td.atomic.add(y, (i, 0), x[i - 1, 0])
        if i % 2:
            y[i, 0] = x[i, 0]


@case(False)
def blocks_told_apart(x, y):
    i = td.global_idx.x
    if i > 0:
        y[i, 0] = x[i - 1, 0] * td.thread_idx.x + x[i, 0]


@case(False)
def lanes_told_apart(x, y):
    i = td.global_idx.x
    if i > 0:
        y[i, 0] = x[i - 1, 0] * td.warp.lane() + x[i, 0]


@case(False)
def ends_joined(x, y):
    i = td.global_idx.x
    y[i, 0] = x[(i + 1) % len(x), 0] * x[i, 0]


@pytest.mark.parametrize("name", CASES)
def test_two_steps_between_two_arrays(on, name):
    launch, is_gathered = CASES[name]

    def run(x, y):
        launch(x, y)
        launch(y, x)
        return x + y

    inputs = on.values(40, 3), on.values(40, 3)
    on.check(run, *inputs)
    assert gathers(run, *inputs) == is_gathered


@kernel
def across_row_ends(x, y, width):
    i, j = td.global_idx.y, td.global_idx.x
    if j < width and i < 6:
        y[i * width + j] = x[i * width + j] * x[i * width + j + 1]


def test_a_neighbour_in_the_next_row_has_two_owners(on):
    def run(x):
        y = zeros(48, np.float64)
        across_row_ends[(1, 2), (8, 3)](x, y, 8)
        return y

    on.check(run, on.values(49))
    assert not gathers(run, on.values(49))


WRAPPING = [
    "unsigned j = i + back; if (j < 64) t *= x[j];",
    "size_t j = (size_t)i + back; if (j < 64) t *= x[j];",
    "if (i + 0x7fffffe0u + 0x7ffffff0u + 32u < 16) t *= x[i - 16];",
    "for (unsigned j = 3; j > 0; --j) if (j < 2) t *= x[0];",
]


@pytest.mark.parametrize("line", WRAPPING)
def test_a_load_that_is_reached_once_an_integer_wraps(cpu, line):
    from treadle.cudacpp import CudaModule

    text = f"""
    __global__ void k(const double* x, double* y, int back) {{
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
        double t = x[i];
        {line}
        y[i] = t;
    }}"""
    launch = CudaModule(text).kernel("k")[2, 32]
    cpu.around_grad = sanitize
    cpu.check(lambda x: (launch(x, y := zeros(64, np.float64), -1), y)[1], cpu.values(64))


@kernel
def hashed(x, y):
    i = td.global_idx.x
    total = x[i]
    if np.int32(i) * 1103515245 < -5:
        total *= x[0]
    y[i] = total


def test_a_load_that_is_reached_once_a_signed_product_wraps(cpu):
    cpu.around_grad = sanitize
    cpu.check(lambda x: (hashed[1, 64](x, y := zeros(64, np.float64)), y)[1], cpu.values(64))
