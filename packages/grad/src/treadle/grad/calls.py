"""A call of one of blas's fused operations on a tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Set
from typing import Any

from treadle import blas, xp
from treadle.blas.weights import arrays_of
from treadle.core import UnsupportedError
from treadle.grad.composites import COMPOSITES
from treadle.grad.steps import Step
from treadle.grad.storage import Storage, is_float
from treadle.runtime import Array
from treadle.runtime.internal import memory_of

# Gives the gradients of the inputs of a function of no arguments, from that of its result.
Differentiate = Callable[[Callable[[], Array], list[Array], Array], tuple[Array, ...]]


class Call(Step):
    """The call itself ran fused. Going backwards, its composite runs on a tape of its own."""

    def __init__(
        self, function: object, named: dict[str, Any], result: Array, differentiate: Differentiate
    ) -> None:
        self.function, self.named, self.differentiate = function, named, differentiate
        super().__init__(self.reads_of(named), [result])

    @staticmethod
    def reads_of(named: dict[str, Any]) -> list[Array]:
        return [array for value in named.values() for array in arrays_of(value)]

    def backward(self, storage: Storage, varying: Set[Hashable]) -> None:
        gradient = storage.take(self.writes[0])
        wanted = [
            name
            for name, value in self.named.items()
            if any(memory_of(each) in varying and is_float(each.dtype) for each in arrays_of(value))
        ]
        if any(type(self.named[name]) is not Array for name in wanted):
            raise UnsupportedError(
                "A packed or quantised weight has no gradient. Pass linear the array."
            )
        # As copies, operands that share memory get a gradient each.
        named = {
            name: _widened(storage.contents(value)) if type(value) is Array else value
            for name, value in self.named.items()
        }
        if self.function is blas.matmul and named.keys() == {"a", "b"}:
            gradients = [_of_product(named["a"], named["b"], gradient, name) for name in wanted]
        else:
            inputs = [named[name] for name in wanted]
            gradients = (
                [*self.differentiate(lambda: COMPOSITES[self.function](**named), inputs, gradient)]
                if wanted
                else []
            )
        for name, each in zip(wanted, gradients, strict=True):
            storage.add(self.named[name], each)


def _widened(array: Array) -> Array:
    return xp.astype(
        array, xp.result_type(array, xp.float32) if is_float(array.dtype) else array.dtype
    )


def _of_product(a: Array, b: Array, gradient: Array, name: str) -> Array:
    """The gradient of one factor, with all the batch axes."""
    gradient = gradient[..., None] if b.ndim == 1 else gradient
    gradient = gradient[..., None, :] if a.ndim == 1 else gradient
    rows, columns = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if name == "a":
        result = xp.matmul(gradient, columns.mT)
        return result[..., 0, :] if a.ndim == 1 else result
    if columns.ndim == 2:  # one product then adds up the batch too
        rows, gradient = (
            xp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])) for x in (rows, gradient)
        )
    result = xp.matmul(rows.mT, gradient)
    return result[..., 0] if b.ndim == 1 else result
