"""Reads a kernel's arguments from the bytes that the host's stub sent."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.core import as_dtype
from treadle.cudacpp import cpp_types as t
from treadle.cudacpp.addresses import Pointer
from treadle.cudacpp.arguments import element_types
from treadle.cudacpp.cc.api.memory import Memory
from treadle.cudacpp.cc.api.textures import Textures
from treadle.cudacpp.source import CudaSource
from treadle.cudacpp.textures import is_handle

_Conversion = Callable[[Any], Any]
_SLOT = 8  # each argument is padded to a multiple of this


class Decoder:
    """After each `decode`, `notes` says what was wrong with the pointers."""

    def __init__(self, source: CudaSource, memory: Memory, textures: Textures, start: int) -> None:
        self._arrange, self._memory, self._textures = source.arrange, memory, textures
        self.notes: list[str] = []
        fields: list[tuple[int, str, _Conversion | None]] = []
        for parameter, (_, type, _) in zip(source.parameters, source.layout, strict=True):
            if t.travels_in_memory(type):
                dtype = as_dtype(t.storage_type(type).name)
                fields.append((start, f"{type.size}s", partial(_array, dtype)))
            else:
                fields += [
                    (start + at, *self._leaf(leaf, parameter.name + t.path_to(type, at)))
                    for at, leaf in t.leaves(type)
                ]
            start += type.size + -type.size % _SLOT
        self.size, format = start, "="
        for at, code, _ in fields:
            format += f"{at - struct.calcsize(format)}x{code}"
        self._unpack = struct.Struct(format).unpack_from
        self._conversions = [(n, each) for n, (_, _, each) in enumerate(fields) if each]

    def decode(self, message: bytes) -> tuple[Any, ...]:
        """What `CudaSource.convert` would give."""
        self.notes = []
        flat = list(self._unpack(message))
        for number, convert in self._conversions:
            flat[number] = convert(flat[number])
        return self._arrange(flat)

    def _leaf(self, type: t.Leaf, label: str) -> tuple[str, _Conversion | None]:
        """Its code for `struct`, and what to do with the value."""
        if is_handle(type):
            return "Q", self._textures.find
        if isinstance(type, t.PointerType):
            dtype = as_dtype((*element_types(type), ir.U8)[0].name)
            return "Q", partial(self._pointer, dtype, t.access_alignment(type.to), label)
        dtype = t.numpy_dtype(type)
        if type.type.is_narrow:
            return f"{type.size}s", lambda raw: float(np.frombuffer(raw, dtype)[0])
        return {"l": "q", "L": "Q"}.get(dtype.char, dtype.char), None

    def _pointer(self, dtype: np.dtype[Any], alignment: int, label: str, address: int) -> Any:
        """A bad one becomes an empty array. It is a fault only if the kernel follows it."""
        if not address:
            return None
        memory = self._memory
        found = memory.find(address) or memory.find_next(address)
        if found is None or (address | found.address) % alignment:
            why = "which is misaligned" if found else f"in {memory.explain(address)}"
            self.notes.append(f"{label} is {address:#x}, {why}.")
            return memory.empty_array.view(dtype)
        whole = found.views.get(dtype)
        if whole is None:
            count = found.nbytes // dtype.itemsize
            whole = found.views[dtype] = found.elements(found.address, count, dtype)
        return whole if address == found.address else Pointer(whole, address - found.address)


def _array(dtype: np.dtype[Any], raw: bytes) -> np.ndarray[Any, Any]:
    return np.frombuffer(bytearray(raw), dtype)
