"""Runs the passes, and puts the declarations around the entry point's body."""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterator, Sequence

from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.limits import require_within
from treadle.compiler.passes import portability
from treadle.compiler.passes.common.simplify import simplify
from treadle.compiler.passes.pipeline import after, run
from treadle.runtime.driver import Code
from treadle_webgpu.layout import DYNAMIC_SHARED, MAX_PARAM_BYTES, Features, Info, round_up
from treadle_webgpu.wgsl import arithmetic, limits
from treadle_webgpu.wgsl.barriers import fences_as_barriers, order_global_memory, syncs_as_barriers
from treadle_webgpu.wgsl.expressions import ZERO, Expressions, type_name
from treadle_webgpu.wgsl.inputs import Inputs
from treadle_webgpu.wgsl.memory import Memory, lower_memory
from treadle_webgpu.wgsl.nesting import limit_nesting
from treadle_webgpu.wgsl.statements import Statements

_FORMATS = {ir.I32: "i", ir.U32: "I", ir.F32: "f", ir.I64: "q", ir.U64: "Q", ir.F64: "d"}


def generate(kernel: ir.Kernel, aliases: Sequence[int], features: Features) -> Code:
    kernel, has_fences = fences_as_barriers(kernel)
    after("fences_as_barriers", kernel)
    if not features.fused_fma:
        kernel = run(arithmetic.emulate_fma, kernel)
    target = portability.Target(
        native_atomic=lambda op, type, space: True,  # `lower_memory` knows which are
        missing_math=lambda name, type: False,  # done here, where it can be shielded
        warps="converged" if features.subgroup_size == ir.WARP_SIZE else "emulated",
        opaque_zero=ZERO,
    )
    kernel = run(syncs_as_barriers, portability.lower(kernel, target))
    kernel = run(arithmetic.expand_functions, kernel)

    inputs = Inputs(kernel, aliases)
    memory = lower_memory(kernel, inputs.places, features.float_atomics, has_fences)
    after("lower_memory", memory.kernel)
    arguments = {
        array
        for home, array in memory.arrays.items()
        if home.space == "global" and home not in (status.STATUS, status.OUTPUT)
    }
    kernel = run(order_global_memory, memory.kernel, arguments, always=has_fences)
    kernel = run(inputs.replace_specials, kernel)
    kernel = run(arithmetic.expand_loose_operations, kernel, features)
    kernel = run(simplify, run(limit_nesting, kernel))
    limits.check_body(kernel, features)
    return _Module(memory._replace(kernel=kernel), inputs, features).code()


class _Module:
    def __init__(self, memory: Memory, inputs: Inputs, features: Features) -> None:
        self.kernel, self.memory, self.inputs = memory.kernel, memory, inputs
        self.features = features
        self.body = Statements(self.kernel.body, memory.atomic, features.strong_cas)
        self.names: Expressions = self.body.expressions
        used = set(ir.buffers(self.kernel.body))
        self.arrays = {home: array for home, array in memory.arrays.items() if array in used}
        self.params = sorted(self.names.params, key=lambda param: -param.type.size)
        self.bindings: list[str] = []

    def code(self) -> Code:
        format = "<" + "".join(_FORMATS[param.type] for param in self.params)
        format += "x" * (-struct.calcsize(format) % 8)
        lines = [
            f"// {self.kernel.name!a}, for blocks of {self.kernel.block}",
            *self.storage(),
            *self.param_struct(struct.calcsize(format)),
            *self.workgroup(),
            "",
            *self.entry_point(),
            "",
        ]
        shared_bytes = sum(round_up(array.nbytes, 16) for array in self.in_space("shared"))
        constants = self.inputs.constants if self.in_space("constant") else b""
        info = Info(
            groups=[self.inputs.groups[home] for home in self.arrays if home.space == "global"],
            bindings=self.bindings,
            constants=base64.b64encode(constants).decode(),
            fields=[self.inputs.sources[param] for param in self.params],
            format=format,
            dynamic_shared=bool(self.in_space("dynamic_shared")),
            shared_bytes=shared_bytes,
        )
        return Code("\n".join(lines), info, shared_bytes)

    def in_space(self, space: str) -> list[ir.Buffer]:
        return [array for array in self.arrays.values() if array.space == space]

    def declaration(self, array: ir.Buffer, count: object = None) -> str:
        cell = type_name(array.element)
        cell = f"atomic<{cell}>" if array in self.memory.atomic else cell
        return f"{self.names.name(array)}: array<{cell}{f', {count}' if count else ''}>;"

    def binding(self, kind: str) -> str:
        self.bindings.append(kind)
        space = kind if kind == "uniform" else f"storage, {kind}"
        return f"@group(0) @binding({len(self.bindings) - 1}) var<{space}>"

    def storage(self) -> Iterator[str]:
        arrays = self.in_space("global") + self.in_space("constant")
        what = "buffers (its arrays, and one each for faults, printing and constant tables)"
        remedy = "Pass fewer arrays, or views of one array."
        require_within(self.kernel, what, len(arrays), self.features.storage_bindings, remedy)
        written = ir.written_buffers(self.kernel.body) | self.memory.atomic
        for array in arrays:
            kind = "read_write" if array in written else "read"
            yield f"{self.binding(kind)} {self.declaration(array)}"

    def param_struct(self, nbytes: int) -> Iterator[str]:
        remedy = "Pass the numbers in an array."
        require_within(self.kernel, "bytes of scalars and shapes", nbytes, MAX_PARAM_BYTES, remedy)
        if not self.params:
            return
        yield "struct Params {"
        for param in self.params:
            yield f"    {self.names.name(param).removeprefix('params.')}: {type_name(param.type)},"
        yield "}"
        fits = nbytes <= self.features.immediate_bytes
        yield f"{'var<immediate>' if fits else self.binding('uniform')} params: Params;"

    def workgroup(self) -> Iterator[str]:
        for array in self.in_space("shared"):
            yield f"var<workgroup> {self.declaration(array, array.count)}"
        for array in self.in_space("dynamic_shared"):
            yield DYNAMIC_SHARED.format(16)
            count = f"dynamic_shared_bytes / {array.element.size}"
            yield f"var<workgroup> {self.declaration(array, count)}"

    def entry_point(self) -> Iterator[str]:
        builtins, thread = "@builtin(local_invocation_id) local: vec3u", "local.x"
        lanes = self.features.subgroup_size
        if lanes and self.kernel.threads % lanes == 0:
            # Nothing says which threads a driver puts in a subgroup, so number them by it. That
            # also spares lavapipe a division for each thread.
            builtins = "@builtin(subgroup_id) team: u32, @builtin(subgroup_invocation_id) seat: u32"
            thread = f"team * {lanes}u + seat"
        yield f"@compute @workgroup_size({self.kernel.threads})"
        yield f"fn main({builtins}, @builtin(workgroup_id) group: vec3u) {{"
        yield f"    let thread = i32({thread});"
        yield "    let block = vec3i(group);"
        for array in self.in_space("local"):
            yield f"    var {self.declaration(array, array.count)}"
        yield from self.body.lines
        yield "}"
