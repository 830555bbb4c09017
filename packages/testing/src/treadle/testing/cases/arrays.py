"""Arguments of every layout, aliasing, views inside kernels, and arrays on the device."""

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import ArgumentError, LaunchError, OutOfMemoryError, UnsupportedError
from treadle.runtime import asarray, empty, full, kernel, zeros
from treadle.testing.backend import assert_same

VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-1],
    "window": lambda a: a[1:-2, 3:10],
    "stepped": lambda a: a[7:1:-2, 1::3],
    "column": lambda a: a[:, 5:6],
    "empty": lambda a: a[3:3],
}


def table(dtype=np.int16):
    return np.arange(9 * 13).reshape(9, 13).astype(dtype)


def read_only(a):
    a.flags.writeable = False
    return a


def unaligned(a):
    moved = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    moved[...] = a
    return moved


HOST_ONLY = {
    "broadcast": lambda a: np.broadcast_to(a[2], a.shape),
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
}


@kernel
def add_tables(a, b, out):
    row, column = tc.global_idx.y, tc.global_idx.x
    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = a[row, column] + b[row, column]


def add(backend, a, b, out):
    backend.launch(add_tables, (2, 4), (8, 4), a, b, out)


@pytest.mark.parametrize("layout", VIEWS | HOST_ONLY)
def test_host_layouts_read_right(backend, layout):
    x = (VIEWS | HOST_ONLY)[layout](table())
    out = np.zeros(x.shape, x.dtype)
    add(backend, x, x, out)
    assert_same(out, 2 * x)


@pytest.mark.parametrize("layout", VIEWS)
@pytest.mark.parametrize("place", [np.array, asarray], ids=["host", "device"])
def test_writing_a_view_in_place_spares_the_rest(backend, layout, place):
    whole, expected = place(table()), table()
    view = VIEWS[layout](whole)
    add(backend, view, view, view)
    VIEWS[layout](expected)[...] *= 2
    assert_same(whole, expected)


def test_a_read_only_output_is_refused(backend):
    out = read_only(table())
    with pytest.raises(ArgumentError, match="read-only"):
        add(backend, table(), table(), out)
    assert_same(out, table())


def test_another_byte_order_is_refused(backend):
    with pytest.raises(ArgumentError, match="byte order"):
        add_tables[1, 1](table(np.dtype(np.int16).newbyteorder()), table(), table())


@kernel
def write_then_read(words, octets, out):
    i = tc.thread_idx.x
    out[0, i] = octets[4 * i]
    words[i] = 0x01020300 + i
    out[1, i] = octets[4 * i]
    octets[4 * i + 1] = 0x7F
    out[2, i] = words[i]


@pytest.mark.parametrize("shift", [0, 1])
def test_overlapping_arguments_see_each_others_writes(backend, shift):
    memory, out = np.full(9, 99, np.int32), np.zeros((3, 8), np.int32)
    backend.launch(write_then_read, 1, 8, memory[shift:], memory.view(np.uint8)[4 * shift :], out)
    assert_same(out, [[99] * 8, range(8), 0x01027F00 + np.arange(8)])


@tc.func
def total(values):
    result = 0
    for k in range(len(values)):
        result += values[k] * (k + 1)
    return result


@kernel
def through_views(x, other, single, out):
    i = tc.thread_idx.x
    out[0, i] = total(x[i])
    out[1, i] = total(x[:, i])
    out[2, i] = total(x[i, i:-1:2])
    out[3, i] = total(x[i][::-1])
    out[4, i] = total(x[i].view(np.uint8))
    out[5, i] = total(x[i] if i % 2 else other[i])
    out[6, i] = x[-1, -2] + x.ndim + x[1:, :i].size + single[()]


def test_views_inside_a_kernel(backend):
    x, out = table(np.int32) * 37, np.zeros((7, 9), np.int32)
    backend.launch(through_views, 1, 9, x, -x, np.array(5, np.int32), out)
    for i in range(9):
        views = (
            x[i],
            x[:, i],
            x[i, i:-1:2],
            x[i][::-1],
            x[i].view(np.uint8),
            x[i] if i % 2 else -x[i],
        )
        sums = [view @ np.arange(1, view.size + 1) for view in views]
        assert_same(out[:, i], [*sums, x[-1, -2] + 2 + 8 * i + 5], f"thread {i}")


def test_device_arrays_behave_like_numpy(backend):
    expected = table(np.uint8)
    a = asarray(expected)
    assert a.device == backend.device
    for target in (a, expected):
        target[2:, ::2] = 7
        target[1, 1:4] = np.array([250, 251, 252], np.uint8)
    assert_same(a.T.copy().numpy(), expected.T)
    assert_same(a.reshape(-1)[3:50].copy(), expected.ravel()[3:50])
    assert_same(a.astype(np.float32), expected.astype(np.float32))
    assert a[1, 2].item() == 251
    assert_same(zeros(5, np.int16), np.zeros(5, np.int16))
    assert_same(full((3, 1), 1.5, np.float16), np.full((3, 1), 1.5, np.float16))
    assert_same(empty((0, 4), np.float32), np.empty((0, 4), np.float32))


@pytest.mark.parametrize(("start", "stop"), [(0, 1), (1, 3), (3, 9), (5, 16)])
def test_copies_at_odd_bytes_spare_their_neighbours(backend, start, stop):
    expected, source = np.zeros(17, np.uint8), np.arange(1, 19, dtype=np.uint8)
    from_host, from_device = asarray(expected), asarray(expected)
    from_host[start:stop].copy_from(source[start + 1 : stop + 1])
    from_device[start:stop].copy_from(asarray(source)[start + 1 : stop + 1])
    expected[start:stop] = source[start + 1 : stop + 1]
    assert_same(from_host, expected)
    assert_same(from_device, expected)
    assert_same(from_host[start:stop], expected[start:stop])


@kernel
def mark_the_end(x):
    x[x.size - 1 - tc.thread_idx.x] = tc.thread_idx.x + 1


def test_the_last_of_2_to_the_31_bytes_is_reached_or_refused(backend):
    try:
        x = empty(2**31 + 8, np.uint8)
        backend.launch(mark_the_end, 1, 16, x)
    except (LaunchError, OutOfMemoryError, UnsupportedError) as refusal:
        assert any(map(str.isdigit, str(refusal))), "a refusal gives the size or the limit"
    else:
        assert_same(x[-16:], range(16, 0, -1))
