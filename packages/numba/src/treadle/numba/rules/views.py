"""The attributes and methods of arrays and numbers that Numba has and Treadle's kernels lack."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import arrays, intrinsics, numpy_functions, records, stores, text
from treadle.compiler.frontend.compounds import is_sequence
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    NO_METHOD,
    Array,
    LoweringError,
    Method,
    Value,
    from_expr,
    is_integer,
)
from treadle.compiler.ir import op
from treadle.numba.rules import arithmetic, elements, library, overlaps
from treadle.numba.rules.conversions import cast, expr_of, is_numeric, strong, type_of
from treadle.numba.rules.ufuncs import REDUCTIONS, call_ufunc


def of_array(cx: Context, array: Array, name: str) -> Value:
    if name in records.field_names(array) or not array.ndim:
        return NO_METHOD
    if name == "strides":
        return tuple(from_expr(op("mul", each, array.element.size)) for each in array.strides)
    if name == "nbytes":
        dtype = records.dtype_of(array)
        size = dtype.itemsize if isinstance(dtype, np.dtype) else dtype.size
        return from_expr(op("mul", arrays.size_of(cx, array), size))
    if name == "flat":
        return _reshape(cx, array, -1)
    if name == "real" and array.composite is None:
        return array
    return Method(name, _METHODS[name], array) if name in _METHODS else NO_METHOD


def of_number(number: Value, name: str) -> Value:
    if name == "bit_count" and is_integer(number):
        return Method(name, _bit_count, number)
    if name != "view":
        return NO_METHOD
    bitcast = intrinsics.lowering_of("bitcast")
    return Method(name, lambda cx, x, dtype: bitcast(cx, strong(cx, x), dtype), number)


def _bit_count(cx: Context, number: Value) -> Value:
    size = arithmetic.unary(cx, "abs", number)
    return cast(cx, intrinsics.lowering_of("popcount")(cx, strong(cx, size)), type_of(number))


def write(cx: Context, view: Array, value: Value) -> bool:
    """Fills a view of any length, in a loop."""
    value = elements.storable(cx, view, value)
    if not view.ndim and elements.held_by(view) is not None:
        for element, number in stores.paired(cx, view, value):
            records.store(cx, element, expr_of(cx, number, records.dtype_of(element).name))
        return True
    if not view.ndim or not (
        is_numeric(value) or isinstance(value, Array) or elements.is_element(value)
    ):
        return False
    if isinstance(value, Array) and value.ndim > view.ndim:
        raise LoweringError(f"a {value.ndim}-D array cannot fill a {view.ndim}-D one. Index it.")
    if isinstance(value, Array) and value.ndim:
        view, value = overlaps.in_safe_order(cx, view, value)
    library.run(cx, library.each, Method("copy", lambda cx, _, x: x, None), view, strong(cx, value))
    return True


def _fill(cx: Context, array: Array, value: Value) -> None:
    arrays.require_writable(array)
    write(cx, array, value)


def _reshape(cx: Context, array: Array, *shape: Value) -> Array:
    given = shape[0] if len(shape) == 1 and is_sequence(shape[0]) else shape
    dtype = records.dtype_of(array)
    unit = cx.size(dtype.itemsize // array.element.size if isinstance(dtype, np.dtype) else 1)
    step = unit
    is_dense: ir.Expr = ir.TRUE
    for extent, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        is_dense = op("and", is_dense, op("or", op("eq", stride, step), op("le", extent, 1)))
        step = op("mul", step, extent)
    text.check(cx, is_dense, f"{array.name} is not in C order, so it cannot be reshaped")
    size, product = arrays.size_of(cx, array), partial(reduce, partial(op, "mul"))
    wanted = [cx.b.let(expr_of(cx, each, "int64")) for each in given]
    rest = op("div", size, op("max", product([op("abs", n) for n in wanted], cx.size(1)), 1))
    new = [cx.b.let(ir.select(op("eq", n, -1), rest, n)) for n in wanted]
    fits = op("eq", product(new, cx.size(1)), size)
    for extent in new:  # the bound keeps their product from wrapping
        fits = op("and", fits, op("in_range", extent, op("max", op("add", size, 1), 2**20)))
    text.check(cx, fits, f"the new shape of {array.name} has another size")
    strides = [cx.b.let(product(new[axis + 1 :], unit)) for axis in range(len(new))]
    return array.with_parts([*array.parts[:3], *new, *strides], [None] * len(new))


_METHODS = {
    **REDUCTIONS,
    "fill": _fill,
    "reshape": _reshape,
    "ravel": lambda cx, array: _reshape(cx, array, -1),
    "transpose": lambda cx, array: arrays.transposed(array),
}


def combined(cx: Context, name: str, left: Value, right: Value) -> Value:
    """An operator on short rows, which is NumPy's function of each pair of numbers."""
    if name not in _UFUNCS:
        return NO_METHOD
    return numpy_functions.by_element(partial(call_ufunc, _UFUNCS[name]))(cx, left, right)


_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
}
