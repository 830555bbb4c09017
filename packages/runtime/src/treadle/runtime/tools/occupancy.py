"""`td.occupancy`: how many blocks one multiprocessor of a GPU holds at once."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

from treadle.core import ArgumentError, Dim3, ceil_div

_KIB = 1024
_MOST_THREADS = 1024
_QUARTERS = 4  # a multiprocessor's schedulers, each with registers of its own


class _Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_bytes: int
    shared_step: int = 128
    shared_reserved: int = _KIB  # taken by the system, for each block
    warp_size: int = 32
    registers: int = 512  # for each lane of a quarter
    most_registers: int = 255
    lone_warp_blocks: int | None = None  # where blocks of one warp have a limit of their own


_CDNA = _Multiprocessor(32, 16, 64 * _KIB, 512, 0, 64, 512, 512, lone_warp_blocks=32)
ARCHITECTURES = {
    "sm_75": _Multiprocessor(32, 16, 64 * _KIB, 256, 0),
    "sm_80": _Multiprocessor(64, 32, 164 * _KIB),
    "sm_86": _Multiprocessor(48, 16, 100 * _KIB),
    "sm_87": _Multiprocessor(48, 16, 164 * _KIB),
    "sm_89": _Multiprocessor(48, 24, 100 * _KIB),
    "sm_90": _Multiprocessor(64, 32, 228 * _KIB),
    "sm_100": _Multiprocessor(64, 32, 228 * _KIB),
    "sm_103": _Multiprocessor(64, 32, 228 * _KIB),
    "sm_120": _Multiprocessor(48, 24, 100 * _KIB),
    "gfx90a": _CDNA,
    "gfx942": _CDNA,
}


@dataclass(frozen=True)
class Occupancy:
    """What one multiprocessor holds. `limits` has the blocks that each resource alone allows.

    `best_block` is the largest block size that keeps the most threads resident, given the same
    registers and shared bytes. It is 0 if no block fits.
    """

    arch: str
    block: int
    blocks: int
    warps: int
    occupancy: float
    limited_by: tuple[str, ...]
    limits: dict[str, int]
    best_block: int
    best_occupancy: float

    def __str__(self) -> str:
        allowed = ", ".join(f"{name} {count}" for name, count in self.limits.items())
        return (
            f"{self.arch}, {self.block} threads a block\n"
            f"  blocks a multiprocessor  {self.blocks}\n"
            f"  occupancy                {self.occupancy:.1%} ({self.warps} warps)\n"
            f"  limited by               {' and '.join(self.limited_by)}\n"
            f"  blocks allowed by        {allowed}\n"
            f"  best block size          {self.best_block} ({self.best_occupancy:.1%})"
        )


def occupancy(arch: str, *, block: Any, registers: int, shared_bytes: int = 0) -> Occupancy:
    """For a kernel with this many registers a thread, and static and dynamic shared bytes."""
    name = str(arch).lower()
    name = name.rstrip("af") if name.startswith("sm_") else name  # sm_90a is an sm_90
    if name not in ARCHITECTURES:
        raise ArgumentError(f"arch is {arch!r}, but must be one of {', '.join(ARCHITECTURES)}.")
    unit = ARCHITECTURES[name]
    threads = _within("The block's size", Dim3.of(block, "block").size, 1, _MOST_THREADS)
    registers = _within("registers", registers, 0, unit.most_registers)
    shared_bytes = _within("shared_bytes", shared_bytes, 0, 2**31 - 1)

    def resident(size: int) -> int:
        return size * min(_limits(unit, size, registers, shared_bytes).values())

    limits = _limits(unit, threads, registers, shared_bytes)
    blocks = min(limits.values())
    warps = blocks * ceil_div(threads, unit.warp_size)
    best = max(range(_MOST_THREADS, 0, -unit.warp_size), key=resident)
    return Occupancy(
        name,
        threads,
        blocks,
        warps,
        warps / unit.warps,
        tuple(resource for resource, count in limits.items() if count == blocks),
        limits,
        best if resident(best) else 0,
        resident(best) / (unit.warps * unit.warp_size),
    )


def _limits(unit: _Multiprocessor, threads: int, registers: int, shared: int) -> dict[str, int]:
    warps = ceil_div(threads, unit.warp_size)
    limits = {"warps": unit.warps // warps}
    if registers:
        limits["registers"] = _QUARTERS * (unit.registers // _rounded(registers, 8)) // warps
    if taken := _rounded(shared + unit.shared_reserved, unit.shared_step):
        limits["shared memory"] = unit.shared_bytes // taken
    return limits | {"blocks": (warps == 1 and unit.lone_warp_blocks) or unit.blocks}


def _rounded(count: int, step: int) -> int:
    return count + -count % step


def _within(what: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
        raise ArgumentError(f"{what} is {value!r}, but must be an integer from {low} to {high}.")
    return operator.index(value)
