import random

import pytest

from treadle import compiler as tc
from treadle.compiler import ir
from treadle.compiler.frontend import PythonSource
from treadle.compiler.ir import I32, I64, U32, cast, const, op
from treadle.compiler.passes.common.interior import find_interior
from treadle.compiler.passes.common.proven_checks import drop_proven_checks
from treadle.compiler.passes.pipeline import prepare
from treadle.compiler.source import ArrayArg, ScalarArg, Signature

THREADS = 4
THREAD, BLOCK = ir.Special("thread_idx"), ir.Special("block_idx")
OUT = ir.Buffer("out", "global", I32, arg=0)
SIZE, A, B = ir.Param("size", I32, 1, "size"), ir.Param("a", I32, 2), ir.Param("b", I32, 3)
N = ir.Param("n", I32, 4)


@pytest.fixture
def run_block(run):
    class AnyBlock(run):
        """`given` has the values of params, and of Specials by name."""

        def __init__(self, kernel, given):
            self.given = given
            super().__init__(kernel, [[0] * kernel.threads])

        def value(self, expr, t):
            key = expr.name if isinstance(expr, ir.Special | ir.Param) else None
            return self.given[key] if key in self.given else super().value(expr, t)

    return AnyBlock


class RandomIndices:
    """Checks of indices that are mostly affine, under guards and in loops."""

    def __init__(self, seed):
        self.pick, self.b = random.Random(seed).choice, ir.Builder()
        self.names = [self.b.var(op("add", op("mul", BLOCK, THREADS), THREAD))] * 3
        self.total = self.b.var(const(I32, 0))
        self.body(2)
        self.b.store(ir.Address(OUT, THREAD, 4), self.total)

    def kernel(self):
        body, messages = self.b.body(), tuple(self.b.messages)
        params, block = (SIZE, A, B, N), (THREADS, 1, 1)
        return prepare(ir.Kernel("k", block, (OUT,), params, body, messages, wide=False))

    def number(self, depth):
        pick = self.pick
        if depth == 0 or pick([0, 1, 1, 1]) == 0:
            return pick([*self.names, self.names[-1], THREAD, A, B, const(I32, pick([1, 3, -2]))])
        a, b = self.number(depth - 1), self.number(depth - 1)
        type = pick([I32, I32, I32, U32, I64])
        name = pick(["add", "add", "add", "sub", "mul", "min", "max", "div", "shr", "shl", "and"])
        b = pick([1, 2, 3]) if name in ("div", "shr", "shl") else cast(b, type)
        return cast(op(name, cast(a, type), b), I32)

    def condition(self, depth=1):
        pick = self.pick
        if depth and pick([0, 0, 1]):
            return op(pick(["and", "or"]), self.condition(0), self.condition(0))
        type = pick([I32, I32, U32, I64])
        sides = self.number(1), pick([A, B, N, SIZE, self.number(1)])
        return op(pick(["lt", "lt", "le", "gt", "ge"]), *(cast(side, type) for side in sides))

    def body(self, depth):
        b, pick = self.b, self.pick
        for _ in range(pick([1, 2])):
            match pick(range(6)):
                case 0 | 1 if depth:
                    with b.if_(self.condition()):
                        self.body(depth - 1)
                case 2 if depth:
                    start = pick([0, 2, 4, THREAD])
                    with b.range(start, N, pick([2, 4, 6])) as counter:
                        self.names.append(counter)
                        self.body(depth - 1)
                case 3:
                    with b.if_(self.condition()):
                        b.emit(ir.Return())
                case _:
                    index = b.let(self.number(2))
                    b.check(op("in_range", index, SIZE), "index")
                    b.assign(self.total, op("add", op("mul", self.total, 3), index))
                    b.store(ir.Address(OUT, THREAD, 4), self.total)


def test_a_block_that_passes_the_test_needs_no_check(run_block):
    seen = set()
    for seed in range(200):
        kernel, pick = drop_proven_checks(RandomIndices(seed).kernel()), random.Random(seed).choice
        if not (interior := find_interior(kernel)):
            continue
        both = interior.before(kernel)
        ir.verify(both)
        scalars = [*range(-3, 14), 2**15, 2**16, 2**30, I32.max, I32.min]
        for _ in range(20):
            given = {"a": pick(scalars), "b": pick(scalars), "n": pick(range(-1, 12))}
            given["size"] = pick([*range(16), 100, 2**30 - 1, 2**30 - 1])
            given["block_idx"] = pick([0, 0, 1, 1, 2, 2**14, 2**28 - 2])
            expected, actual = run_block(kernel, given), run_block(both, given)
            assert (actual.arrays, actual.faults) == (expected.arrays, expected.faults), seed
            seen.add((bool(actual.value(interior.test, 0)), bool(expected.faults)))
    assert seen == {(True, False), (False, False), (False, True)}


def guarded(x, n):
    i = tc.global_idx.x
    if i < n:
        x[i] = 1


def stencil(x, n):
    i = tc.global_idx.x
    if i < 1 or i >= n - 1:
        return
    x[i] = x[i - 1] + x[i + 1]


def grid_stride(x, n):
    for i in range(tc.global_idx.x, n, tc.global_size.x):
        x[i] = 1


def tiles(x, n):
    for start in range(0, n, 4):
        x[start + tc.thread_idx.x] = 1
        tc.sync_threads()


def flat_rows(x, n):
    if tc.thread_idx.x < n:
        x[tc.block_idx.x * n + tc.thread_idx.x] = 1


def gather(x, n):
    x[tc.global_idx.x] = x[x[tc.global_idx.x]]


def lock(x, n):
    while tc.atomic.cas(x, 0, 0, 1):
        pass
    x[tc.global_idx.x] = 1
    tc.atomic.exchange(x, 0, 0)


def interior_of(function):
    signature = Signature((ArrayArg(I32, 1), ScalarArg(I32, weak=True)), (THREADS, 1, 1))
    return find_interior(
        drop_proven_checks(prepare(PythonSource(function).lower(signature).kernel))
    )


@pytest.mark.parametrize(
    ("function", "n", "size", "blocks"),
    [
        (guarded, 14, 14, [0, 1, 2]),
        (guarded, 16, 11, [0, 1]),
        (stencil, 16, 16, [1, 2]),
        (grid_stride, 99, 99, [0, 1, 2, 3]),
        (grid_stride, 99, 98, []),
        (tiles, 12, 12, [0, 1, 2, 3]),
        (tiles, 13, 15, []),
        (flat_rows, 3, 9, [0, 1, 2]),
    ],
)
def test_which_blocks_are_interior(function, n, size, blocks, run_block):
    interior = interior_of(function)
    assert not any(isinstance(stmt, ir.Check) for stmt in ir.walk(interior.kernel.body))
    prologue = ir.Kernel("k", (1, 1, 1), (), (), interior.prologue)

    def passes(block):
        given = {"n": n, "x_shape": size, "block_idx": block, "grid_dim": 4}
        return run_block(prologue, given).value(interior.test, 0)

    assert list(filter(passes, range(4))) == blocks


@pytest.mark.parametrize("function", [gather, lock])
def test_a_loaded_index_or_a_wait_keeps_one_body(function):
    assert interior_of(function) is None
