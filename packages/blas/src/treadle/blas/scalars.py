"""Scalar arguments, such as alpha and eps, that float32 cannot hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from treadle.blas.problems import Attention, Matmul, Normalize, Run
from treadle.blas.selection import Library
from treadle.compiler.ir.folding import fits_float32
from treadle.core import UnsupportedError

_SMALLEST = 2.0**-126  # that is normal
_LARGEST = 2.0**119  # which leaves room for a decoder's factor


def has_extreme(numbers: Iterable[float]) -> bool:
    for number in numbers:
        if type(number) is float and number and not _SMALLEST <= abs(number) <= _LARGEST:
            return True
    return False


def solve_extreme(library: Library, problem: Matmul | Attention | Normalize) -> tuple[str, Run]:
    """As `Library.solve`, for extreme numbers. The work is in float64 if the device has that."""
    provider, run = library.solve(
        problem._replace(accumulator=np.float64) if library.has_float64 else problem
    )

    def converted(number: float) -> Any:
        if library.has_float64:
            return np.float64(number)
        if isinstance(problem, Normalize) and 0 < number < _SMALLEST:
            return _SMALLEST  # as eps, it still keeps a row of zeros from being 0 / 0
        if fits_float32(number):
            return number
        raise UnsupportedError(
            f"The scalar {number} is beyond float32, and {library.device} has no float64. "
            "Move the arrays to a device that has, as with a.to('cpu')."
        )

    return provider, lambda *args: run(*(converted(a) if isinstance(a, float) else a for a in args))
