"""What CUDA C++ and HIP have in common. The text includes no header."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.cfamily import Dialect, Entry
from treadle.compiler.cfamily.votes import warps_are_independent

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

    helpers = ""
    """Functions for the narrow floats, which only a kernel that has some needs."""

    def __init__(self, kernel: ir.Kernel, warp: dict[str, str]) -> None:
        self.types = {ir.BOOL: "bool", ir.F32: "float", ir.F64: "double"}
        for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long long")):
            self.types[ir.integer_type(bits, True)] = "signed char" if bits == 8 else name
            self.types[ir.integer_type(bits, False)] = f"unsigned {name}"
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

    def preamble(self, entry: Entry) -> str:
        narrow = any(value.type in self.conversions for value in ir.expressions(entry.body))
        return self.helpers if narrow else ""

    def header(self, entry: Entry) -> str:
        arguments = [f"{type}{name}" for name, type in entry.buffers]
        arguments += [f"{type} {name}" for name, type in entry.params]
        listed = ",\n    ".join([*arguments, "int shared_bytes"])
        x, y, z = entry.block
        bounds = f"__launch_bounds__({x * y * z})"
        lines = [f'extern "C" __global__ void {bounds} {entry.name}(\n    {listed})\n{{']
        if entry.dynamic_shared:
            name, type = entry.dynamic_shared
            lines.append(f"extern __shared__ unsigned char dynamic_shared[] {self.aligned};")
            lines.append(f"{type}{name} = ({type})dynamic_shared;")
        return "\n    ".join(lines)


def _functions() -> dict[str, str]:
    table = {"min": "min", "max": "max", "isnan": "({0} != {0})"}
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
