"""The kernels of quantisation. Matrices are (rows, K), and the decoder is a transposed one."""

import math
from typing import Any

import numpy as np
from numpy import float32, int8, int32

from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.epilogue import saturate
from treadle.blas.kernels.launching import library_kernel
from treadle.blas.kernels.operands import Decoder, element
from treadle.blas.kernels.summation import (
    PAIRWISE_TERMS,
    carry_every,
)
from treadle.compiler import Const, block_dim, block_idx, func, thread_idx, warp
from treadle.compiler.language import ops
from treadle.core import ceil_div
from treadle.runtime import Array
from treadle.runtime.extend import temporary

_THREADS = 128


def ranges(matrix: Array, group_size: int | None) -> tuple[Any, Any]:
    """Each group's lowest and highest value, 0 included, on the host. A NaN counts as infinite."""
    rows, depth = matrix.shape
    size = group_size or max(depth, 1)
    found = temporary(matrix.runtime, (2, rows, max(ceil_div(depth, size), 1)), np.dtype(float32))
    _ranges[found.size // 2, WARP](matrix, found, size)
    lows, highs = found.numpy().astype(np.float64)
    return lows, highs


def encode(
    values: Array,
    scales: Array,
    zeros: Any,
    decoder: Decoder,
    matrix: Array,
    low: float,
    high: float,
) -> None:
    _encode[_blocks(values), _THREADS](matrix, scales, zeros, values, low, high, decoder)


def expand(values: Array, scales: Array, zeros: Any, decoder: Decoder, out: Array) -> None:
    _expand[_blocks(out), _THREADS](values, scales, zeros, out, decoder)


def errors(
    values: Array, scales: Array, zeros: Any, decoder: Decoder, matrix: Array
) -> tuple[float, float, float]:
    """The largest error, the sum of the errors' squares, and that of the values' squares."""
    found = temporary(matrix.runtime, (4, matrix.shape[0]), np.dtype(float32))
    _errors[matrix.shape[0], WARP](values, scales, zeros, matrix, found, decoder)
    worst, noise, signal, unit = found.numpy().astype(np.float64)
    return float(worst.max(initial=0)), float(noise @ unit**2), float(signal @ unit**2)


def _blocks(matrix: Array) -> int:
    return matrix.shape[0] * ceil_div(matrix.shape[1], _THREADS)


@func
def _place(matrix: Any) -> Any:
    across = ceil_div(matrix.shape[1], block_dim.x)
    return block_idx.x // across, block_idx.x % across * block_dim.x + thread_idx.x


@func
def _range(row: Any, first: Any, end: Any) -> Any:
    low, high = float32(0), float32(0)
    for start in range(first, end, WARP):
        if start + thread_idx.x < end:
            value = float32(row[start + thread_idx.x])
            low = min(low, value)
            high = float32(math.inf) if math.isnan(value) else max(high, value)
    return warp.min(low), warp.max(high)


@library_kernel
def _ranges(matrix: Any, found: Any, size: Any) -> None:
    row, group = block_idx.x // found.shape[2], block_idx.x % found.shape[2]
    low, high = _range(matrix[row], group * size, min((group + 1) * size, matrix.shape[1]))
    if thread_idx.x == 0:
        found[0, row, group], found[1, row, group] = low, high


@func
def _scaled(matrix: Any, scales: Any, zeros: Any, row: Any, k: Any, decoder: Any) -> Any:
    group = k // decoder.encoding.group if decoder.encoding.group else 0
    value = float32(matrix[row, k]) / scales[row, group]
    return value if zeros is None else value + zeros[row, group]


@func
def _whole(value: Any, low: Any, high: Any) -> Any:
    return int32(min(max(ops.rint(value), float32(low)), float32(high)))


@library_kernel
def _encode(
    matrix: Any, scales: Any, zeros: Any, values: Any, low: Any, high: Any, decoder: Const
) -> None:
    row, column = _place(values)
    if column >= values.shape[1]:
        return
    if decoder.encoding.nibbles:
        pair = int32(0)
        for half in range(2):
            k = 2 * column + half
            if k < matrix.shape[1]:
                code = _whole(_scaled(matrix, scales, zeros, row, k, decoder), low, high)
                pair |= (code & 15) << (4 * half)
        values[row, column] = pair
    else:
        value = _scaled(matrix, scales, zeros, row, column, decoder)
        if values.dtype == int8:
            values[row, column] = _whole(value, low, high)
        else:
            values[row, column] = saturate(value, float32(high))


@library_kernel
def _expand(values: Any, scales: Any, zeros: Any, out: Any, decoder: Const) -> None:
    row, k = _place(out)
    if k < out.shape[1]:
        out[row, k] = element((values, scales, zeros), k, row, decoder)


@library_kernel
def _errors(values: Any, scales: Any, zeros: Any, matrix: Any, found: Any, decoder: Const) -> None:
    row, depth = block_idx.x, matrix.shape[1]
    low, high = _range(matrix[row], 0, depth)
    unit = min(max(-low, high, 1e-30), 1e30)  # in which the squares neither overflow nor vanish
    worst, noise, signal = float32(0), float32(0), float32(0)
    all_noise, all_signal = float32(0), float32(0)
    for start in range(0, depth, WARP):
        all_noise, noise = carry_every(PAIRWISE_TERMS * WARP, start, all_noise, noise)
        all_signal, signal = carry_every(PAIRWISE_TERMS * WARP, start, all_signal, signal)
        k = start + thread_idx.x
        if k < depth:
            value = float32(matrix[row, k])
            error = abs(element((values, scales, zeros), k, row, decoder) - value)
            worst = max(worst, error)
            noise += (error / unit) * (error / unit)
            signal += (value / unit) * (value / unit)
    worst, noise, signal = (
        warp.max(worst),
        warp.sum(all_noise + noise),
        warp.sum(all_signal + signal),
    )
    if thread_idx.x == 0:
        found[0, row], found[1, row], found[2, row], found[3, row] = worst, noise, signal, unit
