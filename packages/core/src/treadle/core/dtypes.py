"""The element types of arrays: NumPy's and ml_dtypes' own.

ml_dtypes is slow to import, so that waits for the first use of one of its types.
"""

from __future__ import annotations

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

_names: dict[np.dtype[Any], str] = {}


def scalar_type(name: str) -> type[Any]:
    """The scalar type for one of `DTYPE_NAMES`."""
    found: type[Any] = getattr(__import__("ml_dtypes" if name in _NARROW_FLOATS else "numpy"), name)
    return found


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """The NumPy dtype for a name, scalar type, dtype or torch dtype that kernels support."""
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
    dtype_name(found)
    return found


def dtype_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, without its microseconds. Raises ArgumentError if kernels lack the type."""
    try:
        return _names[dtype]
    except KeyError:
        pass
    name: str = dtype.name
    if name not in DTYPE_NAMES:
        raise _unsupported(dtype)
    if not dtype.isnative:
        raise ArgumentError(
            f"dtype {dtype.str} ({name}) is not in this machine's byte order. "
            "Convert the array with a.astype(a.dtype.newbyteorder('='))."
        )
    _names[dtype] = name
    return name


def _unsupported(dtype: object) -> ArgumentError:
    return ArgumentError(f"dtype {dtype} is not supported. Use one of {', '.join(DTYPE_NAMES)}.")
