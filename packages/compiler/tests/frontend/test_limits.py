"""Sizes at a limit are accepted, those beyond it are refused, and lowering stays quick."""

import pytest

from treadle.compiler import ir, limits
from treadle.compiler.frontend.context import Context
from treadle.core import CompileError

ZERO = ir.const(ir.I32, 0)
HERE = ir.Position("user.cu", 7)


def load(space, nbytes):
    address = ir.Address(ir.Buffer(space, space, ir.U8, nbytes), ZERO, 1)
    return ir.Load(ir.Var("v", ir.U8), address, pos=HERE)


def nested(depth):
    body = ()
    for _ in range(depth):
        body = (ir.If(ir.TRUE, body, pos=HERE),)
    return body


def deep(depth):
    expr = var = ir.Var("v", ir.I32)
    for _ in range(depth):
        expr = ir.Op("add", ir.I32, (expr, var))
    return (ir.Assign(var, expr, pos=HERE),)


BODIES = {
    "LOCAL_BYTES": (1, lambda n: (load("local", n - 5), load("local", 5))),
    "BLOCK_LOCAL_BYTES": (64, lambda n: (load("local", -(-n // 64)), ir.Barrier())),
    "SHARED_BYTES": (1, lambda n: (load("shared", n - 5), load("shared", 5))),
    "CONSTANT_BYTES": (1, lambda n: (load("constant", n),)),
    "STATEMENTS": (1, lambda n: (ir.Fence(pos=HERE),) * n),
    "NESTING": (1, nested),
    "EXPRESSION_DEPTH": (1, deep),
}


@pytest.mark.parametrize("name", BODIES)
def test_the_ir_is_checked_at_each_limit(name):
    limit, (threads, body) = getattr(limits, name), BODIES[name]
    limits.check(ir.Kernel("k", (threads, 1, 1), (), (), body(limit.most)))
    with pytest.raises(CompileError, match=limit.what) as caught:
        limits.check(ir.Kernel("k", (threads, 1, 1), (), (), body(limit.most + 1)))
    assert caught.value.line == HERE.line


def helpers(count, call):
    chain = (f"@td.func\ndef f{n + 1}(v): {call.format(f'f{n}')}\n" for n in range(count))
    return "@td.func\ndef f0(v): return v + 1\n" + "".join(chain)


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("x[0] = f40(x[0])", "STATEMENTS"),
        ("x[0] = f40(0)", "STEPS"),
        ("x[0] = sum(0 for a in range(4096) for b in range(4096) for c in ())", "STEPS"),
        ("for _ in tuple(range(60)): n = n, n", "STEPS"),
        ("x[0] = len((0,) * 10**10)", "SEQUENCE_ITEMS"),
        ("x[0] = len('a' * 10**10)", "SEQUENCE_ITEMS"),
        ("print(f'{n:10000000000}')", "SEQUENCE_ITEMS"),
        ("x[0] = sum(range(10**15))", "RANGE_ITEMS"),
        ("x[0] = 7**7**77", "INTEGER_BITS"),
        ("x[0] = 1 << 10**12", "INTEGER_BITS"),
        ("x[0] = math.factorial(10**8)", "INTEGER_BITS"),
        ("x[0] = math.comb(10**9, 10**8)", "INTEGER_BITS"),
        ("x[0] = round(n, -(10**9))", "INTEGER_BITS"),
        ("x[0] = HUGE[n]", "CONSTANT_BYTES"),
        ("y = td.local((2**20, 2**20), x.dtype)", "LOCAL_BYTES"),
    ],
)
def test_the_front_end_stops_early(module, lower, monkeypatch, line, limit):
    monkeypatch.setattr(limits, "STATEMENTS", limits.STATEMENTS._replace(most=500))
    monkeypatch.setattr(limits, "STEPS", limits.STEPS._replace(most=10_000))
    rest = "HUGE = np.broadcast_to(1, 2**40)\n" + helpers(40, "return {0}({0}(v))")
    with pytest.raises(CompileError, match=getattr(limits, limit).what) as caught:
        lower(module(f"def k(x, n):\n    {line}\n{rest}")["k"])
    assert caught.value.file.endswith("user.py")


def test_calls_nest_up_to_their_limit(module, lower):
    most = limits.CALL_DEPTH.most
    kernels = f"def at(x): x[0] = f{most - 1}(x[0])\ndef beyond(x): x[0] = f{most}(x[0])\n"
    scope = module(kernels + helpers(most, "return {}(v)"))
    assert lower(scope["at"]).kernel.body
    with pytest.raises(CompileError, match="levels of calls"):
        lower(scope["beyond"])


def loops_in_helpers(depth):
    call = "\n  t = (0, 0)\n  for _ in range(3): t = t[0] + {}(v), 1\n  return t[0]"
    return f"def k(x): x[0] = f{depth}(x[0])\n" + helpers(depth, call)


def loops_over_views(depth):
    heads = (f"{' ' * n} v{n} = x\n{' ' * n} for i in range(n):\n" for n in range(depth))
    tails = (f"{' ' * n}  v{n} = v{n}[1:]\n" for n in reversed(range(depth)))
    return "def k(x, n):\n" + "".join((*heads, *tails))


@pytest.mark.parametrize("shape", [loops_in_helpers, loops_over_views])
def test_inner_loops_are_not_lowered_exponentially_often(module, lower, monkeypatch, shape):
    spent = []
    monkeypatch.setattr(Context, "spend", lambda cx, steps: spent.append(steps))
    lower(module(shape(6))["k"])
    shallow = sum(spent)
    spent.clear()
    lower(module(shape(12))["k"])
    assert sum(spent) <= 4 * shallow


@pytest.mark.slow
def test_doubling_helpers_are_refused_long_before_the_limit(module, lower, monkeypatch):
    spent, spend = [], Context.spend
    monkeypatch.setattr(Context, "spend", lambda cx, steps: spent.append(steps) or spend(cx, steps))
    with pytest.raises(CompileError, match="steps of evaluation"):
        lower(module("def k(x): x[0] = f40(x[0])\n" + helpers(40, "return {0}({0}(v))"))["k"])
    assert sum(spent) < limits.STEPS.most / 10
