"""Weights that are stored in some other form than a plain array."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from treadle.blas.geometry import FLOATS, to_float32
from treadle.blas.problems import BLOCK, Encoding
from treadle.blas.selection import library_of
from treadle.core import ArgumentError, Device, ceil_div
from treadle.runtime import Array, asarray, empty, zeros
from treadle.runtime.extend import address_of
from treadle.runtime.internal import Composite

WORD_PANEL = 32  # the same on every processor, so that a pickle is fast wherever it loads


# The first release's pickles name these two and Packed in this module.
class Stored(NamedTuple):
    shape: tuple[int, int]  # (N, K)
    encoding: Encoding
    quantized: bool


class Parts(NamedTuple):
    """The arrays that a `Matmul` problem takes. `row_scales` apply to finished sums."""

    stored: Stored
    values: Array
    group_scales: Array | None = None
    zero_points: Array | None = None
    row_scales: Array | None = None


class Weight(Composite):
    _parts: Parts

    @property
    def device(self) -> Device:
        return self._parts.values.device

    def __getstate__(self) -> dict[str, Any]:
        """Plain tuples, so that a pickle names no internal class."""
        (shape, encoding, quantized), *arrays = self._parts
        return vars(self) | {"_parts": ((shape, tuple(encoding), quantized), *arrays)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        (shape, encoding, quantized), *arrays = state["_parts"]
        vars(self).update(state)
        self._parts = Parts(Stored(shape, Encoding(*encoding), quantized), *arrays)


class Packed(Weight):
    """A weight in the order in which its device's best provider reads it. Made by `pack`."""

    __module__ = "treadle.blas"  # as pickles name it

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    @property
    def shape(self) -> tuple[int, int]:
        return self._parts.stored.shape

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._parts[1:] if isinstance(array, Array))

    def __repr__(self) -> str:
        return f"<Packed {self.shape} on {self.device}>"


def pack(weight: Any, *, activations: Literal["int8"] | None = None) -> Packed:
    """A copy of an (N, K) weight, or of a quantised one, that `linear` reads fastest.

    With `activations="int8"`, a product with integer codes may round `x` to 8 bits, and use the
    processor's integer dot products.
    """
    if activations not in (None, "int8"):
        raise ArgumentError(f"pack: activations is {activations!r}, but must be 'int8' or None.")
    if isinstance(weight, Packed):
        if activations and not weight._parts.stored.encoding.int8_activations:
            raise ArgumentError(
                "pack: weight is packed already, for float activations. Pass the quantised weight."
            )
        return weight
    if isinstance(weight, Weight):
        parts = weight._parts
    else:
        values = asarray(weight)
        if values.dtype.name not in FLOATS:
            raise ArgumentError(
                f"pack: weight is {values.dtype}, but must hold floats. {to_float32('weight')}"
            )
        parts = Parts(Stored(values.shape, Encoding(transposed=True), False), values)  # type: ignore[arg-type]
    stored, values, group_scales, zero_points, row_scales = parts
    if len(stored.shape) != 2:
        raise ArgumentError(f"pack: weight has shape {stored.shape}, but must be (N, K).")
    fits_words = values.dtype.kind in "iu" and stored.encoding.group % BLOCK == 0
    if activations and not fits_words:
        raise ArgumentError(
            f"pack: activations='int8' needs int4 or int8 codes, whose group_size, if any, is a "
            f"multiple of {BLOCK}. Pass a result such as quantize(weight, 'q8_0')."
        )
    provider = library_of(values.runtime).allowed()[0]
    width = provider.panel_width(values.dtype.type)
    encoding = stored.encoding._replace(int8_activations=bool(activations))
    # Bytes with one scale for a row convert more quickly from a panel of their own.
    gains = activations or encoding.nibbles or encoding.group
    if width and fits_words and gains and "words" in provider.extensions:
        width, encoding = WORD_PANEL, encoding._replace(words=True)
        values = _as_words(values, stored.shape[1], BLOCK // (1 + encoding.nibbles))
    if width:
        encoding = encoding._replace(transposed=False, panel=width)
    return Packed(
        Parts(
            stored._replace(encoding=encoding),
            _in_panels(values, width),
            None if group_scales is None else _in_panels(group_scales, width),
            None if zero_points is None else _in_panels(zero_points, width),
            None if row_scales is None else row_scales.copy(),
        )
    )


def _as_words(codes: Array, depth: int, block_bytes: int) -> Array:
    rows, stored_depth = codes.shape
    width = ceil_div(depth, BLOCK) * block_bytes
    if width == stored_depth and codes.is_contiguous and address_of(codes) % 4 == 0:
        return codes.view(np.int32)
    padded = zeros((rows, width), codes.dtype, codes.runtime)
    padded[:, :stored_depth] = codes
    return padded.view(np.int32)


def _in_panels(matrix: Array, width: int) -> Array:
    if not width:
        return matrix.copy()
    rows, depth = matrix.shape
    whole, rest = divmod(rows, width)
    allocate = zeros if rest else empty
    panels = allocate((ceil_div(rows, width), depth, width), matrix.dtype, matrix.runtime)
    panels[:whole] = matrix[: whole * width].reshape(whole, width, depth).swapaxes(1, 2)
    if rest:
        panels[whole, :, :rest] = matrix[whole * width :].T
    return panels


def arrays_of(operand: Any) -> list[Array]:
    """Those that a weight is made of, or an array itself."""
    parts = operand._parts if isinstance(operand, Weight) else [operand]
    return [part for part in parts if isinstance(part, Array)]
