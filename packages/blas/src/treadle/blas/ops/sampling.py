"""Chooses the next tokens of a language model."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.blas import geometry
from treadle.blas.dispatch import CallSpec, call
from treadle.blas.problems import Operand
from treadle.core import ArgumentError
from treadle.runtime.internal import as_scalar, replayed

if TYPE_CHECKING:
    from treadle.runtime import Array

_MAX_TOKENS = 1 << 24
_WORD = (1 << 32) - 1
_NUMBER_TYPES = (np.float32, np.int32, np.float32, np.uint32, np.uint32, np.uint32)


def sample(
    logits: Any,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    step: Any = 0,
    out: Any = None,
) -> Array:
    """An int32 token for each row of `logits`, (..., V), drawn from softmax(logits / temperature).

    A `temperature` of 0 takes the first of the largest. `top_k` keeps the k likeliest tokens, and
    `top_p` then the fewest of those that hold that share of their probability.

    The draw is decided by `seed`, `step` and the row's index. `step` may be an array of one
    integer, which a graph reads at each replay. A NaN, or a row of -inf, is a KernelError.
    """
    temperature = geometry.finite("sample", "temperature", temperature)
    if temperature and not 1e-30 <= temperature <= 1e30:
        raise ArgumentError(
            f"sample: temperature is {temperature}, but must be 0, or from 1e-30 to 1e30."
        )
    top_k = _MAX_TOKENS if top_k is None else geometry.integer("sample", "top_k", top_k, 1)
    top_p = 1.0 if top_p is None else geometry.finite("sample", "top_p", top_p)
    if not 0 < top_p <= 1:
        raise ArgumentError(f"sample: top_p is {top_p}, but must be above 0 and at most 1.")
    seed = geometry.integer("sample", "seed", seed, 0, (1 << 64) - 1)
    steps = None
    if step is None or geometry.is_number(step):
        step = geometry.integer("sample", "step", step, 0, _WORD)
    else:
        steps, step = step, 0
    numbers = (temperature, min(top_k, _MAX_TOKENS), top_p, seed & _WORD, seed >> 32, step)
    return _sample(logits, steps, out, *(numbers if temperature else ()))


@partial(replayed, numbers=True)  # so that a new step or seed is no new call
def _sample(logits: Any, steps: Any, out: Any, *numbers: float) -> Array:
    scalars = tuple(map(as_scalar, numbers, _NUMBER_TYPES))
    return call(_describe, ("sample",), (logits, steps, out), scalars)


def _describe(
    operation: str, logits: Operand | None, steps: Operand | None, out: Operand | None
) -> CallSpec:
    from treadle.blas.portable.sampling import plan_sampling

    logits = geometry.required(operation, "logits", logits)
    geometry.require_floats(operation, logits=logits)
    geometry.require_integers(operation, step=steps, out=out)
    if not logits.shape or not 0 < logits.shape[-1] <= _MAX_TOKENS:
        raise ArgumentError(
            f"sample: logits has shape {logits.shape}, but must be (..., V) with V from 1 to "
            f"{_MAX_TOKENS}."
        )
    if steps and math.prod(steps.shape) != 1:
        raise ArgumentError(f"sample: step has shape {steps.shape}, but must have one element.")
    if out and np.dtype(out.dtype).itemsize < 4:
        raise ArgumentError(f"sample: out is {out.dtype.__name__}, but must have 32 or 64 bits.")
    result = geometry.result_for(operation, out, logits.shape[:-1], np.int32, None)
    operands = [logits, geometry.unsqueezed(result, -1)]
    axes = geometry.padded(geometry.merged_axes(result.shape, operands), 1, 2)
    rows, tokens = geometry.rebuilt(axes, operands, 1)
    run = plan_sampling(math.prod(result.shape), geometry.accumulator_for(logits))
    return CallSpec(result, (rows, steps and Operand((1,), (1,), steps.dtype), tokens), run)
