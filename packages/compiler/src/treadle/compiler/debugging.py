"""Notes for a debugger, which a front end writes as IR when `Signature.debug` asks for them.

They are accesses to local buffers with special names, so every pass keeps them, and the cache's
key covers the lines. A Prefetch marks a line; a Store shows a variable's new value.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from treadle.compiler import ir

BREAKPOINT = "breakpoint() was passed over: only the device sim stops there.\n"  # a Print's text
_LINE, _VARIABLE = "line in ", "variable "


class Routine(NamedTuple):
    """A function of the source, from its first line to its last."""

    file: str
    name: str
    first: int
    last: int

    def holds(self, pos: ir.Position | None) -> bool:
        return pos is not None and pos.file == self.file and self.first <= pos.line <= self.last


def line_note(routine: Routine, line: int) -> ir.Stmt:
    buffer = ir.Buffer(_LINE + json.dumps(routine), "local", ir.I32, 1)
    address = ir.Address(buffer, ir.const(ir.I32, line), 1)
    return ir.Prefetch(address, pos=ir.Position(routine.file, line))


def variable_note(name: str, value: ir.Expr, pos: ir.Position | None) -> ir.Stmt:
    buffer = ir.Buffer(_VARIABLE + name, "local", value.type, 1)
    return ir.Store(ir.Address(buffer, ir.const(ir.I32, 0), 1), value, pos=pos)


def routine_of(buffer: ir.Buffer) -> Routine | None:
    is_note = buffer.name.startswith(_LINE)
    return Routine(*json.loads(buffer.name.removeprefix(_LINE))) if is_note else None


def variable_of(buffer: ir.Buffer) -> str | None:
    return buffer.name.removeprefix(_VARIABLE) if buffer.name.startswith(_VARIABLE) else None
