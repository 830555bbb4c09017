"""Tells how large a function would be with every call inlined, without inlining any."""

from __future__ import annotations

from treadle.cudacpp.parsing.nodes import FUNCTIONS, Node


class InlinedSizes:
    def __init__(self) -> None:
        self._known: dict[Node, int] = {}

    def of(self, function: Node) -> int:
        """Its statements and calls, on every branch. Those in our headers do not count."""
        if function not in self._known:
            self._known[function] = size = 1  # which is also what a recursive call counts as
            if not function.in_prelude:
                size += sum(len(block.children) for block in function.descendants("COMPOUND_STMT"))
                for call in function.descendants("CALL_EXPR"):
                    callee = call.referenced and call.referenced.definition
                    if callee and callee.kind in FUNCTIONS and not callee.has("CUDAGLOBAL_ATTR"):
                        size += self.of(callee)
            self._known[function] = size
        return self._known[function]
