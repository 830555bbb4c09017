"""Fused functions that take structs and complex numbers, or give several results."""

import cmath
import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pytest

from treadle import blas
from treadle import compiler as tc
from treadle.core import ArgumentError, CompileError
from treadle.runtime import asarray, zeros

X, Y = np.float32([[3], [5], [-8]]), np.float32([4, 12])


class Polar(NamedTuple):
    radius: float
    angle: float


@dataclasses.dataclass
class Line:
    slope: float
    offset: float

    def __call__(self, x):
        return self.slope * x + self.offset


@blas.fuse
def polar(x, y):
    return Polar(math.hypot(x, y), math.atan2(y, x))


def test_several_results_keep_their_struct():
    for _ in range(2):
        result = polar(X, Y)
        assert type(result) is Polar
        np.testing.assert_allclose(result.radius, np.hypot(X, Y), 1e-6)
        np.testing.assert_allclose(result.angle, np.arctan2(Y, X), 1e-6)


def test_each_result_has_its_own_dtype_and_axes():
    split = blas.fuse(lambda x: (x * 2, (x > 0, tc.vec(int(x), 1))))
    doubled, (positive, pairs) = split(X.astype(np.float16)[:, 0])
    assert (doubled.dtype, positive.dtype, pairs.dtype) == (np.float16, bool, np.int32)
    assert (doubled.tolist(), pairs.tolist()) == ([6, 10, -16], [[3, 1], [5, 1], [-8, 1]])


def test_out_may_be_the_operands_or_the_host_s():
    swap = blas.fuse(lambda a, b: (b, a + 1))
    a, b, host = asarray([1, 2, 3]), asarray([4, 5, 6]), np.zeros(3)
    assert swap(a[::-1], b, out=(a, b))[0] is a
    assert (a.tolist(), b.tolist()) == ([4, 5, 6], [4, 3, 2])
    swap(a, b, out=(host, own := zeros(3)))
    assert (host.tolist(), own.tolist()) == ([4, 3, 2], [5, 6, 7])
    for out, message in (((a,), "2 results"), ((a, zeros(2)), "shape"), ((a, 1), "writable")):
        with pytest.raises(ArgumentError, match=message):
            swap(a, b, out=out)


def test_arrays_in_structs_are_broadcast():
    apply = blas.fuse(lambda line, x: line(x))
    assert apply(Line(2.0, Y), X).tolist() == (2 * X + Y).tolist()
    project = blas.fuse(lambda axis, x, y: axis.dot((x, y)))
    assert project(tc.vec(1, -1), X, Y).tolist() == (X - Y).tolist()
    across = blas.fuse(lambda p: p.radius * math.cos(p.angle))
    np.testing.assert_allclose(across(polar(X, Y)), X + 0 * Y, 1e-5)


def test_a_tuple_of_numbers_is_an_array_unless_it_is_taken_apart():
    assert blas.fuse(lambda x, t: x * t)(Y, (1, 2)).tolist() == [4, 24]
    assert blas.fuse(lambda x, t: x * t[1])(Y, (1, 2, 3)).tolist() == [8, 24]
    assert blas.fuse(lambda x, t: x * t.angle)(Y, Polar(1, 3)).tolist() == [12, 36]


def test_complex_numbers_and_records():
    turned = blas.fuse(lambda z, angle, scale: z * cmath.exp(1j * angle) * scale)
    z = (X + 1j).astype(np.complex64)
    np.testing.assert_allclose(turned(z, Y, 2j), z * np.exp(1j * Y) * 2j, 1e-5)
    assert blas.fuse(lambda x: x * 1j)(Y).tolist() == [4j, 12j]
    records = np.array([(2, (3, 4))], [("mass", "f4"), ("v", "f4", 2)])
    assert blas.fuse(lambda p: p.mass * p.v.dot(p.v) / 2)(records).tolist() == [25]


def test_what_is_no_result_is_refused():
    with pytest.raises(CompileError, match="must return numbers"):
        blas.fuse(lambda z: (z, "text"))(np.complex64([1]))


def test_other_operations_refuse_complex_arrays():
    z = asarray(np.eye(2, dtype=np.complex64))
    for operation in (lambda: blas.matmul(z, z), lambda: blas.softmax(z)):
        with pytest.raises(ArgumentError, match="complex64"):
            operation()
