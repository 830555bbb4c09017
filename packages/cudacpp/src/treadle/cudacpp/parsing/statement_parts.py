"""The parts of an `if` or a `for`. Its children alone do not say which are present."""

from __future__ import annotations

from typing import NamedTuple

from treadle.cudacpp.parsing import clang18
from treadle.cudacpp.parsing.nodes import Node


class ForParts(NamedTuple):
    start: Node | None
    variable: Node | None
    condition: Node | None
    step: Node | None
    body: Node


class IfParts(NamedTuple):
    start: Node | None
    variable: Node | None
    condition: Node
    then: Node
    otherwise: Node | None


def for_parts(statement: Node) -> ForParts:
    present = [*clang18.for_has(statement.cursor), True]
    variable, (start, condition, step, body) = _deal(statement, present)
    assert body
    return ForParts(start, variable, condition, step, body)


def if_parts(statement: Node) -> IfParts:
    has_start, has_else = clang18.if_has(statement.cursor)
    present = [has_start, True, True, has_else]
    variable, (start, condition, then, otherwise) = _deal(statement, present)
    assert condition and then
    return IfParts(start, variable, condition, then, otherwise)


def _deal(statement: Node, present: list[bool]) -> tuple[Node | None, list[Node | None]]:
    """The variable that the condition declares, and the other children in their places."""
    variable = next((child for child in statement.children if child.kind == "VAR_DECL"), None)
    rest = [child for child in statement.children if child is not variable]
    if len(rest) != sum(present):
        raise statement.error("libclang gave this statement an unexpected shape")
    return variable, [rest.pop(0) if is_present else None for is_present in present]
