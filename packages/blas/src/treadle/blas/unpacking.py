"""Undoes `pack`, since panels cannot be cut."""

from __future__ import annotations

from typing import Literal

import numpy as np

from treadle.blas.quantization import Quantized
from treadle.blas.weights import Packed
from treadle.core import ceil_div
from treadle.runtime import Array


def unpack(weight: Packed) -> tuple[Array | Quantized, Literal["int8"] | None]:
    """The weight and the `activations` that were packed. It may share the packed one's memory."""
    ((rows, depth), encoding, quantized), *parts, row_scales = weight._parts
    values, scales, zero_points = (
        _in_rows(array, rows) if encoding.panel and array is not None else array for array in parts
    )
    assert values is not None
    if not quantized:
        return values, None
    if encoding.words:
        values = values.copy().view(np.uint8 if encoding.nibbles else np.int8)
        values = values[:, : ceil_div(depth, 1 + encoding.nibbles)]
    scales = row_scales if scales is None else scales
    assert scales is not None
    codes = Quantized(
        values,
        scales,
        zero_points,
        group_size=encoding.group or None,
        shape=(rows, depth),
        scale_dtype=scales.dtype,
    )
    return codes, "int8" if encoding.int8_activations else None


def _in_rows(panels: Array, rows: int) -> Array:
    count, depth, width = panels.shape
    return panels.swapaxes(1, 2).reshape(count * width, depth)[:rows]
