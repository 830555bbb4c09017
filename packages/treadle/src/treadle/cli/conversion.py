"""Converts a file's array to the type that a kernel takes, and the kernel's results back."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.cli.array_files import HostArray
from treadle.core import ArgumentError, as_dtype
from treadle.core.dtypes import COMPLEX_NAMES


def dtype_named(name: str) -> np.dtype[Any]:
    return np.dtype(name) if name in COMPLEX_NAMES else as_dtype(name)


def convert(array: HostArray, dtype: np.dtype[Any], label: object) -> HostArray:
    """Floats may round to other floats. Any other change of a value is refused."""
    is_complex = array.dtype.kind == "c"
    if array.dtype.names or array.dtype.kind in "SUmM" or is_complex != (dtype.kind == "c"):
        raise ArgumentError(f"{label} holds {array.dtype}, which cannot become {dtype}.")
    result = _cast(array, dtype)
    if array.dtype.kind in "biu" or dtype.kind in "biu":
        lost = ~_survives(array, dtype)
    else:
        lost = np.isfinite(array) != np.isfinite(result)
    if lost.any():
        index = [int(each) for each in np.unravel_index(lost.argmax(), lost.shape)]
        raise ArgumentError(
            f"{label} has {array[*index]} at {index}, which {dtype} cannot hold. "
            f"Use a kernel that takes {array.dtype}."
        )
    return result


def merge(stored: HostArray, result: HostArray) -> HostArray:
    """`stored`, with each element that the kernel changed in its converted copy.

    The others keep all their digits, and the file keeps its type if that holds the results.
    """
    if stored.dtype == result.dtype:
        return result
    bits = f"V{result.itemsize}"
    changed = _cast(stored, result.dtype).view(bits) != result.view(bits)
    dtype = next(
        dtype
        for dtype in (stored.dtype, result.dtype, np.dtype(np.float64))
        if _survives(result[changed], dtype).all() and _survives(stored[~changed], dtype).all()
    )
    return np.where(changed, _cast(result, dtype), _cast(stored, dtype))


def _cast(array: HostArray, dtype: np.dtype[Any]) -> HostArray:
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def _survives(array: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """Both tests are needed: a round trip hides a wrapped sign, and a comparison may round."""
    there = _cast(array, dtype)
    exact = (there == array) & (_cast(there, array.dtype) == array)
    return np.asarray(exact | (np.isnan(there) & np.isnan(array)))
