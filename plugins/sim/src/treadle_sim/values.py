"""What a kernel's variables hold.

Constants and tuples are Python's own, and so are references to a `Struct`. Anything else has
the `Form` that the front end gives it, which decides what operations on it do, and `parts`, the
numbers that the form leaves open.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeGuard

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend.stepping import (
    Array,
    Scalar,
    Symbolic,
    Value,
    describe,
    is_literal,
    tuple_like,
)
from treadle.core import as_dtype


def is_fixed(expr: ir.Expr) -> bool:
    """Whether it is the same in every thread, and the front end can tell."""
    return isinstance(expr, ir.Param | ir.Buffer) or is_literal(expr)


def has_form(value: object) -> TypeGuard[Symbolic]:
    """Whether it is an object of the front end's, which may hold expressions."""
    return isinstance(value, Symbolic)


def with_parts(value: Value, change: Callable[[ir.Expr], ir.Expr]) -> Value:
    """A copy, with `change` of each expression that is not fixed."""
    if isinstance(value, tuple):
        return tuple_like(value, [with_parts(item, change) for item in value])
    if not has_form(value):
        return value
    clone = copy.copy(value)
    for slot in value.__slots__:
        setattr(clone, slot, _changed(getattr(value, slot), change))
    return clone


def _changed(held: Any, change: Callable[[ir.Expr], ir.Expr]) -> object:
    """A slot holds an expression, a value, or a tuple of either."""
    if isinstance(held, ir.Expr):
        return held if is_fixed(held) else change(held)
    if type(held) is tuple:
        return tuple(_changed(item, change) for item in held)
    return with_parts(held, change)


def signature(value: object) -> Any:
    """Equal for values that differ only in their parts."""
    if isinstance(value, ir.Expr) and not is_fixed(value):
        return value.type
    if isinstance(value, ir.Const):
        return value.type, repr(value.value)
    if isinstance(value, ir.Op):
        return value.op, value.type, *map(signature, value.args)
    if isinstance(value, tuple | list):
        return type(value), *map(signature, value)
    if has_form(value):
        return type(value), *(signature(getattr(value, slot)) for slot in value.__slots__)
    if isinstance(value, float | complex | np.generic):
        return type(value), repr(value)  # so that -0.0 is not 0.0, and a NaN is itself
    return (type(value), value) if isinstance(value, Hashable) else id(value)


class Form:
    """A value of the front end's, but for its parts. A launch's forms compare by identity."""

    def __init__(self, model: Value) -> None:
        self.model = model
        self.kind: type[Typed] = View if isinstance(model, Array) else Typed
        if isinstance(model, Scalar):
            self.kind = Float if model.type.is_float else Bool if model.type is ir.BOOL else Int

    def make(self, parts: tuple[Any, ...], *shown: Any) -> Typed:
        value = self.kind(*shown)
        value.form, value.parts = self, parts
        return value


class Typed:
    form: Form
    parts: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"<{describe(self.form.model)}>"


class Int(int, Typed):
    pass


class Bool(int, Typed):
    def __repr__(self) -> str:
        return repr(bool(self))


class Float(float, Typed):
    def __repr__(self) -> str:
        is_double = isinstance(self.form.model, Scalar) and self.form.model.type is ir.F64
        return repr(float(self)) if is_double else str(np.float32(self))


class Struct:
    """A dataclass that is not frozen. `_state` is a tuple that knows its fields' names."""

    __slots__ = ("_state",)
    _state: Any

    def __init__(self, fields: Any) -> None:
        self._update(fields)

    def _update(self, fields: Any) -> None:
        object.__setattr__(self, "_state", fields)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """For a debugger."""
        getattr(self._state, name)
        pairs = zip(self._state._fields, self._state, strict=True)
        self._update(tuple_like(self._state, [value if own == name else old for own, old in pairs]))

    def __repr__(self) -> str:
        return repr(self._state)


class View(Typed):
    """An array. Indexing it follows the language; its attributes are those of a NumPy view."""

    def __init__(self, evaluate: Callable[..., Any]) -> None:
        self._evaluate = evaluate  # an expression or statement of the language, with these names

    def __getitem__(self, index: Any) -> Any:
        return self._evaluate(f"array[{_written(index)}]", array=self)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._evaluate(f"array[{_written(index)}] = value", array=self, value=value)

    def __len__(self) -> int:
        return int(self._evaluate("array.shape[0]", array=self))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        memory, _, offset, *axes = self._evaluate("array.__parts__", array=self)
        model = self.form.model
        assert isinstance(model, Array)
        element, ndim = as_dtype(model.element.name), model.ndim
        unit, element = element.itemsize, element if model.composite is None else model.composite
        shape, strides = axes[:ndim], [stride * unit for stride in axes[ndim:]]
        if 0 in shape:
            return np.empty(shape, dtype or element)
        whole = np.ndarray(shape, element, memory, offset * unit, strides)
        return np.array(whole, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _written(index: Any) -> str:
    if isinstance(index, tuple):
        return ", ".join(map(_written, index)) + "," if index else "()"
    if isinstance(index, slice):
        return f"{index.start}:{index.stop}:{index.step}"
    return "..." if index is ... else repr(index) if isinstance(index, str) else str(index)
