"""`td.block`."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.runtime import kernel
from treadle.testing.backend import assert_same


@kernel
def collectives(x, is_present, out):
    t = tc.thread_idx.x + tc.block_dim.x * tc.thread_idx.y
    if not is_present[t]:
        return
    value, row = x[tc.block_idx.x, t], out[tc.block_idx.x, t]
    row[:3] = tc.block.sum(value), tc.block.min(value), tc.block.max(value)
    row[3:5] = tc.block.scan(value), tc.block.scan(value, "max", exclusive=True)
    row[5:] = tc.block.any(value == 49), tc.block.all(value > -50)


@pytest.mark.parametrize(
    ("block", "dtype", "absent"),
    [((7, 1), "i4", slice(0)), ((10, 10), "f4", slice(0)), ((10, 10), "f4", slice(20, 70))],
)
def test_they_cover_the_threads_present(backend, block, dtype, absent):
    threads = block[0] * block[1]
    x = np.random.default_rng(1).integers(-50, 50, (3, threads)).astype(dtype)
    present, out = np.ones(threads, bool), np.zeros((3, threads, 7), dtype)
    present[absent] = False
    backend.launch(collectives, 3, block, x, present, out)
    for values, rows in zip(x[:, present], out[:, present], strict=True):
        lowest = -np.inf if dtype == "f4" else np.iinfo(dtype).min
        expected = np.broadcast_arrays(
            *(values.sum(), values.min(), values.max(), values.cumsum()),
            [lowest, *np.maximum.accumulate(values)[:-1]],
            *((values == 49).any(), (values > -50).all()),
        )
        assert_same(rows, np.stack(expected, 1).astype(dtype))


@kernel
def centre(p, repeats):
    t = tc.thread_idx.x
    for _ in range(repeats):
        p[t] -= tc.block.max(p[t]) - tc.block.sum(tc.vec(1, 2))


def test_they_take_vectors_and_repeat(backend):
    p = np.arange(256 * 2, dtype=np.int32).reshape(-1, 2)
    expected = p - p.max(0) + [256, 512]
    backend.launch(centre, 1, 256, p, 3)
    assert p.tolist() == expected.tolist()
