"""Pointers in global memory, address spaces and the heap."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treadle.core import ArgumentError, KernelError, UnsupportedError, use_device
from treadle.cudacpp import AddressSpace, CudaModule, Pointer
from treadle.cudacpp.address_table import AddressTable
from treadle.cudacpp.addresses import Region
from treadle.runtime import asarray, capture, from_dlpack, zeros

TEXT = """__device__ int* kept;
struct Span { int* data; long long size; };
__global__ void keep(int* x, int at, Span* span) { kept = x + at; *span = {x + at, 3}; }
__global__ void poke(int at, int value) {
    kept[at] = value;
}
__global__ void totals(const Span* spans, int* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    for (int* p = spans[i].data; p != spans[i].data + spans[i].size; ++p) out[i] += (*p)++;
}
__global__ void around(const int* x, int at, int* out) { *out = x[at]; }
__global__ void count(const int* begin, const int* end, int* out) {
    for (*out = 0; begin < end; ++begin) *out += *begin;
}
"""


@pytest.fixture
def module():
    return CudaModule(TEXT)


@pytest.mark.parametrize("make", [np.array, asarray])
def test_a_stored_pointer_outlives_its_launch_but_not_its_array(module, make):
    x, span = make(np.zeros(10, np.int32)), np.zeros(1, module.dtype("Span"))
    module.kernel("keep")[1, 1](x[2:], 3, span)
    assert span["data"][0] == module.get("kept") == module.address_space.address_of(x) + 20
    poke = module.kernel("poke")[1, 1]
    poke(-5, 7)
    poke(4, 8)
    assert x.tolist() == [7, *[0] * 8, 8]
    for at in (-6, 5):
        with pytest.raises(KernelError, match="out of bounds: it has 40 bytes") as raised:
            poke(at, 1)
        assert raised.value.line == 5
    del x, raised
    gc.collect()
    with pytest.raises(KernelError, match=f"unknown address {span['data'][0]:#x}"):
        poke(0, 1)


def test_null_misaligned_and_read_only_pointers_fail(module):
    poke, x = module.kernel("poke")[1, 1], np.zeros(4, np.int32)
    with pytest.raises(KernelError, match="null pointer"):
        poke(2, 1)
    module.set("kept", module.address_space.address_of(x) + 2)
    with pytest.raises(KernelError, match="misaligned"):
        poke(0, 1)
    module.set("kept", x[1:])
    poke(0, 1)
    assert x.tolist() == [0, 1, 0, 0]
    module.set("kept", frozen := np.frombuffer(bytes(8), np.int32))
    with pytest.raises(KernelError, match="read-only"):
        poke(0, 1)
    assert not frozen.any()


def test_modules_share_a_space_with_many_allocations_at_given_addresses(module):
    rng, space, other = np.random.default_rng(0), AddressSpace(), CudaModule(TEXT)
    module.address_space = other.address_space = space
    rows = [rng.integers(0, 99, size, np.int32) for size in rng.integers(1, 9, 300)]
    arrays = [asarray(row.view(np.uint8), copy=True) for row in rows]
    spans = np.zeros(len(rows), module.dtype("Span"))
    spans["data"], spans["size"] = 2**40 + 512 * rng.permutation(len(rows)), [*map(len, rows)]
    for address, array in zip(spans["data"].tolist(), arrays, strict=True):
        space.add(address, array)
    out = zeros(len(rows), np.int32)
    module.kernel("totals")[5, 64](spans, out, len(rows))
    assert out.tolist() == [row.sum() for row in rows]
    assert_array_equal(arrays[7].view(np.int32).numpy(), rows[7] + 1)

    span = np.zeros(1, spans.dtype)
    other.kernel("keep")[1, 1](Pointer(arrays[9], 4), -1, span)
    assert span["data"] == spans["data"][9]
    space.remove(int(spans["data"][70]))
    with pytest.raises(KernelError, match="freed") as raised:
        module.kernel("totals")[5, 64](spans, out, len(rows))
    assert (raised.value.line, raised.value.thread) == (10, (6, 0, 0))


def test_a_space_refuses_what_it_cannot_place():
    space, array = AddressSpace(), zeros(512, np.uint8)
    space.add(1024, array)
    for address, given, message in (
        (4096, array, "already belongs"),
        (1280, array.copy(), "already belongs"),
        (4097, array.copy(), "multiple of 256"),
        (2**47, array.copy(), "end below"),
        (4096, array.copy()[1:], "whole allocation"),
    ):
        with pytest.raises(ArgumentError, match=message):
            space.add(address, given)
    with pytest.raises(ArgumentError, match="No allocation"):
        space.remove(1280)


def test_a_pointer_argument_reaches_all_of_its_array(module):
    x, out = asarray(np.arange(10, 20, dtype=np.int32)), zeros(3, np.int32)
    around = module.kernel("around")[1, 1]
    for offset, at in ((0, 2), (8, -2), (40, -1), (4, 8), (0, 0)):
        around(Pointer(x.view(np.uint8), offset), at, Pointer(out, 4))
        assert out.tolist() == [0, 10 + offset // 4 + at, 0]
    with pytest.raises(KernelError, match="out of bounds"):
        around(Pointer(x, 8), -3, out).wait()
    with pytest.raises(ArgumentError, match="multiple of 4"):
        around(Pointer(x, 2), 0, out)


def test_arguments_that_overlap_compare_by_their_addresses(module):
    x, out = asarray(np.arange(10, dtype=np.int32)), np.zeros(1, np.int32)
    module.kernel("count")[1, 1](x[2:], x[5:], out)
    assert out[0] == 2 + 3 + 4
    module.kernel("count")[1, 1](Pointer(x, 32), Pointer(x, 40), out)
    assert out[0] == 8 + 9


@pytest.mark.parametrize("kind", ["borrowed", "tensor"])
def test_other_libraries_arrays_that_overlap_do_too(kind):
    same = CudaModule("__global__ void same(int* a, int* b, int* out) { *out = a == b; }")
    x, out = np.zeros(4, np.int32), np.zeros(1, np.int32)
    if kind == "tensor":
        a = b = pytest.importorskip("torch").from_numpy(x)
    else:
        a, b = from_dlpack(x), x
    with use_device("cpu"):
        for other, expected in ((b, 1), (b[1:], 0), (x.copy(), 0)):
            same.kernel("same")[1, 1](a, other, out).wait()
            assert out[0] == expected


def test_such_a_launch_cannot_be_captured(module):
    poke = module.kernel("poke")[1, 1]
    module.set("kept", x := zeros(1, np.int32))
    poke(0, 1)
    with pytest.raises(UnsupportedError, match="during a capture"), capture():
        poke(0, 2)
    assert x.item() == 1


OBJECTS = """struct Fee { __device__ virtual int on(int) const = 0; __device__ virtual ~Fee() {} };
template <int N> struct Flat : Fee { __device__ int on(int) const override { return N; } };
struct Both : Fee {
    Fee *first, *second;
    __device__ Both(Fee* a, Fee* b) : first(a), second(b) {}
    __device__ int on(int price) const override { return first->on(price) + price / second->on(0); }
    __device__ ~Both() { delete first; delete second; }
};
__global__ void create(Fee** fees, int more) {
    Fee* fee = new Flat<3>;
    for (int i = 0; i < threadIdx.x + more; ++i) fee = new Both(fee, new Flat<4>);
    fees[threadIdx.x] = fee;
}
__global__ void charge(Fee** fees, int* price) {
    price[threadIdx.x] = fees[threadIdx.x]->on(price[threadIdx.x]);
}
__global__ void destroy(Fee** fees) { delete fees[threadIdx.x]; }
__global__ void misuse(int which, int* out) {
    int *p = new int[3](), *stale = p;
    switch (which) {
    case 21: p[3] = 1; break;
    case 22: delete[] p; *out = *p; break;
    case 23: free(p); p = new int[3](); *stale = 1; break;
    case 24: free(p); free(p); break;
    case 25: free(p + 1); break;
    case 26: free(out); break;
    case 27: *new char[1 << 30] = 1; break;
    }
}
__global__ void churn(int* wrong) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    for (int round = 0; round < 8; ++round) {
        int n = 1 + (id * 7 + round) % 40, *own = (int*)malloc(4 * n);
        for (int i = 0; i < n; ++i) own[i] = id;
        for (int i = 0; i < n; ++i) atomicAdd(wrong, ((volatile int*)own)[i] != id);
        free(own);
    }
}"""


@pytest.fixture(scope="module")
def objects():
    module = CudaModule(OBJECTS)
    module.address_space.heap_bytes = 1 << 19
    return module


def test_objects_made_in_one_launch_serve_in_later_ones(objects):
    fees, prices = zeros(8, np.uint64), np.arange(100, 108, dtype=np.int32)
    create, charge, destroy = (objects.kernel(n)[1, 8] for n in ("create", "charge", "destroy"))
    create(fees, 0)
    charge(fees, charged := prices.copy())
    assert_array_equal(charged, 3 + np.arange(8) * (prices // 4))
    destroy(fees)
    with pytest.raises(KernelError, match="use after free") as raised:
        charge(fees, prices)
    assert raised.value.line == 15
    create(fees, 200)
    with pytest.raises(KernelError, match=r"'on' recurses more than \d+ calls deep"):
        charge(fees, prices)
    fees[0] = objects.address_space.address_of(prices)
    with pytest.raises(KernelError, match="of no class"):
        objects.kernel("charge")[1, 1](fees, prices)


@pytest.mark.parametrize(
    ("line", "message"),
    list(
        enumerate(
            [
                "byte 12 .* is out of bounds",
                *["use after free"] * 2,
                "already released",
                *["no `new` or `malloc`"] * 2,
                "null pointer.*heap is full",
            ],
            21,
        )
    ),
)
def test_misuse_of_the_heap_names_its_line(objects, line, message):
    with pytest.raises(KernelError, match=message) as raised:
        objects.kernel("misuse")[1, 1](line, np.zeros(1, np.int32))
    assert raised.value.line == line


def test_freed_blocks_serve_again_and_never_two_threads_at_once(objects):
    """The threads ask for ten times the heap in all."""
    objects.kernel("churn")[256, 32](wrong := np.zeros(1, np.int32))
    assert wrong[0] == 0


def test_a_pointer_that_may_be_in_global_or_local_memory():
    text = """__global__ void k(int** table, int* out) {
        int own = 5, *mine = &own;
        out[threadIdx.x] = **(threadIdx.x ? &mine : table);
    }"""
    module, x, out = CudaModule(text), np.int32([7]), np.zeros(2, np.int32)
    module.kernel("k")[1, 2](np.uint64([module.address_space.address_of(x)]), out)
    assert out.tolist() == [7, 5]


def test_a_block_shares_what_one_thread_allocated_and_recurses_together():
    module = CudaModule("""__device__ int total(int* row, int n) {
        if (n == 1) return row[0];
        if (threadIdx.x < n / 2) row[threadIdx.x] += row[threadIdx.x + n / 2];
        __syncthreads();
        return total(row, n / 2) + __syncthreads_count(1) - 64;
    }
    __global__ void k(const int* x, const int* empty, int* out) {
        __shared__ int* row;
        if (threadIdx.x == 0) cudaMalloc(&row, 256);
        __syncthreads();
        row[threadIdx.x] = x[64 * blockIdx.x + threadIdx.x];
        __syncthreads();
        int sum = total(row, 64);
        if (threadIdx.x == 0) { out[blockIdx.x] = sum; cudaFree(row); }
    }""")
    x, out = np.random.default_rng(0).integers(0, 99, (3, 64), np.int32), np.zeros(3, np.int32)
    module.kernel("k")[3, 64](x, zeros(0, np.int32), out)
    assert_array_equal(out, x.sum(1))


def test_a_table_finds_ranges_by_any_address_in_them():
    table, low, high = AddressTable(), Region(100, 10, True), Region(110, 5, True)
    table.add(high)
    table.add(low)
    assert table.all() == table.overlapping(109, 2) == [low, high]
    found = [table.holding(address) for address in (99, 109, 110, 115, 116)]
    assert found == [None, low, high, high, None]
    assert table.overlapping(90, 10) == table.overlapping(115, 10) == []
    table.remove(high)
    assert (table.holding(110), table.starting_at(110)) == (low, None)
