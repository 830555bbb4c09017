"""What `native` may call. `translate` turns each into an instruction or a call to the C library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _primitive(*arguments: Any) -> int:
    raise NotImplementedError("this runs only as native code")


Primitive = Callable[..., int]

# Accesses of int64 are atomic and sequentially consistent, but for the last two, which are relaxed.
load: Primitive = _primitive  # (address)
store: Primitive = _primitive  # (address, value)
add: Primitive = _primitive  # (address, value) -> the new value
swap_if: Primitive = _primitive  # (address, expected, value) -> whether it did
get: Primitive = _primitive
put: Primitive = _primitive
get32: Primitive = _primitive  # relaxed, of int32
put32: Primitive = _primitive

pause: Primitive = _primitive  # a hint inside a spin loop
pool: Primitive = _primitive  # the address of the pool
invoke: Primitive = _primitive  # (function, *arguments) -> its result
address: Primitive = _primitive  # (function)

libc: Any = None  # `libc.name(...)` takes and returns words; an int result has a dirty high half
