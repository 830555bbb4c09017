"""Clang refuses a launch in device code, so a program that has one is read with calls instead.

Kernels are then device functions with an annotation, and `k<<<grid, block>>>(args)` is
`(__td_configure(grid, block), k(args))`, on the same lines.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

KERNELS_AS_FUNCTIONS = (
    "#undef __global__",
    '#define __global__ __attribute__((device, annotate("__global__")))',
)

_NOT_CODE = re.compile(
    rb"""//[^\r\n]*|/\*.*?\*/|"(?:\\.|[^"\\\r\n])*"|'(?:\\.|[^'\\\r\n])'""", re.DOTALL
)
_CONFIGURATION = re.compile(rb"(?<!operator)<<<([^;]*?)>>>(?=\s*\()")
_REVERSED_NAME = re.compile(rb"\s*[\w:]+")
_REFUSAL = re.compile(r"(reference|call) to __global__ function.* (in|from) __(global|device)__")


def are_refused(diagnostics: Iterable[Any]) -> bool:
    """For a template or an overload, the reason is in a note."""
    return any(_REFUSAL.search(d.spelling) for each in diagnostics for d in (each, *each.children))


def without_comments_and_strings(text: bytes) -> bytes:
    """The rest keeps its offsets."""
    return _NOT_CODE.sub(lambda match: b" " * len(match.group()), text)


def as_calls(text: bytes) -> bytes:
    code = without_comments_and_strings(text)
    backwards, pieces, done = code[::-1], [], 0
    for launch in _CONFIGURATION.finditer(code):
        back = len(code) - len(code[: launch.start()].rstrip())
        if backwards[back : back + 1] == b">":
            back = after_closing(backwards, back, b"><")
        name = _REVERSED_NAME.match(backwards, back)
        if name is None or (start := len(code) - name.end()) < done:
            continue
        end = after_closing(code, code.index(b"(", launch.end()), b"()")
        shape = text[launch.start(1) : launch.end(1)]
        call = text[start : launch.start()] + text[launch.end() : end]
        pieces += [text[done:start], b"(__td_configure(%b), %b)" % (shape, call)]
        done = end
    return b"".join([*pieces, text[done:]])


def after_closing(code: bytes, start: int, brackets: bytes) -> int:
    depth = 0
    for index in range(start, len(code)):
        depth += (code[index] == brackets[0]) - (code[index] == brackets[1])
        if not depth:
            return index + 1
    return len(code)
