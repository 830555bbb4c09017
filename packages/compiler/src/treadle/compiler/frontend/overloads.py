"""Python's operators on any values: those of structs and vectors come from their classes."""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.frontend import operators, rows, stores, structs
from treadle.compiler.frontend.compounds import Listed, is_sequence, model_of
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe, example_index
from treadle.compiler.frontend.values import (
    NO_METHOD,
    Array,
    Instance,
    LoweringError,
    Value,
    is_number,
    known,
)
from treadle.compiler.prelude.vectors import Tensor


def binary(cx: Context, name: str, left: Value, right: Value) -> Value:
    """`name` is that of the function in Python's `operator` module."""
    if (result := cx.dialect.binary(cx, name, left, right)) is not NO_METHOD:
        return result
    if not (is_number(left) and is_number(right)):
        if (result := _by_method(cx, name.rstrip("_"), left, right)) is not NO_METHOD:
            return result
        if name == "or_" and _names_classes((left, right)):
            return left, right  # for isinstance
        if isinstance(left, str) and name == "mod":
            raise LoweringError('kernels do not format with %. Use an f-string: f"{x}".')
        if any(is_sequence(each) or isinstance(each, str) for each in (left, right)):
            left, right = (tuple(x) if is_sequence(x) else known(x) for x in (left, right))
    if name == "matmul":
        raise LoweringError(
            f"@ takes vectors and matrices, not {describe(left)} and {describe(right)}. "
            "Use td.vec and td.mat, or call td.blas.matmul outside."
        )
    return operators.binary(cx, name, left, right)


def _names_classes(value: Value) -> bool:
    if type(value) is tuple:
        return bool(value) and all(map(_names_classes, value))
    return isinstance(value, type | ir.Type)


def _by_method(cx: Context, name: str, left: Value, right: Value) -> Value:
    forward, reflected = f"__{name}__", f"__r{name}__"
    tries = [(left, forward, right), (right, reflected, left)]
    if not _is_users(left):  # our own classes know nothing of the user's, so these go first
        tries.sort(key=lambda each: not _is_users(each[0]))
    for owner, method, other in tries:
        owner = rows.loaded(cx, owner) if hasattr(Tensor, method) or name == "matmul" else owner
        if (result := structs.special(cx, owner, method, other)) is not NO_METHOD:
            return result
    for value in (left, right):
        if isinstance(value, Tensor) or (model_of(value) and not is_sequence(value)):
            raise LoweringError(
                f"{describe(left)} and {describe(right)} have no operator {forward}."
                + " Define it in the class." * _is_users(value)
            )
    return NO_METHOD


def _is_users(value: Value) -> bool:
    model = model_of(value)
    return model is not None and not structs.is_prelude(model)


def unary(cx: Context, name: str, value: Value) -> Value:
    """`name` is neg, pos, abs or invert."""
    if (result := cx.dialect.unary(cx, name, value)) is not NO_METHOD:
        return result
    if not is_number(value):
        result = structs.special(cx, rows.loaded(cx, value), f"__{name}__")
        if result is not NO_METHOD:
            return result
    return operators.unary(cx, name, value)


def updated(cx: Context, name: str, old: Value, operand: Value) -> Value:
    """The new value of a name or a field after `+=` and its like. A view is written through."""
    if isinstance(old, Listed):
        raise LoweringError("a list cannot be changed in a kernel. Write `a = a + b`.")
    if isinstance(old, Array) and old.ndim:
        if _is_whole_argument(old) and cx.dialect.is_pedantic:
            raise LoweringError(
                f"every thread would update all of {old.name}. Write to an element, as in "
                f"{old.name}[{example_index(old)}], or use td.atomic.add."
            )
        stores.write(cx, old, binary(cx, name, old, operand), is_update=True)
        return old
    if isinstance(old, tuple | Instance):
        result = structs.special(cx, old, f"__i{name.rstrip('_')}__", operand)
        if result is not NO_METHOD:
            return result
    return binary(cx, name, old, operand)


def _is_whole_argument(array: Array) -> bool:
    first = array.shape[0]
    return (
        isinstance(first, ir.Param)
        and first.axis == 0
        and isinstance(array.offset, ir.Const | ir.Param)
    )
