"""The operators and methods of `Array` that compute. A plugin, `treadle.xp`, does the work."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from treadle.core import UnsupportedError
from treadle.core.registry import PluginRegistry, hookspec
from treadle.runtime.execution import context


class ArrayHooks:
    @hookspec
    def treadle_array_functions(self) -> Mapping[str, Callable[..., Any]]:
        """The function behind each operator and method of `Array`, by name."""
        raise NotImplementedError


plugins = PluginRegistry("treadle.arrays", ArrayHooks)


class _Functions(dict[str, Callable[..., Any]]):
    """Loads the plugin at the first use, so that a program of kernels never pays for it."""

    def __missing__(self, name: str) -> Callable[..., Any]:
        if "xp" not in plugins.names():
            raise UnsupportedError(
                "Computing on arrays needs treadle-xp, which is not installed. "
                "Install Treadle again."
            )
        offered: Mapping[str, Callable[..., Any]] = plugins.call("xp", "treadle_array_functions")
        self.update(offered)
        return offered[name]


functions = _Functions()


def _unary(name: str) -> Callable[..., Any]:
    return lambda self, /: functions[name](self)


def _binary(name: str, on_host: tuple[type, ...] = (np.ndarray,)) -> Callable[..., Any]:
    def operator(self: Any, other: Any, /) -> Any:
        if type(other) is not type(self) and not _is_ours(other, on_host):
            return NotImplemented
        result = functions[name](self, other)
        if context.tools_in_use:
            _tell_tape(result, other)
        return result

    return operator


def _reflected(name: str) -> Callable[..., Any]:
    def operator(self: Any, other: Any, /) -> Any:
        if type(other) is not type(self) and not _is_ours(other, (np.ndarray,)):
            return NotImplemented
        return functions[name](other, self)

    return operator


def _is_ours(other: object, on_host: tuple[type, ...]) -> bool:
    """With an operand of NumPy's, NumPy computes on the host. Other classes get their turn too."""
    return not isinstance(other, on_host) and isinstance(other, _OPERANDS)


def _in_place(name: str) -> Callable[..., Any]:
    """Never NotImplemented: NumPy would answer with its own array, and leave this one as it was."""
    name = f"{name} in place"

    def operator(self: Any, other: Any, /) -> Any:
        result = functions[name](self, other)
        if context.tools_in_use:
            _tell_tape(self, other)
        return result

    return operator


def _tell_tape(result: Any, operand: object) -> None:
    """A NumPy float may be what became of an array, as `(a - ndarray).sum()` is."""
    if isinstance(operand, np.inexact) and context.current_tape():
        context.tell_tape("numpy_operand", result)


def _operators(name: str, *on_host: type) -> tuple[Callable[..., Any], ...]:
    return _binary(name, (np.ndarray, *on_host)), _reflected(name), _in_place(name)


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: Any, axis: Any = None, **options: Any) -> Any:
        if "out" in options:  # as `np.sum(a)` passes it, whose result is NumPy's
            return getattr(self.numpy(), name)(axis, **options)
        if axis is not None:
            options["axis"] = axis
        return functions[name](self, **options)

    method.__name__, method.__qualname__ = name, f"Array.{name}"
    method.__doc__ = f"`td.xp.{name}` of this array."
    return method


_OPERANDS = (float, int, complex, np.generic, list, tuple)


class Operators:
    __slots__ = ()

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    # Programs of the first release may count on NumPy's answer for its scalars too.
    __and__, __rand__, __iand__ = _operators("bitwise_and", np.generic)
    __or__, __ror__, __ior__ = _operators("bitwise_or", np.generic)
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor", np.generic)
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift", np.generic)
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift", np.generic)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")

    sum, prod, mean, min, max = map(_reduction, ("sum", "prod", "mean", "min", "max"))
    argmin, argmax, any, all = map(_reduction, ("argmin", "argmax", "any", "all"))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return functions["namespace"](api_version)
