"""The named activations, and the cheap exponential that they share with softmax."""

import math
from typing import Any

from numpy import float32, int32

from treadle.compiler import Func, bitcast, fma, func
from treadle.compiler.language import ops

_LOG2_E = math.log2(math.e)
_LOW_BITS_BIAS = 1.5 * 2**23 + 127  # added to an integer, leaves a float32 exponent in the low bits

# Minimax fits, highest power first. 2**r on [-0.5, 0.5], to 1e-7 of its value:
_EXP2 = (0.0013264742, 0.009671518, 0.055507336, 0.24022242, 0.693147, 1.0)
# log2 of the normal distribution's upper tail. It falls for ever, and puts gelu within 2e-7.
_LOG2_TAIL = (
    *(-1.0336736e-06, 1.816037e-05, -8.9784364e-05, -0.00035318735),
    *(0.007317297, -0.052647755, -0.45916748, -1.1511087, -1.0),
)


@func
def larger(a: Any, b: Any) -> Any:
    """`b` if either is NaN. One instruction, where `max` may take three."""
    return ops.select(a > b, a, b)


@func
def _polynomial(x: Any, coefficients: Any) -> Any:
    value = float32(coefficients[0])
    for coefficient in coefficients[1:]:
        value = fma(value, x, coefficient)
    return value


@func
def _exp2_of_negative(x: Any) -> Any:
    x = larger(float32(-127), x)
    whole = ops.rint(x)
    power = bitcast(bitcast(whole + _LOW_BITS_BIAS, int32) << 23, float32)
    return _polynomial(x - whole, _EXP2) * power


@func
def exp_of_negative(x: Any, dtype: Any) -> Any:
    """exp(x) for x <= 1. In float32, a result too small to be normal may be 0."""
    return _exp2_of_negative(x * _LOG2_E) if dtype == float32 else math.exp(x)


@func
def _times_sigmoid(x: Any, of: Any) -> Any:
    small = exp_of_negative(-abs(of), x.dtype)
    # The clamp keeps -inf * 0 from being NaN.
    return ops.select(of < 0, larger(x.dtype(-1e30), x) * small, x) / (1 + small)


@func
def relu(x: Any) -> Any:
    return larger(x.dtype(0), x)


@func
def gelu(x: Any) -> Any:
    if x.dtype == float32:
        size = ops.select(abs(x) < 16, abs(x), float32(16))
        return relu(x) - size * _exp2_of_negative(_polynomial(size, _LOG2_TAIL))
    else:
        return 0.5 * larger(x.dtype(-40), x) * math.erfc(x * -(0.5**0.5))


@func
def gelu_tanh(x: Any) -> Any:
    return _times_sigmoid(x, (8 / math.pi) ** 0.5 * x * (1 + 0.044715 * x * x))


@func
def silu(x: Any) -> Any:
    return _times_sigmoid(x, x)


ACTIVATIONS: dict[str, Func] = {
    "relu": relu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "silu": silu,
    "swiglu": silu,
}
