"""How the threads of a block are dealt into vectors."""

from __future__ import annotations

from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen.arithmetic import Arithmetic
from treadle_cpu.codegen.values import TRUE, Value, uniform
from treadle_cpu.target import Target

_MAX_ROWS = 4  # beyond this, a scalar for each row costs more than a vector
_SHORT_LOOP = 32  # operations


class Geometry(NamedTuple):
    """`pitch` is the slots given to each row of the block: its width, or more if it is padded."""

    block: tuple[int, int, int]
    lanes: int
    pitch: int
    joins: int = 0  # the most blocks that run as long rows, in loops of the kernel's own
    mask_type: ir.Type = ir.I32  # as wide as most that is compared and selected
    order: tuple[int, int, int] = (0, 1, 2)  # the user's axis for each of these

    @property
    def slots(self) -> int:
        return self.pitch * self.block[1] * self.block[2]

    @property
    def warps(self) -> int:
        return 1 if self.joins else -(-self.slots // self.lanes)

    @property
    def rows(self) -> int:
        """How many rows of a warp have scalars of their own."""
        rows, rest = divmod(self.lanes, self.pitch)
        return 1 if rest or rows > _MAX_ROWS else rows

    def threads(self, op: Arithmetic, slot: Value) -> tuple[list[Value], Value]:
        """The thread indices of a warp's lanes, and which lanes have a thread."""
        (width, height, depth), zero = self.block, uniform(ir.I32, 0)
        if self.joins:
            return [zero] * 3, TRUE
        x, row = slot, zero
        if height * depth > 1:
            x, row = op("rem", slot, self.pitch), op("div", slot, self.pitch)
        y, z = row, zero
        if depth > 1:
            y, z = op("rem", row, height), op("div", row, height)
        present = op("lt", slot, self.slots) if self.slots % self.lanes else TRUE
        if self.pitch != width:
            present = op("and", present, op("lt", x, width))
        return [x, y, z], present


def choose(kernel: ir.Kernel, target: Target) -> Geometry:
    """Real warps if the kernel can tell; else what suits the registers, with rows kept whole."""
    width, height, depth = kernel.block
    lanes, pitch = ir.WARP_SIZE, width
    if not sees_warps(kernel.body):
        lanes = lanes_for(kernel, target)
        if height * depth > 1:
            pitch = _power_of_two(width) if width < lanes else -(-width // lanes) * lanes
    return Geometry(kernel.block, min(lanes, _power_of_two(pitch * height * depth)), pitch)


def lanes_for(kernel: ir.Kernel, target: Target) -> int:
    """For a kernel that cannot tell where warps end."""
    if target.vector_bytes < 64:
        return 16
    return 64 if _waits_on_latency(kernel.body) else 32


def need_for_order(body: ir.Body) -> str | None:
    """Why the threads must run in their blocks, and those in turn, if they must."""
    if ir.holds(body, ir.Barrier) or any("shared" in b.space for b in ir.buffers(body)):
        return "the threads of a block work together"
    if sees_warps(body) or may_signal(body):
        return "its threads may depend on each other"
    return "it prints" if ir.holds(body, ir.Print) else None


def may_signal(body: ir.Body) -> bool:
    """Whether a thread may learn what another has done so far, other than at a barrier."""
    read = set(ir.expressions(body))
    return any(
        isinstance(stmt, ir.Fence)
        or ir.is_volatile(stmt)
        or (isinstance(stmt, ir.Atomic) and stmt.var in read)
        for stmt in ir.walk(body)
    )


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _waits_on_latency(body: ir.Body) -> bool:
    """Whether it is all short loops, whose steps leave the processor idle unless there are many."""
    loops = [stmt for stmt in ir.walk(body) if isinstance(stmt, ir.Loop)]
    meets = ir.holds(loops, ir.Barrier)
    return not meets and 0 < max((size(loop.body) for loop in loops), default=0) <= _SHORT_LOOP


def sees_warps(body: ir.Body) -> bool:
    return any(isinstance(stmt, ir.Warp) or ir.is_volatile(stmt) for stmt in ir.walk(body)) or any(
        isinstance(e, ir.Special) and e.name == "lane" for e in ir.expressions(body)
    )
