"""What an expression of the kernel language stands for while it is lowered.

A `Value` is one of the classes here, a tuple of values, or a Python constant. Vectors, complex
numbers and frozen structs are tuples of classes of their own, so they too split into scalars.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeGuard

import numpy as np

from treadle.compiler import ir, language
from treadle.compiler.limits import Limit
from treadle.compiler.prelude.complexes import Complex
from treadle.compiler.prelude.mappings import Mapping
from treadle.compiler.prelude.vectors import mat, vec
from treadle.compiler.source import Launchable, source_of
from treadle.compiler.structs import by_class, has_methods

_MAX_SHOWN_BITS = 256
Span = tuple[int, int]
# What an axis is expected to measure: a number, an argument's extent, or a slice of either.
Length: TypeAlias = "int | ir.Param | tuple[Length, int | None, int | None, int | None] | None"
SMALL: Span = (0, ir.I32.max)  # fits every integer type that arithmetic happens in


class LoweringError(Exception):
    """A fault in the kernel. The innermost expression or statement makes it a CompileError."""


def require_within(limit: Limit, count: float) -> None:
    if count > limit.most:
        raise LoweringError(limit.refusal)


class Scalar:
    """A number that is known only at run time, or has a type of its own.

    A weak integer's `span` covers the literals that it may hold. An integer rounded from a float
    keeps that float as `exact`, which wider types are converted from so that they do not saturate.
    An integer is `untyped` if the user did not choose its width: it is weak, an index or a size.
    """

    __slots__ = ("exact", "expr", "span", "type", "untyped", "weak")

    def __init__(
        self,
        expr: ir.Expr,
        weak: bool = False,
        span: Span = SMALL,
        exact: ir.Expr | None = None,
        untyped: bool = False,
    ) -> None:
        self.expr = expr
        self.type = expr.type
        self.weak = weak
        self.span = span
        self.exact = exact
        self.untyped = (weak or untyped) and self.type.is_integer

    def holding(self, expr: ir.Expr) -> Scalar:
        """Another number that promotes as this one does."""
        return Scalar(expr, self.weak, self.span, untyped=self.untyped)

    def copied_to(self, expr: ir.Expr) -> Scalar:
        """The same number, in another expression."""
        return Scalar(expr, self.weak, self.span, self.exact, self.untyped)


class Array:
    """Elements of the allocation `base`, at `offset` plus each index times its stride.

    `alignment` is the allocation's address modulo 256. `spaces` are those that `base` may be in.
    `composite` is the dtype if that spans several elements: see `records`.
    """

    __slots__ = (
        *("alignment", "base", "composite", "element", "lengths"),
        *("name", "offset", "shape", "spaces", "strides"),
    )

    def __init__(
        self,
        name: str,
        element: ir.Type,
        spaces: frozenset[str],
        base: ir.Expr,
        alignment: ir.Expr,
        offset: ir.Expr,
        shape: tuple[ir.Expr, ...],
        strides: tuple[ir.Expr, ...],
    ) -> None:
        self.name = name
        self.element = element
        self.spaces = spaces
        self.base = base
        self.alignment = alignment
        self.offset = offset
        self.shape = shape
        self.strides = strides
        self.composite: np.dtype[Any] | None = None
        self.lengths: tuple[Length, ...] = tuple(map(_length_of, shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def parts(self) -> tuple[ir.Expr, ...]:
        return self.base, self.alignment, self.offset, *self.shape, *self.strides

    def with_parts(self, parts: list[ir.Expr], lengths: Sequence[Length] | None = None) -> Array:
        base, alignment, offset, *axes = parts
        shape, strides = tuple(axes[: len(axes) // 2]), tuple(axes[len(axes) // 2 :])
        array = Array(self.name, self.element, self.spaces, base, alignment, offset, shape, strides)
        array.composite = self.composite
        array.lengths = self.lengths if lengths is None else tuple(lengths)
        return array


def _length_of(extent: ir.Expr) -> Length:
    if isinstance(extent, ir.Const):
        return int(extent.value)
    return extent if isinstance(extent, ir.Param) and extent.field == "shape" else None


class Fields(tuple["Value", ...]):
    """A struct that is no sequence. Each `model` has a subclass, from `fields_class`."""

    __slots__ = ()
    model: ClassVar[type]
    _fields: ClassVar[tuple[str, ...]]

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Value:
        """For a debugger, as is `__repr__`."""
        if name not in self._fields:
            raise AttributeError(name)
        return self[self._fields.index(name)]

    def __repr__(self) -> str:
        if self.model is Complex:
            return f"complex({self[0]!r}, {self[1]!r})"
        shown = ", ".join(f"{n}={v!r}" for n, v in zip(self._fields, self, strict=True))
        return f"{self.model.__name__}({shown})"


_FIELDS_CLASSES: dict[tuple[type, tuple[str, ...]], type[Fields]] = {}


def fields_class(model: type, names: tuple[str, ...]) -> type[Fields]:
    if (model, names) not in _FIELDS_CLASSES:
        members = {"__slots__": (), "model": model, "_fields": names}
        _FIELDS_CLASSES.setdefault((model, names), type(model.__name__, (Fields,), members))
    return _FIELDS_CLASSES[model, names]


class Instance:
    """A dataclass that is not frozen. Its fields are in `Context.heap`."""

    __slots__ = ("aliases", "is_argument", "model")

    def __init__(self, model: type) -> None:
        self.model = model
        self.aliases: dict[Instance, None] = {}  # those that it is on some paths only
        self.is_argument = False


class Listed(tuple["Value", ...]):
    """A list, which cannot be changed either."""

    __slots__ = ()


# A method of a struct. As a tuple, it keeps its owner's variables safe and merges them.
BoundMethod = fields_class(types.MethodType, ("function", "owner"))
_COMPLEX = fields_class(Complex, ("real", "imag"))


class Fragment:
    """A matrix that the lanes of a warp hold between them."""

    __slots__ = ("expr", "type")

    def __init__(self, expr: ir.Expr) -> None:
        assert isinstance(expr.type, ir.FragmentType)
        self.expr = expr
        self.type = expr.type


class Tile:
    """The `size` adjacent lanes of a warp that hold this thread."""

    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        self.size = size


class Range:
    """A range with a bound that is known only at run time."""

    __slots__ = ("bounds", "is_reversed")

    def __init__(self, start: Value, stop: Value, step: Value, is_reversed: bool = False) -> None:
        self.bounds = start, stop, step
        self.is_reversed = is_reversed  # only with a step of 1


class Method:
    """A lowering function that takes the context, `owner`, then the call's arguments."""

    __slots__ = ("lower", "name", "owner")

    def __init__(self, name: str, lower: Lowering, owner: Value) -> None:
        self.name = name
        self.lower = lower
        self.owner = owner


class Text:
    """A `str.format` template, and the run-time values for it."""

    __slots__ = ("template", "values")

    def __init__(self, template: str, values: tuple[ir.Expr, ...] = ()) -> None:
        self.template = template
        self.values = values


class Maybe:
    """A variable that has `value` only where `is_bound` holds."""

    __slots__ = ("is_bound", "value")

    def __init__(self, value: Value, is_bound: ir.Expr) -> None:
        self.value = value
        self.is_bound = is_bound


class Conflict:
    """Values of different paths that share no type. It is a fault only once it is used."""

    __slots__ = ("reason",)

    def __init__(self, reason: str) -> None:
        self.reason = reason


class FromEnd:
    """An index that was written as `-count`."""

    __slots__ = ("count",)

    def __init__(self, count: int) -> None:
        self.count = count


class TypeInfo:
    """What `np.finfo` or `np.iinfo` says of a dtype."""

    __slots__ = ("type",)

    def __init__(self, type: ir.Type) -> None:
        self.type = type


Number = Scalar | int | float  # Python's own are weak
NumPyFunction: Any = type(np.where)
if TYPE_CHECKING:
    Callee = types.FunctionType | types.BuiltinFunctionType | np.ufunc | language.Func | type
else:
    Callee = (
        types.FunctionType | types.BuiltinFunctionType | np.ufunc | language.Func | type
    ) | NumPyFunction
Object = (  # what a kernel takes from Python as it is; a plain dtype becomes an `ir.Type`
    str
    | range
    | ir.Type
    | Callee
    | types.EllipsisType
    | types.NotImplementedType
    | types.ModuleType
    | language.Intrinsic
    | language.Coordinates
    | language.Namespace
    | language._Operations
    | Launchable
)
Symbolic = (
    Scalar | Array | Fragment | Tile | Range | Method | Text | Maybe | Conflict | FromEnd | TypeInfo
)
Value: TypeAlias = (
    "Symbolic | Instance | Number | Object | np.dtype[Any] | slice | tuple[Value, ...] | None"
)
Lowering = Callable[..., Value]  # of a built-in: it takes the context, then the arguments

UNBOUND = Maybe(None, ir.FALSE)
NO_METHOD: Value = NotImplemented  # what a special method gives that leaves it to another
INCOMPARABLE = (Array, Conflict, Fragment, Method, Range, Text, Tile)  # with anything but None


def is_number(value: Value) -> TypeGuard[Number]:
    return isinstance(value, Number)


def is_float(value: Value) -> bool:
    return value.type.is_float if isinstance(value, Scalar) else isinstance(value, float)


def is_integer(value: Value) -> TypeGuard[Scalar | int]:
    """A bool is one too."""
    return not value.type.is_float if isinstance(value, Scalar) else isinstance(value, int)


def is_bool(value: Value) -> bool:
    return value.type is ir.BOOL if isinstance(value, Scalar) else isinstance(value, bool)


def known(value: Value) -> Value:
    """The Python number for a Scalar that is constant; any other value as it is."""
    if isinstance(value, Scalar) and isinstance(value.expr, ir.Const):
        return value.expr.value
    return value


def is_literal(expr: ir.Expr) -> bool:
    """Narrow floats have no `ir.Const`, so such a constant is an operation on one."""
    return all(isinstance(part, ir.Const | ir.Op) for part in ir.subexpressions(expr))


def fields_of(model: type) -> tuple[str, ...] | None:
    """None unless it is a named tuple's class."""
    return getattr(model, "_fields", None) if issubclass(model, tuple) else None


def model_of(value: Value) -> type | None:
    """The class whose methods a struct or a vector has."""
    if isinstance(value, Fields | Instance):
        return value.model
    is_struct = isinstance(value, tuple) and (has_methods(type(value)) or fields_of(type(value)))
    return type(value) if is_struct else None


def is_sequence(value: Value) -> TypeGuard[tuple[Value, ...]]:
    return isinstance(value, tuple) and not isinstance(value, Fields)


def is_complex(value: Value) -> TypeGuard[Fields]:
    return type(value) is _COMPLEX


def complex_of(real: Value, imag: Value) -> Fields:
    return _COMPLEX((real, imag))


def tuple_like(model: Sequence[object], items: Iterable[Value]) -> tuple[Value, ...]:
    """A tuple that keeps the class of a struct, a vector or a list."""
    if type(model) is not tuple and isinstance(model, tuple):
        return tuple.__new__(type(model), items)
    return tuple(items)


@by_class
def _has_operators(model: type) -> bool:
    own = (name for each in model.__mro__ if each not in tuple.__mro__ for name in vars(each))
    return not {"__add__", "__radd__", "__mul__", "__rmul__", "__eq__", "__getitem__"}.isdisjoint(
        own
    )


def are_alike_tuples(a: tuple[Value, ...], b: tuple[Value, ...]) -> bool:
    """Whether one tuple can stand for both, with no operator changing its meaning."""
    if len(a) != len(b) or type(a) is type(b):
        return len(a) == len(b)
    return not any(isinstance(each, Fields) or _has_operators(type(each)) for each in (a, b))


@functools.cache
def _bare(names: tuple[str, ...]) -> type[tuple[Value, ...]]:
    return type("tuple", (tuple,), {"__slots__": (), "_fields": names})


def tuple_like_all(
    models: Sequence[tuple[Value, ...]], items: Iterable[Value]
) -> tuple[Value, ...]:
    """A tuple that stands for any of `models`. It has only the fields or methods that all have."""
    if len(set(map(type, models))) == 1:
        return tuple_like(models[0], items)
    names = {fields_of(type(model)) for model in models}
    return _bare(only)(items) if len(names) == 1 and (only := names.pop()) else tuple(items)


def numbers_in(value: Value) -> list[Value]:
    """What nested tuples hold, in order."""
    if not isinstance(value, tuple):
        return [value]
    return [number for item in value for number in numbers_in(item)]


def with_numbers(model: Value, numbers: Iterator[Value]) -> Value:
    """The reverse of `numbers_in`."""
    if not isinstance(model, tuple):
        return next(numbers)
    return tuple_like(model, [with_numbers(item, numbers) for item in model])


def is_constant(value: Value) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    if isinstance(value, Scalar):
        return is_literal(value.expr)
    if isinstance(value, Array):
        is_fixed = all(isinstance(part, ir.Const | ir.Buffer) for part in value.parts)
        return is_fixed and value.spaces == {"constant"}
    return not isinstance(value, Fragment | Range | Text | Conflict | Instance)


def from_expr(expr: ir.Expr) -> Value:
    """A truth value or a size, which is a plain Python constant if it is known."""
    return expr.value if isinstance(expr, ir.Const) else Scalar(expr, untyped=True)


def describe(value: Value) -> str:
    """A noun phrase for an error message."""
    match value:
        case Scalar():
            return f"a{'n' * (value.type.kind == 'int')} {value.type} value"
        case Array():
            if value.composite is None:
                return f"a {value.ndim}-D {value.element} array"
            kind = "record" if value.composite.names else value.composite.name
            return f"a {value.ndim}-D {kind} array" if value.ndim else f"a {kind} of {value.name}"
        case vec():
            return f"a vector of {len(value)}"
        case mat():
            return f"a {len(value)} by {len(value[0])} matrix"
        case Fields() | Instance():
            return _describe_struct(value)
        case tuple() if _has_operators(type(value)):
            return f"a {type(value).__name__}"
        case tuple():
            return f"a tuple of {len(value)}"
        case ir.Type() | np.dtype():
            return f"the dtype {value}"
        case Text():
            return "a formatted string"
        case Fragment():
            return f"a fragment of {value.type}"
        case Range():
            return "a range whose length is known only at run time"
        case Tile():
            return f"a tile of {value.size} lanes"
        case Method():
            return f"the method {value.name}"
        case Conflict():
            return value.reason
        case types.ModuleType():
            return f"the module {value.__name__}"
        case TypeInfo():
            return f"the limits of {value.type}"
        case Launchable():
            return f"the kernel {source_of(value).name}"
        case int() if value.bit_length() > _MAX_SHOWN_BITS:
            return f"an integer of {value.bit_length()} bits"
    return f"the function {name_of(value)}" if isinstance(value, Callee) else repr(value)


def _describe_struct(struct: Fields | Instance) -> str:
    if isinstance(struct, BoundMethod) and isinstance(struct[0], Callee):
        return f"the method {name_of(struct[0])}"
    if issubclass(struct.model, Enum):
        return f"a member of {struct.model.__name__}"
    name = {Complex: "complex number", Mapping: "dict"}.get(struct.model, struct.model.__name__)
    return f"a{'n' * (name[0] in 'AEIO')} {name}"


def name_of(function: Callee) -> str:
    return function.fn.__name__ if isinstance(function, language.Func) else function.__name__


def example_index(array: Array) -> str:
    """Of one element, for a message."""
    letters = "ijklmn"
    names = (
        letters[: array.ndim]
        if array.ndim <= len(letters)
        else map("i{}".format, range(array.ndim))
    )
    return ", ".join(names) or "()"


def constant_integer(value: Value, what: str) -> int:
    number = known(value)
    if isinstance(number, int):
        return int(number)
    remedies = ["Divide with //, or convert it with int()."] if is_float(value) else []
    if isinstance(number, Scalar):
        remedies.append("Use a literal, a global or a td.Const parameter.")
    elif isinstance(value, language.Coordinates):
        remedies.append("Of the coordinates, only td.block_dim.x, .y and .z are constants.")
    problem = f"{what} must be an integer known at compile time, not {describe(value)}."
    raise LoweringError(" ".join([problem, *remedies]))
