"""Names for a kernel's variables, and the places to declare them."""

from __future__ import annotations

import re

from treadle.compiler import ir


def identifier(hint: str) -> str:
    """ASCII in lower case, which starts with a letter and has no double underscore."""
    words = re.findall(r"[a-z0-9]+", hint.lower())
    name = "_".join(words)[:40].rstrip("_")
    return name if name[:1].isalpha() else f"v{name}"


class Names:
    """Each name ends in an underscore and a number, as no keyword or built-in does."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._counts: dict[str, int] = {}

    def of(self, node: ir.Var | ir.Param | ir.Buffer) -> str:
        if node not in self._names:
            stem = identifier(node.name)
            count = self._counts[stem] = self._counts.get(stem, -1) + 1
            self._names[node] = f"{stem}_{count}"
        return self._names[node]


def needing_zero(body: ir.Body) -> list[ir.Var]:
    """The variables to declare at the top. Each other is declared where it is first assigned."""
    in_scope: set[ir.Var] = set()
    closed: set[ir.Var] = set()
    found: dict[ir.Var, None] = {}

    def visit(body: ir.Body) -> None:
        own = []
        for stmt in body:
            found.update((var, None) for var in ir.reads(stmt) if var not in in_scope)
            if (var := ir.target(stmt)) and var not in in_scope:
                if var in closed:
                    found[var] = None
                in_scope.add(var)
                own.append(var)
            for inner in ir.bodies(stmt):
                visit(inner)
        in_scope.difference_update(own)
        closed.update(own)

    visit(body)
    return list(found)
