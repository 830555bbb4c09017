"""The values that are themselves written in the kernel language.

Every function here is compiled as a helper is, but errors name the caller's line. A `raise` refuses
the kernel as it is compiled, so only constants may lead to one. Literals follow the caller's number
rules, unless the module sets `WEAK_LITERALS`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treadle.compiler.prelude import iterables as iterables
    from treadle.compiler.prelude import numpy_like as numpy_like
else:

    def __getattr__(name: str) -> object:
        if name not in ("iterables", "numpy_like"):  # which most kernels never need
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
