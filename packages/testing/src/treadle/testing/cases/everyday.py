"""NumPy's functions, lists, dicts, `match`, and Python's own number rules."""

import math

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import KernelError, UnsupportedError
from treadle.runtime import kernel
from treadle.testing.cases.plain_python import assert_as_python, pairs

SMALL = pairs(range(-3, 5))


@tc.func
def numpy_numbers(x, y):
    return (
        *(np.sqrt(np.abs(x)), np.arctan2(x, y), np.floor(x), np.rint(y), np.sign(x)),
        *(np.minimum(x, y), np.maximum(x, 0), np.fmax(x, y), np.clip(x, -1, y), np.square(y)),
        *(np.where(x > y, x, 2), np.mod(x, 2), np.fmod(x, 2), np.power(y, 2), np.isnan(x)),
        np.logical_and(x > 0, np.isclose(x, y)),
    )


@tc.func
def numpy_rows(p, q):
    return (
        *(np.dot(p, q), p.dot(q), sum(p), p.sum(), np.mean(q), np.linalg.norm(p - q)),
        *(np.max(np.abs(p)), np.sum(np.where(np.greater(p, 0), p, q)), np.cross(p, q)[1]),
        np.clip(p, np.array([0, -1, -2]), 1)[2],
    )


@tc.func
def long_rows(p, q):
    return np.dot(p, q), sum(p), np.mean(q), np.linalg.norm(p)


@kernel
def tabulate(function: tc.Const, xs, ys, out):
    i = tc.global_idx.x
    out[i] = function(xs[i], ys[i])


@pytest.mark.parametrize(
    ("function", "shape"), [(numpy_numbers, ()), (numpy_rows, (3,)), (long_rows, (40,))]
)
def test_numpys_functions(backend, function, shape):
    xs, ys = np.random.default_rng(0).integers(-9, 9, (2, 30, *shape)).astype(np.float32) / 2
    if not shape:
        xs[0] = ys[1] = np.nan
    with np.errstate(invalid="ignore"):
        expected = np.array([function(x, y) for x, y in zip(xs, ys, strict=True)], np.float32)
    out = np.zeros_like(expected)
    backend.launch(tabulate, 1, 30, function, xs, ys, out)
    np.testing.assert_allclose(out, expected, 2e-6)


WEIGHTS = [1, 4, 6, [4, 1]]
SETTINGS = {"scale": 3, "offsets": (1, 2)}
PRICES = {-1: 5, 2: 7, 4: 11}


@tc.func
def tables(a, b):
    total = sum([w * a for w in WEIGHTS[:3]]) + WEIGHTS[3][b % 2]
    for name in SETTINGS:
        total += len(name)
    for key, price in PRICES.items():
        total += key * price
    local = {"a": a, "b": [b, -b]}
    price = PRICES[a] if a in PRICES else PRICES.get(b, 0)
    return total * SETTINGS["scale"], price, local["b"][a % 2], sum(key for key in PRICES)


@tc.func
def matches(a, b):
    match a:
        case -3 | 4:
            first = 1
        case 0 if b > 0:
            first = 2
        case n if n > b:
            first = n * 10
        case _:
            first = 3
    for step in range(3):
        match a - step, b > 0:
            case 0, True:
                break
            case ((1 | 2), _):
                first += 100
    match SETTINGS.get("mode"):
        case None:
            return first, step
        case "other":
            return first.missing


@pytest.mark.parametrize("function", [tables, matches])
def test_lists_dicts_and_match_are_pythons(backend, function):
    assert_as_python(backend, function, *SMALL)


def test_a_changed_list_is_noticed(backend):
    prices, out = {1: [5]}, np.zeros(1, np.int32)

    @kernel
    def look_up(key, out):
        out[0] = prices[key][-1]

    for price in (5, 6, 7):
        prices[1].append(price)
        for _ in range(2):
            look_up[1, 1](1, out)
            assert out[0] == price
    with pytest.raises(KernelError, match="the key 2 is not in the dict"):
        look_up[1, 1](2, out)


@kernel(numbers="python")
def as_python(n, step, small, counts, out):
    i = tc.global_idx.x + 100_000
    counts[0], counts[1] = i * n, small[0] * 70_000
    counts[2] = tc.random.generator(0).bits()
    out[:] = i / 3, small[0] / small[1], 0.1 + step, math.sqrt(n), (tc.vec(small) * 0.1).x


def test_pythons_number_rules(backend):
    small, counts, out = np.int32([70_001, 3]), np.zeros(3, np.int64), np.zeros(5)
    if not (backend.capabilities.int64 and backend.capabilities.float64):
        with pytest.raises(UnsupportedError, match="64"):
            as_python[1, 1](1, 0.2, small, counts, out)
        return
    backend.launch(as_python, 1, 1, 200_000, 0.2, small, counts, out)
    assert counts.tolist() == [2 * 10**10, 70_001 * 70_000, 0x6627E8D5]
    expected = 100_000 / 3, 70_001 / 3, 0.1 + 0.2, math.sqrt(200_000), 70_001 * 0.1
    np.testing.assert_allclose(out, expected, 1e-15)
