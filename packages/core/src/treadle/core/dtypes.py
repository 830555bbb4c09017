"""The element types of arrays: NumPy's and ml_dtypes' own.

ml_dtypes is slow to import, so that waits for the first use of one of its types.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from treadle.core.errors import ArgumentError

if TYPE_CHECKING:
    import numpy as np

_NARROW_FLOATS = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
DTYPE_NAMES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    "float16",
    "float32",
    "float64",
    *_NARROW_FLOATS,
)
COMPLEX_NAMES = ("complex64", "complex128")

_names: dict[np.dtype[Any], str] = {}


def scalar_type(name: str) -> type[Any]:
    """The scalar type for one of `DTYPE_NAMES`."""
    found: type[Any] = getattr(__import__("ml_dtypes" if name in _NARROW_FLOATS else "numpy"), name)
    return found


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """The NumPy dtype for a name, scalar type, dtype or torch dtype among `DTYPE_NAMES`."""
    found = _parsed(dtype)
    dtype_name(found)
    return found


def array_dtype(dtype: Any) -> np.dtype[Any]:
    """As `as_dtype`, but for any array: it may also be complex, or a record of such dtypes."""
    found = _parsed(dtype)
    unit_name(found)
    return found


def _parsed(dtype: Any) -> np.dtype[Any]:
    import numpy as np

    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in _NARROW_FLOATS:
        dtype = scalar_type(dtype)
    if dtype is None:  # NumPy would read it as float64
        raise _unsupported(dtype)
    try:
        found: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise _unsupported(dtype) from None
    return found


def is_composite(dtype: np.dtype[Any]) -> bool:
    """Whether an element holds several numbers: it is complex, or a record."""
    return dtype.kind == "c" or (dtype.kind == "V" and dtype.names is not None)


def numbers_in(dtype: np.dtype[Any]) -> list[np.dtype[Any]]:
    """The dtype of each real field, however deep. Raises ArgumentError if kernels lack one."""
    if dtype.name in COMPLEX_NAMES:
        _require_native(dtype)
        return [as_dtype(f"f{dtype.itemsize // 2}")]
    if not (dtype.names and dtype.itemsize):
        dtype_name(dtype)
        return [dtype]
    found = []
    for name in dtype.names:
        try:
            found += numbers_in(dtype[name].base)
        except ArgumentError as error:
            raise ArgumentError(f"field {name}: {error}") from None
    return found


def unit_name(dtype: np.dtype[Any]) -> str:
    """The dtype that an array is addressed in and aligned for: its own, unless it is composite."""
    if not is_composite(dtype):
        return dtype_name(dtype)
    widest = max(numbers_in(dtype), key=lambda number: number.itemsize)
    size = math.gcd(widest.itemsize, dtype.itemsize)
    return dtype_name(widest) if size == widest.itemsize >= 4 else f"uint{8 * size}"


def dtype_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, without its microseconds. Raises ArgumentError if kernels lack the type."""
    try:
        return _names[dtype]
    except KeyError:
        pass
    name: str = dtype.name
    if name not in DTYPE_NAMES:
        raise _unsupported(dtype)
    _require_native(dtype)
    _names[dtype] = name
    return name


def _require_native(dtype: np.dtype[Any]) -> None:
    if not dtype.isnative:
        raise ArgumentError(
            f"dtype {dtype.str} ({dtype.name}) is not in this machine's byte order. "
            "Convert the array with a.astype(a.dtype.newbyteorder('='))."
        )


def _unsupported(dtype: object) -> ArgumentError:
    return ArgumentError(f"dtype {dtype} is not supported. Use one of {', '.join(DTYPE_NAMES)}.")
