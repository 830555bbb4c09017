"""Wide accesses, read-only pointers and CUDA's own instructions give what plain code gives."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
RANDOM = np.random.default_rng(0)


@td.kernel
def reverse_rows(x, out):
    i = td.thread_idx.x
    out[i] = tuple(td.vec(x[i]))[::-1]


@pytest.mark.parametrize("start", [0, 1, 2])
@pytest.mark.parametrize(
    ("dtype", "width"),
    [("f4", 4), ("f4", 6), ("f8", 2), ("f2", 8), ("i2", 2), ("i1", 16), ("i8", 4), ("f4", 3)],
)
def test_rows_of_any_type_and_alignment(dtype, width, start):
    data = RANDOM.integers(-100, 100, start + 32 * width).astype(dtype)
    x, out = (td.asarray(data)[start:].reshape(32, width) for _ in range(2))
    expected = data[start:].reshape(32, width)[:, ::-1]
    reverse_rows[1, 32](x, out)
    assert_array_equal(out, expected)
    with td.capture() as graph:  # in place, which a graph must see before it is built
        for _ in range(3):
            reverse_rows[1, 32](x, x)
    graph.replay()
    assert_array_equal(x, expected)


@td.kernel
def pass_along(x, y, out):
    before = x[td.thread_idx.x]
    y[td.thread_idx.x] = before + 1
    td.sync_threads()
    out[td.thread_idx.x] = x[31 - td.thread_idx.x] + x[td.thread_idx.x]


def test_an_array_that_is_only_read_sees_writes_through_another_name():
    x, y, out = (td.zeros(32, td.int32) for _ in range(3))
    for target, expected in ((y, 0), (x, 2), (y, 2), (x[::1], 4)):
        pass_along[1, 32](x, target, out)
        assert_array_equal(out, expected)


def shuffled_accesses(seed):
    """Loads and stores of neighbours in any order, as C++ and as Python for NumPy."""
    random, lines = np.random.default_rng(seed), []
    for _ in range(12):
        array, start, stores = random.choice(["a", "b"]), random.integers(5), random.random() < 0.5
        for k in random.permutation(4):
            place = f"{array}[8 * i + {start + k}]"
            lines.append(f"{place} = v + {k};" if stores else f"v = (3 * v + {place}) % 1009;")
            if random.random() < 0.1:
                lines.append(f"{random.choice(['a', 'b'])}[8 * i + {random.integers(8)}] += 1;")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(4))
def test_merged_accesses_keep_their_order(seed):
    body = shuffled_accesses(seed)
    text = f"__global__ void k(int* a, int* b) {{ int i = threadIdx.x, v = i; {body} }}"
    kernel = td.CudaModule(text).kernel("k")
    for aliased in (False, True):
        a, b = RANDOM.integers(0, 1000, (2, 256), np.int32)
        b = a if aliased else b
        first = td.asarray(a)
        second = first if aliased else td.asarray(b)
        kernel[1, 32](first, second)
        exec(body, {"a": a, "b": b, "i": np.arange(32), "v": np.arange(32)})
        assert_array_equal(first, a)
        assert_array_equal(second, b)


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize(
    "name", ["saxpy_float4", "warp_rows", "half_pairs", "fast_waves", "staged_reverse"]
)
def test_the_benchmarks_tuned_kernels(name, checked, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    work = runpy.run_path(str(BENCHMARKS / "gpu_workloads.py"))["TUNED"][name](True)
    kernel = td.CudaModule.from_file(BENCHMARKS / "gpu_kernels.cu", checked=checked).kernel(name)
    for start in (0, 2) if checked else (0,):  # as written, a misaligned vector would crash
        args = [
            td.asarray(np.r_[a[:start], a])[start:] if isinstance(a, np.ndarray) else a
            for a in work.args
        ]
        kernel[work.grid, work.block](*args)
        work.check(*(a.numpy() if isinstance(a, td.Array) else a for a in args))


HALVES = """#include <cuda_fp16.h>
#include <cuda_bf16.h>
template <class T, class T2> __global__ void k(const T2* x, T2* out, T* total) {
    int i = threadIdx.x;
    T2 a = x[i], b = x[64 + i], c = x[128 + i];
    out[i] = a + b, out[64 + i] = a - b, out[128 + i] = a * b + c, out[192 + i] = __hfma2(a, b, c);
    out[256 + i].x = a.x * b.y, out[256 + i].y = __hfma(a.y, b.x, c.x);
    atomicAdd(total + i % 3, T(1));
}"""


@pytest.mark.parametrize(("dtype", "name"), [("float16", "__half"), ("bfloat16", "__nv_bfloat16")])
def test_half_arithmetic_has_the_same_bits_as_on_the_cpu(dtype, name):
    kernel, dtype = td.CudaModule(HALVES).kernel(f"k<{name}, {name}2>"), getattr(td, dtype)
    x = (RANDOM.standard_normal(384) * 10.0 ** RANDOM.integers(-7, 2, 384)).astype(dtype)
    results = []
    for device in (td.device(), "cpu"):
        out, total = np.zeros(640, dtype), np.zeros(3, dtype)
        with td.use_device(device):
            kernel[1, 64](x, out, total)
        assert_array_equal(total.astype("f4"), [22, 21, 21])
        results.append(out.view("u2"))
    assert_array_equal(*results)


@td.kernel
def rotate(x, y, syncs, reach):
    i = td.global_idx.x
    for turn in range(syncs):
        y[i + (turn == reach)] = x[(i + 40) % x.size] + turn
        x, y = y, x
        td.sync_grid()


@pytest.mark.parametrize("blocks", [1, 3, 100])
def test_grid_syncs_in_a_loop_end_at_a_fault(blocks):
    data = np.arange(32 * blocks, dtype=np.int32)
    x, y = td.asarray(data), td.asarray(data)
    rotate[blocks, 32](x, y, 10, -1)
    assert_array_equal(x, np.roll(data, -400) + 45)
    with pytest.raises(td.KernelError, match="out of bounds"):
        rotate[blocks, 32](x, y, 2**30, 3).wait()


@td.kernel
def count_until_stopped(stops, out):
    i = td.thread_idx.x
    stop = td.shared(96, td.int32)
    stop[95 - i] = stops[95 - i]
    td.sync_threads()
    for turn in range(stops.size):
        if td.warp.max(stop[i]) == turn:
            return
        out[i] += 1


def test_warps_return_from_a_loop_at_different_turns():
    out = td.zeros(96, td.int32)
    count_until_stopped[1, 96](np.repeat(np.int32([5, 0, 200]), 32), out)
    assert_array_equal(out, np.repeat([5, 0, 96], 32))


@td.kernel(checked=False)
def overwrite_through_a_wrap(x):
    i = td.thread_idx.x
    x[4 * i] = 1
    x[4 * (i + 2**30)] = 2
    x[4 * i + 1] = 3
    x[4 * i + 2] = 4
    x[4 * i + 3] = 5


def test_indices_that_are_equal_by_wrapping_keep_their_order():
    x = td.zeros(128, td.int32)
    overwrite_through_a_wrap[1, 32](x)
    assert_array_equal(x, [2, 3, 4, 5] * 32)


CASTS = """__global__ void k(const char* x, char* a, char* b, char* c) {
    int i = threadIdx.x;
    long long v = ((const long long*)x)[i];
    ((short*)a)[i] = v >> 8, ((int*)b)[i] = v >> 24, ((long long*)c)[i] = ~v;
}"""


@pytest.mark.parametrize("start", [0, 1, 4])
def test_bytes_are_cast_to_wider_types_at_any_address(start):
    values = RANDOM.integers(-(2**63), 2**63, 32)
    x = td.asarray(np.r_[np.zeros(start, "i1"), values.view("i1")])[start:]
    outs = [td.zeros(start + 32 * size, td.int8)[start:] for size in (2, 4, 8)]
    td.CudaModule(CASTS).kernel("k")[1, 32](x, *outs)
    expected = (values >> 8).astype("i2"), (values >> 24).astype("i4"), ~values
    for out, each in zip(outs, expected, strict=True):
        assert_array_equal(out, each.view("i1"))


@pytest.mark.parametrize(
    "wait",
    [
        "pipe.producer_commit(); pipe.consumer_wait();",
        "pipe.producer_commit(); cuda::pipeline_consumer_wait_prior<0>(pipe);",
        "cg::memcpy_async(block, spare, x, sizeof spare); cg::wait(block);",
    ],
    ids=["pipeline", "prior", "group"],
)
def test_pipelines_and_groups_wait_for_the_primitives_copies(wait):
    text = f"""#include <cooperative_groups/memcpy_async.h>
    #include <cuda/pipeline>
    #include <cuda_pipeline.h>
    namespace cg = cooperative_groups;
    __global__ void k(const int* x, int* y) {{
        __shared__ int tile[32], spare[32];
        auto block = cg::this_thread_block();
        auto pipe = cuda::make_pipeline();
        tile[threadIdx.x] = -1;
        __pipeline_memcpy_async(tile + threadIdx.x, x + threadIdx.x, 4);
        {wait}
        y[threadIdx.x] = tile[threadIdx.x];
    }}"""
    x, y = np.arange(32, dtype=np.int32), td.zeros(32, td.int32)
    td.CudaModule(text).kernel("k")[1, 32](x, y)
    assert_array_equal(y, x)
