"""Which names a statement assigns, and which of them are read later."""

from __future__ import annotations

import ast
from collections.abc import Iterable

Names = frozenset[str]
_NONE: Names = frozenset()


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


def only_feeds_itself(name: str, body: list[ast.stmt]) -> bool:
    """Whether `name` is read for nothing but its own next value."""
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
    """The names that may be read `after` each statement, and from each loop's `head` on."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.head: dict[ast.stmt, Names] = {}
        self._reads: dict[ast.AST, Names] = {}
        self._block(body, _NONE, _NONE, _NONE)

    def _block(self, body: list[ast.stmt], live: Names, broken: Names, continued: Names) -> Names:
        for stmt in reversed(body):
            self.after[stmt] = live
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
                    live = live.difference(assigned_names(stmt.targets)) | self._read(stmt)
                case ast.AugAssign():
                    live = live.union(assigned_names([stmt]), self._read(stmt))
                case _:
                    live |= self._read(stmt)
        return live

    def _loop(self, loop: ast.While | ast.For, after: Names, ended: Names) -> Names:
        if loop not in self._reads:  # what one round reads before it assigns it
            first = self._block(loop.body, _NONE, _NONE, _NONE)
            if isinstance(loop, ast.For):
                first = first.difference(assigned_names([loop.target])) | self._read(loop.target)
            else:
                first |= self._read(loop.test)
            self._reads[loop] = first
        head = self._reads[loop] | ended | after
        self.head[loop] = head
        self._block(loop.body, head, after, head)
        return head | self._read(loop.iter) if isinstance(loop, ast.For) else head

    def _read(self, root: ast.AST) -> Names:
        if root not in self._reads:
            names, pending = set(), [root]
            for node in pending:
                if type(node) is ast.Name:
                    if type(node.ctx) is ast.Load:
                        names.add(node.id)
                elif type(node) is ast.BinOp:
                    pending += node.left, node.right
                elif type(node) is not ast.Constant:
                    pending += ast.iter_child_nodes(node)
            self._reads[root] = frozenset(names)
        return self._reads[root]
