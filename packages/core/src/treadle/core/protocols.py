"""Recognises other libraries' arrays."""

from typing import Any

import numpy as np


def is_dlpack_array(value: object) -> bool:
    """From NumPy 2.6 on, its scalars have `__dlpack__` too. They stay numbers."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)


def own_array(value: Any) -> Any:
    """The `td.Array` within a front end's wrapper of one. Any other value is itself."""
    return value.__treadle_array__() if hasattr(type(value), "__treadle_array__") else value
