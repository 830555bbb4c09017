"""Which names a statement assigns, and which of them are read later."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import cached_property


def assigned_names(nodes: Iterable[ast.AST]) -> dict[str, None]:
    """The names that statements or targets bind, in source order."""
    found: dict[str, None] = {}
    for node in nodes:
        match node:
            case ast.Name():
                found[node.id] = None
            case ast.Assign():
                found |= assigned_names(node.targets)
            case ast.AugAssign() | ast.AnnAssign():
                found |= assigned_names([node.target])
            case ast.Tuple() | ast.List():
                found |= assigned_names(node.elts)
            case ast.Starred():
                found |= assigned_names([node.value])
            case ast.For():
                found |= assigned_names([node.target, *node.body, *node.orelse])
            case ast.If() | ast.While():
                found |= assigned_names([*node.body, *node.orelse])
    return found


def _only_feeds_itself(name: str, body: list[ast.stmt]) -> bool:
    pending: list[ast.AST] = list(body)
    for node in pending:
        match node:
            case ast.Assign(targets=[ast.Name(id=target)]) | ast.AugAssign(ast.Name(id=target)) if (
                target == name
            ):
                pending += (part for part in ast.walk(node) if isinstance(part, ast.Call))
            case ast.Name(id=read, ctx=ast.Load()) if read == name:
                return False
            case _:
                pending += ast.iter_child_nodes(node)
    return True


class Liveness:
    """The names that may be read after each statement, and from each loop's head on.

    A set of names is an int with a bit for each, since there is one for every statement.
    """

    def __init__(self, body: list[ast.stmt]) -> None:
        self._body = body
        self._numbers: dict[str, int] = {}
        self._after: dict[ast.stmt, int] = {}
        self._head: dict[ast.stmt, int] = {}
        self._reads: dict[ast.AST, int] = {}
        self._rounds: dict[ast.stmt, int] = {}  # what one round reads before it assigns it
        self._assigned: dict[ast.stmt, dict[str, None]] = {}
        self._self_fed: dict[str, bool] = {}
        self._block(body, 0, 0, 0)

    def after(self, stmt: ast.stmt, names: Iterable[str]) -> list[str]:
        """Those of `names` that are live."""
        return self._among(self._after[stmt], names)

    def at_head(self, loop: ast.stmt, names: Iterable[str]) -> list[str]:
        return self._among(self._head[loop], names)

    def inputs(self, loop: ast.stmt) -> Iterator[str]:
        """The names that a round may read before it assigns them."""
        bits, names = self._rounds[loop], self._names
        while bits:
            yield names[number := bits.bit_length() - 1]
            bits ^= 1 << number

    def assigned(self, stmt: ast.stmt) -> dict[str, None]:
        """As `assigned_names`, but each part of a nest is visited only once."""
        if stmt not in self._assigned:
            found = assigned_names([stmt.target]) if isinstance(stmt, ast.For) else {}
            if isinstance(stmt, ast.If | ast.For | ast.While):
                for inner in (*stmt.body, *stmt.orelse):
                    found |= self.assigned(inner)
            else:
                found = assigned_names([stmt])
            self._assigned[stmt] = found
        return self._assigned[stmt]

    def only_feeds_itself(self, name: str) -> bool:
        """Whether `name` is read for nothing but its own next value."""
        if name not in self._self_fed:
            self._self_fed[name] = _only_feeds_itself(name, self._body)
        return self._self_fed[name]

    @cached_property
    def _names(self) -> list[str]:
        return list(self._numbers)

    def _among(self, bits: int, names: Iterable[str]) -> list[str]:
        return [n for n in names if n in self._numbers and bits >> self._numbers[n] & 1]

    def _bits(self, names: Iterable[str]) -> int:
        return sum({1 << self._numbers.setdefault(name, len(self._numbers)) for name in names})

    def _block(self, body: list[ast.stmt], live: int, broken: int, continued: int) -> int:
        for stmt in reversed(body):
            self._after[stmt] = live
            match stmt:
                case ast.If():
                    then = self._block(stmt.body, live, broken, continued)
                    otherwise = self._block(stmt.orelse, live, broken, continued)
                    live = then | otherwise | self._read(stmt.test)
                case ast.While() | ast.For():
                    live = self._loop(stmt, live, self._block(stmt.orelse, live, broken, continued))
                case ast.Break():
                    live = broken
                case ast.Continue():
                    live = continued
                case ast.Return():
                    live = self._read(stmt)
                case ast.Assign():
                    live = live & ~self._bits(self.assigned(stmt)) | self._read(stmt)
                case ast.AugAssign():
                    live |= self._bits(self.assigned(stmt)) | self._read(stmt)
                case _:
                    live |= self._read(stmt)
        return live

    def _loop(self, loop: ast.While | ast.For, after: int, ended: int) -> int:
        if loop not in self._rounds:
            first = self._block(loop.body, 0, 0, 0)
            if isinstance(loop, ast.For):
                first = first & ~self._bits(assigned_names([loop.target])) | self._read(loop.target)
            else:
                first |= self._read(loop.test)
            self._rounds[loop] = first
        head = self._head[loop] = self._rounds[loop] | ended | after
        self._block(loop.body, head, after, head)
        return head | self._read(loop.iter) if isinstance(loop, ast.For) else head

    def _read(self, root: ast.AST) -> int:
        if root not in self._reads:
            names, pending = [], [root]
            for node in pending:
                if type(node) is ast.Name:
                    if type(node.ctx) is ast.Load:
                        names.append(node.id)
                elif type(node) is ast.BinOp:
                    pending += node.left, node.right
                elif type(node) is not ast.Constant:
                    pending += ast.iter_child_nodes(node)
            self._reads[root] = self._bits(names)
        return self._reads[root]
