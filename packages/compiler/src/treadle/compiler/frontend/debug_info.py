"""What a backend needs to run a Python kernel from its own syntax, if `Signature.debug` asks."""

from __future__ import annotations

from dataclasses import dataclass, replace

from treadle.compiler import ir
from treadle.compiler.frontend.context import Context, Key
from treadle.compiler.frontend.values import Value
from treadle.compiler.language import Func


@dataclass(frozen=True, eq=False)
class DebugInfo:
    """A kernel's function, with what its lowering found out.

    `arguments` are valid after `prologue`. The backend may lower parts of the kernel again in `cx`:
    the messages and launch sites that it adds there are the kernel's too.
    """

    func: Func
    cx: Context
    prologue: ir.Body
    arguments: tuple[Value, ...]
    notes: dict[Key, Value]


def with_script(kernel: ir.Kernel, script: DebugInfo) -> ir.Kernel:
    """Every argument stays bound, and the launch may fail, whatever the body comes down to."""
    cx = script.cx
    cx.notes, cx.b.messages = None, list(kernel.messages)
    for param in list(cx.params.values()):
        if param.field == "value":  # a weak number may yet be wanted in any precision
            for type in (ir.F32, ir.F64) if param.type.is_float else (ir.I32,):
                cx.param(param.name, type, param.arg)
    for array in cx.buffers:
        cx.param(f"{array.name}_size", cx.index, array.arg, "size")
    buffers = tuple(dict.fromkeys((*cx.buffers, *kernel.buffers)))
    params = tuple(dict.fromkeys((*cx.params.values(), *kernel.params)))
    with cx.b.collect() as uses:
        cx.b.check(ir.op("gt", ir.Special("grid_dim"), 0), "the grid is empty")
        for buffer in buffers:
            cx.b.emit(ir.Prefetch(ir.Address(buffer, cx.size(0), 1)))
        anchor = ir.Buffer("params", "local", ir.U8, 1)
        for param in params:
            cx.b.emit(ir.Prefetch(ir.Address(anchor, ir.cast(param, ir.I64), 1)))
    return replace(
        kernel,
        buffers=buffers,
        params=params,
        body=(*uses, *kernel.body),
        messages=cx.b.messages,
        relaunch=kernel.relaunch and kernel.relaunch._replace(sites=cx.sites),
        script=script,
    )
