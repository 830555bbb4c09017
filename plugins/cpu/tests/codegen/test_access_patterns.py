"""Regular accesses become vector loads and stores, which must touch nothing but their elements."""

import numpy as np
import pytest

from treadle import runtime
from treadle.compiler import global_idx, ir
from treadle.compiler.ir import I32, cast, const, op
from treadle_cpu import jit
from treadle_cpu.codegen import generate
from treadle_cpu.codegen.streaming import STREAMED_BYTES
from treadle_cpu.target import TARGETS

X, Y = ir.Special("thread_idx", 0), ir.Special("thread_idx", 1)
LIMIT = ir.Param("limit", I32, 2)

PATTERNS = {
    "plain": lambda x, y: y * 16 + x,
    "padded rows": lambda x, y: y * 17 + x,
    "far rows": lambda x, y: y * 100 + x,
    "transposed": lambda x, y: x * 4 + y,
    "every third": lambda x, y: (y * 16 + x) * 3,
    "reversed": lambda x, y: 63 - (y * 16 + x),
    "sparse": lambda x, y: (y * 16 + x) * 11,
    "swapped pairs": lambda x, y: (y * 16 + x) ^ 1,
}
SHARED_PATTERNS = {
    "row": lambda x, y: y * 5,
    "column": lambda x, y: x,
    "halved": lambda x, y: (y * 16 + x) >> 1,
}


class Term:
    """Lets one lambda give both an index's IR and its numbers."""

    def __init__(self, expr):
        self.expr = expr


def _operator(name, swapped=False):
    def apply(a, b):
        operands = [a.expr, getattr(b, "expr", b)]
        return Term(op(name, *operands[:: -1 if swapped else 1]))

    return apply


Term.__add__, Term.__mul__, Term.__xor__, Term.__rshift__ = map(
    _operator, ("add", "mul", "xor", "shr")
)
Term.__rsub__ = _operator("sub", swapped=True)


def copying(type, read, write):
    source, target = (ir.Buffer("a", "global", type, arg=n) for n in range(2))
    b = ir.Builder()
    with b.if_(op("lt", op("add", op("mul", Y, 16), X), LIMIT)):
        value = b.load(type, ir.Address(source, read(Term(X), Term(Y)).expr, type.size))
        b.store(ir.Address(target, write(Term(X), Term(Y)).expr, type.size), value)
    return ir.Kernel("copy", (16, 4, 1), (source, target), (LIMIT,), b.body())


@pytest.mark.parametrize("name", PATTERNS | SHARED_PATTERNS)
def test_only_active_lanes_touch_memory(name, agrees, fenced):
    read = (PATTERNS | SHARED_PATTERNS)[name]
    write = PATTERNS.get(name, PATTERNS["plain"])
    for type, limit in ((ir.F32, 64), (ir.F32, 37), (ir.U8, 64), (ir.F64, 21)):
        y, x = np.divmod(np.arange(limit), 16)
        source = np.arange(1, read(x, y).max() + 2).astype(type.name)
        target = np.zeros(write(x, y).max() + 1, type.name)
        arrays = [fenced(array, at_end=True) for array in (source, target)]
        agrees(copying(type, read, write), (1, 1, 1), [*arrays, limit])


@pytest.mark.parametrize("name", [name for name in PATTERNS | SHARED_PATTERNS if name != "sparse"])
def test_a_full_warp_needs_no_gather(name):
    kernel = copying(ir.F32, (PATTERNS | SHARED_PATTERNS)[name], PATTERNS["plain"])
    kernel = ir.Kernel("copy", kernel.block, kernel.buffers, (), kernel.body[0].then)
    assert "gather" not in generate(kernel, TARGETS["avx512"]).text


@pytest.mark.parametrize("name", TARGETS)
def test_every_target_compiles(name):
    kernel = copying(ir.F32, PATTERNS["every third"], PATTERNS["sparse"])
    assembly = jit.assembly(generate(kernel, TARGETS[name]).text, TARGETS[name])
    assert {"avx512": "zmm", "avx2": "ymm", "sse4": "xmm", "neon": ".4s"}[name] in assembly


@pytest.mark.parametrize("punned", [False, True])
def test_local_arrays_belong_to_their_thread(punned, agrees):
    out, local = ir.Buffer("out", "global", I32, arg=0), ir.Buffer("own", "local", I32, 200)
    b = ir.Builder()
    with b.range(0, const(I32, 200)) as i:
        b.store(ir.Address(local, i, 4), op("add", op("mul", X, 1000), i))
    with b.if_(op("lt", X, 9)):
        b.store(ir.Address(local, op("mul", X, 12), 1, 4), const(I32, -5))
    if punned:
        b.store(ir.Address(local, op("add", op("mul", X, 12), 6), 1), cast(X, ir.U8))
    b.store(ir.Address(out, X, 4), b.load(I32, ir.Address(local, op("mul", X, 3), 4, 4)))
    agrees(ir.Kernel("k", (40, 1, 1), (out,), (), b.body()), (1, 1, 1), [np.zeros(40, np.int32)])


def test_a_fault_names_its_thread_and_values(launch):
    b = ir.Builder()
    b.check(op("not", op("and", op("eq", X, 7), op("eq", Y, 2))), "{} {}", [op("neg", X), LIMIT])
    kernel = ir.Kernel("k", (12, 3, 1), (), (LIMIT,), b.body(), tuple(b.messages))
    assert launch(kernel, (1, 1, 1), [0, 0, 9])[:9] == [0, 0, 0, 0, 7, 2, 0, 2**32 - 7, 9]


@pytest.mark.parametrize("fields", [1, 2, 3, 4, 5])
def test_short_records_are_read_without_a_gather(fields):
    @runtime.kernel
    def last_less_first(table, out):
        out[global_idx.x] = table[global_idx.x, -1] - table[global_idx.x, 0]

    table, out = np.arange(64.0 * fields).reshape(64, fields) ** 2, np.zeros(64)
    last_less_first[1, 64](table, out)
    np.testing.assert_array_equal(out, table[:, -1] - table[:, 0])
    text = last_less_first.source(table, out, target="cpu:avx512")
    assert ("gather" not in text) == (2 <= fields <= 4)


@pytest.mark.parametrize("misalignment", [0, 3])
def test_a_result_too_large_to_cache_is_whole(misalignment):
    @runtime.kernel
    def count(out):
        if global_idx.x < out.size:
            out[global_idx.x] = global_idx.x

    size = STREAMED_BYTES // 4 + 7
    out = runtime.zeros(size + misalignment, np.int32, "cpu")[misalignment:]
    count[size // 256 + 1, 256](out)
    np.testing.assert_array_equal(out.numpy(), np.arange(size))
    assert "nontemporal" in count.source(out, target="cpu:avx2")
