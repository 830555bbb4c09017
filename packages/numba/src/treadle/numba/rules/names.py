"""The kinds of object that only kernels can use."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn

from treadle.compiler.frontend.dialects import Foreign
from treadle.compiler.language import Const
from treadle.core import UnsupportedError

_NAMED: dict[str, Name] = {}


class Name(Foreign):
    """There is one of each, which `module` makes."""

    def __init__(self, name: str, module: str) -> None:
        self.__name__, self.module = name, module
        _NAMED[name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.__name__, self.module)

    def __repr__(self) -> str:
        return f"cuda.{self.__name__}"

    def refuse(self) -> NoReturn:
        raise UnsupportedError(f"{self} works only in a kernel. Mark the function with @cuda.jit.")


def _named(name: str, module: str) -> Name:
    import_module(module)
    return _NAMED[name]


class Builtin(Name):
    """A function, which `lower` gives the context and then the arguments."""

    def __init__(self, name: str, lower: Any, module: str = "treadle.numba.cuda") -> None:
        super().__init__(name, module)
        self.lower = lower

    def __call__(self, *args: Any, **named: Any) -> Any:
        self.refuse()


class Register(Builtin):
    """A number that is read without a call."""


class Dim3(Name):
    """Has `x`, `y` and `z`, as Treadle's `coordinates` do."""

    def __init__(self, name: str, coordinates: Any) -> None:
        super().__init__(name, "treadle.numba.cuda")
        self.coordinates = coordinates

    x = y = z = property(Name.refuse)


class Namespace(Name):
    """Has a `Builtin` for each of `members`."""

    def __init__(self, name: str, **members: Any) -> None:
        super().__init__(name, "treadle.numba.cuda")
        self.members = {key: Builtin(f"{name}.{key}", lower) for key, lower in members.items()}
        vars(self).update(self.members)


@dataclass(frozen=True)
class Constant:
    """An argument that is compiled in, such as a device function."""

    value: Const
