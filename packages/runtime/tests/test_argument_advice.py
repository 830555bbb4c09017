"""Arguments that once went wrong in silence, and remedies that are followed to the right value."""

import fractions
import types

import numpy as np
import pytest

from treadle.compiler import Const, func
from treadle.core import ArgumentError
from treadle.runtime import asarray, kernel


def first(launched, *args):
    out = np.zeros(1, np.float32)
    launched[1, 1](out, *args)
    return out[0]


@kernel
def product(out, a, b):
    out[0] = a * b


def test_a_float_beyond_float32_widens_as_a_literal_does():
    pairs = [(2.0, 3.0), (1e40, 1e-30), (-1e-50, 1e30), (0.0, 1e39), (3.4028235e38, 0.5)]
    for a, b in [*pairs, (np.inf, -2.0), (1e300, np.float32(0)), *pairs]:  # launchers meet them too
        assert first(product, a, b) == pytest.approx(a * float(b), rel=1e-6, abs=0)


@pytest.mark.slow
def test_a_jax_array_is_read_and_never_written():
    x = pytest.importorskip("jax.numpy", reason="needs JAX").ones(1)
    with pytest.raises(ArgumentError, match=r"td\.asarray\(x, copy=True\)"):
        product[1, 1](x, 2, 3)
    with pytest.raises(ArgumentError, match="read-only"):
        asarray(x, "cpu", copy=False).fill(0)
    product[1, 1](copy := asarray(x, copy=True), 2, 3)
    assert (x.tolist(), copy.tolist(), first(takes_array, x)) == ([1], [6], 1)


@kernel
def takes_array(out, x):
    out[0] = x[0]


@kernel
def takes_constant(out, x: Const):
    out[0] = x[0]


@kernel
def calls(out, f: Const):
    out[0] = f()


def six():
    return 6


@pytest.mark.parametrize(
    ("value", "remedy", "followed"),
    [
        ([6.0], "td.asarray", lambda v: first(takes_array, asarray(v))),
        ({0: 6}, "td.Const", lambda v: first(takes_constant, v)),
        (types.SimpleNamespace(a=3, b=2), "one by one", lambda v: first(product, v.a, v.b)),
        (six, "@td.func", lambda v: first(calls, func(v))),
        (fractions.Fraction(3), "float()", lambda v: first(product, float(v), 2)),
        (2**70, "as a float", lambda v: first(product, float(v), 6 * 2.0**-70)),
    ],
)
def test_the_remedy_for_an_argument_works(value, remedy, followed):
    with pytest.raises(ArgumentError) as error:
        first(takes_array, value)
    assert remedy in str(error.value)
    assert ("td.Const" in str(error.value)) == (remedy in ("td.Const", "@td.func"))
    assert followed(value) == 6


def test_a_list_that_is_a_constant_may_change():
    values = [6]
    assert first(takes_constant, values) == first(takes_constant, values) == 6
    values[0] = 7
    assert (first(takes_constant, values), first(takes_constant, [6])) == (7, 6)


def test_a_kernel_in_a_class_takes_no_self():
    class Solver:
        rate = 6

        @kernel
        def method(self, out):
            out[0] = self.rate

        @kernel
        def step(out, rate):
            out[0] = rate

    with pytest.raises(ArgumentError, match="Only a dataclass or a NamedTuple"):
        first(Solver().method)
    assert first(Solver().step, Solver.rate) == 6


def test_an_array_is_no_constant_but_an_argument():
    with pytest.raises(ArgumentError, match="Drop the annotation"):
        first(takes_constant, np.full(1, 6))
    assert first(takes_array, np.full(1, 6)) == 6
