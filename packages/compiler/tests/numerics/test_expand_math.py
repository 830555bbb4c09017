"""The maths library on a machine that never fuses. treadle-testing measures it on the real CPU."""

import math
from itertools import product

import numpy as np
import pytest

from treadle.compiler import ir
from treadle.compiler.maths import MODULES
from treadle.compiler.passes.lowering.expand_math import expand_math

EDGES = [0.0, 1e-30, 0.5, 1.0, 2.0, 3.0, 10.0, 44.0, 100.0, 800.0, 3e9, 1e30, math.inf, math.nan]
EDGES += [-edge for edge in EDGES]
REFERENCES = {
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tgamma": math.gamma,
}
# These take in the reference's own error, which for float64 is that of Python's math.
ULPS = {"erfc": 8, "tgamma": 12, "lgamma": 16}


def everything(kernel):
    return expand_math(kernel, lambda name, type: True)


def reference(name, *operands):
    try:
        return (REFERENCES.get(name) or getattr(math, name))(*operands)
    except (ValueError, OverflowError):
        if name == "tgamma":
            return math.copysign(math.inf, operands[0]) if operands[0] >= 0 else math.nan
        if name in ("exp10", "lgamma", "remainder"):
            return math.nan if name == "remainder" else math.inf
        return getattr(np, name)(*operands)


def functions_in(kernel):
    return {(e.op, e.type) for e in ir.expressions(kernel.body) if getattr(e, "op", "") in ir.MATH}


def test_the_library_is_complete():
    assert MODULES.keys() == ir.MATH


@pytest.mark.parametrize(
    ("dtype", "flush"), [("float32", False), ("float32", True), ("float64", False)]
)
@pytest.mark.parametrize("name", sorted(ir.MATH))
def test_values(through, name, dtype, flush):
    rng = np.random.default_rng(0)
    ordinary = rng.normal(size=(1500, 2)) * rng.choice([1e-3, 0.5, 3, 30, 1e7], (1500, 2))
    operands = np.concatenate([list(product(EDGES, EDGES)), ordinary]).T[: ir.RULES[name][0]]
    operands = operands.astype(dtype, order="C")
    got, kernel = through(everything, lambda *x: ir.op(name, *x), *operands, flush=flush)
    assert not functions_in(kernel)
    assert dtype == "float64" or all(e.type.bits < 64 for e in ir.expressions(kernel.body))
    with np.errstate(all="ignore"):
        right = np.array([reference(name, *values) for values in operands.T.tolist()]).astype(dtype)
        size = np.maximum(abs(right), 2 if name == "lgamma" else 0)
        allowed = np.maximum(ULPS.get(name, 4) * np.spacing(size), flush * np.finfo(dtype).tiny)
        close = (abs(got - right) <= allowed) & (right != 0)
    same = (got == right) & (np.signbit(got) == np.signbit(right))
    wrong = ~(close | same | (np.isnan(got) & np.isnan(right)))
    assert not wrong.any(), (operands.T[wrong][:5], got[wrong][:5], right[wrong][:5])


def test_only_what_is_wanted_is_expanded(through):
    def build(x):
        return ir.op("exp", ir.op("sin", ir.cast(ir.op("exp", ir.cast(x, ir.F64)), ir.F32)))

    def change(kernel):
        kernel = expand_math(kernel, lambda name, type: (name, type) == ("exp", ir.F32))
        assert functions_in(kernel) == {("sin", ir.F32), ("exp", ir.F64)}
        return everything(kernel)

    x = np.linspace(-2, 1, 50, dtype=np.float32)
    np.testing.assert_allclose(through(change, build, x)[0], np.exp(np.sin(np.exp(x))), rtol=1e-6)


@pytest.mark.parametrize("name", ["exp", "log", "fmod"])
def test_a_constant_operand(through, name):
    def build(x):
        return ir.op("mul", x, ir.op(name, *(ir.const(ir.F32, c) for c in constants)))

    constants = (7.5, 2.0)[: ir.RULES[name][0]]
    got, _ = through(everything, build, np.ones(1, np.float32))
    assert got[0] == pytest.approx(getattr(math, name)(*constants), rel=1e-6)


def test_a_run_time_zero_hides_sums_and_changes_no_value(through):
    x, zero = np.linspace(-80, 80, 999, dtype=np.float32), ir.Var("zero", ir.U32)
    plain, _ = through(everything, lambda x: ir.op("exp", x), x)
    hidden, kernel = through(
        lambda k: expand_math(k, lambda name, type: True, zero), lambda x: ir.op("exp", x), x
    )
    assert (hidden == plain).all()
    sums = {e.args[0] for e in ir.expressions(kernel.body) if getattr(e, "op", "") == "bitcast"}
    for e in ir.expressions(kernel.body):
        assert e in sums or not (e.type is ir.F32 and getattr(e, "op", "") in ("add", "sub"))
