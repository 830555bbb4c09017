"""The dialect itself, which the front end asks wherever Numba may differ from Treadle."""

from __future__ import annotations

import types as python_types
from enum import IntEnum
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import arguments, text
from treadle.compiler.frontend.attributes import attribute, hint
from treadle.compiler.frontend.calls import checked_call, usual_call
from treadle.compiler.frontend.compounds import model_of, numbers_in
from treadle.compiler.frontend.constants import admit, constant_array, dtype_value
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.dialects import Dialect, Foreign
from treadle.compiler.frontend.guards import MISSING
from treadle.compiler.frontend.numbers import NumberRules
from treadle.compiler.frontend.values import (
    NO_METHOD,
    Array,
    LoweringError,
    Scalar,
    Value,
    is_integer,
    is_number,
)
from treadle.compiler.language import Func
from treadle.core.protocols import is_dlpack_array
from treadle.numba import storage, types
from treadle.numba.rules import arithmetic, callees, elements, freezing, overloads, views
from treadle.numba.rules.conversions import cast, expr_of, is_numeric, strong, type_of, unified
from treadle.numba.rules.functions import FUNCTIONS
from treadle.numba.rules.names import Builtin, Constant, Dim3, Namespace, Register
from treadle.numba.rules.ufuncs import REDUCTIONS, call_ufunc

SMALL = 2**30  # a launch passes the integers from 0 to below this as Python's own, and no others
_TABLE_BYTES = 2**16  # a larger global array becomes an argument
_NUMPY_REDUCTIONS = {getattr(np, name): lower for name, lower in REDUCTIONS.items()}


def _is_numpys(function: python_types.FunctionType) -> bool:
    return (function.__module__ or "").startswith("numpy")


def _enums_in(args: tuple[types.Type, ...]) -> set[type]:
    own = {each.enum for each in args if isinstance(each, types.IntEnumMember)}
    return own.union(*(_enums_in(each.types) for each in args if isinstance(each, types.Tuple)))


class NotCapturedError(Exception):
    """The kernel names a global device array, which must become one of its arguments."""

    def __init__(self, array: object) -> None:
        self.array = array


class Numba(Dialect):
    """For a kernel with arguments of these types, and then the `captured` arrays."""

    counts_from_end = True
    is_pedantic = False
    has_optionals = True

    def __init__(self, args: tuple[types.Type, ...], debug: bool, fast_math: bool) -> None:
        self.args = args
        self.debug, self.checks_zero = debug, debug and not fast_math
        self.captured: list[object] = []
        self.copies_arguments = False
        self.frozen: list[tuple[callees.DeviceFunction, tuple[types.Type, ...]]] = []  # by it
        self.exceptions: dict[str, type[Exception]] = {"ZeroDivisionError": ZeroDivisionError}
        self.functions: dict[tuple[str | None, int | None], str] = {}  # by lines that may raise
        self.enums = _enums_in(args)
        self.rules = NumberRules(ir.I64, ir.F64, dialect=self)

    def admit(self, cx: Context, found: Any, name: str) -> Value:
        if isinstance(found, Register):
            return found.lower(cx)  # type: ignore[no-any-return]
        if isinstance(found, IntEnum) or (isinstance(found, type) and issubclass(found, IntEnum)):
            self.enums.add(found if isinstance(found, type) else type(found))
        if isinstance(found, np.datetime64 | np.timedelta64 | bytes):
            return elements.constant(found)
        if isinstance(found, np.dtype):
            return dtype_value(storage.stored(found))
        if (
            isinstance(found, np.ndarray)
            and found.nbytes <= _TABLE_BYTES
            and not hasattr(found, "copy_to_host")
        ):
            if id(found) not in cx.constants:
                cx.constants[id(found)] = found, constant_array(cx, storage.to_stored(found), name)
            return cx.constants[id(found)][1]
        if types.is_type(found):
            type_ = types.as_type(found)
            if not isinstance(type_, types.Scalar):
                raise LoweringError(f"{name} is the type {type_}, which a kernel cannot use.")
            return dtype_value(storage.stored(type_.dtype))
        kind = type(found)
        if hasattr(found, "py_func") and kind.__module__.startswith("numba."):
            return callees.of_numba(found)
        if kind is type and (found.__module__, found.__name__) == ("numba.misc.special", "prange"):
            return range
        is_instance = not isinstance(found, type | python_types.ModuleType | Foreign)
        if is_instance and (is_dlpack_array(found) or hasattr(found, "__cuda_array_interface__")):
            return self._captured(cx, found, name)
        return NO_METHOD

    def _captured(self, cx: Context, array: object, name: str) -> Value:
        for number, each in enumerate(self.captured, len(self.args)):
            if each is array:
                return arguments.argument(cx, cx.args, number, name.rpartition(".")[2])
        raise NotCapturedError(array)

    def argument(self, cx: Context, number: int, value: Value) -> Value:
        if model_of(value) is Constant and isinstance(value, tuple):
            return value[0]
        if isinstance(value, Scalar) and value.weak and is_integer(value):
            # The mask changes nothing, but shows that indices made from it are not negative.
            small = Scalar(ir.op("and", expr_of(cx, value, "int32"), SMALL - 1))
            return cast(cx, small, str(self.args[number]))
        return elements.of_argument(value)

    def record(self, cx: Context, view: Array) -> Value:
        return elements.loaded(cx, view)

    def attribute(self, cx: Context, owner: Value, name: str) -> Value:
        if isinstance(owner, freezing.Module):
            if name not in owner.members:
                owner.members[name] = getattr(owner.module, name, MISSING)
            if (found := owner.members[name]) is MISSING:
                close = hint(name, dir(owner.module))
                raise LoweringError(f"{owner} has no attribute {name!r}.{close}")
            return admit(cx, found, f"{owner.module.__name__}.{name}")
        if isinstance(owner, Dim3):
            value = attribute(cx, owner.coordinates, name)
            if isinstance(value, Scalar) and isinstance(value.expr, ir.Op):
                return Scalar(value.expr.args[0])  # as it was before it became an index
            return cast(cx, value, "int32")
        if isinstance(owner, Namespace):
            return owner.members.get(name, NO_METHOD)
        if isinstance(owner, Array):
            return views.of_array(cx, owner, name)
        if is_number(owner) and name == "imag":
            return cast(cx, 0, type_of(owner))
        return views.of_number(owner, name) if is_number(owner) else NO_METHOD

    def binary(self, cx: Context, name: str, left: Value, right: Value) -> Value:
        if name == "is_":
            return self._identical(cx, left, right)
        if elements.is_element(left) or elements.is_element(right):
            return elements.binary(cx, name, left, right)
        if is_numeric(left) and is_numeric(right):
            self._note_function(cx)
            return arithmetic.binary(cx, name, left, right, self.checks_zero)
        if isinstance(left, Array) or isinstance(right, Array):
            return views.combined(cx, name, left, right)
        return NO_METHOD

    def _identical(self, cx: Context, left: Value, right: Value) -> Value:
        """The members of an IntEnum are int64s by now, so two classes cannot be told apart."""
        if not all(is_integer(each) and type_of(each) == "int64" for each in (left, right)):
            return NO_METHOD
        if len(self.enums) > 1:
            raise LoweringError("`is` takes integers only in a kernel with one IntEnum. Use ==.")
        return arithmetic.binary(cx, "eq", left, right)

    def unary(self, cx: Context, name: str, value: Value) -> Value:
        if elements.is_element(value):
            return elements.unary(cx, name, value)
        return arithmetic.unary(cx, name, value) if is_numeric(value) else NO_METHOD

    def unified(self, cx: Context, numbers: list[Value]) -> ir.Type:
        return ir.TYPES[unified(numbers)]

    def write(self, cx: Context, view: Array, value: Value) -> bool:
        return views.write(cx, view, value)

    def call(self, cx: Context, callee: Value, args: list[Value], named: dict[str, Value]) -> Value:
        if isinstance(callee, Builtin):
            return checked_call(cx, repr(callee), callee.lower, (), args, named)
        if callee is np.isnat and len(args) == 1 and elements.is_element(args[0]):
            return elements.unary(cx, "isnat", args[0])
        if any(callee is each for each in (print, min, max)) and any(
            map(elements.is_element, numbers_in(tuple(args)))
        ):
            elements.refuse(describe(callee), *args)
        if isinstance(callee, np.ufunc) and not named:
            return call_ufunc(callee, cx, *args)
        if not callable(callee):
            return NO_METHOD
        if callee in FUNCTIONS:
            return checked_call(cx, describe(callee), FUNCTIONS[callee], (), args, named)
        if callee in _NUMPY_REDUCTIONS and len(args) == 1 and isinstance(args[0], Array):
            return checked_call(cx, describe(callee), _NUMPY_REDUCTIONS[callee], (), args, named)
        module = getattr(callee, "__module__", None) or ""
        if module.startswith("numba.") and getattr(callee, "__name__", "") == "literal_unroll":
            return args[0]
        if isinstance(callee, python_types.FunctionType) and not _is_numpys(callee):
            raise LoweringError(
                f"{callee.__name__} is a plain Python function. Mark it with "
                "@cuda.jit(device=True)."
            )
        if module.startswith(("math", "numpy")):
            return usual_call(cx, callee, [strong(cx, arg) for arg in args], named)
        return NO_METHOD

    def resolved(
        self, cx: Context, callee: Value, args: list[Value], named: dict[str, Value]
    ) -> tuple[Value, list[Value], dict[str, Value]]:
        if isinstance(callee, python_types.FunctionType) and not _is_numpys(callee):
            callee = overloads.implementation(callee, args, named) or callee
        if isinstance(callee, callees.DeviceFunction):
            known = set(callee._versions)
            call = callee._resolved(cx, args, named)
            self.frozen += [(callee, new) for new in callee._versions.keys() - known]
            return call
        return callee, args, named

    def returned(self, cx: Context, func: Func, value: Value) -> Value:
        result = func.result if isinstance(func, freezing.Frozen) else None
        return value if result is None or value is None else callees.as_declared(cx, value, result)

    def _note_function(self, cx: Context) -> None:
        if self.debug and cx.calls and cx.b.pos:
            self.functions[cx.b.pos.file, cx.b.pos.line] = cx.calls[-1].fn.__name__

    def raised(self, cx: Context, exception: Value, args: list[Value]) -> bool:
        if not (isinstance(exception, type) and issubclass(exception, Exception)):
            raise LoweringError(f"raise takes a class of exceptions, not {describe(exception)}.")
        if self.debug:
            self.exceptions[exception.__name__] = exception
            self._note_function(cx)
            text.check(cx, ir.FALSE, f"{exception.__name__}: ", text.joined(cx, args, ", "))
        else:
            cx.b.emit(ir.Return(pos=cx.b.pos))
        return True
