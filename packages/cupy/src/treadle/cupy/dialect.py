"""What CUDA C++ and HIP have in common. The text includes no header."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.abi import relaunch, status
from treadle.compiler.cfamily import Dialect, Entry
from treadle.compiler.cfamily.votes import warps_are_independent
from treadle.compiler.passes.common.hints import AsyncCopy
from treadle.compiler.passes.lowering.wide_accesses import WORDS, WideLoad, WideStore
from treadle.cupy import device_code

_FLOAT_FUNCTIONS = ir.MATH | {"sqrt", "floor", "ceil", "trunc", "rint", "fma", "copysign"}
_ATOMICS = {"add": "Add", "exchange": "Exch", "and": "And", "or": "Or", "xor": "Xor"}
_BITCASTS = {
    (ir.F32, 32): "({type})__float_as_uint({0})",
    (ir.F64, 64): "({type})__double_as_longlong({0})",
    (None, 32): "__uint_as_float((unsigned){0})",
    (None, 64): "__longlong_as_double((long long){0})",
}


class CudaLike(Dialect):
    """Barriers are converged, since `__syncthreads` in divergent code is undefined."""

    long_suffix = "LL"
    barrier = "__syncthreads()"
    fence = "__threadfence()"
    vote = "__syncthreads_count({0})"
    independent_warps = True
    wide_load = "td_load<td_bytes{size}, {unit}>({pointer}, {is_aligned})"
    wide_store = "td_store<td_bytes{size}, {unit}>({pointer}, {is_aligned}, {value})"
    aligned_arguments = "TD_REGULAR"

    cooperates = False
    """Whether a launch can keep all its blocks running."""

    helpers = ""
    """Functions for the narrow floats, which only a kernel that has some needs."""

    def __init__(self, kernel: ir.Kernel, warp: dict[str, str]) -> None:
        self.kernel = kernel
        self.read_only = _read_only_buffers(kernel)
        self.phase = _phase_param(kernel) if self.cooperates else None
        self.types = {ir.BOOL: "bool", ir.F32: "float", ir.F64: "double"}
        for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long long")):
            self.types[ir.integer_type(bits, True)] = "signed char" if bits == 8 else name
            self.types[ir.integer_type(bits, False)] = f"unsigned {name}"
        self.types |= {type: f"td_{type.name}" for type in WORDS.values()}
        # `__constant__` memory is small, and slow where lanes read different elements.
        self.storage = {"shared": "__shared__", "constant": "static __device__ const"}
        self.specials = {
            "thread_idx": "threadIdx.{xyz}",
            "block_idx": "blockIdx.{xyz}",
            "grid_dim": "gridDim.{xyz}",
            "shared_bytes": "shared_bytes",
        }
        self.functions = _functions()
        self.atomics = self._atomics()
        self.warp = warp
        if warps_are_independent(kernel):
            self.vote = f"__popc({warp['ballot']})"

    def _atomics(self) -> dict[tuple[str, ir.Type], str]:
        table = {("add", type): "atomicAdd({pointer}, {value})" for type in (ir.F32, ir.F64)}
        for type in (ir.I32, ir.U32, ir.I64, ir.U64):
            # Only min and max have signed 64-bit overloads, and only they depend on the sign.
            own, bits = self.types[type], self.types[ir.integer_type(type.bits, False)]
            pointer, value = f"({bits} *){{pointer}}", f"({bits}){{value}}"
            for name, call in _ATOMICS.items():
                table[name, type] = f"({own})atomic{call}({pointer}, {value})"
            table["cas", type] = f"({own})atomicCAS({pointer}, ({bits}){{expected}}, {value})"
            for name in ("min", "max"):
                table[name, type] = f"atomic{name.title()}({{pointer}}, {{value}})"
        return table

    def bitcast(self, operand: str, source: ir.Type, result: ir.Type) -> str:
        template = _BITCASTS[source if source.is_float else None, source.bits]
        return template.format(operand, type=self.types[result])

    def finish(self, kernel: ir.Kernel) -> ir.Kernel:
        start = ir.SharedView(status.STATUS, 0, 0), device_code.RING_ALARM
        ring = ir.Warp(None, "native", (ir.const(ir.I32, 0),), *start)

        def with_alarm(stmt: ir.Stmt) -> ir.Body:
            match stmt:
                case ir.Atomic(_, "add", ir.Address(status.STATUS)):  # to the count of faults
                    return stmt, ring
            return (stmt,)

        return replace(kernel, body=ir.rewrite(kernel.body, with_alarm))

    def preamble(self, entry: Entry) -> str:
        parts = []
        if any(value.type in self.conversions for value in ir.expressions(entry.body)):
            parts.append(self.helpers)
        if ir.holds(entry.body, WideLoad, WideStore, AsyncCopy):
            parts.append(device_code.WIDE_ACCESSES)
        if self.phase is not None:
            parts.append(
                device_code.grid_barrier(max((p.axis + 1 for p in self._carried()), default=0))
            )
        return "\n".join(parts)

    def header(self, entry: Entry) -> str:
        """A kernel with phases is a function that the entry calls for each."""
        inner = "static __device__ __forceinline__ void td_phase"
        lines = [self._signature(entry, "" if self.phase is None else inner)]
        if entry.dynamic_shared:
            name, type = entry.dynamic_shared
            lines.append(f"extern __shared__ unsigned char dynamic_shared[] {self.aligned};")
            lines.append(f"{type}{name} = ({type})dynamic_shared;")
        return "\n    ".join(lines)

    def footer(self, entry: Entry) -> str:
        if self.phase is None:
            return ""
        kernel, given = self.kernel, (*entry.buffers, *entry.params)
        names = dict(zip((*kernel.buffers, *kernel.params), (v.name for v in given), strict=True))
        phase, record = (
            entry.params[self.phase].name,
            f"{names[status.STATUS]} + {names[status.RECORD]}",
        )
        lines = [
            self._signature(entry),
            f"bool is_whole = {phase} == {relaunch.ALL_PHASES};",
            f"if (is_whole) {phase} = 0;",
            "for (unsigned turn = 1;; turn++) {",
            f"    td_phase({', '.join(names.values())}, shared_bytes);",
            "    if (!is_whole) return;",
            f"    auto next = td_next_phase({names[relaunch.STATE]}, {record}, turn);",
            f"    {phase} = next[0];",
            *(f"    {names[param]} = next[{1 + param.axis}];" for param in self._carried()),
            f"    if ({phase} == 0 || {phase} == {relaunch.END}) return;",
            "}",
        ]
        return "\n    ".join(lines) + "\n}\n"

    def _carried(self) -> list[ir.Param]:
        return [param for param in self.kernel.params if param.arg is ir.Hidden.CARRIED]

    def _signature(self, entry: Entry, start: str = "") -> str:
        arguments = [
            f"const {type}TD_RESTRICT {name}" if number in self.read_only else f"{type}{name}"
            for number, (name, type) in enumerate(entry.buffers)
        ]
        arguments += [f"{type} {name}" for name, type in entry.params]
        listed = ",\n    ".join([*arguments, "int shared_bytes"])
        bounds = f"__launch_bounds__({self.kernel.threads})"
        start = start or f'extern "C" __global__ void {bounds} {entry.name}'
        return f"{start}(\n    {listed})\n{{"


def _phase_param(kernel: ir.Kernel) -> int | None:
    """Which param is `PHASE`, if the threads say at run time which phase comes next."""
    if relaunch.PHASE not in kernel.params:
        return None
    atomics = (stmt for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Atomic))
    announces = any(stmt.address.buffer is relaunch.STATE for stmt in atomics)
    return kernel.params.index(relaunch.PHASE) if announces else None


def _read_only_buffers(kernel: ir.Kernel) -> list[int]:
    """The arguments that may be read through a cache which nothing updates during the launch."""
    changing = ir.written_buffers(kernel.body)
    changing |= {
        s.address.buffer for s in ir.walk(kernel.body) if isinstance(s, ir.Load) and s.volatile
    }
    return [n for n, b in enumerate(kernel.buffers) if isinstance(b.arg, int) and b not in changing]


def _functions() -> dict[str, str]:
    table = {"min": "min", "max": "max", "isnan": "({0} != {0})"}
    table["native:word"] = "{0}.word[{1}]"
    for size, whole in WORDS.items():
        words = ", ".join(f"{{{n}}}" for n in range(size // 4)) or "(unsigned short){0}"
        table[f"native:{whole.name}"] = f"td_{whole.name}{{{{{{{{{words}}}}}}}}}"
    for type, suffix in ((ir.F32, "f"), (ir.F64, "")):
        table |= {f"{name}.{type}": f"{name}{suffix}" for name in _FLOAT_FUNCTIONS}
        table |= {f"{name}.{type}": f"f{name}{suffix}" for name in ("min", "max", "abs")}
    for type, cast, high in (
        (ir.I32, "int", "__mulhi"),
        (ir.U32, "unsigned", "__umulhi"),
        (ir.I64, "long long", "__mul64hi"),
        (ir.U64, "unsigned long long", "__umul64hi"),
    ):
        table[f"mulhi.{type}"] = high
        for name, call in (("popcount", "__popc"), ("clz", "__clz"), ("bit_reverse", "__brev")):
            table[f"{name}.{type}"] = f"({cast}){call}{'ll' if type.bits == 64 else ''}({{0}})"
    return table
