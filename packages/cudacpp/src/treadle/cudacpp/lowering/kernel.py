"""Runs passes over a kernel until one learns nothing new."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.core import CompileError
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.lowering import expressions, memory, statements, statics
from treadle.cudacpp.lowering.context import Context, Facts
from treadle.cudacpp.lowering.values import Pointer
from treadle.cudacpp.parsing.nodes import Node
from treadle.cudacpp.program import ArraySlot, Translation


def translate(facts: Facts, kernel: Node) -> Translation:
    facts.soundness.require(kernel)
    while True:
        learnt = facts.learnt
        try:
            translation = _one_pass(Context(facts), kernel)
        except CompileError:
            if facts.learnt == learnt:
                raise
        if facts.learnt == learnt:
            return translation


def _one_pass(cx: Context, kernel: Node) -> Translation:
    if kernel.body is None:
        raise cx.facts.soundness.unexplained(kernel)
    cx.at(kernel)
    statics.set_coordinates(cx)
    inputs: list[ir.Var | ArraySlot] = []
    for parameter in kernel.arguments:
        cx.at(parameter)
        whole = memory.new_object(cx, parameter, cx.layouts.of(parameter), parameter.name)
        for offset, leaf in t.leaves(whole.type):
            if isinstance(leaf, t.Scalar):
                inputs.append(number := ir.Var(parameter.name, leaf.type))
                memory.store(cx, whole.part(leaf, offset), number)
                continue
            key = "argument", len(inputs)
            inputs.append(statics.slot(cx, key, parameter.name + t.path_to(whole.type, offset)))
            memory.store(cx, whole.part(leaf, offset), Pointer(cx.facts.allocations[key]))
        cx.frame.variables[parameter] = expressions.referent(cx, whole)
    statements.block(cx, kernel.body.children)
    if cx.decoded_at and not cx.facts.marked("numbered"):
        cx.b.pos = cx.decoded_at
        raise cx.error("a pointer cannot be made from a number that never was a pointer here")
    used = cx.facts.variables.values()
    return Translation(
        cx.b.body(),
        tuple(cx.b.messages),
        cx.facts.block,
        (*inputs, *(slot for _, slot in used)),
        tuple(variable for variable, _ in used),
        cx.facts.knows("compares arrays"),
    )
