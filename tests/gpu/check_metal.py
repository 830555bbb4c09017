import numpy as np
import pytest

import treadle as td


@td.kernel
def add(x, y, out):
    out[td.thread_idx.x] = x[td.thread_idx.x] + y[td.thread_idx.x]


def test_views_of_one_array_share_a_binding():
    x = td.asarray(np.arange(12, dtype=np.int32))
    add[1, 4](x[:4], x[4:8], x[8:])
    np.testing.assert_array_equal(x.numpy()[8:], [4, 6, 8, 10])


def test_numpy_sees_the_buffer_itself():
    x = td.zeros(4, td.int32)
    view = x.numpy(copy=False)
    view[:] = 3
    add[1, 4](x, x, x).wait()
    np.testing.assert_array_equal(view, 6)


def test_float64_is_refused():
    with pytest.raises(td.UnsupportedError, match="float64"):
        add[1, 4](*np.zeros((3, 4)))


def test_a_failed_command_buffer_is_reported_though_later_ones_succeed(double):
    x, y = td.zeros(4, td.int32), td.zeros(4, td.int32)
    add[1, 4](x, x, x).wait()
    double("metal_double").failures.append("GPU Timeout Error")
    add[1, 4](x, x, x)
    add[1, 4](x, x, y)
    with pytest.raises(td.TreadleError, match="GPU Timeout Error"):
        y.numpy()
