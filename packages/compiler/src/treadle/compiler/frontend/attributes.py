"""The attributes of arrays, numbers, dtypes, modules and built-ins."""

from __future__ import annotations

import types
from collections.abc import Iterable
from enum import Enum
from importlib import import_module

import numpy as np

from treadle.compiler import ir, language
from treadle.compiler.frontend import arrays, complex_functions, records, rows, structs
from treadle.compiler.frontend.compounds import is_complex, is_sequence, model_of
from treadle.compiler.frontend.constants import admit
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.guards import MISSING
from treadle.compiler.frontend.matching import SEQUENCE_LENGTH
from treadle.compiler.frontend.promotion import typed
from treadle.compiler.frontend.values import (
    NO_METHOD,
    Array,
    Instance,
    LoweringError,
    Method,
    Scalar,
    Tile,
    TypeInfo,
    Value,
    from_expr,
    is_float,
    is_number,
)
from treadle.compiler.ir import op
from treadle.compiler.prelude.vectors import mat, vec
from treadle.compiler.structs import field_names
from treadle.core.dtypes import scalar_type

# Nobody rebinds what these hold, so launches need not look.
_FIXED_MODULES = {
    *("math", "cmath", "operator", "dataclasses", "numpy", "numpy.linalg", "ml_dtypes"),
    *("treadle", "treadle.compiler", "treadle.core", "treadle.random"),
}
_AXES = ("x", "y", "z")
# What users of Numba and NumPy try first.
_INSTEAD = {
    "grid": "td.global_idx.x",
    "gridsize": "td.global_size.x",
    "laneid": "td.warp.lane()",
    "syncwarp": "td.warp.sync()",
    "threadfence": "td.fence()",
    "array": "td.shared(shape, dtype) or td.local(shape, dtype)",
    "astype": "a cast of one number, as in td.int32(a[i])",
    "reshape": "the array's own axes, or reshape it before the launch",
}


def attribute(cx: Context, owner: Value, name: str) -> Value:
    found, known = _look_up(cx, owner, name)
    if found is MISSING:
        raise LoweringError(
            f"{describe(owner)} has no attribute {name!r} in a kernel.{hint(name, known)}"
        )
    return found


def has_attribute(cx: Context, owner: Value, name: str) -> bool:
    if isinstance(owner, type):
        if hasattr(owner, name):  # not guarded, since a class method is a new object each time
            return True
        return cx.guards.attribute(owner, name, f"{owner.__name__}.{name}") is not MISSING
    heap = cx.heap
    with cx.b.collect():
        found, _ = _look_up(cx, owner, name)
    cx.heap = heap
    return found is not MISSING


def _look_up(cx: Context, owner: Value, name: str) -> tuple[Value, Iterable[str]]:
    """The attribute, or else MISSING and those that there are."""
    known: Iterable[str] = ()
    if (own := cx.dialect.attribute(cx, owner, name)) is not NO_METHOD:
        return own, ()
    if name == SEQUENCE_LENGTH:
        return len(owner) if is_sequence(owner) else None, ()
    if isinstance(owner, types.ModuleType):
        label = f"{owner.__name__}.{name}"
        is_fixed = owner.__name__ in _FIXED_MODULES
        found = (
            getattr(owner, name, MISSING) if is_fixed else cx.guards.attribute(owner, name, label)
        )
        if found is not MISSING:
            return admit(cx, found, label), ()
        known = dir(owner)
    elif isinstance(owner, language.Coordinates):
        if name in (known := _AXES):
            return _coordinate(cx, owner.name, _AXES.index(name)), ()
    elif owner is language.warp or isinstance(owner, Tile):
        from treadle.compiler.frontend.warps import member

        if name in (known := [*language.warp.members, "size"]):
            return member(owner if isinstance(owner, Tile) else Tile(ir.WARP_SIZE), name), ()
    elif isinstance(owner, language.Namespace):
        if name in (known := owner.members):
            return admit(cx, vars(owner)[name], name), ()
    elif owner is language.ops:
        return language.Intrinsic(f"ops.{name}"), ()
    elif is_complex(owner) and name == "dtype":
        return complex_functions.dtype_of(cx, owner), ()
    elif isinstance(owner, tuple | Instance):
        found = structs.attribute(cx, owner, name)
        return found, structs.names_in(owner) if found is MISSING and model_of(owner) else ()
    elif isinstance(owner, type):
        return _class_attribute(cx, owner, name), ()
    elif isinstance(owner, Array):
        return _of_array(cx, owner, name)
    else:
        known = table = _table(cx, owner)
        return table.get(name, MISSING), known
    return MISSING, known


def _class_attribute(cx: Context, owner: type, name: str) -> Value:
    label = f"{owner.__name__}.{name}"
    if field_names(owner) is not None:
        member = structs.class_member(cx, owner, name)
        if isinstance(member, classmethod | staticmethod | types.FunctionType):
            return structs.bound(cx, member, None, owner, label)
    found = cx.guards.attribute(owner, name, label)
    if found is MISSING:
        raise LoweringError(f"{owner.__name__} has no attribute {name!r}.{hint(name, dir(owner))}")
    return admit(cx, found, label)


def _of_array(cx: Context, array: Array, name: str) -> tuple[Value, Iterable[str]]:
    fields, dtype = records.field_names(array), records.dtype_of(array)
    table: dict[str, Value] = {
        "shape": tuple(map(from_expr, array.shape)),
        "size": from_expr(arrays.size_of(cx, array)) if name == "size" else None,
        "ndim": array.ndim,
        "dtype": dtype,
        "itemsize": dtype.size if isinstance(dtype, ir.Type) else dtype.itemsize,
        "T": arrays.transposed(array),
        "view": Method("view", arrays.view, array),
    }
    if name in fields and not (array.ndim and name in table):  # a record may have a field `size`
        return arrays.content(cx, records.field(cx, array, name)), ()
    if name in table:
        return table[name], ()
    model = {1: vec, 2: mat}.get(array.ndim)
    if (name == "sum" and model) or (name == "dot" and model is vec):
        from treadle.compiler.frontend.numpy_functions import FUNCTIONS

        return Method(name, FUNCTIONS[getattr(np, name)], array), ()
    if name == "copy" and model:
        return Method(name, rows.loaded, array), ()
    if model and not fields and name in vars(model) and not name.startswith("_"):
        return _look_up(cx, rows.loaded(cx, array), name)
    return MISSING, [*fields, *table]


def _table(cx: Context, owner: Value) -> dict[str, Value]:
    if isinstance(owner, ir.Type):
        return {"itemsize": owner.size, "name": owner.name, "kind": owner.kind[0], "type": owner}
    if isinstance(owner, np.dtype):
        return {"itemsize": owner.itemsize, "name": owner.name, "kind": owner.kind, "type": owner}
    if isinstance(owner, TypeInfo):
        return _limits_of(cx, owner.type)
    if isinstance(owner, Enum):  # of strings
        return {"name": owner.name, "value": owner.value}
    if not is_number(owner):
        return {}
    table: dict[str, Value] = {"dtype": typed(cx, owner).type, "real": owner}
    table |= {
        "imag": 0.0 if is_float(owner) else 0,
        "conjugate": Method("conjugate", _itself, owner),
    }
    return table if is_float(owner) else table | {"value": owner}  # it may come from an IntEnum


def _itself(cx: Context, number: Value) -> Value:
    return number


def _limits_of(cx: Context, type: ir.Type) -> dict[str, Value]:
    if type.is_integer:
        return {"min": type.min, "max": type.max, "bits": type.bits}
    module = np if type in (ir.F16, ir.F32, ir.F64) else import_module("ml_dtypes")
    info = module.finfo(scalar_type(type.name))
    names = ("min", "max", "bits", "eps", "tiny", "smallest_normal", "nmant", "maxexp")
    return {name: admit(cx, getattr(info, name), name) for name in names}


def hint(name: str, known: Iterable[str]) -> str:
    import difflib

    if name in _INSTEAD:
        return f" Use {_INSTEAD[name]}."
    public = [other for other in known if not other.startswith("_")]
    if close := difflib.get_close_matches(name, public, 1, 0.7):
        return f" Did you mean {close[0]!r}?"
    return f" It has {', '.join(public)}." if 0 < len(public) < 12 else ""


def _coordinate(cx: Context, name: str, axis: int) -> Value:
    if cx.block is None:
        raise LoweringError(
            f"td.{name} is not known in a function that is fused into another operation."
        )
    extent = cx.block[axis]
    if name == "block_dim":
        return extent
    thread = cx.size(0) if extent == 1 else ir.cast(ir.Special("thread_idx", axis), cx.index)
    block = ir.cast(ir.Special("block_idx", axis), cx.index)
    blocks = ir.cast(ir.Special("grid_dim", axis), cx.index)
    if name == "global_idx":
        value = op("add", op("mul", block, extent), thread)
    elif name == "global_size":
        value = op("mul", blocks, extent)
    else:
        value = {"thread_idx": thread, "block_idx": block, "grid_dim": blocks}[name]
    return Scalar(value, untyped=True)
