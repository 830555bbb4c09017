"""Inline PTX, against the pseudocode of NVIDIA's manual in Python's own integers and fractions."""

import math
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from treadle.core import CompileError, KernelError, device
from treadle.cudacpp import CudaModule
from treadle.runtime.internal import source_of

WORD = 2**32 - 1
E4M3 = ml_dtypes.float8_e4m3fn


def signed(x, bits=32):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def each_of(texts, given, type="unsigned"):
    """Runs each text with %0 as its result, and a thread's column of `given` as %1, %2 and %3."""
    letter = {"unsigned": "r", "float": "f", "double": "d"}[type]
    operands = f'"={letter}"(*y++) : "{letter}"(a), "{letter}"(b), "{letter}"(c)'
    text = f"""__global__ void k(const {type}* x, {type}* y) {{
        int i = threadIdx.x, n = blockDim.x;
        {type} a = x[i], b = x[n + i], c = x[2 * n + i];
        y += i * {len(texts)};
        {"".join(f'asm("{{ .reg .pred p, q; {each}; }}" : {operands});' for each in texts)}
    }}"""
    out = np.zeros((given.shape[1], len(texts)), given.dtype)
    CudaModule(text, strict=True).kernel("k")[1, len(out)](given, out)
    return dict(zip(texts, out.T, strict=True))


def extract(a, start, length, is_signed):
    start, length = start & 255, length & 255
    sign = a >> min(start + length - 1, 31) & 1 if is_signed and length else 0
    bits = (a >> start + n & 1 if n < length and start + n < 32 else sign for n in range(32))
    return sum(bit << n for n, bit in enumerate(bits))


def permute(a, b, c):
    picked = [((b << 32 | a) >> 8 * (c >> 4 * n & 7) & 255, c >> 4 * n & 8) for n in range(4)]
    return sum((255 * (x >> 7) if sign else x) << 8 * n for n, (x, sign) in enumerate(picked))


def insert(a, b, c):
    mask = (1 << 9) - 1 << (c & 255)
    return b & ~mask | a << (c & 255) & mask


INTEGERS = {
    "add.sat.s32 %0, %1, %2": lambda a, b, c: min(max(signed(a) + signed(b), -(2**31)), 2**31 - 1),
    "add.cc.u32 %0, %1, %2; addc.cc.u32 %0, %3, -1; addc.u32 %0, %0, 0": (
        lambda a, b, c: (total := c + WORD + (a + b >> 32)) + (total >> 32)
    ),
    "sub.cc.u32 %0, %1, %2; subc.u32 %0, %3, 0": lambda a, b, c: c - (a < b),
    "mad.lo.cc.u32 %0, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0": lambda a, b, c: a * b + c >> 32,
    "mul.hi.s32 %0, %1, %2": lambda a, b, c: signed(a) * signed(b) >> 32,
    "mul24.hi.s32 %0, %1, %2": lambda a, b, c: signed(a, 24) * signed(b, 24) >> 16,
    ".reg .b64 w; mad.wide.s32 w, %1, %2, -5; mov.b64 {_, %0}, w": (
        lambda a, b, c: signed(a) * signed(b) - 5 >> 32
    ),
    ".reg .b16 h<2>; mov.b32 {h0, h1}, %1; max.s16 h0, h0, h1; mov.b32 %0, {h1, h0}": (
        lambda a, b, c: max(signed(a, 16), signed(a >> 16, 16)) << 16 | a >> 16
    ),
    "rem.s32 %0, %1, 010": lambda a, b, c: int(math.fmod(signed(a), 8)),
    "sad.u32 %0, %1, %2, %3": lambda a, b, c: abs(a - b) + c,
    "dp4a.u32.s32 %0, %1, %2, %3": (
        lambda a, b, c: c + sum((a >> n & 255) * signed(b >> n, 8) for n in (0, 8, 16, 24))
    ),
    "dp2a.hi.s32.u32 %0, %1, %2, 0": (
        lambda a, b, c: signed(a, 16) * (b >> 16 & 255) + signed(a >> 16, 16) * (b >> 24)
    ),
    "vabsdiff4.u32.u32.u32.add %0, %1, %2, %3": (
        lambda a, b, c: c + sum(abs((a >> n & 255) - (b >> n & 255)) for n in (0, 8, 16, 24))
    ),
    "vsub2.u32.s32.u32.sat %0, %1, %2, 0": (
        lambda a, b, c: sum(max(signed(a >> n, 16) - (b >> n & 65535), 0) << n for n in (0, 16))
    ),
    "lop3.b32 %0, %1, %2, %3, (0xF0 & 0xCC) ^ ~0xAA": lambda a, b, c: a & b ^ ~c,
    "lop3.b32 %0, %1, 0x000f000fU, %3, 0xea": lambda a, b, c: a & 0xF000F | c,
    "shl.b32 %0, %1, %3": lambda a, b, c: a << min(c, 32),
    "shr.s32 %0, %1, %3": lambda a, b, c: signed(a) >> c,
    "shf.l.wrap.b32 %0, %1, %2, %3": lambda a, b, c: (b << 32 | a) << (c & 31) >> 32,
    "shf.r.clamp.b32 %0, %1, %2, %3": lambda a, b, c: (b << 32 | a) >> min(c, 32),
    "bfe.u32 %0, %1, %2, %3": lambda a, b, c: extract(a, b, c, False),
    "bfe.s32 %0, %1, %2, %3": lambda a, b, c: extract(a, b, c, True),
    "bfi.b32 %0, %1, %2, %3, 9": insert,
    "bmsk.wrap.b32 %0, %1, %2": lambda a, b, c: (1 << (b & 31)) - 1 << (a & 31),
    "bfind.s32 %0, %1": lambda a, b, c: (a ^ WORD if a >> 31 else a).bit_length() - 1,
    "prmt.b32 %0, %1, %2, %3": permute,
    "brev.b32 %0, %1; clz.b32 %0, %0": lambda a, b, c: (a & -a).bit_length() - 1 if a else 32,
    "cvt.sat.s8.s32 %0, %1": lambda a, b, c: min(max(signed(a), -128), 127),
    "cvt.s32.s16 %0, %1": lambda a, b, c: signed(a, 16),
    "setp.lt.s32 p|q, %1, %2; selp.b32 %0, %1, 7, q": (
        lambda a, b, c: 7 if signed(a) < signed(b) else a
    ),
    "setp.hi.u32 q, %1, 9; setp.ne.and.b32 p, %2, 0, !q; mov.b32 %0, 1; @!p not.b32 %0, %3": (
        lambda a, b, c: 1 if b and a <= 9 else ~c
    ),
    "set.le.u32.s32 %0, %1, %2": lambda a, b, c: -(signed(a) <= signed(b)),
    "slct.b32.s32 %0, %1, %2, %3": lambda a, b, c: b if c >> 31 else a,
}


def random_words(count):
    rng = np.random.default_rng(0)
    words = rng.integers(-(2**31), 2**31, (3, count)) >> rng.choice([0, 0, 9, 26, 31], (3, count))
    return words.astype(np.uint32)


def test_integers():
    given = random_words(256)
    for text, got in each_of(INTEGERS, given).items():
        wanted = [INTEGERS[text](*column) & WORD for column in given.T.tolist()]
        assert got.tolist() == wanted, text


def test_warps_and_special_registers():
    given = random_words(64)
    a, thread = given[0], np.arange(64)
    lane, first = thread % 32, thread // 32 * 32
    odd = (a % 2 << lane).reshape(2, 32).sum(1).repeat(32)
    is_odd = "and.b32 %0, %1, 1; setp.ne.b32 p, %0, 0; "
    wanted = {
        "mov.u32 %0, %laneid": lane,
        "mad.lo.u32 %0, %%warpid, %%ntid.x, %tid.x": thread // 32 * 64 + thread,
        "mov.u32 %0, %%lanemask_le": (2 << lane) - 1,
        "shfl.sync.bfly.b32 %0, %1, 5, 31, -1": a[thread ^ 5],
        "shfl.sync.idx.b32 %0, %1, 11, 0x181f, -1": a[thread // 8 * 8 + 3],
        "shfl.sync.down.b32 %0, %1, 3, 0x101f, -1": a[thread + 3 * (lane % 16 < 13)],
        "shfl.sync.up.b32 %0|p, %1, 2, 0, -1; @p add.u32 %0, %0, %1": a
        + a[thread - 2] * (lane > 1),
        is_odd + "vote.sync.ballot.b32 %0, p, 0xffffffff": odd,
        is_odd + "vote.sync.uni.pred q, p, -1; selp.b32 %0, 1, 2, q": 2 + 0 * lane,
        is_odd + "match.any.sync.b32 %0, %0, -1": np.where(a % 2, odd, odd ^ WORD),
        is_odd + "bar.red.popc.u32 %0, 0, p": (a % 2).sum() + 0 * lane,
        "redux.sync.max.u32 %0, %1, -1": a.reshape(2, 32).max(1).repeat(32),
        "redux.sync.xor.b32 %0, %1, -1": np.bitwise_xor.reduce(a[first + lane[:32, None]]),
    }
    for text, got in each_of(wanted, given).items():
        assert_array_equal(got, wanted[text], text)


def test_floats_and_their_conversions():
    given = np.random.default_rng(1).normal(0, 3, (3, 64)).astype(np.float32)
    given[0, :3] = 1e6, np.nan, -2.5
    a, b, c = given

    def pair(high, low, dtype):
        parts = np.stack([low, high], 1).astype(dtype)
        return parts.view(f"u{2 * parts.itemsize}")[:, 0].astype(np.uint32).view(np.float32)

    bh, ch = b.astype("f2").astype("f8"), c.astype("f2").astype("f8")
    wanted = {
        "mul.rn.sat.f32 %0, %1, 0f3E800000": np.nan_to_num(np.clip(a / 4, 0, 1)),
        "min.NaN.f32 %0, %1, %2": np.minimum(a, b),
        "copysign.f32 %0, %2, %3": np.copysign(c, b),
        "setp.geu.f32 p, %1, %2; selp.f32 %0, 1.5, -2.0, p": np.where(a < b, -2, 1.5),
        "testp.finite.f32 p, %1; selp.f32 %0, %1, 0.0, p": np.nan_to_num(a),
        ".reg .s32 n; cvt.rmi.s32.f32 n, %1; cvt.rn.f32.s32 %0, n": np.nan_to_num(np.floor(a)),
        "cvt.rn.bf16x2.f32 %0, %2, %3": pair(b, c, ml_dtypes.bfloat16),
        ".reg .b32 x, y; cvt.rn.f16x2.f32 x, %2, %3; cvt.rn.f16x2.f32 y, %3, %3;"
        "fma.rn.f16x2 %0, x, y, x": pair(bh * ch + bh, ch * ch + ch, "f2"),
        ".reg .b16 e; mul.f32 %0, %2, 128.0; cvt.rn.satfinite.e4m3x2.f32 e, %0, %3;"
        "cvt.rn.f16x2.e4m3x2 %0, e": pair(
            np.clip(128 * b, -448, 448).astype(E4M3), c.astype(E4M3), "f2"
        ),
        "cvt.rna.tf32.f32 %0, %2": np.ldexp(np.round(np.frexp(b)[0] * 2048), np.frexp(b)[1] - 11),
    }
    close = {"ex2.approx.ftz.f32 %0, %2": np.exp2(b), "rcp.approx.f32 %0, %3": 1 / c}
    got = each_of([*wanted, *close], given, "float")
    for text in wanted:
        assert_array_equal(got[text], wanted[text], text)
    for text in close:
        assert_allclose(got[text], close[text], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("type", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_directed_rounding(type, dtype):
    rng, limits, suffix = np.random.default_rng(2), np.finfo(dtype), f"f{np.finfo(dtype).bits}"
    powers = rng.integers(-9, 9, (3, 128))
    if device().backend != "webgpu":  # whose drivers flush subnormal numbers
        powers[:, 64:] = rng.integers(limits.minexp - limits.nmant + 2, limits.maxexp, (3, 64))
        powers[0, 96:] = rng.integers(limits.minexp - limits.nmant + 2, limits.minexp + 9, 32)
        powers[1, 112:] = 0
    given = np.ldexp(rng.uniform(0.5, 1, (3, 128)) * rng.choice([-1, 1], (3, 128)), powers)
    given = given.astype(dtype)
    given[:, :8] = rng.integers(1, 5, (3, 8))
    exact = {
        "sub.{} %0, %1, %2": lambda a, b, c: a - b,
        "mul.{} %0, %1, %2": lambda a, b, c: a * b,
        "div.{} %0, %1, %2": lambda a, b, c: a / b,
        f"abs.{suffix} %0, %1; sqrt.{{}} %0, %0": lambda a, b, c: abs(a),
    } | ({"fma.{} %0, %1, %2, %3": lambda a, b, c: a * b + c} if type == "float" else {})
    texts = [text.format(f"{mode}.{suffix}") for text in exact for mode in ("rm", "rp", "rz")]
    got = np.reshape(list(each_of(texts, given, type).values()), (-1, 3, 128))
    for (text, compute), (down, up, inward) in zip(exact.items(), got, strict=True):
        for column, low, high in zip(given.T.tolist(), down.tolist(), up.tolist(), strict=True):
            true, power = compute(*map(Fraction, column)), 1 + ("sqrt" in text)
            least, most = (Fraction(x) ** power if math.isfinite(x) else x for x in (low, high))
            with np.errstate(over="ignore"):
                is_tight = np.nextafter(dtype(low), dtype(np.inf)) == high
            assert least == true == most or (least < true < most and is_tight), (text, column)
        assert_array_equal(inward, np.where(abs(down) < abs(up), down, up))


MEMORY = r"""
__device__ unsigned shared_address(const void* p) {
    unsigned a;
    asm("{ .reg .u64 t; cvta.to.shared.u64 t, %1; cvt.u32.u64 %0, t; }" : "=r"(a) : "l"(p));
    return a;
}
__global__ void accesses(const int* x, int* y, unsigned* counts) {
    __shared__ int even[32], odd[32];
    int i = threadIdx.x, a, b, c = -1;
    asm("ld.global.nc.L2::128B.v2.s32 {%0, %1}, [%2+8];" : "=r"(a), "=r"(b) : "l"(x + 2 * i));
    asm("st.shared.b32 [%0], %1;" :: "r"(shared_address(even + i)), "r"(a));
    asm("st.shared.b32 [%0+%2], %1;"
        :: "l"(__cvta_generic_to_shared(odd + i + 1)), "r"(b), "n"(-4));
    asm volatile("bar.sync 0;" ::: "memory");
    unsigned either = i % 2 ? shared_address(odd) : shared_address(even);
    asm("{ .reg .pred p;");
    asm("setp.lt.s32 p, %0, 30;" :: "r"(i));
    asm("@p ld.shared.s8 %0, [%1]; }" : "+r"(c) : "r"(either + 4 * (31 - i)));
    asm("st.release.gpu.s32 [%0], %1;" :: "l"((size_t)y + 4 * i), "r"(c));
    asm("red.global.add.u32 [%0], %1; red.inc.u32 [%0+4], 4;" :: "l"(counts), "r"(i));
    asm("atom.cas.b32 %0, [%1+8], 0, 7;" : "=r"(a) : "l"(counts));
    if (!a) atomicAdd(counts + 3, __isShared(odd) + 2 * __isShared(y) + 4 * __isGlobal(y));
}
__global__ void stage(const char* x, char* y, int shift) {
    __shared__ __align__(16) char first[512], second[16];
    unsigned to = __cvta_generic_to_shared(first) + 16 * threadIdx.x + shift;
    asm("cp.async.cg.shared.global [%0], [%1], 16, %2;"
        :: "r"(to), "l"(x + 16 * threadIdx.x), "r"(min(threadIdx.x, 16)));
    if (!threadIdx.x)
        asm("cp.async.ca.shared.global [%0], [%1], 16;" :: "r"(shared_address(second)), "l"(x));
    asm("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(0));
    __syncthreads();
    for (int i = threadIdx.x; i < 512; i += 32) y[i] = first[i] + second[3];
}
__global__ void wait(long long* y) {
    long long start = clock64();
    for (clock_t first = clock(); clock() - first < 100000;) {}
    *y = clock64() - start;
}
"""


@pytest.fixture(scope="module")
def module():
    return CudaModule(MEMORY)


def test_loads_stores_and_atomics(module):
    x, y, counts = np.arange(66, dtype=np.int32) * 3, np.zeros(32, np.int32), np.zeros(4, np.uint32)
    module.kernel("accesses")[1, 32](x, y, counts)
    i = np.arange(32)
    assert_array_equal(y, np.where(i < 30, x[2 + 2 * (31 - i) + i % 2].astype(np.int8), -1))
    assert counts.tolist() == [496, 2, 7, 5]
    with pytest.raises(KernelError, match="out of bounds for 'x'") as caught:
        module.kernel("accesses")[1, 32](x[:65], y, counts)
    assert (caught.value.line, caught.value.thread) == (10, (31, 0, 0))


def test_asynchronous_copies_fill_with_zeros_and_are_checked(module):
    x, y = np.random.default_rng(3).integers(1, 50, (2, 32, 16), np.int8)
    module.kernel("stage")[1, 32](x, y, 0)
    assert_array_equal(y, np.tril(x, -1) + x[0, 3])
    with pytest.raises(KernelError, match="out of bounds for 'first'"):
        module.kernel("stage")[1, 32](x, y, 16)


def test_a_wait_on_the_clock_ends(module):
    module.kernel("wait")[1, 1](y := np.zeros(1, np.int64))
    assert y[0] >= 100000


def test_what_goes_to_nvrtc_as_written(module):
    def as_written(module):
        return [source_of(module.kernel(name)).prefers_verbatim for name in ("stage", "wait")]

    assert as_written(module) == [False, True]
    assert as_written(CudaModule(MEMORY, checked=False)) == [True, True]


@pytest.mark.parametrize(
    ("statement", "as_written"),
    [
        ("*y = 7 / n;", True),
        ("*y = *(long long*)(y + n);", True),
        ("assert(n); *y = 7 / n;", False),
        ("if (n) __trap();", False),
        ('printf("%d", n);', False),
    ],
)
def test_unchecked_code_is_translated_only_to_report_what_it_asks_for(statement, as_written):
    text = f"#include <cassert>\n__global__ void k(int* y, int n) {{ {statement} }}"
    assert source_of(CudaModule(text, checked=False).kernel("k")).prefers_verbatim == as_written


def test_a_tile_through_ldmatrix_mma_and_stmatrix(launch):
    text = r"""
    #define R4(c, r) c(r[0]), c(r[1]), c(r[2]), c(r[3])
    __global__ void k(const short* x, short* y, unsigned* turned) {
        __shared__ __align__(16) short s[384];
        int i = threadIdx.x;
        for (int n = i; n < 384; n += 32) s[n] = x[n];
        unsigned a[4], b[2], d[2] = {}, base = __cvta_generic_to_shared(s);
        asm("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
            : R4("=r", a) : "r"(base + i % 16 * 32 + i / 16 * 16));
        asm("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];"
            : "=r"(b[0]), "=r"(b[1]) : "l"(s + 256 + i * 8));
        asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, "
            "{%0,%1};" : "+r"(d[0]), "+r"(d[1]) : R4("r", a), "r"(b[0]), "r"(b[1]));
        asm("stmatrix.sync.aligned.x2.m8n8.shared.b16 [%0], {%1, %2};"
            :: "r"(base + 16 * i), "r"(d[0]), "r"(d[1]));
        for (int n = i; n < 128; n += 32) y[n] = s[n];
        asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(turned[i]) : "r"(d[1]));
    }"""
    x = np.random.default_rng(4).integers(-4, 5, 384).astype(np.float16)
    y, turned = np.zeros((16, 8), np.float16), np.zeros((8, 8), np.float16)
    launch(text, x.view(np.int16), y.view(np.int16), turned.view(np.uint32), block=32)
    assert_array_equal(y, x[:256].reshape(16, 16) @ x[256:].reshape(16, 8))
    assert_array_equal(turned, y[8:].T)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "name", "dtype", "total"),
    [
        ("m16n8k8", "bf16", ml_dtypes.bfloat16, "f32"),
        ("m16n8k8", "tf32", np.float32, "f32"),
        ("m16n8k4", "tf32", np.float32, "f32"),
        ("m16n8k32", "e4m3", E4M3, "f32"),
        ("m16n8k32", "s8", np.int8, "satfinite.s32"),
        ("m8n8k32", "s4", None, "s32"),
        ("m8n8k4", "f64", np.float64, "f64"),
    ],
)
def test_mma_shapes(launch, shape, name, dtype, total):
    m, n, k = map(int, re.findall(r"\d+", shape))
    rng, sums = np.random.default_rng(5), total[-3:]
    a, b, c = (rng.integers(-7, 8, each) for each in ((m, k), (n, k), (m, n)))

    def registers(matrix, width):
        """By lane. The rows' groups of eight vary fastest, and then the stretches along them."""
        parts = matrix.reshape(len(matrix) // 8, 8, -1, 4, width).transpose(1, 3, 2, 0, 4)
        return np.ascontiguousarray(parts.reshape(32, -1))

    def words(matrix):
        if dtype is None:
            nibbles = registers(matrix, 8).astype(np.uint8) & 15
            return (nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(np.uint32)
        held = registers(matrix, max(4 // np.dtype(dtype).itemsize, 1)).astype(dtype)
        return held if name == "f64" else held.view(np.uint32)

    types = {"f32": ("float", "f", "f4"), "s32": ("int", "r", "i4"), "f64": ("double", "d", "f8")}
    (sum_type, letter, sum_dtype), word = types[sums], "double" if name == "f64" else "unsigned"
    arrays = {"d": registers(c, 2).astype(sum_dtype), "a": words(a), "b": words(b)}
    lists, operands, number = {}, {}, 0
    for key, array in arrays.items():
        count, constraint = array.shape[1], f"+{letter}" if key == "d" else "rd"[name == "f64"]
        lists[key] = "{" + ", ".join(f"%{number + j}" for j in range(count)) + "}"
        operands[key] = ", ".join(f'"{constraint}"({key}[i * {count} + {j}])' for j in range(count))
        number += count
    text = f"""__global__ void k({sum_type}* d, {word}* a, {word}* b) {{
        int i = threadIdx.x;
        asm("mma.sync.aligned.{shape}.row.col.{total}.{name}.{name}.{sums} "
            "{", ".join(lists[key] for key in "dabd")};"
            : {operands["d"]} : {operands["a"]}, {operands["b"]});
    }}"""
    launch(text, *arrays.values(), block=32)
    assert_array_equal(arrays["d"], registers(a @ b.T + c, 2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wgmma.fence.sync.aligned;", "'wgmma.fence.sync.aligned' is not"),
        ("again: bra again;", "'bra' is not"),
        ("prmt.b32.f4e %0, %0, %0, %0;", r"'prmt.b32.f4e' is not supported \(.f4e\)"),
        ("min.s32 %0, %0, %0, %0;", "with 4 operands"),
        ("add.s32 %0, %0;", "with 2 operands"),
        ("shl.f32 %0, %0, 1;", "'shl.f32' is not"),
        ("bar.sync 1, 64;", "with a count of threads"),
        ("mov.u32 %0, %%pm0;", "operand '%pm0'"),
        ("mov.u32 r, 1;", "cannot write to 'r'"),
        ("ld.shared.u32 %0, [%0];", "not a shared address"),
        ("}", "not open"),
    ],
)
def test_refusals_name_the_instruction_and_its_line(launch, text, message):
    with pytest.raises(CompileError, match=message) as caught:
        launch(f'__global__ void k(int* y) {{\nasm("{text}" : "+r"(*y)); }}', np.zeros(1, np.int32))
    assert caught.value.line == 2
