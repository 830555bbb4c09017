"""Structs: how they are made, their fields, and the methods of their classes."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from enum import Enum
from typing import Any

from treadle.compiler.frontend import heap, sequences
from treadle.compiler.frontend.compounds import (
    BoundMethod,
    fields_class,
    fields_of,
    is_complex,
    model_of,
    tuple_like,
)
from treadle.compiler.frontend.constants import admit, struct_of
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.guards import MISSING
from treadle.compiler.frontend.values import (
    NO_METHOD,
    Conflict,
    Instance,
    LoweringError,
    Method,
    Value,
)
from treadle.compiler.language import Func
from treadle.compiler.prelude.vectors import Tensor
from treadle.compiler.structs import field_names, is_frozen

_UNSET = Conflict("not set yet. Assign it first, or give the field a default")
_PRELUDE = "treadle.compiler.prelude."
_func = functools.lru_cache(1024)(Func)


def is_prelude(function: object) -> bool:
    owner = function.fn if isinstance(function, Func) else function
    return str(getattr(owner, "__module__", "")).startswith(_PRELUDE)


def as_func(function: Callable[..., Any]) -> Func:
    return function if isinstance(function, Func) else _func(function)


def implied_call(cx: Context, function: Any, /, *args: Value, **keywords: Value) -> Value:
    """A call that the source does not spell out, such as that of an operator's method."""
    outer, cx.path = cx.path, (*cx.path, function)
    result = cx.expand(cx, as_func(function), list(args), keywords, is_prelude(function))
    cx.path = outer
    return result


def class_member(cx: Context, model: type, name: str) -> Any:
    """What the class itself holds, unless Python has supplied it. Else MISSING."""
    for each in model.__mro__:
        if name in vars(each) and each.__module__ not in ("builtins", "enum"):
            found = vars(each)[name]
            if isinstance(found, types.FunctionType) and _is_generated(found):
                return MISSING
            label = f"{each.__name__}.{name}"
            return found if is_prelude(each) else cx.guards.item(vars(each), name, label)
    return MISSING


def _is_generated(function: types.FunctionType) -> bool:
    code: types.CodeType = getattr(inspect.unwrap(function), "__code__", function.__code__)
    return code.co_qualname.startswith(("__create_fn__", "namedtuple."))


def method(cx: Context, owner: Value, name: str) -> Any:
    """The function of a struct's class, or None."""
    model = model_of(owner)
    found = class_member(cx, model, name) if model else None
    return found if isinstance(found, types.FunctionType | Func) else None


def special(cx: Context, owner: Value, name: str, *args: Value) -> Value:
    """The result of a special method, or NO_METHOD if there is none."""
    function = method(cx, owner, name)
    return implied_call(cx, function, owner, *args) if function else NO_METHOD


def fields_in(cx: Context, struct: tuple[Value, ...] | Instance) -> tuple[Value, ...]:
    return cx.heap[struct] if isinstance(struct, Instance) else struct


def names_in(owner: Value) -> list[str]:
    """The attributes of a struct, for a hint."""
    model = model_of(owner)
    assert model is not None
    own = (name for name in dir(model) if not hasattr(tuple, name))
    return list(dict.fromkeys([*(fields_of(type(owner)) or field_names(model) or ()), *own]))


def attribute(cx: Context, owner: tuple[Value, ...] | Instance, name: str) -> Value:
    """MISSING if it has none of that name."""
    model, fields = model_of(owner), fields_in(cx, owner)
    if model is None:
        return MISSING  # type: ignore[no-any-return]
    if name in (names := fields_of(type(fields)) or ()):
        value = tuple.__getitem__(fields, names.index(name))
        if isinstance(value, Conflict):
            raise LoweringError(f"the field {model.__name__}.{name} is {value.reason}.")
        return value
    if issubclass(model, Enum) and all(_is_own(member, name) for member in model):
        each = tuple(admit(cx, getattr(member, name), f"{member}.{name}") for member in model)
        return sequences.item(cx, each, fields[0])
    found = class_member(cx, model, name)
    if found is not MISSING and name != "_fields":
        return bound(cx, found, owner, model, f"{model.__name__}.{name}")
    if name == "_replace" and names and issubclass(model, tuple):
        return Method("_replace", replace, owner)
    others: dict[str, Value] = {"__class__": model, "_fields": names}
    return others.get(name, MISSING)


def _is_own(member: Enum, name: str) -> bool:
    return name in ("name", "value") or name in vars(member)


def bound(cx: Context, found: object, owner: Value, model: type, label: str) -> Value:
    """A member of a class, as `owner` sees it. That is None for the class itself."""
    if isinstance(found, staticmethod):
        return as_func(found.__func__)
    if isinstance(found, classmethod):
        return BoundMethod((as_func(found.__func__), model))
    if isinstance(found, types.FunctionType | Func):
        return as_func(found) if owner is None else BoundMethod((as_func(found), owner))
    if isinstance(found, property | functools.cached_property) and owner is not None:
        return implied_call(cx, found.fget if isinstance(found, property) else found.func, owner)
    if hasattr(found, "launch") and owner is not None and hasattr(found, "__get__"):
        raise LoweringError(f"{label} is a kernel. Launch it as {label}[grid, block](self, ...).")
    return admit(cx, found, label)


def set_attribute(cx: Context, owner: Value, name: str, value: Value) -> None:
    model = model_of(owner)
    setter = getattr(class_member(cx, model, name), "fset", None) if model else None
    if setter is not None:
        implied_call(cx, setter, owner, value)
        return
    if not isinstance(owner, Instance):
        raise LoweringError(
            f"{describe(owner)} cannot be changed. {_instead_of_writing(owner, name)}"
        )
    names, label = field_names(owner.model) or (), f"{owner.model.__name__}.{name}"
    if name not in names:
        raise LoweringError(f"there is no field {label}. The fields are {', '.join(names)}.")
    if owner.is_argument:
        raise LoweringError(
            f"assigning to {label} of an argument changes nothing outside the kernel. Write to an "
            "array in it, or change a copy, from dataclasses.replace()."
        )
    if method(cx, owner, "__setattr__"):
        raise LoweringError(f"kernels do not call {owner.model.__name__}.__setattr__. Remove it.")
    heap.write(cx, owner, names.index(name), value)


def _instead_of_writing(owner: Value, name: str) -> str:
    model = model_of(owner)
    if isinstance(owner, Tensor) or is_complex(owner):
        return f"Build a new one, with {'complex' if is_complex(owner) else 'td.vec'}(...)."
    if model and dataclasses.is_dataclass(model):
        return f"It is frozen: use dataclasses.replace(value, {name}=...), or drop frozen=True."
    if model and fields_of(model):
        return f"Use value._replace({name}=...), or a dataclass."
    return "Only the fields of a dataclass or a record can be assigned."


def construct(cx: Context, model: Any, /, *args: Value, **keywords: Value) -> Value:
    """A call of a named tuple's class, or of a dataclass."""
    names = field_names(model) or ()
    if not hasattr(model, "__dataclass_fields__"):
        try:
            made = model(*args, **keywords)
        except TypeError as error:
            raise LoweringError(f"{error}.") from None
        defaults = getattr(model, "_field_defaults", {})
        items = [
            admit(cx, item, f"{model.__name__}.{name}")
            if defaults.get(name, MISSING) is item
            else item
            for name, item in zip(names, tuple.__iter__(made), strict=True)
        ]
        if type(made).__iter__ is not tuple.__iter__:
            return struct_of(cx, type(made), names, items)
        return tuple_like(made, items)
    if initializer := class_member(cx, model, "__init__") is not MISSING:
        values = [
            _default(cx, model, field, is_called=False) for field in dataclasses.fields(model)
        ]
    else:
        values = _initial_fields(cx, model, args, keywords)
    fields = fields_class(model, names)(values)
    struct = fields if is_frozen(model) else heap.allocate(cx, model, fields)
    if initializer:
        implied_call(cx, method(cx, struct, "__init__"), struct, *args, **keywords)
    else:
        special(cx, struct, "__post_init__")
    return struct


def _initial_fields(
    cx: Context, model: type, args: tuple[Value, ...], keywords: dict[str, Value]
) -> list[Value]:
    signature, fields = _signature(model), dataclasses.fields(model)
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        listed = ", ".join(signature.parameters)
        raise LoweringError(f"{model.__name__}({listed}): {error}.") from None
    if extra := signature.parameters.keys() - {field.name for field in fields}:
        raise LoweringError(f"kernels do not support the InitVar {min(extra)}. Make it a field.")
    return [given[f.name] if f.name in given else _default(cx, model, f, True) for f in fields]


_signature = functools.lru_cache(256)(inspect.signature)


def _default(cx: Context, model: type, field: dataclasses.Field[Any], is_called: bool) -> Value:
    label, factory = f"{model.__name__}.{field.name}", field.default_factory
    if field.default is not dataclasses.MISSING:
        return admit(cx, field.default, label)
    if factory is dataclasses.MISSING or not is_called:
        return _UNSET
    if isinstance(factory, type) and field_names(factory) is not None:
        return construct(cx, factory)
    if isinstance(factory, types.FunctionType | Func):
        return implied_call(cx, factory)
    return admit(cx, factory(), label)


def replace(cx: Context, struct: Value, /, **changes: Value) -> Value:
    """`_replace`, and `dataclasses.replace`."""
    model = model_of(struct)
    names = fields_of(type(struct)) or (model and field_names(model))
    if not (model and names and isinstance(struct, tuple | Instance)):
        raise LoweringError(f"expected a dataclass or a named tuple, got {describe(struct)}.")
    if unknown := [name for name in changes if name not in names]:
        raise LoweringError(
            f"there is no field {model.__name__}.{unknown[0]}. The fields are {', '.join(names)}."
        )
    values = dict(zip(names, fields_in(cx, struct), strict=True)) | changes
    if not dataclasses.is_dataclass(model) and isinstance(struct, tuple):
        return tuple_like(struct, values.values())
    taken = [field.name for field in dataclasses.fields(model) if field.init]
    return construct(cx, model, **{name: values[name] for name in taken} | changes)


def shallow_copy(cx: Context, x: Value) -> Value:
    """`copy.copy`."""
    if isinstance(x, Instance):
        return heap.allocate(cx, x.model, cx.heap[x])
    if not isinstance(x, tuple):
        raise LoweringError(f"copy takes a struct, not {describe(x)}. Load a row with td.vec(row).")
    return x
