"""What a library can ask about this namespace."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle import core
from treadle.runtime.internal import runtime_for
from treadle.xp.dtypes import COMPLEX64, FLOAT32, INT32, DType, isdtype, real_part

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_STANDARD = ("bool", *_INTEGERS, "float32", "float64", "complex64", "complex128")


class Info:
    """The standard's inspection functions."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> core.Device:
        return core.device()

    def devices(self) -> list[core.Device]:
        return core.devices()

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        floats = {"real floating": FLOAT32, "complex floating": COMPLEX64}
        return floats | {"integral": INT32, "indexing": INT32}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """Those of the standard that the device computes with."""
        has = runtime_for(device).capabilities
        return {
            dtype.name: dtype
            for dtype in map(np.dtype, _STANDARD)
            if real_part(dtype).itemsize < 8 or (has.int64 if dtype.kind in "iu" else has.float64)
            if kind is None or isdtype(dtype, kind)
        }


def __array_namespace_info__() -> Info:
    """The devices, dtypes and capabilities of this namespace."""
    return Info()
