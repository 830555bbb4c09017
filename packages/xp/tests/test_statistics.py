import warnings

import numpy as np
import pytest

from treadle import xp
from treadle.core import ArgumentError
from treadle.runtime import asarray

LONG = [(70_001,), (3, 20_000), (20_000, 3), (700, 300), (5, 600, 40)]


def axes_for(on, ndim):
    chosen = tuple(int(axis) for axis in on.random.permutation(ndim) if on.random.random() < 0.6)
    return on.pick([None, chosen, *range(-ndim, ndim)])


def expected(name, values, **options):
    with warnings.catch_warnings(action="ignore"):
        return getattr(np, name)(values, **options)


@pytest.mark.parametrize(
    ("name", "dtype", "result"),
    [
        ("sum", "int8", "int32"),
        ("sum", "complex64", "complex64"),
        ("prod", "uint32", "uint32"),
        ("mean", "float16", "float16"),
        ("var", "int32", "float32"),
        ("std", "float64", "float64"),
        ("min", "float32", "float32"),
        ("max", "uint8", "uint8"),
        ("any", "float32", "bool"),
        ("all", "complex64", "bool"),
        ("count_nonzero", "float32", "int32"),
    ],
)
def test_reductions_over_generated_axes(on, name, dtype, result):
    for shape in [on.shape(empty=name not in ("min", "max")) for _ in range(25)] + LONG:
        x, a = on.pair(shape, dtype, special=name in ("min", "max", "any", "count_nonzero"))
        options = {"axis": axes_for(on, x.ndim), "keepdims": on.pick([False, True])}
        exact = a.astype(np.float64) if dtype == "float16" else a
        wanted = np.asarray(expected(name, exact, **options)).astype(result)
        slack = {"float16": 2e-3, "complex64": 5e-3}.get(dtype, 1e-5 * (name in ("var", "std")))
        on.check(getattr(xp, name)(x, **options), wanted, rtol=slack, atol=slack)


@pytest.mark.parametrize(("name", "dtype"), [("argmax", "float32"), ("argmin", "int16")])
def test_the_first_extreme_wins(on, name, dtype):
    for shape in [on.shape(empty=False) for _ in range(25)] + LONG:
        x, a = on.pair(shape, dtype, special=on.pick([False, True]))
        axis = on.pick([None, *range(x.ndim)])
        on.check(getattr(x, name)(axis), getattr(a, name)(axis), "int32")
    assert xp.argmax(xp.full(9000, -np.inf)).item() == 0


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("cumulative_sum", "int16"), ("cumulative_prod", "uint32"), ("cumulative_sum", "complex64")],
)
def test_running_totals(on, name, dtype):
    for shape in [on.shape(1) for _ in range(25)] + LONG:
        a = on.values(shape, dtype).round() if dtype == "complex64" else on.values(shape, dtype) | 1
        options = {
            "axis": on.pick(range(-a.ndim, a.ndim)),
            "include_initial": on.pick([False, True]),
        }
        result = getattr(xp, name)(on.strided(a), **options)
        on.check(
            result,
            getattr(np, name)(a, **options).astype(
                np.promote_types(dtype, "i4") if dtype == "int16" else dtype
            ),
        )


def test_long_float_sums_stay_accurate(cpu):
    tenths = xp.full(3_000_000, 0.1)
    exact = np.arange(1, tenths.size + 1) * np.float64(np.float32(0.1))
    cpu.check(tenths.sum(), exact[-1], "float32", rtol=1e-6)
    cpu.check(xp.cumulative_sum(tenths), exact, "float32", rtol=1e-5)
    far = np.float32(1e4 + cpu.random.standard_normal(100_000))
    cpu.check(xp.std(asarray(far), correction=1), far.astype(float).std(ddof=1), "float32", 1e-5)


@pytest.mark.slow
def test_more_elements_than_int32_counts(cpu):
    ones = xp.ones(1, dtype=xp.bool).broadcast_to((2**16 + 1, 2**15))
    assert xp.count_nonzero(ones).item() == 2**31 + 2**15


def test_diff(cpu):
    (x, a), (y, b) = cpu.pair((5, 6), "int32"), cpu.pair((5, 2), "int32")
    for n in (0, 1, 3, 9):
        cpu.check(xp.diff(x, n=n, axis=0), np.diff(a, n, 0))
    cpu.check(xp.diff(x, prepend=0), np.diff(a, prepend=np.int32(0)))
    cpu.check(xp.diff(x, prepend=y, append=y), np.diff(a, prepend=b, append=b))


@pytest.mark.parametrize("dtype", ["int32", "complex64", "float32"])
def test_products(on, dtype):
    shapes = [
        ((7,), (7,)),
        ((3, 7), (7,)),
        ((7,), (2, 7, 5)),
        ((2, 1, 3, 7), (4, 7, 5)),
        ((3, 0), (0, 2)),
    ]
    for left, right in shapes if dtype == "int32" else shapes[:1] + shapes[3:4]:
        a, b = on.values(left, dtype), on.values(right, dtype)
        on.check(asarray(a) @ asarray(b), a @ b, rtol=1e-5, atol=1e-4)
    (x, a), (y, b) = on.pair((4, 40, 3), dtype), on.pair((40, 1), dtype)
    on.check(xp.vecdot(x, y, axis=-2), np.vecdot(a, b, axis=-2), rtol=1e-5, atol=1e-3)


def test_tensordot(cpu):
    (x, a), (y, b) = cpu.pair((3, 4, 5), "int32"), cpu.pair((4, 5, 3), "int32")
    for axes in (0, 2, ([0, -1], [2, 1])):
        cpu.check(xp.tensordot(x, y, axes=axes), np.tensordot(a, b, axes))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xp.max(xp.ones((0, 2)), axis=0), r"max: x has shape \(0, 2\), so there are no"),
        (lambda: xp.sum(xp.ones(2), axis=1), r"sum: x has shape \(2,\), which has no axis 1"),
        (lambda: xp.cumulative_sum(xp.ones((2, 2))), "needs an axis"),
        (lambda: xp.ones((2, 3)) @ xp.ones((2, 3)), r"matmul: the shapes \(2, 3\) and \(2, 3\)"),
        (lambda: xp.vecdot(xp.ones(3), xp.ones(1)), r"vecdot: the shapes \(3,\) and \(1,\)"),
    ],
)
def test_refusals(cpu, call, message):
    with pytest.raises(ArgumentError, match=message):
        call()
