"""Launches inside a kernel, which are recorded for the runtime. See `abi.relaunch`."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from treadle.compiler import ir, structs
from treadle.compiler.abi import child_launches, relaunch
from treadle.compiler.frontend import records
from treadle.compiler.frontend.compounds import fields_of, model_of
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.promotion import integer
from treadle.compiler.frontend.structs import fields_in
from treadle.compiler.frontend.values import (
    Array,
    Instance,
    LoweringError,
    Method,
    Scalar,
    Symbolic,
    Value,
    is_constant,
)
from treadle.compiler.ir import op
from treadle.compiler.prelude.complexes import Complex
from treadle.compiler.prelude.mappings import Mapping
from treadle.compiler.source import Launchable, source_of
from treadle.core.dtypes import as_dtype


def configured(cx: Context, kernel: Launchable, key: Value) -> Method:
    """The value of `kernel[grid, block]`."""
    name = source_of(kernel).name
    if cx.block is None:
        raise LoweringError(
            "a function that is fused into another operation cannot launch a kernel."
        )
    if not isinstance(key, tuple) or not 2 <= len(key) <= 4 or key[2:3] not in ((), (None,)):
        raise LoweringError(
            f"write {name}[grid, block](...) or {name}[grid, block, None, "
            "shared_bytes](...). A child runs in its parent's stream."
        )
    shape = [*_extents(cx, key[0], "grid"), *_extents(cx, key[1], "block")]
    shape.append(_count(cx, key[3] if key[3:] else 0, "shared_bytes"))
    return Method(name, _launch, (kernel, tuple(map(Scalar, shape))))


def _extents(cx: Context, shape: Value, what: str) -> list[ir.Expr]:
    given = shape if isinstance(shape, tuple) else (shape,)
    if not 1 <= len(given) <= 3:
        raise LoweringError(f"a {what} has 1 to 3 extents, not {len(given)}.")
    return [_count(cx, extent, f"a {what}'s extent") for extent in (*given, 1, 1)[:3]]


def _count(cx: Context, value: Value, what: str) -> ir.Expr:
    return child_launches.checked_count(cx.b, integer(cx, value, what), what)


def _launch(
    cx: Context, owner: tuple[Launchable, tuple[Scalar, ...]], /, *args: Value, **named: Value
) -> None:
    kernel, shape = owner
    name, values = source_of(kernel).name, [extent.expr for extent in shape]
    described: list[relaunch.Recorded] = []
    for number, parameter in enumerate(source_of(kernel).parameters):
        label = f"{name}'s parameter {parameter.name}"
        if number < len(args):
            described.append(_argument(cx, args[number], parameter.is_const, label, values))
        elif parameter.name in named:
            value = named.pop(parameter.name)
            described.append(_argument(cx, value, parameter.is_const, label, values))
        elif parameter.default:
            described.append(relaunch.Fixed(parameter.default[0]))
        else:
            raise LoweringError(f"{label} is given no argument.")
    if named or len(args) > len(described):
        names = ", ".join(parameter.name for parameter in source_of(kernel).parameters)
        extra = f"an unexpected or repeated {next(iter(named))}" if named else len(args)
        raise LoweringError(f"{name} takes {len(described)} arguments ({names}), but got {extra}.")
    child_launches.record(cx.b, len(cx.sites), values)
    cx.sites.append(relaunch.Site(kernel, tuple(described)))


def _argument(
    cx: Context, value: Value, is_const: bool, label: str, recorded: list[ir.Expr]
) -> relaunch.Recorded:
    if is_const and not is_constant(value):
        raise LoweringError(
            f"{label} is a td.Const, but is given {describe(value)}. Pass a constant."
        )
    is_member = issubclass(model_of(value) or object, Enum)
    if is_const or value is None or isinstance(value, int | float) or is_member:
        return relaunch.Fixed(_on_the_host(value, label))
    if isinstance(value, Scalar):
        recorded.append(cx.b.let(value.expr))
        return relaunch.Number(value.type, value.weak)
    if isinstance(value, tuple | Instance) and _is_struct(value):
        fields, fixed = fields_in(cx, value), structs.const_fields(model_of(value) or tuple)
        names = fields_of(type(fields))
        parts = [
            _argument(
                cx,
                item,
                bool(names and names[at] in fixed),
                structs.field_label(label, names, at),
                recorded,
            )
            for at, item in enumerate(fields)
        ]
        return relaunch.Struct(partial(_built, model_of(value) or tuple), tuple(parts))
    if not isinstance(value, Array):
        raise LoweringError(f"{label} takes an array, a number or a struct, not {describe(value)}.")
    if value.spaces != {"global"}:
        raise LoweringError(
            f"{label} is given {value.name}, but a child can see only its parent's array "
            "arguments, and views of them."
        )
    if value.composite is not None and records.unit_of(value.composite) is not value.element:
        raise LoweringError(
            f"{label} is given {value.name}, which is not aligned. Pass the records."
        )
    sources = [value.base] if isinstance(value.base, ir.Buffer) else cx.buffers
    source = cx.size(sources[0].number)
    for other in sources[1:]:
        source = ir.select(op("eq", value.base, other), cx.size(other.number), source)
    cx.lent.update(buffer.number for buffer in sources)
    recorded += [cx.b.let(part) for part in (source, value.offset, *value.shape, *value.strides)]
    return relaunch.View(value.element, value.ndim, cx.index, value.composite)


def _is_struct(value: Value) -> bool:
    return model_of(value) not in (Mapping, np.void, MethodType)


def _built(model: type, fields: Sequence[Any]) -> Any:
    """The host's struct for these fields. None of its own code runs."""
    if model is Complex:
        number = complex(*fields)
        return (
            np.result_type(fields[0], 1j).type(number)
            if isinstance(fields[0], np.generic)
            else number
        )
    if model is Mapping:
        return dict(zip(*fields, strict=True))
    if issubclass(model, Enum):
        return list(model)[fields[0]]
    return structs.made(model, fields)


def _on_the_host(value: Value, label: str) -> Any:
    if isinstance(value, tuple) and (_is_struct(value) or model_of(value) is Mapping):
        return _built(model_of(value) or tuple, [_on_the_host(item, label) for item in value])
    if isinstance(value, ir.Type):
        return as_dtype(value.name)
    if isinstance(value, Scalar) and isinstance(value.expr, ir.Const):
        number = value.expr.value
        return number if value.weak else np.array(number, as_dtype(value.type.name))[()]
    if isinstance(value, Symbolic | Launchable | tuple):
        raise LoweringError(
            f"{label} is a td.Const, which a kernel cannot set to {describe(value)}."
        )
    return value
