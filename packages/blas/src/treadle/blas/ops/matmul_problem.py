"""Checks a product's operands, and reduces them to a `Matmul` problem."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treadle.blas import geometry
from treadle.blas.dispatch import CallSpec
from treadle.blas.geometry import Axis, broadcast, stretched, swapped, unsqueezed
from treadle.blas.problems import Encoding, Matmul, Operand
from treadle.blas.weights import Stored
from treadle.compiler import Func
from treadle.core import ArgumentError

# What the caller knows the problem's a, b, scale_a and scale_b as.
_NAMES = {
    "matmul": ("a", "b", "scale_a", "scale_b"),
    "linear": ("x", "weight", "scale_a", "scale_b"),
    "batch_matmul": ("b", "a", "scale_b", "scale_a"),
    "batch_matmul_f8": ("b", "a", "scale_b", "scale_a"),
}
_C = 5  # its place among the operands


def describe_matmul(
    operation: str,
    activation: Any,
    out_dtype: Any,
    allow_tf32: bool,
    stored: Stored | None,
    reads_c: bool,
    a: Operand | None,
    b: Operand | None,
    group_scales: Operand | None,
    zero_points: Operand | None,
    bias: Operand | None,
    c: Operand | None,
    scale_a: Operand | None,
    scale_b: Operand | None,
    scale_out: Operand | None,
    out: Operand | None,
) -> CallSpec:
    a_name, b_name, scale_a_name, scale_b_name = _NAMES[operation]
    if a is None or b is None:
        raise ArgumentError(f"{operation}: {a_name} and {b_name} must be arrays, not None.")
    function = _activation(operation, activation)
    gated = activation == "swiglu"
    quantized = stored is not None and stored.quantized
    floats = {a_name: a, b_name: None if quantized else b, scale_a_name: scale_a}
    floats |= {scale_b_name: scale_b, "bias": bias, "c": c, "scale_out": scale_out, "out": out}
    geometry.require_floats(operation, **floats)
    if reads_c and c is None:
        raise ArgumentError(f"{operation}: beta is not 0, so c must be given.")

    as_stored = b
    if stored:
        b = Operand(stored.shape, (0, 0), a.dtype if quantized else b.dtype)
    described = " and ".join(sorted([f"{a_name} {a.shape}", f"{b_name} {b.shape}"]))
    _check_operands(operation, a, b, described)
    a_is_vector, b_is_vector = len(a.shape) == 1, len(b.shape) == 1
    a = unsqueezed(a, -2) if a_is_vector else a
    b = unsqueezed(b, -1) if b_is_vector else b if operation == "matmul" else swapped(b)
    (m, k), n = a.shape[-2:], b.shape[-1]
    if b.shape[-2] != k:
        raise ArgumentError(
            f"{operation}: {described} must agree on K, but {a_name} has {k} and {b_name} "
            f"has {b.shape[-2]}."
        )
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ArgumentError(
            f"{operation}: the batch axes of {described} do not broadcast."
        ) from None
    if gated and (n % 2 or b_is_vector):
        raise ArgumentError(f"{operation}: swiglu halves N, but {described} give an odd N of {n}.")

    def shape_of(columns: int) -> tuple[int, ...]:
        return (*batch, *(m,) * (not a_is_vector), *(columns,) * (not b_is_vector))

    def as_matrices(operand: Operand) -> Operand:
        operand = unsqueezed(operand, -1) if b_is_vector else operand
        return unsqueezed(operand, -2) if a_is_vector else operand

    dtype = geometry.float_result(a.dtype, b.dtype)
    result = geometry.result_for(operation, out, shape_of(n // (1 + gated)), dtype, out_dtype)
    geometry.require_floats(operation, out_dtype=result)
    bias = bias and as_matrices(broadcast(operation, "bias", bias, shape_of(n)))
    c = c and as_matrices(broadcast(operation, "c", c, shape_of(n)))
    if scale_a:
        scale_a = _row_scales(operation, scale_a_name, scale_a, a.shape[:-1], (*batch, m), False)
    if scale_b:
        own, across = (*b.shape[:-2], n), operation == "matmul"
        scale_b = swapped(_row_scales(operation, scale_b_name, scale_b, own, (*batch, n), across))
        scale_b = stretched(scale_b, (*batch, m, n))
    if scale_out and math.prod(scale_out.shape) != 1:
        raise ArgumentError(
            f"{operation}: scale_out has shape {scale_out.shape}, but is one value."
        )

    # Where b is the same for neighbouring items, their rows join into one taller matrix.
    b = broadcast(operation, b_name, b, (*batch, k, n))
    b_by_row = Operand((*batch, m, n), (*b.strides[:-2], 0, b.strides[-1]), b.dtype)
    operands = [stretched(a, (*batch, m, k)), b_by_row, None, None, bias, c if reads_c else None]
    operands += [scale_a, scale_b, None, as_matrices(result)]
    axes = geometry.merged_axes((*batch, m), operands)
    rows = axes.pop() if axes and not axes[-1].strides[1] else Axis(1, (0,) * len(operands))
    loops, axes = geometry.split_axes(axes, 2)
    axes = geometry.padded(axes, 2, len(operands)) if axes else axes
    a, by_row, _, _, bias, c, scale_a, scale_b, _, target = geometry.rebuilt(
        [*axes, rows], operands, 1
    )
    assert a is not None
    b = Operand((*by_row.shape[:-2], k, n), (*by_row.strides[:-2], *b.strides[-2:]), b.dtype)

    a_transposed = a.strides[-2] == 1 != a.strides[-1] and min(a.shape[-2:]) > 1
    encoding = Encoding(transposed=k > 1 and b.strides[-2] == 1 and (b.strides[-1] != 1 or n == 1))
    if stored:
        b, encoding = as_stored, stored.encoding
    elif encoding.transposed:
        b = swapped(b)
    problem = Matmul(
        swapped(a) if a_transposed else a,
        b,
        group_scales,
        zero_points,
        _as_vector(bias),
        c,
        _as_vector(scale_a),
        _as_vector(scale_b),
        scale_out and Operand((1,), (1,), scale_out.dtype),
        target,
        batches=math.prod(target.shape[:-2]),
        m=rows.extent,
        n=n,
        k=k,
        a_transposed=a_transposed,
        encoding=encoding,
        accumulator=geometry.accumulator_for(a, b, target),
        activation=function,
        activation_name=activation if isinstance(activation, str) else None,
        gated=gated,
        allow_tf32=bool(allow_tf32),
    )
    return CallSpec(result, problem[:10], problem, loops, in_place=(_C,))


def _activation(operation: str, activation: Any) -> Func | None:
    if activation is None or isinstance(activation, Func):
        return activation
    from treadle.blas.kernels.activations import ACTIVATIONS

    if activation not in ACTIVATIONS:
        raise ArgumentError(
            f"{operation}: activation is {activation!r}, but must be one of "
            f"{', '.join(ACTIVATIONS)}, or a function decorated with @td.func."
        )
    return ACTIVATIONS[activation]


def _check_operands(operation: str, a: Operand, b: Operand, described: str) -> None:
    if operation == "matmul" and not (a.shape and b.shape):
        raise ArgumentError(f"matmul: {described} must each have at least one axis.")
    if operation == "linear" and not (a.shape and len(b.shape) == 2):
        raise ArgumentError(f"linear: {described} must be (N, K) and (..., K).")
    if operation.startswith("batch") and not len(a.shape) == len(b.shape) == 3:
        raise ArgumentError(f"{operation}: {described} must be (B, M, K) and (B, N, K).")
    if operation.endswith("f8") and not all(x.dtype.__name__.startswith("float8") for x in (a, b)):
        raise ArgumentError(
            f"{operation}: a is {b.dtype.__name__} and b is {a.dtype.__name__}, but both must be "
            "float8_e4m3fn or float8_e5m2. batch_matmul takes the other types."
        )


def _row_scales(
    operation: str,
    name: str,
    scale: Operand,
    own_rows: tuple[int, ...],
    rows: tuple[int, ...],
    across: bool,
) -> Operand:
    """As (*rows, 1). It may lack that last axis, or if `across` have it second last."""
    if math.prod(scale.shape) == 1:
        return Operand((*rows, 1), (0,) * (len(rows) + 1), scale.dtype)
    readings = [unsqueezed(scale, -1)]
    if len(scale.shape) > 1:
        kept = [swapped(scale)] if across else [scale, swapped(scale)][: 2 if len(rows) == 1 else 1]
        readings = readings + kept if scale.shape == own_rows else kept + readings
    for reading in readings:
        if found := stretched(reading, (*rows, 1)):
            return found
    raise ArgumentError(
        f"{operation}: {name} has shape {scale.shape}, but must be one value, or one for each "
        f"{'column' if across else 'row'} of its operand: shape {own_rows}."
    )


def _as_vector(operand: Operand | None) -> Operand | None:
    """Just its first row, if all rows are the same."""
    if operand is None or any(operand.strides[:-1]):
        return operand
    if operand.strides[-1] == 0 or operand.shape[-1] == 1:
        return Operand((1,), (1,), operand.dtype)
    return Operand(operand.shape[-1:], operand.strides[-1:], operand.dtype)
