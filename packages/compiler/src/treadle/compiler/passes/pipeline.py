"""The passes that every kernel goes through before a backend sees it."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.passes.common.breaks import flatten_breaks
from treadle.compiler.passes.common.fragments import lower_fragments
from treadle.compiler.passes.common.refs import resolve_buffers
from treadle.compiler.passes.common.simplify import simplify


def prepare(kernel: ir.Kernel, keep_fragments: bool = False) -> ir.Kernel:
    """Verify a front end's kernel and reduce it to the form that backends take.

    Afterwards each address names a Buffer and no other ref is left, there is no Scope, a Break
    leaves only the innermost Loop, and every listed buffer and param is used. Matrix fragments
    have become ordinary arithmetic, unless they are to be kept.
    """
    ir.verify(kernel)
    kernel = simplify(flatten_breaks(kernel if keep_fragments else lower_fragments(kernel)))
    resolved = resolve_buffers(kernel)
    if resolved is not kernel:
        kernel = simplify(resolved)
    used = set(ir.expressions(kernel.body))
    return replace(
        kernel,
        buffers=tuple(buffer for buffer in kernel.buffers if buffer in used),
        params=tuple(param for param in kernel.params if param in used),
    )
