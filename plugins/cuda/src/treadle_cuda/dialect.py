"""CUDA C++. Narrow floats convert through single PTX instructions, so no header is needed."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.cfamily import Entry
from treadle.compiler.passes.common.hints import AsyncCopy
from treadle.cupy.dialect import CudaLike
from treadle_cuda import natives
from treadle_cuda.tensor_cores import RESULT_TYPES, TensorCores

_FLOAT16 = """
static __device__ __forceinline__ float td_from_f16(unsigned short x) {
    float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y;
}
static __device__ __forceinline__ unsigned short td_to_f16(float x) {
    unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;
}"""

_BFLOAT16 = """
static __device__ __forceinline__ unsigned short td_to_bf16(float x) {
    unsigned short y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;
}"""

# The instructions saturate, where a cast must overflow to the next code: NaN, or infinity.
_FLOAT8 = """
static __device__ __forceinline__ float td_from_e4m3(unsigned short x) {
    unsigned y; asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(y) : "h"(x));
    return td_from_f16((unsigned short)y);
}
static __device__ __forceinline__ unsigned char td_to_e4m3(float x) {
    unsigned short y; asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(y) : "f"(x));
    return (unsigned char)(y + (fabsf(x) > 464.0f));
}
static __device__ __forceinline__ unsigned char td_to_e5m2(float x) {
    unsigned short y; asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(y) : "f"(x));
    return (unsigned char)(y + (fabsf(x) >= 61440.0f));
}"""

_WARP = {
    "sync": "__syncwarp()",
    "ballot": "__ballot_sync(0xffffffffu, {0})",
    "shuffle": "__shfl_sync(0xffffffffu, {0}, {1})",
}


class Cuda(CudaLike):
    """`capability` is the compute capability, as in 90 for 9.0."""

    cooperates = True

    def __init__(self, kernel: ir.Kernel, capability: int) -> None:
        super().__init__(kernel, _WARP)
        self.tensor_cores = TensorCores(capability)
        if kernel.threads % ir.WARP_SIZE == 0:
            self.matrix_unit = self.tensor_cores
        self.types = {**self.types, **RESULT_TYPES}
        self.zeros = dict.fromkeys(RESULT_TYPES, "{}")
        conversions = {ir.F16: ("td_from_f16({0})", "td_to_f16({0})")}
        self.helpers = _FLOAT16
        if capability >= 80:
            conversions[ir.BF16] = ("__uint_as_float((unsigned){0} << 16)", "td_to_bf16({0})")
            self.helpers += _BFLOAT16
        if capability >= 89:
            conversions[ir.F8E4M3] = ("td_from_e4m3({0})", "td_to_e4m3({0})")
            conversions[ir.F8E5M2] = ("td_from_f16((unsigned short)({0} << 8))", "td_to_e5m2({0})")
            self.helpers += _FLOAT8
        self.conversions = conversions
        self.natives = natives.operations(capability)
        atomics = dict(self.atomics)
        for name, type in (("add_float16", ir.F16), ("add_bfloat16", ir.BF16)):
            if native := natives.half_atomics(capability).get(type.name):
                self.natives[name] = native
                atomics["add", type] = atomics[name, ir.U16] = native.template
        self.atomics = atomics
        templates = {name: each.template for name, each in self.natives.items()}
        self.functions = {**self.functions, **templates}

    def finish(self, kernel: ir.Kernel) -> ir.Kernel:
        loads = self.tensor_cores.loads
        return super().finish(loads.without_idle_clamps(kernel) if loads else kernel)

    def preamble(self, entry: Entry) -> str:
        used = {e.op for e in ir.expressions(entry.body) if isinstance(e, ir.Op)}
        used |= {stmt.op for stmt in ir.walk(entry.body) if isinstance(stmt, ir.Atomic)}
        used |= {"native:copy_async"} if ir.holds(entry.body, AsyncCopy) else set()
        own = {each.definition: 0 for name, each in self.natives.items() if name in used}
        return "\n".join([super().preamble(entry), *own, self.tensor_cores.definitions()])
