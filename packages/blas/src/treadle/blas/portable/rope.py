"""Rotary position embedding. A thread finds one angle, and turns that pair in several heads.

Angles are fractions of a turn in 64-bit fixed point, made of two 32-bit words. Whole turns then
overflow away, and a late position is as accurate as an early one without any float64.
"""

import math
from typing import Any, NamedTuple

from numpy import float32, int32, uint32

from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.launching import library_kernel, with_constants
from treadle.blas.problems import Operand, Run
from treadle.compiler import Const, block_idx, fma, func, thread_idx
from treadle.compiler.language import ops
from treadle.core import ceil_div

_HEADS = 16  # of a block
# Taylor series in x * x, lowest power first. Up to pi / 4, five terms suit float32.
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(9))
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(9))


class _Rope(NamedTuple):
    dtype: type[Any]
    interleaved: bool
    high: tuple[Any, ...]  # the words of each pair's angle at position 1
    low: tuple[Any, ...]


def plan_rope(x: Operand, base: float, interleaved: bool, accumulator: type[Any]) -> Run:
    batches, heads, tokens, width = x.shape
    steps = [round(base ** (-i / width) / math.tau * 2**64) for i in range(0, width, 2)]
    high, low = (tuple(uint32(s >> shift & 0xFFFFFFFF) for s in steps) for shift in (32, 0))
    launch = _rope[batches * ceil_div(heads, _HEADS) * tokens, WARP]
    return with_constants(launch, _Rope(accumulator, interleaved, high, low))


@func
def _series(square: Any, terms: Any) -> Any:
    value = square.dtype(0)
    for term in reversed(terms[:5] if square.dtype == float32 else terms):
        value = fma(value, square, term)
    return value


@func
def _cos_and_sin(position: Any, high: Any, low: Any, dtype: Any) -> Any:
    below, above = uint32(position), uint32(position >> 32)
    turn = below * high + ops.mulhi(below, low) + above * low
    quarter = (turn + (1 << 29)) >> 30
    rest = dtype(int32(turn - (quarter << 30))) + dtype(below * low) * 2.0**-32
    angle = rest * (math.tau * 2.0**-32)
    cos, sin = _series(angle * angle, _COSINE), angle * _series(angle * angle, _SINE)
    cos, sin = ops.select(quarter & 1 != 0, -sin, cos), ops.select(quarter & 1 != 0, cos, sin)
    return ops.select(quarter >= 2, -cos, cos), ops.select(quarter >= 2, -sin, sin)


@library_kernel
def _rope(x: Any, positions: Any, out: Any, config: Const) -> None:
    dtype, pairs = config.dtype, len(config.high)
    rest, token = divmod(block_idx.x, x.shape[2])
    batch, part = divmod(rest, ceil_div(x.shape[1], _HEADS))
    for start in range(0, pairs, WARP):
        i = start + thread_idx.x
        if i < pairs:
            cos, sin = _cos_and_sin(positions[batch, token], config.high[i], config.low[i], dtype)
            first, second = (2 * i, 2 * i + 1) if config.interleaved else (i, i + pairs)
            for head in range(part * _HEADS, min((part + 1) * _HEADS, x.shape[1])):
                source, target = x[batch, head, token], out[batch, head, token]
                a, b = dtype(source[first]), dtype(source[second])
                target[first], target[second] = a * cos - b * sin, b * cos + a * sin
