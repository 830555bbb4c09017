"""Calls to maths functions, for a kernel that has too many to write each in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache

from treadle.compiler import ir
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.control import Control
from treadle_cpu.codegen.effects import MASK, Effects
from treadle_cpu.codegen.liveness import Liveness
from treadle_cpu.codegen.values import Value

Function = tuple[str, ir.Type]


def uses(body: ir.Body) -> Counter[Function]:
    calls = (e for e in ir.expressions(body) if isinstance(e, ir.Op) and e.op in ir.MATH)
    return Counter((call.op, call.type) for call in calls)


def shared(used: Counter[Function]) -> set[Function]:
    """Those to call, given the uses before unrolling, whose copies are meant to overlap."""
    if used.total() <= budgets.MATHS_CALLS:
        return set()
    return {(name, type) for (name, type), n in used.items() if n > 1 and name != "rsqrt"}


def call(effects: Effects, expr: ir.Op, operands: Sequence[Value], mask: Value) -> Value:
    variables, body, result = _expansion(expr.op, expr.type)

    def write(_: str, mask: Value, *operands: Value) -> Value:
        control = Control(effects, Liveness(ir.Var("unused", ir.BOOL)))
        env = dict(zip(variables, operands, strict=True)) | {MASK: mask}
        end = control.body(body, env, {result})
        assert end is not None
        return end[result]

    value = effects.op.calls.call((expr.op, expr.type), write, "null", mask, operands)
    assert value
    return value


@cache
def _expansion(name: str, type: ir.Type) -> tuple[tuple[ir.Var, ...], ir.Body, ir.Var]:
    from treadle.compiler.passes.lowering.expand_math import expand_math  # slow to import

    operands = tuple(ir.Var("operand", type) for _ in range(ir.RULES[name][0]))
    result = ir.Var("result", type)
    kernel = ir.Kernel(name, (1, 1, 1), (), (), (ir.Assign(result, ir.Op(name, type, operands)),))
    return operands, expand_math(kernel, lambda name, type: True).body, result
