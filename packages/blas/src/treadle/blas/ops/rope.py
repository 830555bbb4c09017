"""Rotary position embedding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from treadle.blas import geometry
from treadle.blas.dispatch import CallSpec, call
from treadle.blas.problems import Operand
from treadle.core import ArgumentError
from treadle.runtime.internal import replayed

if TYPE_CHECKING:
    from treadle.runtime import Array

_MAX_WIDTH = 4096  # the frequencies are compiled in


@replayed
def rope(
    x: Any, positions: Any, base: float = 10000.0, interleaved: bool = False, out: Any = None
) -> Array:
    """Turns pair i of each row of `x`, (..., S, D), by the angle position * base ** (-2 i / D).

    Pair i is columns i and i + D / 2, or 2 i and 2 i + 1 if `interleaved`. `positions` holds
    integers, and is (S,), or (B, S) if `x` is (B, H, S, D). `out` may be `x`.
    """
    options = ("rope", geometry.finite("rope", "base", base), bool(interleaved))
    return call(_describe, options, (x, positions, out), ())


def checked_positions(operation: str, positions: Operand | None, shape: tuple[int, ...]) -> Operand:
    """The positions of the rows of an array of this shape, as (S,) or (B, S)."""
    positions = geometry.required(operation, "positions", positions)
    geometry.require_integers(operation, positions=positions)
    allowed = [shape[-2:-1], *([(shape[0], shape[2])] if len(shape) == 4 else [])]
    if positions.shape not in allowed:
        raise ArgumentError(
            f"{operation}: positions has shape {positions.shape}, but must be "
            f"{' or '.join(map(str, allowed))} for the rows of {shape}."
        )
    return positions


def _describe(
    operation: str,
    base: float,
    interleaved: bool,
    x: Operand | None,
    positions: Operand | None,
    out: Operand | None,
) -> CallSpec:
    from treadle.blas.portable.rope import plan_rope

    x = geometry.required(operation, "x", x)
    geometry.require_floats(operation, x=x, out=out)
    if len(x.shape) < 2 or x.shape[-1] % 2 or x.shape[-1] > _MAX_WIDTH:
        raise ArgumentError(
            f"rope: x has shape {x.shape}, but must be (..., S, D) with an even D of at most "
            f"{_MAX_WIDTH}."
        )
    if base < 1:
        raise ArgumentError(f"rope: base is {base}, but must be at least 1.")
    positions = checked_positions(operation, positions, x.shape)
    result = geometry.result_for(operation, out, x.shape, geometry.float_result(x.dtype), None)
    source, target, loops = x, result, list[geometry.Axis]()
    if len(x.shape) != 4:
        operands = [x, None, result]
        loops, axes = geometry.split_axes(geometry.merged_axes(x.shape[:-2], operands), 2)
        source, _, target = geometry.rebuilt(geometry.padded(axes, 2, 3), operands, 2)
    positions = geometry.broadcast(operation, "positions", positions, source.shape[::2])
    run = plan_rope(source, base, interleaved, geometry.accumulator_for(x, result))
    return CallSpec(result, (source, positions, target), run, loops, in_place=(0,))
