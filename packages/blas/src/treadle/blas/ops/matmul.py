"""matmul, linear and the batched forms."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from treadle.blas.dispatch import call
from treadle.blas.geometry import finite, is_number
from treadle.blas.ops.matmul_problem import describe_matmul
from treadle.blas.weights import Weight
from treadle.core import ArgumentError
from treadle.runtime.internal import refuse_replay, replayed

if TYPE_CHECKING:
    from treadle.compiler import Func
    from treadle.runtime import Array


class _Default(float):
    """A default that can be told from the same number, given."""


_NO_BETA = _Default(0.0)


@replayed
def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = _NO_BETA,
    activation: str | Func | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    scale_out: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    allow_tf32: bool = False,
) -> Array:
    """activation(alpha * a @ b + beta * c + bias), batched and broadcast as in NumPy.

    `c` needs a `beta`, which is 0 by default; without one, the call warns.
    `activation` is "relu", "gelu", "gelu_tanh", "silu", "swiglu" or a `@td.func` of one value.
    `scale_a` (one, or one for each row of `a`) and `scale_b` (one, or one for each column of `b`)
    dequantise. `scale_out` multiplies the result; a cast to FP8 saturates.
    """
    options = ("matmul", activation, out_dtype, allow_tf32)
    return _product(options, a, b, bias, c, alpha, beta, scale_a, scale_b, scale_out, out)


@replayed
def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = _NO_BETA,
    activation: str | Func | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    scale_out: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    allow_tf32: bool = False,
) -> Array:
    """`matmul(x, weight.T)`, for an (N, K) array or the result of `pack` or `quantize`."""
    options = ("linear", activation, out_dtype, allow_tf32)
    return _product(options, x, weight, bias, c, alpha, beta, scale_a, scale_b, scale_out, out)


@replayed
def batch_matmul(a: Any, b: Any, **options: Any) -> Array:
    """The (B, N, M) product of `a` (B, M, K) and `b` (B, N, K), as cuBLASLt wrappers lay it out.

    It takes the keywords of `matmul`. `bias` has length M, and each scale is by its operand's row.
    """
    return _batched("batch_matmul", a, b, **options)


@replayed
def batch_matmul_f8(a: Any, b: Any, scale_a: Any, scale_b: Any, **options: Any) -> Array:
    """`batch_matmul` for FP8 operands. The result is bfloat16 unless another type is asked for."""
    return _batched("batch_matmul_f8", a, b, scale_a=scale_a, scale_b=scale_b, **options)


def _batched(
    operation: str,
    a: Any,
    b: Any,
    /,
    *,
    bias: Any = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = _NO_BETA,
    activation: str | Func | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    scale_out: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    allow_tf32: bool = False,
) -> Array:
    options = (operation, activation, out_dtype, allow_tf32)
    return _product(options, a, b, bias, c, alpha, beta, scale_a, scale_b, scale_out, out)


def _scaled(operation: str, alpha: float, name: str, scale: Any) -> float:
    return finite(operation, "alpha times the scales", alpha * finite(operation, name, scale))


def _product(
    options: tuple[Any, ...],
    a: Any,
    b: Any,
    bias: Any,
    c: Any,
    alpha: float,
    beta: float,
    scale_a: Any,
    scale_b: Any,
    scale_out: Any,
    out: Any,
) -> Array:
    operation = options[0]
    if beta is _NO_BETA:
        beta = 0.0
        if c is not None:
            refuse_replay()
            warnings.warn(
                f"{operation}: c is not added, since beta is 0 by default. Pass beta=1 to add it.",
                RuntimeWarning,
                stacklevel=5 if operation.startswith("batch") else 4,
            )
    alpha, beta, gain = finite(operation, "alpha", alpha), finite(operation, "beta", beta), 1.0
    stored = group_scales = zero_points = None
    if scale_a is not None and is_number(scale_a):
        alpha, scale_a = _scaled(operation, alpha, "scale_a", scale_a), None
    if scale_b is not None and is_number(scale_b):
        alpha, scale_b = _scaled(operation, alpha, "scale_b", scale_b), None
    if scale_out is not None and is_number(scale_out):
        gain, scale_out = finite(operation, "scale_out", scale_out), None
    if isinstance(b, Weight):
        if operation != "linear":
            raise ArgumentError(
                f"{operation}: b is {b!r}, which only linear takes. Use linear(a, b) for a @ b.T."
            )
        stored, b, group_scales, zero_points, row_scales = b._parts
        if row_scales is not None:
            if scale_b is not None:
                raise ArgumentError(
                    "linear: weight is quantised and has scales of its own, so scale_b must be "
                    "a number or None."
                )
            scale_b = row_scales
    elif operation.startswith("batch"):
        a, b, scale_a, scale_b = b, a, scale_b, scale_a
    operands = (a, b, group_scales, zero_points, bias, c, scale_a, scale_b, scale_out, out)
    return call(describe_matmul, (*options, stored, beta != 0), operands, (alpha, beta, gain))
