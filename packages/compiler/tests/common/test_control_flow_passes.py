"""Flattening, simplifying and unrolling must not change what a thread stores."""

import itertools
import random

import pytest

from treadle.compiler import ir
from treadle.compiler.ir import I32, const, op
from treadle.compiler.passes.analysis.uniformity import uniform_variables
from treadle.compiler.passes.common.breaks import without_returns
from treadle.compiler.passes.common.simplify import Propagator
from treadle.compiler.passes.common.unroll import unroll
from treadle.compiler.passes.pipeline import prepare

THREAD = ir.Special("thread_idx")
OUT, OTHER = (ir.Buffer(name, "global", I32, arg=n) for n, name in enumerate(["out", "other"]))
LOCAL = ir.Buffer("own", "local", I32, 4)


def stores(body, thread):
    """Every global store of one thread, in order."""
    variables, own, made = {}, {}, []

    def value(expr):
        if isinstance(expr, ir.Op):
            args = [value(arg) for arg in expr.args]
            if expr.op == "select":
                return args[1] if args[0] else args[2]
            return ir.evaluate(expr.op, expr.type, expr.args[0].type, args)
        if isinstance(expr, ir.Var):
            return variables.get(expr, 0)
        return thread if expr is THREAD else getattr(expr, "value", expr)

    def run(body):
        for stmt in body:
            left = stmt if isinstance(stmt, ir.Break | ir.Return) else None
            if isinstance(stmt, ir.Assign):
                variables[stmt.var] = value(stmt.value)
            elif isinstance(stmt, ir.Load):
                variables[stmt.var] = own.get(value(stmt.address.index), 0)
            elif isinstance(stmt, ir.Store) and stmt.address.base is LOCAL:
                own[value(stmt.address.index)] = value(stmt.value)
            elif isinstance(stmt, ir.Store):
                made.append((value(stmt.address.base).name, value(stmt.value)))
            elif isinstance(stmt, ir.If):
                left = run(stmt.then if value(stmt.cond) else stmt.otherwise)
            elif isinstance(stmt, ir.Loop | ir.Scope):
                while not (left := run(stmt.body)) and isinstance(stmt, ir.Loop):
                    pass
                left = None if getattr(left, "label", None) is stmt.label else left
            if left:
                return left

    run(body)
    return made


def random_kernel(seed):
    pick, b = random.Random(seed).choice, ir.Builder()
    variables = [b.var(THREAD), b.var(const(I32, 2)), ir.Var("unset", I32)]
    ref = b.var(OUT)

    def number(counters):
        terms = [*variables, *counters, const(I32, pick([0, 1, 3]))]
        return pick([pick(terms), op(pick(["add", "xor", "mul"]), pick(terms), pick(terms))])

    def body(depth, labels, counters):
        for _ in range(pick([1, 2, 3, 4])):
            test = op("eq", op("and", number(counters), pick([1, 3])), 0)
            slot = ir.Address(LOCAL, op("and", pick([*counters, const(I32, 1)]), 3), 4)
            match pick(range(11)):
                case 0 | 1 if depth:
                    with b.if_(test):
                        body(depth - 1, labels, counters)
                    with b.else_():
                        body(depth - 1, labels, counters)
                case 2 if depth:
                    with b.scope() as label:
                        body(depth - 1, [*labels, label], counters)
                case 3 if depth:
                    stop = b.let(op("and", pick([const(I32, 3), number(counters)]), 3))
                    counter = b.var(const(I32, 0))
                    with b.loop() as label:
                        b.break_unless(op("lt", counter, stop), label)
                        body(depth - 1, [*labels, label], [*counters, counter])
                        b.assign(counter, op("add", counter, 1))
                case 4 | 5:
                    with b.if_(test):
                        b.emit(pick([ir.Return(), *map(ir.Break, labels * 3)]))
                case 6:
                    b.store(slot, number(counters))
                case 7:
                    b.assign(pick(variables), b.load(I32, slot))
                case 8:
                    b.assign(ref, ir.select(test, ref, pick([OUT, OTHER])))
                case _:
                    b.assign(pick(variables), number(counters))
            b.store(ir.Address(ref, THREAD, 4), number(counters))

    body(4, [], [])
    return ir.Kernel("random", (6, 1, 1), (OUT, OTHER), (), b.body())


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_kernels_store_the_same(first):
    for seed in range(first, first + 100):
        kernel = random_kernel(seed)
        prepared = prepare(kernel)
        assert not any(isinstance(stmt, ir.Scope) for stmt in ir.walk(prepared.body))
        for body in (prepared.body, unroll(prepared).body, without_returns(prepared.body)):
            for thread in range(6):
                assert stores(body, thread) == stores(kernel.body, thread), seed


def test_a_short_loop_over_a_local_array_leaves_only_variables():
    b = ir.Builder()
    with b.range(0, const(I32, 4)) as i:
        b.store(ir.Address(LOCAL, i, 4), op("add", THREAD, i))
    b.store(ir.Address(OUT, THREAD, 4), b.load(I32, ir.Address(LOCAL, const(I32, 3), 4)))
    body = unroll(ir.Kernel("k", (1, 1, 1), (OUT,), (), b.body())).body
    assert ir.buffers(body) == [OUT]
    assert stores(body, 5) == [("out", 8)]


def test_loops_past_the_budget_stay_loops():
    b = ir.Builder()
    for _ in range(150):
        with b.range(0, const(I32, 32)) as i:
            b.store(ir.Address(OUT, THREAD, 4), i)
    body = unroll(ir.Kernel("k", (1, 1, 1), (OUT,), (), b.body())).body
    assert 30 < sum(isinstance(stmt, ir.Loop) for stmt in body) < 70
    assert stores(body, 0) == stores(b.body(), 0)


@pytest.mark.parametrize("breaks", [False, True])
def test_a_deep_nest_is_not_tried_again_at_each_level(breaks, monkeypatch):
    def nest(depth):
        with b.range(0, const(I32, 3)) as i:
            nest(depth - 1) if depth else b.store(ir.Address(OUT, THREAD, 4), i)
            if breaks:
                b.emit(ir.If(op("eq", THREAD, i), (ir.Break(label),)))

    def counted(*args):
        assert next(visits) < 50_000
        return statement(*args)

    b, visits, statement = ir.Builder(), itertools.count(), Propagator.statement
    with b.scope() as label:
        nest(14)
    kernel = prepare(ir.Kernel("k", (1, 1, 1), (OUT,), (), b.body()))
    monkeypatch.setattr(Propagator, "statement", counted)
    assert ir.holds(unroll(kernel).body, ir.Loop) and next(visits) > 15


def test_what_a_divergent_loop_assigns_is_not_uniform():
    b = ir.Builder()
    with b.range(0, ir.Special("block_idx")) as even:
        pass
    with b.range(0, THREAD) as uneven:
        pass
    assert uniform_variables(b.body()) & {even, uneven} == {even}


@pytest.mark.parametrize(
    "stmt",
    [
        ir.Break(ir.Label()),
        ir.Assign(ir.Var("x", ir.F32), THREAD),
        ir.If(THREAD, ()),
        ir.Store(ir.Address(OTHER, THREAD, 4), THREAD),
    ],
)
def test_the_verifier_refuses(stmt):
    with pytest.raises(ir.InvalidIRError):
        ir.verify(ir.Kernel("k", (1, 1, 1), (OUT,), (), (stmt,)))


@pytest.mark.parametrize("leaves_memory", [True, False])
def test_a_long_nest_is_unrolled_only_for_an_array_that_leaves_memory(leaves_memory):
    b = ir.Builder()
    with b.range(0, const(I32, 60)) as i, b.range(0, const(I32, 8)) as j:
        own = ir.Address(LOCAL, op("and", op("add", i, j), 3), 4)
        b.store(own, op("add", i, THREAD))
        b.store(ir.Address(OUT, THREAD, 4), b.load(I32, own))
    last = const(I32, 0) if leaves_memory else op("and", THREAD, 3)
    b.store(ir.Address(OUT, THREAD, 4), b.load(I32, ir.Address(LOCAL, last, 4)))
    body = unroll(ir.Kernel("k", (6, 1, 1), (OUT,), (), b.body())).body
    assert ir.holds(body, ir.Loop) != leaves_memory
    assert stores(body, 5) == stores(b.body(), 5)
