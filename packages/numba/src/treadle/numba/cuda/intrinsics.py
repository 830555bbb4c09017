"""What a kernel finds in `cuda`: its place, memory, atomics, barriers and warp operations."""

from __future__ import annotations

from functools import partial

from treadle.compiler import ir, language
from treadle.compiler.frontend import arrays, stores, warps
from treadle.compiler.frontend.attributes import attribute
from treadle.compiler.frontend.calls import usual_call
from treadle.compiler.frontend.constants import dtype_value
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import constant_integer, describe
from treadle.compiler.frontend.intrinsics import lowering_of
from treadle.compiler.frontend.promotion import computable, integer, truth
from treadle.compiler.frontend.values import (
    Array,
    Lowering,
    LoweringError,
    Scalar,
    Tile,
    Value,
    is_number,
    known,
)
from treadle.compiler.ir import op
from treadle.numba.rules import library
from treadle.numba.rules.conversions import REALS, cast, expr_of, same, strong, type_of, unified
from treadle.numba.rules.functions import typed
from treadle.numba.rules.names import Builtin, Dim3, Name, Namespace, Register

_LANE = ir.Special("lane")


def _coordinates(coordinates: language.Coordinates) -> Lowering:
    def lower(cx: Context, ndim: Value) -> Value:
        if (count := constant_integer(ndim, "ndim")) not in (1, 2, 3):
            raise LoweringError(f"ndim can only be 1, 2 or 3, not {count}.")
        parts = tuple(strong(cx, attribute(cx, coordinates, axis)) for axis in "xyz"[:count])
        return parts if count > 1 else parts[0]

    return lower


def _allocation(space: str) -> Lowering:
    def lower(cx: Context, shape: Value, dtype: Value, alignment: Value = None) -> Value:
        if alignment is not None:  # no kernel can see an address
            size = constant_integer(alignment, "alignment")
            if size < 8 or size & (size - 1):
                raise LoweringError(f"alignment must be a power of two from 8 up, not {size}.")
        dtype = dtype_value(dtype) if isinstance(dtype, str) else dtype
        if space == "shared" and known(shape) in (0, (0,)):
            return lowering_of("dynamic_shared")(cx, dtype)
        array = lowering_of(space)(cx, shape, dtype)
        if space == "local":
            return array
        # All the calls of a device function share its array.
        assert isinstance(array, Array)
        key = hash(
            (cx.caller, cx.b.pos, str(dtype), *(known(Scalar(extent)) for extent in array.shape))
        )
        return cx.constants.setdefault(key, (None, array))[1]

    return lower


def _array_like(cx: Context, ndarray: Value) -> Array:
    return arrays.require_array(ndarray)


def _cell(cx: Context, array: Value, index: Value) -> Array:
    cell = arrays.subscript(cx, arrays.require_array(array), index, cx.checked)
    if cell.ndim:
        raise LoweringError(f"an atomic needs one index for each axis, not {describe(cell)}.")
    return cell


def _atomic(name: str) -> Lowering:
    def lower(cx: Context, ary: Value, idx: Value, val: Value) -> Value:
        return lowering_of(f"atomic.{name}")(cx, _cell(cx, ary, idx), (), strong(cx, val))

    return lower


def _atomic_extreme(name: str) -> Lowering:
    def lower(cx: Context, ary: Value, idx: Value, val: Value) -> Value:
        cell = _cell(cx, ary, idx)
        if cell.element.name not in REALS:
            return _atomic(name)(cx, cell, (), val)
        value = cast(cx, val, cell.element.name)
        return library.run(cx, library.atomic_extreme, cell, value, name == "max")

    return lower


def _atomic_step(is_up: bool) -> Lowering:
    def lower(cx: Context, ary: Value, idx: Value, val: Value) -> Value:
        cell = _cell(cx, ary, idx)
        if cell.element not in (ir.U32, ir.U64):
            raise LoweringError(f"this atomic takes uint32 or uint64, not {cell.element}.")
        return library.run(cx, library.atomic_step, cell, cast(cx, val, cell.element.name), is_up)

    return lower


def _cas(cx: Context, ary: Value, idx: Value, old: Value, val: Value) -> Value:
    return lowering_of("atomic.cas")(cx, _cell(cx, ary, idx), (), strong(cx, old), strong(cx, val))


def _count(cx: Context, vote: ir.Expr) -> ir.Expr:
    cx.b.emit(ir.Barrier(count := ir.Var("votes", ir.I32), vote, pos=cx.b.pos))
    return count


def _holds(cx: Context, predicate: Value) -> ir.Expr:
    """Numba converts a predicate to int32 first."""
    return truth(cx, predicate if type_of(predicate) == "bool" else cast(cx, predicate, "int32"))


def _ballot(cx: Context, mask: Value, vote: ir.Expr) -> ir.Expr:
    integer(cx, mask, "a mask")
    return op("and", cx.b.warp("ballot", ir.U32, vote), expr_of(cx, mask, "uint32"))


def _all(cx: Context, mask: Value, predicate: Value) -> Scalar:
    return Scalar(op("eq", _ballot(cx, mask, op("not", truth(cx, predicate))), 0))


def _any(cx: Context, mask: Value, predicate: Value) -> Scalar:
    return Scalar(op("ne", _ballot(cx, mask, truth(cx, predicate)), 0))


def _eq(cx: Context, mask: Value, predicate: Value) -> Scalar:
    return Scalar(
        op("or", _all(cx, mask, predicate).expr, op("not", _any(cx, mask, predicate).expr))
    )


def _of_warp(cx: Context, name: str, *args: Value) -> Value:
    return usual_call(cx, warps.member(Tile(ir.WARP_SIZE), name), list(args), {})


def _shuffle(name: str) -> Lowering:
    def lower(cx: Context, mask: Value, value: Value, lane: Value) -> Value:
        if not is_number(value):
            raise LoweringError(f"a shuffle takes a real number, not {describe(value)}.")
        place = Scalar(op("and", expr_of(cx, lane, "int32"), ir.WARP_SIZE - 1))
        return _of_warp(cx, name, strong(cx, value), place)

    return lower


def _match_any(cx: Context, mask: Value, value: Value) -> Value:
    peers = expr_of(cx, _of_warp(cx, "match_any", strong(cx, value)))
    return cast(cx, Scalar(op("and", peers, expr_of(cx, mask, "uint32"))), "int32")


def _match_all(cx: Context, mask: Value, value: Value) -> Value:
    peers = cx.b.let(expr_of(cx, _match_any(cx, mask, value)))
    agree = cx.b.let(op("eq", peers, ir.cast(_ballot(cx, mask, ir.TRUE), ir.I32)))
    return Scalar(ir.select(agree, peers, ir.const(ir.I32, 0))), Scalar(agree)


def _on_bits(name: str, result: str = "") -> Lowering:
    return lambda cx, x: cast(cx, lowering_of(name)(cx, strong(cx, x)), result or type_of(x))


def _brev(cx: Context, x: Value) -> Value:
    return lowering_of("bit_reverse")(cx, cast(cx, x, "uint64" if "64" in type_of(x) else "uint32"))


def _selp(cx: Context, test: Value, a: Value, b: Value) -> Value:
    type = unified((a, b))
    return Scalar(ir.select(truth(cx, test), expr_of(cx, a, type), expr_of(cx, b, type)))


def operation(name: str, cx: Context, *args: Value) -> Value:
    """One of the IR's."""
    return Scalar(op(name, *(computable(cx, arg) for arg in args)))


def _of_reals(name: str, count: int) -> Builtin:
    builtin = Builtin(name, None)
    builtin.lower = typed(builtin, same(*REALS, count=count), partial(operation, name))
    return builtin


def _load(cx: Context, array: Value, i: Value) -> Value:
    return arrays.content(cx, _cell(cx, array, i))


def _store(cx: Context, array: Value, i: Value, value: Value) -> None:
    stores.write(cx, _cell(cx, array, i), value)


threadIdx = Dim3("threadIdx", language.thread_idx)
blockIdx = Dim3("blockIdx", language.block_idx)
blockDim = Dim3("blockDim", language.block_dim)
gridDim = Dim3("gridDim", language.grid_dim)
laneid = Register("laneid", lambda cx: Scalar(_LANE))
warpsize = Register("warpsize", lambda cx: cast(cx, ir.WARP_SIZE, "int32"))
grid = Builtin("grid", _coordinates(language.global_idx))
gridsize = Builtin("gridsize", _coordinates(language.global_size))

shared = Namespace("shared", array=_allocation("shared"))
local = Namespace("local", array=_allocation("local"))
const = Namespace("const", array_like=_array_like)
atomic = Namespace(
    "atomic",
    **{name: _atomic(name) for name in ("add", "sub", "and_", "or_", "xor")},
    exch=_atomic("exchange"),
    max=_atomic_extreme("max"),
    min=_atomic_extreme("min"),
    nanmax=_atomic("max"),
    nanmin=_atomic("min"),
    inc=_atomic_step(True),
    dec=_atomic_step(False),
    cas=_cas,
    compare_and_swap=lambda cx, ary, old, val: _cas(cx, ary, 0, old, val),
)
# A cache hint changes no result.
ldca, ldcg, ldcs, ldlu, ldcv = (
    Builtin(f"ld{way}", _load) for way in ("ca", "cg", "cs", "lu", "cv")
)
stcg, stcs, stwb, stwt = (Builtin(f"st{way}", _store) for way in ("cg", "cs", "wb", "wt"))

syncthreads = Builtin("syncthreads", lowering_of("sync_threads"))
syncthreads_count = Builtin("syncthreads_count", lambda cx, p: Scalar(_count(cx, _holds(cx, p))))
syncthreads_and = Builtin(
    "syncthreads_and",
    lambda cx, p: Scalar(ir.cast(op("eq", _count(cx, op("not", _holds(cx, p))), 0), ir.I32)),
)
syncthreads_or = Builtin(
    "syncthreads_or", lambda cx, p: Scalar(ir.cast(op("ne", _count(cx, _holds(cx, p)), 0), ir.I32))
)
threadfence, threadfence_block, threadfence_system = (
    Builtin(f"threadfence{scope}", lowering_of("fence")) for scope in ("", "_block", "_system")
)
_GRID_GROUP = Namespace("cg.GridGroup", sync=lowering_of("sync_grid"))
cg = Namespace("cg", this_grid=lambda cx: _GRID_GROUP)

syncwarp = Builtin("syncwarp", lambda cx, mask=None: _of_warp(cx, "sync"))
all_sync = Builtin("all_sync", _all)
any_sync = Builtin("any_sync", _any)
eq_sync = Builtin("eq_sync", _eq)
ballot_sync = Builtin("ballot_sync", lambda cx, mask, p: Scalar(_ballot(cx, mask, truth(cx, p))))
shfl_sync = Builtin("shfl_sync", _shuffle("shuffle"))
shfl_up_sync = Builtin("shfl_up_sync", _shuffle("shuffle_up"))
shfl_down_sync = Builtin("shfl_down_sync", _shuffle("shuffle_down"))
shfl_xor_sync = Builtin("shfl_xor_sync", _shuffle("shuffle_xor"))
match_any_sync = Builtin("match_any_sync", _match_any)
match_all_sync = Builtin("match_all_sync", _match_all)
activemask = Builtin("activemask", lambda cx: _of_warp(cx, "active_mask"))
lanemask_lt = Builtin("lanemask_lt", lambda cx: _of_warp(cx, "lanemask_lt"))

popc = Builtin("popc", _on_bits("popcount"))
clz = Builtin("clz", _on_bits("clz"))
ffs = Builtin("ffs", _on_bits("ffs", "uint32"))
brev = Builtin("brev", _brev)
selp = Builtin("selp", _selp)
fma = _of_reals("fma", 3)
cbrt = _of_reals("cbrt", 1)
nanosleep = Builtin("nanosleep", lambda cx, ns: None)  # CUDA may sleep for no time too
literal_unroll = Builtin("literal_unroll", lambda cx, values: values)

__all__ = [
    name for name, value in list(globals().items()) if name[0] != "_" and isinstance(value, Name)
]
