"""The contents and the gradients of memory, as a backward sweep goes back in time."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from treadle import xp
from treadle.blas.geometry import FLOATS
from treadle.core import UnsupportedError
from treadle.runtime import Array, zeros
from treadle.runtime.extend import overlaps
from treadle.runtime.internal import layout_of, memory_of, placed, whole_of


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether its elements have a gradient."""
    if dtype.names:
        return any(is_float(dtype[name].base) for name in dtype.names)
    return dtype.kind == "c" or dtype.name in FLOATS


class Storage:
    """The user's memory is only read. An earlier state of it is a private copy."""

    def __init__(self, views: Iterable[Array]) -> None:
        self.copies: dict[Hashable, Array] = {}
        self.shadows: dict[Hashable, Array] = {}
        self.borrowed: set[Hashable] = set()  # shadows that are the caller's own arrays
        self.views: dict[Hashable, dict[object, Array]] = {}
        for view in views:
            self.views.setdefault(memory_of(view), {}).setdefault(view.dtype, view)

    def contents(self, array: Array, to_write: bool = False) -> Array:
        memory = memory_of(array)
        if to_write and memory not in self.copies:
            self.copies[memory] = whole_of(array).copy()
        return placed(array, self.copies[memory]) if memory in self.copies else array

    def restore(self, array: Array, start: int, saved: Array) -> None:
        self.contents(array, to_write=True)
        self.copies[memory_of(array)][start : start + saved.size] = saved

    def is_widened(self, array: Array) -> bool:
        """Gradients of narrow floats add up in float32, unless the memory holds others too."""
        return (
            array.itemsize < 4 and not array.dtype.names and len(self.views[memory_of(array)]) == 1
        )

    def has_shadow(self, array: Array) -> bool:
        return memory_of(array) in self.shadows and is_float(array.dtype)

    def shadow(self, array: Array, to_write: bool = True) -> Array:
        """The gradient of a view, with its strides."""
        memory, dtype = (
            memory_of(array),
            np.dtype(np.float32) if self.is_widened(array) else array.dtype,
        )
        if memory not in self.shadows:
            self._check_views(array)
            nbytes = whole_of(array).size * dtype.itemsize // array.itemsize
            self.shadows[memory] = zeros(nbytes, np.uint8, array.runtime)
        elif to_write and memory in self.borrowed:
            self.borrowed.remove(memory)
            self.shadows[memory] = self.shadows[memory].copy()
        return placed(array, self.shadows[memory], dtype)

    def _check_views(self, array: Array) -> None:
        def parts(view: Array) -> object:
            return np.dtype(f"f{view.itemsize // 2}") if view.dtype.kind == "c" else view.dtype

        for other in self.views[memory_of(array)].values():
            are_plain = all(each.is_contiguous and not each.dtype.names for each in (array, other))
            if are_plain and parts(other) != parts(array) and overlaps(array, other):
                raise UnsupportedError(
                    f"{array!r} was also used as {other.dtype}, through which no gradient passes. "
                    "Convert it with astype instead of view."
                )

    def seed(self, array: Array, gradient: Array) -> None:
        """Where it can, the shadow is the caller's array itself, until something writes to it."""
        memory = memory_of(array)
        fills = all(a.is_contiguous and a.nbytes == whole_of(a).size for a in (array, gradient))
        is_alike = (gradient.shape, gradient.dtype) == (array.shape, array.dtype)
        if fills and is_alike and memory not in self.shadows and not self.is_widened(array):
            self._check_views(array)
            self.shadows[memory] = whole_of(gradient)
            self.borrowed.add(memory)
        else:
            self.add(array, gradient.broadcast_to(array.shape))

    def add(self, array: Array, gradient: Array) -> None:
        """`gradient` has a shape to which the array broadcasts."""
        _add(self.shadow(array), gradient)

    def take(self, array: Array) -> Array:
        """The gradient of what was written to an array. What that overwrote has none."""
        gradient = self.shadow(array).copy()
        self.clear(array)
        return gradient

    def clear(self, array: Array) -> None:
        self.shadow(array).fill(0)

    def forget(self, memory: Hashable) -> None:
        self.shadows.pop(memory, None)
        self.borrowed.discard(memory)


def _add(shadow: Array, gradient: Array) -> None:
    if shadow.dtype.names:
        for name in shadow.dtype.names:
            if is_float(shadow.dtype[name].base):
                _add(shadow[name], gradient[name])
        return
    gradient = gradient if shadow.dtype.kind == "c" else xp.real(gradient)
    shadow = shadow[(*[None] * (gradient.ndim - shadow.ndim), ...)]
    shadow = shadow[(*[0] * (shadow.ndim - gradient.ndim), ...)]
    axes = zip(shadow.shape, layout_of(shadow).strides, strict=True)
    repeated = tuple(
        axis for axis, (extent, stride) in enumerate(axes) if extent == 1 or not stride
    )
    shadow = shadow[(*(slice(1 if axis in repeated else None) for axis in range(shadow.ndim)), ...)]
    if shadow.shape != gradient.shape:
        wide = xp.result_type(gradient, xp.float32)
        gradient = xp.sum(gradient, axis=repeated, dtype=wide, keepdims=True)
    shadow += gradient
