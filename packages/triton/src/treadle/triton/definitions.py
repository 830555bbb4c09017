"""A function in the tile language, with its source."""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from types import FunctionType
from typing import Any

from treadle.compiler.decorated import join_autoreload
from treadle.compiler.texts import texts_of
from treadle.core import ArgumentError, CompileError
from treadle.triton.trace import current


class Definition:
    """What kernels can call. Faults in a function of the `library` are put on its caller's line."""

    def __init__(self, fn: Callable[..., Any], library: bool = False) -> None:
        if not isinstance(fn, FunctionType) or fn.__name__ == "<lambda>":
            raise ArgumentError(f"triton.jit takes a function made by def, but got {fn!r}.")
        functools.update_wrapper(self, fn, updated=())
        self.fn, self._is_library, self._file = fn, library, fn.__code__.co_filename
        self.signature = inspect.signature(fn)
        self.arg_names = list(self.signature.parameters)
        self._code, self._texts = fn.__code__, texts_of(fn)
        self._found: tuple[ast.FunctionDef, str] | None = None
        join_autoreload()

    def _source(self) -> tuple[ast.FunctionDef, str]:
        from treadle.compiler.frontend.definitions import find

        if self._code is not self.fn.__code__:  # a notebook's autoreload swaps it
            Definition.__init__(self, self.fn, self._is_library)
        if self._found is None:
            (self._file, lines, _), tree = find(self._code, self._texts)
            if not isinstance(tree, ast.FunctionDef):
                message = "kernels cannot be async. Write a plain def."
                raise CompileError(message, self._file, tree.lineno)
            self._found = tree, textwrap.dedent("".join(lines[tree.lineno - 1 : tree.end_lineno]))
        return self._found

    @property
    def _tree(self) -> ast.FunctionDef:
        return self._source()[0]

    @property
    def src(self) -> str:
        """Its text, without decorators."""
        return self._source()[1]

    def _unsafe_update_src(self, text: str) -> None:
        tree = ast.increment_lineno(ast.parse(text), self._tree.lineno - 1).body[0]
        assert isinstance(tree, ast.FunctionDef)
        self._found = tree, text

    def __get__(self, owner: object, model: type | None = None) -> Any:
        return self if owner is None else functools.partial(self, owner)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return current(self.fn.__name__).call(self, args, named)
