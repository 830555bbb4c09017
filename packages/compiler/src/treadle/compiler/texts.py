"""The texts that a function may have been compiled from. `frontend.syntax` finds which it was."""

from __future__ import annotations

import io
import linecache
import sys
import time
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

_STARTED = time.time()
_KEPT_VERSIONS = 8
_MAGIC_CALLS = ("run_cell_magic", "run_line_magic")


class Text(NamedTuple):
    """A file's lines. `modified` is when it was saved, or None for a cell or a prompt."""

    file: str
    lines: list[str]
    modified: float | None = None

    @property
    def predates_process(self) -> bool:
        return self.modified is not None and self.modified < _STARTED


_versions: dict[str, list[Text]] = {}


def texts_of(fn: types.FunctionType) -> list[Text]:
    """The likeliest first. Ask when the function is defined: its file may be edited later."""
    file = fn.__code__.co_filename
    texts = _versions_of(file, fn.__globals__)
    if file.startswith("<"):
        texts += _of_prompt(fn.__code__) + _of_magics(fn.__code__.co_name.strip("<>"))
        if isinstance(module_file := fn.__globals__.get("__file__"), str):
            texts += _versions_of(module_file, fn.__globals__)  # autoreload runs its parts by exec
    return texts


def _versions_of(file: str, scope: dict[str, Any]) -> list[Text]:
    """Earlier ones too, so that a factory goes on working after its file has been edited."""
    linecache.checkcache(file)
    lines, known = linecache.getlines(file, scope), _versions.get(file, [])
    if lines and not (known and known[0].lines is lines):
        entry = linecache.cache.get(file, ())
        text = Text(file, lines, entry[1] if len(entry) > 1 else None)
        known = _versions[file] = [text, *known[: _KEPT_VERSIONS - 1]]
    return list(known)


def _of_prompt(code: types.CodeType) -> list[Text]:
    """Python 3.13 keeps what is typed at its prompt, apart from the files."""
    import inspect

    try:
        return [Text(code.co_filename, inspect.findsource(code)[0])]
    except OSError:
        return []


def _of_magics(word: str) -> list[Text]:
    """IPython keeps each cell, but the body of `%%time` and its kin only as a string in there."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return []
    from zlib import crc32

    texts = []
    for entry in reversed(list(linecache.cache.values())):
        cell = "".join(entry[2]) if len(entry) == 4 and entry[1] is None else ""
        for body in _magic_bodies(cell, word, shell):
            text = Text(f"<magic {crc32(ascii(body).encode()):08x}>", io.StringIO(body).readlines())
            linecache.cache[text.file] = (len(body), None, text.lines, text.file)  # for messages
            texts.append(text)
    return texts


def _magic_bodies(cell: str, word: str, shell: Any) -> Iterator[str]:
    if word not in cell or not any(call in cell for call in _MAGIC_CALLS):
        return
    import ast

    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(cell)):
            match node:
                case ast.Call(ast.Attribute(_, name), [_, *given]) if name in _MAGIC_CALLS:
                    for text in (each.value for each in given if isinstance(each, ast.Constant)):
                        if isinstance(text, str) and word in text:
                            yield (body := shell.transform_cell(text))
                            yield from _magic_bodies(body, word, shell)
