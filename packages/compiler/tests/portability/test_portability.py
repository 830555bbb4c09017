import itertools
from dataclasses import replace

import pytest

from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.ir import I32, const, op
from treadle.compiler.passes.lowering.expand_ops import expand_ops
from treadle.compiler.passes.portability import Target, lower

THREAD = ir.Special("thread_idx")
DATA = ir.Buffer("data", "global", I32, arg=0)
OUT = ir.Buffer("out", "global", I32, arg=1)
BIT_OPERATIONS = ["mulhi", "bit_reverse", "popcount", "clz", "ctz"]


def has_atomic(name, type, space):
    return type.bits == 32 and type.is_integer


BARE = Target(native_atomic=has_atomic, missing=frozenset([*BIT_OPERATIONS, "integer_abs"]))
TARGETS = {
    "bare": (BARE, 36),
    "subgroups": (Target(native_atomic=has_atomic, warps="converged", native_votes=True), 32),
    "regions": (Target(native_atomic=has_atomic, unrolls=False, vectorizes_regions=True), 8),
    "lenient": (Target(warps="native", native_votes=True, lenient_barriers=True), 8),
}


def kernel_of(b, threads=8):
    body = b.body()
    params = tuple(dict.fromkeys(e for e in ir.expressions(body) if isinstance(e, ir.Param)))
    return ir.Kernel("k", (threads, 1, 1), (DATA, OUT), params, body, (*b.messages,), wide=False)


def lowered(b, threads=8, target=BARE):
    return lower(status.attach(kernel_of(b, threads)), target)


def reported(block):
    assert block.record[status.CLAIM] == 1
    return block.record[status.MESSAGE], block.record[status.THREAD]


@pytest.mark.parametrize("first", range(0, 120, 40))
@pytest.mark.parametrize("name", TARGETS)
def test_random_kernels_keep_their_meaning(name, first, run, random_case):
    target, threads = TARGETS[name]
    outcomes = set()
    for seed in range(first, first + 40):
        kernel, arrays, scalar = random_case(seed, threads, meets=True)
        expected = run(kernel, arrays, scalar)
        portable = lower(status.attach(kernel), target)
        ir.verify(portable)
        actual = run(portable, arrays, scalar, converged=not target.lenient_barriers)
        outcomes.add(bool(expected.faults))
        if expected.faults:
            assert reported(actual) in expected.faults, seed
        else:
            assert (actual.arrays, actual.record[status.CLAIM]) == (expected.arrays, 0), seed
    assert outcomes == {False, True}


def test_a_failure_is_reported_rather_than_the_one_it_causes(run):
    b, shared = ir.Builder(), ir.Buffer("s", "shared", I32, 8)
    b.check(op("ne", THREAD, 7), "cause")
    b.store(ir.Address(shared, THREAD, 4), b.load(I32, ir.Address(DATA, THREAD, 4)))
    b.emit(ir.Barrier())
    b.check(op("eq", b.load(I32, ir.Address(shared, const(I32, 7), 4)), 5), "effect")
    assert reported(run(lowered(b), [[5] * 8, []], converged=True)) == (0, 7)


def test_a_wait_for_a_failed_thread_ends(run):
    b, flag = ir.Builder(), ir.Address(OUT, const(I32, 0), 4)
    b.check(op("ne", THREAD, 0), "the writer fails")
    with b.loop() as loop:
        with b.if_(op("eq", THREAD, 0)):
            b.store(flag, const(I32, 1))
        b.emit(ir.Barrier())
        b.break_unless(op("eq", b.load(I32, flag), 0), loop)
    assert reported(run(lowered(b), [[], [0]], converged=True)) == (0, 0)


def test_a_failed_thread_leaves_each_copy_of_an_unrolled_loop(run):
    b = ir.Builder()
    b.check(op("ne", THREAD, 3), "fails")
    with b.range(0, const(I32, 2)), b.loop() as loop:
        b.emit(ir.Barrier())
        b.break_unless(op("eq", b.load(I32, ir.Address(DATA, THREAD, 4)), 0), loop)
    portable = lowered(b, target=TARGETS["regions"][0])
    assert reported(run(portable, [[1] * 8, []], converged=True)) == (0, 3)


def test_checks_add_no_barrier_to_a_counted_loop():
    b, size = ir.Builder(), ir.Param("n", I32, 2)
    with b.range(0, size) as i:
        b.check(op("in_range", op("xor", i, THREAD), size), "index")
        b.store(ir.Address(OUT, op("xor", i, THREAD), 4), i)
        b.emit(ir.Barrier())
    assert sum(isinstance(stmt, ir.Barrier) for stmt in ir.walk(lowered(b).body)) == 1


@pytest.mark.parametrize(("mark", "copied", "out_mark"), [(0, 5, 0), (3, 0, 7)])
def test_a_kernel_that_reads_failed_work_is_skipped(mark, copied, out_mark, run):
    b = ir.Builder()
    b.store(ir.Address(OUT, THREAD, 4), b.load(I32, ir.Address(DATA, THREAD, 4)))
    block = run(lowered(b, 1), [[5], [0]], marks=[mark])
    assert (block.words(block.arrays[1]), block.marks[1]) == ([copied], out_mark)


@pytest.mark.parametrize(("mark", "copied", "out_mark"), [(0, 5, 0), (3, 0, 7)])
@pytest.mark.parametrize("name", TARGETS)
def test_an_interior_block_is_skipped_too(name, mark, copied, out_mark, run):
    b, size = ir.Builder(), ir.Param("size", I32, 0, "size")
    b.check(op("in_range", THREAD, size), "index")
    b.store(ir.Address(OUT, THREAD, 4), b.load(I32, ir.Address(DATA, THREAD, 4)))
    kernel = replace(kernel_of(b, 1), params=(size,))
    portable = lower(status.attach(kernel), TARGETS[name][0])
    first_branch = next(stmt for stmt in portable.body if isinstance(stmt, ir.If))
    assert ir.written_buffers(first_branch.then) == {OUT}
    block = run(portable, [[5], [0]], marks=[mark])
    assert (block.words(block.arrays[1]), block.marks[1]) == ([copied], out_mark)


@pytest.mark.parametrize("type", [ir.I8, ir.U16, I32, ir.U64, ir.F32])
@pytest.mark.parametrize("name", ["add", "min", "max"])
def test_atomics_through_cas(name, type, run):
    b = ir.Builder()
    address = ir.Address(DATA, op("rem", THREAD, 3), type.size)
    b.atomic(name, address, ir.cast(op("sub", op("mul", THREAD, 50), 90), type))
    portable, arrays = lowered(b, target=Target()), [[0x01020304] * 6, []]
    atomics = [stmt for stmt in ir.walk(portable.body) if isinstance(stmt, ir.Atomic)]
    assert {(stmt.op, stmt.var.type.bits) for stmt in atomics} == {("cas", max(type.bits, 32))}
    if type.is_float:  # sums of whole numbers are the same in any order
        arrays[0] = [0] * 6
    assert run(portable, arrays).arrays == run(kernel_of(b), arrays).arrays


def test_a_narrow_atomic_finds_its_word_beyond_two_gibibytes(run):
    b, index = ir.Builder(), ir.Param("index", I32, 2)
    b.atomic("add", ir.Address(DATA, index, 2), const(ir.U16, 1))
    with pytest.raises(AssertionError, match=f"byte {2**31 + 4} of data"):
        run(lowered(b, 1), [[0], []], scalar=2**30 + 3)


@pytest.mark.parametrize("type", [I32, ir.U32, ir.I64, ir.U64])
@pytest.mark.parametrize("name", BIT_OPERATIONS)
def test_expanded_bit_operations(name, type, run):
    b, arity = ir.Builder(), 1 + (name == "mulhi")
    edges = [0, 1, 96, -1, -12345, type.min, type.max, 0x123456789ABCDEF0]
    cases = list(itertools.product(edges, repeat=arity))
    for at, values in enumerate(cases):
        result = op(name, *(b.var(const(type, value)) for value in values))
        b.store(ir.Address(OUT, const(I32, at), 8), result)
    kernel, arrays = kernel_of(b, 1), [[], [0] * 2 * len(cases)]
    expanded = expand_ops(kernel, {name})
    assert name not in {getattr(expr, "op", "") for expr in ir.expressions(expanded.body)}
    assert run(expanded, arrays).arrays == run(kernel, arrays).arrays


def test_an_unknown_expansion_is_refused():
    with pytest.raises(ValueError, match=r"cannot expand \['mulhigh'\]"):
        expand_ops(kernel_of(ir.Builder()), {"mulhigh"})


def test_loops_past_the_budget_have_ends_that_a_driver_cannot_know(run):
    b, zero = ir.Builder(), ir.cast(op("shr", status.RECORD, 31), ir.U32)
    for _ in range(20):
        with b.range(0, const(I32, 17)) as i:
            address = ir.Address(OUT, THREAD, 4)
            b.store(address, op("add", b.load(I32, address), i))
    portable = lowered(b, target=replace(BARE, opaque_zero=zero))
    tests = [stmt.body[0] for stmt in ir.walk(portable.body) if isinstance(stmt, ir.Loop)]
    assert [status.RECORD in ir.expressions([test]) for test in tests] == [False] * 8 + [True] * 12
    assert (
        run(portable, [[], [0] * 8], converged=True).arrays
        == run(kernel_of(b), [[], [0] * 8]).arrays
    )


@pytest.mark.parametrize("failing", [0, 30, 59])
def test_checks_share_their_report(failing, run):
    def checks(count, shown):
        b = ir.Builder()
        for number in range(count):
            cond = op("ne", b.load(I32, ir.Address(DATA, THREAD, 4)), number)
            b.check(cond, "{}", [shown(number)])
        return lowered(b)

    def branches(kernel):
        return sum(isinstance(stmt, ir.If) for stmt in ir.walk(kernel.body))

    same, own = checks(60, lambda _: THREAD), checks(60, lambda number: const(I32, 100 + number))
    assert branches(own) - branches(same) in range(20, 32)  # one for each group, up to their limit
    for kernel, value in ((same, 7), (own, 100 + failing)):
        block = run(kernel, [[-1] * 7 + [failing], []], converged=True)
        assert (*reported(block), block.record[status.VALUES]) == (failing, 7, value)
