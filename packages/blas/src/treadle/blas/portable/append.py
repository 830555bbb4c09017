"""Stores new keys and values in a cache. A warp takes a few heads of one token."""

import math
from typing import Any

from numpy import float32, int32

from treadle.blas.kernels.blocks import WARP
from treadle.blas.kernels.epilogue import FP8_LIMITS, saturate
from treadle.blas.kernels.launching import interned, library_kernel
from treadle.blas.kernels.operands import cached_row
from treadle.compiler import Const, block_idx, func, thread_idx, warp
from treadle.compiler.language import ops
from treadle.core import ceil_div, dtype_name
from treadle.runtime import Array

_HEADS = 8  # of a block
_LARGEST_CODE = 127
_SMALLEST_SCALE = 2.0**-126  # that is normal


def append(k: Array, v: Array, k_cache: Array, v_cache: Array, *rest: Array | None) -> None:
    """`rest` is the positions, the page table and the two arrays of scales."""
    batches, heads, tokens, _ = k.shape
    limits = tuple(FP8_LIMITS.get(dtype_name(cache.dtype)) for cache in (k_cache, v_cache))
    if blocks := batches * ceil_div(heads, _HEADS) * tokens:
        _append[blocks, WARP](k, v, k_cache, v_cache, *rest, interned(limits))


@func
def _scale_of(row: Any) -> Any:
    """NaN for a row that is not finite, so that attention cannot take its codes for numbers."""
    largest = float32(0)
    for i in range(thread_idx.x, row.size, WARP):
        value = float32(row[i])
        largest = float32(math.inf) if math.isnan(value) else max(largest, abs(value))
    largest = warp.max(largest)
    scale = max(largest / _LARGEST_CODE, float32(_SMALLEST_SCALE))
    return scale if largest < math.inf else float32(math.nan)


@func
def _store(row: Any, cache: Any, scales: Any, place: Any, limit: Any) -> None:
    target = cached_row(cache, *place)
    if scales is not None:
        scale = _scale_of(row)
        if thread_idx.x == 0:
            cached_row(scales[..., None], *place)[0] = scale
    for start in range(0, row.size, WARP):
        i = start + thread_idx.x
        if i < row.size:
            if scales is not None:
                target[i] = ops.rint(float32(row[i]) / scale)
            else:
                target[i] = row[i] if limit is None else saturate(row[i], limit)


@library_kernel
def _append(
    k: Any,
    v: Any,
    k_cache: Any,
    v_cache: Any,
    positions: Any,
    page_table: Any,
    k_scales: Any,
    v_scales: Any,
    limits: Const,
) -> None:
    rest, token = divmod(block_idx.x, k.shape[2])
    batch, part = divmod(rest, ceil_div(k.shape[1], _HEADS))
    position = positions[token] if positions.ndim == 1 else positions[batch, token]
    room = k_cache.shape[2] * (1 if page_table is None else page_table.shape[1])
    assert 0 <= position < room, "append_kv: a position lies outside the cache"
    for head in range(part * _HEADS, min((part + 1) * _HEADS, k.shape[1])):
        place = page_table, batch, head, int32(position)
        _store(k[batch, head, token], k_cache, k_scales, place, limits[0])
        _store(v[batch, head, token], v_cache, v_scales, place, limits[1])
