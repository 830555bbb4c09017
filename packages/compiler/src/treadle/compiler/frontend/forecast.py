"""Foresees from syntax alone that helpers which call helpers will pass the limit on steps."""

from __future__ import annotations

import ast
import inspect

from treadle.compiler.frontend.syntax import syntax_of
from treadle.compiler.language import Func

_STRAIGHT = ast.Assign | ast.AugAssign | ast.Expr | ast.Return
_CONDITIONAL = ast.IfExp | ast.BoolOp | ast.Compare | ast.GeneratorExp | ast.ListComp


def least_steps(func: Func, found: dict[Func, int]) -> int:
    """A call takes at least this many, whatever its arguments. `found` remembers the answers."""
    if func in found:
        return found[func]
    found[func] = 0  # what recursion counts as
    try:
        outer = inspect.getclosurevars(func.fn)
    except ValueError:  # a variable of its closure has no value yet
        return 0
    names = {**outer.globals, **outer.nonlocals}
    pending: list[ast.AST] = []
    for stmt in syntax_of(func).body:
        if not isinstance(stmt, _STRAIGHT):
            break
        pending.append(stmt)
        if isinstance(stmt, ast.Return):
            break
    steps = len(pending)
    for node in pending:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            callee = names.get(node.func.id)
            steps += 2 + (least_steps(callee, found) if isinstance(callee, Func) else 0)
        if not isinstance(node, _CONDITIONAL):
            pending += ast.iter_child_nodes(node)
    found[func] = steps
    return steps
