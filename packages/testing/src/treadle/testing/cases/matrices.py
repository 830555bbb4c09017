"""Matrix fragments. The values are small integers, so every order of summation is exact."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import KernelError
from treadle.runtime import kernel
from treadle.testing.backend import Backend, assert_same


@kernel
def product(a, b, out, m: tc.Const, n: tc.Const, k: tc.Const):
    """Each warp makes a tile of out = out + a @ b.T + ones @ ones."""
    row, column = tc.block_idx.x * m, tc.thread_idx.x // 32 * n
    total = tc.matrix.load(out[row:, column:], "accumulator", (m, n))
    for step in range(0, a.shape[1], k):
        left = tc.matrix.load(a[row:, step:], "a", (m, k))
        right = tc.matrix.load(b.T[step:, column:], "b", (k, n))
        total = tc.matrix.mma(left, right, total)
    ones = tc.matrix.fill(1, a.dtype, "a", (m, 8)), tc.matrix.fill(1, a.dtype, "b", (8, n))
    tc.matrix.store(out[row:, column:], tc.matrix.mma(*ones, total))


@pytest.mark.parametrize(
    ("factor", "total", "shape"),
    [("float16", "float32", (16, 16, 8)), ("int8", "int32", (16, 8, 8))],
)
def test_a_product_by_tiles(backend: Backend, factor, total, shape) -> None:
    backend.require("matrix_fragments")
    (m, n, k), rng = shape, np.random.default_rng(0)
    a, b = (rng.integers(-100, 100, (2 * rows, 3 * k)).astype(factor) for rows in (m, n))
    out = rng.integers(-9, 9, (2 * m, 2 * n)).astype(total)
    expected = out + a.astype(total) @ b.T.astype(total) + 8
    backend.launch(product, 2, 64, a, b, out, *shape)
    assert_same(out, expected)
    with pytest.raises(KernelError, match="does not fit in a view"):
        backend.launch(product, 2, 64, a[:-1], b, out, *shape)
