"""`td.block`: brings its operands to the form that the prelude's functions take."""

from __future__ import annotations

from functools import partial

from treadle.compiler import ir
from treadle.compiler.frontend import rows
from treadle.compiler.frontend.compounds import is_complex, numbers_in, with_numbers
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import common, convert, truth, typed
from treadle.compiler.frontend.structs import implied_call
from treadle.compiler.frontend.values import Lowering, LoweringError, Scalar, Value, known
from treadle.compiler.frontend.warps import check_scan
from treadle.compiler.prelude import blocks


def _collective(cx: Context, function: object, value: Value, op: Value, *options: Value) -> Value:
    if cx.block is None:
        raise LoweringError("a function that is fused into another operation has no block.")
    if is_complex(value) and op != "sum":
        raise LoweringError("complex numbers have no order. Use abs(z), z.real or z.imag.")
    value = rows.loaded(cx, value)
    kinds = [common(cx, [number]) for number in numbers_in(value)]
    operands = (
        Scalar(convert(cx, n, k.type)) for n, k in zip(numbers_in(value), kinds, strict=True)
    )
    results = numbers_in(implied_call(cx, function, tuple(operands), op, *options))
    typed_results = (k.result(typed(cx, n).expr) for n, k in zip(results, kinds, strict=True))
    return with_numbers(value, typed_results)


def _reduce(op: str, cx: Context, value: Value) -> Value:
    return _collective(cx, blocks.reduce, value, op)


def _scan(cx: Context, value: Value, op: Value = "sum", exclusive: Value = False) -> Value:
    check_scan(op, exclusive)
    return _collective(cx, blocks.scan, value, op, known(exclusive))


def _vote(op: str, cx: Context, predicate: Value) -> Value:
    votes = _reduce(op, cx, Scalar(ir.cast(truth(cx, predicate), ir.I32)))
    return Scalar(truth(cx, votes))


LOWERINGS: dict[str, Lowering] = {
    **{op: partial(_reduce, op) for op in ("sum", "min", "max")},
    "scan": _scan,
    "any": partial(_vote, "max"),
    "all": partial(_vote, "min"),
}
