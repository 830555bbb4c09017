"""Keeps the launches of the library's kernels cheap."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from treadle.blas.problems import Run
from treadle.compiler import Func, ir
from treadle.compiler.frontend import PythonSource
from treadle.compiler.source import ArrayArg, Lowered, Signature
from treadle.runtime import Kernel

_OWN_CODE = str(Path(__file__).parents[1]) + os.sep


class _LibrarySource(PythonSource):
    takes_structs = False

    def lower(self, signature: Signature) -> Lowered:
        # No extent is compiled in, so that small shapes cost no recompile.
        args = (
            ArrayArg(arg.type, arg.ndim, arg.layout) if isinstance(arg, ArrayArg) else arg
            for arg in signature.args
        )
        signature = signature._replace(args=tuple(args), debug=False)  # no one steps through these
        if not _holds_users_function(signature.args):
            return super().lower(signature)._replace(changed=None)
        # The user's function keeps its checks, and its globals may change.
        lowered = PythonSource(self.fn, checked=True).lower(signature)
        folders = (_OWN_CODE, os.path.dirname(self.fn.__code__.co_filename) + os.sep)

        def without_own_checks(statement: ir.Stmt) -> ir.Body:
            is_own = statement.pos is not None and statement.pos.file.startswith(folders)
            return () if is_own and isinstance(statement, ir.Check) else (statement,)

        body = ir.rewrite(lowered.kernel.body, without_own_checks)
        return lowered._replace(kernel=replace(lowered.kernel, body=body))


class _WideSource(_LibrarySource):
    def lower(self, signature: Signature) -> Lowered:
        return super().lower(signature._replace(wide=True))


def _holds_users_function(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_users_function, value))
    return isinstance(value, Func) and value.fn.__module__ != "treadle.blas.kernels.activations"


def library_kernel(function: Callable[..., None]) -> Kernel:
    """An unchecked kernel, for operands whose shapes have been checked.

    The hundred or so globals that it reads never change, so a launch does not look at them.
    """
    return Kernel(_LibrarySource(function, checked=False))


def wide_kernel(function: Callable[..., None]) -> Kernel:
    """A `library_kernel` with 64-bit indices, which a CPU turns into plain pointer steps."""
    return Kernel(_WideSource(function, checked=False))


interned: Callable[[Any], Any] = functools.lru_cache(1024, typed=True)(lambda constant: constant)
"""One object for all equal constants, which a launch recognises without comparing them."""


def with_constants(launch: Callable[..., object], *constants: Any) -> Run:
    """`launch` with these as its last arguments."""
    constants = tuple(map(interned, constants))
    return lambda *arguments: launch(*arguments, *constants)
