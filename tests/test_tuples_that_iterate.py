"""A NamedTuple's own `__iter__` must not move its fields on their way into a kernel."""

from typing import NamedTuple

import numpy as np
import pytest

import treadle as td
from treadle.numba import cuda


class Backwards(NamedTuple):
    first: int
    second: int

    def __iter__(self):
        return iter((self.second, self.first))


@td.kernel
def read_fields(out, given, fixed: td.Const):
    made = Backwards(given.first, 5)
    if out[0] == 0:
        made = made._replace(second=6)
    out[0], out[1], out[2], out[3] = given.first, fixed.first, made.first, made.second


@td.kernel
def unpack(out, pair):
    out[0], out[1] = pair


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_arguments_constants_and_new_values(device):
    for first in (1, 7, 9):
        out = td.zeros(4, td.int32, device)
        read_fields[1, 1](out, Backwards(first, 2), Backwards(3, 4))
        assert out.tolist() == [first, 3, first, 6]
    with pytest.raises(td.CompileError, match="Backwards"):
        unpack[1, 1](out, Backwards(1, 2))


def test_a_numba_kernels_fields_keep_their_types():
    @cuda.jit
    def read(out, pair):
        out[0], out[1] = pair.first, pair.second

    out = np.zeros(2)
    read[1, 1](out, Backwards(1, 2.5))
    assert out.tolist() == [1, 2.5]
