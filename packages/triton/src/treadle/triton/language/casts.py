"""Conversions between types."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle.triton.language.dtypes import dtype as Dtype
from treadle.triton.language.dtypes import pointer_type
from treadle.triton.language.values import tensor, to_tensor, widened
from treadle.triton.trace import current

_LARGEST = {ir.F8E4M3: 448.0, ir.F8E5M2: 57344.0}


def cast(input: Any, dtype: Any, fp_downcast_rounding: Any = None, bitcast: bool = False) -> tensor:
    x, wanted = to_tensor(input), getattr(dtype, "scalar", None)
    if not isinstance(wanted, Dtype):
        raise TypeError(f"expected a type such as tl.float32, but got {dtype!r}.")
    if x.dtype == wanted:
        return x
    if x.dtype.is_ptr() and isinstance(wanted, pointer_type):
        return _as_pointer_to(x, wanted)
    if x.dtype.is_ptr() or wanted.is_ptr():
        raise TypeError(
            "pointers and integers cannot be turned into each other, since each access is checked "
            "against its tensor. Pass the tensors, in a tuple if there are many, or keep offsets."
        )
    bits, type = (x.dtype.primitive_bitwidth, wanted.primitive_bitwidth), wanted._ir_type
    if bitcast:
        if bits[0] != bits[1]:
            raise ValueError(f"Cannot bitcast {x.dtype} to {wanted}, which has another size.")
        return tensor(current().pointwise(lambda e: ir.bitcast(e, type), x.tile), wanted)
    narrows = x.dtype.is_floating() and wanted.is_floating() and bits[1] < bits[0]
    if fp_downcast_rounding not in ((None, "rtne", "rtz") if narrows else (None,)):
        raise ValueError('fp_downcast_rounding is "rtne" or "rtz", and only for narrowing floats.')

    def convert(value: ir.Expr) -> ir.Expr:
        if type in _LARGEST:  # these saturate
            value = value if value.type is ir.F64 else ir.cast(value, ir.F32)
            clamped = op("min", op("max", value, -_LARGEST[type]), _LARGEST[type])
            value = ir.select(op("isnan", value), value, clamped)
        rounded = ir.cast(value, type)
        if fp_downcast_rounding != "rtz":
            return rounded
        value, unsigned = widened(value), ir.integer_type(type.bits, False)
        grew = op("gt", op("abs", ir.cast(rounded, value.type)), op("abs", value))
        lower = op("sub", ir.cast(ir.bitcast(rounded, unsigned), ir.U32), ir.cast(grew, ir.U32))
        return ir.bitcast(ir.cast(lower, unsigned), type)

    return tensor(current().pointwise(convert, x.tile), wanted)


def _as_pointer_to(pointer: tensor, wanted: pointer_type) -> tensor:
    trace, old, new = current(), pointer.dtype.element_ty.itemsize, wanted.element_ty.itemsize
    if new <= old:
        offset = trace.pointwise(lambda at: op("mul", at, old // new), pointer.tile)
        return replace(pointer, tile=offset, dtype=wanted)
    if trace.checked:
        text = f"this pointer is not aligned for {wanted.element_ty}"
        is_aligned = trace.pointwise(
            lambda at: op("eq", op("and", at, new // old - 1), 0), pointer.tile
        )
        trace.each(lambda holds: trace.b.check(holds, text), is_aligned)
    offset = trace.pointwise(lambda at: op("shr", at, (new // old).bit_length() - 1), pointer.tile)
    return replace(pointer, tile=offset, dtype=wanted)
