"""Scans, matches and lane masks, over a warp and over tiles of it."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.runtime import kernel
from treadle.testing.backend import assert_same

BLOCK = 44  # a whole warp and a partial one


@kernel
def collectives(size: tc.Const, x, present, out):
    b, t = tc.block_idx.x, tc.thread_idx.x
    group, value = tc.tile(size) if size else tc.warp, x[b, t]
    if present[b, t]:
        group.sync()
        results = (
            *(group.rank(), group.size, group.sum(value), group.max(value)),
            *(group.scan(value), group.scan(value, "min", exclusive=True)),
            *(group.shuffle(value, 1), group.shuffle_up(value, 1), group.shuffle_down(value, 3)),
            *(group.shuffle_xor(value, 1), group.shuffle_xor(value, 8)),
            *(group.ballot(value > 0), group.any(value > 1), group.all(value > -2)),
            *(group.active_mask(), group.match_any(value), group.match_all(value > -2)),
            *(group.lanemask_lt(), group.lanemask_le(), group.lanemask_eq()),
            *(group.lanemask_ge(), group.lanemask_gt()),
        )
        for row, result in enumerate(results):
            out[b, t, row] = result


def expected_of(size, x, present, thread):
    rank, own = thread % size, x[thread]
    tile = range(thread - rank, min(thread - rank + size, BLOCK))
    values = {t % size: x[t] for t in tile if present[t]}
    earlier, every = [value for r, value in values.items() if r < rank], values.values()

    def mask(holds):
        return sum(1 << r for r in range(size) if holds(r))

    return (
        *(rank, size, sum(every), max(every), sum(earlier) + own, min(earlier, default=2**31 - 1)),
        *(values.get(r, own) for r in (1, rank - 1, rank + 3, rank ^ 1, rank ^ 8)),
        *(mask(lambda r: values.get(r, 0) > 0), max(every) > 1, min(every) > -2),
        *(mask(values.__contains__), mask(lambda r: values.get(r) == own)),
        len({value > -2 for value in every}) == 1,
        *map(mask, (rank.__gt__, rank.__ge__, rank.__eq__, rank.__le__, rank.__lt__)),
    )


@pytest.mark.parametrize("size", [None, 2, 8])
def test_collectives_cover_the_lanes_present(backend, size):
    random = np.random.default_rng(0)
    x = random.integers(-2, 3, (4, BLOCK), np.int32)
    present = np.int32(random.random(x.shape) < [[1], [0.7], [0.2], [1]])
    present[3, 19:] = 0
    out, expected = np.zeros((4, BLOCK, 22), np.int32), np.zeros((4, BLOCK, 22), np.int64)
    backend.launch(collectives, 4, BLOCK, size, x, present, out)
    for b, t in np.argwhere(present).tolist():
        expected[b, t] = expected_of(size or 32, x[b].tolist(), present[b], t)
    assert_same(out, expected.astype(np.int32))
