"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.blas import geometry
from treadle.blas.dispatch import CallSpec, call
from treadle.blas.geometry import broadcast
from treadle.blas.ops.caches import check_page_table, check_scales
from treadle.blas.problems import Attention, Operand
from treadle.core import ArgumentError
from treadle.runtime import Array
from treadle.runtime.extend import temporary
from treadle.runtime.internal import choose_stream, imported, replayed

_MAX_WIDTH = 1024  # a block keeps its queries and results in registers or scratch memory


@replayed
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    mask: Any = None,
    scale: float | None = None,
    lengths: Any = None,
    page_table: Any = None,
    k_scales: Any = None,
    v_scales: Any = None,
    window: int | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """softmax(scale * q @ k.T + mask) @ v for (B, H, S, D) arrays, in memory linear in S.

    `k` and `v` may have fewer heads, each serving a run of q's. `causal` aligns the last query
    with the last key. A bool `mask` is True where allowed, and a float one is added. A query that
    sees no key gives zeros. `scale` is 1 / sqrt(D) by default.

    `lengths` (B,) limits each sequence's keys. With a `page_table` (B, pages), `k` and `v` are
    pools of shape (pool pages, heads, page size, D). An int8 `k` or `v` has `k_scales` or
    `v_scales`, with a float32 number for each token and head.

    `window=n` shows a query its own position and the n - 1 before, and so implies `causal`.
    `softcap=c` makes a scaled score c * tanh(score / c), before any mask. `return_lse` gives a
    pair: the result, and the (B, H, S) natural log of the sum of each row's exp(score).
    """
    numbers = None if scale is None else (geometry.finite("attention", "scale", scale),)
    if window is not None:
        causal, window = True, geometry.integer("attention", "window", window, 1)
    if softcap is not None:
        softcap = geometry.finite("attention", "softcap", softcap)
        if not 1e-30 <= softcap <= 1e30:
            raise ArgumentError(
                f"attention: softcap is {softcap}, but must be None, or from 1e-30 to 1e30."
            )
    inputs = [q, k, v, mask, page_table, lengths]
    lse = _new_lse(*inputs, k_scales, v_scales, out) if return_lse else None
    if window or softcap or return_lse or k_scales is not None or v_scales is not None:
        inputs += k_scales, v_scales, lse  # a provider without extensions takes no such arguments
    options = ("attention", bool(causal), window, softcap, out_dtype)
    result = call(_describe, options, (*inputs, out), numbers)
    return result if lse is None else (result, lse)


def _new_lse(*given: Any) -> Array:
    q, *_ = arrays = [imported(each) for each in given]
    runtime = choose_stream("attention", [a for a in arrays if isinstance(a, Array)]).runtime
    dtype = np.float64 if getattr(q, "dtype", None) == np.float64 else np.float32
    return temporary(runtime, np.shape(q)[:3], np.dtype(dtype))


def _describe(
    operation: str,
    causal: bool,
    window: int | None,
    softcap: float | None,
    out_dtype: Any,
    q: Operand | None,
    k: Operand | None,
    v: Operand | None,
    mask: Operand | None,
    page_table: Operand | None,
    lengths: Operand | None,
    *rest: Operand | None,
) -> CallSpec:
    *extensions, out = rest
    k_scales, v_scales, lse = extensions or (None, None, None)
    if q is None or k is None or v is None:
        raise ArgumentError("attention: q, k and v must be arrays, not None.")
    geometry.require_floats(operation, q=q, out=out)
    check_scales(operation, "k", k, k_scales)
    check_scales(operation, "v", v, v_scales)
    if mask and mask.dtype.__name__ not in ("bool", *geometry.FLOATS):
        raise ArgumentError(
            f"attention: mask is {mask.dtype.__name__}, but must be bool, and true where allowed. "
            "Convert one of 0s and 1s with td.asarray(mask, dtype=bool). A mask of floats is "
            "added to the scores, so its 0s would hide nothing."
        )
    geometry.require_integers(operation, lengths=lengths)
    _check_shapes(q, k, v, page_table is not None)
    batches, heads, queries, width = q.shape
    keys = k.shape[2]
    if page_table is None:
        k = broadcast(operation, "k", k, (batches, *k.shape[1:]))
        v = broadcast(operation, "v", v, (batches, *v.shape[1:]))
        k_scales, v_scales = (
            each and geometry.stretched(each, k.shape[:3]) for each in (k_scales, v_scales)
        )
    else:
        check_page_table(operation, page_table, batches)
        keys *= page_table.shape[1]
    if lengths and lengths.shape != (batches,):
        raise ArgumentError(
            f"attention: lengths has shape {lengths.shape}, but must be ({batches},) "
            f"for q {q.shape}."
        )
    mask = mask and broadcast(operation, "mask", mask, (batches, heads, queries, keys))
    shape = (batches, heads, queries, v.shape[3])
    out = geometry.result_for(operation, out, shape, geometry.float_result(q.dtype), out_dtype)
    geometry.require_floats(operation, out_dtype=out)
    accumulator = geometry.accumulator_for(q, k, v, out)
    if lse and not v.shape[3]:
        raise ArgumentError(f"attention: v is {v.shape}, but return_lse needs a D of at least 1.")
    window = window and min(window, max(keys, 1))
    inputs, added = (q, k, v, mask, page_table, lengths), (k_scales, v_scales, lse)
    problem = Attention(*inputs, out, causal, accumulator, *added, window, softcap)
    operands = (*inputs, *(added if extensions else ()), out)
    return CallSpec(out, operands, problem, numbers=(width**-0.5,))


def _check_shapes(q: Operand, k: Operand, v: Operand, paged: bool) -> None:
    if not len(q.shape) == len(k.shape) == len(v.shape) == 4:
        fault = "each must be (B, H, S, D)"
    elif k.shape[:3] != v.shape[:3]:
        fault = "k and v must agree on all but their last axis"
    elif q.shape[3] != k.shape[3]:
        fault = "q and k must agree on their last axis"
    elif not paged and k.shape[0] not in (1, q.shape[0]):
        fault = "k and v must have q's batch size, or 1"
    elif q.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        fault = "q's heads must be a multiple of k's"
    elif not q.shape[3] or max(q.shape[3], v.shape[3]) > _MAX_WIDTH:
        fault = f"a head's width must be from 1 to {_MAX_WIDTH}"
    else:
        return
    raise ArgumentError(f"attention: q is {q.shape}, k {k.shape} and v {v.shape}, but {fault}.")
