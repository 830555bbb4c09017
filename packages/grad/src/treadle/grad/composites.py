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
    if isinstance(weight, Array):
        return matmul(x, weight.T, **options)
    identity = xp.eye(x.shape[-1], dtype=x.dtype, device=x.runtime)
    return matmul(x, blas.linear(identity, weight, out_dtype=x.dtype), **options)


def batch_matmul(a: Array, b: Array, **options: Any) -> Array:
    return matmul(b, a.mT, **options)


def transpose(x: Array) -> Array:
    return x.mT


def _weights(scores: Array, axis: int) -> Array:
    """A softmax, but zeros where nothing is seen. The shift is rounded, and so a constant."""
    top = xp.ceil(xp.max(scores, axis=axis, keepdims=True))
    powers = xp.exp(scores - xp.where(xp.isfinite(top), top, 0))
    total = xp.sum(powers, axis=axis, keepdims=True)
    weights: Array = powers / xp.where(total > 0, total, 1)
    return weights


def softmax(x: Array, axis: int = -1) -> Array:
    return _weights(x, axis)


def rms_norm(x: Array, weight: Any = None, eps: float = 1e-5) -> Array:
    result: Array = x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + eps)
    return result if weight is None else result * weight


def layer_norm(x: Array, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    result = rms_norm(x - xp.mean(x, axis=-1, keepdims=True), weight, eps)
    return result if bias is None else result + bias


def attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    mask: Any = None,
    scale: float | None = None,
    lengths: Any = None,
    page_table: Any = None,
) -> Array:
    if page_table is not None:
        raise UnsupportedError("Paged attention has no derivative. Gather the pages first.")
    (_, heads, queries, width), keys = q.shape, k.shape[2]
    place = xp.arange(keys, device=q.runtime)
    ends = keys if lengths is None else xp.astype(lengths, xp.int32)[:, None, None, None]
    is_seen = place < ends
    if lengths is not None:  # later keys may hold anything
        k, v = (xp.where(is_seen.mT, each, 0) for each in (k, v))
    k, v = (xp.repeat(each, heads // each.shape[1], axis=1) for each in (k, v))
    scores = q @ k.mT * (width**-0.5 if scale is None else scale)
    if causal:
        is_seen = place <= xp.arange(-queries, 0, device=q.runtime)[:, None] + ends
    if mask is not None and mask.dtype == xp.bool:
        is_seen = is_seen & mask
    elif mask is not None:
        scores = scores + mask
    return xp.matmul(_weights(xp.where(is_seen, scores, -math.inf), -1), v)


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
}
