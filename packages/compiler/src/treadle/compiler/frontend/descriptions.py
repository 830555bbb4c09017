"""How messages speak of values."""

from __future__ import annotations

import types
from enum import Enum

import numpy as np

from treadle.compiler import ir, language
from treadle.compiler.frontend.compounds import BoundMethod, Fields, has_operators
from treadle.compiler.frontend.values import (
    Array,
    Callee,
    Conflict,
    Fragment,
    Instance,
    LoweringError,
    Method,
    Range,
    Scalar,
    Text,
    Tile,
    TypeInfo,
    Value,
    is_float,
    known,
)
from treadle.compiler.prelude.complexes import Complex
from treadle.compiler.prelude.mappings import Mapping
from treadle.compiler.prelude.vectors import mat, vec
from treadle.compiler.source import Launchable, source_of

_MAX_SHOWN_BITS = 256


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
        case tuple() if has_operators(type(value)):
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
