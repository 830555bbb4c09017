"""Weights as 8- or 4-bit codes with scales."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from treadle.blas.geometry import FLOATS, to_float32
from treadle.blas.kernels.epilogue import FP8_LIMITS
from treadle.blas.kernels.operands import Decoder
from treadle.blas.portable import codes
from treadle.blas.problems import BLOCK, Encoding
from treadle.blas.scaling import BLOCK_FORMATS, covering_scales, searched_scales
from treadle.blas.weights import Parts, Stored, Weight
from treadle.core import ArgumentError, as_dtype, ceil_div
from treadle.runtime import Array, asarray
from treadle.runtime.extend import temporary

_LARGEST = {"int8": 127.0, "int4": 7.0, **FP8_LIMITS}
_ALIASES = {"fp8": "float8_e4m3fn", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}
_DEFAULT_GROUP = 64


# The first release's pickles name this and Quantized in this module.
class ErrorStatistics(NamedTuple):
    """How far the codes are from the original values. `snr_db` is their power over the error's."""

    max_abs: float
    rms: float
    snr_db: float


class Quantized(Weight):
    """An array of `shape`, whose values are `(code - zero_point) * scale`.

    With all axes but the last as rows, `values` is (rows, K) in int8 or FP8, or (rows, K / 2) in
    uint8 with two signed 4-bit codes to a byte, the first in its low bits. `scales` and
    `zero_points` are (1, 1), (rows, 1), or (rows, groups) with a `group_size`. They are float32,
    but `scale_dtype` may make the scales float16. `q[a:b]` and `q[:, a:b]` share its memory.

    `quantize` makes one. Call the class to use codes from elsewhere; `error` is then None.
    """

    __module__ = "treadle.blas"  # as pickles name it

    def __init__(
        self,
        values: Any,
        scales: Any,
        zero_points: Any = None,
        *,
        group_size: int | None = None,
        shape: tuple[int, ...] | None = None,
        scale_dtype: Any = np.float32,
    ) -> None:
        if (scale_dtype := as_dtype(scale_dtype)) not in (np.float32, np.float16):
            raise ArgumentError(f"Quantized: scale_dtype is {scale_dtype}, not float32 or float16.")
        self.values = values = asarray(values)
        nibbles = values.dtype == np.uint8
        self.format: str = "int4" if nibbles else values.dtype.name
        if self.format not in _LARGEST or values.ndim != 2:
            raise ArgumentError(
                f"Quantized: values is {values.dtype} {values.shape}, but must have two axes "
                "of int8, FP8, or uint8 pairs of 4-bit codes."
            )
        rows, stored_depth = values.shape
        self.shape = (rows, stored_depth * (1 + nibbles)) if shape is None else tuple(shape)
        depth = self.shape[-1] if self.shape else -1
        if (math.prod(self.shape[:-1]), ceil_div(depth, 1 + nibbles)) != values.shape or depth < 0:
            raise ArgumentError(f"Quantized: {self.format} values {values.shape} are not {shape}.")
        self.group_size = None if group_size is None else _group_size("Quantized", group_size)
        groups = max(ceil_div(depth, self.group_size), 1) if self.group_size else 1
        self.scales = _by_group("scales", scales, values, groups, scale_dtype)
        self.zero_points = None
        if zero_points is not None:
            self.zero_points = _by_group("zero_points", zero_points, values, groups, np.float32)
        self.error: ErrorStatistics | None = None

        zeros = None if self.zero_points is None else self.zero_points.broadcast_to((rows, groups))
        group = self.group_size if self.group_size and groups > 1 else 0
        encoding = Encoding(transposed=True, nibbles=nibbles, group=group)
        stored = Stored(self.shape, encoding, True)  # type: ignore[arg-type]
        if group:
            self._parts = Parts(stored, values, self.scales, zeros)
        else:
            self._parts = Parts(stored, values, None, zeros, self.scales)

    @property
    def nbytes(self) -> int:
        arrays = (self.values, self.scales, self.zero_points)
        return sum(array.nbytes for array in arrays if array is not None)

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Quantized:
        rows, columns = key if isinstance(key, tuple) and len(key) == 2 else (key, slice(None))
        if len(self.shape) != 2 or not (isinstance(rows, slice) and isinstance(columns, slice)):
            raise ArgumentError(
                f"{self!r} cannot be indexed by {key!r}. One with two axes takes slices, as in "
                "q[a:b] and q[:, a:b]; td.blas.gather decodes chosen rows."
            )
        start, stop, step = columns.indices(self.shape[1])
        per_byte, group = 1 + (self.format == "int4"), self._parts.stored.encoding.group
        unit = math.lcm(per_byte, group or 1)
        if columns != slice(None) and (step != 1 or start % unit or stop <= start):
            raise ArgumentError(
                f"Columns of {self!r} must start at a multiple of {unit}, have a step of 1 and "
                f"not be empty, but the slice is {columns}."
            )
        groups = slice(start // group, ceil_div(stop, group)) if group else slice(None)
        scales, zero_points = (
            None if array is None else array[rows if len(array) == self.shape[0] else ..., groups]
            for array in (self.scales, self.zero_points)
        )
        values = self.values[rows, start // per_byte : ceil_div(stop, per_byte)]
        part = Quantized(
            values,
            scales,
            zero_points,
            group_size=self.group_size,
            shape=(len(values), stop - start),
            scale_dtype=self.scales.dtype,
        )
        return part._as_finite() if self._parts.stored.encoding.finite else part

    def _as_finite(self) -> Quantized:
        stored = self._parts.stored
        finite = stored._replace(encoding=stored.encoding._replace(finite=True))
        self._parts = self._parts._replace(stored=finite)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"error": self.error and tuple(self.error)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.error = state["error"] and ErrorStatistics(*state["error"])

    def _dequantize(self, dtype: Any) -> Array:
        """The values that the codes stand for."""
        dtype = as_dtype(dtype)
        if dtype.name not in FLOATS:
            raise ArgumentError(f"dequantize: dtype is {dtype}, but must be a float type.")
        out = temporary(self.values.runtime, (self.values.shape[0], self.shape[-1]), dtype)
        codes.expand(*self._matrix(), out)
        return out.reshape(self.shape)

    def _matrix(self) -> tuple[Array, Array, Array | None, Decoder]:
        stored, values, group_scales, zero_points, _ = self._parts
        scales = (
            self.scales.broadcast_to((len(values), 1)) if group_scales is None else group_scales
        )
        return values, scales, zero_points, Decoder(np.float32, stored.encoding)

    def __repr__(self) -> str:
        return f"<Quantized {self.format} {self.shape} on {self.device}>"


def quantize(
    weight: Any,
    format: Any = "int8",
    *,
    per: Literal["tensor", "channel", "group"] | None = None,
    group_size: int | None = None,
    symmetric: bool = True,
) -> Quantized:
    """Rounds `weight` to "int8", "int4", "float8_e4m3fn" (or "fp8") or "float8_e5m2" codes.

    There is a scale for the tensor, for each channel (a run along the last axis; the default), or
    for each `group_size` values of a channel. Unless `symmetric`, each scale has a zero point.
    "q4_0" and "q8_0" are GGUF's formats: int4 or int8 codes, with a signed float16 scale for each
    32. This waits for the device.
    """
    name = _ALIASES.get(format, format) if isinstance(format, str) else as_dtype(format).name
    if name not in (known := [*_LARGEST, *BLOCK_FORMATS]):
        raise ArgumentError(f"quantize: format is {format!r}, not one of {', '.join(known)}.")
    is_by_blocks = per in (None, "group") and group_size in (None, BLOCK) and symmetric
    if name in BLOCK_FORMATS and not is_by_blocks:
        raise ArgumentError(
            f"quantize: {name} is always symmetric, in groups of {BLOCK}. For other scales, use "
            f"{BLOCK_FORMATS[name].codes!r}."
        )
    per = per or ("channel" if group_size is None else "group")
    if per not in ("tensor", "channel", "group"):
        raise ArgumentError(f"quantize: per is {per!r}, not one of tensor, channel, group.")
    if per != "group" and group_size is not None:
        raise ArgumentError(f"quantize: a group_size needs per='group', but per is {per!r}.")
    if per == "group":
        group_size = _group_size("quantize", _DEFAULT_GROUP if group_size is None else group_size)
    weight = asarray(weight)
    if weight.dtype.name not in FLOATS:
        raise ArgumentError(
            f"quantize: weight is {weight.dtype}, but must hold floats. {to_float32('weight')}"
        )
    if not weight.ndim:
        raise ArgumentError("quantize: weight has shape (), but needs at least one axis.")
    matrix = weight.reshape(math.prod(weight.shape[:-1]), weight.shape[-1])

    if blocks := BLOCK_FORMATS.get(name):
        name, group_size = blocks.codes, BLOCK
        found = searched_scales(matrix, blocks)
    else:
        is_whole, by_tensor = name.startswith("int"), per == "tensor"
        found = covering_scales(matrix, _LARGEST[name], is_whole, group_size, by_tensor, symmetric)

    storage = as_dtype("uint8" if name == "int4" else name)
    shape = (matrix.shape[0], ceil_div(matrix.shape[1], 2) if name == "int4" else matrix.shape[1])
    values = temporary(weight.runtime, shape, storage)
    result = Quantized(
        values,
        found.scales,
        found.zero_points,
        group_size=group_size,
        shape=weight.shape,
        scale_dtype=np.float16 if blocks else np.float32,
    )
    codes.encode(*result._matrix(), matrix, found.smallest, found.largest)
    result.error = _statistics(*codes.errors(*result._matrix(), matrix), weight.size)
    return result._as_finite()


def dequantize(weight: Quantized, dtype: Any = np.float32) -> Array:
    """The values that a result of `quantize` stands for."""
    if not isinstance(weight, Quantized):
        raise ArgumentError(f"dequantize: weight is {weight!r}, but must come from quantize.")
    return weight._dequantize(dtype)


def _statistics(worst: float, noise: float, signal: float, size: int) -> ErrorStatistics:
    snr_db = 10 * math.log10(signal / noise) if noise and signal else math.inf
    return ErrorStatistics(worst, math.sqrt(noise / max(size, 1)), snr_db)


def _group_size(operation: str, size: Any) -> int:
    if not isinstance(size, int | np.integer) or size < 1:
        raise ArgumentError(f"{operation}: group_size is {size!r}, but must be a positive integer.")
    return int(size)


def _by_group(name: str, given: Any, values: Array, groups: int, dtype: Any) -> Array:
    array = asarray(given, values.runtime, dtype=dtype)
    rows = values.shape[0]
    if groups == 1 and (array.size == 1 or array.shape == (rows,)):
        array = array.reshape(array.size, 1)
    elif array.shape != (rows, groups):
        raise ArgumentError(
            f"Quantized: {name} has shape {array.shape}, but must be ({rows}, {groups}) "
            f"for values {values.shape} and this group_size."
        )
    return array
