"""Vectors, matrices, and rows as values."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import CompileError, KernelError
from treadle.runtime import asarray, kernel
from treadle.testing.backend import assert_same


def whole_numbers(*shape, seed=0):
    """Floats whose sums and products are exact."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(np.float32)


@kernel
def by_element(p, q, out):
    i = tc.global_idx.x
    v = tc.vec(p[i])
    out[i, 0] = v + q[i] * 2 - 1
    out[i, 1] = abs(-v) / 4 - (3 - q[i])
    out[i, 2] = p[i] * q[i]
    out[i, 3] = v.dot(q[i]), v.sum(), *(v.max() - p[i].min() for _ in range(len(v) - 2))


@pytest.mark.parametrize("length", [2, 3, 16])
def test_arithmetic_is_by_element(backend, length):
    p, q = whole_numbers(40, length), whole_numbers(40, length, seed=1)
    out = np.zeros((40, 4, length), np.float32)
    backend.launch(by_element, 1, 40, p, q, out)
    assert_same(out[:, 0], p + q * 2 - 1)
    assert_same(out[:, 1], abs(-p) / 4 - (3 - q))
    assert_same(out[:, 2], p * q)
    assert out[:, 3, :2].tolist() == np.stack([(p * q).sum(1), p.sum(1)], 1).tolist()
    assert (out[:, 3, 2:] == np.ptp(p, 1)[:, None]).all()


@kernel
def geometry(p, axis, out, products):
    i = tc.global_idx.x
    x, y, z = p[i]
    d = p[i] - p[0]
    out[i, 0] = d.cross(axis)
    out[i, 1] = tc.vec(z, y, x).normalized()
    out[i, 2] = d.norm(), d.x + p[i].y + d[-1], d[i % 3]
    products[i] = d.outer(p[i, :2])


def test_geometry(backend):
    p, axis = whole_numbers(33, 3) + 0.5, (1.0, -2.0, 3.0)
    out, products = np.zeros((33, 3, 3), np.float32), np.zeros((33, 3, 2), np.float32)
    backend.launch(geometry, 1, 33, p, tc.vec(axis), out, products)
    d, lengths = p - p[0], np.linalg.norm(p, axis=1, keepdims=True)
    parts = np.linalg.norm(d, axis=1), d[:, 0] + p[:, 1] + d[:, 2], d[range(33), np.arange(33) % 3]
    expected = np.stack([np.cross(d, axis), p[:, ::-1] / lengths, np.stack(parts, 1)], 1)
    np.testing.assert_allclose(out, expected, 1e-6)
    np.testing.assert_array_equal(products, d[:, :, None] * p[:, None, :2])


@kernel
def linear_algebra(a, b, v, matrices, vectors, numbers):
    i = tc.global_idx.x
    m = tc.mat(a[i])
    matrices[i, 0] = m @ b[i] - 2 * m.T
    matrices[i, 1] = m.inverse()
    vectors[i, 0] = m @ v[i]
    vectors[i, 1] = v[i] @ m + m[:, 0]
    numbers[i] = m.det(), m.trace(), m[0, -1], m[i % len(m), 0]


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_matrices(backend, n):
    a, b = whole_numbers(8, n, n) + 40 * np.eye(n, dtype=np.float32), whole_numbers(8, n, n, seed=1)
    v = whole_numbers(8, n, seed=2)
    matrices, vectors = np.zeros((8, 2, n, n), np.float32), np.zeros((8, 2, n), np.float32)
    numbers = np.zeros((8, 4), np.float32)
    backend.launch(linear_algebra, 1, 8, a, b, v, matrices, vectors, numbers)
    np.testing.assert_array_equal(matrices[:, 0], a @ b - 2 * a.swapaxes(1, 2))
    np.testing.assert_allclose(matrices[:, 1], np.linalg.inv(a), 1e-5, 1e-9)
    np.testing.assert_array_equal(vectors[:, 0], np.einsum("nij,nj->ni", a, v))
    np.testing.assert_array_equal(vectors[:, 1], np.einsum("ni,nij->nj", v, a) + a[:, :, 0])
    picked = a[range(8), np.arange(8) % n, 0]
    expected = np.linalg.det(a), np.einsum("nii->n", a), a[:, 0, -1], picked
    np.testing.assert_allclose(numbers, np.stack(expected, 1), 1e-6)


@tc.func
def write_rows(p, q, i, steps):
    row = p[i]
    row *= 2
    p[i] += q[i]
    before = tc.vec(p[i])
    p[i] = p[i, ::-1]
    q[i] = 7
    q[i, 1:] = before[:-1]
    moved = p[i]
    for _ in range(steps):
        moved = moved + before
    p[i, :2] = moved[0], row[-1]


@kernel
def row_stores(p, q):
    write_rows(p, q, tc.global_idx.x, tc.global_idx.x % 3)


@pytest.mark.parametrize("order", ["C", "F"])
def test_rows_are_views_as_in_numpy(backend, order):
    p, q = (np.array(whole_numbers(12, 5, seed=seed), order=order) for seed in (0, 1))
    expected = p.copy(), q.copy()
    for i in range(12):
        write_rows(*expected, i, i % 3)
    backend.launch(row_stores, 1, 12, p, q)
    np.testing.assert_array_equal((p, q), expected)


@kernel
def lengths(p, out):
    i = tc.global_idx.x
    out[i] = (p[i] * p[i]).sum()


def test_one_kernel_serves_each_length(backend):
    for length in (5, 6, 5, 1, 6):
        p, out = whole_numbers(4, length), asarray(np.zeros(4, np.float32), backend.device)
        backend.launch(lengths, 1, 4, asarray(p, backend.device), out)
        assert_same(out.numpy(), (p * p).sum(1))
    with pytest.raises(CompileError, match="at most 16"):
        lengths[1, 4](whole_numbers(4, 17), out)


@kernel
def scatter(p, totals, cells, lowest, old):
    i = tc.global_idx.x
    tc.atomic.add(totals, i % 2, p[i])
    tc.atomic.add(cells, tc.vec(i % 2, i % 3), 1)
    tc.atomic.min(lowest, ..., tc.vec(i, -i))
    if i == 0:
        old[0] = tc.atomic.exchange(old, 1, (5, 6))


def test_atomics_on_rows(backend):
    p, totals = whole_numbers(60, 3), np.zeros((2, 3), np.float32)
    cells, lowest, old = np.zeros((2, 3), np.int32), np.int32([9, 9]), np.int32([[0, 0], [3, 4]])
    backend.launch(scatter, 2, 30, p, totals, cells, lowest, old)
    np.testing.assert_array_equal(totals, [p[::2].sum(0), p[1::2].sum(0)])
    assert (cells == 10).all()
    assert (lowest.tolist(), old.tolist()) == ([0, -59], [[3, 4], [5, 6]])


@kernel
def triples(flat):
    i = tc.global_idx.x
    flat[3 * i : 3 * i + 3] = tc.vec(i, 1, 2)


def test_a_length_that_only_the_launch_shows_is_checked(backend):
    flat = np.zeros(6, np.int32)
    backend.launch(triples, 1, 2, flat)
    assert flat.tolist() == [0, 1, 2, 1, 1, 2]
    with pytest.raises(KernelError, match="vector of 3, but its length is 2"):
        triples[1, 2](flat[:5])
