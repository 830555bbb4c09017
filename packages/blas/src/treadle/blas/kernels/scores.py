"""What masks and causality do to the scores of attention."""

import math
from typing import Any

from numpy import bool_

from treadle.blas.problems import Attention, Run
from treadle.compiler import func
from treadle.compiler.language import ops


def with_extensions(run: Run, problem: Attention) -> Run:
    """`run` always takes the extensions' arrays, and ends with the window and the soft cap."""
    missing = () if problem.extensions else (None, None, None)
    return lambda *given: run(*given[:6], *missing, *given[6:], problem.window, problem.softcap)


@func
def visible_keys(query: Any, queries: Any, keys: Any, causal: Any) -> Any:
    """How many keys a query sees, which may be negative. The last query sees them all."""
    return keys - (queries - 1 - query) if causal else keys


@func
def first_key(visible: Any, window: Any) -> Any:
    """The first that a query sees, if its `visible_keys` are these."""
    return 0 if window is None else max(visible - window, 0)


@func
def capped(score: Any, softcap: Any) -> Any:
    if softcap is None:
        return score
    else:
        return score.dtype(softcap) * math.tanh(score * (1 / score.dtype(softcap)))


@func
def masked(score: Any, entry: Any, mask_dtype: Any) -> Any:
    if mask_dtype == bool_:
        return ops.select(bool(entry), score, score.dtype(-math.inf))
    else:
        return score + score.dtype(entry)


@func
def finite_or_zero(top: Any) -> Any:
    """What to subtract from a row's scores, so that a row with no visible key weighs nothing."""
    return ops.select(top > -math.inf, top, top.dtype(0))


@func
def next_top(previous: Any, top: Any, period: Any) -> Any:
    """What to measure weights against, now that the largest score is `top`.

    Each change rounds all earlier sums, so over many keys it waits for a rise of 1.
    """
    return ops.select(top > previous + 1, top, previous) if period else top


def key_room(problem: Attention) -> int:
    """The most keys that a sequence can have."""
    return problem.k.shape[2] * (problem.page_table.shape[1] if problem.page_table else 1)
