"""Where Arm differs from x86. Emulation hides memory order, so that is asserted on the assembly."""

import re

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

from treadle import compiler as tc
from treadle import runtime as td
from treadle.compiler import ir
from treadle.compiler.passes.pipeline import prepare
from treadle.core import use_device
from treadle_cpu import jit
from treadle_cpu.codegen import generate
from treadle_cpu.driver import CpuGenerator
from treadle_cpu.target import TARGETS, _host_target, host_target

NEON = TARGETS["neon"]
WITH_LSE = NEON._replace(features="+neon,+lse")  # from Armv8.1 on, an atomic is one instruction
INTEGERS = tuple(np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8))


@pytest.fixture(autouse=True)
def on_the_cpu():
    with use_device("cpu"):
        yield


def assembly(function, *args, target=WITH_LSE, block=1):
    return jit.assembly(td.kernel(function).source(*args, target="cpu:neon", block=block), target)


def orderings(text):
    """The atomics and barriers, in order."""
    atomics = r"(?:cas|swp|ld(?:add|set|clr|eor|[su]m(?:ax|in))|lda?x[rp]|stl?x[rp]|stlr)\w*"
    return re.findall(rf"^\t({atomics}|dmb\t\w+)", text, re.M)


def bounded(x, floats, integers, is_scalar: tc.Const):
    i = tc.block_idx.x if is_scalar else tc.global_idx.x
    v = x[i]
    floats[0, i], floats[1, i], floats[2, i] = min(v, 2), max(-2, v), min(max(v, -2), 2)
    floats[3, i], floats[4, i] = v if v > -2 else -2, v if v <= 2 else 2
    floats[5, i], floats[6, i] = max(v, float(i)), tc.warp.max(v)
    for row, dtype in enumerate(INTEGERS):
        integers[row, i] = dtype(v)


@pytest.mark.parametrize(
    ("dtype", "is_scalar"),
    [(dtype, False) for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
    + [(np.float32, True), (np.float64, True)],
)
def test_a_signalling_nan_is_as_any_other(dtype, is_scalar):
    """Arm's fminnm and fmaxnm ignore a quiet NaN, but give NaN for a signalling one."""
    x = np.array([np.inf, -np.inf, np.nan, 1] * 8, dtype)
    x.view(f"u{x.itemsize}")[np.isinf(x)] += 1
    floats, integers = np.zeros((7, 32)), np.ones((8, 32), np.int64)
    td.kernel(bounded)[(32, 1) if is_scalar else (1, 32)](x, floats, integers, is_scalar)
    is_one = np.arange(32) % 4 == 3
    others = [2, -2, -2, -2, 2, np.arange(32), np.nan if is_scalar else 1]
    expected = np.array([np.where(is_one, 1, each) for each in others], float)
    expected[5] = np.arange(32)
    np.testing.assert_array_equal(floats, expected)
    assert (integers == is_one).all()

    text = assembly(bounded, x, floats, integers, is_scalar, block=32)
    operands = re.findall(r"\tfm(?:in|ax)nm\t\S+, (\S+), (\S+)", text)
    assert "fcvtzu" in text and all(a == b for a, b in operands)  # which only quiets a NaN


def ticket(results, count, total):
    results[tc.block_idx.x] = 1
    tc.fence()
    if tc.atomic.add(count, 0, 1) == 7:
        total[0] = results[0]


def test_a_fence_is_a_barrier_and_a_ticket_acquires():
    args = [np.zeros(8, np.int32) for _ in range(3)]
    assert orderings(assembly(ticket, *args))[:2] == ["dmb\tish", "ldaddal"]
    assert orderings(assembly(ticket, *args, target=NEON))[:3] == ["dmb\tish", "ldaxr", "stlxr"]


def test_every_atomic_acquires_and_releases_where_threads_may_signal():
    def signals(a, floats):
        old = tc.atomic.cas(a, 0, 0, 1) + tc.atomic.max(a, 1, 2)
        tc.atomic.add(floats, 0, 1.5)
        tc.atomic.exchange(a, 2, old)
        tc.atomic.add(a, 3, 1)

    found = orderings(assembly(signals, np.zeros(4, np.int32), np.zeros(1, np.float32)))
    assert set(found) == {"casal", "ldsmaxal", "swpal", "ldaddal", "stlr"}  # the last is a fault's


def test_sums_that_no_thread_reads_are_atomic_but_not_ordered():
    def count(bins):
        tc.atomic.add(bins, tc.block_idx.x, 1)

    found = orderings(assembly(count, np.zeros(4, np.int32)))
    assert set(found) == {"ldadd", "casp", "swpal", "stlr"}  # casp merges a private copy


def test_one_fault_claims_the_record_and_a_print_claims_its_own_words():
    def report(a):
        print(a[tc.block_idx.x])

    text = assembly(report, np.zeros(4, np.int32))
    assert sorted(set(orderings(text))) == ["ldadd", "stlr", "swpal"]
    assert re.search(r"\tswpal\t.*\n(?:.*\n)*?\tst[rp]\t.*\n(?:\t.*\n)*?\tstlr\t", text)


@pytest.mark.parametrize("space", ["global", "shared"])
def test_volatile_loads_acquire_and_stores_release_between_cores(space):
    buffer = ir.Buffer("flags", space, ir.I32, 16, **({"arg": 0} if space == "global" else {}))
    b = ir.Builder()
    first, second = (ir.Address(buffer, ir.const(ir.I32, n), 4) for n in (5, 11))
    b.store(second, b.load(ir.I32, first, volatile=True), volatile=True)
    b.store(first, ir.const(ir.I32, 0), volatile=True)
    buffers = (buffer,) if space == "global" else ()
    kernel = prepare(ir.Kernel("volatile", (1, 1, 1), buffers, (), b.body()))
    text = jit.assembly(generate(kernel, NEON).text, NEON)
    steps = re.findall(r"\t(dmb\t\w+|ldr(?=\t.*#20\])|str(?=\t.*#(?:20|44)\]))", text)
    steps = " ".join(step.split()[-1] for step in steps)
    if space == "global":
        assert re.search(r"ldr (ishld )?ish str ish str$", steps), steps
    else:
        assert "ish" not in steps and "str" in steps


def test_the_sanitizer_stamps_a_cell_only_after_its_bits_can_be_seen(monkeypatch, tmp_path):
    """Or two blocks that write the same value could be taken for a race."""
    kernels, generate_natively = [], CpuGenerator.generate
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        CpuGenerator,
        "generate",
        lambda self, kernel, *rest: (
            kernels.append(kernel) or generate_natively(self, kernel, *rest)
        ),
    )

    def flag(out):
        out[0] = 7

    with td.sanitize():
        td.kernel(flag)[2, 1](np.zeros(1, np.int16))
    text = jit.assembly(generate(kernels[-1], NEON).text, NEON)
    assert re.search(r"\tstrh\t.*\n(?:\t(?!st).*\n)*\tdmb\tish\n(?:\t(?!st).*\n)*\tstr\tx", text)
    assert text.count("dmb\tishld") == 2  # after each look at the stamp


@pytest.mark.parametrize("processor", ["neoverse-v1", "neoverse-v2"])
def test_a_processor_with_sve_gets_only_neon(monkeypatch, processor):
    @td.kernel(fast_math=True)
    def row_sums(a, out):
        i, total = tc.global_idx.x, 0.0
        for j in range(a.shape[1]):
            total += a[i, j]
        out[i] = total

    monkeypatch.setattr(llvm, "get_process_triple", lambda: NEON.triple)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: processor)
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(sve=True))
    args = np.zeros((64, 999), np.float32), np.zeros(64, np.float32)
    source = row_sums.source(*args, target="cpu:neon", block=64)
    text = jit.assembly(source, _host_target.__wrapped__(""))
    assert source.startswith(jit.VECTORISE) and ".4s" in text and not re.search(r"\bz\d", text)


@pytest.mark.skipif(host_target().is_x86, reason="this is not an Arm processor")
def test_dot_products_are_found_where_linux_lists_them():
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as file:
            listed = "asimddp" in file.read()
    except OSError:
        pytest.skip("this system has no /proc/cpuinfo")
    assert host_target().has("dotprod") == listed
