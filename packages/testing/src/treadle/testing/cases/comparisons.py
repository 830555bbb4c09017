"""Integers of different types compare as Python's own do."""

import itertools

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import KernelError
from treadle.runtime import kernel, zeros
from treadle.testing.backend import assert_same

NARROW = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32")
WIDE = ("int64", "uint64")
EDGES = 5


def edges(name):
    if name == "bool":
        return (False, True, True, False, True)
    low, high = int(np.iinfo(name).min), int(np.iinfo(name).max)
    return (low, -1 if low else high // 2 + 1, 0, 1, high)


@tc.func
def relations(a, b):
    least, greatest = min(a, b), max(b, a)
    truths = a < b, a <= b, a == b, a != b, a >= b, a > b, a in (b, 1), a <= b < 1
    truths += least < 0, greatest < 0
    return sum(truth << at for at, truth in enumerate(truths)), least, greatest


def expected(pairs):
    return [[number % 2**32 for number in relations(a, b)] for a, b in pairs]


def typed(name):
    return tuple(map(np.dtype(name).type, edges(name)))


@kernel
def of_pairs(pairs: tc.Const, out):
    t = tc.thread_idx.x
    for row, (left, right) in enumerate(pairs):
        a, b = left[0].dtype(left[t // EDGES]), right[0].dtype(right[t % EDGES])
        for column, number in enumerate(relations(a, b)):
            out[row, t, column] = np.uint32(number)


@pytest.mark.parametrize("group", ["narrow", "wide"])
def test_every_pair_of_types(backend, group):
    names = list(itertools.combinations(NARROW, 2))
    if group == "wide":
        backend.require("int64")
        names = [*itertools.product(WIDE, NARROW), WIDE]
    names += [("uint32", "int32")] if group == "narrow" else [("int32", "uint64")]
    out = np.zeros((len(names), EDGES**2, 3), np.uint32)
    backend.launch(of_pairs, 1, EDGES**2, tuple((typed(a), typed(b)) for a, b in names), out)
    for (a, b), row in zip(names, out, strict=True):
        assert_same(row, expected(itertools.product(edges(a), edges(b))), f"{a} with {b}")


LITERALS = (-(2**70), -(2**63), -(2**31) - 1, -1, 2**31, 2**32 - 1, 2**32, 2**64 - 1, 2**64)


@tc.func
def with_literals(x):
    truths = ()
    for n in LITERALS:
        truths += x < n, x == n, n <= x
    truths += x in range(-1, 2**40), x not in range(2**31)
    return sum(truth << at for at, truth in enumerate(truths))


@pytest.mark.parametrize("name", ["int32", "uint32", "int64", "uint64"])
def test_literals_beyond_the_type(backend, name):
    @kernel
    def order(x, out):
        out[tc.thread_idx.x] = with_literals(x[tc.thread_idx.x])

    backend.require_dtype(name)
    out = np.zeros(EDGES, np.int32)
    backend.launch(order, 1, EDGES, np.array(edges(name), name), out)
    assert_same(out, list(map(with_literals, edges(name))))


@pytest.mark.parametrize(
    ("name", "numbers", "wide"),
    [
        ("uint32", (-1, 7), False),
        ("uint64", (-1, -(2**40)), False),
        ("int32", (2**32 - 1, 2**64 - 1), False),
        ("uint32", (-1,), True),
    ],
)
def test_python_arguments(backend, name, numbers, wide):
    @kernel
    def order(x, n, out, ballast):
        t = tc.thread_idx.x
        for column, number in enumerate(relations(x[t], n)):
            out[t, column] = np.uint32(number)

    if wide or name != "uint32":
        backend.require("int64")
    ballast = zeros(1, np.int32).broadcast_to((2**30,)) if wide else None
    for n in numbers:
        out = np.zeros((EDGES, 3), np.uint32)
        backend.launch(order, 1, EDGES, np.array(edges(name), name), n, out, ballast)
        assert_same(out, expected((x, n) for x in edges(name)), f"with {n}")


@tc.func
def summary(items):
    count, last = 0, 0
    for item in items:
        count, last = count + 1, np.uint32(item)
    return count, last


@kernel
def over_range(start, stop, step, out):
    t = tc.thread_idx.x
    out[t, 0], out[t, 1] = summary(range(start[t], stop[t], step[t]))


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("unsigned", ["start", "stop"])
def test_ranges_of_signed_and_unsigned_bounds(backend, bits, unsigned):
    def run(ranges):
        names = ("start", "stop", "step")
        types = [f"uint{bits}" if name == unsigned else "int32" for name in names]
        columns = [np.array([getattr(r, n) for r in ranges], t) for n, t in zip(names, types)]  # noqa: B905
        out = np.zeros((len(ranges), 2), np.uint32)
        backend.launch(over_range, 1, len(ranges), *columns, out)
        return out

    backend.require_dtype(f"uint{bits}")
    small, signed, top = (0, 1, 7), (-9, -2, -1, 0, 3), 2**bits - 1
    axes = (small, signed) if unsigned == "start" else (signed, small)
    ranges = [range(*bounds) for bounds in itertools.product(*axes, (1, 3, -1, -3, -4))]
    ranges += [range(top, -1, 1)] if unsigned == "start" else [range(3, top, -1)]
    valid = [each for each in ranges if min(each, default=0) >= 0]
    assert_same(run(valid), [(len(each), each[-1] if each else 0) for each in valid])
    # The loop's variable is unsigned, so it cannot take these ranges' negative items.
    with pytest.raises(KernelError, match="range bound -2 is negative"):
        run([range(7, -2, -4) if unsigned == "start" else range(-2, 7)])


def test_a_range_of_uint64_counts_down_to_zero(backend):
    @kernel
    def downwards(n, out):
        out[0], out[1] = summary(reversed(range(n - n, n)))
        out[2], out[3] = summary(range(n, -1, -1))

    backend.require("int64")
    out = np.full(4, 9, np.uint32)
    backend.launch(downwards, 1, 1, np.uint64(5), out)
    assert_same(out, [5, 0, 6, 0])
