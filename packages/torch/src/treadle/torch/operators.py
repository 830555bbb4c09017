"""Registers a function as a custom operator, with its shapes and its backward."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

from treadle.core import ArgumentError, UnsupportedError
from treadle.runtime.internal import skip_launches

_numbers = itertools.count()


def op(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    backward: Callable[..., Any] | None = None,
    cast_inputs: Any = None,
) -> Any:
    """Makes an annotated function of tensors, which launches kernels, an operator of PyTorch.

    `backward(*arguments, *gradients)` gives the gradient of each tensor among the arguments, or
    None. Without it, they are derived. Under autocast, floats are first cast to `cast_inputs`.
    """
    if fn is None:
        return functools.partial(op, backward=backward, cast_inputs=cast_inputs)
    try:
        import torch
    except ModuleNotFoundError:
        raise UnsupportedError("td.torch.op needs PyTorch. Install your build of it.") from None
    from treadle.torch.backward import custom_op, register_backward, without_autocast

    if not isinstance(fn, FunctionType):
        raise ArgumentError(f"op takes a function made by def, not {fn!r}.")
    try:
        schema = torch.library.infer_schema(fn, mutates_args=())
    except ValueError as error:
        raise ArgumentError(
            f"op: annotate each parameter and the result of {fn.__name__}, as in "
            f"`x: torch.Tensor`. PyTorch says: {str(error)[:300]}"
        ) from None
    name = "treadle::" + re.sub(r"\W|_(?=_)", "", f"{fn.__name__}_{next(_numbers)}", flags=re.ASCII)
    operator = custom_op(name, fn, schema)
    operator.register_fake(without_autocast(_for_shapes(fn)))
    register_backward(operator, name, schema, fn, backward)
    for device in ("cpu", "cuda") if cast_inputs else ():
        operator.register_autocast(device, cast_inputs)
    operator.__doc__ = fn.__doc__
    return operator


def _for_shapes(fn: FunctionType) -> Callable[..., Any]:
    def length(value: Any) -> Any:
        """Python's `len` would fix a symbolic extent at its present value."""
        return value.shape[0] if getattr(value, "ndim", 0) else len(value)

    def shapes(*args: Any, **named: Any) -> Any:
        names = {"len": length} | fn.__globals__
        copy = FunctionType(fn.__code__, names, fn.__name__, fn.__defaults__, fn.__closure__)
        copy.__kwdefaults__ = fn.__kwdefaults__
        with skip_launches():
            return copy(*args, **named)

    return shapes
