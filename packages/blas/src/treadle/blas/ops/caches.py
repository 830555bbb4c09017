"""The caches of keys and values that attention reads."""

from __future__ import annotations

import functools
import itertools
from types import SimpleNamespace
from typing import Any

import numpy as np

from treadle.blas import geometry
from treadle.blas.dispatch import operand_of
from treadle.blas.ops.rope import checked_positions
from treadle.blas.problems import Operand
from treadle.core import ArgumentError
from treadle.runtime import Array, current_stream
from treadle.runtime.extend import address_of, overlaps
from treadle.runtime.internal import imported, note_write, operands, replayed, share

_WRITTEN = ("k_cache", "v_cache", "k_scales", "v_scales")


@replayed
def append_kv(
    k: Any,
    v: Any,
    k_cache: Any,
    v_cache: Any,
    positions: Any,
    *,
    page_table: Any = None,
    k_scales: Any = None,
    v_scales: Any = None,
) -> tuple[Array, Array]:
    """Stores `k` and `v`, (B, H, S, D), at `positions` of their caches, and returns the caches.

    `positions` holds integers, and is (S,) or (B, S). One out of range is a KernelError. The
    caches, `page_table` and the scales are those of `attention`. Values are converted to a cache's
    dtype. An int8 cache gets codes, and a scale for each token and head.
    """
    from treadle.blas.portable.append import append

    given = (k_cache, v_cache, k_scales, v_scales, k, v, positions, page_table)
    is_foreign = any(each is not None and type(each) is not Array for each in given)
    arrays = operands(*given) if is_foreign else given
    layouts: list[Any] = [operand_of(each) for each in arrays]
    _check(*layouts)
    written, runtime = [each for each in arrays[:4] if each is not None], arrays[0].runtime
    for name, original, array in zip(_WRITTEN, given, arrays, strict=False):
        if array is not None and not (array.writable and _is_shared(original, array)):
            raise ArgumentError(
                f"append_kv: {name} must be a writable array in the memory of {runtime.device}. "
                "Make one with td.zeros."
            )
        note_write(original)
    for (a, first), (b, second) in itertools.combinations(
        zip(written, filter(None, layouts), strict=False), 2
    ):
        if overlaps(a, b) and _meet(first, second, address_of(b) - address_of(a)):
            raise ArgumentError(
                "append_kv: each cache and array of scales needs its own memory, but two share "
                "elements. Make each with td.zeros, or slice them apart."
            )
    k, v, positions, page_table = (
        each.copy() if each is not None and any(overlaps(each, w) for w in written) else each
        for each in arrays[4:]
    )
    append(k, v, arrays[0], arrays[1], positions, page_table, *arrays[2:4])
    if is_foreign:
        current_stream(runtime).record().wait()
    return arrays[0], arrays[1]


@functools.lru_cache(256)
def _meet(first: Operand, second: Operand, distance: int) -> bool:
    """Whether they share a byte, with lowest addresses this far apart. Caches may interleave."""
    return np.shares_memory(_unread(first, max(-distance, 0)), _unread(second, max(distance, 0)))


def _unread(operand: Operand, offset: int) -> np.ndarray[Any, Any]:
    """A NumPy array with these addresses and no memory, for NumPy's exact test of overlap."""
    size = np.dtype(operand.dtype).itemsize
    interface = {
        "version": 3,
        "data": (1 + offset, True),  # not null
        "typestr": f"|V{size}",
        "shape": operand.shape,
        "strides": tuple(abs(stride) * size for stride in operand.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _is_shared(original: Any, array: Array) -> bool:
    source = imported(original)
    if isinstance(source, np.ndarray):
        return share(source, array.runtime) is not None
    return isinstance(source, Array)


def check_scales(operation: str, name: str, cache: Operand, scales: Operand | None) -> None:
    """A cache holds floats, or int8 codes with a scale for each row."""
    scales_name = f"{name[0]}_scales"
    if scales is None and cache.dtype is not np.int8:
        geometry.require_floats(operation, **{name: cache})
    elif cache.dtype is not np.int8:
        raise ArgumentError(
            f"{operation}: {name} is {cache.dtype.__name__}, but only int8 takes {scales_name}."
        )
    elif scales is None or (scales.shape, scales.dtype) != (cache.shape[:-1], np.float32):
        raise ArgumentError(
            f"{operation}: {name} is int8, so {scales_name} must be a float32 array of shape "
            f"{cache.shape[:-1]}."
        )


def check_page_table(operation: str, page_table: Operand, batches: int) -> None:
    geometry.require_integers(operation, page_table=page_table)
    if len(page_table.shape) != 2 or page_table.shape[0] != batches:
        raise ArgumentError(
            f"{operation}: page_table has shape {page_table.shape}, but must be ({batches}, pages) "
            f"for a batch of {batches}."
        )


@functools.lru_cache(256)
def _check(
    k_cache: Operand | None,
    v_cache: Operand | None,
    k_scales: Operand | None,
    v_scales: Operand | None,
    k: Operand | None,
    v: Operand | None,
    positions: Operand | None,
    page_table: Operand | None,
) -> None:
    operation = "append_kv"
    if k is None or v is None or k_cache is None or v_cache is None:
        raise ArgumentError("append_kv: k, v and their caches must be arrays, not None.")
    geometry.require_floats(operation, k=k, v=v)
    fault = None
    if any(len(each.shape) != 4 for each in (k, v, k_cache, v_cache)):
        fault = "each must be (B, H, S, D)"
    elif k.shape[:3] != v.shape[:3] or k_cache.shape[:3] != v_cache.shape[:3]:
        fault = "keys and values must agree on all but their last axis"
    elif k.shape[1::2] != k_cache.shape[1::2] or v.shape[3] != v_cache.shape[3]:
        fault = "each must have its cache's H and D"
    elif page_table is None and k.shape[0] != k_cache.shape[0]:
        fault = "without a page_table, each must have its cache's B"
    if fault:
        raise ArgumentError(
            f"append_kv: k is {k.shape}, v {v.shape}, k_cache {k_cache.shape} and v_cache "
            f"{v_cache.shape}, but {fault}."
        )
    check_scales(operation, "k_cache", k_cache, k_scales)
    check_scales(operation, "v_cache", v_cache, v_scales)
    checked_positions(operation, positions, k.shape)
    if page_table:
        check_page_table(operation, page_table, k.shape[0])
    for name, each in zip(_WRITTEN, (k_cache, v_cache, k_scales, v_scales), strict=True):
        if each:
            geometry.require_distinct(operation, name, each)
