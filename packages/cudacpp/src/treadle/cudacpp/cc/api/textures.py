"""Texture and surface objects, and the references that came before them."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from treadle.core import as_dtype
from treadle.cudacpp import Texture
from treadle.cudacpp.cc.api.calls import Code, CudaError, call, require
from treadle.cudacpp.cc.api.memory import Allocation, Memory
from treadle.cudacpp.cc.api.modules import Modules
from treadle.cudacpp.cc.api.streams import Streams

_KINDS = ("int", "uint", "float")  # by cudaChannelFormatKind
_ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")


class _TextureObject(NamedTuple):
    texture: Texture
    allocation: Allocation


class Textures:
    def __init__(self, streams: Streams, memory: Memory, modules: Modules) -> None:
        self._streams, self._memory, self._modules = streams, memory, modules

    def find(self, handle: int) -> Texture | None:
        """None stands for one that is gone, which faults if a kernel reads it."""
        try:
            texture, allocation = self._streams.find(handle, _TextureObject)
        except CudaError:
            return None
        return texture if self._memory.find(allocation.address) is allocation else None

    @call
    def create_texture(self, handle: int, reference: int, *words: int) -> None:
        """The result is a new handle, or else is bound to a reference."""
        address, width, height, depth, pitch, kind, bits, channels = words[:8]
        *modes, is_linear, is_read_as_float, is_normalized, border = words[8:]
        is_known = 0 <= kind < len(_KINDS) and bits in (8, 16, 32) and (kind, bits) != (2, 8)
        require(is_known and channels in (1, 2, 4), Code.INVALID_CHANNEL_DESCRIPTOR)
        require(all(0 <= mode < len(_ADDRESS_MODES) for mode in modes))
        dtype, found = as_dtype(f"{_KINDS[kind]}{bits}"), self._memory.find(address)
        if found is None:
            raise CudaError(Code.INVALID_VALUE)
        room, texel = found.address + found.nbytes - address, channels * dtype.itemsize
        if not height and not depth:  # programs bind more than there is, and never read the rest
            width = min(width, room // texel)
        require(width > 0 and pitch % dtype.itemsize == 0)
        rows = [depth, height or 1] if depth else [height] * bool(height)
        step, shape = pitch // dtype.itemsize, [*rows, width, channels]
        steps = [step * (height or 1), step, channels, 1][-len(shape) :]
        texels = found.strided(address, dtype, shape, steps)
        texture = Texture(
            texels if channels > 1 else texels[..., 0],
            channels=channels,
            address_mode=[_ADDRESS_MODES[mode] for mode in modes],
            filter_mode="linear" if is_linear else "point",
            read_mode="normalized_float" if is_read_as_float else "element_type",
            normalized_coords=bool(is_normalized),
            border_color=list((ctypes.c_float * 4).from_address(border)),
        )
        if reference:
            self._modules.bind(reference, texture)
        else:
            self._streams.add(handle, _TextureObject(texture, found))

    @call
    def destroy_texture(self, handle: int) -> None:
        if handle:
            self._streams.remove(handle, _TextureObject)

    @call
    def unbind_texture(self, reference: int) -> None:
        self._modules.bind(reference, None)
