import copy
import pickle

import numpy as np
import pytest

from treadle import runtime as td
from treadle.core import ArgumentError, UnsupportedError, as_dtype
from treadle.core.dtypes import DTYPE_NAMES
from treadle.runtime.driver import Capabilities, Limits
from treadle.runtime.formats.layout import dense


def random_index(random, shape):
    parts = []
    for extent in shape:
        start, stop = (random.choice([None, *range(-extent - 1, extent + 2)]) for _ in range(2))
        choices = [slice(None), slice(start, stop, random.choice([1, 1, 2, -1, -2])), slice(None)]
        parts.append(
            random.integers(-extent, extent)
            if extent and random.random() < 0.15
            else choices[random.integers(3)]
        )
        parts += [None] * (random.random() < 0.1)
    return (*parts[: random.integers(len(parts) + 1)], ...)


def random_view(random, array, host):
    for _ in range(3):
        index, order = random_index(random, host.shape), None
        array, host = array[index], host[index]
        if random.random() < 0.5:
            order = random.permutation(host.ndim).tolist()
        array, host = array.transpose(order), host.transpose(order)
    return array, host


def test_views_read_as_numpy_does(runtime):
    random, whole = np.random.default_rng(1), np.arange(360, dtype=np.int32).reshape(6, 5, 12)
    base = td.asarray(whole)
    for _ in range(400):
        view, host = random_view(random, base, whole)
        assert view.shape == host.shape and view.is_contiguous == host.flags.c_contiguous
        np.testing.assert_array_equal(view.numpy(), host, strict=True)


def test_reshape_is_a_view_whenever_numpy_makes_one(cpu):
    random, whole = np.random.default_rng(2), np.arange(576, dtype=np.int32).reshape(4, 12, 12)
    base, views = td.asarray(whole), 0
    for _ in range(400):
        view, host = random_view(random, base, whole)
        if host.size:
            first = random.choice([n for n in range(1, 13) if host.size % n == 0])
            shape = [(first, -1), (-1, 1, first), (*host.shape[:-1], 1, -1)][random.integers(3)]
            result, expected = view.reshape(shape), host.reshape(shape)
            np.testing.assert_array_equal(result.numpy(), expected, strict=True)
            is_view = result.allocation_id == base.allocation_id
            assert is_view == np.may_share_memory(expected, whole)
            views += is_view and not view.is_contiguous
    assert views > 20


def test_writes_through_views_spare_the_rest(runtime):
    random, whole = np.random.default_rng(3), np.zeros((7, 300), np.int16)
    base = td.asarray(whole)
    for number in range(60):
        view, host = random_view(random, base, whole)
        value = [number, np.full(host.shape, number) + np.arange(host.size).reshape(host.shape)]
        host[...] = value = value[number % 2]
        view[...] = td.asarray(value) if number % 4 == 1 else value
        np.testing.assert_array_equal(base.numpy(), whole)


@pytest.mark.parametrize(
    ("target", "source"),
    [np.s_[1:, :-1], np.s_[:-1, 1:], np.s_[::-1, :], np.s_[:, 3:4], np.s_[:, :]],
)
def test_an_overlapping_assignment_reads_the_old_values(runtime, target, source):
    host = np.arange(200_000, dtype=np.float32)
    array = td.asarray(host)
    array[target] = array[source]
    host[target] = host[source].copy()
    np.testing.assert_array_equal(array.numpy(), host)


@pytest.mark.parametrize("name", DTYPE_NAMES)
def test_every_dtype_is_filled_and_copied(runtime, name):
    dtype = as_dtype(name)
    expected = np.full((70, 1001), 3, dtype)
    array = td.full(expected.shape, 3, dtype)
    array[1:, ::2] = expected[1:, ::2] = 0
    assert array.T.copy().numpy().tobytes() == expected.T.tobytes()


def test_a_device_without_64_bit_integers_moves_64_bit_values(stand_in):
    device = stand_in(capabilities=Capabilities())
    expected = np.full((5, 9), 0.1)
    array = td.full(expected.shape, 0.1, np.float64, device)
    array[::2, ::-3] = expected[::2, ::-3] = -1e300
    np.testing.assert_array_equal(array.T.copy().numpy(), expected.T)


def test_fills_and_copies_are_cut_to_what_the_device_binds(stand_in):
    device = stand_in(limits=Limits(argument_bytes=1000))
    array = td.full((30, 700), 2, np.int32, device)
    array[3:, 5] = 9
    expected = np.full((30, 700), 2.0, np.float32)
    expected[3:, 5] = 9
    np.testing.assert_array_equal(array.T.astype(np.float32).numpy(), expected.T)


def test_floats_saturate_integers_on_the_host_as_on_the_device(runtime):
    values = np.array([-1e10, -1.9, 1.9, 200.0, np.inf, np.nan], np.float32)
    expected = [-128, -1, 1, 127, 127, 0]
    assert td.asarray(values).astype(np.int8).tolist() == expected
    assert td.asarray(values, dtype=np.int8).tolist() == expected
    assert td.asarray(np.array([1e30]), dtype=np.uint64).item() == 2**64 - 1


def test_broadcasting_and_reinterpreting(runtime):
    row = td.asarray(np.array([1, 2, 3, 4], np.uint8))
    table = td.zeros((2, 4), np.int32)
    table.copy_from(row)
    assert table.tolist() == [[1, 2, 3, 4]] * 2
    assert row.view(np.uint32).item() == 0x04030201
    assert table[:, 1:3].view(np.uint16).tolist() == [[2, 0, 3, 0]] * 2
    assert table._with_layout(dense((2,), np.int32), 12).tolist() == [4, 1]
    assert not row.broadcast_to((3, 4)).writable


def test_empty_arrays_and_scalars(runtime):
    nothing = td.zeros((0, 3))
    nothing[...] = 1
    assert nothing.T.astype(np.int8).reshape(0, 5).numpy().shape == (0, 5)
    scalar = td.full((), 2.5)
    assert (scalar.shape, scalar.dtype, float(scalar), int(scalar)) == ((), np.float32, 2.5, 2)
    assert [row.item() for row in td.asarray([4, 5])] == [4, 5]


def test_copies_and_pickles_are_independent(cpu):
    array = td.asarray([1.0, 2.0])
    others = [copy.copy(array), copy.deepcopy(array), pickle.loads(pickle.dumps(array))]
    array.fill(0)
    assert [other.tolist() for other in others] == [[1, 2]] * 3


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda a: a[2], "out of range"),
        (lambda a: a[0, 0, 0], "too many indices"),
        (lambda a: a[0.0], "must be an integer, a slice"),
        (lambda a: (a[1:], a[1.0:]), "not a valid slice"),
        (lambda a: a[::0], "not a valid slice"),
        (lambda a: a.reshape(4, -1), "Cannot reshape"),
        (lambda a: a.transpose(0, 0), "each of the 2 axes once"),
        (lambda a: a.item(), "one element"),
        (lambda a: a.T.view(np.uint8), "last axis must be contiguous"),
        (lambda a: a.reshape(-1)[1:5].view(np.int64), "not aligned"),
        (lambda a: a[0].mT, "two axes"),
        (lambda a: td.asarray([1], np.float32), "as dtype="),
        (lambda a: td.asarray({1: 2}), "this dict"),
        (lambda a: a._with_layout(dense((7,), np.int32)), "leaves the memory"),
        (lambda a: a.copy_from(np.ones(2)), "Cannot broadcast"),
        (lambda a: a.copy_from(td.zeros(2)), "Cannot broadcast"),
        (lambda a: a.fill(2**40), "out of bounds|too large"),
        (lambda a: a.fill("1"), "not a real number"),
        (lambda a: a.fill(1j), "not a real number"),
        (lambda a: a.fill(None), "not numbers"),
        (lambda a: a.broadcast_to((2, 2, 3)).fill(1), "read-only"),
        (lambda a: td.empty(-1), "negative"),
        (lambda a: td.empty(2.0), "integer"),
        (lambda a: td.empty(2, "U3"), "not supported"),
        (lambda a: td.asarray([[1], [1, 2]]), "Cannot convert"),
        (lambda a: td.asarray(np.ma.masked_array([1.0], [True])), "mask"),
        (lambda a: td.Array((2, 3)), "td.empty"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(cpu, action, message):
    array = td.full((2, 3), 7, np.int32)
    with pytest.raises(ArgumentError, match=message):
        action(array)
    assert array.tolist() == [[7] * 3] * 2


def test_arrays_print_their_values(runtime):
    a = td.asarray([1.5, 2.25])
    assert (str(a), f"{a}", f"{a[1]:.1f}") == ("[1.5  2.25]", "[1.5  2.25]", "2.2")
    with td.capture():
        assert str(a) == repr(a)


def test_only_one_integer_is_an_index(runtime):
    counts = td.asarray([1, 2])
    assert "abc"[: counts[1]] == "ab"
    assert td.zeros(counts[1]).shape == (2,)
    for other in (counts, counts[:1], td.asarray(1.0)):
        with pytest.raises(ArgumentError, match="no index"):
            range(other)


def test_without_xp_only_numpy_computes(runtime, monkeypatch):
    from treadle.runtime.arrays import operators

    monkeypatch.setattr(operators.plugins, "names", list)
    monkeypatch.setattr(operators, "functions", type(operators.functions)())
    a = td.asarray([1.0, 2.0])
    for compute in (lambda: a + a, lambda: 2 * a, lambda: -a, a.sum):
        with pytest.raises(UnsupportedError, match="treadle-xp"):
            compute()
    assert (a + np.ones(2)).tolist() == [2, 3]
    assert np.sum(a) == 3


def test_no_array_has_more_axes_than_numpy_allows(cpu):
    a = td.zeros((1,) * 64)
    assert a.numpy().ndim == 64
    for make in (lambda: td.zeros((1,) * 65), lambda: a[None], lambda: a.reshape((1,) * 65)):
        with pytest.raises(ArgumentError, match="at most 64 axes"):
            make()
