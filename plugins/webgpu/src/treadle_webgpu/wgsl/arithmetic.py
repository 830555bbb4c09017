"""Arithmetic that WGSL defines too loosely, in terms of what it gets right."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.ir import bitcast, const, op, select
from treadle.compiler.passes.lowering.expand_ops import expand, expand_ops
from treadle.compiler.passes.lowering.strict import shield
from treadle_webgpu.layout import Features
from treadle_webgpu.wgsl.expressions import ZERO

_MISSING = frozenset(
    {"mulhi", "copysign", "isnan", "in_range", "nan_min_max"}
    | {"bit_reverse64", "popcount64", "clz64", "ctz64"}
)


def expand_loose_operations(kernel: ir.Kernel, features: Features) -> ir.Kernel:
    kernel = expand(expand(kernel, _is_signed_remainder, _remainder), _is_truncation, _saturate)
    kernel = expand(kernel, _is_wide_rounding, _through_floor)
    return expand_ops(kernel, _MISSING if features.nan_comparisons else _MISSING | {"nan_compare"})


def expand_functions(kernel: ir.Kernel) -> ir.Kernel:
    """WGSL's own `sin` and `log` may be wrong in the fourth digit, and have no special values."""
    if not any(isinstance(e, ir.Op) and e.op in ir.MATH for e in ir.expressions(kernel.body)):
        return kernel
    from treadle.compiler.passes.lowering.expand_math import expand_math  # slow to import

    return expand_math(kernel, lambda name, type: True, ZERO)


def emulate_fma(kernel: ir.Kernel) -> ir.Kernel:
    """For a driver that rounds the product. Exact unless the product overflows or underflows."""

    def shielded(b: ir.Builder, expr: ir.Op) -> ir.Expr:
        with b.collect() as steps:
            result = b.let(_fma(b, *expr.args))
        b.emit(*shield(replace(kernel, body=tuple(steps)), ZERO).body)
        return result

    return expand(kernel, lambda expr: expr.op == "fma", shielded)


def _is_truncation(expr: ir.Op) -> bool:
    return expr.op == "cast" and expr.args[0].type.is_float and expr.type.is_integer


def _saturate(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    """WGSL clamps too, but to the greatest integer that the float holds, and not a NaN."""
    x, type = expr.args[0], expr.type
    wide = ir.I32 if type.is_narrow else type
    value = select(op("le", type.max + 1, x), const(wide, type.max), ir.cast(x, wide))
    if type.is_narrow:
        value = op("max", value, type.min)
    return ir.cast(select(op("isnan", x), const(wide, 0), value), type)


def _is_wide_rounding(expr: ir.Op) -> bool:
    return expr.op in ("trunc", "rint") and expr.type is ir.F64


def _through_floor(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    """Without AVX-512, lavapipe gets float64 ties wrong, and rounds nothing above 2**24."""
    (x,) = expr.args
    whole = b.let(op("floor", op("abs", x)), "whole")
    if expr.op == "rint":
        rest, half = b.let(op("sub", op("abs", x), whole)), b.let(op("mul", whole, 0.5))
        odd_tie = op("and", op("eq", rest, 0.5), op("lt", op("floor", half), half))
        whole = select(op("or", op("gt", rest, 0.5), odd_tie), op("add", whole, 1), whole)
    return op("copysign", whole, x)


def _is_signed_remainder(expr: ir.Op) -> bool:
    return expr.op == "rem" and expr.type.kind == "int"


def _remainder(b: ir.Builder, expr: ir.Op) -> ir.Expr:
    """Vulkan leaves the remainder of negative numbers undefined."""
    x, y = expr.args
    return op("sub", x, op("mul", op("div", x, y), y))


def _fma(b: ir.Builder, x: ir.Expr, y: ir.Expr, z: ir.Expr) -> ir.Expr:
    """An exact product and sum, whose two errors are added with rounding to odd."""
    type, bits = x.type, ir.integer_type(x.type.bits, True)
    dropped = 12 if type is ir.F32 else 27

    def split(value: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        rounded = op("and", op("add", bitcast(value, bits), 1 << dropped - 1), -1 << dropped)
        head = b.let(bitcast(rounded, type))
        return head, b.let(op("sub", value, head))

    def two_sum(first: ir.Expr, second: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        total = b.let(op("add", first, second))
        part = b.let(op("sub", total, first))
        lost = op("add", op("sub", first, op("sub", total, part)), op("sub", second, part))
        return total, b.let(lost)

    (x_head, x_tail), (y_head, y_tail), product = split(x), split(y), b.let(op("mul", x, y))
    error = op("neg", product)
    for pair in ((x_head, y_head), (x_head, y_tail), (x_tail, y_head), (x_tail, y_tail)):
        error = b.let(op("add", error, op("mul", *pair)))
    total, lost = two_sum(z, product)
    small, rest = two_sum(lost, error)
    raw = b.let(bitcast(small, bits))
    toward_zero = op("add", raw, op("shr", op("xor", raw, bitcast(rest, bits)), type.bits - 1))
    odd = select(op("eq", rest, 0), small, bitcast(op("or", toward_zero, const(bits, 1)), type))
    return select(op("or", op("isnan", small), op("eq", small, 0)), total, op("add", total, odd))
