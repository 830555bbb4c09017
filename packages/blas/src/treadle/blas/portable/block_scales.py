"""Chooses the float16 scales of the "q4_0" and "q8_0" formats."""

import math
from typing import Any

import numpy as np
from numpy import float16, float32

from treadle.blas.kernels.launching import library_kernel
from treadle.blas.problems import BLOCK
from treadle.compiler import Const, func, global_idx, local
from treadle.compiler.language import ops
from treadle.core import ceil_div
from treadle.runtime import Array
from treadle.runtime.extend import temporary

_THREADS = 64
_LEAST, _MOST = float(np.finfo(float16).smallest_subnormal), float(np.finfo(float16).max)


def search(matrix: Array, low: float, high: float, trials: tuple[float, float, int]) -> Array:
    """For each block of 32, the scale with the least squared error, for codes `low` to `high`.

    `trials` is (first, step, count): the codes to try for the value of greatest size, so a scale
    may be negative. It is infinite for a block too large for any, and NaN for one not finite.
    """
    shape = (matrix.shape[0], max(ceil_div(matrix.shape[1], BLOCK), 1))
    scales = temporary(matrix.runtime, shape, np.dtype(float16))
    _search[ceil_div(scales.size, _THREADS), _THREADS](matrix, scales, (low, high), trials)
    return scales


@func
def _as_scale(step: Any) -> Any:
    """Rounded to a float16 that is neither 0 nor infinite."""
    return float32(float16(math.copysign(min(max(abs(step), _LEAST), _MOST), step)))


@library_kernel
def _search(matrix: Any, scales: Any, codes: Const, trials: Const) -> None:
    row, block = divmod(global_idx.x, scales.shape[1])
    if row >= scales.shape[0]:
        return
    values, peak, is_finite = local(BLOCK, float32), float32(0), True
    for i in range(BLOCK):
        k = block * BLOCK + i
        values[i] = float32(matrix[row, k]) if k < matrix.shape[1] else 0
        is_finite &= math.isfinite(values[i])
        peak = values[i] if abs(values[i]) > abs(peak) else peak

    best, least = float32(1), float32(math.inf)
    first, step, count = trials
    for trial in range(count):
        scale, error = _as_scale(peak / float32(first + trial * step)), float32(0)
        inverse = 1 / scale
        for i in range(BLOCK):
            code = min(max(ops.rint(values[i] * inverse), float32(codes[0])), float32(codes[1]))
            miss = code * scale - values[i]
            error += miss * miss
        if error < least:
            best, least = scale, error
    if abs(peak) > _MOST * -codes[0]:
        best = float32(math.inf)
    scales[row, block] = best if is_finite else float32(math.nan)
