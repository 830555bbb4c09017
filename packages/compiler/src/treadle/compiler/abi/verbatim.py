"""A CUDA C++ kernel that has no IR, for a backend that has a CUDA compiler of its own."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from treadle.compiler import ir


class Piece(NamedTuple):
    """A number or pointer within a C++ parameter. Bytes that no piece covers are zero."""

    parameter: int
    offset: int
    type: str  # a dtype's name, or "pointer"
    number: int  # among the kernel's params, or for a pointer, its buffers


class Verbatim(NamedTuple):
    """What to compile, and how to call it. `refusal` says why it could not be lowered."""

    text: bytes
    path: str
    options: tuple[str, ...]
    expression: str
    sizes: tuple[int, ...]
    pieces: tuple[Piece, ...]
    refusal: str


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class VerbatimKernel(ir.Kernel):
    """Its body is never run: it only tells the runtime what is read and written."""

    verbatim: Verbatim


def verbatim_kernel(
    verbatim: Verbatim,
    block: tuple[int, int, int],
    buffers: tuple[ir.Buffer, ...],
    params: tuple[ir.Param, ...],
) -> VerbatimKernel:
    """Every buffer counts as read and written, since C++ may cast `const` away."""
    b, zero = ir.Builder(), ir.const(ir.I32, 0)
    # The cache's key comes from the body, so the body must differ whenever the source does.
    digest = hashlib.sha256(ascii(verbatim).encode()).digest()
    for buffer in (ir.Buffer("digest", "constant", ir.U8, len(digest), data=digest), *buffers):
        byte = b.load(ir.U8, ir.Address(buffer, zero, 1), volatile=True)
        if buffer in buffers:
            b.emit(ir.Store(ir.Address(buffer, zero, 1), byte, volatile=True))
    sink = ir.Address(ir.Buffer("sink", "shared", ir.U64, 1), zero, 8)
    b.emit(*(ir.Store(sink, param, volatile=True) for param in params))
    name = verbatim.expression
    return VerbatimKernel(name, block, buffers, params, b.body(), verbatim=verbatim)
