"""Finds the kernels that an error kept out of the tree, by where `__global__` was expanded."""

from __future__ import annotations

import re

from treadle.core import CompileError
from treadle.cudacpp.parsing.error_reach import ErrorReach
from treadle.cudacpp.parsing.launches import without_comments_and_strings
from treadle.cudacpp.parsing.nodes import Node
from treadle.cudacpp.parsing.unit import Unit, is_kernel

_DEFINITION = re.compile(rb"[^;{}]*?\b(?!__\w+__\b)(\w+)\s*(\([^;{}]*)\{")


def find(unit: Unit) -> dict[str, Node]:
    """Each one's `__global__`, by the kernel's name."""
    if not unit.problems:
        return {}
    read = [node.span for node in unit.declarations if is_kernel(node)]
    taken = {name.partition("(")[0] for name in unit.kernels}
    found = {}
    for mark in unit.tree.node(unit.tree.unit.cursor).children:
        if mark.kind != "MACRO_INSTANTIATION" or mark.name != "__global__" or mark.in_prelude:
            continue
        file, start, _ = mark.span
        if any(file == where and first <= start <= last for where, first, last in read):
            continue
        code = without_comments_and_strings(unit.contents(file)[start:])
        if written := _DEFINITION.match(code):
            name, parameters = (
                " ".join(g.decode(errors="replace").split()) for g in written.groups()
            )
            found[name + parameters if name in taken else name] = mark
            taken.add(name)
    return found


def error(unit: Unit, mark: Node) -> CompileError:
    """Blames an error in the kernel's heading, or else the last one before it."""
    file, start, _ = mark.span
    end = unit.contents(file).find(b"{", start)
    before = [each for each in unit.problems if each.file == file and each.offset <= end]
    culprits = [each for each in before if each.offset >= start] or before[-1:]
    return ErrorReach(unit).error(culprits) if culprits else ErrorReach(unit).unexplained(mark)
