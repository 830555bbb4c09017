import pytest

from treadle.compiler import ir
from treadle.compiler.ir import I32, cast, const, op
from treadle.compiler.passes.analysis.ranges import analyse
from treadle.compiler.passes.common.proven_checks import drop_proven_checks
from treadle.compiler.passes.lowering.lane_indices import split_lane_indices

THREAD = ir.Special("thread_idx")
SIZE = ir.Param("size", I32, 0, "size")
SCALAR = ir.Param("n", I32, 1)
DATA = ir.Buffer("data", "global", I32, arg=0)


def kernel_of(b, wide=False):
    return ir.Kernel("k", (256, 1, 1), (DATA,), (SIZE, SCALAR), b.body(), (*b.messages,), wide=wide)


def checks_left(b, wide=False):
    body = drop_proven_checks(kernel_of(b, wide)).body
    return [b.messages[s.message].template for s in ir.walk(body) if isinstance(s, ir.Check)]


def test_a_tree_reduction_needs_no_checks():
    b = ir.Builder()
    step = b.var(const(I32, 128))
    with b.loop() as loop:
        b.break_unless(op("gt", step, 0), loop)
        with b.if_(op("lt", THREAD, step)):
            b.check(op("in_range", op("add", THREAD, step), 256), "inside")
            b.check(op("in_range", op("add", THREAD, step), 255), "one too small")
        b.assign(step, op("shr", step, 1))
    assert checks_left(b) == ["one too small"]


@pytest.mark.parametrize(("wide", "left"), [(False, ["next"]), (True, ["own", "next"])])
def test_a_guard_proves_an_index_unless_it_may_have_wrapped(wide, left):
    b = ir.Builder()
    i = b.var(op("add", op("mul", ir.Special("block_idx"), 256), THREAD))
    with b.if_(op("lt", i, SIZE)):
        b.check(op("in_range", i, SIZE), "own")
        b.check(op("in_range", op("add", i, 1), SIZE), "next")
    assert checks_left(b, wide) == left


def test_a_check_proves_its_repeat_until_the_index_changes():
    b = ir.Builder()
    i = b.var(SCALAR)
    b.check(op("in_range", i, SIZE), "first")
    b.check(op("in_range", i, SIZE), "repeat")
    with b.range(0, SCALAR):
        b.check(op("in_range", i, SIZE), "moving")
        b.assign(i, op("add", i, 1))
    assert checks_left(b) == ["first", "moving"]


def test_an_odd_number_is_not_taken_to_be_one():
    b = ir.Builder()
    with b.if_(cast(op("and", THREAD, 1), ir.BOOL)):
        b.check(op("in_range", THREAD, 2), "odd")
    assert checks_left(b) == ["odd"]


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_every_value_lies_in_its_range(first, run, random_case):
    seen = 0

    def observe(expr, values, result):
        nonlocal seen
        seen += 1
        low, high = found.bounds[expr]
        assert low <= result <= high
        if found.exact.get(expr) and expr.op in ("add", "sub", "mul"):
            a, b = values
            assert result == {"add": a + b, "sub": a - b, "mul": a * b}[expr.op]

    for seed in range(first, first + 100):
        kernel, arrays, scalar = random_case(seed)
        found = analyse(kernel)
        expected = run(kernel, arrays, scalar, observe=observe)
        for change in (drop_proven_checks, split_lane_indices):
            actual = run(change(kernel), arrays, scalar)
            assert (actual.arrays, actual.faults) == (expected.arrays, expected.faults), seed
    assert seen > 1000


def test_an_index_that_a_loop_carries_is_split_from_the_thread():
    b = ir.Builder()
    with b.range(op("add", SCALAR, THREAD), SIZE, 256) as i:
        b.store(ir.Address(DATA, i, 4), i)
    body = split_lane_indices(kernel_of(b)).body
    (index,) = (stmt.address.index for stmt in ir.walk(body) if isinstance(stmt, ir.Store))
    rest, thread = (term.args[0] for term in index.args)
    assert (index.type, thread.name) == (ir.I64, "thread_idx")
    values = [stmt.value for stmt in ir.walk(body) if ir.target(stmt) is rest]
    assert not any(isinstance(part, ir.Special) for part in ir.subexpressions(*values))
