"""Refuses the kernels that a driver would reject, crash on or get wrong."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.limits import require_within
from treadle.core import UnsupportedError
from treadle.runtime.driver import LocalMemoryError
from treadle_webgpu.layout import Features

MAX_LOCAL_BYTES = 16 << 10
MAX_NESTING = 60  # lavapipe ignores conditions beyond a depth of 80, and adds some of its own


def check_body(kernel: ir.Kernel, features: Features) -> None:
    _check_types(kernel, features)
    local = sum(buffer.nbytes for buffer in ir.buffers(kernel.body) if buffer.space == "local")
    remedy = "Keep the data in an array argument."
    require_within(
        kernel, "bytes of local arrays a thread", local, MAX_LOCAL_BYTES, remedy, LocalMemoryError
    )
    remedy = "Nest fewer loops."
    require_within(kernel, "levels of branches and loops", _depth(kernel.body), MAX_NESTING, remedy)


def _depth(body: ir.Body) -> int:
    return max((1 + _depth(inner) for stmt in body for inner in ir.bodies(stmt)), default=0)


def _check_types(kernel: ir.Kernel, features: Features) -> None:
    types = {value.type for value in (*ir.expressions(kernel.body), *ir.assigned(kernel.body))}
    atomics = {stmt.var.type.bits for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Atomic)}
    for what, is_needed, is_there in (
        ("float64", ir.F64 in types, features.float64),
        ("64-bit integers", ir.I64 in types or ir.U64 in types, features.int64),
        ("64-bit atomics", 64 in atomics, features.atomics64),
    ):
        if is_needed and not is_there:
            raise UnsupportedError(
                f"Kernel {kernel.name} uses {what}, which this WebGPU device lacks. Use 32-bit "
                "types, or another device such as cpu."
            )
