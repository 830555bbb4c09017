"""What the generator and the driver agree on. It imports neither passes nor wgpu."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

MAX_PARAM_BYTES = 4096
DYNAMIC_SHARED = "const dynamic_shared_bytes = {};"  # the driver sets it for each pipeline


@dataclass(frozen=True, kw_only=True)
class Features:
    """What generated code may use. The defaults are what standard WebGPU promises."""

    int64: bool = False
    float64: bool = False
    atomics64: bool = False
    float_atomics: bool = False
    subgroup_size: int | None = None  # if it is the same for all shaders
    strong_cas: bool = False  # compare-and-swap never fails without cause
    fused_fma: bool = False
    nan_comparisons: bool = False  # the compiler never assumes that compared floats are numbers
    immediate_bytes: int = 0
    storage_bindings: int = 8


# Where a field of the `params` struct gets its value. A `start` is where a buffer begins in its
# binding, in units of the field's third item, in bytes. `first_block` is of the dispatch.
Source = Literal["param", "start", "grid_dim", "first_block", "shared_bytes", "zero"]


class Info(TypedDict):
    """`Code.info`. The bindings are: the groups, the constants if any, the params if uniform."""

    groups: Sequence[Sequence[int]]  # for each binding, the kernel's buffers that share it
    bindings: Sequence[str]  # "read", "read_write" or "uniform"
    constants: str  # in base 64
    fields: Sequence[tuple[Source, int, int]]  # source, which one, unit
    format: str  # of the fields, for `struct`
    dynamic_shared: bool
    shared_bytes: int  # static


def round_up(nbytes: int, unit: int) -> int:
    return -(-nbytes // unit) * unit
