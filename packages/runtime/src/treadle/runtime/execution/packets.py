"""A launch as bytes, for a scheduler that runs in native code."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from treadle.compiler import ir

SHAPE = struct.Struct("=4i")  # the grid, and the bytes of dynamic shared memory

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


def packet_format(header_bytes: int, buffers: int, params: Sequence[ir.Type]) -> struct.Struct:
    """Packs `StreamQueue.handle`, the header, a packed `SHAPE`, the address of the output of
    prints or 0, each buffer's address and each param. The gap is the scheduler's to use.
    """
    formats = "".join(PARAM_FORMATS[type] for type in params)
    return struct.Struct(f"=Q{header_bytes}s{SHAPE.size}s16xQ{buffers}Q{formats}")
