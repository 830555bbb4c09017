"""Keeps the launches of the library's kernels cheap."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from treadle.blas.kernels.ir_cache import lowered_once
from treadle.blas.problems import Run
from treadle.compiler import Func, ir
from treadle.compiler.frontend import PythonSource
from treadle.compiler.frontend.numbers import NumberRules
from treadle.compiler.source import ArrayArg, Lowered, Signature
from treadle.runtime import Kernel

_OWN_CODE = str(Path(__file__).parents[1]) + os.sep
_OWN_MODULES = ("treadle.blas.", "treadle.xp.")


class _LibrarySource(PythonSource):
    takes_structs = False

    def lower(self, signature: Signature) -> Lowered:
        # No extent is compiled in, so that small shapes cost no recompile.
        args = (
            arg._replace(fields=0) if isinstance(arg, ArrayArg) else arg for arg in signature.args
        )
        signature = signature._replace(args=tuple(args), debug=False)  # no one steps through these
        if not _holds_users_function(signature.args):
            if self.takes_structs:  # it has rules and a name of its own
                return super().lower(signature)._replace(changed=None)
            return lowered_once(self.fn, signature, super().lower)
        # The user's function keeps its checks, and its globals may change.
        checked = PythonSource(self.fn, checked=True, numbers=self.rules)
        checked.name = self.name
        lowered = checked.lower(signature)
        folders = (_OWN_CODE, os.path.dirname(self.fn.__code__.co_filename) + os.sep)

        def without_own_checks(statement: ir.Stmt) -> ir.Body:
            is_own = statement.pos is not None and statement.pos.file.startswith(folders)
            return () if is_own and isinstance(statement, ir.Check) else (statement,)

        body = ir.rewrite(lowered.kernel.body, without_own_checks)
        return lowered._replace(kernel=replace(lowered.kernel, body=body))


class _WideSource(_LibrarySource):
    def lower(self, signature: Signature) -> Lowered:
        return super().lower(signature._replace(wide=True))


class _CopyingSource(_LibrarySource):
    def lower(self, signature: Signature) -> Lowered:
        lowered = super().lower(signature)
        body = lowered.kernel.body
        if not _holds_users_function(signature.args):
            body = ir.rewrite(body, lambda stmt: () if isinstance(stmt, ir.Check) else (stmt,))
        return lowered._replace(kernel=replace(lowered.kernel, body=body, has_hints=True))


class _FixedRules(NumberRules):
    """The weak floats are as they were chosen, whatever the arrays of a launch hold."""

    def for_launch(self, is_wide: bool, has_float64: bool) -> NumberRules:
        return super().for_launch(is_wide, False)


def _holds_users_function(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_users_function, value))
    return isinstance(value, Func) and not str(value.fn.__module__).startswith(_OWN_MODULES)


def library_kernel(function: Callable[..., None]) -> Kernel:
    """An unchecked kernel, for operands whose shapes have been checked.

    The hundred or so globals that it reads never change, so a launch does not look at them.
    """
    return Kernel(_LibrarySource(function, checked=False))


def wide_kernel(function: Callable[..., None]) -> Kernel:
    """A `library_kernel` with 64-bit indices, which a CPU turns into plain pointer steps."""
    return Kernel(_WideSource(function, checked=False))


def copying_kernel(function: Callable[..., None]) -> Kernel:
    """A `library_kernel` that may call `tiles.start_copy`, and checks nothing, not even a divisor.

    A thread that could have failed would run each copy, and each product, under a flag.
    """
    return Kernel(_CopyingSource(function, checked=False))


def struct_kernel(
    function: Callable[..., None], name: str, wide: bool = False, weak_float: ir.Type | None = None
) -> Kernel:
    """A `library_kernel` that takes tuples and complex numbers too."""
    rules = NumberRules() if weak_float is None else _FixedRules(real=weak_float)
    source = (_WideSource if wide else _LibrarySource)(function, checked=False, numbers=rules)
    source.name, source.takes_structs = name, True
    return Kernel(source)


interned: Callable[[Any], Any] = functools.lru_cache(1024, typed=True)(lambda constant: constant)
"""One object for all equal constants, which a launch recognises without comparing them."""


def with_constants(launch: Callable[..., object], *constants: Any) -> Run:
    """`launch` with these as its last arguments."""
    constants = tuple(map(interned, constants))
    return lambda *arguments: launch(*arguments, *constants)
