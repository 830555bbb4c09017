"""Generates CUDA C++ or HIP."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING

from treadle.compiler import ir
from treadle.compiler.limits import require_within
from treadle.core import ceil_div
from treadle.cupy.device_code import REGULAR
from treadle.runtime.driver import Code, CodeGenerator, LocalMemoryError

if TYPE_CHECKING:
    from treadle.cupy.dialect import CudaLike

_PARAMETER_BYTES = 4096


class CudaLikeGenerator(CodeGenerator):
    static_shared_bytes: int | None = None
    """The most shared memory that a kernel may declare, if a launch can ask for more than that."""

    local_bytes: int
    """The most that a thread's arrays may take."""

    @abstractmethod
    def dialect(self, kernel: ir.Kernel) -> CudaLike: ...

    @abstractmethod
    def options(self, kernel: ir.Kernel) -> list[str]:
        """For the compiler, beyond those of every kernel."""

    def generate(self, kernel: ir.Kernel, aliases: tuple[int, ...]) -> Code:
        from treadle.compiler.cfamily import print_kernel

        source, moved = print_kernel(kernel, dialect := self.dialect(kernel)), 0
        if self.static_shared_bytes and source.shared_bytes > self.static_shared_bytes:
            kernel, moved = _shared_as_dynamic(kernel)
            source = print_kernel(kernel, dialect := self.dialect(kernel))
        size = 8 * len(kernel.buffers)
        for type in (*(param.type for param in kernel.params), ir.I32):
            size = (ceil_div(size, type.size) + 1) * type.size
        remedy = "Use fewer or smaller ones."
        require_within(kernel, "bytes of arguments", size, _PARAMETER_BYTES, remedy)
        what = "bytes of local arrays"
        require_within(kernel, what, source.local_bytes, self.local_bytes, remedy, LocalMemoryError)
        text, written = REGULAR + source.text, ir.written_buffers(kernel.body)
        arguments = [n for n, b in enumerate(kernel.buffers) if isinstance(b.arg, int)]
        apart = [
            (m, n) for m in dialect.read_only for n in arguments if kernel.buffers[n] in written
        ]
        aligned = _alignments(kernel, source.entry.body)
        info = {
            "entry": source.entry.name,
            "declared": source.shared_bytes,
            "moved": moved,
            "options": self.options(kernel),
            "phase": dialect.phase,
            "aligned": aligned,
            "apart": apart,
            "text": text if aligned or apart else "",
        }
        return Code(text, info, source.shared_bytes + moved)


def _alignments(kernel: ir.Kernel, printed: ir.Body) -> list[tuple[int, int]]:
    """The buffers that wide accesses take to be aligned, and to what."""
    from treadle.compiler.passes.common.hints import AsyncCopy
    from treadle.compiler.passes.lowering.wide_accesses import WideLoad, WideStore

    sizes: dict[int, int] = {}
    for stmt in ir.walk(printed):
        match stmt:
            case WideLoad(width=width) | WideStore(width=width):
                buffer = stmt.address.buffer
                size = width.size if width.is_aligned else width.unit.size
            case AsyncCopy():
                buffer, size = stmt.source.buffer, ir.U32.size
            case _:
                continue
        if buffer.space == "global" and size > buffer.element.size:
            number = kernel.buffers.index(buffer)
            sizes[number] = max(sizes.get(number, 0), size)
    return list(sizes.items())


def _shared_as_dynamic(kernel: ir.Kernel) -> tuple[ir.Kernel, int]:
    """Puts the shared arrays at the start of the dynamic shared memory. Gives their size too."""
    starts, size = {}, 0
    used = list(ir.buffers(kernel.body))
    for buffer in used:
        if buffer.space == "shared":
            starts[buffer] = size
            size += 16 * ceil_div(buffer.nbytes, 16)
    starts |= {buffer: size for buffer in used if buffer.space == "dynamic_shared"}
    whole = ir.Buffer("all_shared", "dynamic_shared", ir.U32)

    def move(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Load | ir.Store | ir.Atomic | ir.Prefetch):
            address = stmt.address
            if address.buffer in starts:
                offset = address.offset + starts[address.buffer]
                return (replace(stmt, address=address._replace(base=whole, offset=offset)),)
        return (stmt,)

    return replace(kernel, body=ir.rewrite(kernel.body, move)), size
