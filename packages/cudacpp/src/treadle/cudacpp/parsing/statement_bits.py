"""What libclang knows about a statement but has no function to tell.

Its children do not say whether `(T)x` is an lvalue, or which parts of `for (;;)` are present, and
tokens mislead inside macros. A cursor points at clang's own node, whose first words hold the
answers. Their layout is that of clang 18, to which this package is pinned.
"""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from treadle.cudacpp.parsing.nodes import Node

_CLASS_BITS = 8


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


def _flags(node: Node) -> int:
    return ctypes.c_uint32.from_address(node.cursor.data[1]).value >> _CLASS_BITS


def is_glvalue(expression: Node) -> bool:
    """Whether the expression names an object, rather than computes a value."""
    return _flags(expression) & 0b11 != 0


def is_unresolved(expression: Node) -> bool:
    """Whether the expression holds an error, or depends on a template parameter."""
    return _flags(expression) >> 5 & 0b11111 != 0


def switch_has_initializer(statement: Node) -> bool:
    return _flags(statement) & 1 != 0


def for_parts(statement: Node) -> ForParts:
    slots = (ctypes.c_void_p * 6).from_address(statement.cursor.data[1])[1:]
    present = [bool(slots[index]) for index in (0, 2, 3, 4)]
    variable, (start, condition, step, body) = _deal(statement, present)
    assert body
    return ForParts(start, variable, condition, step, body)


def if_parts(statement: Node) -> IfParts:
    flags = _flags(statement)
    present = [bool(flags & 0b100000), True, True, bool(flags & 0b1000)]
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
