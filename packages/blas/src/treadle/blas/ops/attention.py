"""Scaled dot-product attention."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from treadle.blas import geometry
from treadle.blas.dispatch import Statement, call
from treadle.blas.geometry import broadcast
from treadle.blas.problems import Attention, Operand
from treadle.core import ArgumentError
from treadle.runtime.internal import replayed

if TYPE_CHECKING:
    from treadle.runtime import Array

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
    out: Any = None,
    out_dtype: Any = None,
) -> Array:
    """softmax(scale * q @ k.T + mask) @ v for (B, H, S, D) arrays, in memory linear in S.

    `k` and `v` may have fewer heads, each serving a run of q's. `causal` aligns the last query
    with the last key. A bool `mask` is True where allowed, and a float one is added. A query that
    sees no key gives zeros. `scale` is 1 / sqrt(D) by default.

    `lengths` (B,) limits each sequence's keys. With a `page_table` (B, pages), `k` and `v` are
    pools of shape (pool pages, heads, page size, D).
    """
    numbers = None if scale is None else (geometry.finite("attention", "scale", scale),)
    operands = (q, k, v, mask, page_table, lengths, out)
    return call(_state, ("attention", bool(causal), out_dtype), operands, numbers)


def _state(
    operation: str,
    causal: bool,
    out_dtype: Any,
    q: Operand | None,
    k: Operand | None,
    v: Operand | None,
    mask: Operand | None,
    page_table: Operand | None,
    lengths: Operand | None,
    out: Operand | None,
) -> Statement:
    if q is None or k is None or v is None:
        raise ArgumentError("attention: q, k and v must be arrays, not None.")
    geometry.require_floats(operation, q=q, k=k, v=v, out=out)
    if mask and mask.dtype.__name__ not in ("bool", *geometry.FLOATS):
        raise ArgumentError(
            f"attention: mask is {mask.dtype.__name__}, but must be bool, and true where allowed. "
            "Convert one of 0s and 1s with td.asarray(mask, dtype=bool). A mask of floats is "
            "added to the scores, so its 0s would hide nothing."
        )
    geometry.require_integers(operation, page_table=page_table, lengths=lengths)
    _check_shapes(q, k, v, page_table is not None)
    batches, heads, queries, width = q.shape
    keys = k.shape[2]
    if page_table is None:
        k = broadcast(operation, "k", k, (batches, *k.shape[1:]))
        v = broadcast(operation, "v", v, (batches, *v.shape[1:]))
    elif len(page_table.shape) != 2 or page_table.shape[0] != batches:
        raise ArgumentError(
            f"attention: page_table has shape {page_table.shape}, but must be ({batches}, pages) "
            f"for q {q.shape}."
        )
    else:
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
    problem = Attention(q, k, v, mask, page_table, lengths, out, causal, accumulator)
    return Statement(out, problem[:7], problem, numbers=(width**-0.5,))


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
