"""Rewrites `match` as `if` and `else`, so that nothing further on need know of it."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)
Refusal = Callable[[str, ast.pattern], Exception]

SEQUENCE_LENGTH = ".length"  # an attribute of any value: None unless it is a sequence


def without_match(body: list[ast.stmt], refusal: Refusal) -> list[ast.stmt]:
    """It changes the statements within `body` in place."""
    pending = [body]
    for block in pending:
        for at in reversed(range(len(block))):
            if isinstance(stmt := block[at], ast.Match):
                block[at : at + 1] = _branches(stmt, refusal)
        for stmt in block:
            if isinstance(stmt, ast.If | ast.For | ast.While):
                pending += stmt.body, stmt.orelse
    return body


def _branches(node: ast.Match, refusal: Refusal) -> list[ast.stmt]:
    name = f".subject{node.lineno}"  # no name of the user's starts with a dot
    rest: list[ast.stmt] = []
    for case in reversed(node.cases):
        captures: list[ast.stmt] = []
        subject = _at(case.pattern, ast.Name(name, ast.Load()))
        tests = _tests(case.pattern, subject, captures, refusal) + [case.guard] * bool(case.guard)
        test = _joined(ast.And(), [each for each in tests if each], case.pattern)
        rest = [*captures, _at(case.pattern, ast.If(test, case.body, rest))]
    return [_at(node, ast.Assign([_at(node, ast.Name(name, ast.Store()))], node.subject)), *rest]


def _tests(
    pattern: ast.pattern, subject: ast.expr, captures: list[ast.stmt], refusal: Refusal
) -> list[ast.expr | None]:
    match pattern:
        case ast.MatchValue():
            return [_at(pattern, ast.Compare(subject, [ast.Eq()], [pattern.value]))]
        case ast.MatchSingleton():
            constant = _at(pattern, ast.Constant(pattern.value))
            return [_at(pattern, ast.Compare(subject, [ast.Is()], [constant]))]
        case ast.MatchAs(None, None):
            return []
        case ast.MatchAs(None, str(name)) if isinstance(subject, ast.Name):
            target = _at(pattern, ast.Name(name, ast.Store()))
            captures.append(_at(pattern, ast.Assign([target], subject)))
            return []
        case ast.MatchOr() if not any(getattr(p, "name", None) for p in ast.walk(pattern)):
            options = [_tests(each, subject, captures, refusal) for each in pattern.patterns]
            each_whole = [_joined(ast.And(), [t for t in tests if t], pattern) for tests in options]
            return [_joined(ast.Or(), each_whole, pattern)]
        case ast.MatchSequence() if not any(isinstance(p, ast.MatchStar) for p in pattern.patterns):
            length = _at(pattern, ast.Attribute(subject, SEQUENCE_LENGTH, ast.Load()))
            wanted = _at(pattern, ast.Constant(len(pattern.patterns)))
            tests: list[ast.expr | None] = [_at(pattern, ast.Compare(length, [ast.Eq()], [wanted]))]
            for at, part in enumerate(pattern.patterns):
                item = _at(part, ast.Subscript(subject, _at(part, ast.Constant(at)), ast.Load()))
                tests += _tests(part, item, captures, refusal)
            return tests
    raise refusal(
        "a kernel's `case` takes constants, tuples of them, `|`, `_` or one name. Use if and elif.",
        pattern,
    )


def _joined(operator: ast.boolop, tests: list[ast.expr], place: ast.AST) -> ast.expr:
    if len(tests) == 1:
        return tests[0]
    return _at(place, ast.BoolOp(operator, tests) if tests else ast.Constant(True))


def _at(place: ast.AST, node: Node) -> Node:
    return ast.copy_location(node, place)
