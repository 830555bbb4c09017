import numpy as np
import pytest

from treadle import xp
from treadle.core import ArgumentError

LONG = [(257,), (3, 1000), (1000, 3), (70_001,)]


def order_of(a, axis, descending):
    a = a.astype(np.float32) if a.dtype.name == "bfloat16" else a
    if not descending:
        return np.argsort(a, axis, stable=True)
    return a.shape[axis] - 1 - np.flip(np.argsort(np.flip(a, axis), axis, stable=True), axis)


@pytest.mark.parametrize(
    "dtype",
    [
        *("float32", "int16"),
        *(
            pytest.param(d, marks=pytest.mark.slow)
            for d in ("bool", "bfloat16", "uint64", "float64")
        ),
    ],
)
def test_sorts_are_stable(on, in_order, dtype):
    for shape in [on.shape(1, 3) for _ in range(8)] + LONG:
        x, a = on.pair(shape, dtype, special=True)
        options = {"axis": int(np.argmax(shape)), "descending": on.pick([False, True])}
        order = order_of(a, **options)
        on.check(xp.argsort(x, **options), order, "int32")
        wanted = np.take_along_axis(a, order, options["axis"])
        assert xp.sort(x, **options).numpy().tobytes() == wanted.tobytes()  # -0.0 too


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_top_k(on, in_order, dtype):
    for shape in [(5,), (0, 300), (4, 9), *LONG]:
        x, a = on.pair(shape, dtype, special=on.pick([False, True]))
        axis = int(np.argmax(shape))
        for k in (0, 1, min(300, shape[axis])):
            order = order_of(a, axis, True).take(range(k), axis)
            values, indices = xp.top_k(x, k, axis=axis)
            on.check(indices, order, "int32")
            on.check(values, np.take_along_axis(a, order, axis))


@pytest.mark.parametrize("dtype", ["float32", "int32", "complex64"])
def test_unique(on, in_order, dtype):
    for shape in [(), (0,), (4, 5), (70_001,)]:
        a = on.values(shape, dtype, special=dtype == "float32" and shape == (4, 5))
        x = on.strided(a := np.asarray(a.round()))
        for name in ("unique_all", "unique_counts", "unique_inverse"):
            result, wanted = getattr(xp, name)(x), np.unique_all(a)
            for field, got in result._asdict().items():
                on.check(got, getattr(wanted, field), None if field == "values" else "int32")
        on.check(xp.unique_values(x), wanted.values)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(on, side):
    for size in (0, 1, 2, 37, 1000):
        a, (y, b) = on.values(size, special=True), on.pair(on.shape(), special=True)
        wanted = np.searchsorted(np.sort(a), b, side)
        on.check(xp.searchsorted(on.strided(np.sort(a)), y, side=side), wanted, "int32")
    x = on.strided(a)
    on.check(xp.searchsorted(x, y, side=side, sorter=xp.argsort(x)), wanted, "int32")
    assert xp.searchsorted(xp.arange(5), 2.5, side=side).item() == 3


def test_refusals(cpu):
    with pytest.raises(ArgumentError, match="top_k: k is 4, but axis -1 has 3"):
        xp.top_k(xp.ones(3), 4)
    with pytest.raises(ArgumentError, match=r"sort takes .* not complex64"):
        xp.sort(xp.asarray([1j]))
