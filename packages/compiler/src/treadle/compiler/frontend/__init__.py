"""The Python front end. The lowering itself is imported when the first kernel is compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle.compiler import ir
from treadle.compiler.frontend.numbers import NumberRules, number_rules
from treadle.compiler.frontend.parameters import declared_parameters
from treadle.compiler.language import Func, func
from treadle.compiler.source import Lowered, Signature, float_rules
from treadle.compiler.structs import constant_key
from treadle.core.collector import collector_paused

__all__ = ["PythonSource", "constant_key", "guard_function", "inline_function"]


class PythonSource:
    """A Python function as a `KernelSource`."""

    convert = None
    takes_structs = True

    def __init__(
        self,
        fn: Callable[..., Any],
        checked: bool = True,
        strict: bool = False,
        fast_math: bool = False,
        numbers: str | NumberRules = "gpu",
    ) -> None:
        self.func = func(fn)
        self.fn = self.func.fn
        self.name = self.fn.__name__
        self.parameters = declared_parameters(self.fn)
        self.checked = checked
        self.strict, self.fast_math = float_rules(strict, fast_math)
        self.rules = number_rules(numbers)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.func, self.checked, self.strict, self.fast_math, self.rules)

    def lower(self, signature: Signature) -> Lowered:
        with collector_paused():
            from treadle.compiler.frontend.lowering import lower_kernel

        return lower_kernel(
            self.func,
            self.name,
            self.parameters,
            signature,
            self.checked,
            self.strict,
            self.fast_math,
            self.rules,
        )


def inline_function(
    builder: ir.Builder,
    func: Func,
    args: Sequence[Any],
    *,
    checked: bool = True,
    wide: bool = False,
    weak_float: ir.Type = ir.F32,
) -> Any:
    """Emit a call of `func`, and give its result: an expression, a tuple of them, or None.

    `args` are expressions or Python constants. If `builder.pos` is set, the statements take it.
    """
    from treadle.compiler.frontend.lowering import lower_call

    return lower_call(builder, func, args, checked, wide, weak_float)[0]


def guard_function(func: Func, args: Sequence[Any]) -> Callable[[], str | None]:
    """A `Lowered.changed` for the globals and helpers that `inline_function` would compile in."""
    from treadle.compiler.frontend.lowering import lower_call

    return lower_call(ir.Builder(), func, args, True, False, ir.F32)[1]
