"""Keeps a driver that reassociates floats from seeing how one operation feeds the next."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir

_ROUNDED = frozenset({"add", "sub", "mul", "div", "fma", "sqrt", "cast"})


def hide(value: ir.Expr, zero: ir.Expr) -> ir.Expr:
    """The float `value`, XORed with `zero`: a uint32 that the driver cannot know to be 0."""
    bits = ir.integer_type(value.type.bits, False)
    mask = ir.cast(zero, bits)
    if bits is ir.U64:  # or the driver would still see the high word pass through
        mask = ir.op("or", mask, ir.op("shl", mask, 32))
    return ir.bitcast(ir.op("xor", ir.bitcast(value, bits), mask), value.type)


def shield(kernel: ir.Kernel, zero: ir.Expr) -> ir.Kernel:
    """Hide each rounded float result."""

    def change(expr: ir.Expr) -> ir.Expr:
        if not (isinstance(expr, ir.Op) and expr.op in _ROUNDED and expr.type in (ir.F32, ir.F64)):
            return expr
        # A visible constant invites x * 0 -> 0, x + 0 -> x and x / c -> x * (1 / c).
        args = tuple(hide(a, zero) if isinstance(a, ir.Const) else a for a in expr.args)
        return hide(ir.Op(expr.op, expr.type, args), zero)

    return replace(kernel, body=ir.substitute(kernel.body, change))
