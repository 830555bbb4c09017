"""The memory behind an array and its views, for a tool that follows what happens to it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary, WeakMethod, ref

import numpy as np

from treadle.runtime.arrays.array import Array
from treadle.runtime.execution.memory import Allocation, BufferView
from treadle.runtime.execution.runtime import runtimes
from treadle.runtime.formats.layout import dense, strided


def memory_of(array: BufferView) -> Hashable:
    """The same for all views of one array, for as long as one of them lives."""
    return array._allocation


def bytes_of(allocation: Allocation, lease: object = None) -> Array:
    return Array._over(dense((allocation.nbytes,), np.uint8), allocation, lease, allocation.offset)


def whole_of(array: Array) -> Array:
    """All of the memory, as bytes."""
    return bytes_of(array._allocation, array._lease)


def lifetime_of(array: Array) -> object:
    """An object that lives for as long as the memory is this array's or one of its views'."""
    return array._lease or array._allocation


def weak_whole_of(array: Array) -> Callable[[], Array | None]:
    """Gives `whole_of(array)`, or None once all its views have been dropped."""
    allocation, lifetime = ref(array._allocation), ref(lifetime_of(array))

    def get() -> Array | None:
        memory, held = allocation(), lifetime()
        if memory is None or held is None:
            return None
        return bytes_of(memory, None if held is memory else held)

    return get


def start_of(array: Array) -> int:
    """Of the array's span, in bytes from the start of its memory."""
    return array._offset - array._allocation.offset


def is_foreign(array: Array) -> bool:
    return array._allocation.page.keeps is not None


def placed(array: Array, whole: Array, dtype: Any = None) -> Array:
    """The same view of other memory. With a wider dtype, all of that memory is as much wider."""
    own = array._layout
    layout = strided(own.dtype if dtype is None else dtype, own.shape, own.strides)
    start = start_of(array) * layout.dtype.itemsize // own.dtype.itemsize
    return Array._over(layout, whole._allocation, whole._lease, whole._offset + start)


def watch(array: Array, method: Callable[[Hashable], None]) -> None:
    """Has `method(memory)` called once, before the next write. Its object is held weakly."""
    allocation = array._allocation
    with allocation.runtime._lock:
        allocation.watchers = (*allocation.watchers, WeakMethod(method))
        allocation.stream = None  # so that no write takes the short way


def unwatch(array: Array, method: Callable[[Hashable], None]) -> None:
    allocation = array._allocation
    with allocation.runtime._lock:
        allocation.watchers = tuple(w for w in allocation.watchers if w() not in (None, method))


class AllocationMark:
    """Tells the memory that is allocated from now on from that which already exists."""

    def __init__(self) -> None:
        self._ids = WeakKeyDictionary({each: next(each._pool.ids) for each in list(runtimes)})

    def is_before(self, array: Array) -> bool:
        return array._allocation.id > self._ids.get(array.runtime, 0)
