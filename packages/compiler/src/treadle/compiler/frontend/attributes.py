"""The attributes of arrays, dtypes, modules and built-ins."""

from __future__ import annotations

import types
from collections.abc import Iterable
from importlib import import_module

import numpy as np

from treadle.compiler import ir, language
from treadle.compiler.frontend import arrays
from treadle.compiler.frontend.constants import admit
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.guards import MISSING
from treadle.compiler.frontend.promotion import typed
from treadle.compiler.frontend.values import (
    Array,
    LoweringError,
    Method,
    Scalar,
    Tile,
    TypeInfo,
    Value,
    describe,
    fields_of,
    from_expr,
    is_number,
)
from treadle.compiler.ir import op
from treadle.core.dtypes import scalar_type

# Nobody rebinds what these hold, so launches need not look.
_FIXED_MODULES = {"math", "numpy", "ml_dtypes", "treadle", "treadle.compiler", "treadle.core"}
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
    known: Iterable[str] = ()
    if isinstance(owner, types.ModuleType):
        label = f"{owner.__name__}.{name}"
        is_fixed = owner.__name__ in _FIXED_MODULES
        found = (
            getattr(owner, name, MISSING) if is_fixed else cx.guards.attribute(owner, name, label)
        )
        if found is not MISSING:
            return admit(cx, found, label)
        known = dir(owner)
    elif isinstance(owner, language.Coordinates):
        if name in (known := _AXES):
            return _coordinate(cx, owner.name, _AXES.index(name))
    elif owner is language.warp or isinstance(owner, Tile):
        from treadle.compiler.frontend.warps import member

        if name in (known := [*language.warp.members, "size"]):
            return member(owner if isinstance(owner, Tile) else Tile(ir.WARP_SIZE), name)
    elif isinstance(owner, language.Namespace):
        if name in (known := owner.members):
            return admit(cx, vars(owner)[name], name)
    elif owner is language.ops:
        return language.Intrinsic(f"ops.{name}")
    elif isinstance(owner, tuple):
        known = fields = fields_of(type(owner)) or ()
        if name in fields:
            return owner[fields.index(name)]
    elif isinstance(owner, type):
        return admit(cx, _class_attribute(cx, owner, name), f"{owner.__name__}.{name}")
    else:
        known = table = _table(cx, owner, name)
        if name in table:
            return table[name]
    raise LoweringError(
        f"{describe(owner)} has no attribute {name!r} in a kernel.{hint(name, known)}"
    )


def _class_attribute(cx: Context, owner: type, name: str) -> object:
    found = cx.guards.attribute(owner, name, f"{owner.__name__}.{name}")
    if found is MISSING:
        raise LoweringError(f"{owner.__name__} has no attribute {name!r}.{hint(name, dir(owner))}")
    return found


def _table(cx: Context, owner: Value, name: str) -> dict[str, Value]:
    if isinstance(owner, Array):
        return {
            "shape": tuple(map(from_expr, owner.shape)),
            "size": from_expr(arrays.size_of(cx, owner)) if name == "size" else None,
            "ndim": owner.ndim,
            "dtype": owner.element,
            "itemsize": owner.element.size,
            "T": arrays.transposed(owner),
            "view": Method("view", arrays.view, owner),
        }
    if isinstance(owner, ir.Type):
        return {"itemsize": owner.size, "name": owner.name, "kind": owner.kind[0], "type": owner}
    if isinstance(owner, TypeInfo):
        return _limits_of(cx, owner.type)
    return {"dtype": typed(cx, owner).type} if is_number(owner) else {}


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
