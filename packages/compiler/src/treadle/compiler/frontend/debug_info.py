"""What a backend needs to run a Python kernel from its own syntax, if `Signature.debug` asks."""

from __future__ import annotations

from dataclasses import dataclass, replace

from treadle.compiler import ir
from treadle.compiler.frontend.context import Context, Heap, Key
from treadle.compiler.frontend.values import Value
from treadle.compiler.language import Func
from treadle.compiler.source import Lowered


@dataclass(frozen=True, eq=False)
class DebugInfo:
    """A kernel's function, with what its lowering found out.

    `arguments` and their `heap` are valid after `prologue`. The backend may lower parts of the
    kernel again in `cx`: the messages and launch sites that it adds there are the kernel's too.
    """

    func: Func
    cx: Context
    prologue: ir.Body
    arguments: tuple[Value, ...]
    heap: Heap
    notes: dict[Key, Value]


def with_debug_info(lowered: Lowered, info: DebugInfo) -> Lowered:
    """Every argument stays bound, whatever the body comes down to."""
    kernel, cx = lowered.kernel, info.cx
    cx.notes, cx.b.messages = None, list(kernel.messages)
    for param in list(cx.params.values()):
        if param.field == "value":  # a weak number may yet be wanted in any precision
            for type in (ir.F32, ir.F64) if param.type.is_float else (ir.I32,):
                cx.param(param.name, type, param.arg)
    for array in cx.buffers:
        cx.param(f"{array.name}_size", cx.index, array.arg, "size")
    buffers = tuple(dict.fromkeys((*cx.buffers, *kernel.buffers)))
    params = tuple(dict.fromkeys((*cx.params.values(), *kernel.params)))
    return lowered._replace(
        kernel=replace(kernel, buffers=buffers, params=params, messages=cx.b.messages),
        relaunch=lowered.relaunch and lowered.relaunch._replace(sites=cx.sites),
        debug_info=info,
        keep=True,
    )
