"""Keeps the launches of the library's kernels cheap."""

import functools
from collections.abc import Callable
from typing import Any

from treadle.blas.provider import Run
from treadle.compiler import Func
from treadle.compiler.frontend import PythonSource
from treadle.compiler.source import Lowered, Signature
from treadle.runtime import Kernel


class _LibrarySource(PythonSource):
    def lower(self, signature: Signature) -> Lowered:
        lowered = super().lower(signature)
        return lowered if _holds_users_function(signature.args) else Lowered(lowered.kernel)


def _holds_users_function(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_users_function, value))
    return isinstance(value, Func) and value.fn.__module__ != "treadle.blas.kernels.activations"


def library_kernel(function: Callable[..., None]) -> Kernel:
    """An unchecked kernel, for operands whose shapes have been checked.

    The hundred or so globals that it reads never change, so a launch does not look at them.
    """
    return Kernel(_LibrarySource(function, checked=False))


@functools.lru_cache(1024, typed=True)
def interned(constant: Any) -> Any:
    """One object for all equal constants, which a launch recognises without comparing them."""
    return constant


def with_constants(launch: Callable[..., object], *constants: Any) -> Run:
    """`launch` with these as its last arguments."""
    constants = tuple(map(interned, constants))
    return lambda *arguments: launch(*arguments, *constants)
