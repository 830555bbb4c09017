"""Numba's errors, and those for what Treadle lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from treadle.core import CompileError, DeviceNotFoundError, TreadleError, UnsupportedError

NumbaError = TreadleError
TypingError = CompileError
CudaSupportError = DeviceNotFoundError


class RequireLiteralValue(CompileError):
    """A value must be known at compile time."""


class NumbaWarning(Warning):
    """Programs filter this and its kin. Treadle never gives them."""


class NumbaPerformanceWarning(NumbaWarning):
    """See `NumbaWarning`."""


class NumbaInvalidConfigWarning(NumbaWarning):
    """See `NumbaWarning`."""


class NumbaDeprecationWarning(NumbaWarning, DeprecationWarning):
    """See `NumbaWarning`."""


class StateError(TreadleError, RuntimeError):
    """A function cannot be used in this way."""


class MissingError(UnsupportedError, NotImplementedError):
    """A part of Numba's interface that Treadle lacks."""


PTX = (
    "PTX and the rest of Numba's compiler output",
    "kernel.source(*args) gives the generated code.",
)
LINKING = "linked code", "Write it as a device function, or run the C++ with td.CudaModule."
EXTENDING = "Numba's extension API", "Write the function with @cuda.jit(device=True)."
DRIVER = "handles of CUDA's driver", "Use Treadle's arrays and streams, or copy through the host."


# The front end's remedies name Treadle's own language.
_REMEDIES = {
    "make it a @td.func": "make it a device function",
    "a @td.func": "a device function",
    "@td.func": "@cuda.jit(device=True)",
    "a plain @td.kernel can": "the host can launch it",
    "a literal, a global or a td.Const parameter": "a literal or a global",
    "a td.Const parameter": "a literal or a global",
    "td.shared(": "cuda.shared.array(",
    "td.int32(": "np.int32(",
    "td.local": "cuda.local.array",
    "td.atomic": "cuda.atomic",
    "td.random.generator": "cuda.random",
}


def reword(error: CompileError) -> None:
    """Gives one of the front end's errors the names that Numba's users know."""
    for ours, theirs in _REMEDIES.items():
        error.message = error.message.replace(ours, theirs)
    error.args = (error.message,)
    if "known at compile time" in error.message:
        error.__class__ = RequireLiteralValue


def missing(name: str, part: tuple[str, str]) -> MissingError:
    return MissingError(f"{name} needs {part[0]}, which Treadle lacks. {part[1]}")


def refusing(name: str, part: tuple[str, str]) -> Callable[..., Any]:
    """A function that may be imported, but not called."""

    def refuse(*args: object, **named: object) -> NoReturn:
        raise missing(name, part)

    refuse.__name__ = refuse.__qualname__ = name
    return refuse
