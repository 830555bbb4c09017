"""Picks out, from the text alone, the programs that may crash clang or keep it busy for ever.

A false alarm costs only a trial parse, so the bounds lie well below what clang can take.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from treadle.cudacpp.parsing.launches import after_closing, without_comments_and_strings
from treadle.cudacpp.parsing.unit import INCLUDED
from treadle.cudacpp.program import Program

_MOST_TOKENS = 1000  # between semicolons. Clang's stack holds fewer than 5,000 unary operators
_MOST_ELSES = 500
_TOKEN = re.compile(rb"\w+|\S")
_DEFINE = re.compile(rb"#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?([^\r\n]*)")
_TEMPLATE = re.compile(rb"\btemplate\s*<")
_HEADING = re.compile(
    rb"\s*(?:(?:struct|class)\s+(\w+)|[^;{]*?\b(?!__\w+__\b)(\w+)\s*\()([^;{]*)\{"
)
_USE = re.compile(rb"\b(\w+)\s*[<(]")


def may_exhaust_clang(program: Program) -> bool:
    defines = "".join(f"#define {name} {value}\n" for name, value in program.defines)
    text = b"\n".join([defines.encode(errors="replace"), *_texts(program)])
    code = without_comments_and_strings(re.sub(rb"\\(\r\n?|\n)", b"", text))
    if code.count(b"else") > _MOST_ELSES or _has_branching_template(code):
        return True
    macros = _Macros(code)
    stretches = _DEFINE.sub(b"", code).split(b";")
    return any(macros.expand(_TOKEN.findall(each)).tokens > _MOST_TOKENS for each in stretches)


def _texts(program: Program) -> Iterator[bytes]:
    """The program's text, and that of each header that it may include."""
    pending, seen = [(program.path, program.text)], set()
    for path, text in pending:
        yield text
        for name in map(os.fsdecode, INCLUDED.findall(text)):
            for folder in (os.path.dirname(path), *program.include_dirs):
                header = os.path.join(folder, name)
                if os.path.normpath(header) not in seen and (found := program.read(header)):
                    seen.add(os.path.normpath(header))
                    pending.append((header, found))


def _has_branching_template(code: bytes) -> bool:
    """Whether one names two instances that lead to recursion, and so may each name two more."""
    uses: list[tuple[bytes, list[bytes]]] = []
    for start in _TEMPLATE.finditer(code):
        if head := _HEADING.match(code, after_closing(code, start.end() - 1, b"<>")):
            rest = code[head.start(3) : after_closing(code, head.end() - 1, b"{}")]
            uses.append((head[1] or head[2], _USE.findall(rest)))
    endless = {name for name, _ in uses}
    while endless != (fewer := {name for name, used in uses if not endless.isdisjoint(used)}):
        endless = fewer
    return any(sum(each in endless for each in used) > 1 for _, used in uses)


class _Expansion(NamedTuple):
    """How many tokens a text becomes, and the most copies that it makes of one argument."""

    tokens: int = 1
    copies: int = 1


_PLAIN = _Expansion()


class _Macros:
    def __init__(self, code: bytes) -> None:
        self._known: dict[bytes, _Expansion] = {}
        shortest_first = sorted(_DEFINE.findall(code), key=lambda parts: len(parts[2]))
        self._definitions = {name: (names, body) for name, names, body in shortest_first}

    def expand(
        self, tokens: Sequence[bytes], parameters: Sequence[bytes] = (), depth: int = 0
    ) -> _Expansion:
        """An estimate, which stops once it is too large."""
        total, copies, previous = 0, [1], _PLAIN
        uses = dict.fromkeys(parameters, 0)
        for token in tokens:
            if token == b"(":
                copies.append(copies[-1] * previous.copies)
            elif token == b")" and len(copies) > 1:
                copies.pop()
            elif token in uses:
                uses[token] += copies[-1]
            previous = self._macro(token, depth) if token in self._definitions else _PLAIN
            total += copies[-1] * previous.tokens
            if total > _MOST_TOKENS:
                break
        return _Expansion(total, max([1, *uses.values()]))

    def _macro(self, name: bytes, depth: int) -> _Expansion:
        if depth > _MOST_TOKENS:
            return _Expansion(depth)
        if name not in self._known:
            self._known[name] = _PLAIN  # a macro is not expanded within itself
            names, body = self._definitions[name]
            parameters = [b"__VA_ARGS__", *re.findall(rb"\w+", names)]
            self._known[name] = self.expand(_TOKEN.findall(body), parameters, depth + 1)
        return self._known[name]
