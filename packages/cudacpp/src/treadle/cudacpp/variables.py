"""The storage of a module's `__device__` and `__constant__` variables."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from treadle.core import ArgumentError, OutOfMemoryError, as_dtype
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.addresses import AddressSpace
from treadle.cudacpp.arguments import pack
from treadle.cudacpp.program import Variable
from treadle.cudacpp.textures import Texture, is_texture_variable
from treadle.runtime import Array, Runtime, asarray
from treadle.runtime.internal import HostArray

Key = tuple[str, int]
Snapshot = dict[Key, tuple[str, bytes] | Texture]  # the element type's name, and the bytes


class Variables:
    """A variable has one value, which moves to the runtime of each launch that uses it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._homes: dict[Key, Array | HostArray] = {
            key: np.frombuffer(bytearray(held[1]), as_dtype(held[0]))
            for key, held in snapshot.items()
            if not isinstance(held, Texture)
        }
        self._textures = {key: held for key, held in snapshot.items() if isinstance(held, Texture)}
        self._lock = threading.Lock()

    def snapshot(self) -> Snapshot:
        """The values of those that have been used, after the work on them."""
        with self._lock:
            homes = dict(self._homes)
        arrays = {key: h.numpy() if isinstance(h, Array) else h for key, h in homes.items()}
        values = {key: (array.dtype.name, array.tobytes()) for key, array in arrays.items()}
        return {**values, **self._textures}

    def texture(self, variable: Variable) -> Texture | None:
        return self._textures.get(_key(variable))

    def on(self, runtime: Runtime, variable: Variable) -> Array:
        with self._lock:
            home = self._home(variable)
            if not isinstance(home, Array) or home.runtime is not runtime:
                home = self._homes[_key(variable)] = asarray(home, runtime)
            return home

    def place(self, variable: Variable, memory: Array) -> None:
        """Makes these bytes, as they stand, the variable's storage."""
        with self._lock:
            self._homes[_key(variable)] = memory.view(_element(variable))

    def get(self, variable: Variable) -> Any:
        if is_texture_variable(variable.type):
            return self.texture(variable)
        home = self._home(variable)
        raw = home.numpy() if isinstance(home, Array) else home.copy()
        dtype = t.numpy_dtype(variable.type)
        return raw.view(dtype.base).reshape(dtype.shape)[()]

    def set(self, variable: Variable, value: Any, space: AddressSpace) -> None:
        if is_texture_variable(variable.type):
            self._bind(variable, value)
            return
        if variable.is_const:
            raise ArgumentError(f"{variable.name} is const, so its value is compiled in.")
        data = _encode(variable, value, space).view(_element(variable))
        with self._lock:
            home = self._home(variable)
            home[: data.size] = data  # in place, so that a captured graph sees it

    def _bind(self, variable: Variable, texture: object) -> None:
        if texture is None:
            self._textures.pop(_key(variable), None)
        elif isinstance(texture, Texture):
            self._textures[_key(variable)] = texture
        else:
            raise ArgumentError(
                f"{variable.name} takes a treadle.cudacpp.Texture or None, "
                f"but got a {type(texture).__qualname__}."
            )

    def _home(self, variable: Variable) -> Array | HostArray:
        key = _key(variable)
        if key not in self._homes:
            try:
                raw = bytearray(variable.initial or variable.type.size)
            except MemoryError:
                size = variable.type.size
                raise OutOfMemoryError(
                    f"There is no room for {variable.name}, of {size:,} bytes."
                ) from None
            self._homes.setdefault(key, np.frombuffer(raw, _element(variable)))
        return self._homes[key]


def _key(variable: Variable) -> Key:
    return variable.key, variable.type.size  # an edited header may have changed its size


def _element(variable: Variable) -> np.dtype[Any]:
    return as_dtype(t.storage_type(variable.type).name)


def _encode(variable: Variable, value: Any, space: AddressSpace) -> HostArray:
    """The bytes of `value`. Like cudaMemcpyToSymbol, it may cover only an array's start."""
    type, items = t.innermost(variable.type), [value]
    if isinstance(variable.type, t.ArrayType):
        value = value.numpy() if isinstance(value, Array) else value
        is_exact = isinstance(value, np.ndarray) and value.dtype == t.numpy_dtype(type)
        items = value.reshape(-1) if is_exact else _flatten(variable.type, value, variable.name)
        if len(items) > _count(variable.type):
            room = _count(variable.type)
            raise ArgumentError(f"{variable.name} has {room} elements, but got {len(items)}.")
        if is_exact:
            return np.frombuffer(value.tobytes(), np.uint8)
    return pack(type, items, variable.name, space)


def _flatten(type: t.CppType, value: Any, name: str) -> list[Any]:
    if not isinstance(type, t.ArrayType):
        return [value]
    if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)):
        raise ArgumentError(f"{name} is {type.name}, which takes a sequence, but got {value!r}.")
    if isinstance(type.element, t.ArrayType):
        if any(len(_flatten(type.element, row, name)) != _count(type.element) for row in value):
            raise ArgumentError(f"{name} is {type.name}, so each row must be whole.")
    elif isinstance(value, np.ndarray) and t.as_number(type.element):
        value = value.reshape(-1)
    return [item for part in value for item in _flatten(type.element, part, name)]


def _count(type: t.CppType) -> int:
    return type.count * _count(type.element) if isinstance(type, t.ArrayType) else 1
