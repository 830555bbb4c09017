"""Creation, rearrangement and inspection."""

import numpy as np
import pytest

from treadle import xp
from treadle.core import ArgumentError
from treadle.runtime import Runtime, asarray


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, "float32"),
        ([[1, 2]], "int32"),
        ([1, 2**40], "int64"),
        ([1, 2**63], "uint64"),
        ([1, 2.5], "float32"),
        ([], "float32"),
        ([True], "bool"),
        (1j, "complex64"),
        (np.zeros(2), "float64"),
        ([np.zeros(2)], "float64"),
    ],
)
def test_default_dtypes(cpu, data, dtype):
    cpu.check(xp.asarray(data), np.asarray(data, dtype))


def test_arrays_stay_on_their_runtime(cpu):
    x = xp.ones(3, device=Runtime("cpu"))
    made = [xp.asarray(x, dtype=xp.int32), xp.zeros_like(x), xp.add(np.ones(3), x), x[[0]], x.sum()]
    assert {each.runtime for each in made} == {x.runtime}


def test_creation(on):
    for bounds in [
        (5,),
        (3, 40, 7),
        (9, -9, -4),
        (2, 2),
        (0.5, 3, 0.25),
        (-(2**31), 2**31 - 1, 2**31),
    ]:
        on.check(xp.arange(*bounds), np.arange(*bounds), "float32" if 0.5 in bounds else "int32")
    for num, endpoint in [(0, True), (1, True), (50, True), (50, False)]:
        wanted = np.linspace(-1, 3, num, endpoint, dtype=np.float32)
        on.check(xp.linspace(-1, 3, num, endpoint=endpoint), wanted, atol=1e-6)
    x, a = on.pair((2, 40, 50))
    for k in (-(2**40), -3, 0, 7):
        on.check(xp.eye(4, 9, k=k), np.eye(4, 9, k, np.float32))
        on.check(xp.tril(x, k=k), np.tril(a, max(k, -99)))
        on.check(xp.triu(x, k=k), np.triu(a, max(k, -99)))
    on.check(xp.full_like(x, 2.5), np.full_like(a, 2.5))
    vectors = a[0, 0], a[0, :, 0], a[:, 0, 0]
    for got, wanted in zip(xp.meshgrid(*map(asarray, vectors)), np.meshgrid(*vectors), strict=True):
        on.check(got, wanted)


def test_rearrangement_of_generated_arrays(on):
    for _ in range(20):
        x, a = on.pair(on.shape(1, 3))
        axis, shift = on.pick(range(-a.ndim, a.ndim)), on.pick([-40, 0, 1])
        for call in (
            lambda np, x: np.concat([x, x, x], axis=axis),  # noqa: B023
            lambda np, x: np.concat([x, x], axis=None),
            lambda np, x: np.stack([x, np.flip(x)], axis=axis),  # noqa: B023
            lambda np, x: np.roll(x, shift, axis=axis),  # noqa: B023
            lambda np, x: np.roll(x, shift),  # noqa: B023
            lambda np, x: np.tile(x, (2, 1)),
            lambda np, x: np.reshape(np.moveaxis(x, axis, 0), (-1,)),  # noqa: B023
            lambda np, x: np.squeeze(np.expand_dims(x, axis=axis), axis=axis),  # noqa: B023
        ):
            on.check(call(xp, x), call(np, a))


def test_views_share_and_copies_do_not(cpu):
    x = xp.ones((2, 3), dtype=xp.complex64)
    for _ in range(5):
        views = [
            xp.flip(x),
            x.mT,
            x.ravel(),
            xp.imag(x),
            *xp.unstack(x),
            xp.astype(x, x.dtype, copy=False),
        ]
        copies = [
            xp.reshape(x, (6,), copy=True),
            xp.astype(x, x.dtype),
            +x,
            xp.asarray(x, copy=True),
        ]
        assert all(view.allocation_id == x.allocation_id for view in views)
        assert all(copy.allocation_id != x.allocation_id for copy in copies)
    with pytest.raises(ArgumentError, match="no view"):
        xp.reshape(x.T, (6,), copy=False)


def test_inspection(cpu):
    assert xp.ones(1).__array_namespace__() is xp
    info = xp.__array_namespace_info__()
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert info.default_dtypes()["indexing"] == xp.argmax(xp.ones(1)).dtype
    assert xp.finfo(xp.complex64).eps == 2.0**-23
    assert xp.iinfo(xp.ones(1, dtype=xp.int8)).min == -128
    assert [xp.can_cast(xp.int8, to) for to in (xp.int16, xp.uint64)] == [True, False]
    with pytest.raises(ArgumentError, match="api_version"):
        xp.ones(1).__array_namespace__(api_version="1999.01")


@pytest.mark.parametrize("shape", [(), (5,), (2000,), (7, 300), (40, 2, 50)])
def test_a_notebook_shows_values_as_numpy_does(cpu, shape):
    pretty = pytest.importorskip("IPython.lib.pretty")
    x, a = cpu.pair(shape)
    assert str(x) == str(a)
    assert pretty.pretty(x) == f"{x!r}\n{a!s}"
