"""Kernels that are methods of a struct."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from treadle.compiler.source import Parameter
from treadle.compiler.structs import field_names


def as_method(kernel: Any, parameters: Sequence[Parameter], owner: object) -> Any:
    """A kernel that is merely kept in a class takes no `self`, and stays as it is."""
    takes_self = bool(parameters) and parameters[0].name == "self"
    is_struct = field_names(type(owner)) is not None
    return BoundKernel(kernel, owner) if takes_self and is_struct else kernel


class BoundKernel:
    """A kernel whose first argument is `owner`."""

    __slots__ = ("kernel", "owner")

    def __init__(self, kernel: Any, owner: object) -> None:
        self.kernel = kernel
        self.owner = owner

    def __getitem__(self, key: Any) -> Any:
        return partial(self.kernel[key], self.owner)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self.kernel(self.owner, *args, **named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.kernel, name)
        return partial(found, self.owner) if callable(found) else found

    def __repr__(self) -> str:
        return f"<{self.kernel!r} of a {type(self.owner).__name__}>"
