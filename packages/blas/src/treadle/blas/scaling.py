"""Chooses the scales and zero points with which a matrix is quantised."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from treadle.blas.kernels.operands import Decoder
from treadle.blas.portable import block_scales, codes
from treadle.blas.problems import Encoding
from treadle.core import ArgumentError
from treadle.runtime import Array, Runtime, asarray
from treadle.runtime.extend import temporary

_FLOAT32 = np.finfo(np.float32)
_LEAST_BLOCK_SCALE = 2.0**-20  # float16 has fewer than five bits below this


class Scaling(NamedTuple):
    scales: Any
    zero_points: Any
    smallest: float  # of the codes
    largest: float


class BlockFormat(NamedTuple):
    codes: str
    smallest: float
    largest: float
    trials: tuple[float, float, int]  # they include GGUF's own choice, so no block does worse


BLOCK_FORMATS = {
    "q4_0": BlockFormat("int4", -8.0, 7.0, (-9.0, 0.25, 9)),
    "q8_0": BlockFormat("int8", -127.0, 127.0, (-127.0, 1.0, 4)),
}


def searched_scales(matrix: Array, format: BlockFormat) -> Scaling:
    """Those of each block's least error."""
    scales = block_scales.search(matrix, format.smallest, format.largest, format.trials)
    sizes = np.abs(scales.numpy())
    _require_finite(~np.isnan(sizes))
    most = float(sizes.max(initial=0))
    if most == np.inf or (most < _LEAST_BLOCK_SCALE and np.any(codes.ranges(matrix, None))):
        raise ArgumentError(
            f"quantize: the values of weight are too {'large' if most > 1 else 'small'} for "
            f"float16 scales. Use {format.codes!r} with group_size=32, whose scales are float32."
        )
    return Scaling(scales, None, format.smallest, format.largest)


def covering_scales(
    matrix: Array,
    largest: float,
    is_whole: bool,
    group_size: int | None,
    by_tensor: bool,
    symmetric: bool,
) -> Scaling:
    """Those whose codes just span each group. `is_whole` is true of integer codes."""
    lows, highs = codes.ranges(matrix, group_size)
    _require_finite(np.isfinite(highs - lows))
    if by_tensor:
        lows, highs = lows.min(keepdims=True, initial=0), highs.max(keepdims=True, initial=0)
    smallest = -largest - (is_whole and not symmetric)
    steps = (
        np.maximum(-lows, highs) / largest if symmetric else (highs - lows) / (largest - smallest)
    )
    scales = _as_scales(steps, matrix.runtime)
    zero_points, reach = None, largest
    if not symmetric:
        if is_whole:  # a whole zero point leaves 0.0 exact
            zero_points = np.rint(smallest - lows / scales) * (highs > lows)
        else:  # FP8 is finest around 0, which matters if the scale had to be raised
            zero_points = (0 - lows - highs) / 2 / scales
        reach = np.maximum(largest - zero_points, zero_points - smallest)
    # Rounding must not take the last code's value to infinity.
    scales = np.minimum(scales, float(_FLOAT32.max) * (1 - 2**-22) / reach, dtype=np.float64)
    return Scaling(scales, zero_points, smallest, largest)


def _require_finite(is_finite: Any) -> None:
    if not is_finite.all():
        row = np.flatnonzero(~is_finite.all(axis=1))[0]
        raise ArgumentError(
            f"quantize: channel {row} of weight holds a value that is NaN, or infinite in float32."
        )


def _as_scales(steps: Any, runtime: Runtime) -> Any:
    """As float32, with 1 for a row of zeros. None is 0, or far below its step."""
    scales = np.where(steps > 0, steps, 1).astype(np.float32)
    is_subnormal = scales < _FLOAT32.tiny
    if is_subnormal.any() and not _keeps_subnormals(runtime):
        return np.maximum(scales, _FLOAT32.tiny)
    return np.where(is_subnormal & (scales < steps), scales + _FLOAT32.smallest_subnormal, scales)


def _keeps_subnormals(runtime: Runtime) -> bool:
    """Some drivers flush them to zero, and none says so."""
    step = 2.0**-140
    scale, value = (asarray([[x]], runtime, dtype=np.float32) for x in (step, 3 * step))
    code, restored = (temporary(runtime, (1, 1), np.dtype(name)) for name in ("int8", "float32"))
    trial = (code, scale, None, Decoder(np.float32, Encoding(transposed=True)))
    codes.encode(*trial, value, -127, 127)
    codes.expand(*trial, restored)
    return bool(restored.item() == 3 * step)
