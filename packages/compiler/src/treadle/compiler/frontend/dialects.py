"""Where another language that is written in Python, such as Numba's, may differ from Treadle's."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treadle.compiler import ir
    from treadle.compiler.frontend.context import Context
    from treadle.compiler.frontend.values import Array, Value
    from treadle.compiler.language import Func

_USUAL: Value = NotImplemented


class Foreign:
    """An object of a dialect's, whose attributes and calls only that dialect understands."""

    __slots__ = ()


class Dialect:
    """Treadle's own. A method that gives NotImplemented leaves the work to the front end.

    The functions of the prelude, and others that are inlined as library code, are never in another.
    """

    counts_from_end = False  # any negative index or slice bound does, and not only a written one
    is_pedantic = True  # refuses code with no effect, and a read of a variable that has no value
    has_optionals = False  # a value may be None on some paths, where only `is None` may read it

    def admit(self, cx: Context, found: object, name: str) -> Value:
        """The value of a Python object."""
        return _USUAL

    def argument(self, cx: Context, number: int, value: Value) -> Value:
        """The value of a kernel's parameter."""
        return value

    def attribute(self, cx: Context, owner: Value, name: str) -> Value:
        return _USUAL

    def binary(self, cx: Context, name: str, left: Value, right: Value) -> Value:
        """An operator, a comparison or `is`, by its name in Python's `operator`."""
        return _USUAL

    def unary(self, cx: Context, name: str, value: Value) -> Value:
        return _USUAL

    def unified(self, cx: Context, numbers: list[Value]) -> ir.Type | None:
        """The type of a variable that may hold any of `numbers`."""
        return None

    def record(self, cx: Context, view: Array) -> Value:
        """What reading one record gives."""
        return view

    def write(self, cx: Context, view: Array, value: Value) -> bool:
        """Tells whether it has stored `value`."""
        return False

    def call(self, cx: Context, callee: Value, args: list[Value], named: dict[str, Value]) -> Value:
        return _USUAL

    def resolved(
        self, cx: Context, callee: Value, args: list[Value], named: dict[str, Value]
    ) -> tuple[Value, list[Value], dict[str, Value]]:
        """The call that is made in the place of this one. If it is of a `Func`, that is inlined."""
        return callee, args, named

    def returned(self, cx: Context, func: Func, value: Value) -> Value:
        """What a `return` in `func` gives."""
        return value

    def raised(self, cx: Context, exception: Value, args: list[Value]) -> bool:
        """Ends the thread for a `raise` or a failed `assert`, or else tells that it has not."""
        return False


class _Plain(Dialect):
    def __reduce__(self) -> str:
        return "PLAIN"


PLAIN: Dialect = _Plain()
