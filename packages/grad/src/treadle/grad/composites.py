"""blas's fused operations, each written again with simpler ones that a tape can follow."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from treadle import blas, xp
from treadle.core import UnsupportedError
from treadle.runtime import Array

_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: x if x > 0 else 0.0,
    "gelu": lambda x: 0.5 * x * math.erfc(x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x: (
        0.5 * x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    ),
    "silu": lambda x: 0.5 * x * (1 + math.tanh(0.5 * x)),
}
_fused: dict[object, Any] = {}


def _activated(x: Array, activation: Any) -> Array:
    if activation == "swiglu":
        half = x.shape[-1] // 2
        product: Array = _activated(x[..., :half], "silu") * x[..., half:]
        return product
    if activation not in _fused:
        _fused[activation] = blas.fuse(_ACTIVATIONS.get(activation, activation))
    result: Array = _fused[activation](x)
    return result


def _finished(
    product: Array,
    bias: Any = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    activation: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
    scale_out: Any = None,
    allow_tf32: bool = False,
) -> Array:
    for scale in (scale_a, scale_b):
        if isinstance(scale, Array) and scale.size != 1:
            raise UnsupportedError(
                "A product with scales by row has no derivative. Scale the operands instead."
            )
    for factor in (alpha, scale_a, scale_b):
        product = product if factor is None else product * _single(factor)
    product = product + c * float(beta) if c is not None and beta else product
    product = product if bias is None else product + bias
    product = product if activation is None else _activated(product, activation)
    return product if scale_out is None else product * _single(scale_out)


def _single(number: Any) -> Any:
    return number.reshape(()) if isinstance(number, Array) else number


def matmul(a: Array, b: Array, **options: Any) -> Array:
    return _finished(xp.matmul(a, b), **options)


def linear(x: Array, weight: Any, **options: Any) -> Array:
    if not isinstance(weight, Array):
        rows = blas.gather(weight, xp.arange(weight.shape[0], device=x.runtime))  # decodes them
        weight = xp.astype(rows, x.dtype, copy=False)
    return matmul(x, weight.T, **options)


def batch_matmul(a: Array, b: Array, **options: Any) -> Array:
    return matmul(b, a.mT, **options)


def transpose(x: Array) -> Array:
    return x.mT


def _powers(scores: Array, axis: int) -> tuple[Array, Array, Array]:
    """exp(scores - shift), its sum or else 1, and the shift, which is rounded and so a constant."""
    top = xp.ceil(xp.max(scores, axis=axis, keepdims=True))
    shift = xp.where(xp.isfinite(top), top, 0)
    powers = xp.exp(scores - shift)
    total = xp.sum(powers, axis=axis, keepdims=True)
    return powers, xp.where(total > 0, total, 1), shift


def _weights(scores: Array, axis: int) -> Array:
    """A softmax, but zeros where nothing is seen."""
    powers, total, _ = _powers(scores, axis)
    weights: Array = powers / total
    return weights


def softmax(x: Array, axis: int = -1) -> Array:
    return _weights(x, axis)


def rms_norm(x: Array, weight: Any = None, eps: float = 1e-5) -> Array:
    result: Array = x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + eps)
    return result if weight is None else result * weight


def layer_norm(x: Array, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    result = rms_norm(x - xp.mean(x, axis=-1, keepdims=True), weight, eps)
    return result if bias is None else result + bias


def attention(q: Array, k: Array, v: Array, v_scales: Any = None, **options: Any) -> Array:
    scores, is_seen = _scores(q, k, **options)
    return xp.matmul(_weights(scores, -1), _by_query_head(v, v_scales, is_seen, q.shape[1]))


def attention_lse(q: Array, k: Array, v: Array, v_scales: Any = None, **options: Any) -> Array:
    """The second result of `attention`. Its gradient is 0 where nothing is seen."""
    _, total, shift = _powers(_scores(q, k, **options)[0], -1)
    result: Array = (xp.log(total) + shift)[..., 0]
    return result


def _by_query_head(cache: Array, scales: Any, is_seen: Array, heads: int) -> Array:
    """Rows that no query sees may hold anything, and become zeros."""
    is_read = xp.any(is_seen, axis=-2)[..., None]
    cache = xp.where(is_read, cache, 0)
    if scales is not None:
        cache = xp.astype(cache, scales.dtype) * xp.where(is_read, scales[..., None], 0)
    return xp.repeat(cache, heads // cache.shape[1], axis=1)


def _scores(
    q: Array,
    k: Array,
    causal: bool = False,
    mask: Any = None,
    scale: float | None = None,
    lengths: Any = None,
    page_table: Any = None,
    k_scales: Any = None,
    window: int | None = None,
    softcap: float | None = None,
) -> tuple[Array, Array]:
    """The scores, which are -inf where hidden, and the keys that each query's position shows."""
    if page_table is not None:
        raise UnsupportedError("Paged attention has no derivative. Gather the pages first.")
    (_, heads, queries, width), keys = q.shape, k.shape[2]
    place = xp.arange(keys, device=q.runtime)
    ends = keys if lengths is None else xp.astype(lengths, xp.int32)[:, None, None, None]
    if causal or window:
        ends = xp.arange(1 - queries, 1, device=q.runtime)[:, None] + ends
    is_seen = place[None] < ends
    if window:
        is_seen = is_seen & (place >= ends - min(int(window), keys))
    k = _by_query_head(k, k_scales, is_seen, heads)
    scores = q @ k.mT * (width**-0.5 if scale is None else scale)
    if softcap:
        scores = xp.tanh(scores / float(softcap)) * float(softcap)
    if mask is not None:
        scores = xp.where(mask, scores, -math.inf) if mask.dtype == xp.bool else scores + mask
    return xp.where(is_seen, scores, -math.inf), is_seen


COMPOSITES: dict[object, Callable[..., Array]] = {
    blas.matmul: matmul,
    blas.linear: linear,
    blas.batch_matmul: batch_matmul,
    blas.batch_matmul_f8: batch_matmul,
    blas.transpose: transpose,
    blas.softmax: softmax,
    blas.rms_norm: rms_norm,
    blas.layer_norm: layer_norm,
    blas.attention: attention,
    attention_lse: attention_lse,
}
