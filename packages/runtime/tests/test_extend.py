"""The stable names for libraries."""

import ctypes

import numpy as np
import pytest

from treadle.core import ArgumentError, KernelError, UnsupportedError
from treadle.runtime import Stream, asarray, capture, extend, full, kernel, zeros


def doubling(stream, addresses):
    source, target = (
        np.ctypeslib.as_array((ctypes.c_float * 4).from_address(a)) for a in addresses
    )
    target[:] = 2 * source


@kernel
def slowly_add(x, steps):
    for _ in range(steps):
        x[0] += 1


@kernel
def overrun(x):
    x[x.size] = 1


def test_views_are_checked_against_their_allocation(cpu):
    x = asarray(np.arange(12, dtype=np.int32))
    part = extend.view(x[2:], (2, 2), (-2, 3), offset=1)
    assert part.tolist() == [[3, 6], [1, 4]]
    assert extend.address_of(part) == extend.address_of(x) + 4
    assert extend.overlaps(part, x[6:]) and not extend.overlaps(part, x[7:])
    assert not extend.view(x.broadcast_to((2, 12)), (3,), (1,)).writable
    for shape, strides in ((13,), (1,)), ((2,), (-1,)), ((2, 2), (1,)):
        with pytest.raises(ArgumentError):
            extend.view(x, shape, strides)


def test_a_call_on_the_host_comes_after_other_streams_and_is_replayed(cpu):
    x, y = zeros(4), extend.temporary(cpu, (4,), np.float32)
    with Stream():
        slowly_add[1, 1](x, 1_000_000)
    extend.submit_external("double", doubling, [x], [y])
    assert y[0].item() == 2_000_000
    with capture() as graph:
        extend.submit_external("double", doubling, [y], [x])
        slowly_add[1, 1](x, 1)
        extend.submit_external("double", doubling, [x], [y])
    assert y[0].item() == 2_000_000
    graph.replay().wait()
    assert y[0].item() == 8_000_002


@pytest.mark.unsanitized("it expects a fault to be raised late")
def test_a_call_on_failed_data_is_skipped_and_passes_the_failure_on(cpu):
    x, y = full(4, 1.0), zeros(4)
    overrun[1, 1](x)
    extend.submit_external("double", doubling, [x], [y])
    with pytest.raises(KernelError, match="out of bounds"):
        y.numpy()
    assert y.tolist() == [0] * 4


def test_refusals(queued):
    x = zeros(4)
    with pytest.raises(UnsupportedError, match="cannot address"):
        extend.submit_external("double", doubling, [x], [x])
    with pytest.raises(ArgumentError, match="read-only"):
        extend.submit_external("double", doubling, [x], [x.broadcast_to((2, 4))])
    with pytest.raises(ArgumentError, match=r"td\.asarray"):
        extend.submit_external("double", doubling, [x.numpy()], [x])
