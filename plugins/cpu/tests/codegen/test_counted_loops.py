"""A counted loop runs in stretches, between which it polls the stop flag."""

import numpy as np
import pytest

from treadle.compiler import ir
from treadle.compiler.ir import I32, I64, U32, cast, const, op


@pytest.mark.parametrize(
    ("type", "step", "ends"),
    [
        (I32, 1, [(0, 0), (5, -5), (0, 2**14), (-7, 2**15 + 1), (2**31 - 50_000, 2**31 - 1)]),
        (I32, 9001, [(-(2**31), 2**31 - 9001), (0, 1)]),
        (U32, 3, [(2**31 - 60_000, 2**31 + 60_000), (7, 7)]),
        (I64, 7, [(-(2**40), 200_000 - 2**40)]),
    ],
    ids=str,
)
def test_every_trip_is_made_once(type, step, ends, launch):
    out = ir.Buffer("out", "global", I64, arg=0)
    params = ir.Param("start", type, 1), ir.Param("stop", type, 2)
    b = ir.Builder()
    total = b.var(const(I64, 0))
    with b.range(*params, step) as i:
        b.assign(total, op("add", total, op("add", cast(i, I64), 1)))
    b.store(ir.Address(out, const(I32, 0), 8), total)
    kernel = ir.Kernel("k", (1, 1, 1), (out,), params, b.body())
    for start, stop in ends:
        result = np.full(1, -1, np.int64)
        launch(kernel, (1, 1, 1), [result, start, stop])
        assert result[0] == sum(i + 1 for i in range(start, stop, step))
