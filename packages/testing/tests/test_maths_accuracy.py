"""Holds the CPU to the bounds of docs/maths.md. `-rP` shows the errors that were measured.

TREADLE_MATHS_SAMPLES sets how many operands each function gets in float32, where the reference is
float64. In float64, where it is mpmath, each gets a fiftieth as many.
"""

import math
import os

import mpmath as mp
import numpy as np
import pytest

from treadle import compiler as tc
from treadle.compiler.language import ops
from treadle.core import use_device
from treadle.runtime import kernel

SAMPLES = int(os.environ.get("TREADLE_MATHS_SAMPLES", 50_000))

# name: (bound in ulp for float32, for float64, the interval that is sampled most)
BOUNDS = {
    "exp": (1, 1, (-750, 710)),
    "exp2": (1, 1.5, (-1080, 1030)),
    "exp10": (1, 1, (-330, 310)),
    "expm1": (2, 2, (-40, 710)),
    "log": (1.5, 1.5, (0, 4)),
    "log2": (2.5, 2, (0, 4)),
    "log10": (1, 1, (0, 4)),
    "log1p": (1.5, 1.5, (-1, 4)),
    "sin": (2.5, 2.5, (-9000, 9000)),
    "cos": (2.5, 2.5, (-9000, 9000)),
    "tan": (4, 4, (-9000, 9000)),
    "asin": (2.5, 2.5, (-1, 1)),
    "acos": (1.5, 1.5, (-1, 1)),
    "atan": (2, 2, (-9, 9)),
    "sinh": (2.5, 2.5, (-712, 712)),
    "cosh": (1.5, 1.5, (-712, 712)),
    "tanh": (3, 3, (-20, 20)),
    "asinh": (2.5, 2.5, (-9, 9)),
    "acosh": (2.5, 2.5, (1, 9)),
    "atanh": (2.5, 2.5, (-1, 1)),
    "erf": (3, 1.5, (-6, 6)),
    "erfc": (6.5, 6, (-6, 28)),
    "cbrt": (1, 1, (-9, 9)),
    "rsqrt": (1.5, 1.5, (0, 4)),
    "lgamma": (10, 10, (-30, 30)),
    "tgamma": (4, 4, (-190, 172)),
    "pow": (1, 1, (0, 4)),
    "atan2": (2, 2, (-9, 9)),
    "hypot": (1.5, 1.5, (-9, 9)),
    "fmod": (0, 0, (-99, 99)),
    "remainder": (0, 0, (-99, 99)),
}
BINARY = ("pow", "atan2", "hypot", "fmod", "remainder")


def guarded(function, limit):
    """Python's function on arrays, where its operand is small enough and is no pole."""

    def one(x):
        if abs(x) < limit and (x > 0 or x % 1):
            return function(x)
        return math.nan

    return np.vectorize(one, otypes=[float])


IN_FLOAT64 = {
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "tgamma": guarded(math.gamma, 170),
    "lgamma": guarded(math.lgamma, 1e300),
    "remainder": np.vectorize(lambda x, y: math.remainder(x, y) if y else math.nan),
}
IN_MPMATH = {
    "exp2": lambda x: mp.mpf(2) ** x,
    "exp10": lambda x: mp.mpf(10) ** x,
    "log2": lambda x: mp.log(x, 2),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "erfc": lambda x: mp.erfc(min(max(x, -99), 99)),
    "tgamma": mp.gamma,
    "lgamma": lambda x: mp.loggamma(x).real,
    "pow": mp.power,
    "fmod": lambda x, y: mp.mpf(math.fmod(x, y)),
    "remainder": lambda x, y: mp.mpf(math.remainder(x, y)),
}


@kernel
def evaluate(x, y, out, function: tc.Const, binary: tc.Const):
    i = tc.global_idx.x
    if i < x.size:
        out[i] = function(x[i], y[i]) if binary else function(x[i])


def sample(rng, name, dtype, count):
    """Random bit patterns, the interval, ever smaller parts of it, and numbers near whole ones."""
    size = np.dtype(dtype).itemsize
    low, high = BOUNDS[name][2]
    inside = rng.uniform(low, high, (4, count // 5))
    inside[1:3] *= 2.0 ** rng.uniform(-12, 0, inside[1:3].shape)
    period = math.pi / 2 if name in ("sin", "cos", "tan") else 1
    offsets = rng.normal(size=count // 5) * 2.0 ** rng.uniform(-8 * size, 0, count // 5)
    inside[3] = np.round(inside[3] / period) * period + offsets
    anything = np.frombuffer(rng.bytes(count // 5 * size), dtype)
    anything = np.where(np.isfinite(anything), anything, 1)
    return rng.permutation(np.concatenate([inside.ravel().astype(dtype), anything]))


def exactly(name, operands):
    """The nearest float64 and what remains of the true value, or NaN if that is not real."""
    with mp.workprec(120):
        try:
            value = (IN_MPMATH.get(name) or getattr(mp, name))(*map(mp.mpf, operands))
        except (ValueError, ZeroDivisionError):
            return math.nan, 0
        if isinstance(value, mp.mpc):
            return math.nan, 0
        if not 2.0**-1074 <= abs(value) <= np.finfo(float).max:
            return float(value), 0
        return float(value), float((value - float(value)) / math.ulp(float(value)))


def errors_in_ulp(name, dtype, count, seed=0):
    """The operands at which the function is defined, and the error at each."""
    rng = np.random.default_rng(seed)
    x, y = sample(rng, name, dtype, count), sample(rng, name, dtype, count)
    with np.errstate(all="ignore"):
        if name == "pow":  # most results are to be finite, and many of them extreme
            span = rng.uniform(-1, 1, x.size) * np.finfo(dtype).maxexp / np.log2(abs(x))
            y = np.where(np.isfinite(span) & (y > 0.1), span.astype(dtype), y)
        got = np.zeros_like(x)
        with use_device("cpu"):
            evaluate[-(-x.size // 32), 32](x, y, got, getattr(ops, name), name in BINARY)
        operands = np.array([x, y][: 1 + (name in BINARY)], np.float64)
        if dtype is np.float32:
            right, rest = (IN_FLOAT64.get(name) or getattr(np, name))(*operands), 0
        else:
            right, rest = np.array([exactly(name, values) for values in operands.T.tolist()]).T
        unit = np.spacing(abs(right).astype(dtype))
        if name == "lgamma":  # on the negative axis, the error near a root is absolute
            unit = np.where(x < 0, np.maximum(unit, np.spacing(dtype(4))), unit)
        errors = abs((got - right) / unit - rest)
        errors = np.where(np.isinf(got) & (got == right.astype(dtype)), 0, errors)
    defined = ~np.isnan(right)
    return operands.T[defined], np.nan_to_num(errors[defined], nan=np.inf, posinf=np.inf)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", BOUNDS)
def test_error_is_within_its_bound(name, dtype):
    count = SAMPLES if dtype is np.float32 else SAMPLES // 50
    operands, errors = errors_in_ulp(name, dtype, count)
    print(
        f"{name} {dtype.__name__}: {errors.max():.2f} ulp at {operands[errors.argmax()].tolist()}"
    )
    assert errors.size > count / 3
    assert errors.max() <= BOUNDS[name][dtype is np.float64]
