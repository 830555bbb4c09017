"""softmax, layer_norm and rms_norm."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from treadle.blas import geometry
from treadle.blas.dispatch import CallSpec, call
from treadle.blas.problems import Normalize, Operand
from treadle.core import ArgumentError
from treadle.runtime.internal import replayed

if TYPE_CHECKING:
    from treadle.runtime import Array


@replayed
def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Array:
    """exp(x) over its sum along `axis`, without overflow."""
    return call(_describe, ("softmax", axis), (x, None, None, out), (0.0,))


@replayed
def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None
) -> Array:
    """(x - mean) / sqrt(variance + eps) * weight + bias, along the last axis."""
    return call(_describe, ("layer_norm", -1), (x, weight, bias, out), _eps("layer_norm", eps))


@replayed
def rms_norm(x: Any, weight: Any = None, eps: float = 1e-5, *, out: Any = None) -> Array:
    """x / sqrt(mean(x * x) + eps) * weight, along the last axis."""
    return call(_describe, ("rms_norm", -1), (x, weight, None, out), _eps("rms_norm", eps))


def _eps(operation: str, eps: float) -> tuple[float]:
    eps = geometry.finite(operation, "eps", eps)
    if eps < 0:
        raise ArgumentError(f"{operation}: eps is {eps}, but must not be negative.")
    return (eps,)


def _describe(
    kind: Literal["softmax", "layer_norm", "rms_norm"],
    axis: Any,
    x: Operand | None,
    weight: Operand | None,
    bias: Operand | None,
    out: Operand | None,
) -> CallSpec:
    x = geometry.required(kind, "x", x)
    geometry.require_floats(kind, x=x, weight=weight, bias=bias, out=out)
    axis = geometry.axis_index(kind, axis, x.shape)
    for name, operand in (("weight", weight), ("bias", bias)):
        if operand and operand.shape != x.shape[-1:]:
            raise ArgumentError(
                f"{kind}: {name} has shape {operand.shape}, but must be {x.shape[-1:]} "
                f"for x {x.shape}."
            )
    result = geometry.result_for(kind, out, x.shape, geometry.float_result(x.dtype), None)
    order = [*(i for i in range(len(x.shape)) if i != axis), axis]
    x = geometry.permuted(x, order)
    operands = [x, None, None, geometry.permuted(result, order)]
    loops, axes = geometry.split_axes(geometry.merged_axes(x.shape[:-1], operands), 2)
    source, _, _, target = geometry.rebuilt(geometry.padded(axes, 1, 4), operands, 1)
    problem = Normalize(source, weight, bias, target, kind, geometry.accumulator_for(x, result))
    return CallSpec(result, problem[:4], problem, loops, in_place=(0,))
