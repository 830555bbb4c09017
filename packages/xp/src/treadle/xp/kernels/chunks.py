"""How kernels that move elements in order divide their work."""

from __future__ import annotations

from typing import NamedTuple

from treadle.blas.kernels.blocks import WARP
from treadle.runtime import Runtime


class Workers(NamedTuple):
    """A block of `lanes` threads takes a chunk of `length` elements."""

    lanes: int
    length: int


SERIAL = Workers(1, 1 << 16)
WARPS = Workers(WARP, 1 << 12)


def workers_of(runtime: Runtime) -> Workers:
    """A CPU stores scattered elements one by one, so ranking them in vectors gains nothing."""
    return SERIAL if runtime.hardware_class == "cpu" else WARPS
