"""Finds the definition that a code object was compiled from, by compiling it again."""

from __future__ import annotations
import __future__

import ast
import inspect
import threading
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from treadle.compiler.texts import Text
from treadle.core.errors import CompileError

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_OUTER = "_treadle_scope"
_PARSING = threading.Lock()  # some releases of CPython 3.11 fail if two threads parse at once


def find(code: types.CodeType, texts: Iterable[Text]) -> tuple[Text, Definition]:
    """Raises CompileError unless some text holds the very function that Python would run."""
    name, file, has_file = code.co_name, code.co_filename, False
    for text in texts:
        has_file |= text.file == file and not file.startswith("<")
        if definition := _find_in(text, code):
            return text, definition
    if has_file:
        message = (
            f"this file has changed since {name} was imported from it, and kernels are compiled "
            "from source. Reload the module or start the program again."
        )
    else:
        message = (
            f"Python has kept no source for {name}, and kernels are compiled from source. Define "
            "it in a .py file or a notebook cell, not in exec, `python -c` or the plain prompt."
        )
    raise CompileError(message, file, code.co_firstlineno)


def _find_in(text: Text, code: types.CodeType) -> Definition | None:
    wanted = _fingerprint(code)
    likely_imports = set(code.co_names) - {*code.co_varnames, *code.co_freevars}
    # Parsing a long file would slow every start, so the function's own lines come first.
    for node in _definitions(_own_lines(code, text.lines), code):
        if _fingerprint(_compiled(node, code, likely_imports)) == wanted:
            return node
    whole = "".join(text.lines)
    nodes = _definitions(whole, code)
    imported = _imported_names(whole) if nodes else []
    for node in nodes:
        if any(_fingerprint(each) == wanted for each in _variants(node, code, imported)):
            return node
    # An import hook, such as pytest's for `assert`, may have added to what the text says.
    if text.predates_process or (text.modified is None and "@pytest_ar" in code.co_names):
        in_place = [node for node in nodes if code.co_firstlineno in opening_lines(node)]
        if len(in_place) == 1:
            plain = _compiled(in_place[0], code, imported)
            return in_place[0] if plain and len(plain.co_code) < len(code.co_code) else None
    return None


def _own_lines(code: types.CodeType, lines: list[str]) -> str:
    start = code.co_firstlineno - 1
    if start >= len(lines) or code.co_name == "<lambda>":
        return ""
    margin = len(lines[start]) - len(lines[start].lstrip())
    end = max(line or 0 for _, _, line in code.co_lines())
    while end < len(lines):
        text = lines[end].lstrip()
        if text and text[0] not in "#)]}" and len(lines[end]) - len(text) <= margin:
            break
        end += 1
    before = "\n" * (start - 1) + "if 1:\n" if margin else "\n" * start
    return before + "".join(lines[start:end])


def _definitions(text: str, code: types.CodeType) -> list[Definition]:
    """Those of the right name, the nearest first. Edits and magics move a function's lines."""
    try:
        with _PARSING:
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return []
    found = [
        node
        for node in ast.walk(module)
        if isinstance(node, Definition)
        and code.co_name == ("<lambda>" if isinstance(node, ast.Lambda) else node.name)
    ]
    return sorted(found, key=lambda node: abs(opening_lines(node)[0] - code.co_firstlineno))


def opening_lines(node: Definition) -> range:
    """From its first decorator to its `def`."""
    decorators = [] if isinstance(node, ast.Lambda) else node.decorator_list
    return range(min(part.lineno for part in (node, *decorators)), node.lineno + 1)


def _imported_names(text: str) -> list[str]:
    import symtable

    with suppress(SyntaxError), _PARSING:  # such as a cell's `await`
        symbols = symtable.symtable(text, "", "exec").get_symbols()
        return [symbol.get_name() for symbol in symbols if symbol.is_imported()]
    return []


def _variants(
    node: Definition, code: types.CodeType, imported: list[str]
) -> Iterator[types.CodeType | None]:
    yield _compiled(node, code, imported)
    yield _compiled(node, code, ())  # a notebook compiles each statement by itself
    for rewritten in _definitions(ast.unparse(node), code)[:1]:  # as autoreload does
        yield _compiled(rewritten, code, ())


def _compiled(
    node: Definition, code: types.CodeType, imported: Iterable[str]
) -> types.CodeType | None:
    """The definition's code in scopes like those of `code`. A call on an import compiles apart."""
    lines = [f"import {name}" for name in imported if name.isidentifier()]
    lines.append(f"def {_OUTER}({', '.join(code.co_freevars)}):")
    owner = _enclosing_class(code.co_qualname)
    lines += [
        f" global {name}" for name in {code.co_name, owner} - {*code.co_freevars, "<lambda>", None}
    ]
    lines.append(f" class {owner}: pass" if owner else " pass")
    try:
        with _PARSING:
            module: Any = ast.parse("\n".join(lines))
            scope = module.body[-1].body[-1] if owner else module.body[-1]
            scope.body[-1] = (
                ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node
            )
            flags = code.co_flags & __future__.annotations.compiler_flag
            made: types.CodeType = compile(module, code.co_filename, "exec", flags, True)
    except SyntaxError:
        return None
    while True:
        made = [each for each in made.co_consts if isinstance(each, types.CodeType)][-1]
        if made.co_name == code.co_name:
            return made


def _enclosing_class(qualname: str) -> str | None:
    """The innermost one, which decides how private names are mangled."""
    parts = qualname.split(".")
    classes = [a for a, b in pairwise(parts) if "<locals>" not in (a, b)]
    return next((name for name in reversed(classes) if name.isidentifier()), None)


def _fingerprint(value: object) -> object:
    """Equal for code that does the same, wherever it stands. 1 is not 1.0, nor 0.0 -0.0."""
    if isinstance(value, types.CodeType):
        if not value.co_flags & inspect.CO_OPTIMIZED:  # a class's body, which says where it stands
            return value.co_name
        names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
        counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
        return value.co_code, names, counts, _fingerprint(value.co_consts)
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_fingerprint, value))
    return type(value), repr(value) if isinstance(value, float | complex) else value
