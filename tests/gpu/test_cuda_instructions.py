"""With checks on, NVRTC still makes the instructions that the source asks for."""

import os
import re
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import treadle as td
from treadle.core import PluginError
from treadle_cuda import nvrtc

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
FLOATS, INTS = np.zeros(1024, np.float32), np.zeros(1024, np.int32)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def compiler():
    try:
        return nvrtc.compiler_for(90)[0]
    except PluginError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(error.reason)


@pytest.fixture
def ptx(compiler):
    """Counts a kernel's instructions."""

    def count(kernel, *args):
        text = kernel.source(*args, target="cuda:sm_90")
        result = compiler.compile(text.encode(), expression=re.search(r"td_\w+_entry", text)[0])
        return Counter(re.findall(r"(?m)^\s*(?:\{ *)?(?:@!?%\w+ )?([a-z][\w.]*)", result.assembly))

    return count


@pytest.fixture
def tuned(ptx, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    module = td.CudaModule.from_file(BENCHMARKS / "gpu_kernels.cu")
    workloads = import_module("gpu_workloads").TUNED
    return lambda name: ptx(module.kernel(name), *workloads[name](True).args)


def total(counts, pattern):
    return sum(count for name, count in counts.items() if re.match(pattern, name))


def test_float4_stays_whole_and_is_read_through_the_read_only_cache(tuned):
    counts = tuned("saxpy_float4")  # it has a body for interior blocks, and one for the others
    assert total(counts, r"ld.global.nc.v4") == 4 and total(counts, r"st.global.v4") == 2
    assert not total(counts, r"(ld|st).global.(nc.)?f32")


@pytest.mark.parametrize(("dtype", "width"), [("f4", 4), ("f2", 8), ("f8", 2), ("i1", 16)])
def test_rows_in_python_are_one_access(ptx, dtype, width):
    @td.kernel
    def twice(x, out):
        out[td.global_idx.x] = x[td.global_idx.x] + x[td.global_idx.x]

    counts = ptx(twice, *np.zeros((2, 4, width), dtype))
    assert total(counts, r"ld.global.nc.v[24]") == total(counts, r"ld.global.nc") > 0
    assert total(counts, r"st.global.v[24]") == 2


def test_a_loop_of_warp_operations_has_no_block_barrier(tuned):
    counts = tuned("warp_rows")
    assert total(counts, r"bar(rier)?\.") == 2  # the source's one, in each of the two bodies
    assert total(counts, "shfl") == 2 * 5
    assert total(counts, r"ld.global.nc.v4") and not total(counts, r"ld.global.v4")


@pytest.mark.parametrize(
    ("element", "count", "dtype", "load"),
    [("float", 4, "f4", "v4"), ("float", 2, "f4", "v2"), ("short", 4, "i2", "v2")],
)
def test_a_vector_at_a_run_time_address_is_whole_and_read_only(ptx, element, count, dtype, load):
    text = f"""__global__ void k(const {element}* __restrict__ x, {element}* y, int n) {{
        for (int j = 0; j < n; j++) {{
            auto v = *(const {element}{count}*)(x + n * j);
            y[j] = v.x + v.y{" + v.z + v.w" * (count == 4)};
        }}
    }}"""
    counts = ptx(td.CudaModule(text).kernel("k"), *np.zeros((2, 64), dtype), 4)
    assert total(counts, f"ld.global.nc.{load}") and not total(counts, r"ld.global.v|ld.volatile")


def test_ldg_reads_through_the_read_only_cache(ptx):
    text = "__global__ void k(const float* x, float* y) { *y = __ldg(x + threadIdx.x); }"
    counts = ptx(td.CudaModule(text).kernel("k"), FLOATS, FLOATS.copy())
    assert total(counts, r"ld.global.nc.[fb]32") and not total(counts, r"ld.global.f32")


def test_half_pairs_stay_native(tuned):
    counts = tuned("half_pairs")
    assert counts["fma.rn.f16x2"] and not total(counts, r"cvt.f32.f16|fma.rn.f32")


def test_fast_intrinsics_stay_approximate(tuned):
    counts = tuned("fast_waves")
    assert all(total(counts, rf"{name}.approx") for name in ("sin", "ex2", "div"))
    assert not total(counts, r"div.rn|(ld|st).local")


def test_asynchronous_copies_stay_asynchronous(tuned):
    counts = tuned("staged_reverse")
    assert total(counts, r"cp.async.c[ag].shared.global") >= 2 and counts["cp.async.wait_group"]


def test_half_atomics_are_one_instruction(ptx):
    @td.kernel
    def add(x):
        td.atomic.add(x, td.thread_idx.x, 1)

    for dtype, name in ((td.float16, "f16"), (td.bfloat16, "bf16")):
        counts = ptx(add, np.zeros(4, dtype))
        assert counts[f"atom.add.noftz.{name}"] and not total(counts, r"atom.*cas")


@pytest.mark.parametrize("load", ["__ldcv", "__ldcg"])
def test_polling_with_a_cache_hint_loads_each_time(ptx, load):
    text = f"__global__ void k(const float* x, float* y) {{ while ({load}(x) == 0) {{}} *y = 1; }}"
    counts = ptx(td.CudaModule(text).kernel("k"), FLOATS, FLOATS)
    assert total(counts, r"ld.volatile.global.[fb]32") and not total(counts, r"ld.global.nc")


@pytest.mark.parametrize("store", ["__stwt", "__stcg"])
def test_a_store_with_a_cache_hint_is_never_dropped(ptx, store):
    text = f"__global__ void k(float* x) {{ {store}(x, 1.0f); {store}(x, 2.0f); }}"
    counts = ptx(td.CudaModule(text).kernel("k"), FLOATS)
    assert total(counts, r"st.volatile.global.[fbu]32") == 2


def test_hopper_gets_its_own_instructions(compiler):
    text = b'extern "C" __global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    assert "wgmma.fence" in compiler.compile(text, expression="k").assembly


@pytest.mark.parametrize("strict", [False, True])
def test_strict_keeps_a_product_and_a_sum_apart(compiler, strict):
    from treadle.compiler import ir
    from treadle_cuda.backend import CudaGenerator

    options = CudaGenerator(90).options(ir.Kernel("k", (1, 1, 1), (), (), (), strict=strict))
    text = b'extern "C" __global__ void k(float *x) { x[0] = x[0] * x[1] + x[2]; }'
    assert ("fma" in compiler.compile(text, options=options, expression="k").assembly) != strict


def test_tiles_move_in_vectors_and_meet_on_tensor_cores(compiler, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    x = np.zeros((64, 64), np.float16)
    kernel = import_module("check_tile_kernels").product
    text = kernel.source(x, x, FLOATS, 64, 64, 64, True, target="cuda:sm_90")
    entry, options = re.search(r"td_\w+_entry", text)[0], ["--ptxas-options=-v", "--no-cache"]
    result = compiler.compile(text.encode(), "k.cu", options, entry)
    assert all(word in result.assembly for word in ("ld.global.nc.v4", "ldmatrix", "mma.sync"))
    assert re.findall(r"(\d+) bytes (?:stack|spill)", result.log) == ["0"] * 3


def test_a_thread_that_has_faulted_makes_no_misaligned_access():
    """It goes on to the barriers, and a GPU would trap before the fault is reported."""

    def stores_only_if_sound(step):
        text = f"""__global__ void k(const int* x, int* y) {{
            __shared__ int tile[64];
            *(int*)((char*)tile + {step} * (x[threadIdx.x] & 63)) = 7;
            __syncthreads();
            *y = tile[0];
        }}"""
        kernel = td.CudaModule(text).kernel("k")
        text = kernel.source(INTS, INTS, target="cuda", block=64)
        before = re.search(r"(.*)\n.*tile.* = 7;", re.sub(r"#line.*\n", "", text))[1]
        return bool(re.search(r"if \(fault\w* == 0\)", before))

    assert stores_only_if_sound(1) and not stores_only_if_sound(4)


def test_a_vector_in_shared_memory_stays_whole_after_a_check(ptx):
    text = """__global__ void k(const int* x, float* y) {
        __shared__ float4 tile[64];
        int at = x[threadIdx.x];
        tile[at] = make_float4(1, 2, 3, 4);
        __syncthreads();
        float4 v = tile[at];
        __syncthreads();
        *y = v.x + v.y + v.z + v.w;
    }"""
    kernel = td.CudaModule(text).kernel("k")
    # NVRTC may merge the parts by itself, so the text says more.
    assert re.findall(
        r"td_(load|store)<td_bytes16", kernel.source(INTS, FLOATS, target="cuda")
    ) == [
        "store",
        "load",
    ]
    counts = ptx(kernel, INTS, FLOATS)
    assert total(counts, r"(ld|st).shared.v4") == total(counts, r"(ld|st).shared") > 0


@pytest.mark.parametrize("meets_again", [False, True])
def test_a_return_from_a_warps_loop_needs_a_block_barrier_only_before_another(meets_again):
    text = f"""__global__ void k(int* y, int n) {{
        __syncthreads();
        for (int j = 0; j < n; j++) {{
            if (__shfl_xor_sync(~0u, y[threadIdx.x], 1) == j) return;
            y[threadIdx.x] += 2;
        }}
        {"__syncthreads();" * meets_again}
    }}"""
    text = td.CudaModule(text).kernel("k").source(INTS, 3, target="cuda", block=64)
    assert ("__syncthreads_count" in text) == meets_again


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("*y = ((const short*)x)[n];", 2),
        ("*y = ((const double*)x)[n];", 8),
        ("float2 v = *(const float2*)((const float*)x + n); *y = v.x + v.y;", 4),
        ("__shared__ int s[4]; __pipeline_memcpy_async(s, x + 16 * n, 16); *y = s[n];", 4),
    ],
    ids=["short", "double", "vector", "copy"],
)
def test_a_misaligned_array_of_bytes_is_read_by_bytes(compiler, monkeypatch, body, size):
    from treadle.cupy.device_code import without_assumptions
    from treadle_cuda.backend import CudaGenerator

    def keep(*arguments, generate=CudaGenerator.generate):
        codes.append(generate(*arguments))
        return codes[-1]

    codes = []
    monkeypatch.setattr(CudaGenerator, "generate", keep)
    text = f"""#include <cuda_pipeline.h>
    __global__ void k(const char* x, float* y, int n) {{ {body} }}"""
    kernel = td.CudaModule(text).kernel("k")
    text = kernel.source(np.zeros(64, "i1"), FLOATS, 1, target="cuda:sm_90")
    assert codes[0].info["aligned"] == [(0, size)]
    for version, by_bytes in ((text, False), (without_assumptions(text), True)):
        assembly = compiler.compile(version.encode(), expression=codes[0].info["entry"]).assembly
        assert bool(re.search(r"ld\.global\S*\.[bus]8\b", assembly)) == by_bytes


def test_a_vector_is_copied_whole(ptx):
    text = "__global__ void k(const float4* x, float4* y) { y[threadIdx.x] = x[threadIdx.x]; }"
    kernel = td.CudaModule(text).kernel("k")
    text = kernel.source(FLOATS, FLOATS.copy(), target="cuda")
    assert "td_load<td_bytes16" in text and "td_store<td_bytes16" in text
    counts = ptx(kernel, FLOATS, FLOATS.copy())
    assert total(counts, r"ld.global.nc.v4") == total(counts, r"st.global.v4") > 0
