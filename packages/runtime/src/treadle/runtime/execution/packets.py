"""A launch as bytes, for a scheduler that runs in native code."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.compiler import ir

if TYPE_CHECKING:
    from treadle.runtime.execution.events import Event
    from treadle.runtime.execution.programs import Binary

# The grid, the bytes of dynamic shared memory, a gap for the scheduler, and where prints go, or 0.
SHAPE = struct.Struct("=4i16xQ")

PARAM_FORMATS = {
    ir.I32: "i4x",
    ir.U32: "I4x",
    ir.I64: "q",
    ir.U64: "Q",
    ir.F32: "f4x",
    ir.F64: "d",
}


class Packet(NamedTuple):
    """`submit` does `StreamQueue.launch`, given what `format` packs with this `header`."""

    submit: Callable[[bytes], int]
    format: struct.Struct
    header: bytes


class Route(NamedTuple):
    """What a stream needs beside a packet. It picks from the allocations given."""

    submit: Callable[[bytes], int]
    binary: Binary
    pick_reads: Callable[[Sequence[Any]], Sequence[Any]]
    pick_writes: Callable[[Sequence[Any]], Sequence[Any]]
    # Serves for all work that ends at once, if nobody will read its event.
    done: Event | None = None


def packet_format(header_bytes: int, buffers: int, params: Sequence[ir.Type]) -> struct.Struct:
    """Packs `StreamQueue.handle`, the header, a packed `SHAPE`, each address and each param."""
    formats = "".join(PARAM_FORMATS[type] for type in params)
    return struct.Struct(f"=Q{header_bytes}s{SHAPE.size}s{buffers}Q{formats}")
